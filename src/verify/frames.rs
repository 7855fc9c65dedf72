//! What an unwinder would find at an address, reduced to values that can be compared between the files.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset,
    LittleEndian, Pointer, UnwindContext, UnwindSection,
};
use goblin::elf::program_header::PT_GNU_EH_FRAME;
use rayon::prelude::*;

use super::Checked;
use super::census::Census;
use super::exceptions::{CallSite, read_call_sites};
use super::image::Image;
use super::joined;
use super::rows::{Row, RowReader, Slice};
use super::unwinder::Unwinder;

type Fde<'a> = gimli::FrameDescriptionEntry<Slice<'a>>;
/// An FDE's first address, and its offset.
type Entry = (u64, usize);

pub struct FrameIndex<'a> {
    pub image: &'a Image<'a>,
    bytes: &'a [u8],
    section: EhFrame<Slice<'a>>,
    bases: BaseAddresses,
    /// Ascending.
    entries: Vec<Entry>,
    /// The addresses of the exception tables, ascending.
    tables: Vec<u64>,
}

/// One FDE, evaluated.
pub struct Frame {
    pub code: Range<u64>,
    pub rows: Vec<Row>,
    pub personality: Option<Pointer>,
    /// `None` if it has no exception table.
    pub call_sites: Option<Vec<CallSite>>,
}

fn unreadable(error: gimli::Error) -> String {
    format!("the unwind tables can't be read: {error}")
}

fn address_size(fde: &Fde) -> usize {
    let encoding = fde.cie().fde_address_encoding();
    if encoding.is_some_and(|it| it.0 & 0x7 == 3) {
        4
    } else {
        8
    }
}

impl<'a> FrameIndex<'a> {
    /// As a debugger finds them: by reading through `.eh_frame`.
    pub fn from_section(image: &'a Image<'a>) -> Checked<Self> {
        let (bytes, address) = image.section(".eh_frame").map_or((&[][..], 0), |section| {
            (image.content(section), section.sh_addr)
        });
        let mut section = EhFrame::new(bytes, LittleEndian);
        // This only has gimli read the instruction for signed return addresses.
        section.set_vendor(gimli::Vendor::AArch64);
        let mut index = Self {
            image,
            bytes,
            section,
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

    /// Checks that the old code can be unwound as before, though the tables in `holes` are gone. Gives the code of the
    /// entries that differ only in their instructions, which is left to `far_patches`.
    pub fn check_kept_in(
        &self,
        new: &Self,
        census: &Census,
        holes: &[Range<u64>],
    ) -> Checked<Vec<Range<u64>>> {
        let compare = |unwinders: &mut _, (members, offset): (&[Entry], usize)| {
            let (before, after) = (self.fde(members[0].1)?, new.fde(offset)?);
            let code = |fde: &Fde| fde.initial_address()..fde.end_address();
            let describe = |index: &Self, fde: &Fde| {
                // A null pointer that counts from its own place reads as that place.
                let table = fde
                    .lsda()
                    .filter(|table| index.has_table(fde, table.pointer()));
                let is_signal_frame = fde.is_signal_trampoline();
                (table, code(fde), fde.personality(), is_signal_frame)
            };
            let (was, is) = (describe(self, &before), describe(new, &after));
            let has_lost_table = is.0.map(Pointer::pointer).is_some_and(|table| {
                holes.iter().any(|hole| hole.contains(&table))
                    || (was.0 != is.0 && new.image.load_at(table).is_none())
            });
            if members.len() > 1 || was != is || has_lost_table {
                let extents = members.iter().map(|it| Ok(code(&self.fde(it.1)?)));
                let extents = extents.collect::<Checked<Vec<_>>>()?;
                let is_kept = !has_lost_table
                    && (members.len() == 1 || !new.restores_rule(&after).map_err(unreadable)?)
                    && joined::is_as_before(self.image, census, unwinders, &extents, code(&after))?;
                let start = members[0].0;
                return (is_kept.then_some(None)).ok_or_else(|| {
                    format!("the unwind entry of the old code at {start:#x} changed")
                });
            }
            let factors = |fde: &Fde| {
                (
                    fde.cie().code_alignment_factor(),
                    fde.cie().data_alignment_factor(),
                )
            };
            let is_same = factors(&before) == factors(&after)
                && self.programs(&before)? == new.programs(&after)?;
            Ok((!is_same).then(|| code(&before)))
        };
        let verdicts = (self.stood_for_by(new)?.into_par_iter())
            .map_init(|| [Unwinder::new(self), Unwinder::new(new)], compare);
        let differences: Vec<_> = verdicts.filter_map(Result::transpose).collect();
        differences.into_iter().collect()
    }

    /// The entries that each of `new` stands for, with its offset: all that start before the next one does.
    fn stood_for_by(&self, new: &Self) -> Checked<Vec<(&[Entry], usize)>> {
        let (mut rest, mut groups) = (&self.entries[..], Vec::new());
        let mut successors = new.entries.iter().peekable();
        while let [(start, _), later @ ..] = rest {
            let successor = successors.next().filter(|it| it.0 == *start);
            let &(_, offset) = successor.ok_or("an unwind entry of the old code is missing")?;
            let end = successors.peek().map_or(u64::MAX, |next| next.0);
            let members;
            (members, rest) = rest.split_at(1 + later.iter().take_while(|it| it.0 < end).count());
            groups.push((members, offset));
        }
        Ok(groups)
    }

    /// The addresses of the field with the size of the code that starts at `start`.
    pub fn size_field(&self, start: u64) -> Checked<Range<u64>> {
        let entry = self
            .entries
            .get(self.entries.partition_point(|it| it.0 < start));
        let fde = self.fde(entry.ok_or("an unwind entry of the old code is missing")?.1)?;
        let field = self.bases.eh_frame.section.unwrap_or(0)
            + (fde.offset() + 8 + address_size(&fde)) as u64;
        Ok(field..field + address_size(&fde) as u64)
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
            own.skip(2 * address_size(fde))?;
            skip_augmentation(&mut own)?;
            Ok([common.slice(), own.slice()])
        };
        read().map_err(unreadable)
    }

    pub fn covers(&self, address: u64) -> Checked<bool> {
        Ok(self.fde_at(address)?.is_some())
    }

    fn fde_at(&self, address: u64) -> Checked<Option<Fde<'a>>> {
        let earlier = &self.entries[..self.entries.partition_point(|&(start, _)| start <= address)];
        let fde = earlier.last().map(|&(_, offset)| self.fde(offset));
        Ok(fde.transpose()?.filter(|fde| fde.contains(address)))
    }

    /// Those of the code that shares an unwind entry with `address`.
    pub fn landing_pads(&self, address: u64) -> Checked<Vec<u64>> {
        let sites = self.fde_at(address)?.map(|fde| self.call_sites(&fde));
        let sites = sites.transpose()?.into_iter().flatten().flatten();
        Ok(sites.filter_map(|site| site.landing_pad).collect())
    }

    /// The frame that covers `address`, if one does.
    pub fn frame_at(
        &self,
        address: u64,
        context: &mut UnwindContext<usize>,
    ) -> Checked<Option<Frame>> {
        let Some(fde) = self.fde_at(address)? else {
            return Ok(None);
        };
        let code = fde.initial_address()..fde.end_address();
        let argument_sizes = self.argument_sizes(&fde).map_err(unreadable)?;
        let reader = RowReader {
            section: &self.section,
            stack_pointer: self.image.abi.stack_pointer,
            link_register: self.image.abi.link_register,
            return_column: fde.cie().return_address_register(),
            is_signal_frame: fde.is_signal_trampoline(),
        };
        let mut rows = Vec::with_capacity(fde.entry_len() / 3);
        let mut table = fde
            .rows(&self.section, &self.bases, context)
            .map_err(unreadable)?;
        while let Some(row) = table.next_row().map_err(unreadable)? {
            let argument_size = argument_sizes
                [..argument_sizes.partition_point(|&(start, _)| start <= row.start_address())]
                .last()
                .map_or(0, |&(_, size)| size);
            rows.push(reader.read(row, argument_size));
        }
        Ok(Some(Frame {
            code,
            rows,
            personality: fde.personality(),
            call_sites: self.call_sites(&fde)?,
        }))
    }

    fn call_sites(&self, fde: &Fde) -> Checked<Option<Vec<CallSite>>> {
        let table = (fde.lsda().map(Pointer::pointer))
            .filter(|&table| self.image.load_at(table).is_some() && self.has_table(fde, table));
        let read = |table: u64| {
            let next = (self.tables).get(self.tables.partition_point(|&other| other <= table));
            let code = fde.initial_address()..fde.end_address();
            read_call_sites(self.image, table..next.copied().unwrap_or(u64::MAX), code)
                .ok_or_else(|| format!("the exception table at {table:#x} can't be read"))
        };
        table.map(read).transpose()
    }

    /// A stored zero means no table, but gimli adds the field's own address to it.
    fn has_table(&self, fde: &Fde, table: u64) -> bool {
        let own = self.bases.eh_frame.section.unwrap_or(0) + fde.offset() as u64;
        table != 0 && !(own..own + fde.entry_len() as u64 + 4).contains(&table)
    }

    /// Whether it gives a register the CIE's rule back. libgcc leaves that one with none, for all the code that follows.
    fn restores_rule(&self, fde: &Fde<'a>) -> gimli::Result<bool> {
        use CallFrameInstruction::*;
        let (mut common, mut ruled) = (
            fde.cie().instructions(&self.section, &self.bases),
            Vec::new(),
        );
        while let Some(instruction) = common.next()? {
            if let Undefined { register }
            | Offset { register, .. }
            | OffsetExtendedSf { register, .. }
            | ValOffset { register, .. }
            | ValOffsetSf { register, .. }
            | Register {
                dest_register: register,
                ..
            }
            | Expression { register, .. }
            | ValExpression { register, .. } = instruction
            {
                ruled.push(register);
            }
        }
        let mut own = fde.instructions(&self.section, &self.bases);
        while let Some(instruction) = own.next()? {
            if matches!(instruction, Restore { register } if ruled.contains(&register)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// libgcc keeps this value across `DW_CFA_restore_state`, and gimli's rows don't.
    fn argument_sizes(&self, fde: &Fde<'a>) -> gimli::Result<Vec<(u64, u64)>> {
        let mut sizes = Vec::new();
        // Few entries have that opcode's byte at all. A length field takes at most 12 bytes.
        let entry = self.bytes[fde.offset()..].get(..fde.entry_len() + 12);
        if entry.is_some_and(|entry| !entry.contains(&gimli::DW_CFA_GNU_args_size.0)) {
            return Ok(sizes);
        }
        let mut address = fde.initial_address();
        let mut instructions = fde.instructions(&self.section, &self.bases);
        while let Some(instruction) = instructions.next()? {
            match instruction {
                CallFrameInstruction::AdvanceLoc { delta } => {
                    let factor = fde.cie().code_alignment_factor();
                    address = address.wrapping_add(factor.wrapping_mul(delta.into()))
                }
                CallFrameInstruction::ArgsSize { size } => sizes.push((address, size)),
                _ => {}
            }
        }
        Ok(sizes)
    }
}
