//! Reading instructions.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::elf::Binary;
use crate::ir::{Condition, Flow, Instruction};

/// In each method, `code` stands at `address`, and a number counts as an address only if it is within `absolute`.
pub trait Decode {
    /// In bytes.
    fn longest_instruction(&self) -> u64;

    /// The instruction that `code` starts with, without its operands.
    fn decode_one(&self, code: &[u8], address: u64) -> Instruction;

    fn decode(
        &self,
        code: &[u8],
        address: u64,
        absolute: &Range<u64>,
        visit: &mut dyn FnMut(Instruction),
    );

    /// Replaces what `found` holds. All of a file's code passes through this, so it should be quick.
    fn skim(&self, code: &[u8], address: u64, absolute: &Range<u64>, found: &mut Skimmed);

    /// What `code` would refer to if an instruction could start anywhere in it.
    fn possible_references(
        &self,
        code: &[u8],
        address: u64,
        visit: &mut dyn FnMut(PossibleReference),
    );

    /// Whether a direct branch holds its target in [`Encode::far_field`](super::Encode::far_field). `code` starts at it.
    fn is_far(&self, branch: &Instruction, code: &[u8]) -> bool;

    /// The instruction whose far field would be at `place`, judged by the bytes around that alone.
    fn far_branch_at(&self, binary: &Binary, place: u64) -> Option<FarBranch>;

    /// Whether `bytes` are only what assemblers and linkers put between functions.
    fn is_padding(&self, bytes: &[u8]) -> bool;

    /// The same without zeros, which may well be data.
    fn is_code_padding(&self, bytes: &[u8]) -> bool;

    fn starts_with(&self, idiom: Idiom, code: &[u8]) -> bool;

    /// The `nop` that programs and tracers replace by a jump or a call.
    fn patch_site(&self) -> &'static [u8];

    /// The instruction that `code` starts with, if its flow is [`Flow::BranchMark`].
    fn branch_mark<'c>(&self, code: &'c [u8]) -> Option<&'c [u8]>;

    /// The same, for the code after a call. `longjmp` may come there by a jump, so in a copy too it must follow at once.
    fn return_mark<'c>(&self, _code: &'c [u8]) -> Option<&'c [u8]> {
        None
    }

    /// The entries of a PLT, each with the slot of the GOT that it jumps through.
    fn stubs(&self, code: &[u8], address: u64) -> Vec<(u64, u64)>;

    /// Profiles store these, so the result for given bytes may never change.
    fn fingerprint(&self, code: &[u8]) -> Fingerprint;

    fn disassemble(&self, code: &[u8], address: u64) -> Vec<AssemblyLine>;

    /// Of the branch that is taken when `condition` holds; without one, of a jump.
    fn mnemonic(&self, condition: Option<Condition>) -> &'static str;
}

/// What the search for references wants of a run of code.
#[derive(Default)]
pub struct Skimmed {
    /// The offsets at which instructions start.
    pub starts: FixedBitSet,
    /// In order. It may leave out any whose flow is [`Flow::Next`] and that has no operands.
    pub notable: Vec<Instruction>,
    /// Whether any uses the register of [`Flow::CounterBase`], whatever its flow.
    pub uses_counter_base: bool,
    /// Whether a [patch site](Decode::patch_site) in it aligns nothing, and so is there to be replaced.
    pub has_patch_site: bool,
}

impl Skimmed {
    /// Makes it ready for `size` bytes of code.
    pub fn reset(&mut self, size: usize) {
        self.starts = FixedBitSet::with_capacity(size);
        self.notable.clear();
        (self.uses_counter_base, self.has_patch_site) = (false, false);
    }

    /// That of the last instruction other than padding, in code that ends at `end`.
    pub fn last_flow(&self, mut end: u64) -> Flow {
        for instruction in self.notable.iter().rev() {
            match instruction.flow {
                _ if instruction.end() < end => break,
                Flow::Padding => end = instruction.address,
                flow => return flow,
            }
        }
        Flow::Next
    }
}

pub struct PossibleReference {
    pub place: u64,
    pub target: u64,
    /// Otherwise it is an operand.
    pub is_branch: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FarBranch {
    Call,
    /// With or without a condition.
    Jump,
}

/// Code that is known by its first bytes.
#[derive(Clone, Copy)]
pub enum Idiom {
    /// A `nop`, or the trap that linkers fill gaps with.
    Padding,
    /// The `rt_sigreturn` call that signal handlers return to. Where it has no unwind entry, unwinders know it by
    /// these very bytes.
    SignalReturn,
    /// An entry of a table of jumps, as Clang's control-flow integrity makes them. The program checks a pointer to one
    /// by its distance from the first.
    JumpStub,
    /// A thunk that hardens a jump through a register, such as a retpoline.
    Thunk,
}

/// Hashes by which a block is recognized in another build.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    /// Of the instructions in order, without their displacements and immediates, which a relink changes.
    pub strict: u32,
    /// Of the set of their opcodes, which survives other registers and another schedule.
    pub loose: u16,
    pub instruction_count: u32,
    pub last_size: u8,
}

pub struct AssemblyLine {
    pub address: u64,
    pub text: String,
    /// Where it branches to, or the fixed address of its memory operand.
    pub target: Option<u64>,
}
