//! Runs call-frame programs, to learn how to unwind from each instruction.
//!
//! An unwind entry is a program whose state is a row: where the frame is, and where each register was saved. It
//! alternates "go on three bytes" with "the frame is now 16 bytes", so it holds only for code in its old order. We
//! keep each instruction's whole row instead, and write the differences anew once the blocks have moved.

use smallvec::SmallVec;

use super::frames::{Fde, Frames};
use super::opcodes::*;
use super::rows::{Cfa, Frame, RegisterRule, Row, Rows, expression_reads};
use crate::base::bytes::Cursor;
use crate::elf::FrameAbi;

/// Far deeper than compilers nest `DW_CFA_remember_state`.
const STATE_LIMIT: usize = 64;

/// An entry's instructions without their padding, and where they leave off.
pub(super) struct Run<'a> {
    pub bytes: &'a [u8],
    /// The address of the last row, and whether that differs from the CIE's.
    pub last_start: u64,
    pub changes_row: bool,
}

impl<'a> Frames<'a> {
    /// To hold the rows of one of these entries' functions.
    pub fn new_rows(&self) -> Rows<'a> {
        Rows::new(self.abi, self.bytes)
    }

    /// Runs the instructions of the entry's CIE.
    fn start(&self, fde: &Fde<'a>) -> Option<Interpreter<'a>> {
        let cie = &self.cies[fde.cie as usize];
        if !cie.is_ordinary {
            return None;
        }
        let blank = Row {
            rules: SmallVec::new(),
            ..Row::at_entry(self.abi)
        };
        let mut interpreter = Interpreter {
            abi: self.abi,
            data_factor: cie.data_factor as i32,
            row: blank.clone(),
            initial: blank,
            saved: Vec::new(),
            restores_rule: false,
        };
        let mut cursor = cie.instructions;
        while !cursor.is_empty() {
            interpreter
                .step(&mut cursor)
                .filter(|&advance| advance == 0)?;
        }
        interpreter.initial = interpreter.row.clone();
        Some(interpreter)
    }

    /// `None` unless other instructions could come before and after the entry's.
    pub(super) fn run(&self, fde: &Fde<'a>) -> Option<Run<'a>> {
        let (cie, mut interpreter) = (&self.cies[fde.cie as usize], self.start(fde)?);
        let (mut cursor, mut last_start, mut size) = (fde.instructions, fde.start, 0);
        while let Some(&opcode) = cursor.rest().first() {
            last_start =
                last_start.checked_add(interpreter.step(&mut cursor)? * cie.code_factor)?;
            if opcode != NOP {
                size = (cursor.address() - fde.instructions.address()) as usize;
            }
            // Some readers remember only a few states.
            (interpreter.saved.len() <= 1).then_some(())?;
        }
        // Restoring a state doesn't restore the size of pushed arguments.
        let is_closed = interpreter.saved.is_empty()
            && !interpreter.restores_rule
            && interpreter.row.argument_size == interpreter.initial.argument_size
            && last_start <= fde.start + fde.size;
        is_closed.then(|| Run {
            bytes: &fde.instructions.rest()[..size],
            last_start,
            changes_row: interpreter.row != interpreter.initial,
        })
    }

    /// Calls `visit` with each row of `fde` and the address where it starts, until it returns false.
    /// `None` if the rows could not be written for a copy of the code.
    pub fn for_each_row(
        &self,
        fde: &Fde<'a>,
        mut visit: impl FnMut(u64, &Row<'a>) -> bool,
    ) -> Option<()> {
        let (cie, mut interpreter) = (&self.cies[fde.cie as usize], self.start(fde)?);
        let mut address = fde.start;
        let mut cursor = fde.instructions;
        loop {
            let advance = if cursor.is_empty() {
                u64::MAX
            } else {
                interpreter.step(&mut cursor)?
            };
            if advance != 0 {
                // Our CIEs give the return address a rule, and no instruction takes a rule away.
                if self.abi.pushed_by_call != 0 {
                    interpreter.row.rule(self.abi.return_column)?;
                }
                let wants_more = visit(address, &interpreter.row);
                address = address.saturating_add(advance.saturating_mul(cie.code_factor));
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
        let row = found.filter(|row| {
            row.rule(self.abi.return_column) == Row::at_entry(self.abi).rule(self.abi.return_column)
        })?;
        let Cfa::Register(base, offset) = row.cfa else {
            return None;
        };
        let saved = row.rules.iter().filter_map(|&(register, rule)| match rule {
            RegisterRule::Offset(slots) => Some((register, slots.checked_mul(DATA_FACTOR)?)),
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
                is_frameless = row.cfa == Cfa::at_entry(self.abi);
            }
            start < address
        });
        is_frameless
    }
}

struct Interpreter<'a> {
    abi: &'static FrameAbi,
    data_factor: i32,
    row: Row<'a>,
    initial: Row<'a>,
    saved: Vec<Row<'a>>,
    /// Whether a register got the CIE's rule back. libgcc leaves it with none, from there to the end of the entry.
    restores_rule: bool,
}

impl<'a> Interpreter<'a> {
    /// Runs one instruction, and gives the number of bytes that it advances by.
    fn step(&mut self, cursor: &mut Cursor<'a>) -> Option<u64> {
        let register = |cursor: &mut Cursor| u8::try_from(cursor.uleb()?).ok();
        let unsigned = |cursor: &mut Cursor| i32::try_from(cursor.uleb()?).ok();
        let signed = |cursor: &mut Cursor| i32::try_from(cursor.sleb()?).ok();
        let in_bytes = |offset: i32| offset.checked_mul(self.data_factor);
        let slots = |offset: i32| {
            let bytes = in_bytes(offset)?;
            (bytes % DATA_FACTOR == 0).then_some(bytes / DATA_FACTOR)
        };
        // An expression over the program counter, as in a PLT, would be wrong in a copy.
        let expression = |cursor: &mut Cursor<'a>| {
            cursor
                .counted_bytes()
                .filter(|bytes| !expression_reads(bytes, self.abi.return_column))
        };
        let offset_of_expression = |cursor: &mut Cursor<'a>| {
            let offset = cursor.address() as u32;
            expression(cursor).map(|_| offset)
        };
        let row = &mut self.row;
        let byte = cursor.u8()?;
        let (opcode, operand) = match byte & !OPERAND_BITS {
            0 => (byte, 0),
            opcode => (opcode, byte & OPERAND_BITS),
        };
        match opcode {
            ADVANCE => return Some(operand.into()),
            ADVANCE_1 => return cursor.u8().map(u64::from),
            ADVANCE_2 => return cursor.u16().map(u64::from),
            ADVANCE_4 => return cursor.u32().map(u64::from),
            NOP => {}
            OFFSET => row.set(
                operand,
                Some(RegisterRule::Offset(slots(unsigned(cursor)?)?)),
            ),
            RESTORE | RESTORE_EXTENDED => {
                let number = if opcode == RESTORE_EXTENDED {
                    register(cursor)?
                } else {
                    operand
                };
                self.restores_rule |= self.initial.rule(number).is_some();
                row.set(number, self.initial.rule(number));
            }
            OFFSET_EXTENDED => row.set(
                register(cursor)?,
                Some(RegisterRule::Offset(slots(unsigned(cursor)?)?)),
            ),
            UNDEFINED => row.set(register(cursor)?, Some(RegisterRule::Undefined)),
            SAME_VALUE => row.set(register(cursor)?, Some(RegisterRule::SameValue)),
            REGISTER => row.set(
                register(cursor)?,
                Some(RegisterRule::Register(register(cursor)?)),
            ),
            EXPRESSION => row.set(
                register(cursor)?,
                Some(RegisterRule::Expression(offset_of_expression(cursor)?)),
            ),
            OFFSET_EXTENDED_SF => row.set(
                register(cursor)?,
                Some(RegisterRule::Offset(slots(signed(cursor)?)?)),
            ),
            VAL_OFFSET => row.set(
                register(cursor)?,
                Some(RegisterRule::ValueOffset(slots(unsigned(cursor)?)?)),
            ),
            VAL_OFFSET_SF => row.set(
                register(cursor)?,
                Some(RegisterRule::ValueOffset(slots(signed(cursor)?)?)),
            ),
            VAL_EXPRESSION => row.set(
                register(cursor)?,
                Some(RegisterRule::ValueExpression(offset_of_expression(cursor)?)),
            ),
            REMEMBER_STATE if self.saved.len() < STATE_LIMIT => self.saved.push(row.clone()),
            // libgcc keeps the argument size outside the remembered state.
            RESTORE_STATE => {
                *row = Row {
                    argument_size: row.argument_size,
                    ..self.saved.pop()?
                }
            }
            DEF_CFA => row.cfa = Cfa::Register(register(cursor)?, unsigned(cursor)?),
            DEF_CFA_SF => {
                row.cfa = Cfa::Register(register(cursor)?, slots(signed(cursor)?)? * DATA_FACTOR)
            }
            DEF_CFA_EXPRESSION => row.cfa = Cfa::Expression(expression(cursor)?),
            DEF_CFA_REGISTER | DEF_CFA_OFFSET | DEF_CFA_OFFSET_SF => {
                let Cfa::Register(number, offset) = &mut row.cfa else {
                    return None;
                };
                match opcode {
                    DEF_CFA_REGISTER => *number = register(cursor)?,
                    DEF_CFA_OFFSET => *offset = unsigned(cursor)?,
                    _ => *offset = slots(signed(cursor)?)? * DATA_FACTOR,
                }
            }
            ARGS_SIZE => row.argument_size = cursor.uleb32()?,
            NEGATE_RA_STATE if self.abi.signs_return_address => row.is_signed ^= true,
            _ => return None,
        }
        Some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unwind::{NewFde, RowWriter, write_frames};

    const SP: u8 = 7;
    static ABI: FrameAbi = FrameAbi {
        stack_pointer: SP,
        return_column: 16,
        pushed_by_call: 8,
        signs_return_address: true,
        borrowed: &[0],
    };

    /// An `.eh_frame` with one entry, for 100,000 bytes of code at address 8.
    fn section(program: &[u8]) -> Vec<u8> {
        let fde = NewFde {
            start: 8,
            size: 100_000,
            program,
            personality: None,
            lsda: None,
        };
        let none = Frames::parse_section(&[], 0, &ABI).unwrap();
        write_frames(&none, [fde].into_iter(), 0)
            .unwrap()
            .finish(0)
            .unwrap()
            .0
    }

    /// With their offsets in the code.
    fn rows_of(section: &[u8]) -> Option<Vec<(u32, Row<'_>)>> {
        let (frames, mut rows) = (Frames::parse_section(section, 0, &ABI).unwrap(), Vec::new());
        frames.for_each_row(&frames.fdes[0], |address, row| {
            rows.push((address as u32 - 8, row.clone()));
            true
        })?;
        Some(rows)
    }

    #[test]
    fn a_restored_state_keeps_the_size_of_the_arguments() {
        let section = section(&[
            REMEMBER_STATE,
            DEF_CFA_OFFSET,
            32,
            ARGS_SIZE,
            16,
            ADVANCE | 1,
            RESTORE_STATE,
        ]);
        let seen = Vec::from_iter(
            rows_of(&section)
                .unwrap()
                .iter()
                .map(|(_, row)| (row.cfa, row.argument_size)),
        );
        assert_eq!(
            seen,
            [(Cfa::Register(SP, 32), 16), (Cfa::Register(SP, 8), 16)]
        );
    }

    #[test]
    fn an_expression_over_the_program_counter_can_describe_no_copy() {
        let with_base = |register| section(&[DEF_CFA_EXPRESSION, 2, plus_register(register), 8]);
        assert!(rows_of(&with_base(SP)).is_some());
        assert!(rows_of(&with_base(ABI.return_column)).is_none());
    }

    #[test]
    fn rows_written_in_another_order_are_read_back_the_same() {
        let steps: [&[u8]; 5] = [
            &[DEF_CFA_OFFSET, 16, OFFSET | 6, 2, NEGATE_RA_STATE],
            &[DEF_CFA_REGISTER, 6, REGISTER, 3, 12, ARGS_SIZE, 8],
            &[
                DEF_CFA_SF,
                5,
                1,
                OFFSET_EXTENDED,
                70,
                3,
                VAL_OFFSET_SF,
                4,
                0x7f,
            ],
            &[
                DEF_CFA_EXPRESSION,
                2,
                plus_register(SP),
                8,
                UNDEFINED,
                1,
                RESTORE | 6,
            ],
            &[
                DEF_CFA,
                SP,
                8,
                SAME_VALUE,
                2,
                RESTORE_EXTENDED,
                70,
                NEGATE_RA_STATE,
            ],
        ];
        let old = section(&steps.join(&(ADVANCE | 1)));
        let backwards = rows_of(&old).unwrap().into_iter().rev().map(|(_, row)| row);
        // These need each width of advance.
        let wanted: Vec<_> = [0, 63, 127, 383, 70_000]
            .into_iter()
            .zip(backwards)
            .collect();
        let mut rows = Rows::new(&ABI, &old);
        let ids: Vec<_> = wanted
            .iter()
            .map(|(offset, row)| (*offset, rows.intern(row)))
            .collect();
        let mut writer = RowWriter::new(&rows);
        ids.into_iter()
            .for_each(|(offset, id)| writer.set(offset, id));
        assert_eq!(rows_of(&section(&writer.finish())).unwrap(), wanted);
    }
}
