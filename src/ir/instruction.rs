//! Instructions, reduced to what a rewriter must know: their size, where control goes, and the addresses in them.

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

/// How an address is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    /// 32 bits, counted from this many bytes past the field's end.
    Relative(u8),
    Absolute32,
    Absolute64,
}

impl Field {
    pub fn size(self) -> u8 {
        if self == Self::Absolute64 { 8 } else { 4 }
    }

    /// The field's bytes when it stands at `place` and refers to `target`. `None` if that is out of reach.
    pub fn encode(self, place: u64, target: u64) -> Option<[u8; 8]> {
        let value = match self {
            Self::Relative(tail) => target.wrapping_sub(place + 4 + u64::from(tail)),
            Self::Absolute32 | Self::Absolute64 => target,
        };
        (self == Self::Absolute64 || i32::try_from(value as i64).is_ok())
            .then(|| value.to_le_bytes())
    }

    /// Stores `target` in the field that starts `code`, which stands at `place`. `None` if that is out of reach.
    pub fn write(self, code: &mut [u8], place: u64, target: u64) -> Option<()> {
        let size = usize::from(self.size());
        code.get_mut(..size)?
            .copy_from_slice(&self.encode(place, target)?[..size]);
        Some(())
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distance_counts_from_the_instruction_s_end_and_must_fit() {
        let mut code = [0; 5];
        assert_eq!(
            Field::Relative(1).write(&mut code, 0x1000, 0x1000),
            Some(())
        );
        assert_eq!(code, [0xfb, 0xff, 0xff, 0xff, 0]);
        assert!(Field::Relative(0).encode(0, (1 << 31) + 3).is_some());
        assert!(Field::Relative(0).encode(0, (1 << 31) + 4).is_none());
        assert!(Field::Absolute32.encode(0, 1 << 31).is_none());
    }
}
