//! Writes rocpd 3.0.5.

use std::collections::BTreeSet;
use std::path::Path;

use rusqlite::types::{ToSql, ToSqlOutput};
use rusqlite::{Connection, Statement, params};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::row_ids::{Members, RowIds};
use super::schema::{TABLES, suffix};
use super::{SNAPSHOT_KEY, TRACED_KEY, views};
use crate::rocm::*;

/// The rows that `rocpd_string` starts with; ids count from 1.
const STRINGS: [&str; 3] = ["", "KERNEL_DISPATCH", "SPM"];
pub(super) const EMPTY_STRING: i64 = 1;
const DISPATCH_STRING: i64 = 2;
const SPM_STRING: i64 = 3;

/// Fills the empty or missing file `path`. `folder` is where the database will lie: the paths of
/// code object snapshots are stored relative to it.
///
/// PC samples and kernel statistics are left out, since 3.0.5 has no table for them.
pub fn write(profile: &Profile, path: &Path, folder: &Path) -> Result<(), Problem> {
    if profile.processes.is_empty() {
        return Err(Problem::Invalid("the profile has no records".to_owned()));
    }
    let connection = Connection::open(std::path::absolute(path)?)?;
    // The caller discards the file on failure, so there is nothing for a journal to protect.
    connection.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN",
    )?;
    let members = Members::of(profile);
    let ids = RowIds::assign(profile, &members);
    let mut counter_values = Vec::new();
    let mut spm = Vec::new();
    for (process, members) in profile.processes.iter().zip(&members) {
        let writer = ProcessWriter::begin(&connection, profile, process, members, &ids)?;
        writer.agents()?;
        writer.code(folder)?;
        let mut strings = writer.launch_rows()?;
        writer.dispatches(&strings)?;
        writer.timeline(&mut strings)?;
        writer.counters()?;
        counter_values.push(writer.statement("pmc_event", "event_id pmc_id value")?);
        spm.push(SpmWriter::new(&writer)?);
    }
    for values in profile.counter_values() {
        let values = values?;
        let insert = &mut counter_values[profile[values.counter].process.index()];
        let (event, counter) = (
            ids.events[values.dispatch.index()],
            ids.counters[values.counter.index()],
        );
        for value in values.values {
            insert.execute(params![event, Bits(counter), value])?;
        }
    }
    for value in profile.spm_values() {
        let value = value?;
        spm[value.process.index()].add(profile, &ids, &value)?;
    }
    let guids: Vec<_> = profile
        .processes
        .iter()
        .map(|process| process.guid.as_str())
        .collect();
    for view in views::definitions(&guids) {
        connection.execute(&view, [])?;
    }
    Ok(connection.execute_batch("COMMIT")?)
}

/// An unsigned number, stored by its bits in SQLite's signed integer.
#[derive(Clone, Copy)]
pub(super) struct Bits(pub u64);

impl ToSql for Bits {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.0.cast_signed().into())
    }
}

/// The id of each row of `rocpd_string`.
pub(super) type Strings = FxHashMap<String, i64>;

pub(super) struct ProcessWriter<'a> {
    connection: &'a Connection,
    pub profile: &'a Profile,
    process: &'a Process,
    pub members: &'a Members,
    ids: &'a RowIds,
    node: u64,
}

/// rocprofv3's own description where the source had one, and otherwise the fields that views read.
fn details(original: &str, fallback: Value) -> Value {
    serde_json::from_str(original)
        .ok()
        .filter(Value::is_object)
        .unwrap_or(fallback)
}

impl<'a> ProcessWriter<'a> {
    /// Creates the process's tables, and the rows that all others refer to.
    fn begin(
        connection: &'a Connection,
        profile: &'a Profile,
        process: &'a Process,
        members: &'a Members,
        ids: &'a RowIds,
    ) -> Result<Self, Problem> {
        for table in &TABLES {
            connection.execute(&table.definition(&process.guid), [])?;
        }
        let machine = &process.machine;
        let hash = xxh3_64(machine.machine_id.as_bytes()) % i64::MAX as u64;
        let node = hash % u64::from(u32::MAX);
        let writer = Self {
            connection,
            profile,
            process,
            members,
            ids,
            node,
        };
        let mut insert = writer.statement("metadata", "tag value")?;
        for tag in [
            ["schema_version", "3.0.5"],
            ["schema_version_major", "3"],
            ["schema_version_minor", "0"],
            ["schema_version_patch", "5"],
            ["uuid", &suffix(&process.guid)],
            ["guid", &process.guid],
        ] {
            insert.execute(tag)?;
        }
        let columns =
            "id hash machine_id system_name hostname release version hardware_name domain_name";
        writer.statement("info_node", columns)?.execute(params![
            Bits(node),
            Bits(hash),
            machine.machine_id,
            machine.system_name,
            machine.hostname,
            machine.release,
            machine.version,
            machine.hardware_name,
            machine.domain_name,
        ])?;
        let (start, end) = (process.start.map(Bits), process.end.map(Bits));
        let (pid, parent) = (Bits(process.pid), process.parent_pid.map(Bits));
        writer
            .statement(
                "info_process",
                "nid pid id ppid init fini start end command",
            )?
            .execute(params![
                pid,
                parent,
                start,
                end,
                start,
                end,
                process.command
            ])?;
        Ok(writer)
    }

    /// Inserts into `columns`. Each takes a parameter, but for `nid` and `pid`, which are filled in.
    pub fn statement(&self, table: &str, columns: &str) -> rusqlite::Result<Statement<'a>> {
        let value = |column| match column {
            "nid" => self.node.to_string(),
            "pid" => self.process.pid.cast_signed().to_string(),
            _ => "?".to_owned(),
        };
        let names: Vec<_> = columns.split_whitespace().collect();
        let values: Vec<_> = names.iter().copied().map(value).collect();
        self.connection.prepare(&format!(
            "INSERT INTO `rocpd_{table}{}` (`{}`) VALUES ({})",
            suffix(&self.process.guid),
            names.join("`, `"),
            values.join(", ")
        ))
    }

    pub fn agent_id(&self, agent: AgentId) -> Bits {
        Bits(self.ids.agents[agent.index()])
    }

    fn agents(&self) -> Result<(), Problem> {
        let columns = "nid pid id type absolute_index logical_index type_index uuid name model_name \
                       vendor_name product_name user_name extdata";
        let mut insert = self.statement("info_agent", columns)?;
        for &position in &self.members.agents {
            let agent = &self.profile.agents[position];
            insert.execute(params![
                Bits(self.ids.agents[position]),
                match agent.kind {
                    AgentKind::Cpu => "CPU",
                    AgentKind::Gpu => "GPU",
                    AgentKind::Nic => "NIC",
                },
                Bits(agent.node),
                Bits(agent.logical_index),
                agent.type_index.map(Bits),
                agent.device_id.map(Bits),
                agent.name,
                agent.model_name,
                agent.vendor_name,
                agent.product_name,
                agent.product_name,
                details(&agent.details, json!({})).to_string(),
            ])?;
        }
        Ok(())
    }

    fn code(&self, folder: &Path) -> Result<(), Problem> {
        let columns = "nid pid id agent_id uri load_base load_size load_delta extdata";
        let mut insert = self.statement("info_code_object", columns)?;
        let folder = std::path::absolute(folder.join("."))?;
        for &position in &self.members.code_objects {
            let object = &self.profile.code_objects[position];
            let storage = if object.uri.starts_with("memory://") {
                2
            } else {
                1
            };
            let fallback =
                json!({"code_object_id": object.id, "uri": object.uri, "storage_type": storage});
            let mut details = details(&object.details, fallback);
            if let Some(snapshot) = &object.snapshot {
                let snapshot = std::path::absolute(snapshot)?;
                let snapshot = snapshot.strip_prefix(&folder).unwrap_or(&snapshot);
                details[SNAPSHOT_KEY] = snapshot.to_string_lossy().into();
            }
            insert.execute(params![
                Bits(self.ids.code_objects[position]),
                object.agent.map(|agent| self.agent_id(agent)),
                object.uri,
                Bits(object.load_base),
                Bits(object.load_size),
                Bits(object.load_delta),
                details.to_string(),
            ])?;
        }
        // A kernel must have a code object, and CSV names none.
        let last = self
            .members
            .code_objects
            .iter()
            .map(|&position| self.ids.code_objects[position])
            .max();
        let unknown = last.map_or(0, |last| last + 1);
        let kernels = || {
            self.members
                .kernels
                .iter()
                .map(|&position| (position, &self.profile.kernels[position]))
        };
        if kernels().any(|(_, kernel)| kernel.code_object.is_none()) {
            self.statement("info_code_object", "nid pid id")?
                .execute([Bits(unknown)])?;
        }
        let columns = "nid pid id code_object_id kernel_name display_name kernel_object \
                       kernarg_segment_size kernarg_segment_alignment group_segment_size \
                       private_segment_size sgpr_count arch_vgpr_count accum_vgpr_count extdata";
        let mut insert = self.statement("info_kernel_symbol", columns)?;
        for (position, kernel) in kernels() {
            let id = self.ids.kernels[position];
            let fallback = json!({
                "kernel_id": id,
                "formatted_kernel_name": kernel.name,
                "demangled_kernel_name": kernel.name,
            });
            insert.execute(params![
                Bits(id),
                Bits(
                    kernel
                        .code_object
                        .map_or(unknown, |object| self.ids.code_objects[object.index()])
                ),
                if kernel.symbol.is_empty() {
                    &kernel.name
                } else {
                    &kernel.symbol
                },
                kernel.name,
                kernel.descriptor.map(Bits),
                kernel.argument_size.map(Bits),
                kernel.argument_alignment.map(Bits),
                kernel.group_segment_size.map(Bits),
                kernel.private_segment_size.map(Bits),
                kernel.sgprs.map(Bits),
                kernel.vgprs.map(Bits),
                kernel.accumulation_vgprs.map(Bits),
                details(&kernel.details, fallback).to_string(),
            ])?;
        }
        Ok(())
    }

    /// The distinct values of one field of the process's launches.
    fn distinct<T: Ord>(&self, field: impl Fn(&'a Launch) -> T) -> BTreeSet<T> {
        self.members
            .launches
            .iter()
            .map(|&position| field(&self.profile.launches[position]))
            .collect()
    }

    /// Writes the threads, queues, streams and strings. AMD's views drop a dispatch that lacks one.
    /// Returns the strings' ids.
    fn launch_rows(&self) -> Result<Strings, Problem> {
        let mut threads = self.distinct(|launch| launch.thread);
        threads.extend(self.copies().map(|copy| copy.thread));
        threads.extend(self.markers().map(|marker| marker.thread));
        let mut streams = self.distinct(|launch| launch.stream);
        streams.extend(self.copies().map(|copy| copy.stream));
        let mut insert = self.statement("info_thread", "nid pid id tid ppid")?;
        for thread in threads {
            insert.execute(params![
                Bits(thread),
                Bits(thread),
                self.process.parent_pid.map(Bits)
            ])?;
        }
        for (table, title, ids) in [
            ("info_queue", "Queue", self.distinct(|launch| launch.queue)),
            ("info_stream", "Stream", streams),
        ] {
            let mut insert = self.statement(table, "nid pid id name")?;
            for id in ids {
                let name = if id == 0 {
                    format!("Default {title}")
                } else {
                    format!("{title} {id}")
                };
                insert.execute(params![Bits(id), name])?;
            }
        }
        let mut insert = self.statement("string", "string")?;
        let mut strings = FxHashMap::default();
        let regions = self
            .distinct(|launch| launch.region.as_deref())
            .into_iter()
            .flatten();
        for string in STRINGS.into_iter().chain(regions) {
            if !strings.contains_key(string) {
                strings.insert(string.to_owned(), insert.insert([string])?);
            }
        }
        Ok(strings)
    }

    fn dispatches(&self, strings: &Strings) -> Result<(), Problem> {
        let marks = [false, true].map(|traced| json!({TRACED_KEY: traced}).to_string());
        let mut insert_event = self.statement(
            "event",
            "id category_id stack_id parent_stack_id correlation_id",
        )?;
        let columns = "nid pid id tid agent_id kernel_id dispatch_id queue_id stream_id start end \
                       private_segment_size group_segment_size workgroup_size_x workgroup_size_y \
                       workgroup_size_z grid_size_x grid_size_y grid_size_z graph_exec_id \
                       graph_node_id region_name_id event_id extdata";
        let mut insert = self.statement("kernel_dispatch", columns)?;
        for &position in &self.members.dispatches {
            let dispatch = &self.profile.dispatches[position];
            let launch = &self.profile[dispatch.launch];
            let (event, correlation) = (self.ids.events[position], Bits(dispatch.correlation));
            let external = Bits(dispatch.external_correlation);
            insert_event.execute(params![
                event,
                DISPATCH_STRING,
                correlation,
                correlation,
                external
            ])?;
            let (workgroup, grid) = (launch.workgroup.map(Bits), launch.grid.map(Bits));
            insert.execute(params![
                Bits(self.ids.dispatches[position]),
                Bits(launch.thread),
                self.agent_id(launch.agent),
                Bits(self.ids.kernels[launch.kernel.index()]),
                Bits(dispatch.id),
                Bits(launch.queue),
                Bits(launch.stream),
                Bits(dispatch.start),
                Bits(dispatch.end),
                Bits(launch.private_segment_size),
                Bits(launch.group_segment_size),
                workgroup[0],
                workgroup[1],
                workgroup[2],
                grid[0],
                grid[1],
                grid[2],
                Bits(launch.graph_execution),
                Bits(launch.graph_node),
                launch
                    .region
                    .as_deref()
                    .map_or(EMPTY_STRING, |region| strings[region]),
                event,
                match dispatch.traced && self.members.counters.is_empty() {
                    true => "{}",
                    false => &marks[usize::from(dispatch.traced)],
                },
            ])?;
        }
        Ok(())
    }

    /// A base row for each counter, then one row for each agent, counter and location.
    fn counters(&self) -> Result<(), Problem> {
        let columns = "nid pid id agent_id target_arch name symbol description component value_type \
                       block expression is_constant is_derived spm_support xcc shader_engine \
                       shader_array wgp instance";
        let mut insert = self.statement("info_pmc", columns)?;
        let series = || {
            self.members
                .series
                .iter()
                .map(|&position| (position, &self.profile.series[position]))
        };
        let streamed: FxHashSet<_> = series().map(|(_, series)| series.counter).collect();
        let any_agent = self
            .members
            .launches
            .first()
            .map(|&position| self.profile.launches[position].agent);
        let mut add =
            |id: u64, counter_id: CounterId, agent: Option<AgentId>, location: Location| {
                let counter = &self.profile[counter_id];
                insert.execute(params![
                    Bits(id),
                    agent
                        .or(counter.agent)
                        .or(any_agent)
                        .map(|agent| self.agent_id(agent)),
                    "GPU",
                    counter.name,
                    counter.name,
                    counter.description,
                    "rocm",
                    "ABS",
                    counter.block,
                    counter.expression,
                    counter.is_constant,
                    counter.is_derived,
                    streamed.contains(&counter_id),
                    location.xcc,
                    location.shader_engine,
                    location.shader_array,
                    location.wgp,
                    location.instance,
                ])
            };
        for &position in &self.members.counters {
            add(
                self.ids.counters[position],
                CounterId::new(position),
                None,
                Location::default(),
            )?;
        }
        let mut written = FxHashSet::default();
        for (position, series) in series() {
            let id = self.ids.series[position];
            if written.insert(id) {
                add(id, series.counter, Some(series.agent), series.location)?;
            }
        }
        Ok(())
    }
}

/// Writes SPM values, with one track for each thread and one sample for each dispatch and time.
struct SpmWriter<'a> {
    insert_track: Statement<'a>,
    insert_sample: Statement<'a>,
    insert_value: Statement<'a>,
    tracks: FxHashMap<Option<u64>, i64>,
    /// The samples at `timestamp`. Values come in order of time, so earlier ones are done with.
    samples: FxHashMap<Option<DispatchId>, i64>,
    timestamp: u64,
}

impl<'a> SpmWriter<'a> {
    fn new(process: &ProcessWriter<'a>) -> Result<Self, Problem> {
        Ok(Self {
            insert_track: process.statement("track", "nid pid tid name_id")?,
            insert_sample: process.statement("sample", "track_id timestamp event_id")?,
            insert_value: process.statement("pmc_event", "event_id sample_id pmc_id value")?,
            tracks: FxHashMap::default(),
            samples: FxHashMap::default(),
            timestamp: 0,
        })
    }

    fn add(&mut self, profile: &Profile, ids: &RowIds, value: &SpmValue) -> Result<(), Problem> {
        if std::mem::replace(&mut self.timestamp, value.timestamp) != value.timestamp {
            self.samples.clear();
        }
        let event = value.dispatch.map(|dispatch| ids.events[dispatch.index()]);
        if !self.samples.contains_key(&value.dispatch) {
            let thread = value
                .dispatch
                .map(|dispatch| profile.launch_of(dispatch).thread);
            if !self.tracks.contains_key(&thread) {
                let track = self
                    .insert_track
                    .insert(params![thread.map(Bits), SPM_STRING])?;
                self.tracks.insert(thread, track);
            }
            let sample = self.insert_sample.insert(params![
                self.tracks[&thread],
                Bits(value.timestamp),
                event
            ])?;
            self.samples.insert(value.dispatch, sample);
        }
        let (sample, location) = (
            self.samples[&value.dispatch],
            Bits(ids.series[value.series.index()]),
        );
        self.insert_value
            .execute(params![event, sample, location, value.value])?;
        Ok(())
    }
}
