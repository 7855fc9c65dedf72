//! Runs call-frame programs, to learn how to unwind from each instruction.

use std::ops::Index;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::frames::{Fde, Frames};
use crate::bytes::Cursor;

pub(super) const STACK_POINTER: u8 = 7;
/// `DW_OP_breg7`.
pub(super) const PLUS_STACK_POINTER: u8 = 0x77;
pub(super) const RETURN_COLUMN: u8 = 16;
/// Far deeper than compilers nest `DW_CFA_remember_state`.
const STATE_LIMIT: usize = 64;

/// Where the canonical frame address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa<'a> {
    Register(u8, i32),
    Expression(&'a [u8]),
}

/// Where the caller's value of a register is. Offsets count slots of -8 bytes from the CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rule {
    Undefined,
    SameValue,
    Offset(i32),
    ValueOffset(i32),
    Register(u8),
    /// By its offset in `.eh_frame`, which keeps rows small.
    Expression(u32),
    ValueExpression(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Row<'a> {
    pub cfa: Cfa<'a>,
    /// By register number.
    pub(super) rules: SmallVec<[(u8, Rule); 7]>,
    /// Bytes of pushed arguments, which the unwinder pops before it enters a landing pad.
    pub(super) argument_size: u32,
    /// What to add to the stack pointer that the CFA's expression starts with.
    pub(super) lowered: i32,
}

/// A row of the usual kind. Registers have DWARF's numbers.
pub struct Frame {
    /// The canonical frame address, as a register and an offset.
    pub address: (u8, i32),
    /// Each register that is saved, and its offset from that address.
    pub saved: SmallVec<[(u8, i32); 7]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowId(u32);

/// One function's distinct rows. The default id is [`Row::at_entry`].
#[derive(Clone)]
pub struct Rows<'a> {
    rows: Vec<Row<'a>>,
    /// Filled only when there are too many rows to search.
    ids: FxHashMap<Row<'a>, RowId>,
    section: &'a [u8],
}

impl<'a> Row<'a> {
    /// The state just after a call.
    pub fn at_entry() -> Self {
        Self {
            cfa: Cfa::Register(STACK_POINTER, 8),
            rules: smallvec::smallvec![(RETURN_COLUMN, Rule::Offset(1))],
            argument_size: 0,
            lowered: 0,
        }
    }

    /// Whether nothing but the return address is on the stack.
    pub fn is_frameless(&self) -> bool {
        self.cfa == Cfa::Register(STACK_POINTER, 8)
    }

    /// The row of a routine that has pushed a word for each of `pushed`, of which some are registers.
    pub fn with_pushed(pushed: &[Option<u8>]) -> Self {
        let mut row = Self::at_entry();
        row.cfa = Cfa::Register(STACK_POINTER, 8 * (1 + pushed.len() as i32));
        for (index, register) in pushed.iter().enumerate() {
            if let Some(register) = *register {
                row.set(register, Some(Rule::Offset(2 + index as i32)));
            }
        }
        row
    }

    /// The row that holds after the stack pointer is lowered by `bytes`, where [`Rows::can_be_lowered`]. A landing
    /// pad expects the stack pointer as it was, so for one the bytes count as arguments.
    pub fn lowered_by(&self, bytes: i32, has_landing_pad: bool) -> Self {
        let mut row = self.clone();
        match &mut row.cfa {
            Cfa::Register(STACK_POINTER, offset) => *offset = offset.wrapping_add(bytes),
            Cfa::Expression(expression) if from_stack_pointer(expression).is_some() => {
                row.lowered += bytes
            }
            _ => {}
        }
        if has_landing_pad {
            row.argument_size = row.argument_size.wrapping_add_signed(bytes);
        }
        row
    }

    pub(super) fn rule(&self, register: u8) -> Option<Rule> {
        self.rules
            .iter()
            .find(|&&(number, _)| number == register)
            .map(|&(_, rule)| rule)
    }

    fn set(&mut self, register: u8, rule: Option<Rule>) {
        match (
            self.rules
                .binary_search_by_key(&register, |&(number, _)| number),
            rule,
        ) {
            (Ok(index), Some(rule)) => self.rules[index].1 = rule,
            (Ok(index), None) => drop(self.rules.remove(index)),
            (Err(index), Some(rule)) => self.rules.insert(index, (register, rule)),
            (Err(_), None) => {}
        }
    }
}

impl<'a> Rows<'a> {
    pub fn shrink(&mut self) {
        self.rows.shrink_to_fit();
    }

    pub(super) fn expression(&self, offset: u32) -> &'a [u8] {
        let mut cursor = Cursor::new(&self.section[offset as usize..], 0);
        cursor.counted_bytes().unwrap_or_default()
    }

    /// Whether unwinding by `row` reads `register`, other than the stack pointer as the CFA's base.
    pub fn reads(&self, row: &Row, register: u8) -> bool {
        let in_cfa = match row.cfa {
            Cfa::Register(base, _) => base == register && base != STACK_POINTER,
            Cfa::Expression(whole) => mentions(
                from_stack_pointer(whole).map_or(whole, |(_, rest)| rest),
                register,
            ),
        };
        in_cfa
            || row.rules.iter().any(|&(_, rule)| match rule {
                Rule::Register(holder) => holder == register,
                Rule::Expression(offset) | Rule::ValueExpression(offset) => {
                    mentions(self.expression(offset), register)
                }
                _ => false,
            })
    }

    /// Whether every row can be made to describe a lowered stack pointer.
    pub fn can_be_lowered(&self) -> bool {
        (self.rows.iter()).all(|row| is_near(row) && !self.reads(row, STACK_POINTER))
    }

    /// Whether code may push `rax`, `rdx` or `rcx` and change it, where `id` holds.
    pub fn allows_borrowing(&self, id: RowId) -> bool {
        let row = &self[id];
        is_near(row)
            && [0, 1, 2, STACK_POINTER]
                .iter()
                .all(|&it| !self.reads(row, it))
    }

    pub fn intern(&mut self, row: &Row<'a>) -> RowId {
        const SEARCHED: usize = 32;
        if let Some(index) = self
            .rows
            .iter()
            .take(SEARCHED)
            .position(|known| known == row)
        {
            return RowId(index as u32);
        }
        let next = RowId(self.rows.len() as u32);
        let id = if self.rows.len() < SEARCHED {
            next
        } else {
            *self.ids.entry(row.clone()).or_insert(next)
        };
        if id == next {
            self.rows.push(row.clone());
        }
        id
    }
}

impl<'a> Index<RowId> for Rows<'a> {
    type Output = Row<'a>;

    fn index(&self, id: RowId) -> &Row<'a> {
        &self.rows[id.0 as usize]
    }
}

impl<'a> Frames<'a> {
    /// To hold the rows of one of these entries' functions.
    pub fn new_rows(&self) -> Rows<'a> {
        Rows {
            rows: vec![Row::at_entry()],
            ids: FxHashMap::default(),
            section: self.bytes,
        }
    }

    /// Calls `visit` with each row of `fde` and the address where it starts, until it returns false.
    /// `None` if the rows could not be written for a copy of the code.
    pub fn for_each_row(
        &self,
        fde: &Fde<'a>,
        mut visit: impl FnMut(u64, &Row<'a>) -> bool,
    ) -> Option<()> {
        let cie = &self.cies[fde.cie as usize];
        if !cie.is_ordinary {
            return None;
        }
        let blank = Row {
            rules: SmallVec::new(),
            ..Row::at_entry()
        };
        let mut machine = Machine {
            row: blank.clone(),
            initial: blank,
            saved: Vec::new(),
        };
        let mut cursor = cie.instructions;
        while !cursor.is_empty() {
            machine.step(&mut cursor).filter(|&advance| advance == 0)?;
        }
        machine.initial = machine.row.clone();
        let mut address = fde.start;
        let mut cursor = fde.instructions;
        loop {
            let advance = if cursor.is_empty() {
                u64::MAX
            } else {
                machine.step(&mut cursor)?
            };
            if advance != 0 {
                // Our CIEs give the return address a rule, and no instruction takes a rule away.
                machine.row.rule(RETURN_COLUMN)?;
                let wants_more = visit(address, &machine.row);
                address = address.saturating_add(advance);
                if !wants_more || address >= fde.start + fde.size {
                    return Some(());
                }
            }
        }
    }

    /// How to get from the code at `address` to its caller, if that is simple to say.
    pub fn frame_at(&self, fde: &Fde<'a>, address: u64) -> Option<Frame> {
        let mut found = None;
        self.for_each_row(fde, |start, row| {
            if start <= address {
                found = Some(row.clone());
            }
            start < address
        });
        let row = found.filter(|row| row.rule(RETURN_COLUMN) == Some(Rule::Offset(1)))?;
        let Cfa::Register(base, offset) = row.cfa else {
            return None;
        };
        let saved = row.rules.iter().filter_map(|&(register, rule)| match rule {
            Rule::Offset(slots) => Some((register, slots.checked_mul(-8)?)),
            _ => None,
        });
        Some(Frame {
            address: (base, offset),
            saved: saved.collect(),
        })
    }

    /// Whether the code at `address` is as at a function's start, with no frame set up.
    pub fn is_frameless_at(&self, fde: &Fde<'a>, address: u64) -> bool {
        let mut is_frameless = true;
        self.for_each_row(fde, |start, row| {
            if start <= address {
                is_frameless = row.is_frameless();
            }
            start < address
        });
        is_frameless
    }
}

struct Machine<'a> {
    row: Row<'a>,
    initial: Row<'a>,
    saved: Vec<Row<'a>>,
}

impl<'a> Machine<'a> {
    /// Runs one instruction, and gives the number of bytes that it advances by.
    fn step(&mut self, cursor: &mut Cursor<'a>) -> Option<u64> {
        let register = |cursor: &mut Cursor| u8::try_from(cursor.uleb()?).ok();
        let unsigned = |cursor: &mut Cursor| i32::try_from(cursor.uleb()?).ok();
        let signed = |cursor: &mut Cursor| i32::try_from(cursor.sleb()?).ok();
        // An expression over the program counter, as in a PLT, would be wrong in a copy.
        let expression = |cursor: &mut Cursor<'a>| {
            cursor
                .counted_bytes()
                .filter(|bytes| !mentions(bytes, RETURN_COLUMN))
        };
        let offset_of_expression = |cursor: &mut Cursor<'a>| {
            let offset = cursor.address() as u32;
            expression(cursor).map(|_| offset)
        };
        let row = &mut self.row;
        let opcode = cursor.u8()?;
        match opcode {
            0x40..=0x7f => return Some((opcode & 0x3f).into()),
            0x02 => return cursor.u8().map(u64::from),
            0x03 => return cursor.u16().map(u64::from),
            0x04 => return cursor.u32().map(u64::from),
            0x00 => {}
            0x80..=0xbf => row.set(opcode & 0x3f, Some(Rule::Offset(unsigned(cursor)?))),
            0xc0..=0xff | 0x06 => {
                let number = if opcode == 0x06 {
                    register(cursor)?
                } else {
                    opcode & 0x3f
                };
                row.set(number, self.initial.rule(number));
            }
            0x05 => row.set(register(cursor)?, Some(Rule::Offset(unsigned(cursor)?))),
            0x07 => row.set(register(cursor)?, Some(Rule::Undefined)),
            0x08 => row.set(register(cursor)?, Some(Rule::SameValue)),
            0x09 => row.set(register(cursor)?, Some(Rule::Register(register(cursor)?))),
            0x10 => row.set(
                register(cursor)?,
                Some(Rule::Expression(offset_of_expression(cursor)?)),
            ),
            0x11 => row.set(register(cursor)?, Some(Rule::Offset(signed(cursor)?))),
            0x14 => row.set(
                register(cursor)?,
                Some(Rule::ValueOffset(unsigned(cursor)?)),
            ),
            0x15 => row.set(register(cursor)?, Some(Rule::ValueOffset(signed(cursor)?))),
            0x16 => row.set(
                register(cursor)?,
                Some(Rule::ValueExpression(offset_of_expression(cursor)?)),
            ),
            0x0a if self.saved.len() < STATE_LIMIT => self.saved.push(row.clone()),
            // libgcc keeps the argument size outside the remembered state.
            0x0b => {
                *row = Row {
                    argument_size: row.argument_size,
                    ..self.saved.pop()?
                }
            }
            0x0c => row.cfa = Cfa::Register(register(cursor)?, unsigned(cursor)?),
            0x12 => row.cfa = Cfa::Register(register(cursor)?, signed(cursor)?.checked_mul(-8)?),
            0x0f => row.cfa = Cfa::Expression(expression(cursor)?),
            0x0d | 0x0e | 0x13 => {
                let Cfa::Register(number, offset) = &mut row.cfa else {
                    return None;
                };
                match opcode {
                    0x0d => *number = register(cursor)?,
                    0x0e => *offset = unsigned(cursor)?,
                    _ => *offset = signed(cursor)?.checked_mul(-8)?,
                }
            }
            0x2e => row.argument_size = cursor.uleb32()?,
            _ => return None,
        }
        Some(0)
    }
}

/// Whether its offsets leave room to grow.
fn is_near(row: &Row) -> bool {
    !matches!(row.cfa, Cfa::Register(STACK_POINTER, offset) if !(0..1 << 30).contains(&offset))
        && row.argument_size < 1 << 30
}

/// If a DWARF expression starts with the stack pointer plus an offset: that offset, and the rest.
pub(super) fn from_stack_pointer(expression: &[u8]) -> Option<(i64, &[u8])> {
    let mut cursor = Cursor::new(expression.strip_prefix(&[PLUS_STACK_POINTER])?, 0);
    Some((cursor.sleb()?, cursor.rest()))
}

/// Whether a DWARF expression reads `wanted`, or can't be parsed.
fn mentions(expression: &[u8], wanted: u8) -> bool {
    use gimli::Operation::{Register, RegisterOffset};
    let encoding = gimli::Encoding {
        address_size: 8,
        format: gimli::Format::Dwarf32,
        version: 4,
    };
    let mut operations =
        gimli::Expression(gimli::EndianSlice::new(expression, gimli::LittleEndian))
            .operations(encoding);
    loop {
        match operations.next() {
            Ok(None) => return false,
            Ok(Some(Register { register } | RegisterOffset { register, .. }))
                if register.0 == u16::from(wanted) =>
            {
                return true;
            }
            Ok(Some(_)) => {}
            Err(_) => return true,
        }
    }
}
