//! Writes a unit's line table again, with a sequence for each new fragment.
//!
//! Of a line's statements in one scope, gdb breaks only at the lowest. That would be in the old body, which seldom
//! runs and starts with a jump that a breakpoint could cut into. So the old rows stay, but as no statements.

use std::ops::Range;

use gimli::constants::*;

use super::edits::{Outcome, Problem};
use super::moves::{Move, MoveKind, Moves};
use super::unit::{cursor_at, take_contribution, take_number};
use crate::base::bytes::{Append, Cursor};

const UNREADABLE: Problem = Problem::new("a line table that is damaged or has unknown opcodes");

const STATEMENT: u8 = 1;
/// The flags that hold for one row, each with its opcode.
const MARKS: [(u8, DwLns); 3] = [
    (2, DW_LNS_set_basic_block),
    (4, DW_LNS_set_prologue_end),
    (8, DW_LNS_set_epilogue_begin),
];

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
    column: u32,
    discriminator: u32,
    flags: u8,
}

struct Header<'a> {
    /// Everything after the table's length, up to its program.
    bytes: &'a [u8],
    first_row: Row,
    /// Advances count in this many bytes.
    instruction_size: u64,
    line_base: i8,
    line_range: u8,
    opcode_base: u8,
}

struct Sequence {
    addresses: Range<u64>,
    rows: Range<usize>,
}

/// Gives the new table, or `None` if the old one covers nothing that moved.
pub fn update(section: &[u8], offset: u64, moves: &Moves) -> Outcome<Option<Vec<u8>>> {
    let table = cursor_at(section, offset).and_then(|mut cursor| take_contribution(&mut cursor));
    let (mut program, offset_size) = table.ok_or(UNREADABLE)?;
    let header = Header::parse(&mut program, offset_size).ok_or(UNREADABLE)?;
    let length_end = if offset_size == 4 { 4 } else { 12 };
    let mut writer = Writer {
        header: &header,
        out: [&[0xff; 12][..length_end], header.bytes].concat(),
        last: None,
    };

    let (mut rows, mut sequences, mut functions) = (Vec::new(), Vec::new(), Vec::new());
    while !program.is_empty() {
        let (bytes, first) = (program.rest(), rows.len());
        let end = header.run(&mut program, &mut rows).ok_or(UNREADABLE)?;
        let addresses = rows.get(first).map_or(end, |row: &Row| row.address)..end;
        if !moves.touches(&addresses) {
            writer
                .out
                .extend(&bytes[..bytes.len() - program.rest().len()]);
            rows.truncate(first);
            continue;
        }
        if !rows[first..].is_sorted_by_key(|row| row.address) {
            return Err(Problem::new("a line table whose addresses go back"));
        }
        let parts: Vec<_> = moves.overlapping(&addresses).collect();
        writer.write_old(&rows[first..], end, &parts);
        functions.extend(parts.iter().map(|(_, function)| *function));
        sequences.push(Sequence {
            addresses,
            rows: first..rows.len(),
        });
    }
    if sequences.is_empty() {
        return Ok(None);
    }

    sequences.sort_by_key(|sequence| sequence.addresses.start);
    functions.sort_unstable();
    functions.dedup();
    let mut pieces = Vec::new();
    for function in functions {
        moves.pieces_of(function).clone_into(&mut pieces);
        pieces.sort_unstable_by_key(|piece| piece.new);
        writer.write_copy(&pieces, &sequences, &rows);
    }
    let mut out = writer.out;
    let length = ((out.len() - length_end) as u64).to_le_bytes();
    let size = usize::from(offset_size);
    out[length_end - size..length_end].copy_from_slice(&length[..size]);
    Ok(Some(out))
}

impl<'a> Header<'a> {
    fn parse(cursor: &mut Cursor<'a>, offset_size: u8) -> Option<Self> {
        let whole = cursor.rest();
        let version = cursor.u16().filter(|version| (2..=5).contains(version))?;
        cursor.take(if version == 5 { 2 } else { 0 })?;
        let length = take_number(cursor, offset_size)?;
        let mut fields = cursor.split(length)?;
        let instruction_size = fields.u8()?;
        fields.take((version >= 4).into())?;
        let [is_statement, line_base, line_range, opcode_base] = fields.array()?;
        let is_usual = instruction_size != 0 && line_range != 0 && opcode_base >= 10;
        is_usual.then(|| Self {
            bytes: &whole[..whole.len() - cursor.rest().len()],
            first_row: Row {
                address: 0,
                file: 1,
                line: 1,
                column: 0,
                discriminator: 0,
                flags: u8::from(is_statement != 0),
            },
            instruction_size: instruction_size.into(),
            line_base: line_base as i8,
            line_range,
            opcode_base,
        })
    }

    /// Appends the rows of one sequence, and gives its end.
    fn run(&self, program: &mut Cursor, rows: &mut Vec<Row>) -> Option<u64> {
        let mut row = self.first_row;
        let mut emit = |row: &mut Row| {
            rows.push(*row);
            (row.discriminator, row.flags) = (0, row.flags & STATEMENT);
        };
        loop {
            let opcode = program.u8()?;
            if let Some(special) = opcode.checked_sub(self.opcode_base) {
                let lines = i32::from(self.line_base) + i32::from(special % self.line_range);
                row.line = row.line.wrapping_add_signed(lines);
                let advance = u64::from(special / self.line_range) * self.instruction_size;
                row.address = row.address.wrapping_add(advance);
                emit(&mut row);
                continue;
            }
            let mut advance = 0;
            match DwLns(opcode) {
                DwLns(0) => {
                    let mut operation = Cursor::new(program.counted_bytes()?, 0);
                    match DwLne(operation.u8()?) {
                        DW_LNE_end_sequence => return Some(row.address),
                        DW_LNE_set_address => row.address = operation.u64()?,
                        DW_LNE_set_discriminator => row.discriminator = operation.uleb32()?,
                        _ => return None,
                    }
                }
                DW_LNS_copy => emit(&mut row),
                DW_LNS_advance_pc => advance = program.uleb()?,
                DW_LNS_advance_line => row.line = row.line.wrapping_add(program.sleb()? as u32),
                DW_LNS_set_file => row.file = program.uleb32()?,
                DW_LNS_set_column => row.column = program.uleb32()?,
                DW_LNS_negate_stmt => row.flags ^= STATEMENT,
                DW_LNS_const_add_pc => {
                    advance = ((255 - self.opcode_base) / self.line_range).into()
                }
                DW_LNS_fixed_advance_pc => {
                    row.address = row.address.wrapping_add(program.u16()?.into())
                }
                // No supported architecture switches between instruction sets.
                DW_LNS_set_isa => _ = program.uleb()?,
                other => row.flags |= MARKS.iter().find(|(_, opcode)| *opcode == other)?.0,
            }
            row.address = (row.address).wrapping_add(advance.wrapping_mul(self.instruction_size));
        }
    }
}

struct Writer<'h> {
    header: &'h Header<'h>,
    out: Vec<u8>,
    /// The latest row of the open sequence.
    last: Option<Row>,
}

impl Writer<'_> {
    fn write_old(&mut self, rows: &[Row], end: u64, mut moved: &[(Range<u64>, usize)]) {
        for &(mut row) in rows {
            while moved
                .first()
                .is_some_and(|(part, _)| part.end <= row.address)
            {
                moved = &moved[1..];
            }
            // A row may stand at the very end of a function.
            let is_moved = moved
                .first()
                .is_some_and(|(part, _)| part.start <= row.address);
            if is_moved || row.address == end {
                row.flags = 0;
            }
            self.add(row);
        }
        self.end(end);
    }

    /// `pieces` are by new address.
    fn write_copy(&mut self, pieces: &[Move], sequences: &[Sequence], rows: &[Row]) {
        let mut end = 0;
        for piece in pieces {
            let first = sequences.partition_point(|found| found.addresses.start <= piece.old);
            let candidates = sequences[first.saturating_sub(1)..].iter();
            let mut done = piece.old;
            for sequence in candidates.take_while(|found| found.addresses.start < piece.old_end()) {
                let old =
                    done.max(sequence.addresses.start)..piece.old_end().min(sequence.addresses.end);
                if old.is_empty() {
                    continue;
                }
                let new = piece.share_of(&old);
                if new.start != end {
                    self.end(end);
                }
                self.write_piece(piece, &old, &rows[sequence.rows.clone()]);
                (done, end) = (old.end, new.end);
            }
        }
        self.end(end);
    }

    /// `rows` start at or before `old`.
    fn write_piece(&mut self, piece: &Move, old: &Range<u64>, rows: &[Row]) {
        let start = piece.share_of(old).start;
        let mut next = rows.partition_point(|row| row.address <= old.start);
        let current = rows[next - 1];
        if piece.starts_instruction() && current.address >= piece.gap_start.min(old.start) {
            // This is the first that is left of the row's code.
            let together = rows[..next].iter().rev();
            next -= together
                .take_while(|row| row.address == current.address)
                .count();
        } else {
            // The rest of a statement, where no breakpoint on its line belongs.
            let place = |row: Row| (row.file, row.line, row.column, row.discriminator);
            if self.last.map(place) != Some(place(current)) {
                self.add(Row {
                    address: start,
                    flags: 0,
                    ..current
                });
            }
        }
        for row in rows[next..].iter().take_while(|row| row.address < old.end) {
            let offset = match piece.role {
                MoveKind::Copied => row.address.saturating_sub(old.start),
                _ => 0,
            };
            self.add(Row {
                address: start + offset,
                ..*row
            });
        }
    }

    fn add(&mut self, row: Row) {
        let (header, out) = (self.header, &mut self.out);
        let last = self.last.replace(row).unwrap_or_else(|| {
            out.extend([0, 9, DW_LNE_set_address.0]);
            out.put_u64(row.address);
            Row {
                address: row.address,
                // The file is always set, as GNU addr2line 2.40 starts from the wrong one in DWARF 5.
                file: !row.file,
                ..header.first_row
            }
        });
        for (opcode, old, new) in [
            (DW_LNS_set_file, last.file, row.file),
            (DW_LNS_set_column, last.column, row.column),
        ] {
            if old != new {
                out.push(opcode.0);
                out.put_uleb(new.into());
            }
        }
        if row.discriminator != 0 {
            let size = row.discriminator.ilog2() as u8 / 7 + 1;
            out.extend([0, 1 + size, DW_LNE_set_discriminator.0]);
            out.put_uleb(row.discriminator.into());
        }
        if (last.flags ^ row.flags) & STATEMENT != 0 {
            out.push(DW_LNS_negate_stmt.0);
        }
        for (flag, opcode) in MARKS {
            if row.flags & flag != 0 {
                out.push(opcode.0);
            }
        }

        let (mut lines, mut units) = (
            i64::from(row.line) - i64::from(last.line),
            row.address / header.instruction_size - last.address / header.instruction_size,
        );
        let special = |lines: i64, units: u64| {
            let step = u8::try_from(lines - i64::from(header.line_base)).ok();
            let step = step.filter(|&step| step < header.line_range)?;
            let units = u8::try_from(units).ok()?.checked_mul(header.line_range)?;
            units.checked_add(step)?.checked_add(header.opcode_base)
        };
        if special(lines, 0).is_none() {
            out.push(DW_LNS_advance_line.0);
            out.put_sleb(std::mem::take(&mut lines));
        }
        if special(lines, units).is_none() {
            out.push(DW_LNS_advance_pc.0);
            out.put_uleb(std::mem::take(&mut units));
        }
        out.push(special(lines, units).unwrap_or(DW_LNS_copy.0));
    }

    fn end(&mut self, address: u64) {
        if let Some(last) = self.last.take() {
            self.out.push(DW_LNS_advance_pc.0);
            let bytes = address.saturating_sub(last.address);
            self.out.put_uleb(bytes / self.header.instruction_size);
            self.out.extend([0, 1, DW_LNE_end_sequence.0]);
        }
    }
}
