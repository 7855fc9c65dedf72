//! Instructions, reduced to what a rewriter must know: their size, where control goes, and the addresses in them.

use super::Field;

/// What a conditional branch tests, in its instruction set's own encoding. Inverses differ only in the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condition(pub u16);

impl Condition {
    pub fn inverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// A general register, by the number that instructions encode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Padding,
    /// It must stay first wherever indirect branches land, as `endbr64` must.
    BranchMark,
    /// A branch mark that also has an effect, as `paciasp` has, and so must not run twice.
    ActiveMark,
    Call(u64),
    IndirectCall,
    Jump(u64),
    Branch(Condition, u64),
    IndirectJump,
    Return,
    Trap,
    SystemCall,
    /// A branch that can't be inverted or widened, and its target.
    RareBranch(u64),
    /// It uses the register by which probes would find their thread's counters.
    CounterBase,
    /// The check of `-fsplit-stack`, whose run-time support jumps to just past a return address.
    StackLimitCheck,
    Invalid,
}

/// An address in an instruction; or, in an absolute field, a number that could be one.
#[derive(Clone, Copy)]
pub struct Operand {
    pub target: u64,
    pub offset: u8,
    pub field: Field,
    /// Whether the memory there is read or written, as opposed to its address taken.
    pub is_access: bool,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    pub size: u8,
    pub flow: Flow,
    /// The memory operand, then the immediate.
    pub operands: [Option<Operand>; 2],
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.size)
    }

    pub fn branch_target(&self) -> Option<u64> {
        match self.flow {
            Flow::Call(target)
            | Flow::Jump(target)
            | Flow::Branch(_, target)
            | Flow::RareBranch(target) => Some(target),
            _ => None,
        }
    }

    /// The word that an indirect call or jump reads its target from, if its address is fixed.
    pub fn slot(&self) -> Option<u64> {
        let operand =
            self.operands[0].filter(|operand| matches!(operand.field, Field::Relative(_)))?;
        matches!(self.flow, Flow::IndirectCall | Flow::IndirectJump).then_some(operand.target)
    }
}
