//! Turns an instrumented program's counter files into a profile.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rbolt_passes::flow::counters::solve;
use rustc_hash::FxHashMap;

use super::native::Native;
use super::plan::{FunctionPlan, Link, PLAN_EXTENSION, Plan, PlannedEdge};
use super::records::{OUTSIDE, Profile, Transfer};
use super::shape::ShapeIndex;
use super::standalone::{holds_plan, plan_in};
use crate::elf::MappedFile;
use crate::error::{Error, Result};
use crate::x86::runtime::file;

/// The sums of all the files of one plan.
#[derive(Default)]
struct Sums {
    counters: Vec<u64>,
    /// By site and target, as the table stores them.
    transfers: FxHashMap<u64, u64>,
    lost: u64,
}

/// `paths` are counter files of the plan `id`, which lies beside one of them.
pub fn read(id: u64, paths: &[PathBuf], warnings: &mut Vec<String>) -> Result<Native> {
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
    let damaged = || {
        Error::profile("the plan is damaged or incomplete; run the instrumented program again, which writes it anew").in_file(&plan_path)
    };
    let (mut plan, functions) = Plan::open(plan_in(&plan_file.bytes), id).ok_or_else(damaged)?;
    let mut sums = Sums::default();
    for path in paths {
        let file = MappedFile::open(path)?;
        // A program that has only just started has written the header alone.
        if file.bytes.len() as u64 != file::HEADER_SIZE {
            sums.add(&plan, &file.bytes)
                .ok_or_else(|| Error::profile("the counter file is truncated").in_file(path))?;
        }
    }
    if sums.lost != 0 {
        warnings.push(format!(
            "the targets of {} indirect calls or jumps were not kept, as their table was full",
            sums.lost
        ));
    }
    if !sums.counters.is_empty() {
        plan.read_functions(functions, &sums.counters)
            .ok_or_else(damaged)?;
    }
    Ok(sums.into_profile(plan))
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

impl Sums {
    fn add(&mut self, plan: &Plan, bytes: &[u8]) -> Option<()> {
        let words = bytes.get(..plan.file_size() as usize)?.as_chunks().0;
        let word = |offset: u64| offset as usize / 8;
        let (table, counters) = words.split_at(word(plan.counter_offset(0)));
        self.counters.resize(counters.len(), 0);
        self.counters
            .iter_mut()
            .zip(counters)
            .for_each(|(sum, &value)| *sum = sum.saturating_add(u64::from_le_bytes(value)));
        for [key, count] in table[word(file::TABLE)..]
            .as_chunks()
            .0
            .iter()
            .map(|slot: &[_; 2]| slot.map(u64::from_le_bytes))
            .filter(|&[_, count]| count != 0)
        {
            let sum = self.transfers.entry(key).or_default();
            *sum = sum.saturating_add(count);
        }
        self.lost = self
            .lost
            .saturating_add(u64::from_le_bytes(table[word(file::LOST)]));
        Some(())
    }

    fn into_profile(self, plan: Plan) -> Native {
        let solved: Vec<_> = plan
            .functions
            .par_iter()
            .map(|function| {
                solve_function(function, &self.counters[function.first_counter as usize..])
            })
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
        let (shapes, ends_in_jump): (Vec<_>, Vec<_>) = plan
            .functions
            .into_iter()
            .map(|function| (function.shape, function.ends_in_jump))
            .unzip();
        let index = ShapeIndex::new(&shapes);

        let (mut profile, mut entered) = (Profile::default(), Vec::new());
        for (own, mut own_entered) in solved {
            profile.append(own);
            entered.append(&mut own_entered);
        }
        for (key, count) in self.transfers {
            let from = plan.image_start + (key >> 32);
            let to = Some(key & 0xffff_ffff)
                .filter(|&offset| offset != 0)
                .map_or(OUTSIDE, |offset| plan.image_start + offset);
            let transfer = Transfer {
                from,
                to: landings.get(&to).copied().unwrap_or(to),
                count,
            };
            let is_jump = index.find(from).is_some_and(|(function, block)| {
                ends_in_jump[function][block]
                    && shapes[function].blocks[block].last_instruction() == from
            });
            if is_jump {
                &mut profile.jumps
            } else {
                &mut profile.calls
            }
            .push(transfer);
        }

        // What no record explains came from outside: from another module, the unwinder, or code that was left alone.
        let mut explained: FxHashMap<(usize, usize), u64> = FxHashMap::default();
        for transfer in profile.jumps.iter().chain(&profile.calls) {
            if let Some(place) = index
                .find(transfer.to)
                .filter(|&(function, block)| transfer.to <= shapes[function].blocks[block].start())
            {
                let sum = explained.entry(place).or_default();
                *sum = sum.saturating_add(transfer.count);
            }
        }
        for (to, count) in entered {
            let place = index.find(to);
            let rest = count.saturating_sub(
                place
                    .and_then(|place| explained.get(&place).copied())
                    .unwrap_or(0),
            );
            if rest != 0 {
                if place.is_some_and(|(_, block)| block == 0) {
                    &mut profile.calls
                } else {
                    &mut profile.jumps
                }
                .push(Transfer {
                    from: OUTSIDE,
                    to,
                    count: rest,
                });
            }
        }
        profile.normalize();
        Native {
            identity: plan.identity,
            shapes,
            profile,
        }
    }
}

/// The function's own records; and for each block that has other ways in, its address and count.
fn solve_function(function: &FunctionPlan, counters: &[u64]) -> (Profile, Vec<(u64, u64)>) {
    let blocks = &function.shape.blocks;
    let values: Vec<_> = function
        .probes
        .iter()
        .copied()
        .zip(counters.iter().copied())
        .collect();
    let solution = solve(
        blocks.len(),
        &PlannedEdge::flow_graph(&function.edges, &function.is_open),
        &values,
    );
    let counted = || {
        function
            .edges
            .iter()
            .zip(solution.counts.iter().map(|count| count.unwrap_or(0)))
    };

    let mut runs = vec![0u64; blocks.len()];
    for (edge, count) in counted() {
        if let Link::To(to) = edge.link {
            runs[to as usize] = runs[to as usize].saturating_add(count);
        }
    }
    let mut entered = Vec::new();
    for (edge, count) in counted().filter(|(edge, _)| edge.link == Link::Entered) {
        let block = &blocks[edge.block as usize];
        runs[edge.block as usize] = count;
        entered.push((
            if edge.block == 0 {
                block.code.start
            } else {
                block.start()
            },
            count,
        ));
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
