//! Fills a [`Profile`] from records that may name a thing before they describe it.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::model::*;
use super::{Problem, location};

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
    /// By kernel, dispatch id and [`Dispatch::traced`].
    dispatches: FxHashMap<(KernelId, u64, bool), (DispatchId, Record)>,
    unread_column_names: FxHashSet<String>,
    with_counters: FxHashSet<ProcessId>,
    /// The processes in which a trace record and another told of the same dispatch.
    with_shared_dispatches: FxHashSet<ProcessId>,
}

/// What tells of a dispatch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Record {
    /// An entry in a list of dispatches.
    Own,
    /// A counter's or an SPM value's, of which a dispatch has many.
    Value,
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

    pub(super) fn alias_agent(&mut self, process: ProcessId, id: u64, agent: AgentId) {
        self.agents.insert((process, id), agent.index());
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

    /// Adds a dispatch that several records may describe. Two records of its own with one id are
    /// both kept: that is a fault of the trace, which the report shows.
    pub(super) fn merge_dispatch(&mut self, dispatch: Dispatch, record: Record) -> DispatchId {
        let Launch {
            kernel, process, ..
        } = self.profile[dispatch.launch];
        let key = |traced| (kernel, dispatch.id, traced);
        let find = |traced| {
            let found = self.dispatches.get(&key(traced)).copied();
            found.filter(|&(_, known)| known == Record::Value || record == Record::Value)
        };
        // Two runs may write to files of one name, and give their dispatches the same ids.
        let is_same_run = |&(known, _): &(DispatchId, Record)| {
            let known = &self.profile[known];
            let overlaps = known.start.max(dispatch.start) <= known.end.min(dispatch.end);
            overlaps || known.start == dispatch.start || !known.is_timed() || !dispatch.is_timed()
        };
        let (alike, unlike) = (
            find(dispatch.traced),
            find(!dispatch.traced).filter(is_same_run),
        );
        let Some((known, _)) = alike.or(unlike) else {
            let added = self.add_dispatch(dispatch);
            self.dispatches
                .insert(key(dispatch.traced), (added, record));
            return added;
        };
        if alike.is_none() {
            self.with_shared_dispatches.insert(process);
        }
        let earlier = &mut self.profile[known];
        let dispatch = Dispatch {
            has_counters: earlier.has_counters,
            ..dispatch
        };
        if record == Record::Own {
            *earlier = dispatch;
            self.dispatches
                .insert(key(dispatch.traced), (known, record));
            if alike.is_none() {
                self.dispatches
                    .insert(key(!dispatch.traced), (known, record));
            }
        } else if !earlier.traced && !earlier.is_timed() {
            *earlier = dispatch;
        }
        known
    }

    pub(super) fn add_counter_value(
        &mut self,
        dispatch: DispatchId,
        counter: CounterId,
        replay_pass: u64,
        value: f64,
    ) -> Result<(), Problem> {
        if !std::mem::replace(&mut self.profile[dispatch].has_counters, true) {
            self.with_counters.insert(self.profile[counter].process);
        }
        (self.profile.measurements).add_counter(dispatch, counter, replay_pass, value)
    }

    pub(super) fn has_counter_values(&self, process: ProcessId) -> bool {
        self.with_counters.contains(&process)
    }

    /// Formats differ in whether they list a mark that lasts no time, or the call that asks for a
    /// thread's id, so neither counts.
    pub(super) fn add_marker(&mut self, marker: Marker) {
        if marker.start < marker.end && !["", "roctxGetThreadId"].contains(&marker.name.as_str()) {
            self.profile.markers.push(marker);
        } else {
            self.count_unread("marker_api", 1);
        }
    }

    pub(super) fn count_unread(&mut self, kind: &str, count: u64) {
        if count > 0 {
            *self.profile.unread.entry(kind.to_owned()).or_default() += count;
        }
    }

    pub(super) fn note_unread_column(&mut self, name: String) {
        if self.unread_column_names.insert(name.clone()) {
            self.profile.unread_columns.push(name);
        }
    }

    pub fn finish(self) -> Profile {
        let mut profile = self.profile;
        profile.measurements.finish();
        let slowed = self
            .with_counters
            .intersection(&self.with_shared_dispatches);
        settle_traces(&mut profile, &slowed.copied().collect());
        profile.drop_unused_launches();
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
        location::unpack_shader_engines(&mut profile);
        assign_guids(&mut profile);
        profile
    }
}

/// A database doesn't say whether a run was asked for a trace. So that every format gives the same,
/// a trace is none if its run also collected counters, or took no times.
fn settle_traces(profile: &mut Profile, slowed: &FxHashSet<ProcessId>) {
    let mut has_trace = vec![false; profile.processes.len()];
    for dispatch in profile
        .dispatches
        .iter()
        .filter(|it| it.traced && it.is_timed())
    {
        let process = profile[dispatch.launch].process;
        has_trace[process.index()] = !slowed.contains(&process);
    }
    for dispatch in &mut profile.dispatches {
        dispatch.traced &= has_trace[profile.launches[dispatch.launch.index()].process.index()];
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
