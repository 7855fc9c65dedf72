//! Turns an instrumented program's counter files into a profile.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::native::Native;
use super::phases::Phase;
use super::plan::{FunctionPlan, Link, PLAN_EXTENSION, Plan};
use super::records::{OUTSIDE, Profile, Transfer};
use super::standalone::{holds_plan, plan_in};
use super::sums::Sums;
use crate::base::bytes::Cursor;
use crate::base::error::{Error, Result};
use crate::elf::MappedFile;
use crate::ir::counter_file;

/// `paths` are counter files of the plan `id`, which lies beside one of them.
pub fn read(id: u64, paths: &[PathBuf], warnings: &mut Vec<String>) -> Result<Native> {
    with_sums(id, paths, |mut plan, functions, mut sums, plan_path| {
        sums.leave_out_baseline(id, plan_path, warnings)?;
        warnings.extend(sums.warnings());
        if !sums.counters.is_empty() {
            (plan.read_functions(functions, &sums.counters)).ok_or_else(|| damaged(plan_path))?;
        }
        Ok(into_profile(sums, plan))
    })
}

/// Has all that these files hold by now left out of later readings.
pub fn reset(id: u64, paths: &[PathBuf]) -> Result<()> {
    with_sums(id, paths, |_, _, sums, plan_path| {
        sums.write_baseline(id, plan_path)
    })
}

fn damaged(plan: &Path) -> Error {
    Error::profile("the plan is damaged or incomplete; run the instrumented program again, which writes it anew").in_file(plan)
}

/// `work` gets the plan, the place of its functions, the files' sums and the plan's path.
fn with_sums<T>(
    id: u64,
    paths: &[PathBuf],
    work: impl FnOnce(Plan, Cursor, Sums, &Path) -> Result<T>,
) -> Result<T> {
    let plan_path = paths
        .iter()
        .map(|path| plan_path(path))
        .find(|path| path.exists());
    let plan_path = plan_path.ok_or_else(|| {
        Error::profile(format!(
            "its plan, {}, is missing; keep the profile folder's files together",
            self::plan_path(&paths[0]).display()
        ))
        .in_file(&paths[0])
    })?;
    let plan_file = MappedFile::open(&plan_path)?;
    let (plan, functions) =
        Plan::open(plan_in(&plan_file.bytes), id).ok_or_else(|| damaged(&plan_path))?;
    let mut sums = Sums::default();
    for path in paths {
        let file = MappedFile::open(path)?;
        // A program that has only just started has written the header alone.
        if file.bytes.len() as u64 != counter_file::HEADER_SIZE {
            sums.add_file(&plan, &file.bytes)
                .ok_or_else(|| Error::profile("the counter file is truncated").in_file(path))?;
        }
    }
    work(plan, functions, sums, &plan_path)
}

/// `NAME.ID.NUMBER.counts` goes with `NAME.ID.plan`.
fn plan_path(counters: &Path) -> PathBuf {
    if holds_plan(counters) {
        return counters.to_owned();
    }
    counters.with_extension("").with_extension(PLAN_EXTENSION)
}

/// The name that the program had when it was instrumented. A standalone file's name doesn't tell.
pub fn program_name(counters: &Path) -> Option<PathBuf> {
    let plan = Some(plan_path(counters)).filter(|plan| plan != counters)?;
    plan.with_extension("").file_stem().map(PathBuf::from)
}

fn into_profile(sums: Sums, plan: Plan) -> Native {
    let solved: Vec<_> = plan
        .functions
        .par_iter()
        .map(|function| solve_function(function, &sums.counters[function.first_counter as usize..]))
        .collect();
    let landings: FxHashMap<u64, u64> = plan
        .functions
        .iter()
        .flat_map(|function| {
            function
                .landings
                .iter()
                .map(|&(new, block)| (new, function.shape.blocks[block as usize].start()))
        })
        .collect();
    let indirect_jumps: FxHashSet<u64> = (plan.functions.par_iter())
        .flat_map_iter(|function| function.shape.blocks.iter().zip(&function.ends_in_jump))
        .filter_map(|(block, ends_in_jump)| ends_in_jump.then(|| block.last_instruction()))
        .collect();

    let (mut profile, mut entered) = (Profile::default(), Vec::new());
    let room = |count: fn(&Profile) -> usize| {
        let own: usize = solved
            .iter()
            .map(|(own, entered)| count(own) + entered.len())
            .sum();
        Vec::with_capacity(own + sums.transfers.len())
    };
    (profile.jumps, profile.calls) = (room(|own| own.jumps.len()), room(|own| own.calls.len()));
    for (mut own, mut own_entered) in solved {
        profile.jumps.append(&mut own.jumps);
        profile.calls.append(&mut own.calls);
        entered.append(&mut own_entered);
    }
    for (key, count) in sums.transfers {
        let from = plan.image_start + (key >> 32);
        let to = Some(key & 0xffff_ffff)
            .filter(|&offset| offset != 0)
            .map_or(OUTSIDE, |offset| plan.image_start + offset);
        let transfer = Transfer {
            from,
            to: landings.get(&to).copied().unwrap_or(to),
            count,
        };
        if indirect_jumps.contains(&from) {
            &mut profile.jumps
        } else {
            &mut profile.calls
        }
        .push(transfer);
    }

    add_arrivals_from_outside(&mut profile, entered);
    let phases = sums.phases.par_iter().map(|it| Phase::of(&plan, it));
    profile.phases = phases.collect();
    profile.normalize();
    Native {
        identity: plan.identity,
        machine: plan.machine,
        shapes: plan
            .functions
            .into_iter()
            .map(|function| function.shape)
            .collect(),
        profile,
    }
}

/// A block that has ways in besides its edges.
struct Entered {
    /// From its padding to its first instruction.
    way_in: RangeInclusive<u64>,
    is_entry: bool,
    count: u64,
}

/// What no record explains came from another module, the unwinder, or code that was left alone.
fn add_arrivals_from_outside(profile: &mut Profile, mut entered: Vec<Entered>) {
    entered.sort_by_key(|block| *block.way_in.start());
    let starts: Vec<_> = entered.iter().map(|block| *block.way_in.start()).collect();
    let unexplained: Vec<_> = entered
        .iter()
        .map(|block| AtomicU64::new(block.count))
        .collect();
    profile
        .jumps
        .par_iter()
        .chain(&profile.calls)
        .for_each(|transfer| {
            let found = starts
                .partition_point(|&start| start <= transfer.to)
                .checked_sub(1);
            if let Some(index) = found.filter(|&index| entered[index].way_in.contains(&transfer.to))
            {
                unexplained[index]
                    .update(Relaxed, Relaxed, |left| left.saturating_sub(transfer.count));
            }
        });
    for (block, count) in entered.into_iter().zip(unexplained) {
        let (records, to) = match block.is_entry {
            true => (&mut profile.calls, *block.way_in.start()),
            false => (&mut profile.jumps, *block.way_in.end()),
        };
        let count = count.into_inner();
        records.extend((count != 0).then_some(Transfer {
            from: OUTSIDE,
            to,
            count,
        }));
    }
}

/// The function's own records, and its blocks that have other ways in.
fn solve_function(function: &FunctionPlan, counters: &[u64]) -> (Profile, Vec<Entered>) {
    let blocks = &function.shape.blocks;
    let counts = function.edge_counts(counters);
    let counted = || function.edges.iter().zip(counts.iter().copied());
    let runs = function.runs(&counts);
    let mut entered = Vec::new();
    for (edge, count) in counted().filter(|(edge, _)| edge.link == Link::Entered) {
        let block = &blocks[edge.block as usize];
        entered.push(Entered {
            way_in: block.code.start..=block.start(),
            is_entry: edge.block == 0,
            count,
        });
    }

    let mut profile = Profile::default();
    for (edge, count) in counted() {
        let block = &blocks[edge.block as usize];
        let to = match edge.link {
            // A branch's untaken side starts at the padding, if there is any.
            Link::To(to)
                if block.successors.len() == 2
                    && blocks[to as usize].code.start == block.code.end =>
            {
                block.code.end
            }
            Link::To(to) => blocks[to as usize].start(),
            Link::Leaves(address) => address,
            Link::Entered | Link::Ends => continue,
        };
        let never_came_back =
            function.is_open[edge.block as usize] && runs[edge.block as usize] != 0;
        profile
            .jumps
            .extend((count != 0 || never_came_back).then_some(Transfer {
                from: block.last_instruction(),
                to,
                count,
            }));
    }
    let calls = function.calls.iter().map(|call| Transfer {
        from: call.site,
        to: call.callee,
        count: runs[call.block as usize],
    });
    profile.calls.extend(calls.filter(|call| call.count != 0));
    (profile, entered)
}
