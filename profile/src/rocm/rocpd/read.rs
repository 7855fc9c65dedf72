//! Reads the processes, kernels and dispatches of a rocpd database.

use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, OpenFlags};
use rustc_hash::FxHashMap;

use super::tables::{Row, Tables};
use super::{SNAPSHOT_KEY, TRACED_KEY, read_measurements, read_timeline};
use crate::rocm::*;

/// The tables of records that a profile has no place for.
const UNREAD_TABLES: [&str; 3] = ["memory_allocate", "hip_event", "graph_launch"];

/// `folder` is where the paths of code object snapshots start.
pub(in crate::rocm) fn read(
    path: &Path,
    folder: &Path,
    builder: &mut Builder,
) -> Result<(), Problem> {
    // An absolute path, so that a name that starts with "file:" is not taken for a URI.
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    connection.execute_batch("PRAGMA trusted_schema = OFF; BEGIN")?;
    let suffixes: Vec<String> = connection
        .prepare(
            "SELECT substr(name, length('rocpd_metadata') + 1) FROM sqlite_schema \
             WHERE type = 'table' AND name GLOB 'rocpd_metadata*'",
        )?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    if suffixes.is_empty() {
        return Err(Problem::Unrecognized(
            "this SQLite database has no rocpd_metadata table; rocprof v1's and rocprof-compute's \
             databases are other formats",
        ));
    }
    for suffix in &suffixes {
        let tables = Tables {
            connection: &connection,
            suffix,
        };
        let process = builder.add_process(read_process(&tables)?);
        let mut reader = ProcessReader {
            tables,
            builder,
            process,
            dispatch_events: Vec::new(),
            threads: FxHashMap::default(),
            strings: FxHashMap::default(),
        };
        reader.names()?;
        reader.agents()?;
        reader.code_objects(folder)?;
        reader.kernels()?;
        let unmarked = reader.dispatches()?;
        reader.correlations()?;
        read_measurements::counters(&mut reader)?;
        if reader.builder.has_counter_values(process) {
            (unmarked.into_iter()).for_each(|id| reader.builder[id].traced = false);
        }
        read_measurements::pc_samples(&mut reader)?;
        read_timeline::read(&mut reader)?;
        for table in UNREAD_TABLES {
            reader
                .builder
                .count_unread(table, reader.tables.count(table)?);
        }
    }
    Ok(())
}

fn read_process(tables: &Tables) -> Result<Process, Problem> {
    let mut tags = FxHashMap::default();
    tables.scan("metadata", "tag value", |row| {
        tags.insert(row.text("tag"), row.text("value"));
        Ok(())
    })?;
    if let Some(version) = tags
        .get("schema_version")
        .or(tags.get("schema_version_major"))
        && version.split('.').next() != Some("3")
    {
        return Err(Problem::Version(version.clone()));
    }
    let mut process = Process {
        guid: (tags.remove("guid"))
            .unwrap_or_else(|| tables.suffix.trim_start_matches('_').replace('_', "-")),
        ..Process::default()
    };
    let columns = "machine_id system_name hostname release version hardware_name domain_name";
    tables.scan("info_node", columns, |row| {
        process.machine = Machine {
            machine_id: row.text("machine_id"),
            system_name: row.text("system_name"),
            hostname: row.text("hostname"),
            release: row.text("release"),
            version: row.text("version"),
            hardware_name: row.text("hardware_name"),
            domain_name: row.text("domain_name"),
        };
        Ok(())
    })?;
    tables.scan(
        "info_process",
        "pid ppid init fini start end command",
        |row| {
            process.pid = row.or_zero("pid")?;
            process.parent_pid = row.optional("ppid")?;
            process.start = row.optional("init")?.or(row.optional("start")?);
            process.end = row.optional("fini")?.or(row.optional("end")?);
            process.command = row.text("command");
            Ok(())
        },
    )?;
    Ok(process)
}

pub(super) struct ProcessReader<'a> {
    pub tables: Tables<'a>,
    pub builder: &'a mut Builder,
    pub process: ProcessId,
    /// Sorted by event id.
    pub dispatch_events: Vec<(u64, DispatchId)>,
    /// The system's id for each row of `rocpd_info_thread`.
    pub threads: FxHashMap<u64, u64>,
    /// Those that are not empty.
    pub strings: FxHashMap<u64, Arc<str>>,
}

pub(super) fn dispatch_of_event(
    dispatch_events: &[(u64, DispatchId)],
    event: u64,
) -> Option<DispatchId> {
    // Where only kernels were traced the ids are consecutive, which saves the search.
    let guess = event.wrapping_sub(dispatch_events.first()?.0) as usize;
    let position = match dispatch_events.get(guess) {
        Some(&(found, _)) if found == event => guess,
        _ => dispatch_events
            .binary_search_by_key(&event, |&(event, _)| event)
            .ok()?,
    };
    Some(dispatch_events[position].1)
}

fn details(row: &Row) -> String {
    match row.json("extdata") {
        serde_json::Value::Object(fields) if !fields.is_empty() => row.text("extdata"),
        _ => String::new(),
    }
}

impl ProcessReader<'_> {
    fn agents(&mut self) -> Result<(), Problem> {
        let columns = "id type absolute_index logical_index type_index uuid name model_name \
                       vendor_name product_name extdata";
        self.tables.scan("info_agent", columns, |row| {
            let id = row.required("id")?;
            let agent = self.builder.agent(self.process, id);
            self.builder[agent] = Agent {
                process: self.process,
                kind: match row.bytes("type") {
                    b"CPU" => AgentKind::Cpu,
                    b"NIC" => AgentKind::Nic,
                    _ => AgentKind::Gpu,
                },
                node: row.optional("absolute_index")?.unwrap_or(id),
                logical_index: row.optional("logical_index")?.unwrap_or(id),
                type_index: row.optional("type_index")?,
                device_id: row.optional("uuid").unwrap_or(None),
                name: row.text("name"),
                model_name: row.text("model_name"),
                vendor_name: row.text("vendor_name"),
                product_name: row.text("product_name"),
                details: details(row),
            };
            Ok(())
        })
    }

    fn code_objects(&mut self, folder: &Path) -> Result<(), Problem> {
        let columns = "id agent_id uri load_base load_size load_delta extdata";
        self.tables.scan("info_code_object", columns, |row| {
            let id = row.required("id")?;
            let object = self.builder.code_object(self.process, id);
            self.builder[object] = CodeObject {
                process: self.process,
                id,
                agent: row
                    .optional("agent_id")?
                    .map(|id| self.builder.agent(self.process, id)),
                uri: row.text("uri"),
                load_base: row.or_zero("load_base")?,
                load_size: row.or_zero("load_size")?,
                load_delta: row.or_zero("load_delta")?,
                snapshot: row.json("extdata")[SNAPSHOT_KEY]
                    .as_str()
                    .map(|path| folder.join(path)),
                details: details(row),
            };
            Ok(())
        })
    }

    fn kernels(&mut self) -> Result<(), Problem> {
        let columns = "id code_object_id kernel_name display_name kernel_object \
                       kernarg_segment_size kernarg_segment_alignment group_segment_size \
                       private_segment_size sgpr_count arch_vgpr_count accum_vgpr_count extdata";
        self.tables.scan("info_kernel_symbol", columns, |row| {
            let id = row.required("id")?;
            let kernel = self.builder.kernel(self.process, id);
            self.builder[kernel] = Kernel {
                process: self.process,
                id,
                code_object: row
                    .optional("code_object_id")?
                    .map(|id| self.builder.code_object(self.process, id)),
                symbol: row.text("kernel_name"),
                name: row.text("display_name"),
                descriptor: row.optional("kernel_object")?,
                entry: row.json("extdata")["kernel_address"]["handle"].as_u64(),
                argument_size: row.optional("kernarg_segment_size")?,
                argument_alignment: row.optional("kernarg_segment_alignment")?,
                group_segment_size: row.optional("group_segment_size")?,
                private_segment_size: row.optional("private_segment_size")?,
                sgprs: row.optional("sgpr_count")?,
                vgprs: row.optional("arch_vgpr_count")?,
                accumulation_vgprs: row.optional("accum_vgpr_count")?,
                details: details(row),
            };
            Ok(())
        })
    }

    fn names(&mut self) -> Result<(), Problem> {
        self.tables.scan("info_thread", "id tid", |row| {
            self.threads
                .insert(row.required("id")?, row.or_zero("tid")?);
            Ok(())
        })?;
        self.tables.scan("string", "id string", |row| {
            if !row.bytes("string").is_empty() {
                self.strings
                    .insert(row.required("id")?, row.text("string").into());
            }
            Ok(())
        })
    }

    /// Returns those that don't say whether they are from a trace.
    fn dispatches(&mut self) -> Result<Vec<DispatchId>, Problem> {
        let (threads, strings, mut unmarked) = (&self.threads, &self.strings, Vec::new());
        let columns = "tid agent_id kernel_id dispatch_id queue_id stream_id start end \
                       private_segment_size group_segment_size workgroup_size_x workgroup_size_y \
                       workgroup_size_z grid_size_x grid_size_y grid_size_z graph_exec_id \
                       graph_node_id region_name_id event_id extdata";
        self.tables.scan("kernel_dispatch", columns, |row| {
            let size =
                |x, y, z| Ok::<_, Problem>([row.or_zero(x)?, row.or_zero(y)?, row.or_zero(z)?]);
            let thread = row.or_zero("tid")?;
            let launch = Launch {
                process: self.process,
                agent: self.builder.agent(self.process, row.required("agent_id")?),
                kernel: self
                    .builder
                    .kernel(self.process, row.required("kernel_id")?),
                queue: row.or_zero("queue_id")?,
                stream: row.or_zero("stream_id")?,
                thread: threads.get(&thread).copied().unwrap_or(thread),
                private_segment_size: row.or_zero("private_segment_size")?,
                group_segment_size: row.or_zero("group_segment_size")?,
                workgroup: size("workgroup_size_x", "workgroup_size_y", "workgroup_size_z")?,
                grid: size("grid_size_x", "grid_size_y", "grid_size_z")?,
                graph_execution: row.or_zero("graph_exec_id")?,
                graph_node: row.or_zero("graph_node_id")?,
                region: row
                    .optional("region_name_id")?
                    .and_then(|id| strings.get(&id).cloned()),
            };
            let traced = match row.bytes("extdata") {
                b"" | b"{}" => None,
                _ => row.json("extdata")[TRACED_KEY].as_bool(),
            };
            let dispatch = Dispatch {
                id: row.required("dispatch_id")?,
                start: row.required("start")?,
                end: row.required("end")?,
                launch: self.builder.launch(launch),
                traced: traced.unwrap_or(true),
                ..Dispatch::default()
            };
            let dispatch = self.builder.add_dispatch(dispatch);
            unmarked.extend(traced.is_none().then_some(dispatch));
            self.dispatch_events
                .extend(row.optional("event_id")?.map(|event| (event, dispatch)));
            Ok(())
        })?;
        self.dispatch_events.sort_unstable();
        Ok(unmarked)
    }

    /// An event's `stack_id` is what the other formats call the correlation id.
    fn correlations(&mut self) -> Result<(), Problem> {
        self.tables
            .scan("event", "id stack_id correlation_id", |row| {
                if let Some(dispatch) =
                    dispatch_of_event(&self.dispatch_events, row.required("id")?)
                {
                    self.builder[dispatch].correlation = row.or_zero("stack_id")?;
                    self.builder[dispatch].external_correlation = row.or_zero("correlation_id")?;
                }
                Ok(())
            })
    }
}
