//! Joins a profile to the code that ran: kernels to their functions, and samples to blocks.

mod matching;
mod page;
mod tree;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use rbolt_profile::rocm::{FileUri, Profile};
use serde::Serialize;

use super::kernels::KernelSummary;
use super::samples::{Samples, Tally};
use crate::code::{Structured, amdgpu};
use matching::{FunctionId, Loaded, MatchedBy, Matcher};
use rbolt_common::page::number::counted;
use rbolt_common::text::demangle;

#[derive(Serialize)]
pub struct Code {
    /// The most sampled first, and then in the order of the kernels.
    functions: Vec<FunctionSummary>,
    unmatched_kernels: Vec<String>,
    /// Samples without an address, or in code that was not given or doesn't fit.
    unattributed_samples: u64,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct FunctionSummary {
    name: String,
    file: String,
    target: String,
    matched_by: MatchedBy,
    address: u64,
    bytes: u64,
    /// Both are null if its code could not be decoded.
    blocks: Option<u64>,
    loops: Option<u64>,
    samples: Tally,
    /// Empty for a function without samples.
    tree: Vec<tree::Node>,
}

/// A function that the profile mentions.
struct Found {
    matched_by: MatchedBy,
    rank: usize,
    samples: Vec<(u64, Tally)>,
}

/// The files that the profile names for the kernels that ran, where they still exist.
fn files_named_by(profile: &Profile) -> Vec<PathBuf> {
    let used: BTreeSet<_> = profile
        .launches
        .iter()
        .filter_map(|launch| profile[launch.kernel].code_object)
        .collect();
    let place = |object| {
        let object: &rbolt_profile::rocm::CodeObject = &profile[object];
        let original = FileUri::parse(&object.uri).map(|uri| uri.path);
        object
            .snapshot
            .iter()
            .cloned()
            .chain(original)
            .find(|path| path.is_file())
    };
    used.into_iter()
        .filter_map(place)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn map(path: &Path) -> Result<Mmap> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    // SAFETY: the file is only read; like a linker, rbolt expects its inputs to hold still.
    Ok(unsafe { Mmap::map(&File::open(path)?) }?)
}

/// A profiler keeps one copy of a code object for each GPU and process; their samples belong together.
fn group_copies<'a>(paths: &'a [PathBuf], maps: &'a [Mmap]) -> Vec<(&'a [u8], Vec<&'a Path>)> {
    let mut groups: Vec<(&[u8], Vec<&Path>)> = Vec::new();
    for (path, bytes) in paths.iter().zip(maps) {
        match groups.iter_mut().find(|(known, _)| *known == &bytes[..]) {
            Some((_, paths)) => paths.push(path),
            None => groups.push((bytes, vec![path])),
        }
    }
    groups
}

impl Code {
    /// With no `files`, takes those that the profile names.
    pub fn of(
        profile: &Profile,
        kernels: &[KernelSummary],
        samples: &Samples,
        files: &[PathBuf],
    ) -> Result<Self> {
        let named = files_named_by(profile);
        let paths = if files.is_empty() { &named } else { files };
        ensure!(
            !paths.is_empty(),
            "none of the profile's code objects is on this machine; name the files after --code"
        );
        let mut warnings = Vec::new();
        let maps = paths
            .iter()
            .map(|path| map(path).with_context(|| path.display().to_string()));
        let maps = maps.collect::<Result<Vec<_>>>()?;
        let distinct = group_copies(paths, &maps);
        let mut loaded = Vec::new();
        for (bytes, paths) in &distinct {
            let path = paths[0];
            let objects = match amdgpu::code_objects(bytes) {
                // A file that the user did not ask for may have changed since the run.
                Err(error) if files.is_empty() => vec![Err(error)],
                objects => objects.with_context(|| path.display().to_string())?,
            };
            for object in objects {
                match object {
                    Ok(object) => loaded.push(Loaded { paths, object }),
                    Err(error) => warnings.push(format!("{}: {error:#}", path.display())),
                }
            }
        }

        let mut matcher = Matcher::new(profile, &loaded);
        let mut found: BTreeMap<FunctionId, Found> = BTreeMap::new();
        let mut unmatched_kernels = Vec::new();
        for (rank, kernel) in kernels.iter().enumerate() {
            let matches: Vec<_> = kernel
                .ids
                .iter()
                .filter_map(|&id| matcher.kernel(id))
                .collect();
            if matches.is_empty() {
                unmatched_kernels.push(kernel.name.clone());
            }
            for (function, matched_by) in matches {
                found.entry(function).or_insert(Found {
                    matched_by,
                    rank,
                    samples: Vec::new(),
                });
            }
        }
        for (site, tally) in &samples.sites {
            if let Some((function, address, matched_by)) = matcher.site(site) {
                let new = Found {
                    matched_by,
                    rank: kernels.len(),
                    samples: Vec::new(),
                };
                found
                    .entry(function)
                    .or_insert(new)
                    .samples
                    .push((address, *tally));
            }
        }
        ensure!(
            !found.is_empty(),
            "none of the profile's kernels is in the code given{}",
            target_hint(profile, &loaded)
        );
        if samples.sites.iter().any(|(site, _)| site.address.is_none()) {
            warnings.push(
                "Some samples have no address in a code object, and so no block. CSV never has addresses: use the JSON or the database.".to_owned(),
            );
        }

        let mut found: Vec<_> = found.into_iter().collect();
        found.sort_by_key(|(_, found)| found.rank);
        let summarize = |(id, found): (FunctionId, Found)| {
            summarize(
                &loaded[id.object],
                matcher.function(id),
                &found,
                &mut warnings,
            )
        };
        let mut functions: Vec<_> = found.into_iter().map(summarize).collect();
        functions.sort_by_key(|function| Reverse(function.samples.total));
        let attributed: u64 = functions
            .iter()
            .map(|function| function.samples.total)
            .sum();
        Ok(Self {
            functions,
            unmatched_kernels,
            unattributed_samples: samples.all.total - attributed,
            warnings,
        })
    }
}

/// Names both sides' GPUs, which is the usual reason that nothing matches.
fn target_hint(profile: &Profile, loaded: &[Loaded]) -> String {
    let list = |targets: BTreeSet<String>| targets.into_iter().collect::<Vec<_>>().join(", ");
    let ran_on = list(
        profile
            .launches
            .iter()
            .map(|launch| profile[launch.agent].name.clone())
            .collect(),
    );
    let built_for = list(
        loaded
            .iter()
            .map(|loaded| loaded.object.target.to_string())
            .collect(),
    );
    if ran_on.is_empty() || built_for.is_empty() {
        return String::new();
    }
    format!(" (the profile ran on {ran_on}; the code is for {built_for})")
}

fn summarize(
    loaded: &Loaded,
    function: &amdgpu::Function,
    found: &Found,
    warnings: &mut Vec<String>,
) -> FunctionSummary {
    let mut summary = FunctionSummary {
        name: demangle(&function.name),
        file: loaded.paths[0].display().to_string(),
        target: loaded.object.target.to_string(),
        matched_by: found.matched_by,
        address: function.addresses.start,
        bytes: function.addresses.end - function.addresses.start,
        blocks: None,
        loops: None,
        samples: Tally::default(),
        tree: Vec::new(),
    };
    if let Err(error) = attribute(&loaded.object, function, &found.samples, &mut summary) {
        warnings.push(format!(
            "{}: {error:#}",
            super::page::short_name(&summary.name)
        ));
    }
    summary
}

fn attribute(
    object: &amdgpu::CodeObject,
    function: &amdgpu::Function,
    samples: &[(u64, Tally)],
    summary: &mut FunctionSummary,
) -> Result<()> {
    let cfg = object.cfg(function)?;
    let instructions = object.instruction_addresses(function)?;
    let mut tallies = vec![Tally::default(); cfg.blocks.len()];
    let mut strays = 0;
    for &(address, tally) in samples {
        match (instructions.binary_search(&address), cfg.block_at(address)) {
            (Ok(_), Some(block)) => tallies[block] += tally,
            // A host trap may land just past the end of a block, in padding.
            (Ok(_), None) => {}
            (Err(_), _) => strays += tally.total,
        }
    }
    let nodes = tree::nodes(&cfg, &Structured::new(&cfg.graph)?.statements(), &tallies);
    summary.blocks = Some(cfg.blocks.len() as u64);
    summary.loops = Some(nodes.iter().filter(|node| node.kind == "loop").count() as u64);
    ensure!(
        strays == 0,
        "{} in the middle of an instruction, so this is not the build that was profiled; its samples are left out",
        counted(strays, "sample falls", "samples fall")
    );
    tallies
        .into_iter()
        .for_each(|tally| summary.samples += tally);
    if summary.samples.total > 0 {
        summary.tree = nodes;
    }
    Ok(())
}
