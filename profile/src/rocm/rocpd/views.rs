//! The views that AMD's tools and users' queries expect, with the same names and columns.

use super::schema::{TABLES, referenced_table, suffix};

/// SQLite allows 500 terms in a compound SELECT.
const TERMS_PER_UNION: usize = 400;

/// A query that starts at one table and follows foreign keys. Ids are unique only within a guid,
/// so every join compares both.
struct View {
    name: &'static str,
    columns: Vec<String>,
    source: String,
}

/// A table's alias is the name of the key that leads to it, less its `_id`; the first is `this`.
fn alias(key: &str) -> &str {
    match key {
        "nid" => "node",
        "pid" => "process",
        "tid" => "thread",
        _ => key.trim_end_matches("_id"),
    }
}

impl View {
    fn of(name: &'static str, table: &str) -> Self {
        Self {
            name,
            columns: Vec::new(),
            source: format!("rocpd_{table} AS this"),
        }
    }

    /// Follows keys of the table `from`. A `?` after a key keeps the rows where it leads nowhere.
    fn follow(mut self, from: &str, keys: &str) -> Self {
        for key in keys.split_whitespace() {
            let kind = if key.ends_with('?') {
                "LEFT JOIN"
            } else {
                "JOIN"
            };
            let key = key.trim_end_matches('?');
            let (table, alias) = (referenced_table(key), alias(key));
            self.source += &format!(
                "\n{kind} rocpd_{table} AS {alias} ON {alias}.id = {from}.{key} AND {alias}.guid = this.guid"
            );
        }
        self
    }

    fn with_event(self) -> Self {
        self.follow("this", "event_id")
            .follow("event", "category_id?")
    }

    fn with_dispatch(self) -> Self {
        self.then(
            "JOIN rocpd_kernel_dispatch AS dispatch \
             ON dispatch.event_id = this.event_id AND dispatch.guid = this.guid",
        )
    }

    fn then(mut self, clause: &str) -> Self {
        self.source += &format!("\n{clause}");
        self
    }

    /// Adds columns of one table. Each is a name, or `new:old`.
    fn take(mut self, table: &str, names: &str) -> Self {
        for name in names.split_whitespace() {
            let (new, old) = name.split_once(':').unwrap_or((name, name));
            self.columns.push(format!("{table}.`{old}` AS `{new}`"));
        }
        self
    }

    fn compute(mut self, name: &str, expression: &str) -> Self {
        self.columns.push(format!("{expression} AS `{name}`"));
        self
    }

    /// Adds fields of the first table's `extdata`. Each is a name, or `new:path`.
    fn extract(self, names: &str) -> Self {
        names.split_whitespace().fold(self, |view, name| {
            let (new, path) = name.split_once(':').unwrap_or((name, name));
            view.compute(new, &format!("json_extract(this.extdata, '$.{path}')"))
        })
    }

    fn category(self) -> Self {
        self.take("category", "category:string")
    }

    fn owner(self) -> Self {
        self.take("process", "pid").take("thread", "tid")
    }

    fn duration(self, table: &str) -> Self {
        self.compute("duration", &format!("{table}.`end` - {table}.start"))
    }

    fn span(self) -> Self {
        self.take("this", "start end").duration("this")
    }

    fn stack(self) -> Self {
        self.take("event", "stack_id parent_stack_id corr_id:correlation_id")
    }

    fn agent(self, table: &str) -> Self {
        let names = format!(
            "{table}_abs_index:absolute_index {table}_log_index:logical_index \
             {table}_type_index:type_index {table}_type:type"
        );
        self.take(table, &names)
    }

    fn machine(self, process: &str) -> Self {
        let names =
            "nid:id machine_id system_name hostname system_release:release system_version:version";
        self.take("node", names).take(process, "guid ppid pid")
    }

    fn size(self, name: &str) -> Self {
        let axes = ["x", "y", "z"].map(|axis| format!("{name}_{axis}"));
        let product = format!("dispatch.{}", axes.join(" * dispatch."));
        self.take("dispatch", &axes.join(" "))
            .compute(name, &product)
    }

    fn definition(&self) -> String {
        format!(
            "CREATE VIEW `{}` AS SELECT\n    {}\nFROM {}",
            self.name,
            self.columns.join(",\n    "),
            self.source
        )
    }
}

#[rustfmt::skip]
fn description_views() -> [View; 5] {
    [
        View::of("code_objects", "info_code_object").follow("this", "agent_id pid")
            .take("this", "id guid nid").take("process", "pid")
            .take("agent", "agent_abs_index:absolute_index")
            .take("this", "uri load_base load_size load_delta storage_type_str:storage_type")
            .extract("code_object_size:size storage_type memory_base memory_size"),
        View::of("kernel_symbols", "info_kernel_symbol").follow("this", "pid")
            .take("this", "id guid nid").take("process", "pid")
            .take("this", "code_object_id kernel_name display_name kernel_object
                kernarg_segment_size kernarg_segment_alignment group_segment_size
                private_segment_size sgpr_count arch_vgpr_count accum_vgpr_count")
            .extract("kernel_symbol_size:size kernel_id kernel_code_entry_byte_offset
                formatted_kernel_name demangled_kernel_name truncated_kernel_name
                kernel_address:kernel_address.handle"),
        View::of("processes", "info_process").follow("this", "nid")
            .machine("this").take("this", "init start end fini command"),
        View::of("threads", "info_thread").follow("this", "pid nid")
            .machine("process").take("this", "tid start end name"),
        View::of("pmc_info", "info_pmc").follow("this", "agent_id pid")
            .take("this", "id guid nid").take("process", "pid")
            .take("agent", "agent_abs_index:absolute_index")
            .take("this", "is_constant is_derived name description block expression"),
    ]
}

#[rustfmt::skip]
fn host_views() -> [View; 6] {
    let event = |view: View| {
        view.take("this", "event_id").stack().take("event", "extdata call_stack line_info")
    };
    let sample = |name| {
        View::of(name, "sample").follow("this", "track_id").follow("track", "pid tid name_id?")
            .with_event().take("this", "id guid").category().take("name", "name:string")
            .take("track", "nid").owner()
    };
    [
        event(View::of("regions", "region").with_event().follow("this", "name_id pid tid")
            .take("this", "id guid").category().take("name", "name:string").take("this", "nid")
            .owner().span()),
        View::of("region_args", "region").follow("this", "pid")
            .then("JOIN rocpd_arg AS arg ON arg.event_id = this.event_id AND arg.guid = this.guid")
            .take("this", "id guid nid").take("process", "pid").take("arg", "type name value"),
        event(sample("samples").take("this", "timestamp")),
        event(sample("sample_regions").take("this", "start:timestamp end:timestamp")
            .compute("duration", "0")),
        View::of("events_args", "arg").with_event()
            .take("this", "event_id").category()
            .take("event", "stack_id parent_stack_id correlation_id")
            .take("this", "arg_position:position arg_type:type arg_name:name arg_value:value")
            .take("event", "call_stack line_info").take("this", "extdata"),
        View::of("stream_args", "arg")
            .then("JOIN rocpd_info_stream AS stream \
                ON stream.id = json_extract(this.extdata, '$.stream_id') AND stream.guid = this.guid")
            .follow("stream", "pid").then("WHERE this.name = 'stream'")
            .take("this", "argument_id:id event_id arg_position:position arg_type:type arg_value:value")
            .take("stream", "stream_id:id nid").take("process", "pid")
            .take("stream", "stream_name:name extdata"),
    ]
}

#[rustfmt::skip]
fn device_views() -> [View; 6] {
    let activity = |name, table, keys| {
        View::of(name, table).with_event().follow("this", "pid tid").follow("this", keys)
            .take("this", "id guid")
    };
    let timed = |view: View| view.category().take("this", "nid").owner().span();
    [
        activity("kernels", "kernel_dispatch", "agent_id region_name_id kernel_id queue_id stream_id?")
            .take("thread", "tid").category().take("region_name", "region:string")
            .take("kernel", "name:display_name").take("this", "nid").take("process", "pid")
            .agent("agent").take("kernel", "code_object_id")
            .take("this", "kernel_id dispatch_id stream_id queue_id graph_exec_id graph_node_id")
            .take("queue", "queue:name").take("stream", "stream:name").span()
            .take("this", "grid_x:grid_size_x grid_y:grid_size_y grid_z:grid_size_z
                workgroup_x:workgroup_size_x workgroup_y:workgroup_size_y
                workgroup_z:workgroup_size_z lds_size:group_segment_size
                scratch_size:private_segment_size")
            .take("kernel", "vgpr_count:arch_vgpr_count accum_vgpr_count sgpr_count
                static_lds_size:group_segment_size static_scratch_size:private_segment_size")
            .take("this", "event_id").stack(),
        timed(activity("memory_copies", "memory_copy",
                "name_id region_name_id? dst_agent_id src_agent_id queue_id? stream_id?"))
            .take("name", "name:string").take("region_name", "region_name:string")
            .take("this", "stream_id queue_id graph_exec_id graph_node_id")
            .take("stream", "stream_name:name").take("queue", "queue_name:name").take("this", "size")
            .take("dst_agent", "dst_device:name").agent("dst_agent").take("this", "dst_address")
            .take("src_agent", "src_device:name").agent("src_agent").take("this", "src_address")
            .stack(),
        timed(activity("memory_allocations", "memory_allocate", "agent_id? queue_id? stream_id?"))
            .take("this", "type level").take("agent", "agent_name:name").agent("agent")
            .take("this", "address size queue_id").take("queue", "queue_name:name")
            .take("this", "stream_id").take("stream", "stream_name:name").stack(),
        activity("scratch_memory", "memory_allocate", "agent_id?")
            .then("WHERE this.level = 'SCRATCH' ORDER BY this.start")
            .take("this", "nid").take("process", "pid").take("this", "operation:type")
            .take("agent", "agent_name:name").agent("agent").take("this", "queue_id")
            .take("thread", "tid").extract("alloc_flags:flags").span().take("this", "size address")
            .take("event", "correlation_id").stack().category()
            .take("event", "event_extdata:extdata"),
        timed(activity("hip_events", "hip_event", "name_id agent_id? queue_id? stream_id?"))
            .take("name", "name:string").take("this", "stream_id queue_id")
            .take("stream", "stream_name:name").take("queue", "queue_name:name")
            .take("agent", "device:name").agent("agent")
            .take("this", "hip_event_handle source_queue_id").stack(),
        activity("graph_launches", "graph_launch", "agent_id? queue_id?")
            .take("this", "nid").owner().take("this", "agent_id").agent("agent")
            .take("this", "queue_id").take("queue", "queue:name").compute("name", "'Graph Execution'")
            .span().take("this", "graph_exec_id kernel_dispatch_count event_id").stack(),
    ]
}

#[rustfmt::skip]
fn counter_views() -> [View; 3] {
    let values = |name| {
        View::of(name, "pmc_event").follow("this", "pmc_id").with_event().with_dispatch()
            .follow("dispatch", "kernel_id pid")
    };
    let before_value = |view: View| {
        view.follow("dispatch", "agent_id tid region_name_id?")
            .take("this", "guid").take("dispatch", "dispatch_id kernel_id event_id")
            .take("event", "correlation_id stack_id parent_stack_id").owner()
            .take("dispatch", "agent_id").agent("agent").take("dispatch", "queue_id")
            .size("grid_size").take("kernel", "kernel_name:display_name")
            .take("region_name", "kernel_region:string").size("workgroup_size")
            .take("dispatch", "lds_block_size:group_segment_size scratch_size:private_segment_size")
            .take("kernel", "vgpr_count:arch_vgpr_count accum_vgpr_count sgpr_count")
            .take("pmc", "counter_name:name counter_symbol:symbol component description block
                expression value_type counter_id:id")
    };
    let last = |view: View| {
        view.category().take("dispatch", "nid").take("event", "extdata").take("kernel", "code_object_id")
    };
    [
        values("pmc_events").take("this", "id guid pmc_id event_id").category()
            .take("kernel", "name:display_name").take("dispatch", "nid").take("process", "pid")
            .take("dispatch", "dispatch_id start end").duration("dispatch")
            .take("pmc", "counter_name:name").take("this", "counter_value:value"),
        last(before_value(values("counters_collection").compute("id", "min(this.id)"))
            .then("WHERE this.sample_id IS NULL \
                GROUP BY this.guid, dispatch.dispatch_id, pmc.name, dispatch.agent_id")
            .compute("value", "sum(this.value)").take("dispatch", "start end")
            .take("pmc", "is_constant is_derived").duration("dispatch")),
        last(before_value(values("spm_counters").follow("this", "sample_id").take("this", "id"))
            .take("pmc", "xcc shader_engine shader_array wgp instance").take("this", "value")
            .take("sample", "timestamp").take("pmc", "is_constant is_derived")),
    ]
}

/// Times by name, in microseconds, over the rows of `views`.
fn ranking(name: &str, views: &[&str]) -> String {
    let terms: Vec<_> = views
        .iter()
        .map(|view| format!("SELECT name, duration FROM {view}"))
        .collect();
    format!(
        "CREATE VIEW `{name}` AS SELECT name, count(*) AS total_calls, \
         sum(duration) / 1000.0 AS total_duration, sum(duration) / count(*) / 1000.0 AS average, \
         sum(duration) * 100.0 / nullif(sum(sum(duration)) OVER (), 0) AS percentage\n\
         FROM ({}) GROUP BY name ORDER BY total_duration DESC",
        terms.join(" UNION ALL ")
    )
}

const REGIONS_AND_SAMPLES: &str = "CREATE VIEW regions_and_samples AS SELECT * FROM regions UNION ALL SELECT * FROM sample_regions";

const BUSY: &str = "CREATE VIEW busy AS WITH work AS (
    SELECT guid, agent_id, start, `end` FROM rocpd_kernel_dispatch
    UNION ALL SELECT guid, dst_agent_id, start, `end` FROM rocpd_memory_copy
), wall AS (SELECT max(`end`) - min(start) AS time FROM work)
SELECT agent_id, agent.type AS type, sum(`end` - start) AS GpuTime, wall.time AS WallTime,
    sum(`end` - start) * 1.0 / nullif(wall.time, 0) AS Busy
FROM work, wall JOIN rocpd_info_agent AS agent ON agent.id = agent_id AND agent.guid = work.guid
GROUP BY agent_id, work.guid";

/// The view of one table over all processes.
fn plain_view(table: &str, guids: &[&str]) -> String {
    let union = |terms: &[String]| terms.join(" UNION ALL ");
    let mut terms: Vec<_> = guids
        .iter()
        .map(|guid| format!("SELECT * FROM `rocpd_{table}{}`", suffix(guid)))
        .collect();
    while terms.len() > TERMS_PER_UNION {
        terms = terms
            .chunks(TERMS_PER_UNION)
            .map(|part| format!("SELECT * FROM ({})", union(part)))
            .collect();
    }
    format!("CREATE VIEW `rocpd_{table}` AS {}", union(&terms))
}

/// The statements that create every view, for a file with these processes.
pub fn definitions(guids: &[&str]) -> Vec<String> {
    let data = description_views()
        .into_iter()
        .chain(host_views())
        .chain(device_views())
        .chain(counter_views());
    (TABLES.iter().map(|table| plain_view(table.name, guids)))
        .chain(data.map(|view| view.definition()))
        .chain([
            REGIONS_AND_SAMPLES.to_owned(),
            BUSY.to_owned(),
            ranking("top_kernels", &["kernels"]),
            ranking("top", &["kernels", "memory_copies", "regions"]),
        ])
        .collect()
}
