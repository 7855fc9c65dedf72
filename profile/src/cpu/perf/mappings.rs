//! Which file was at an address of a process, at a given time.
//!
//! Each processor's records come in their own bursts, so a mapping may follow the samples that
//! need it. The whole history is therefore kept, and is searched back from a sample's time.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::header::BuildIds;
use super::records::{self, Record};
use super::{BUILD_ID_SIZE, Object};
use crate::cpu::counts::{Counts, Place};

/// Says of a mapping that it is data, of a name that `exec` gave it, and of a fork that perf made
/// it up for a process that was already running.
const MISC_DATA_OR_EXEC: u16 = 1 << 13;
pub const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const PROT_EXEC: u32 = 4;
pub const KERNEL_START: u64 = 1 << 63;
/// Bounds the search through parents, which in a damaged file may go round in a circle.
const MOST_ANCESTORS: usize = 256;

#[derive(Clone)]
pub enum Change {
    Map(Region),
    Exec,
    Fork { parent: u32 },
}

/// Addresses that are all in one file, or all in none.
#[derive(Clone, Default)]
pub struct Region {
    pub addresses: Range<u64>,
    /// The object, and what to add to an address for its file offset.
    file: Option<(u32, u64)>,
}

impl Region {
    pub fn place(&self, address: u64) -> Option<Place> {
        (self.file).map(|(object, shift)| (object, address.wrapping_add(shift)))
    }
}

/// Numbers the files, which are told apart by path and by any build id in the mapping.
#[derive(Default)]
pub struct Objects {
    numbers: FxHashMap<(Vec<u8>, Option<Vec<u8>>), u32>,
    pub recorded_ids: BuildIds,
}

impl Objects {
    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    /// `counts` are by the objects' numbers.
    pub fn with_counts(self, mut counts: Vec<Counts>) -> Vec<Object> {
        let mut numbers: Vec<_> = self.numbers.into_iter().collect();
        numbers.sort_unstable();
        let object = |((path, build_id), number): ((Vec<u8>, Option<Vec<u8>>), u32)| Object {
            path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(&path)).into(),
            build_id: build_id.or_else(|| self.recorded_ids.get(&path).cloned()),
            counts: std::mem::take(&mut counts[number as usize]),
        };
        numbers.into_iter().map(object).collect()
    }

    /// The process that `record` is about, and what changes for it, if anything. `None` if the
    /// record is too short.
    pub fn change(&mut self, record: &Record) -> Option<(u32, Option<Change>)> {
        let mut body = record.body;
        let (process, second) = (body.u32()?, body.u32()?);
        let is_marked = record.misc & MISC_DATA_OR_EXEC != 0;
        let change = match record.kind {
            records::COMM => is_marked.then_some(Change::Exec),
            records::FORK if second == process => None,
            records::FORK if is_marked => Some(Change::Exec),
            records::FORK => Some(Change::Fork { parent: second }),
            _ if is_marked => None,
            _ => self.mapping(record, body)?.map(Change::Map),
        };
        Some((process, change))
    }

    fn mapping(&mut self, record: &Record, mut body: Bytes) -> Option<Option<Region>> {
        let (start, length, offset) = (body.u64()?, body.u64()?, body.u64()?);
        let (mut build_id, mut is_code) = (None, start < KERNEL_START);
        if record.kind == records::MMAP2 {
            let (size, id) = (body.u32()? as u8, body.take(BUILD_ID_SIZE as u64)?);
            if record.misc & MISC_MMAP_BUILD_ID != 0 && size > 0 {
                build_id = Some(id.get(..size.into())?.to_owned());
            }
            let (protection, _flags) = (body.u32()?, body.u32()?);
            // Old versions of perf leave it zero.
            is_code &= protection == 0 || protection & PROT_EXEC != 0;
        }
        let path = body.text()?;
        // A program that moves its code to huge pages maps anonymous memory over it, and that is
        // still the file's code.
        let anonymous: [&[u8]; 5] = [b"//", b"/anon_hugepage", b"/dev/zero", b"[heap", b"[stack"];
        if !is_code || anonymous.iter().any(|name| path.starts_with(name)) {
            return Some(None);
        }
        let next = self.numbers.len() as u32;
        let object = *(self.numbers.entry((path.to_owned(), build_id))).or_insert(next);
        Some(Some(Region {
            addresses: start..start.saturating_add(length),
            file: Some((object, offset.wrapping_sub(start))),
        }))
    }
}

/// A process's memory after some number of its changes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Moment {
    process: u32,
    changes: usize,
}

/// Each process id's changes, by time.
#[derive(Default)]
pub struct History(FxHashMap<u32, Vec<(u64, Change)>>);

impl History {
    pub fn add(&mut self, process: u32, time: u64, change: Change) {
        let place = self.moment(process, time).changes;
        (self.0.entry(process).or_default()).insert(place, (time, change));
    }

    fn changes(&self, process: u32) -> &[(u64, Change)] {
        self.0.get(&process).map_or(&[], Vec::as_slice)
    }

    pub fn moment(&self, process: u32, time: u64) -> Moment {
        let changes = (self.changes(process)).partition_point(|change| change.0 <= time);
        Moment { process, changes }
    }

    /// What was mapped at `address`, and how far around it the same holds.
    pub fn region(&self, mut moment: Moment, address: u64) -> Region {
        let mut found = Region {
            addresses: 0..u64::MAX,
            file: None,
        };
        'ancestors: for _ in 0..MOST_ANCESTORS {
            for (time, change) in self.changes(moment.process)[..moment.changes].iter().rev() {
                let (region, Range { start, end }) = match change {
                    Change::Map(region) => (region, &mut found.addresses),
                    Change::Exec => break,
                    Change::Fork { parent } => {
                        moment = self.moment(*parent, *time);
                        continue 'ancestors;
                    }
                };
                if region.addresses.end <= address {
                    *start = region.addresses.end.max(*start);
                } else if address < region.addresses.start {
                    *end = region.addresses.start.min(*end);
                } else {
                    *start = region.addresses.start.max(*start);
                    *end = region.addresses.end.min(*end);
                    found.file = region.file;
                    break;
                }
            }
            break;
        }
        found
    }
}
