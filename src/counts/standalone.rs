//! Counter files that need nothing beside them, for callers of llvm-bolt, who move and merge such files one by one.
//!
//! After its counters such a file holds the plan; BOLT's names of the program's code; the sizes of those two, in 8
//! bytes each; and [`END_MARK`].

use std::ops::Range;
use std::path::Path;

use rayon::prelude::*;
use rbolt_profile::cpu::fdata::{Branch, Fdata, Location};
use rustc_hash::FxHashMap;

use super::records::Profile;
use crate::base::bytes::{Append, Cursor};
use crate::base::chunks;
use crate::elf::MappedFile;
use crate::lift::Input;

const END_MARK: &[u8; 8] = b"RBOLTEN1";

/// What follows the counters.
pub struct Tail<'a> {
    plan: &'a [u8],
    names: &'a [u8],
}

/// Functions, their fragments and PLT entries, ascending.
pub struct CodeNames(Vec<(Range<u64>, Vec<u8>)>);

impl<'a> Tail<'a> {
    pub fn append_to(plan: &mut Vec<u8>, input: &Input) {
        let names = chunks::pack(&CodeNames::of(input).0, |out, (code, name)| {
            out.put_uleb(code.start);
            out.put_uleb(code.end - code.start);
            out.put_counted_bytes(name);
        });
        let sizes = [plan.len(), names.len()];
        plan.extend(names);
        sizes.iter().for_each(|&size| plan.put_u64(size as u64));
        plan.extend(END_MARK);
    }

    pub fn of(file: &'a [u8]) -> Option<Self> {
        let (rest, &names_size) = file.strip_suffix(END_MARK)?.split_last_chunk()?;
        let (rest, &plan_size) = rest.split_last_chunk()?;
        let split_off = |bytes: &'a [u8], size| {
            Some(bytes.split_at(bytes.len().checked_sub(u64::from_le_bytes(size) as usize)?))
        };
        let (rest, names) = split_off(rest, names_size)?;
        let (_, plan) = split_off(rest, plan_size)?;
        Some(Self { plan, names })
    }

    pub fn names(&self) -> Option<CodeNames> {
        let names = chunks::unpack(&mut Cursor::new(self.names, 0), |cursor| {
            let (start, size) = (cursor.address_number()?, cursor.address_number()?);
            let name = cursor.counted_bytes()?.to_vec();
            Some(Some((start..start + size, name)))
        });
        names.map(CodeNames)
    }
}

pub fn holds_plan(path: &Path) -> bool {
    MappedFile::open(path).is_ok_and(|file| Tail::of(&file.bytes).is_some())
}

/// `file` is a plan, or a counter file that holds one.
pub fn plan_in(file: &[u8]) -> &[u8] {
    Tail::of(file).map_or(file, |tail| tail.plan)
}

impl CodeNames {
    fn of(input: &Input) -> Self {
        let (program, names) = (input.program, &input.names);
        let mut all: Vec<_> = program
            .functions()
            .flat_map_iter(|function| program.ranges(function))
            .map(|code| (code.clone(), names.bolt_name(code.start)))
            .collect();
        let stub = |address| {
            let imports = &program.imports;
            let symbol = imports.symbol_of_slot(imports.slot_of_stub(address)?)?;
            Some((address..address + 1, [symbol.name(), b"@PLT"].concat()))
        };
        let tables = (program.binary.sections.iter())
            .filter(|section| section.is_code() && section.name.starts_with(b".plt"));
        all.extend(tables.flat_map(|table| table.addresses()).filter_map(stub));
        all.sort_by_key(|(code, _)| code.start);
        Self(all)
    }

    /// Gives the same records as a conversion that has the program at hand.
    pub fn export(&self, profile: &Profile) -> Fdata {
        let mut data = Fdata::default();
        let mut numbers = FxHashMap::default();
        let mut locate = |address: u64| {
            let before = &self.0[..self.0.partition_point(|(code, _)| code.start <= address)];
            let found = before.last().filter(|(code, _)| code.contains(&address));
            let name = found.map(|(code, name)| {
                *numbers.entry(code.start).or_insert_with(|| {
                    data.names.push(name.clone());
                    data.names.len() as u32 - 1
                })
            });
            let offset = found.map_or(0, |(code, _)| address - code.start);
            Location { name, offset }
        };
        let branches = (profile.jumps.iter().chain(&profile.calls))
            .filter(|transfer| transfer.count != 0)
            .map(|transfer| Branch {
                from: locate(transfer.from),
                to: locate(transfer.to),
                mispredictions: 0,
                count: transfer.count,
            })
            // An arrival in the middle of a function would be read back as a return.
            .filter(|Branch { from, to, .. }| {
                from.name.is_some() || (to.name.is_some() && to.offset == 0)
            })
            .collect();
        Fdata { branches, ..data }
    }
}
