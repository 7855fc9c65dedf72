//! Writes a call-frame program as the differences between successive rows.

use std::ops::Range;

use super::opcodes::*;
use super::rows::{Cfa, RegisterRule, Row, RowId, Rows};
use crate::base::bytes::Append;

/// The call-frame program of one piece of code.
pub struct FrameProgram {
    bytes: Vec<u8>,
    /// Where its last row starts.
    last_offset: u32,
    has_arguments: bool,
}

pub struct RowWriter<'r, 'a> {
    rows: &'r Rows<'a>,
    current: RowId,
    offset: u32,
    program: Vec<u8>,
}

impl<'r, 'a> RowWriter<'r, 'a> {
    /// Starts from [`Row::at_entry`], as our CIEs do.
    pub fn new(rows: &'r Rows<'a>) -> Self {
        Self {
            rows,
            current: RowId::default(),
            offset: 0,
            program: Vec::new(),
        }
    }

    /// Makes `row` hold from `offset` on. Offsets may not decrease.
    pub fn set(&mut self, offset: u32, row: RowId) {
        debug_assert!(offset >= self.offset);
        if row == self.current {
            return;
        }
        advance(&mut self.program, offset - self.offset);
        write_difference(
            &mut self.program,
            self.rows,
            &self.rows[self.current],
            &self.rows[row],
        );
        (self.offset, self.current) = (offset, row);
    }

    pub fn finish(self) -> Vec<u8> {
        self.program
    }

    pub fn into_program(self) -> FrameProgram {
        FrameProgram {
            has_arguments: self.rows[self.current].argument_size != 0,
            last_offset: self.offset,
            bytes: self.program,
        }
    }
}

impl FrameProgram {
    /// Whether another can follow it in one entry. Restoring a state doesn't restore the size of pushed arguments.
    pub fn can_be_followed(&self) -> bool {
        !self.has_arguments
    }

    /// One program for several pieces of code, ascending. Each comes with the offsets of its lead, which has the row of
    /// an entry and ends where the piece starts.
    pub fn join<'p>(parts: impl Iterator<Item = (Range<u32>, &'p Self)>) -> Vec<u8> {
        let (mut out, mut offset, mut parts) = (Vec::new(), 0, parts.peekable());
        let mut is_remembered = false;
        while let Some((lead, program)) = parts.next() {
            if std::mem::take(&mut is_remembered) {
                advance(
                    &mut out,
                    lead.start - std::mem::replace(&mut offset, lead.start),
                );
                out.push(RESTORE_STATE);
            }
            if program.bytes.is_empty() {
                continue;
            }
            is_remembered = parts.peek().is_some();
            out.extend(is_remembered.then_some(REMEMBER_STATE));
            advance(&mut out, lead.end - offset);
            out.extend(&program.bytes);
            offset = lead.end + program.last_offset;
        }
        out
    }
}

pub(super) fn advance(out: &mut Vec<u8>, distance: u32) {
    let bytes = distance.to_le_bytes();
    match distance {
        0 => {}
        1..=63 => out.push(ADVANCE | bytes[0]),
        64..=255 => out.extend([ADVANCE_1, bytes[0]]),
        256..=65_535 => out.extend([ADVANCE_2, bytes[0], bytes[1]]),
        _ => out.extend([ADVANCE_4, bytes[0], bytes[1], bytes[2], bytes[3]]),
    }
}

fn with_register(out: &mut Vec<u8>, opcode: u8, register: u8) {
    out.push(opcode);
    out.put_uleb(register.into());
}

fn write_difference(out: &mut Vec<u8>, rows: &Rows, from: &Row, to: &Row) {
    match (from.cfa, to.cfa) {
        _ if (from.cfa, from.lowered) == (to.cfa, to.lowered) => {}
        (_, Cfa::Expression(expression)) => {
            out.push(DEF_CFA_EXPRESSION);
            match rows
                .past_stack_pointer(expression)
                .filter(|_| to.lowered != 0)
            {
                Some((offset, rest)) => {
                    let mut lowered = vec![plus_register(rows.abi.stack_pointer)];
                    lowered.put_sleb(offset.wrapping_add(to.lowered.into()));
                    lowered.extend(rest);
                    out.put_counted_bytes(&lowered);
                }
                None => out.put_counted_bytes(expression),
            }
        }
        (Cfa::Register(_, old), Cfa::Register(register, offset)) if old == offset => {
            with_register(out, DEF_CFA_REGISTER, register)
        }
        // Only the factored instructions give a negative offset, so it is a multiple of 8.
        (_, Cfa::Register(register, offset @ ..0)) => {
            with_register(out, DEF_CFA_SF, register);
            out.put_sleb(i64::from(offset / DATA_FACTOR));
        }
        (Cfa::Register(old, _), Cfa::Register(register, offset)) if old == register => {
            out.push(DEF_CFA_OFFSET);
            out.put_uleb(offset as u64);
        }
        (_, Cfa::Register(register, offset)) => {
            with_register(out, DEF_CFA, register);
            out.put_uleb(offset as u64);
        }
    }
    if from.rules != to.rules {
        write_changed_rules(out, rows, from, to);
    }
    if from.is_signed != to.is_signed {
        out.push(NEGATE_RA_STATE);
    }
    if from.argument_size != to.argument_size {
        out.push(ARGS_SIZE);
        out.put_uleb(to.argument_size.into());
    }
}

fn write_changed_rules(out: &mut Vec<u8>, rows: &Rows, from: &Row, to: &Row) {
    for &(register, _) in from
        .rules
        .iter()
        .filter(|&&(register, _)| to.rule(register).is_none())
    {
        match register {
            ..=OPERAND_BITS => out.push(RESTORE | register),
            _ => with_register(out, RESTORE_EXTENDED, register),
        }
    }
    for &(register, rule) in to
        .rules
        .iter()
        .filter(|&&(register, rule)| from.rule(register) != Some(rule))
    {
        write_rule(out, rows, register, rule);
    }
}

fn write_rule(out: &mut Vec<u8>, rows: &Rows, register: u8, rule: RegisterRule) {
    match rule {
        RegisterRule::Undefined => with_register(out, UNDEFINED, register),
        RegisterRule::SameValue => with_register(out, SAME_VALUE, register),
        RegisterRule::Offset(slots @ 0..) if register <= OPERAND_BITS => {
            out.push(OFFSET | register);
            out.put_uleb(slots as u64);
        }
        RegisterRule::Offset(slots) | RegisterRule::ValueOffset(slots) => {
            with_register(
                out,
                if matches!(rule, RegisterRule::Offset(_)) {
                    OFFSET_EXTENDED_SF
                } else {
                    VAL_OFFSET_SF
                },
                register,
            );
            out.put_sleb(slots.into());
        }
        RegisterRule::Register(holder) => {
            with_register(out, REGISTER, register);
            out.put_uleb(holder.into());
        }
        RegisterRule::Expression(expression) | RegisterRule::ValueExpression(expression) => {
            with_register(
                out,
                if matches!(rule, RegisterRule::Expression(_)) {
                    EXPRESSION
                } else {
                    VAL_EXPRESSION
                },
                register,
            );
            out.put_counted_bytes(rows.expression(expression));
        }
    }
}
