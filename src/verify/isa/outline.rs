//! The little that the shared checks know of an instruction.

/// Where an instruction lies, and where control goes from it.
#[derive(Clone, Copy)]
pub struct Outline {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    /// It does its work, and the next instruction follows.
    Next,
    /// It does nothing.
    Padding,
    /// It changes nothing, and may or may not let control pass. Start-up code ends with one.
    Halt,
    /// To its target, with no other effect.
    Jump,
    /// To its target or the next instruction.
    Branch,
    Call,
    Return,
    /// A system call, a trap, or an invalid instruction.
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Direct(u64),
    /// The address that the word at this fixed address holds.
    Slot(u64),
    /// It is computed, or there is none.
    Unknown,
}

impl Outline {
    /// Where control goes next, if the instruction does nothing else.
    #[inline]
    pub fn passes_to(&self) -> Option<u64> {
        match (self.flow, self.target) {
            (Flow::Padding, _) => Some(self.end),
            (Flow::Jump, Target::Direct(target)) => Some(target),
            _ => None,
        }
    }

    /// What an unwinder looks up: the byte before a return address, or the instruction that a signal interrupted.
    pub fn unwind_address(&self) -> u64 {
        match self.flow {
            Flow::Call => self.end - 1,
            _ => self.address,
        }
    }
}
