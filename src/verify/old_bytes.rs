//! Finds every loaded byte of the input that differs in the output, and demands a reason for it.

use std::ops::Range;

use goblin::elf::dynamic::{
    DT_GNU_HASH, DT_HASH, DT_JMPREL, DT_RELA, DT_STRTAB, DT_SYMTAB, DT_VERDEF, DT_VERNEED,
    DT_VERSYM,
};
use goblin::elf::program_header::{PT_DYNAMIC, PT_INTERP, PT_NOTE};
use rayon::prelude::*;

use super::Checked;
use super::counterparts::{Counterparts, Findings, PATCH_SIZE};
use super::image::Image;

const DT_RELR: u64 = 36;
const TABLE_TAGS: [u64; 10] = [
    DT_HASH,
    DT_GNU_HASH,
    DT_SYMTAB,
    DT_STRTAB,
    DT_VERSYM,
    DT_VERDEF,
    DT_VERNEED,
    DT_RELA,
    DT_JMPREL,
    DT_RELR,
];
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const TASK_SIZE: u64 = 1 << 20;
const SYMBOL_SIZE: usize = 24;

/// Bytes of the input, and what the output has in their stead.
struct Region<'a> {
    address: u64,
    old: &'a [u8],
    new: &'a [u8],
    is_code: bool,
}

struct Judge<'a> {
    old: &'a Image<'a>,
    counterparts: &'a Counterparts,
    findings: Findings,
}

/// Passes over the addresses in `exempt`. Calls `release_pages` now and then, so that two large files are never in memory whole.
pub fn check(
    old: &Image,
    new: &Image,
    mut exempt: Vec<Range<u64>>,
    counterparts: &Counterparts,
    release_pages: &(dyn Fn() + Sync),
) -> Checked<Findings> {
    let mut judge = Judge {
        old,
        counterparts,
        findings: Findings::default(),
    };
    let region = |addresses: Range<u64>, new_address: u64| -> Checked<Region> {
        let missing = || format!("the bytes at {:#x} are no longer loaded", addresses.start);
        let before = old.range(addresses.clone()).ok_or_else(missing)?;
        Ok(Region {
            address: addresses.start,
            old: before,
            new: new
                .from(new_address)
                .get(..before.len())
                .ok_or_else(missing)?,
            is_code: old.is_code(addresses.start),
        })
    };

    // The headers, the notes and the loader's tables may move, so they are compared by what they say.
    let headers_end = old.loads[0].p_vaddr
        + if new.loads[0].p_vaddr == old.loads[0].p_vaddr {
            new.header.e_phoff + 56 * u64::from(new.header.e_phnum)
        } else {
            u64::from(old.header.e_ehsize)
        };
    exempt.push(0..headers_end);
    let is_described = |kind| matches!(kind, PT_INTERP | PT_NOTE | PT_DYNAMIC);
    exempt.extend(
        old.segments
            .iter()
            .chain(&new.segments)
            .filter(|segment| is_described(segment.p_type))
            .map(|segment| segment.p_vaddr..segment.p_vaddr + segment.p_filesz),
    );
    let mut regions = Vec::new();
    let (old_tags, new_tags) = (old.dynamic(), new.dynamic());
    if old_tags.len() != new_tags.len() {
        return Err("the dynamic section's length changed".to_owned());
    }
    for (&(tag, before), &(new_tag, after)) in old_tags.iter().zip(&new_tags) {
        let table = old.sections.iter().find(|section| {
            TABLE_TAGS.contains(&tag)
                && section.is_alloc()
                && section.sh_addr == before
                && section.sh_size != 0
        });
        // `routines` checks where the initializer leads.
        if tag != new_tag
            || (before != after && table.is_none() && tag != goblin::elf::dynamic::DT_INIT)
        {
            return Err(format!("dynamic tag {tag:#x} changed"));
        }
        if let Some(table) = table {
            let table = region(before..before + table.sh_size, after)?;
            exempt.push(before..before + table.old.len() as u64);
            if tag == DT_SYMTAB {
                judge.symbols(&table)?
            } else {
                regions.push(Region {
                    is_code: false,
                    ..table
                })
            }
        }
    }

    exempt.sort_by_key(|range| range.start);
    for load in &old.loads {
        let (mut start, end) = (load.p_vaddr, load.p_vaddr + load.p_filesz);
        for range in exempt.iter().chain([&(end..end)]) {
            let stop = range.start.min(end);
            if start < stop {
                regions.push(region(start..stop, start)?);
            }
            start = start.max(range.end);
        }
    }

    let tasks: Vec<_> = regions
        .iter()
        .flat_map(|region| task_ranges(region).map(move |range| (region, range)))
        .collect();
    let judged: Vec<_> = tasks
        .into_par_iter()
        .enumerate()
        .map(|(number, (region, range))| {
            if number % 32 == 31 {
                release_pages();
            }
            let mut judge = Judge {
                old,
                counterparts,
                findings: Findings::default(),
            };
            judge.region(region, range).map(|()| judge.findings)
        })
        .collect();
    for findings in judged {
        judge.findings.absorb(findings?);
    }
    Ok(judge.findings)
}

/// Cuts a region where eight bytes in a row are unchanged, so that no patch lies in two tasks.
fn task_ranges(region: &Region) -> impl Iterator<Item = Range<usize>> {
    let size = region.old.len();
    let mut start = 0;
    std::iter::from_fn(move || {
        let is_quiet =
            |&offset: &usize| region.old[offset..offset + 8] == region.new[offset..offset + 8];
        let end = (start + TASK_SIZE as usize..size.saturating_sub(8))
            .find(is_quiet)
            .unwrap_or(size);
        Some(std::mem::replace(&mut start, end)..end).filter(|range| !range.is_empty())
    })
}

fn first_difference(old: &[u8], new: &[u8]) -> Option<usize> {
    let equal = old
        .as_chunks::<16>()
        .0
        .iter()
        .zip(new.as_chunks::<16>().0)
        .take_while(|(old, new)| old == new)
        .count()
        * 16;
    (equal..old.len()).find(|&offset| old[offset] != new[offset])
}

impl Judge<'_> {
    fn region(&mut self, region: &Region, range: Range<usize>) -> Checked {
        let mut next = range.start;
        while let Some(distance) = region
            .old
            .get(next..range.end)
            .and_then(|rest| first_difference(rest, &region.new[next..range.end]))
        {
            let changed = next + distance;
            let starts = || (changed.saturating_sub(7).max(next)..=changed).rev();
            let end = starts()
                .find_map(|start| self.code_patch(region, start, changed))
                .or_else(|| starts().find_map(|start| self.value_patch(region, start, changed)));
            next = end.ok_or_else(|| {
                format!(
                    "the byte at {:#x} changed for no reason",
                    region.address + changed as u64
                )
            })?;
            self.findings.patches += 1;
        }
        Ok(())
    }

    /// The end of the entry patch or the branch's displacement at `start`, if there is one and it covers `changed`.
    fn code_patch(&mut self, region: &Region, start: usize, changed: usize) -> Option<usize> {
        if !region.is_code {
            return None;
        }
        let address = region.address + start as u64;
        if changed < start + PATCH_SIZE as usize && region.new[start] == 0xe9 {
            let entry = if region.old[..start].ends_with(&ENDBR64)
                && self.counterparts.entry(address).is_none()
            {
                address - 4
            } else {
                address
            };
            if self.counterparts.entry(entry).is_some_and(|copy| {
                Some(copy) == relative_target(region.new, start + 1, region.address)
            }) {
                self.findings.entry_patches.push(address);
                return Some(start + PATCH_SIZE as usize);
            }
            if self.counterparts.is_trampoline(address) {
                self.findings.entry_patches.push(address);
                return Some(start + PATCH_SIZE as usize);
            }
        }
        let is_branch = matches!(
            region.old[..start],
            [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f]
        );
        let leads_to_copy = || {
            self.counterparts
                .entry(relative_target(region.old, start, region.address)?)
                .filter(|&copy| Some(copy) == relative_target(region.new, start, region.address))
        };
        (changed < start + 4 && is_branch && leads_to_copy().is_some()).then_some(start + 4)
    }

    /// The same, for a code address that is used as a value.
    fn value_patch(&mut self, region: &Region, start: usize, changed: usize) -> Option<usize> {
        let word = |bytes: &[u8]| {
            bytes[start..]
                .first_chunk()
                .map(|&word| u64::from_le_bytes(word))
        };
        let half = |bytes: &[u8]| {
            bytes[start..]
                .first_chunk()
                .map(|&half| u64::from(u32::from_le_bytes(half)))
        };
        let is_lea = region.is_code
            && matches!(region.old[..start], [.., 0x8d, operands] if operands & 0xc7 == 0x05);
        let readings = [
            (8, word(region.old).zip(word(region.new))),
            (
                4,
                relative_target(region.old, start, region.address)
                    .zip(relative_target(region.new, start, region.address))
                    .filter(|_| is_lea),
            ),
            (
                4,
                half(region.old)
                    .zip(half(region.new))
                    .filter(|_| region.is_code && self.old.is_fixed()),
            ),
        ];
        let (size, old) = readings.into_iter().find_map(|(size, values)| {
            let (old, new) = values.filter(|_| changed < start + size)?;
            (self.counterparts.entry(old) == Some(new)).then_some((size, old))
        })?;
        self.findings.moved.insert(old);
        (self.findings.changed_values).push((region.address + start as u64, old));
        Some(start + size)
    }

    fn symbols(&mut self, table: &Region) -> Checked {
        let symbols = |bytes| <[u8]>::as_chunks::<SYMBOL_SIZE>(bytes).0;
        for (index, (old, new)) in symbols(table.old)
            .iter()
            .zip(symbols(table.new))
            .enumerate()
        {
            let value = |symbol: &[u8; SYMBOL_SIZE]| {
                u64::from_le_bytes(std::array::from_fn(|byte| symbol[8 + byte]))
            };
            // The loader reads of the section only whether the symbol is undefined or absolute.
            let kind = |symbol: &[u8; SYMBOL_SIZE]| {
                Some(u16::from_le_bytes([symbol[6], symbol[7]]))
                    .filter(|&section| section == 0 || section >= 0xff00)
            };
            let is_function = old[4] & 0xf == goblin::elf::sym::STT_FUNC && kind(old).is_none();
            let is_moved = is_function && self.counterparts.entry(value(old)) == Some(value(new));
            if old[..6] != new[..6] || kind(old) != kind(new) || (old[8..] != new[8..] && !is_moved)
            {
                return Err(format!("dynamic symbol {index} changed"));
            }
            if is_function {
                if is_moved {
                    &mut self.findings.moved
                } else {
                    &mut self.findings.kept
                }
                .insert(value(old));
            }
        }
        Ok(())
    }
}

/// Where the displacement at `offset` in `bytes`, which are loaded at `base`, leads from its own end.
fn relative_target(bytes: &[u8], offset: usize, base: u64) -> Option<u64> {
    Some(
        (base + offset as u64 + 4)
            .wrapping_add_signed(i32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?).into()),
    )
}
