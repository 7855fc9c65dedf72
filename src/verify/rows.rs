//! Reduces an unwind row to a hash, so that the rows of the two files can be compared.
//!
//! Added code that pushes a word must have its origin's row with the CFA 8 bytes further from the stack pointer. So
//! that this too can be checked on hashes, a row's hash is that of its rules plus a multiple of the CFA's offset, and
//! the expected one is found by adding. That is right only if no rule reads a register that the added code changes,
//! which [`RowBasis`] records.

use std::hash::{Hash, Hasher};

use gimli::{
    CfaRule, EhFrame, EndianSlice, LittleEndian, Reader, RegisterRule, UnwindExpression,
    UnwindTableRow,
};
use rustc_hash::FxHasher;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Large and odd, so that each multiple is another.
const CFA_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
const ARGUMENT_FACTOR: u64 = 0xc2b2_ae3d_27d4_eb4f;

#[derive(Clone, Copy)]
pub struct Row {
    pub start: u64,
    pub hash: u64,
    pub basis: RowBasis,
}

/// What a row depends on.
#[derive(Clone, Copy, Default)]
pub struct RowBasis {
    /// Whether the CFA, or its expression's first value, is an offset from the stack pointer.
    follows_stack: bool,
    /// The registers that it reads otherwise, as bits by DWARF's numbers.
    reads: u32,
    /// Whether the stack pointer is one of them.
    reads_stack_pointer: bool,
    /// The link register, if the return address is still in it.
    link_register: Option<u16>,
    /// The CFA's offset from the stack pointer, if it is just that.
    frame_size: Option<i64>,
    /// Whether the return address is undefined.
    pub ends_stack: bool,
}

/// What added code has taken for itself, at one of its instructions.
#[derive(Clone, Copy, Default)]
pub struct Borrowed {
    /// How many bytes it has lowered the stack pointer by.
    pub stack: u64,
    /// As bits by DWARF's numbers.
    pub registers: u32,
    /// How far below the first stack pointer it has saved the link register.
    pub link_depth: Option<u64>,
}

/// A register whose caller's value lies at an offset from the CFA.
pub struct Saved {
    pub register: gimli::Register,
    pub offset: i64,
}

/// A register's rule, with an expression's bytes in place of their offset in the section.
#[derive(Hash)]
enum Rule<'a> {
    Offset(i64),
    ValOffset(i64),
    Register(u16),
    Expression(&'a [u8]),
    ValExpression(&'a [u8]),
    SameValue,
    Constant(u64),
    Other,
}

/// What the rows of one unwind entry have in common.
pub struct RowReader<'a> {
    pub section: &'a EhFrame<Slice<'a>>,
    pub stack_pointer: u16,
    pub link_register: Option<u16>,
    pub return_column: gimli::Register,
    pub is_signal_frame: bool,
}

impl RowBasis {
    /// What `row` must become within added code; `None` if no row can say it. On the way to a landing pad, the
    /// unwinder must pop the borrowed bytes as arguments.
    pub fn adjusted(mut self, mut row: u64, borrowed: Borrowed, has_pad: bool) -> Option<u64> {
        match (self.link_register, borrowed.link_depth) {
            (Some(link), Some(depth)) => {
                let offset = self
                    .frame_size?
                    .checked_add_unsigned(depth)?
                    .checked_neg()?;
                row = row.wrapping_add(hash_of_saved(link, offset));
            }
            (Some(link), None) => self.note(link),
            (None, _) => {}
        }
        let is_disturbed = self.reads & borrowed.registers != 0
            || (self.reads_stack_pointer && borrowed.stack != 0);
        let depth_if = |holds| if holds { borrowed.stack } else { 0 };
        (!is_disturbed).then(|| with_offsets(row, depth_if(self.follows_stack), depth_if(has_pad)))
    }

    fn note(&mut self, register: u16) {
        self.reads |= 1u32.checked_shl(register.into()).unwrap_or(0);
    }

    fn note_expression(&mut self, bytes: &[u8]) {
        use gimli::Operation::{Register, RegisterOffset};
        let encoding = gimli::Encoding {
            address_size: 8,
            format: gimli::Format::Dwarf32,
            version: 4,
        };
        let mut operations =
            gimli::Expression(Slice::new(bytes, LittleEndian)).operations(encoding);
        while let Some(operation) = operations.next().transpose() {
            match operation {
                Ok(Register { register } | RegisterOffset { register, .. }) => {
                    self.note(register.0)
                }
                Ok(_) => {}
                Err(_) => return self.reads = u32::MAX,
            }
        }
    }
}

impl<'a> RowReader<'a> {
    pub fn read(&self, row: &UnwindTableRow<usize>, argument_size: u64) -> Row {
        let (mut basis, mut rules) = (RowBasis::default(), 0u64);
        basis.link_register = self.link_register;
        for (register, rule) in row.registers() {
            let is_link = Some(register.0) == self.link_register;
            if let (&RegisterRule::Offset(offset), false) = (rule, is_link) {
                rules = rules.wrapping_add(hash_of_saved(register.0, offset));
                continue;
            }
            basis.ends_stack |= (*register, rule) == (self.return_column, &RegisterRule::Undefined);
            let rule = self.rule(rule);
            match rule {
                // These say what no rule does: that the return address is unsigned, and where it came.
                Rule::Constant(0) => continue,
                Rule::SameValue if is_link => continue,
                Rule::Register(holder) => basis.note(holder),
                Rule::Expression(bytes) | Rule::ValExpression(bytes) => {
                    basis.note_expression(bytes)
                }
                _ => {}
            }
            basis.link_register.take_if(|_| is_link);
            // A sum, as gimli keeps the rules in the order that they were given.
            rules = rules.wrapping_add(match rule {
                Rule::Offset(offset) => hash_of_saved(register.0, offset),
                rule => hash_of((register.0, rule)),
            });
        }
        let (cfa, offset) = self.read_cfa(row.cfa(), &mut basis);
        basis.reads_stack_pointer = basis.reads >> self.stack_pointer & 1 != 0;
        let hash = hash_of((cfa, self.is_signal_frame)).wrapping_add(rules);
        Row {
            start: row.start_address(),
            hash: with_offsets(hash, offset as u64, argument_size),
            basis,
        }
    }

    /// A hash of the rule but for an offset from a register, and that offset.
    fn read_cfa(&self, rule: &CfaRule<usize>, basis: &mut RowBasis) -> (u64, i64) {
        match rule {
            &CfaRule::RegisterAndOffset { register, offset } => {
                basis.follows_stack = register.0 == self.stack_pointer;
                basis.frame_size = basis.follows_stack.then_some(offset);
                if !basis.follows_stack {
                    basis.note(register.0);
                }
                (hash_of(register.0), offset)
            }
            CfaRule::Expression(expression) => {
                let whole = self.expression(expression);
                let from_stack = gimli::DW_OP_breg0.0 + self.stack_pointer as u8;
                let after_base = whole.strip_prefix(&[from_stack]).and_then(|rest| {
                    let mut rest = Slice::new(rest, LittleEndian);
                    Some((rest.read_sleb128().ok()?, rest.slice()))
                });
                let (offset, rest) = after_base.unwrap_or((0, whole));
                basis.follows_stack = after_base.is_some();
                basis.note_expression(rest);
                (hash_of((basis.follows_stack, rest)), offset)
            }
        }
    }

    fn expression(&self, expression: &UnwindExpression<usize>) -> &'a [u8] {
        let found = expression.get(self.section);
        found.map_or(&[], |expression| expression.0.slice())
    }

    fn rule(&self, rule: &RegisterRule<usize>) -> Rule<'a> {
        match rule {
            RegisterRule::Offset(offset) => Rule::Offset(*offset),
            RegisterRule::ValOffset(offset) => Rule::ValOffset(*offset),
            RegisterRule::Register(register) => Rule::Register(register.0),
            RegisterRule::Expression(it) => Rule::Expression(self.expression(it)),
            RegisterRule::ValExpression(it) => Rule::ValExpression(self.expression(it)),
            RegisterRule::SameValue => Rule::SameValue,
            RegisterRule::Constant(value) => Rule::Constant(*value),
            _ => Rule::Other,
        }
    }
}

/// The hash of the row whose CFA is `offset` from `register`, and that has no rules but those for `saved`.
pub fn plain_row(
    register: gimli::Register,
    offset: i64,
    saved: impl Iterator<Item = Saved>,
) -> u64 {
    let rules = saved
        .map(|saved| hash_of_saved(saved.register.0, saved.offset))
        .fold(0, u64::wrapping_add);
    let is_signal_frame = false;
    let hash = hash_of((hash_of(register.0), is_signal_frame)).wrapping_add(rules);
    with_offsets(hash, offset as u64, 0)
}

fn with_offsets(hash: u64, cfa_offset: u64, argument_size: u64) -> u64 {
    hash.wrapping_add(cfa_offset.wrapping_mul(CFA_FACTOR))
        .wrapping_add(argument_size.wrapping_mul(ARGUMENT_FACTOR))
}

/// Of the usual rule, by which a register is saved at an offset from the CFA.
#[inline]
fn hash_of_saved(register: u16, offset: i64) -> u64 {
    hash_of(u128::from(offset as u64) << 64 | (u128::from(register) + 1))
}

/// Mixed well enough to be summed.
#[inline(always)]
pub fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    value.hash(&mut hasher);
    let mixed = hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ (mixed >> 29)
}
