//! Writes a call-frame program as the differences between successive rows.

use super::rows::{Cfa, PLUS_STACK_POINTER, Row, RowId, Rows, Rule, from_stack_pointer};
use crate::bytes::Append;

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
}

pub(super) fn advance(out: &mut Vec<u8>, distance: u32) {
    let bytes = distance.to_le_bytes();
    match distance {
        0 => {}
        1..0x40 => out.push(0x40 | bytes[0]),
        0x40..0x100 => out.extend([0x02, bytes[0]]),
        0x100..0x1_0000 => out.extend([0x03, bytes[0], bytes[1]]),
        _ => out.extend([0x04, bytes[0], bytes[1], bytes[2], bytes[3]]),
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
            out.push(0x0f);
            match from_stack_pointer(expression).filter(|_| to.lowered != 0) {
                Some((offset, rest)) => {
                    let mut lowered = vec![PLUS_STACK_POINTER];
                    lowered.put_sleb(offset.wrapping_add(to.lowered.into()));
                    lowered.extend(rest);
                    out.put_counted_bytes(&lowered);
                }
                None => out.put_counted_bytes(expression),
            }
        }
        (Cfa::Register(_, old), Cfa::Register(register, offset)) if old == offset => {
            with_register(out, 0x0d, register)
        }
        // Only the factored instructions give a negative offset, so it is a multiple of 8.
        (_, Cfa::Register(register, offset @ ..0)) => {
            with_register(out, 0x12, register);
            out.put_sleb(i64::from(offset) / -8);
        }
        (Cfa::Register(old, _), Cfa::Register(register, offset)) if old == register => {
            out.push(0x0e);
            out.put_uleb(offset as u64);
        }
        (_, Cfa::Register(register, offset)) => {
            with_register(out, 0x0c, register);
            out.put_uleb(offset as u64);
        }
    }
    for &(register, _) in from
        .rules
        .iter()
        .filter(|&&(register, _)| to.rule(register).is_none())
    {
        match register {
            ..0x40 => out.push(0xc0 | register),
            _ => with_register(out, 0x06, register),
        }
    }
    for &(register, rule) in to
        .rules
        .iter()
        .filter(|&&(register, rule)| from.rule(register) != Some(rule))
    {
        write_rule(out, rows, register, rule);
    }
    if from.argument_size != to.argument_size {
        out.push(0x2e);
        out.put_uleb(to.argument_size.into());
    }
}

fn write_rule(out: &mut Vec<u8>, rows: &Rows, register: u8, rule: Rule) {
    match rule {
        Rule::Undefined => with_register(out, 0x07, register),
        Rule::SameValue => with_register(out, 0x08, register),
        Rule::Offset(slots @ 0..) if register < 0x40 => {
            out.push(0x80 | register);
            out.put_uleb(slots as u64);
        }
        Rule::Offset(slots) | Rule::ValueOffset(slots) => {
            with_register(
                out,
                if matches!(rule, Rule::Offset(_)) {
                    0x11
                } else {
                    0x15
                },
                register,
            );
            out.put_sleb(slots.into());
        }
        Rule::Register(holder) => {
            with_register(out, 0x09, register);
            out.put_uleb(holder.into());
        }
        Rule::Expression(expression) | Rule::ValueExpression(expression) => {
            with_register(
                out,
                if matches!(rule, Rule::Expression(_)) {
                    0x10
                } else {
                    0x16
                },
                register,
            );
            out.put_counted_bytes(rows.expression(expression));
        }
    }
}
