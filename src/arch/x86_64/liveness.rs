//! Whether the flags, or a register, hold something that later code may read.
//!
//! No calling convention is believed. A value is dead only if every path overwrites it before reading it, in the
//! callees too. A path that we lose sight of, at a return or an indirect jump, counts as a read.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register, RflagsBits,
};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::named;
use super::plain::{FlagUse, plain_flag_use};
use crate::arch::{Subject, Trust};
use crate::elf::Binary;

/// A search gives up after this many instructions. The verifier's goes further.
const WORK_LIMIT: usize = 96;
/// The same from a function's entry, where giving up costs the whole file its promoted calls.
const ENTRY_WORK_LIMIT: usize = 1 << 16;
const CALL_DEPTH: usize = 2;

pub(super) const STATUS_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    address: u64,
    /// The flags that are not yet overwritten; any of them stands for a register.
    pending: u32,
    /// Of the calls since which nothing has touched the stack, the innermost first, and then zeros.
    returns: [u64; CALL_DEPTH],
}

/// The instruction at `address`, which is invalid where there is no code.
pub(super) fn instruction_at(binary: &Binary, address: u64) -> Instruction {
    let code = binary.cursor(address).map_or(&[][..], |code| code.rest());
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode()
}

/// Decodes at any address. Making a decoder costs more than using it, so this keeps the last segment's.
pub(super) struct Reader<'r> {
    binary: &'r Binary<'r>,
    addresses: Range<u64>,
    bytes: &'r [u8],
    /// Many questions are answered without one.
    decoder: Option<Decoder<'r>>,
}

impl<'r> Reader<'r> {
    /// It starts with the segment that holds `address`.
    pub fn new(binary: &'r Binary<'r>, address: u64) -> Self {
        let (start, bytes) = binary.segment_around(address).unwrap_or((address, &[]));
        Self {
            binary,
            addresses: start..start + bytes.len() as u64,
            bytes,
            decoder: None,
        }
    }

    /// From `address` to the end of its segment.
    #[inline]
    fn code(&mut self, address: u64) -> &'r [u8] {
        if !self.addresses.contains(&address) {
            *self = Self::new(self.binary, address);
        }
        &self.bytes[(address - self.addresses.start) as usize..]
    }

    /// As [`instruction_at`].
    pub fn at(&mut self, address: u64) -> Instruction {
        let rest = self.code(address).len();
        let (bytes, decoder) = (self.bytes, &mut self.decoder);
        let decoder = decoder.get_or_insert_with(|| Decoder::new(64, bytes, DecoderOptions::NONE));
        decoder.set_ip(address);
        (decoder.set_position(bytes.len() - rest))
            .map_or_else(|_| Instruction::new(), |()| decoder.decode())
    }
}

/// The status flags that `raw` always replaces.
pub(super) fn overwritten_flags(raw: &Instruction) -> u32 {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    let is_shift = matches!(
        raw.mnemonic(),
        Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd
    );
    // A shift by zero, or a string instruction repeated no times, leaves the flags alone. The kernel restores them.
    let may_keep = (is_shift && raw.op_register(raw.op_count() - 1) == Register::CL)
        || raw.is_string_instruction()
        || raw.flow_control() != FlowControl::Next;
    if may_keep {
        0
    } else {
        raw.rflags_modified() & STATUS_FLAGS
    }
}

/// Asks of many addresses, and walks the code that their paths share only once.
pub struct Search<'s> {
    reader: Reader<'s>,
    subject: Subject,
    dead: FxHashSet<Path>,
}

impl<'s> Search<'s> {
    /// The first question is likely to be `near` this address.
    pub fn new(binary: &'s Binary<'s>, subject: Subject, near: u64) -> Self {
        Self {
            reader: Reader::new(binary, near),
            subject,
            dead: FxHashSet::default(),
        }
    }

    pub fn is_dead(&mut self, address: u64) -> bool {
        let is_dead = search(&mut self.reader, self.subject, address, &mut self.dead);
        if !is_dead {
            self.dead = FxHashSet::default();
        }
        is_dead
    }
}

fn search(reader: &mut Reader, subject: Subject, address: u64, seen: &mut FxHashSet<Path>) -> bool {
    let is_lenient = matches!(subject, Subject::FlagsAtEntry | Subject::FlagsAtReturn);
    let (ends_at_calls, dispatching) = match subject {
        Subject::FlagsAtLabel(start, end) => (true, start..end),
        _ => (subject == Subject::Flags(Trust::Returns), 0..0),
    };
    let passes_calls = is_lenient || ends_at_calls || subject == Subject::Flags(Trust::Entries);
    let mut work = if is_lenient {
        ENTRY_WORK_LIMIT
    } else {
        WORK_LIMIT
    };
    let mut factory = None;
    let mut paths = SmallVec::<[Path; 4]>::new();
    let mut first = Some(Path {
        address,
        pending: STATUS_FLAGS,
        returns: [0; CALL_DEPTH],
    });
    'paths: while let Some(mut path) = first.take().or_else(|| paths.pop()) {
        loop {
            work -= 1;
            if work == 0 {
                return false;
            }
            let code = reader.code(path.address);
            match plain_flag_use(code).filter(|_| !matches!(subject, Subject::Register(_))) {
                Some((_, FlagUse::Overwrites)) => continue 'paths,
                // None of the rules below applies to it.
                Some((size, FlagUse::Keeps))
                    if path.returns[0] == 0
                        && dispatching.is_empty()
                        && !(ends_at_calls && may_be_return(&code[size..])) =>
                {
                    path.address += size as u64;
                    continue;
                }
                _ => {}
            }
            let raw = reader.at(path.address);
            if raw.is_invalid() && !is_lenient {
                return false;
            }
            let flow = raw.flow_control();
            if let Subject::Register(register) = subject {
                let factory = factory.get_or_insert_with(InstructionInfoFactory::new);
                let used = factory.info(&raw).used_registers().iter();
                for used in used.filter(|used| used.register().full_register() == named(register)) {
                    match used.access() {
                        OpAccess::Write if used.register().size() >= 4 => path.pending = 0,
                        OpAccess::Write | OpAccess::CondWrite => {}
                        _ => return false,
                    }
                }
            } else if raw.rflags_read() & path.pending != 0 && raw.mnemonic() != Mnemonic::Syscall {
                // A system call only saves the flags, to restore them.
                return false;
            } else {
                path.pending &= !overwritten_flags(&raw);
            }
            let is_system_call = flow == FlowControl::Interrupt
                || (flow == FlowControl::Call && !raw.is_call_near());
            if is_system_call && matches!(subject, Subject::Register(_)) {
                return false;
            }
            if path.pending == 0 || flow == FlowControl::Exception {
                continue 'paths;
            }
            path.address = raw.next_ip();
            match flow {
                _ if is_system_call => continue,
                FlowControl::Next if ends_at_calls && is_jump_by_return(reader, &raw) => {
                    return false;
                }
                FlowControl::IndirectCall | FlowControl::Return if ends_at_calls => continue 'paths,
                FlowControl::IndirectBranch if ends_at_calls && raw.is_ip_rel_memory_operand() => {
                    continue 'paths;
                }
                // This may load from a table of distances, whose cases are no labels.
                FlowControl::Next if !dispatching.is_empty() && loads_narrow_entry(&raw) => {
                    return false;
                }
                FlowControl::IndirectBranch if dispatching.contains(&raw.ip()) => continue 'paths,
                FlowControl::Next => {
                    if path.returns[0] != 0 && touches_stack(&raw) {
                        path.returns = [0; CALL_DEPTH];
                    }
                    continue;
                }
                FlowControl::IndirectCall if subject == Subject::FlagsAtReturn => continue 'paths,
                FlowControl::Call if subject == Subject::FlagsAtReturn => {
                    path.address = raw.near_branch_target();
                }
                FlowControl::IndirectCall if passes_calls => continue,
                FlowControl::Call => {
                    path.returns = [raw.next_ip(), path.returns[0]];
                    path.address = raw.near_branch_target();
                }
                FlowControl::UnconditionalBranch => path.address = raw.near_branch_target(),
                FlowControl::ConditionalBranch => {
                    let taken = Path {
                        address: raw.near_branch_target(),
                        ..path
                    };
                    paths.extend(seen.insert(taken).then_some(taken));
                    continue;
                }
                _ => {
                    // A PLT entry's jump comes back as a return does.
                    let comes_back = raw.code() == Code::Retnq
                        || (passes_calls
                            && raw.code() == Code::Jmp_rm64
                            && raw.is_ip_rel_memory_operand());
                    match path.returns {
                        [back, outer] if back != 0 && comes_back => {
                            (path.address, path.returns) = (back, [outer, 0])
                        }
                        _ if is_lenient => continue 'paths,
                        _ => return false,
                    }
                }
            }
            if !seen.insert(path) {
                continue 'paths;
            }
        }
    }
    true
}

pub fn starts_jump_by_return(binary: &Binary, address: u64) -> bool {
    let mut reader = Reader::new(binary, address);
    let raw = reader.at(address);
    matches!(
        raw.mnemonic(),
        Mnemonic::Push | Mnemonic::Mov | Mnemonic::Xchg
    ) && is_jump_by_return(&mut reader, &raw)
}

/// Whether `raw` gives the return that follows it its target, as in a retpoline.
fn is_jump_by_return(reader: &mut Reader, raw: &Instruction) -> bool {
    let writes_top = raw.mnemonic() == Mnemonic::Push
        || (raw.op0_kind() == OpKind::Memory
            && raw.memory_base() == Register::RSP
            && raw.memory_displacement64() == 0);
    writes_top && reader.at(raw.next_ip()).mnemonic() == Mnemonic::Ret
}

/// It may be one if it starts with a return's opcode, or with more of a prefix than one REX byte.
fn may_be_return(code: &[u8]) -> bool {
    let ([0x40..=0x4f, rest @ ..] | rest) = code;
    matches!(
        rest.first(),
        Some(0xc2 | 0xc3 | 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3)
    )
}

fn loads_narrow_entry(raw: &Instruction) -> bool {
    raw.memory_index() != Register::None && raw.memory_size().size() == 4
}

/// After such an instruction, a return might lead anywhere.
fn touches_stack(raw: &Instruction) -> bool {
    let is_named = |operand| raw.op_register(operand).full_register() == Register::RSP;
    raw.is_stack_instruction()
        || raw.memory_base() == Register::RSP
        || (0..raw.op_count()).any(is_named)
}
