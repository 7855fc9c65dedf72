//! The rows of an unwind table: how to get from an instruction to its caller.

use std::ops::Index;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::opcodes::plus_register;
use crate::base::bytes::Cursor;
use crate::elf::FrameAbi;

/// Where the canonical frame address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa<'a> {
    Register(u8, i32),
    Expression(&'a [u8]),
}

/// Where the caller's value of a register is. Offsets count slots of -8 bytes from the CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum RegisterRule {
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
    pub(super) rules: SmallVec<[(u8, RegisterRule); 7]>,
    /// Bytes of pushed arguments, which the unwinder pops before it enters a landing pad.
    pub(super) argument_size: u32,
    /// What to add to the stack pointer that the CFA's expression starts with.
    pub(super) lowered: i32,
    /// Whether the return address is signed, so that an unwinder must authenticate it.
    pub(super) is_signed: bool,
}

/// A row of the usual kind. Registers have DWARF's numbers.
pub struct Frame {
    /// The canonical frame address, as a register and an offset.
    pub address: (u8, i32),
    /// Each register that is saved, and its offset from that address.
    pub saved: SmallVec<[(u8, i32); 7]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RowId(u32);

/// One function's distinct rows. The default id is [`Row::at_entry`].
#[derive(Clone)]
pub struct Rows<'a> {
    rows: Vec<Row<'a>>,
    /// Filled only when there are too many rows to search.
    ids: FxHashMap<Row<'a>, RowId>,
    /// The answers of [`Rows::lowered`], which every probe asks several times.
    lowered: FxHashMap<(RowId, i32, bool), RowId>,
    section: &'a [u8],
    pub(super) abi: &'static FrameAbi,
}

impl Cfa<'_> {
    pub(super) fn at_entry(abi: &FrameAbi) -> Self {
        Self::Register(abi.stack_pointer, abi.pushed_by_call.into())
    }
}

impl<'a> Row<'a> {
    /// The state just after a call.
    pub(super) fn at_entry(abi: &FrameAbi) -> Self {
        let return_address = (abi.return_column, RegisterRule::Offset(1));
        Self {
            cfa: Cfa::at_entry(abi),
            rules: (abi.pushed_by_call != 0)
                .then_some(return_address)
                .into_iter()
                .collect(),
            argument_size: 0,
            lowered: 0,
            is_signed: false,
        }
    }

    pub(super) fn rule(&self, register: u8) -> Option<RegisterRule> {
        self.rules
            .iter()
            .find(|&&(number, _)| number == register)
            .map(|&(_, rule)| rule)
    }

    pub(super) fn set(&mut self, register: u8, rule: Option<RegisterRule>) {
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
    pub(super) fn new(abi: &'static FrameAbi, section: &'a [u8]) -> Self {
        Self {
            rows: vec![Row::at_entry(abi)],
            ids: FxHashMap::default(),
            lowered: FxHashMap::default(),
            section,
            abi,
        }
    }

    /// Whether nothing is on the stack but what the call put there.
    pub fn is_frameless(&self, id: RowId) -> bool {
        self[id].cfa == Cfa::at_entry(self.abi)
    }

    /// Whether a row says no more than holds just after any call.
    pub fn is_as_at_entry(&self, id: RowId) -> bool {
        self[id] == Row::at_entry(self.abi)
    }

    /// Whether a row reads only the frame, and finds that from the stack pointer or a register that it has saved.
    pub fn is_ordinary(&self, id: RowId) -> bool {
        let row = &self[id];
        let is_base = |base| base == self.abi.stack_pointer || row.rule(base).is_some();
        matches!(row.cfa, Cfa::Register(base, _) if is_base(base))
            && (row.rules.iter()).all(|(_, rule)| matches!(rule, RegisterRule::Offset(_)))
    }

    /// The row of a routine that has pushed a word for each of `pushed`, of which some are registers.
    pub fn with_pushed(&mut self, pushed: &[Option<u8>]) -> RowId {
        let mut row = Row::at_entry(self.abi);
        let mut slots = i32::from(self.abi.pushed_by_call) / 8;
        for &register in pushed {
            slots += 1;
            register
                .into_iter()
                .for_each(|register| row.set(register, Some(RegisterRule::Offset(slots))));
        }
        row.cfa = Cfa::Register(self.abi.stack_pointer, 8 * slots);
        self.intern(&row)
    }

    /// The row that holds after the stack pointer is lowered by `bytes`, where [`Rows::can_be_lowered`]. A landing
    /// pad expects the stack pointer as it was, so for one the bytes count as arguments.
    pub fn lowered(&mut self, id: RowId, bytes: i32, has_landing_pad: bool) -> RowId {
        if let Some(&known) = self.lowered.get(&(id, bytes, has_landing_pad)) {
            return known;
        }
        let mut row = self[id].clone();
        match &mut row.cfa {
            Cfa::Register(base, offset) if *base == self.abi.stack_pointer => {
                *offset = offset.wrapping_add(bytes)
            }
            Cfa::Expression(expression) if self.past_stack_pointer(expression).is_some() => {
                row.lowered += bytes
            }
            _ => {}
        }
        if has_landing_pad {
            row.argument_size = row.argument_size.wrapping_add_signed(bytes);
        }
        let lowered = self.intern(&row);
        self.lowered.insert((id, bytes, has_landing_pad), lowered);
        lowered
    }

    /// The row that holds once added code has saved the link register this far above the stack pointer, where
    /// [`Rows::can_save_link_register`]. Nothing changes if the function has saved its return address itself.
    pub fn with_link_register_at(&mut self, id: RowId, height: i32) -> RowId {
        let mut row = self[id].clone();
        if let (true, Cfa::Register(_, offset)) = (self.needs_link_register(&row), row.cfa) {
            let slot = RegisterRule::Offset((offset - height) / 8);
            row.set(self.abi.return_column, Some(slot));
        }
        self.intern(&row)
    }

    /// Whether the return address is still in the register where the call put it.
    fn needs_link_register(&self, row: &Row) -> bool {
        self.abi.pushed_by_call == 0
            && matches!(
                row.rule(self.abi.return_column),
                None | Some(RegisterRule::SameValue)
            )
    }

    /// Whether added code may borrow registers and make a call, anywhere in the function.
    pub fn can_save_link_register(&self) -> bool {
        let follows_stack = |row: &Row| matches!(row.cfa, Cfa::Register(base, offset) if base == self.abi.stack_pointer && offset % 8 == 0);
        (0..).zip(&self.rows).all(|(id, row)| {
            self.allows_borrowing(RowId(id))
                && match self.needs_link_register(row) {
                    true => follows_stack(row),
                    false => !self.reads(row, self.abi.return_column),
                }
        })
    }

    /// If a DWARF expression starts with the stack pointer plus an offset: that offset, and the rest.
    pub(super) fn past_stack_pointer<'e>(&self, expression: &'e [u8]) -> Option<(i64, &'e [u8])> {
        let mut cursor = Cursor::new(
            expression.strip_prefix(&[plus_register(self.abi.stack_pointer)])?,
            0,
        );
        Some((cursor.sleb()?, cursor.rest()))
    }

    /// Whether its offsets leave room to grow.
    fn is_near(&self, row: &Row) -> bool {
        const LIMIT: i32 = 1 << 30;
        !matches!(row.cfa, Cfa::Register(base, offset) if base == self.abi.stack_pointer && !(0..LIMIT).contains(&offset))
            && row.argument_size < LIMIT as u32
    }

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
            Cfa::Register(base, _) => base == register && base != self.abi.stack_pointer,
            Cfa::Expression(whole) => expression_reads(
                self.past_stack_pointer(whole)
                    .map_or(whole, |(_, rest)| rest),
                register,
            ),
        };
        in_cfa
            || (register == self.abi.return_column && self.needs_link_register(row))
            || row.rules.iter().any(|&(_, rule)| match rule {
                RegisterRule::Register(holder) => holder == register,
                RegisterRule::Expression(offset) | RegisterRule::ValueExpression(offset) => {
                    expression_reads(self.expression(offset), register)
                }
                _ => false,
            })
    }

    /// Whether every row can be made to describe a lowered stack pointer.
    pub fn can_be_lowered(&self) -> bool {
        (self.rows.iter()).all(|row| self.is_near(row) && !self.reads(row, self.abi.stack_pointer))
    }

    /// Whether code may push a [borrowed](FrameAbi::borrowed) register and change it, where `id` holds.
    pub fn allows_borrowing(&self, id: RowId) -> bool {
        let row = &self[id];
        self.is_near(row)
            && self
                .abi
                .borrowed
                .iter()
                .chain([&self.abi.stack_pointer])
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

/// Whether a DWARF expression reads `wanted`, or can't be parsed.
pub(super) fn expression_reads(expression: &[u8], wanted: u8) -> bool {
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
