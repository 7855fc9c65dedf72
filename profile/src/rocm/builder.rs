//! Fills a [`Profile`] from records that may name a thing before they describe it.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::model::*;

/// Each lookup makes a blank entry the first time that it sees a key.
#[derive(Default)]
pub struct Builder {
    profile: Profile,
    agents: FxHashMap<(ProcessId, u64), usize>,
    code_objects: FxHashMap<(ProcessId, u64), usize>,
    kernels: FxHashMap<(ProcessId, u64, String), usize>,
    counters: FxHashMap<(ProcessId, u64, String), usize>,
    series: FxHashMap<Series, usize>,
    launches: FxHashMap<Launch, usize>,
    instructions: FxHashMap<Instruction, usize>,
    dispatches: FxHashMap<(KernelId, u64), DispatchId>,
}

impl Deref for Builder {
    type Target = Profile;

    fn deref(&self) -> &Profile {
        &self.profile
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut Profile {
        &mut self.profile
    }
}

fn intern<K: Eq + Hash, T>(
    positions: &mut FxHashMap<K, usize>,
    table: &mut Vec<T>,
    key: K,
    make: impl FnOnce(&K) -> T,
) -> usize {
    *positions.entry(key).or_insert_with_key(|key| {
        table.push(make(key));
        table.len() - 1
    })
}

impl Builder {
    pub fn add_process(&mut self, process: Process) -> ProcessId {
        self.profile.processes.push(process);
        ProcessId::new(self.profile.processes.len() - 1)
    }

    pub fn agent(&mut self, process: ProcessId, id: u64) -> AgentId {
        let table = &mut self.profile.agents;
        AgentId::new(intern(&mut self.agents, table, (process, id), |_| Agent {
            process,
            node: id,
            logical_index: id,
            ..Agent::default()
        }))
    }

    pub fn code_object(&mut self, process: ProcessId, id: u64) -> CodeObjectId {
        let table = &mut self.profile.code_objects;
        CodeObjectId::new(intern(&mut self.code_objects, table, (process, id), |_| {
            CodeObject {
                process,
                id,
                ..CodeObject::default()
            }
        }))
    }

    pub fn kernel(&mut self, process: ProcessId, id: u64) -> KernelId {
        self.named_kernel(process, id, "")
    }

    /// For CSV, where ids may be missing, or repeat if files were joined.
    pub(super) fn named_kernel(&mut self, process: ProcessId, id: u64, name: &str) -> KernelId {
        let (table, key) = (&mut self.profile.kernels, (process, id, name.to_owned()));
        KernelId::new(intern(&mut self.kernels, table, key, |_| Kernel {
            process,
            id,
            name: name.to_owned(),
            ..Kernel::default()
        }))
    }

    /// A format gives either an id, with an empty name, or a name, with id 0.
    pub(super) fn counter(&mut self, process: ProcessId, id: u64, name: &str) -> CounterId {
        let (table, key) = (&mut self.profile.counters, (process, id, name.to_owned()));
        CounterId::new(intern(&mut self.counters, table, key, |_| Counter {
            process,
            id,
            name: name.to_owned(),
            ..Counter::default()
        }))
    }

    pub(super) fn series(&mut self, series: Series) -> SeriesId {
        let table = &mut self.profile.series;
        SeriesId::new(intern(&mut self.series, table, series, |_| series))
    }

    pub fn launch(&mut self, launch: Launch) -> LaunchId {
        let table = &mut self.profile.launches;
        LaunchId::new(intern(&mut self.launches, table, launch, Launch::clone))
    }

    pub(super) fn instruction(&mut self, found: Instruction) -> InstructionId {
        let table = &mut self.profile.instructions;
        InstructionId::new(intern(
            &mut self.instructions,
            table,
            found,
            Instruction::clone,
        ))
    }

    pub fn add_dispatch(&mut self, dispatch: Dispatch) -> DispatchId {
        self.profile.dispatches.push(dispatch);
        DispatchId::new(self.profile.dispatches.len() - 1)
    }

    /// Adds a dispatch that a counter record and a trace record may both describe. Two trace
    /// records with one id are both kept: that is a fault of the trace, which the report shows.
    pub(super) fn merge_dispatch(&mut self, dispatch: Dispatch) -> DispatchId {
        let key = (self.profile[dispatch.launch].kernel, dispatch.id);
        if let Some(&known) = self.dispatches.get(&key) {
            let earlier = &mut self.profile[known];
            if !earlier.traced && (dispatch.traced || !earlier.is_timed()) {
                *earlier = dispatch;
                return known;
            }
            if !dispatch.traced {
                return known;
            }
        }
        let added = self.add_dispatch(dispatch);
        self.dispatches.insert(key, added);
        added
    }

    pub(super) fn count_unread(&mut self, kind: &str, count: u64) {
        if count > 0 {
            *self.profile.unread.entry(kind.to_owned()).or_default() += count;
        }
    }

    pub fn finish(self) -> Profile {
        let mut profile = self.profile;
        profile.measurements.finish();
        for kernel in profile
            .kernels
            .iter_mut()
            .filter(|kernel| kernel.name.is_empty())
        {
            kernel.name = match kernel.symbol.strip_suffix(".kd").unwrap_or(&kernel.symbol) {
                "" => format!("unknown kernel {}", kernel.id),
                symbol => symbol.to_owned(),
            };
        }
        for counter in profile
            .counters
            .iter_mut()
            .filter(|counter| counter.name.is_empty())
        {
            counter.name = format!("unknown counter {}", counter.id);
        }
        assign_guids(&mut profile);
        profile
    }
}

/// A guid becomes part of table names, so one that is missing, odd or repeated is replaced. The new
/// one comes from the content, so that the same input gives the same output.
fn assign_guids(profile: &mut Profile) {
    let mut last_times = vec![0; profile.processes.len()];
    for dispatch in &profile.dispatches {
        last_times[profile[dispatch.launch].process.index()] = dispatch.end;
    }
    let mut taken = FxHashSet::default();
    for (position, process) in profile.processes.iter_mut().enumerate() {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
        while !(1..=64).contains(&process.guid.len())
            || !process.guid.chars().all(is_plain)
            || !taken.insert(process.guid.to_ascii_lowercase())
        {
            let content = format!(
                "{position} {} {} {} {} {}",
                process.guid,
                process.machine.machine_id,
                process.pid,
                process.start.unwrap_or(0),
                last_times[position]
            );
            let hex = format!("{:032x}", xxh3_128(content.as_bytes()));
            let groups = [
                &hex[..8],
                &hex[8..12],
                &hex[13..16],
                &hex[17..20],
                &hex[20..],
            ];
            let [first, second, third, fourth, last] = groups;
            process.guid = format!("{first}-{second}-7{third}-8{fourth}-{last}");
        }
    }
}
