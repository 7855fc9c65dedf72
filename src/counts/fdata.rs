//! BOLT's fdata, which gives places as symbols and offsets.

use rayon::prelude::*;
use rbolt_profile::cpu::fdata::{Branch, Fdata, Location, Sample};
use rustc_hash::FxHashMap;

use super::load::Loaded;
use super::records::{OUTSIDE, Profile, Transfer, sample_weight};
use crate::base::error::{Error, ErrorKind, Result};
use crate::lift::Input;

/// What a name in the profile stands for.
#[derive(Clone, Copy)]
enum Symbol {
    /// A function's or a fragment's addresses.
    Code(u64, u64),
    Import,
    Missing,
}

fn resolve(names: &[Vec<u8>], input: &Input) -> Vec<Symbol> {
    let mut addresses: Vec<_> = names
        .par_iter()
        .map(|name| input.names.resolve_bolt_name(name))
        .collect();
    let is_import = |name: &[u8]| {
        name.ends_with(b"@PLT") || name.ends_with(b"@PLT/1") || name.starts_with(b"__BOLT_PSEUDO_")
    };
    let missing: Vec<_> = (0..names.len())
        .filter(|&index| addresses[index].is_none() && !is_import(&names[index]))
        .collect();
    if !missing.is_empty() {
        let renumbered = input.names.resolve_renumbered(
            &missing
                .iter()
                .map(|&index| names[index].as_slice())
                .collect::<Vec<_>>(),
        );
        missing
            .into_iter()
            .zip(renumbered)
            .for_each(|(index, address)| addresses[index] = address);
    }
    let symbol = |(name, address): (&Vec<u8>, Option<u64>)| match address
        .and_then(|address| Some((address, input.program.part_at(address)?.end)))
    {
        Some((start, end)) => Symbol::Code(start, end),
        None if is_import(name) => Symbol::Import,
        None => Symbol::Missing,
    };
    names.iter().zip(addresses).map(symbol).collect()
}

pub fn import(data: &Fdata, input: &Input, loaded: &mut Loaded) {
    let symbols = resolve(&data.names, input);
    let address = |location: &Location| match location.name.map(|name| symbols[name as usize]) {
        Some(Symbol::Code(start, end)) => {
            (location.offset < end - start).then(|| start + location.offset)
        }
        Some(Symbol::Import) | None => Some(OUTSIDE),
        Some(Symbol::Missing) => None,
    };
    let import_branches = |branches: &[Branch]| {
        let (mut profile, mut stale) = (Profile::default(), 0.0);
        for branch in branches {
            let (from, to) = (address(&branch.from), address(&branch.to));
            if from.is_none() || to.is_none() {
                stale += branch.count as f64;
            }
            // Translation from an optimized binary leaves false edges from a block to itself.
            if !(data.from_optimized && from == to)
                && (to.is_some() || branch.to.name != branch.from.name)
            {
                profile.add_branch(
                    input.program,
                    Transfer {
                        from: from.unwrap_or(OUTSIDE),
                        to: to.unwrap_or(OUTSIDE),
                        count: branch.count,
                    },
                    branch.mispredictions,
                );
            }
        }
        (profile, stale)
    };
    for (profile, stale) in data
        .branches
        .par_chunks(1 << 14)
        .map(import_branches)
        .collect::<Vec<_>>()
    {
        loaded.profile.append(profile);
        loaded.fit.stale += stale;
    }
    for sample in &data.samples {
        match address(&sample.at) {
            Some(address) => loaded.profile.samples.push((address, sample.count)),
            None => loaded.fit.stale += sample_weight(sample.count) as f64,
        }
    }
}

/// Record for record, so that merging before or after gives the same file.
pub fn export(profile: &Profile, input: &Input) -> Result<Fdata> {
    let program = input.program;
    let has_transfers = !profile.jumps.is_empty() || !profile.calls.is_empty();
    if has_transfers && !profile.samples.is_empty() {
        return Err(Error::new(
            ErrorKind::Options,
            "fdata can't hold timer samples beside branch counts; write rbolt's own format, or convert them apart",
        ));
    }
    let mut data = Fdata::default();
    let mut numbers: FxHashMap<u64, u32> = FxHashMap::default();
    let mut locate = |address: u64| {
        let import = || {
            program
                .imports
                .symbol_of_slot(program.imports.slot_of_stub(address)?)
        };
        let Some(start) = program
            .part_at(address)
            .map(|part| part.start)
            .or_else(|| import().map(|_| address))
        else {
            return Location {
                name: None,
                offset: 0,
            };
        };
        let number = numbers.entry(start).or_insert_with(|| {
            data.names.push(import().map_or_else(
                || input.names.bolt_name(start),
                |symbol| [symbol.name(), b"@PLT"].concat(),
            ));
            data.names.len() as u32 - 1
        });
        Location {
            name: Some(*number),
            offset: address - start,
        }
    };
    let transfers = profile
        .jumps
        .iter()
        .chain(&profile.calls)
        .filter(|transfer| transfer.count != 0);
    let branches = transfers.map(|transfer| Branch {
        from: locate(transfer.from),
        to: locate(transfer.to),
        mispredictions: (profile.mispredictions)
            .binary_search_by_key(&(transfer.from, transfer.to), |it| (it.from, it.to))
            .map_or(0, |index| profile.mispredictions[index].count),
        count: transfer.count,
    });
    // An arrival in the middle of a function would be read back as a return.
    let is_kept = |branch: &Branch| {
        branch.from.name.is_some() || (branch.to.name.is_some() && branch.to.offset == 0)
    };
    let branches: Vec<_> = branches.filter(is_kept).collect();
    let samples = profile
        .samples
        .iter()
        .map(|&(address, count)| Sample {
            at: locate(address),
            count,
        })
        .filter(|sample| sample.at.name.is_some())
        .collect();
    Ok(Fdata {
        branches,
        samples,
        ..data
    })
}
