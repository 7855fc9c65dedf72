//! Finds every loaded byte of the input that differs in the output, and demands a reason for it.
//!
//! A changed byte doesn't show where its field starts. So each start within a word before it is tried, with each way
//! to read a field there, until one reading has the entry of a function in the input and the entry of that function's
//! copy in the output. Whether that change is safe is left to `overwrites` and `pointers`, which get it as a finding.

use std::ops::Range;

use goblin::elf::dynamic::{DT_GNU_HASH, DT_HASH, DT_INIT, DT_RELA, DT_SYMTAB};
use goblin::elf::section_header::{SHN_LORESERVE, SHN_UNDEF};
use rayon::prelude::*;

use super::Checked;
use super::counterparts::{ChangedValue, Counterparts, Findings};
use super::hashes;
use super::image::Image;
use super::loaded::table_of;
use super::packing;

const TASK_SIZE: u64 = 1 << 20;
const TASKS_PER_RELEASE: usize = 8;
const SYMBOL_SIZE: usize = 24;
/// No patch is longer.
const WORD_SIZE: usize = 8;

/// Bytes of the input, and what the output has in their stead.
pub struct Region<'a> {
    pub address: u64,
    pub old: &'a [u8],
    pub new: &'a [u8],
    is_code: bool,
}

/// How an instruction holds an address.
#[derive(Clone, Copy)]
pub enum FieldKind {
    /// As the target of a direct branch or call.
    Branch,
    /// As a value that it makes from its own address.
    RelativeAddress,
    /// As a number.
    AbsoluteAddress,
}

/// Bytes that hold an address, and that address in each file.
pub struct Field {
    /// At most a word.
    pub size: usize,
    pub old: u64,
    pub new: u64,
}

struct Judge<'a> {
    old: &'a Image<'a>,
    new: &'a Image<'a>,
    counterparts: &'a Counterparts,
    findings: Findings,
}

impl<'a> Region<'a> {
    /// `new` starts with what stands for the input's bytes at `addresses`.
    fn new(old: &Image<'a>, addresses: Range<u64>, new: &'a [u8]) -> Checked<Self> {
        let missing = || format!("the bytes at {:#x} are no longer loaded", addresses.start);
        let before = old.range(addresses.clone()).ok_or_else(missing)?;
        Ok(Self {
            address: addresses.start,
            old: before,
            new: new.get(..before.len()).ok_or_else(missing)?,
            is_code: old.is_code(addresses.start),
        })
    }
}

/// Compares the addresses in `kept`, and the loader's tables wherever they are. Calls `release_pages` now and then, so that two large files are never in
/// memory whole.
pub fn check(
    old: &Image,
    new: &Image,
    kept: &[Range<u64>],
    counterparts: &Counterparts,
    release_pages: &(dyn Fn() + Sync),
) -> Checked<Findings> {
    let mut judge = Judge {
        old,
        new,
        counterparts,
        findings: Findings::default(),
    };
    let unpacked = packing::check(old, new)?;
    let unpacked_data = |addresses: &Range<u64>| unpacked.as_ref()?.bytes(new, addresses.clone());
    let unpacked_data = Vec::from_iter(kept.iter().map(unpacked_data));

    let mut regions = Vec::new();
    let mut tags = super::search_path::other_entries(old, new);
    for list in tags.iter_mut().filter(|_| unpacked.is_some()) {
        list.retain(|(tag, _)| !packing::TAGS.contains(tag));
    }
    let [old_tags, new_tags] = tags;
    if old_tags.len() != new_tags.len() {
        return Err("the dynamic section's length changed".to_owned());
    }
    for (&(tag, before), &(new_tag, after)) in old_tags.iter().zip(&new_tags) {
        let table = table_of(old, tag, before);
        // `routines` checks where the initializer leads.
        if tag != new_tag || (before != after && table.is_none() && tag != DT_INIT) {
            return Err(format!("dynamic tag {tag:#x} changed"));
        }
        let Some(addresses) = table else { continue };
        let table = match unpacked.as_ref().filter(|_| tag == DT_RELA) {
            Some(unpacked) => Region::new(old, addresses, &unpacked.relocations)?,
            None => Region::new(old, addresses, new.from(after))?,
        };
        match tag {
            DT_SYMTAB => judge.symbols(&table)?,
            DT_HASH | DT_GNU_HASH
                if hashes::is_equivalent(tag, table.old, new.from(after), new) => {}
            DT_HASH | DT_GNU_HASH => {
                return Err("a hash table of dynamic symbols changed".to_owned());
            }
            _ => regions.push(Region {
                is_code: false,
                ..table
            }),
        }
    }
    for (addresses, unpacked) in kept.iter().zip(&unpacked_data) {
        let bytes = unpacked.as_deref().unwrap_or(new.from(addresses.start));
        regions.push(Region::new(old, addresses.clone(), bytes)?);
    }

    let tasks: Vec<_> = regions
        .iter()
        .flat_map(|region| task_ranges(region).map(move |range| (region, range)))
        .collect();
    let judged: Vec<_> = tasks
        .into_par_iter()
        .enumerate()
        .map(|(number, (region, range))| {
            if (number + 1) % TASKS_PER_RELEASE == 0 {
                release_pages();
            }
            let mut judge = Judge {
                old,
                new,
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

/// Cuts a region where a word is unchanged, so that no patch lies in two tasks.
fn task_ranges(region: &Region) -> impl Iterator<Item = Range<usize>> {
    let size = region.old.len();
    let mut start = 0;
    std::iter::from_fn(move || {
        let is_quiet = |&offset: &usize| {
            region.old[offset..][..WORD_SIZE] == region.new[offset..][..WORD_SIZE]
        };
        let end = (start + TASK_SIZE as usize..size.saturating_sub(WORD_SIZE))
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
            let starts = || (changed.saturating_sub(WORD_SIZE - 1).max(next)..=changed).rev();
            let end = starts()
                .find_map(|start| self.code_patch(region, start, changed))
                .or_else(|| starts().find_map(|start| self.value_patch(region, start, changed)))
                .or_else(|| self.frame_byte(region, changed));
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

    /// The end of the jump or the branch's field at `start`, if there is one and it covers `changed`.
    fn code_patch(&mut self, region: &Region, start: usize, changed: usize) -> Option<usize> {
        if !region.is_code {
            return None;
        }
        let address = region.address + start as u64;
        let jump_end = start + self.old.abi.jump_size as usize;
        let target = self.old.isa.jump_target(&region.new[start..], address);
        if changed < jump_end && target.is_some_and(|it| self.is_jump_to_copy(region, start, it)) {
            self.findings.jumps.push(address);
            return Some(jump_end);
        }
        if self.counterparts.is_trampoline(address)
            && let Some(patch) = self.old.isa.far_patch(self.old, self.new, address)
            && self.is_jump_to_copy(region, start, patch.arrival)
        {
            self.findings.jumps.push(address);
            self.findings.far_patches.push(address..patch.end);
            return Some((patch.end - region.address) as usize);
        }
        let field = self.old.isa.field_at(FieldKind::Branch, region, start)?;
        (changed < start + field.size && self.leads_to_copy(&field)).then_some(start + field.size)
    }

    /// The end of the byte at `changed`, if it is in the old unwind table. `far_patches` judges those.
    fn frame_byte(&mut self, region: &Region, changed: usize) -> Option<usize> {
        let (table, address) = (
            self.old.section(".eh_frame")?,
            region.address + changed as u64,
        );
        (address.wrapping_sub(table.sh_addr) < table.sh_size).then_some(())?;
        self.findings.frame_bytes.push(address);
        Some(changed + 1)
    }

    /// Whether a jump from `start` to `target` is an entry patch or a trampoline.
    fn is_jump_to_copy(&self, region: &Region, start: usize, target: u64) -> bool {
        let address = region.address + start as u64;
        let copy = self.counterparts.entry(address).or_else(|| {
            let mut marks = self.old.abi.branch_marks.iter();
            let mark = marks.find(|mark| region.old[..start].ends_with(mark))?;
            self.counterparts.entry(address - mark.len() as u64)
        });
        let mut kept = self.old.abi.kept_marks.iter();
        (copy == Some(target) || self.counterparts.is_trampoline(address))
            && !kept.any(|mark| region.old[start..].starts_with(mark))
    }

    /// Like [`Self::code_patch`], for a code address that is used as a value.
    fn value_patch(&mut self, region: &Region, start: usize, changed: usize) -> Option<usize> {
        let word = |bytes: &[u8]| {
            bytes[start..]
                .first_chunk()
                .copied()
                .map(u64::from_le_bytes)
        };
        let whole = word(region.old)
            .zip(word(region.new))
            .map(|(old, new)| Field {
                size: WORD_SIZE,
                old,
                new,
            });
        let kinds: &[FieldKind] = match (region.is_code, self.old.is_fixed()) {
            (false, _) => &[],
            (true, false) => &[FieldKind::RelativeAddress],
            (true, true) => &[FieldKind::RelativeAddress, FieldKind::AbsoluteAddress],
        };
        let operands =
            (kinds.iter()).filter_map(|&kind| self.old.isa.field_at(kind, region, start));
        let Field { size, old, .. } = (whole.into_iter().chain(operands))
            .find(|field| changed < start + field.size && self.leads_to_copy(field))?;
        let place = region.address + start as u64;
        self.findings.moved.insert(old);
        (self.findings.changed_values).push(ChangedValue { place, old });
        Some(start + size)
    }

    fn leads_to_copy(&self, field: &Field) -> bool {
        debug_assert!(field.size <= WORD_SIZE);
        self.counterparts.entry(field.old) == Some(field.new)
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
                Some(u32::from(u16::from_le_bytes([symbol[6], symbol[7]])))
                    .filter(|&section| section == SHN_UNDEF || section >= SHN_LORESERVE)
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
