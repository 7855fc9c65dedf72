//! The tables of rocpd 3.0.5. One of AMD's importers compares column order, types, defaults, checks
//! and foreign keys with its own, so these follow AMD's schema in each.

pub struct Table {
    pub name: &'static str,
    /// The columns after `id` and `guid`, separated by commas. Each is a name, which a `!` makes
    /// NOT NULL, then its type and constraints, or nothing for INTEGER.
    columns: &'static str,
    /// The columns that are foreign keys, in the order in which they are declared.
    keys: &'static str,
}

const fn table(name: &'static str, columns: &'static str, keys: &'static str) -> Table {
    Table {
        name,
        columns,
        keys,
    }
}

#[rustfmt::skip]
pub const TABLES: [Table; 22] = [
    table("metadata", "tag! TEXT, value! TEXT", ""),
    table("string", "string! TEXT UNIQUE ON CONFLICT ABORT", ""),
    table("info_node",
        "hash! BIGINT UNIQUE, machine_id! TEXT UNIQUE, system_name TEXT, hostname TEXT, \
         release TEXT, version TEXT, hardware_name TEXT, domain_name TEXT", ""),
    table("info_process",
        "nid!, ppid, pid!, init BIGINT, fini BIGINT, start BIGINT, end BIGINT, command TEXT, \
         environment! JSON, extdata! JSON", "nid"),
    table("info_thread",
        "nid!, ppid, pid!, tid!, name TEXT, start BIGINT, end BIGINT, extdata! JSON", "nid pid"),
    table("info_agent",
        "nid!, pid!, type ONE_OF CPU GPU NIC, absolute_index, logical_index, type_index, uuid, \
         name TEXT, model_name TEXT, vendor_name TEXT, product_name TEXT, user_name TEXT, \
         extdata! JSON", "nid pid"),
    table("info_queue", "nid!, pid!, name TEXT, extdata! JSON", "nid pid"),
    table("info_stream", "nid!, pid!, name TEXT, extdata! JSON", "nid pid"),
    table("info_pmc",
        "nid!, pid!, agent_id, target_arch ONE_OF CPU GPU NIC, event_code INT, instance_id, \
         name! TEXT, symbol! TEXT, description TEXT, long_description TEXT DEFAULT \"\", \
         component TEXT, units TEXT DEFAULT \"\", value_type ONE_OF ABS ACCUM RELATIVE, \
         block TEXT, expression TEXT, is_constant, is_derived, spm_support, xcc, shader_engine, \
         shader_array, wgp, instance, extdata! JSON", "nid pid agent_id"),
    table("info_code_object",
        "nid!, pid!, agent_id, uri TEXT, load_base BIGINT, load_size BIGINT, load_delta BIGINT, \
         storage_type ONE_OF FILE MEMORY, extdata! JSON", "nid pid agent_id"),
    table("info_kernel_symbol",
        "nid!, pid!, code_object_id!, kernel_name TEXT, display_name TEXT, kernel_object, \
         kernarg_segment_size, kernarg_segment_alignment, group_segment_size, \
         private_segment_size, sgpr_count, arch_vgpr_count, accum_vgpr_count, extdata! JSON",
        "nid pid code_object_id"),
    table("track", "nid!, pid, tid, name_id, extdata! JSON", "nid pid tid name_id"),
    table("event",
        "category_id, stack_id, parent_stack_id, correlation_id, call_stack! JSON, \
         line_info! JSON, extdata! JSON", "category_id"),
    table("arg", "event_id!, position!, type! TEXT, name! TEXT, value TEXT, extdata! JSON",
        "event_id"),
    table("pmc_event", "event_id, sample_id, pmc_id!, value REAL DEFAULT 0.0, extdata JSON",
        "pmc_id event_id sample_id"),
    table("region",
        "nid!, pid!, tid!, start! BIGINT, end! BIGINT, name_id!, event_id, extdata! JSON",
        "nid pid tid name_id event_id"),
    table("sample", "track_id!, timestamp! BIGINT, event_id, extdata! JSON", "track_id event_id"),
    table("kernel_dispatch",
        "nid!, pid!, tid, agent_id!, kernel_id!, dispatch_id!, queue_id!, stream_id!, \
         start! BIGINT, end! BIGINT, private_segment_size, group_segment_size, \
         workgroup_size_x!, workgroup_size_y!, workgroup_size_z!, grid_size_x!, grid_size_y!, \
         grid_size_z!, graph_exec_id! INTEGER DEFAULT 0, graph_node_id! INTEGER DEFAULT 0, \
         region_name_id, event_id, extdata! JSON",
        "nid pid tid agent_id kernel_id queue_id stream_id region_name_id event_id"),
    table("memory_copy",
        "nid!, pid!, tid, start! BIGINT, end! BIGINT, name_id!, dst_agent_id, dst_address, \
         src_agent_id, src_address, size!, queue_id, stream_id, graph_exec_id! INTEGER DEFAULT 0, \
         graph_node_id! INTEGER DEFAULT 0, region_name_id, event_id, extdata! JSON",
        "nid pid tid name_id dst_agent_id src_agent_id stream_id queue_id region_name_id event_id"),
    table("memory_allocate",
        "nid!, pid!, tid, agent_id, type ONE_OF ALLOC FREE REALLOC RECLAIM, \
         level ONE_OF REAL VIRTUAL SCRATCH, start! BIGINT, end! BIGINT, address, size!, queue_id, \
         stream_id, event_id, extdata! JSON", "nid pid tid agent_id stream_id queue_id event_id"),
    table("hip_event",
        "nid!, pid!, tid, start! BIGINT, end! BIGINT, name_id!, agent_id, queue_id, stream_id, \
         hip_event_handle! BIGINT, source_queue_id, event_id, extdata! JSON",
        "nid pid tid name_id agent_id stream_id queue_id event_id"),
    table("graph_launch",
        "nid!, pid!, tid, agent_id, queue_id, start! BIGINT, end! BIGINT, graph_exec_id!, \
         kernel_dispatch_count! INTEGER DEFAULT 0, event_id, extdata! JSON",
        "nid pid tid agent_id queue_id event_id"),
];

/// The table that a column of this name refers to.
pub fn referenced_table(column: &str) -> &'static str {
    match column {
        "nid" => "info_node",
        "pid" => "info_process",
        "tid" => "info_thread",
        "agent_id" | "dst_agent_id" | "src_agent_id" => "info_agent",
        "queue_id" => "info_queue",
        "stream_id" => "info_stream",
        "pmc_id" => "info_pmc",
        "code_object_id" => "info_code_object",
        "kernel_id" => "info_kernel_symbol",
        "name_id" | "category_id" | "region_name_id" => "string",
        "track_id" => "track",
        "event_id" => "event",
        "sample_id" => "sample",
        _ => unreachable!("{column} is not a foreign key"),
    }
}

fn column_definition(column: &str) -> String {
    let (name, kind) = column.split_once(' ').unwrap_or((column, "INTEGER"));
    let not_null = if name.ends_with('!') { " NOT NULL" } else { "" };
    let name = name.trim_end_matches('!');
    let kind = match kind.strip_prefix("ONE_OF ") {
        Some(words) => format!(
            "TEXT CHECK (\"{name}\" IN ('{}'))",
            words.replace(' ', "', '")
        ),
        None if kind == "JSON" => "JSONB DEFAULT \"{}\"".to_owned(),
        None => kind.to_owned(),
    };
    format!("\"{name}\" {kind}{not_null}")
}

pub fn suffix(guid: &str) -> String {
    format!("_{}", guid.replace('-', "_"))
}

impl Table {
    /// The statement that creates this table for one process.
    pub fn definition(&self, guid: &str) -> String {
        let suffix = suffix(guid);
        let mut lines = vec!["\"id\" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT".to_owned()];
        if self.name != "metadata" {
            lines.push(format!("\"guid\" TEXT DEFAULT \"{guid}\" NOT NULL"));
        }
        lines.extend(self.columns.split(", ").map(column_definition));
        lines.extend(self.keys.split_whitespace().map(|key| {
            let table = referenced_table(key);
            format!("FOREIGN KEY ({key}) REFERENCES `rocpd_{table}{suffix}` (id) ON UPDATE CASCADE")
        }));
        format!(
            "CREATE TABLE `rocpd_{}{suffix}` (\n    {}\n)",
            self.name,
            lines.join(",\n    ")
        )
    }
}
