//! Writes one complete `.eh_frame`, old entries and new, and its search table.
//!
//! Debuggers read only the section of that name, so the new entries can't stand in a section of their own.

use std::collections::BTreeMap;

use gimli::{DW_EH_PE_datarel, DW_EH_PE_sdata4, DW_EH_PE_udata4};
use rayon::slice::ParallelSliceMut;

use super::frames::{DEBUG_CIE_ID, Frames, Personality};
use super::opcodes::{CODE_FACTOR, DATA_FACTOR, DEF_CFA, OFFSET};
use super::pointer::Encoding;
use crate::base::bytes::Append;
use crate::elf::FrameAbi;

#[derive(Clone, Copy)]
pub struct NewFde<'p> {
    pub start: u64,
    pub size: u32,
    pub program: &'p [u8],
    pub personality: Option<Personality>,
    pub lsda: Option<u64>,
}

pub struct WrittenFrames {
    bytes: Vec<u8>,
    address: u64,
    /// Each FDE's first code address and its own.
    index: Vec<(u64, u64)>,
}

/// Lays the section out at `address`. `None` if a pointer can't reach its target from there.
pub fn write_frames<'p>(
    old: &Frames,
    new: impl Iterator<Item = NewFde<'p>>,
    address: u64,
) -> Option<WrittenFrames> {
    let mut written = WrittenFrames {
        bytes: Vec::new(),
        address,
        index: Vec::new(),
    };
    written.copy_old(old)?;
    let mut cies = BTreeMap::new();
    for fde in new {
        let key = (fde.personality, fde.lsda.is_some());
        let cie = match cies.get(&key) {
            Some(&offset) => offset,
            None => {
                cies.insert(key, written.bytes.len());
                written.add_cie(old.abi, fde.personality, fde.lsda.is_some())?
            }
        };
        written.add_fde(&fde, cie)?;
    }
    written.bytes.put_u32(0);
    Some(written)
}

/// The size of the search table, with `added` new entries.
pub fn index_size(old: &Frames, added: usize) -> u64 {
    12 + 8 * (old.fdes.iter().filter(|fde| fde.is_live()).count() + added) as u64
}

/// Entries to append to `old`, which is a `.debug_frame`.
pub fn debug_entries<'p>(old: &Frames, new: impl Iterator<Item = NewFde<'p>>) -> Vec<u8> {
    let mut written = WrittenFrames {
        bytes: Vec::new(),
        address: 0,
        index: Vec::new(),
    };
    let out = &mut written.bytes;
    out.put_u32(0);
    out.put_u32(DEBUG_CIE_ID);
    out.extend([1, 0, CODE_FACTOR]);
    out.put_sleb(DATA_FACTOR.into());
    out.push(old.abi.return_column);
    put_entry_row(out, old.abi);
    out.pad_to(8);
    close_entry(out, 0);
    for fde in new {
        let (start, out) = (written.bytes.len(), &mut written.bytes);
        out.put_u32(0);
        out.put_u32(old.bytes.len() as u32);
        out.put_u64(fde.start);
        out.put_u64(fde.size.into());
        out.extend(fde.program);
        out.pad_to(8);
        close_entry(out, start);
    }
    written.bytes
}

fn put_entry_row(out: &mut Vec<u8>, abi: &FrameAbi) {
    out.extend([DEF_CFA, abi.stack_pointer, abi.pushed_by_call]);
    if abi.pushed_by_call != 0 {
        out.extend([OFFSET | abi.return_column, 1]);
    }
}

impl WrittenFrames {
    /// The section itself, and `.eh_frame_hdr` for loading at `header_address`.
    pub fn finish(mut self, header_address: u64) -> Option<(Vec<u8>, Vec<u8>)> {
        self.index.par_sort_unstable();
        // Version; then the encodings of the section's address, of the count and of the table.
        let mut header = vec![
            1,
            Encoding::RELATIVE_32.0,
            DW_EH_PE_udata4.0,
            DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0,
        ];
        Encoding::RELATIVE_32.append(&mut header, header_address, self.address)?;
        header.put_u32(self.index.len() as u32);
        for address in self.index.iter().flat_map(|&(code, fde)| [code, fde]) {
            header.put_u32(i32::try_from(address.wrapping_sub(header_address) as i64).ok()? as u32);
        }
        Some((self.bytes, header))
    }

    /// Copies the old entries without their terminators, which would hide what follows.
    fn copy_old(&mut self, old: &Frames) -> Option<()> {
        let mut start = 0;
        for &terminator in &old.terminators {
            self.bytes.extend(&old.bytes[start..terminator as usize]);
            start = terminator as usize + 4;
        }
        self.bytes.extend(&old.bytes[start..]);
        let moved = |offset: u32| {
            offset as usize
                - 4 * old
                    .terminators
                    .partition_point(|&terminator| terminator < offset)
        };
        for &(offset, encoding, target) in &old.pointers {
            let offset = moved(offset);
            encoding.write(
                &mut self.bytes[offset..],
                self.address + offset as u64,
                target,
            )?;
        }
        for fde in &old.fdes {
            let offset = moved(fde.offset);
            let distance = offset + 4 - moved(old.cie_offset(fde));
            self.bytes[offset + 4..offset + 8].copy_from_slice(&(distance as u32).to_le_bytes());
            if fde.is_live() {
                self.index.push((fde.start, self.address + offset as u64));
            }
        }
        Some(())
    }

    fn add_cie(
        &mut self,
        abi: &FrameAbi,
        personality: Option<Personality>,
        has_lsda: bool,
    ) -> Option<usize> {
        let start = self.bytes.len();
        let out = &mut self.bytes;
        out.put_u64(0);
        out.extend([1, b'z']);
        out.extend(personality.map(|_| b'P'));
        out.extend(has_lsda.then_some(b'L'));
        out.extend([b'R', 0, CODE_FACTOR]);
        out.put_sleb(DATA_FACTOR.into());
        out.push(abi.return_column);
        let size_offset = out.len();
        out.push(0);
        if let Some(personality) = personality {
            out.push(personality.encoding.0);
            personality
                .encoding
                .append(out, self.address, personality.address)?;
        }
        out.extend(has_lsda.then_some(Encoding::RELATIVE_32.0));
        out.push(Encoding::RELATIVE_32.0);
        out[size_offset] = (out.len() - size_offset - 1) as u8;
        put_entry_row(out, abi);
        close_entry(out, start);
        Some(start)
    }

    fn add_fde(&mut self, fde: &NewFde, cie: usize) -> Option<()> {
        let start = self.bytes.len();
        let out = &mut self.bytes;
        out.put_u32(0);
        out.put_u32((start + 4 - cie) as u32);
        Encoding::RELATIVE_32.append(out, self.address, fde.start)?;
        out.put_u32(fde.size);
        out.push(if fde.lsda.is_some() { 4 } else { 0 });
        if let Some(lsda) = fde.lsda {
            Encoding::RELATIVE_32.append(out, self.address, lsda)?;
        }
        out.extend(fde.program);
        close_entry(out, start);
        self.index.push((fde.start, self.address + start as u64));
        Some(())
    }
}

/// Pads the entry that starts at `start` and ends `out`, and fills in its length.
pub(super) fn close_entry(out: &mut Vec<u8>, start: usize) {
    out.pad_to(4);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
