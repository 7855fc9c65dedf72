//! The instructions that instrumentation adds to a function.

use iced_x86::{
    Code, Decoder, DecoderOptions, Encoder, Instruction, InstructionInfoFactory, OpAccess, Register,
};
use smallvec::{SmallVec, smallvec};

/// The bytes below the stack pointer that a function may use without moving it.
pub const RED_ZONE: i32 = 128;

pub const SKIP_RED_ZONE: &[u8] = &[0x48, 0x8d, 0x64, 0x24, 0x80];
pub(super) const RETURN_OVER_RED_ZONE: &[u8] = &[0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0];
pub const BRANCH_MARK: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// The DWARF number of `rax`, which [`Keeping::InRegister`] borrows.
pub const BORROWED: u8 = 0;

/// How threads are kept from losing each other's counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// Each thread has a set of counters, whose distance from the first set is the base of its `gs` segment. Only one
    /// module of a process can do so.
    PerThread,
    /// All threads add to the same counters, with locked instructions.
    Atomic,
}

/// How a probe keeps the flags.
#[derive(Clone, Copy)]
pub enum Keeping {
    /// They are dead.
    Nothing,
    InRegister,
    /// This is slower, but leaves alone a register that the unwinder needs.
    OnStack,
}

/// Instructions of a probe, with how far the probe has lowered the stack pointer when they run.
pub struct Step {
    pub bytes: &'static [u8],
    pub depth: i32,
    /// Whether the last four bytes are the distance to the counter.
    pub has_counter: bool,
}

/// Adds one to a counter.
pub fn increment(sharing: Sharing, keeping: Keeping) -> SmallVec<[Step; 7]> {
    const SAVED: i32 = RED_ZONE + 8;
    let step = |bytes, depth, has_counter| Step {
        bytes,
        depth,
        has_counter,
    };
    let add: &[u8] = match sharing {
        // incq %gs:counter(%rip)
        Sharing::PerThread => &[0x65, 0x48, 0xff, 0x05, 0, 0, 0, 0],
        // lock incq counter(%rip)
        Sharing::Atomic => &[0xf0, 0x48, 0xff, 0x05, 0, 0, 0, 0],
    };
    /// Code, and whether it ends with the counter's address.
    type Stretch<'c> = (&'c [u8], bool);
    let (push, middle, pop): (&[u8], &[Stretch], &[u8]) = match (keeping, sharing) {
        (Keeping::Nothing, _) => return smallvec![step(add, 0, true)],
        // pushfq; the addition; popfq
        (Keeping::OnStack, _) => (&[0x9c], &[(add, true)], &[0x9d]),
        // push %rax; mov %gs:counter(%rip), %rax; lea 1(%rax), %rax; mov %rax, %gs:counter(%rip); pop %rax
        (Keeping::InRegister, Sharing::PerThread) => (
            &[0x50],
            &[
                (&[0x65, 0x48, 0x8b, 0x05, 0, 0, 0, 0], true),
                (
                    &[0x48, 0x8d, 0x40, 0x01, 0x65, 0x48, 0x89, 0x05, 0, 0, 0, 0],
                    true,
                ),
            ],
            &[0x58],
        ),
        // push %rax; lahf; seto %al; the addition; add $127, %al; sahf; pop %rax
        (Keeping::InRegister, Sharing::Atomic) => (
            &[0x50],
            &[(&[0x9f, 0x0f, 0x90, 0xc0], false), (add, true)],
            &[0x04, 0x7f, 0x9e, 0x58],
        ),
    };
    let middle = middle
        .iter()
        .map(|&(bytes, has_counter)| step(bytes, SAVED, has_counter));
    [step(SKIP_RED_ZONE, 0, false), step(push, RED_ZONE, false)]
        .into_iter()
        .chain(middle)
        .chain([
            step(pop, SAVED, false),
            step(RETURN_OVER_RED_ZONE, RED_ZONE, false),
        ])
        .collect()
}

/// Whether a system call that follows `code` may make a thread or a process. Others get no check after them, as one
/// may have unmapped the stack.
pub fn may_clone(code: &[u8]) -> bool {
    /// `clone`, `fork`, `vfork` and `clone3`.
    const CLONING: [u32; 4] = [56, 57, 58, 435];
    let mut factory = InstructionInfoFactory::new();
    let sets_number = |raw: &Instruction| {
        factory.info(raw).used_registers().iter().any(|used| {
            used.register().full_register() == Register::RAX && used.access() != OpAccess::Read
        })
    };
    let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    instructions.filter(sets_number).last().is_none_or(|raw| {
        !matches!(raw.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32)
            || CLONING.contains(&raw.immediate32())
    })
}

pub fn push_number(number: u32) -> [u8; 5] {
    let [a, b, c, d] = number.to_le_bytes();
    [0x68, a, b, c, d]
}

/// Pushes the target of the indirect call or jump that starts `bytes`, once the red zone has been skipped. A displacement
/// that ended the instruction also ends the result.
pub fn push_target(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut raw = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    raw.set_code(Code::Push_rm64);
    raw.set_has_repne_prefix(false);
    if raw.memory_base() == Register::RSP {
        raw.set_memory_displacement64(raw.memory_displacement64().wrapping_add(RED_ZONE as u64));
        raw.set_memory_displ_size(8);
    }
    let mut encoder = Encoder::new(64);
    encoder.encode(&raw, 0).ok()?;
    Some(encoder.take_buffer())
}
