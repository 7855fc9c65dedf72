//! BOLT's fdata, which gives places as symbols and offsets.

use rayon::prelude::*;
use rbolt_profile::cpu::fdata::{Fdata, Location};

use super::load::Loaded;
use super::records::{OUTSIDE, Profile, Transfer, sample_weight};
use crate::input::Input;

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
    let is_import = |name: &[u8]| name.ends_with(b"@PLT") || name.ends_with(b"@PLT/1");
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
    let import_branches = |branches: &[rbolt_profile::cpu::fdata::Branch]| {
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
