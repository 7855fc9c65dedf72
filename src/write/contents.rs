//! The output's bytes: ranges of the input with patches, and new bytes. They are written in parallel, through small
//! buffers, so that neither file need be in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rayon::prelude::*;

use super::Patch;
use super::addresses::{loaded_end, zeros_in_file};
use super::headroom::Headroom;
use crate::elf::Binary;

const CHUNK_SIZE: u64 = 1 << 18;

pub struct Contents {
    /// Ranges of the input, each with its offset in the output.
    copies: Vec<(Range<u64>, u64)>,
    /// With offsets in the input in place of addresses, ascending.
    patches: Vec<Patch>,
    /// Written after the copies, each at its offset in the output.
    overlays: Vec<(u64, Vec<u8>)>,
    pub size: u64,
}

impl Contents {
    /// Starts with all that the input loads and the output keeps.
    pub fn new(binary: &Binary, headroom: &Headroom, mut patches: Vec<Patch>) -> Self {
        patches.retain_mut(|patch| {
            binary
                .offset_of(patch.address)
                .map(|offset| patch.address = offset)
                .is_some()
        });
        patches.sort_by_key(|patch| patch.address);
        let end = loaded_end(binary);
        // The headers may have made the last segment longer.
        let segments = headroom.segments(binary).into_iter();
        let loads = segments.filter(|it| it.kind == object::elf::PT_LOAD && it.file_size != 0);
        let longer = loads
            .map(|load| load.offset + load.file_size)
            .fold(end, u64::max);
        let kept = headroom.holes.kept(end);
        Self {
            copies: kept
                .map(|range| (range.clone(), headroom.offset(range.start)))
                .collect(),
            patches,
            overlays: Vec::new(),
            size: headroom.offset(longer) + zeros_in_file(binary),
        }
    }

    /// Starts with `size` zeros.
    pub fn of_size(size: u64) -> Self {
        Self {
            copies: Vec::new(),
            patches: Vec::new(),
            overlays: Vec::new(),
            size,
        }
    }

    /// Adds patches whose addresses count from `start` in the input.
    pub fn add_patches(&mut self, start: u64, mut patches: Vec<Patch>) {
        patches.iter_mut().for_each(|patch| patch.address += start);
        self.patches.append(&mut patches);
        self.patches.sort_by_key(|patch| patch.address);
    }

    pub fn copy(&mut self, input: Range<u64>, offset: u64) {
        self.size = self.size.max(offset + (input.end - input.start));
        self.copies.push((input, offset));
    }

    pub fn put(&mut self, offset: u64, bytes: Vec<u8>) {
        self.size = self.size.max(offset + bytes.len() as u64);
        self.overlays.push((offset, bytes));
    }

    /// Applies the patches to `bytes`, which came from `start` in the input.
    pub fn patch(&self, start: u64, bytes: &mut [u8]) {
        let end = start + bytes.len() as u64;
        let first = self
            .patches
            .partition_point(|patch| patch.address + 8 <= start);
        for patch in self.patches[first..]
            .iter()
            .take_while(|patch| patch.address < end)
        {
            for (offset, &byte) in (patch.address..).zip(&patch.bytes[..patch.size.into()]) {
                if let Some(slot) = bytes.get_mut(offset.wrapping_sub(start) as usize) {
                    *slot = byte;
                }
            }
        }
    }

    /// For a small file.
    pub fn to_vec(&self, input: &[u8]) -> Vec<u8> {
        let mut output = vec![0; self.size as usize];
        for (range, offset) in &self.copies {
            let copy = &mut output[*offset as usize..][..(range.end - range.start) as usize];
            copy.copy_from_slice(&input[range.start as usize..range.end as usize]);
            self.patch(range.start, copy);
        }
        for (offset, bytes) in &self.overlays {
            output[*offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        output
    }

    pub fn write(&self, input: &File, output: &File) -> io::Result<()> {
        output.set_len(self.size)?;
        let chunks = self.copies.iter().flat_map(|(range, offset)| {
            range
                .clone()
                .step_by(CHUNK_SIZE as usize)
                .map(move |start| {
                    (
                        start,
                        CHUNK_SIZE.min(range.end - start),
                        offset + (start - range.start),
                    )
                })
        });
        chunks
            .collect::<Vec<_>>()
            .into_par_iter()
            .try_for_each_init(Vec::new, |buffer, (start, size, offset)| {
                buffer.resize(size as usize, 0);
                input.read_exact_at(buffer, start)?;
                self.patch(start, buffer);
                output.write_all_at(buffer, offset)
            })?;
        self.overlays
            .iter()
            .try_for_each(|(offset, bytes)| output.write_all_at(bytes, *offset))
    }
}
