//! Finds a run that was given twice, by its content, so that it counts once.
//!
//! Formats hold different parts of a run, so a process repeats another if the other has all of its
//! records. Records are compared by hashes of what every format keeps.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use rbolt_common::messages;
use rbolt_profile::rocm::{Process, ProcessId, Profile};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::report::name_of;

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The hashes of one process's records.
#[derive(Clone, Default)]
struct Records {
    /// Those with times, which no other run shares.
    timed: FxHashSet<u64>,
    /// Those that a second run of the program may give too.
    untimed: FxHashSet<u64>,
    dispatches: usize,
    is_traced: bool,
}

impl Records {
    fn len(&self) -> usize {
        self.timed.len() + self.untimed.len()
    }
}

/// Drops what only repeats other records, and says so.
pub fn drop_repeats(profile: &mut Profile) -> Result<()> {
    if profile.processes.len() < 2 {
        return Ok(());
    }
    let names: Vec<_> = profile.kernels.iter().map(|it| hash(name_of(it))).collect();
    let summarized = drop_repeated_statistics(profile, &names);
    let records = records(profile, &names)?;
    // Of equal copies, the best described one stays.
    let with_code: FxHashSet<_> = profile.code_objects.iter().map(|it| it.process).collect();
    let named_agents = profile.agents.iter().filter(|it| !it.name.is_empty());
    let with_agents: FxHashSet<_> = named_agents.map(|it| it.process).collect();
    let mut order: Vec<_> = (0..records.len()).map(ProcessId::new).collect();
    order.sort_by_key(|id| {
        let (own, has_program) = (&records[id.index()], !profile[*id].command.is_empty());
        Reverse((
            own.len(),
            has_program,
            with_code.contains(id),
            with_agents.contains(id),
            profile[*id].pid != 0,
        ))
    });

    let mut by_record: FxHashMap<u64, SmallVec<[ProcessId; 1]>> = FxHashMap::default();
    let mut by_pid: FxHashMap<u64, SmallVec<[ProcessId; 1]>> = FxHashMap::default();
    let (mut dropped, mut has_copies, mut has_overlaps) = (FxHashSet::default(), false, false);
    for id in order {
        let (own, process) = (&records[id.index()], &profile[id]);
        let candidates = match own.timed.iter().next() {
            Some(record) => by_record.get(record),
            None => by_pid.get(&process.pid).filter(|_| process.pid != 0),
        };
        let is_original = |other: &ProcessId| {
            let others = &records[other.index()];
            may_be_one(process, &profile[*other])
                && own.timed.is_subset(&others.timed)
                && own.untimed.is_subset(&others.untimed)
        };
        let is_copy = candidates.is_some_and(|it| it.iter().any(is_original));
        if is_copy || (own.len() == 0 && summarized.contains(&id)) {
            has_copies |= is_copy;
            dropped.insert(id);
            continue;
        }
        by_pid.entry(process.pid).or_default().push(id);
        for &record in &own.timed {
            let holders = by_record.entry(record).or_default();
            has_overlaps |= holders.first().is_some_and(|&other| {
                let others = &records[other.index()];
                may_be_one(process, &profile[other])
                    && own.is_traced == others.is_traced
                    && own.dispatches.min(others.dispatches) > 0
            });
            holders.push(id);
        }
    }
    if !summarized.is_empty() {
        messages::note("kernel statistics that only sum up the given dispatches are left out");
    }
    if has_copies {
        messages::note("a run is in more than one of the files, and counts once");
    }
    if has_overlaps {
        messages::warn(
            "some files hold overlapping parts of one run, and what they share counts twice",
        );
    }
    if !dropped.is_empty() {
        profile.retain_processes(|id| !dropped.contains(&id))?;
    }
    Ok(())
}

/// Not every format tells the pid or the machine.
fn may_be_one(one: &Process, other: &Process) -> bool {
    let machines = [one, other].map(|it| it.machine.hostname.as_str());
    (one.pid == other.pid || one.pid.min(other.pid) == 0)
        && (machines[0] == machines[1] || machines.contains(&""))
}

/// Drops a process's statistics if each kernel has the calls and the total time that it has in one
/// process's dispatches, or in all together. Returns those processes.
fn drop_repeated_statistics(profile: &mut Profile, names: &[u64]) -> FxHashSet<ProcessId> {
    type Sums = FxHashMap<u64, [i128; 2]>;
    let add = |sums: &mut Sums, name: u64, calls: i128, time: i128| {
        let sum = sums.entry(name).or_default();
        *sum = [sum[0] + calls, sum[1] + time];
    };
    let mut stated: BTreeMap<ProcessId, Sums> = BTreeMap::new();
    for row in &profile.statistics {
        let sums = stated.entry(profile[row.kernel].process).or_default();
        add(
            sums,
            names[row.kernel.index()],
            row.calls.into(),
            row.total_ns.into(),
        );
    }
    let mut found: BTreeMap<Option<ProcessId>, Sums> = BTreeMap::new();
    for dispatch in profile
        .dispatches
        .iter()
        .filter(|it| !stated.is_empty() && it.is_timed())
    {
        let launch = &profile[dispatch.launch];
        for process in [Some(launch.process)]
            .into_iter()
            .chain(dispatch.traced.then_some(None))
        {
            let sums = found.entry(process).or_default();
            add(
                sums,
                names[launch.kernel.index()],
                1,
                dispatch.duration().into(),
            );
        }
    }
    stated.retain(|_, stated| {
        (found.values()).any(|found| {
            stated
                .iter()
                .all(|(name, sum)| found.get(name) == Some(sum))
        })
    });
    let kernels = &profile.kernels;
    (profile.statistics).retain(|row| !stated.contains_key(&kernels[row.kernel.index()].process));
    stated.into_keys().collect()
}

/// By process. `names` are the hashes of the kernels' names.
fn records(profile: &Profile, names: &[u64]) -> Result<Vec<Records>> {
    let mut all = vec![Records::default(); profile.processes.len()];
    for dispatch in &profile.dispatches {
        let launch = &profile[dispatch.launch];
        let (own, name) = (
            &mut all[launch.process.index()],
            names[launch.kernel.index()],
        );
        own.dispatches += 1;
        own.is_traced |= dispatch.traced;
        match dispatch.is_timed() {
            true => own.timed.insert(hash((name, dispatch.start, dispatch.end))),
            false => own.untimed.insert(hash((name, dispatch.id))),
        };
    }
    for copy in &profile.copies {
        all[copy.process.index()]
            .timed
            .insert(hash((copy.start, copy.end)));
    }
    for marker in &profile.markers {
        all[marker.process.index()]
            .timed
            .insert(hash((&marker.name, marker.start, marker.end)));
    }
    for row in &profile.statistics {
        let record = hash((names[row.kernel.index()], row.calls, row.total_ns));
        all[profile[row.kernel].process.index()]
            .timed
            .insert(record);
    }

    // There are too many of the rest to hash each, so a sum of their times stands for each kind.
    let mut sums: FxHashMap<(ProcessId, &str), u64> = FxHashMap::default();
    for values in profile.counter_values() {
        let values = values?;
        let (counter, dispatch) = (&profile[values.counter], &profile[values.dispatch]);
        // Formats round values differently, so they count only where there is nothing else.
        let part = match dispatch.is_timed() {
            true => dispatch.start,
            false => (values.sum() as f32).to_bits().into(),
        };
        let sum = sums.entry((counter.process, &counter.name)).or_default();
        *sum = sum.wrapping_add(part);
    }
    for ((process, name), sum) in sums.drain() {
        all[process.index()].untimed.insert(hash((name, sum)));
    }
    let spm = profile.spm_values().map(|value| {
        value.map(|it| {
            (
                it.process,
                profile[profile[it.series].counter].name.as_str(),
                it.timestamp,
            )
        })
    });
    let samples =
        (profile.pc_samples()).map(|sample| sample.map(|it| (it.process, "", it.timestamp)));
    for record in spm.chain(samples) {
        let (process, name, timestamp) = record?;
        let sum = sums.entry((process, name)).or_default();
        *sum = sum.wrapping_add(timestamp);
    }
    for ((process, name), sum) in sums {
        all[process.index()].timed.insert(hash((name, sum)));
    }
    Ok(all)
}
