//! What an unwinder would find at an address, reduced to values that can be compared between the files.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset,
    EndianSlice, LittleEndian, Pointer, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection,
};
use goblin::elf::program_header::PT_GNU_EH_FRAME;
use rayon::prelude::*;
use rustc_hash::FxHasher;

use super::Checked;
use super::exceptions::{CallSite, read_call_sites};
use super::image::Image;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = gimli::FrameDescriptionEntry<Slice<'a>>;

pub struct FrameIndex<'a> {
    image: &'a Image<'a>,
    bytes: &'a [u8],
    section: EhFrame<Slice<'a>>,
    bases: BaseAddresses,
    /// Each FDE's first address and its offset, ascending.
    entries: Vec<(u64, usize)>,
    /// The addresses of the exception tables, ascending.
    tables: Vec<u64>,
}

/// One FDE, evaluated.
pub struct Frame {
    pub code: Range<u64>,
    /// Where each row starts, and a hash of it.
    pub rows: Vec<(u64, u64)>,
    /// By row.
    pub bases: Vec<RowBasis>,
    pub personality: Option<Pointer>,
    /// `None` if it has no exception table.
    pub call_sites: Option<Vec<CallSite>>,
}

/// What a row depends on.
#[derive(Clone, Copy, Default)]
pub struct RowBasis {
    /// Whether the CFA, or its expression's first value, is an offset from the stack pointer.
    follows_stack: bool,
    /// The registers that it reads otherwise, as bits by DWARF's numbers.
    reads: u32,
}

const STACK_POINTER: u16 = 7;
const RETURN_COLUMN: u16 = 16;
/// A row's hash is linear in its CFA's offset and its argument size, with these factors.
const FACTORS: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xc2b2_ae3d_27d4_eb4f];

fn with_offsets(hash: u64, cfa_offset: u64, argument_size: u64) -> u64 {
    hash.wrapping_add(cfa_offset.wrapping_mul(FACTORS[0]))
        .wrapping_add(argument_size.wrapping_mul(FACTORS[1]))
}

impl RowBasis {
    /// What `row` becomes when the stack pointer is lowered by `depth`, and the registers in `borrowed` change. On the way to
    /// a landing pad, the unwinder must pop those bytes as arguments. `None` if no row can say it.
    pub fn moved(self, row: u64, depth: u64, has_pad: bool, borrowed: u32) -> Option<u64> {
        let changed = u32::from(depth != 0) << STACK_POINTER | borrowed;
        let depth_if = |holds| if holds { depth } else { 0 };
        (self.reads & changed == 0)
            .then(|| with_offsets(row, depth_if(self.follows_stack), depth_if(has_pad)))
    }

    fn note(&mut self, register: gimli::Register) {
        self.reads |= 1u32.checked_shl(register.0.into()).unwrap_or(0);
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
                Ok(Register { register } | RegisterOffset { register, .. }) => self.note(register),
                Ok(_) => {}
                Err(_) => return self.reads = u32::MAX,
            }
        }
    }
}

/// The row of a routine that has pushed `words`. `saved` has registers, by their encodings, and their words.
pub fn row_of_routine(words: usize, saved: impl Iterator<Item = (usize, usize)>) -> u64 {
    const NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let saved = saved.map(|(register, word)| (NUMBERS[register], -16 - 8 * word as i64));
    let rules = (saved.chain([(RETURN_COLUMN, -8)]))
        .map(|(register, offset)| hash_of((register, (0u8, offset, &[0u8; 0][..]))))
        .fold(0, u64::wrapping_add);
    with_offsets(
        hash_of((hash_of(STACK_POINTER), rules, false)),
        8 + 8 * words as u64,
        0,
    )
}

fn unreadable(error: gimli::Error) -> String {
    format!("the unwind tables can't be read: {error}")
}

impl<'a> FrameIndex<'a> {
    /// As a debugger finds them: by reading through `.eh_frame`.
    pub fn from_section(image: &'a Image<'a>) -> Checked<Self> {
        let (bytes, address) = image.section(".eh_frame").map_or((&[][..], 0), |section| {
            (image.content(section), section.sh_addr)
        });
        let mut index = Self {
            image,
            bytes,
            section: EhFrame::new(bytes, LittleEndian),
            bases: BaseAddresses::default().set_eh_frame(address),
            entries: Vec::new(),
            tables: Vec::new(),
        };
        let mut start = 0;
        // A terminator may stand in the middle, where a linker joined sections.
        while bytes.len() - start >= 8 {
            let rest = EhFrame::new(&bytes[start..], LittleEndian);
            let bases = BaseAddresses::default().set_eh_frame(address + start as u64);
            let (mut entries, mut end) = (rest.entries(&bases), start);
            let mut last_cie = None;
            while let Some(entry) = entries.next().map_err(unreadable)? {
                let partial = match entry {
                    CieOrFde::Cie(cie) => {
                        end = start + cie.offset() + 4 + cie.entry_len();
                        continue;
                    }
                    CieOrFde::Fde(partial) => partial,
                };
                end = start + partial.offset() + 4 + partial.entry_len();
                let fde = partial.parse(|section, bases, offset| {
                    match last_cie
                        .take()
                        .filter(|cie: &gimli::CommonInformationEntry<_>| cie.offset() == offset.0)
                    {
                        Some(cie) => Ok(cie),
                        None => section.cie_from_offset(bases, offset),
                    }
                });
                let fde = fde.map_err(unreadable)?;
                if fde.len() != 0 && image.is_code(fde.initial_address()) {
                    index
                        .entries
                        .push((fde.initial_address(), start + fde.offset()));
                }
                index.tables.extend(fde.lsda().map(Pointer::pointer));
                last_cie = Some(fde.cie().clone());
            }
            start = (end + 4).min(bytes.len());
        }
        index.entries.par_sort_unstable();
        index.tables.par_sort_unstable();
        Ok(index)
    }

    /// As the run-time unwinder finds them: through the search table, which must agree with the section.
    pub fn from_header(image: &'a Image<'a>) -> Checked<Self> {
        let index = Self::from_section(image)?;
        let Some(segment) = image
            .segment(PT_GNU_EH_FRAME)
            .filter(|segment| segment.p_filesz != 0)
        else {
            return Ok(index);
        };
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.p_vaddr);
        let header = EhFrameHdr::new(image.from(segment.p_vaddr), LittleEndian)
            .parse(&bases, 8)
            .map_err(unreadable)?;
        let section = header.eh_frame_ptr().pointer();
        let mut listed = Vec::with_capacity(index.entries.len());
        if let Some(table) = header.table() {
            let mut rows = table.iter(&bases);
            while let Some((start, fde)) = rows.next().map_err(unreadable)? {
                listed.push((
                    start.pointer(),
                    fde.pointer().wrapping_sub(section) as usize,
                ));
            }
        }
        let is_sorted = listed.is_sorted_by_key(|&(start, _)| start);
        listed.retain(|&(start, _)| image.is_code(start));
        listed.sort();
        if !is_sorted
            || listed != index.entries
            || image
                .section(".eh_frame")
                .is_some_and(|own| own.sh_addr != section)
        {
            return Err(".eh_frame_hdr doesn't list the entries of .eh_frame in order".to_owned());
        }
        Ok(index)
    }

    fn fde(&self, offset: usize) -> Checked<Fde<'a>> {
        self.section
            .fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
            .map_err(unreadable)
    }

    /// The code of each entry, ascending.
    pub fn extents(&self) -> Checked<Vec<Range<u64>>> {
        let extent = |&(start, offset): &(u64, usize)| Ok(start..self.fde(offset)?.end_address());
        self.entries.par_iter().map(extent).collect()
    }

    pub fn next_start(&self, address: u64) -> Option<u64> {
        self.entries
            .get(self.entries.partition_point(|&(start, _)| start <= address))
            .map(|&(start, _)| start)
    }

    /// Checks that the old code can be unwound as before.
    pub fn check_kept_in(&self, new: &Self) -> Checked {
        let is_kept = |(&(_, old_offset), &(_, new_offset)): (&(u64, usize), &(u64, usize))| -> Checked<bool> {
            let (before, after) = (self.fde(old_offset)?, new.fde(new_offset)?);
            let describe = |index: &Self, fde: &Fde| {
                // A null pointer that counts from its own place reads as that place.
                let table = fde.lsda().filter(|table| index.has_table(fde, table.pointer()));
                (fde.initial_address(), fde.len(), table, fde.personality(), fde.is_signal_trampoline(), fde.cie().data_alignment_factor())
            };
            Ok(describe(self, &before) == describe(new, &after) && self.programs(&before)? == new.programs(&after)?)
        };
        if new.entries.len() < self.entries.len() {
            return Err("an unwind entry of the old code is missing".to_owned());
        }
        match self
            .entries
            .par_iter()
            .zip(&new.entries)
            .find_first(|&pair| is_kept(pair) != Ok(true))
        {
            Some((&(start, _), _)) => Err(format!(
                "the unwind entry of the old code at {start:#x} changed"
            )),
            None => Ok(()),
        }
    }

    /// The bytes of the CIE's and the FDE's instructions, which follow any pointers.
    fn programs(&self, fde: &Fde<'a>) -> Checked<[&'a [u8]; 2]> {
        use gimli::Reader;
        let entry = |offset: usize, length: usize| {
            Slice::new(
                self.bytes
                    .get(offset + 8..offset + 4 + length)
                    .unwrap_or_default(),
                LittleEndian,
            )
        };
        let skip_augmentation = |bytes: &mut Slice| match fde.cie().augmentation() {
            Some(_) => bytes
                .read_uleb128()
                .and_then(|size| bytes.skip(size as usize)),
            None => Ok(()),
        };
        let read = || -> gimli::Result<_> {
            let (mut common, mut own) = (
                entry(fde.cie().offset(), fde.cie().entry_len()),
                entry(fde.offset(), fde.entry_len()),
            );
            common.read_u8()?;
            common.read_null_terminated_slice()?;
            (0..3).try_for_each(|_| common.skip_leb128())?;
            skip_augmentation(&mut common)?;
            let is_narrow = fde
                .cie()
                .fde_address_encoding()
                .is_some_and(|encoding| encoding.0 & 0x7 == 3);
            own.skip(if is_narrow { 8 } else { 16 })?;
            skip_augmentation(&mut own)?;
            Ok([common.slice(), own.slice()])
        };
        read().map_err(unreadable)
    }

    /// The frame that covers `address`, if one does.
    pub fn frame_at(
        &self,
        address: u64,
        context: &mut UnwindContext<usize>,
    ) -> Checked<Option<Frame>> {
        let Some(&(_, offset)) =
            self.entries[..self.entries.partition_point(|&(start, _)| start <= address)].last()
        else {
            return Ok(None);
        };
        let fde = self.fde(offset)?;
        if !fde.contains(address) {
            return Ok(None);
        }
        let code = fde.initial_address()..fde.end_address();
        let argument_sizes = self.argument_sizes(&fde).map_err(unreadable)?;
        let (mut rows, mut bases) = (Vec::new(), Vec::new());
        let mut table = fde
            .rows(&self.section, &self.bases, context)
            .map_err(unreadable)?;
        while let Some(row) = table.next_row().map_err(unreadable)? {
            let argument_size = argument_sizes
                [..argument_sizes.partition_point(|&(start, _)| start <= row.start_address())]
                .last()
                .map_or(0, |&(_, size)| size);
            let (cfa, offset, basis) = self.frame_address(row);
            bases.push(basis);
            // A sum, as gimli keeps the rules in the order that they were given.
            let rules = row
                .registers()
                .map(|(register, rule)| hash_of((register.0, self.rule(rule))))
                .fold(0, u64::wrapping_add);
            rows.push((
                row.start_address(),
                with_offsets(
                    hash_of((cfa, rules, fde.is_signal_trampoline())),
                    offset as u64,
                    argument_size,
                ),
            ));
        }
        let table = fde
            .lsda()
            .map(Pointer::pointer)
            .filter(|&table| self.image.load_at(table).is_some() && self.has_table(&fde, table));
        let call_sites = table
            .map(|table| {
                let next = self
                    .tables
                    .get(self.tables.partition_point(|&other| other <= table));
                read_call_sites(
                    self.image,
                    table..next.copied().unwrap_or(u64::MAX),
                    code.clone(),
                )
                .ok_or_else(|| format!("the exception table at {table:#x} can't be read"))
            })
            .transpose()?;
        Ok(Some(Frame {
            code,
            rows,
            bases,
            personality: fde.personality(),
            call_sites,
        }))
    }

    /// A hash of the CFA's rule but for an offset from a register; that offset; and what the whole row reads.
    fn frame_address(&self, row: &gimli::UnwindTableRow<usize>) -> (u64, i64, RowBasis) {
        use gimli::Reader;
        let mut basis = RowBasis::default();
        for (_, rule) in row.registers() {
            match rule {
                RegisterRule::Register(holder) => basis.note(*holder),
                _ => basis.note_expression(self.rule(rule).2),
            }
        }
        match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                match register.0 {
                    STACK_POINTER => basis.follows_stack = true,
                    _ => basis.note(register),
                }
                (hash_of(register.0), offset, basis)
            }
            CfaRule::Expression(expression) => {
                let whole = self.expression(expression);
                let after_base = whole
                    .strip_prefix(&[gimli::DW_OP_breg7.0])
                    .and_then(|rest| {
                        let mut rest = Slice::new(rest, LittleEndian);
                        Some((rest.read_sleb128().ok()?, rest.slice()))
                    });
                let (offset, rest) = after_base.unwrap_or((0, whole));
                basis.follows_stack = after_base.is_some();
                basis.note_expression(rest);
                (hash_of((basis.follows_stack, rest)), offset, basis)
            }
        }
    }

    /// A stored zero means no table, but gimli adds the field's own address to it.
    fn has_table(&self, fde: &Fde, table: u64) -> bool {
        let own = self.bases.eh_frame.section.unwrap_or(0) + fde.offset() as u64;
        table != 0 && !(own..own + fde.entry_len() as u64 + 4).contains(&table)
    }

    /// libgcc keeps this value across `DW_CFA_restore_state`, and gimli's rows don't.
    fn argument_sizes(&self, fde: &Fde<'a>) -> gimli::Result<Vec<(u64, u64)>> {
        let mut sizes = Vec::new();
        let mut address = fde.initial_address();
        let mut instructions = fde.instructions(&self.section, &self.bases);
        while let Some(instruction) = instructions.next()? {
            match instruction {
                CallFrameInstruction::AdvanceLoc { delta } => {
                    address = address.wrapping_add(delta.into())
                }
                CallFrameInstruction::ArgsSize { size } => sizes.push((address, size)),
                _ => {}
            }
        }
        Ok(sizes)
    }

    fn expression(&self, expression: &UnwindExpression<usize>) -> &'a [u8] {
        expression
            .get(&self.section)
            .map_or(&[], |expression| expression.0.slice())
    }

    fn rule(&self, rule: &RegisterRule<usize>) -> (u8, i64, &'a [u8]) {
        match rule {
            RegisterRule::Offset(offset) => (0, *offset, &[]),
            RegisterRule::ValOffset(offset) => (1, *offset, &[]),
            RegisterRule::Register(register) => (2, register.0.into(), &[]),
            RegisterRule::Expression(expression) => (3, 0, self.expression(expression)),
            RegisterRule::ValExpression(expression) => (4, 0, self.expression(expression)),
            RegisterRule::SameValue => (5, 0, &[]),
            _ => (6, 0, &[]),
        }
    }
}

/// Mixed well enough to be summed.
pub fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    value.hash(&mut hasher);
    let mixed = hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ (mixed >> 29)
}
