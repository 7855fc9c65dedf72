//! rocpd of every version, built here in SQL from the documented tables.

use std::path::PathBuf;

use rbolt_profile::rocm::csv::Table;
use rbolt_profile::rocm::{self, Profile};
use rusqlite::Connection;
use rusqlite::types::Value;
use tempfile::TempDir;

use crate::{csv_rows, csv_text, error_of, read};

const GUID: &str = "00000450-565d-765d-bc41-19a2073d19ee";

/// What each version changes, with rows that use it. The versions after 3.0.0 are in order.
const CHANGES: [(&str, &str); 6] = [
    ("3.0.1", "INSERT INTO rocpd_info_agent$ (id, nid, pid, type) VALUES (9, 1, 1, 'NIC');"),
    (
        "3.0.2",
        "ALTER TABLE rocpd_kernel_dispatch$ ADD graph_exec_id INTEGER NOT NULL DEFAULT 0;
         ALTER TABLE rocpd_kernel_dispatch$ ADD graph_node_id INTEGER NOT NULL DEFAULT 0;
         UPDATE rocpd_kernel_dispatch$ SET graph_exec_id = 3, graph_node_id = 4 WHERE id = 2;",
    ),
    (
        "3.0.3",
        "ALTER TABLE rocpd_info_pmc$ ADD spm_support INTEGER;
         ALTER TABLE rocpd_pmc_event$ ADD sample_id INTEGER;
         ALTER TABLE rocpd_pmc_event$ ADD xcc INTEGER;
         ALTER TABLE rocpd_pmc_event$ ADD shader_engine INTEGER;
         ALTER TABLE rocpd_pmc_event$ ADD instance INTEGER;
         INSERT INTO rocpd_track$ (id, nid, pid, tid, name_id) VALUES (1, 1, 1, 1, 7);
         INSERT INTO rocpd_sample$ (id, track_id, timestamp, event_id)
         VALUES (1, 1, 200, 20), (2, 1, 100, 20), (3, 1, 300, 30);
         INSERT INTO rocpd_pmc_event$ (id, event_id, sample_id, pmc_id, value, xcc, shader_engine, instance)
         VALUES (11, 20, 1, 10, 6, 0, 0, 0), (12, 20, 2, 10, 5, 0, 0, 0),
                (13, 20, 2, 11, 7, 0, NULL, 0), (14, 30, 3, 10, 8, 0, 0, 0);",
    ),
    ("3.0.4", "CREATE TABLE rocpd_hip_event$ (COMMON, OWNER, hip_event_handle BIGINT NOT NULL);"),
    (
        "3.0.5",
        "ALTER TABLE rocpd_pmc_event$ DROP xcc;
         ALTER TABLE rocpd_pmc_event$ DROP shader_engine;
         ALTER TABLE rocpd_pmc_event$ DROP instance;
         ALTER TABLE rocpd_info_pmc$ ADD xcc INTEGER;
         ALTER TABLE rocpd_info_pmc$ ADD shader_engine INTEGER;
         ALTER TABLE rocpd_info_pmc$ ADD shader_array INTEGER;
         ALTER TABLE rocpd_info_pmc$ ADD wgp INTEGER;
         ALTER TABLE rocpd_info_pmc$ ADD instance INTEGER;
         INSERT INTO rocpd_info_pmc$ (id, nid, pid, agent_id, name, symbol, xcc, shader_engine, shader_array, wgp, instance)
         VALUES (0x7100000000000000, 1, 1, 2, 'SQ_WAVES', 'SQ_WAVES', NULL, 0, 1, 2, 0),
                (0x7100000000000001, 1, 1, 2, 'TCC_HIT', 'TCC_HIT', 0, NULL, NULL, NULL, 0),
                (0x7100000000000002, 1, 1, 3, 'SQ_WAVES', 'SQ_WAVES', NULL, 0, 1, 2, 0);
         UPDATE rocpd_pmc_event$ SET pmc_id = 0x7100000000000000 + max(id - 12, 0) WHERE sample_id;",
    ),
    (
        "3.1.0",
        "ALTER TABLE rocpd_event$ ADD parent_id INTEGER;
         INSERT INTO rocpd_pmc_event$ (event_id, pmc_id, value, extdata)
         VALUES (30, 10, 30, '{\"replay_pass\": 1}');
         UPDATE rocpd_pmc_event$ SET value = 50 WHERE value = 40;
         CREATE TABLE rocpd_gpu_pc_sample$ (COMMON, timestamp BIGINT NOT NULL, OWNER, tid INTEGER,
             agent_id INTEGER, event_id INTEGER NOT NULL, dispatch_id INTEGER, correlation_id INTEGER,
             exec_mask TEXT, code_object_id INTEGER, code_object_offset BIGINT, wave_issued INTEGER,
             inst_type INTEGER, stall_reason INTEGER, wave_count INTEGER);
         INSERT INTO rocpd_gpu_pc_sample$ VALUES
             (1, 'GUID', 10, 1, 1, 1, 2, 40, 1, 901, '18446744073709551615', 1, 8040, 0, 15, 1, 24),
             (2, 'GUID', 11, 1, 1, 1, 2, 41, 1, 901, '1', 1, 8040, 1, 1, 8, 24),
             (3, 'GUID', 12, 1, 1, 1, 2, 42, 1, 901, '1', 0, 999999, NULL, NULL, NULL, NULL);
         CREATE TABLE rocpd_disassembly_data$ (COMMON, OWNER, code_object_id INTEGER,
             code_object_offset BIGINT, instruction TEXT, comment TEXT);
         INSERT INTO rocpd_disassembly_data$ VALUES (1, 'GUID', 1, 1, 1, 8040, 's_waitcnt vmcnt(0)', 'a.cpp:3');",
    ),
];

struct Database {
    folder: TempDir,
    path: PathBuf,
}

impl Database {
    fn empty() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("1_results.db");
        Self { folder, path }
    }

    fn of_version(version: &str) -> Self {
        let database = Self::empty();
        database.add_process(version, GUID);
        database
    }

    fn execute(&self, sql: &str, guid: &str) {
        let sql = sql
            .replace(
                "COMMON",
                "id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT NOT NULL DEFAULT 'GUID'",
            )
            .replace("OWNER", "nid INTEGER NOT NULL, pid INTEGER NOT NULL")
            .replace("EXTDATA", "extdata JSONB NOT NULL DEFAULT '{}'")
            .replace("GUID", guid)
            .replace('$', &format!("_{}", guid.replace('-', "_")));
        let sql = format!("PRAGMA synchronous = OFF; {sql}");
        Connection::open(&self.path)
            .unwrap()
            .execute_batch(&sql)
            .unwrap();
    }

    fn add_process(&self, version: &str, guid: &str) {
        self.execute("DROP VIEW IF EXISTS kernels", guid);
        self.execute(include_str!("rocpd_3.0.0.sql"), guid);
        for (reached, change) in CHANGES
            .iter()
            .take_while(|(reached, _)| *reached <= version)
        {
            self.execute(change, guid);
            self.execute(
                &format!("UPDATE rocpd_metadata$ SET value = '{reached}' WHERE id = 1"),
                guid,
            );
        }
        // rbolt must not run the file's views.
        self.execute("CREATE VIEW kernels AS SELECT no_such_function()", guid);
    }

    fn written_from(profile: &Profile) -> Self {
        let database = Self::empty();
        rocm::rocpd::write(profile, &database.path, database.folder.path()).unwrap();
        database
    }

    /// Rows as text, with cells joined by `|`.
    fn query(&self, sql: &str) -> Vec<String> {
        let connection = Connection::open(&self.path).unwrap();
        let mut statement = connection.prepare(sql).unwrap();
        let width = statement.column_count();
        let text = |value| match value {
            Value::Integer(number) => number.to_string(),
            Value::Real(number) => number.to_string(),
            Value::Text(text) => text,
            _ => "NULL".to_owned(),
        };
        let rows = statement.query_map([], |row| {
            Ok((0..width)
                .map(|cell| text(row.get_unwrap(cell)))
                .collect::<Vec<_>>()
                .join("|"))
        });
        rows.unwrap().map(Result::unwrap).collect()
    }
}

fn check_dispatches_and_counters(version: &str, profile: &Profile) {
    let columns = "Guid Agent_Id Thread_Id Kernel_Name Correlation_Id Start_Timestamp Duration Graph_Node_Id Vgpr_Count";
    let node = if version >= "3.0.2" { 4 } else { 0 };
    assert_eq!(
        csv_rows(profile, Table::Kernels, columns),
        [
            format!("{GUID}|Agent 1|4243|copy(float*, int)|901|9007199254740993|1000|0|12"),
            format!("{GUID}|Agent 2|4243|copy(float*, int)|902|9007199254742001|500|{node}|12"),
        ]
    );
    assert_eq!(
        csv_rows(
            profile,
            Table::Counters,
            "Process_Id Agent_Id Grid_Size Counter_Name Counter_Value"
        ),
        [
            "4242|Agent 1|2560|SQ_WAVES|3",
            "4242|Agent 1|2560|TCC_HIT|0.5",
            "4242|Agent 2|2560|SQ_WAVES|40"
        ]
    );
}

/// Reads a version, and checks the CSV and the database made from it.
fn check_version(version: &str) {
    let source = Database::of_version(version);
    let before = std::fs::read(&source.path).unwrap();
    let profile = read(&source.path);
    assert_eq!(std::fs::read(&source.path).unwrap(), before);
    assert_eq!(profile.unread["region"], 1);
    check_dispatches_and_counters(version, &profile);

    let written = Database::written_from(&profile);
    check_dispatches_and_counters(version, &read(&written.path));
    assert_eq!(
        written.query("SELECT tid, pid, region, duration, stack_id FROM kernels"),
        ["4243|4242||1000|901", "4243|4242|renamed|500|902"]
    );
    assert_eq!(
        written.query("SELECT agent_abs_index, counter_name, value FROM counters_collection"),
        ["2|SQ_WAVES|3", "2|TCC_HIT|0.5", "3|SQ_WAVES|40"]
    );
    assert_eq!(
        written.query("SELECT * FROM pragma_foreign_key_check"),
        [""; 0]
    );
    assert_eq!(
        written.query("SELECT environment FROM rocpd_info_process"),
        ["{}"]
    );

    // The labels in CSV, then the location columns, of a counter with engines and a global one.
    let (waves, hits, waves_at, hits_at) = match version {
        "3.0.0" | "3.0.1" | "3.0.2" => {
            assert_eq!(
                written.query("SELECT id, xcc, instance FROM rocpd_info_pmc"),
                ["10|NULL|NULL", "11|NULL|NULL"]
            );
            return assert_eq!(profile.spm_value_count(), 0);
        }
        "3.0.3" | "3.0.4" => (
            "SQ_WAVES[XCC: 0, SE: 0, Instance: 0]",
            "TCC_HIT[XCC: 0, SE: , Instance: 0]",
            "0|0|NULL|NULL|0",
            "0|NULL|NULL|NULL|0",
        ),
        _ => (
            "SQ_WAVES[XCC: , Instance: 0, SE: 0, SA: 1, WGP: 2]",
            "TCC_HIT[XCC: 0, Instance: 0, SE: , SA: , WGP: ]",
            "NULL|0|1|2|0",
            "0|NULL|NULL|NULL|0",
        ),
    };
    assert_eq!(
        csv_rows(
            &profile,
            Table::Spm,
            "Timestamp Agent_Id Counter_Name Counter_Value"
        ),
        [
            format!("100|Agent 1|{waves}|5"),
            format!("100|Agent 1|{hits}|7"),
            format!("200|Agent 1|{waves}|6"),
            format!("300|Agent 2|{waves}|8"),
        ]
    );
    let location = "xcc, shader_engine, shader_array, wgp, instance";
    assert_eq!(
        written.query(&format!(
            "SELECT printf('%x', id), agent_id, name, description, {location} FROM rocpd_info_pmc"
        )),
        [
            "a|2|SQ_WAVES|Waves sent|NULL|NULL|NULL|NULL|NULL".to_owned(),
            "b|2|TCC_HIT|Hits|NULL|NULL|NULL|NULL|NULL".to_owned(),
            format!("7100000000000000|2|SQ_WAVES|Waves sent|{waves_at}"),
            format!("7100000000000001|2|TCC_HIT|Hits|{hits_at}"),
            format!("7100000000000002|3|SQ_WAVES|Waves sent|{waves_at}"),
        ]
    );
    assert_eq!(
        written.query(&format!(
            "SELECT timestamp, dispatch_id, counter_id - 0x7100000000000000, value, {location} FROM spm_counters ORDER BY id"
        )),
        [
            format!("100|1|0|5|{waves_at}"),
            format!("100|1|1|7|{hits_at}"),
            format!("200|1|0|6|{waves_at}"),
            format!("300|2|2|8|{waves_at}"),
        ]
    );
    assert_eq!(written.query("SELECT count(*) FROM rocpd_sample"), ["3"]);

    let as_csv = source.folder.path().join("spm.csv");
    std::fs::write(&as_csv, csv_text(&profile, Table::Spm)).unwrap();
    assert_eq!(
        csv_text(&read(&as_csv), Table::Spm),
        csv_text(&profile, Table::Spm)
    );
}

macro_rules! version_tests {
    ($($name:ident: $version:literal,)*) => {$(
        #[test]
        fn $name() {
            check_version($version);
        }
    )*};
}

version_tests! {
    version_3_0_0: "3.0.0",
    version_3_0_1: "3.0.1",
    version_3_0_2: "3.0.2",
    version_3_0_3: "3.0.3",
    version_3_0_4: "3.0.4",
    version_3_0_5: "3.0.5",
    version_3_1_0: "3.1.0",
}

#[test]
fn pc_samples_of_3_1() {
    let profile = read(&Database::of_version("3.1.0").path);
    let samples: Vec<_> = profile.pc_samples().map(Result::unwrap).collect();
    let stalls: Vec<_> = samples
        .iter()
        .map(|sample| sample.wave.map(|wave| wave.stall()))
        .collect();
    assert_eq!(
        stalls,
        [Some(Some("NO_INSTRUCTION_AVAILABLE")), Some(None), None]
    );
    assert_eq!(
        profile[samples[0].code_object.unwrap()].elf_address(samples[0].offset),
        8040
    );
    assert_eq!(
        profile[samples[0].instruction.unwrap()].text,
        "s_waitcnt vmcnt(0)"
    );
    assert_eq!(
        (samples[0].execution_mask, samples[2].code_object),
        (u64::MAX, None)
    );
}

#[test]
fn a_packed_shader_engine_is_decoded() {
    let database = Database::of_version("3.0.4");
    database.execute(
        "UPDATE rocpd_pmc_event$ SET shader_engine = 0x02010003 WHERE id = 11;
        UPDATE rocpd_pmc_event$ SET shader_engine = -1 WHERE id = 13",
        GUID,
    );
    assert_eq!(
        csv_rows(&read(&database.path), Table::Spm, "Counter_Name"),
        [
            "SQ_WAVES[XCC: 0, Instance: 0, SE: 0, SA: 0, WGP: 0]",
            "TCC_HIT[XCC: 0, SE: , Instance: 0]",
            "SQ_WAVES[XCC: 0, Instance: 0, SE: 3, SA: 1, WGP: 2]",
            "SQ_WAVES[XCC: 0, SE: 0, Instance: 0]",
        ]
    );
}

#[test]
fn a_merged_file_keeps_its_processes_apart() {
    let database = Database::of_version("3.0.5");
    database.add_process("3.0.3", "0b");
    database.execute(
        "UPDATE rocpd_info_kernel_symbol$ SET display_name = 'other'",
        "0b",
    );
    let written = Database::written_from(&read(&database.path));
    assert_eq!(
        written.query(
            "SELECT guid, kernel_name, count(*), count(wgp) FROM spm_counters GROUP BY 1, 2"
        ),
        [
            format!("{GUID}|copy(float*, int)|4|3"),
            "0b|other|4|0".to_owned()
        ]
    );
    assert_eq!(
        written.query("SELECT * FROM top_kernels ORDER BY name"),
        ["copy(float*, int)|2|1.5|0.75|50", "other|2|1.5|0.75|50"]
    );
}

#[test]
fn spm_without_a_dispatch_is_kept() {
    let database = Database::of_version("3.0.5");
    database.execute(
        "UPDATE rocpd_pmc_event$ SET event_id = NULL WHERE id = 14;
        UPDATE rocpd_sample$ SET event_id = NULL WHERE id = 3",
        GUID,
    );
    let profile = read(&Database::written_from(&read(&database.path)).path);
    assert_eq!(
        csv_rows(&profile, Table::Spm, "Dispatch_Id Agent_Id Counter_Value")[3],
        "|Agent 2|8"
    );
}

#[test]
fn features_follow_columns_and_not_the_version() {
    let database = Database::of_version("3.0.5");
    database.execute(
        "UPDATE rocpd_metadata$ SET value = '3.0.2' WHERE id = 1",
        GUID,
    );
    assert_eq!(read(&database.path).series[0].location.wgp, Some(2));
}

#[test]
fn an_odd_guid_does_not_reach_sql() {
    let database = Database::of_version("3.0.0");
    database.execute(
        "UPDATE rocpd_metadata$ SET value = 'x`; DROP TABLE \"y' WHERE tag = 'guid'",
        GUID,
    );
    assert_eq!(
        Database::written_from(&read(&database.path)).query("SELECT length(guid) FROM processes"),
        ["36"]
    );
}

#[test]
fn faults_are_named() {
    for (damage, message) in [
        (
            "UPDATE rocpd_metadata$ SET value = '4.1.0' WHERE id = 1",
            "version 4.1.0 is not supported",
        ),
        ("DROP TABLE rocpd_metadata$", "no rocpd_metadata table"),
        ("DELETE FROM rocpd_sample$", "row 1 of rocpd_sample"),
        ("DELETE FROM rocpd_info_pmc$", "row 10 of rocpd_info_pmc"),
        (
            "UPDATE rocpd_kernel_dispatch$ SET start = 'soon'",
            "rocpd_kernel_dispatch.start holds",
        ),
        (
            "ALTER TABLE rocpd_kernel_dispatch$ DROP start",
            "rocpd_kernel_dispatch.start is missing",
        ),
    ] {
        let database = Database::of_version("3.0.5");
        database.execute(&format!("DROP VIEW kernels; {damage}"), GUID);
        assert!(
            error_of(&database.path).contains(message),
            "{}",
            error_of(&database.path)
        );
    }
}

#[test]
fn the_written_schema_is_3_0_5() {
    let written = Database::written_from(&read(&Database::of_version("3.0.4").path));
    let columns = |table: &str| {
        written
            .query(&format!("SELECT name FROM pragma_table_info('{table}')"))
            .join(" ")
    };
    assert_eq!(
        columns("rocpd_pmc_event"),
        "id guid event_id sample_id pmc_id value extdata"
    );
    assert!(
        columns("rocpd_info_pmc")
            .ends_with("spm_support xcc shader_engine shader_array wgp instance extdata")
    );
    assert_eq!(
        columns("spm_counters"),
        "id guid dispatch_id kernel_id event_id correlation_id stack_id parent_stack_id pid tid agent_id \
         agent_abs_index agent_log_index agent_type_index agent_type queue_id grid_size_x grid_size_y \
         grid_size_z grid_size kernel_name kernel_region workgroup_size_x workgroup_size_y workgroup_size_z \
         workgroup_size lds_block_size scratch_size vgpr_count accum_vgpr_count sgpr_count counter_name \
         counter_symbol component description block expression value_type counter_id xcc shader_engine \
         shader_array wgp instance value timestamp is_constant is_derived category nid extdata code_object_id"
    );
    assert_eq!(
        columns("kernels"),
        "id guid tid category region name nid pid agent_abs_index agent_log_index agent_type_index agent_type \
         code_object_id kernel_id dispatch_id stream_id queue_id graph_exec_id graph_node_id queue stream start \
         end duration grid_x grid_y grid_z workgroup_x workgroup_y workgroup_z lds_size scratch_size vgpr_count \
         accum_vgpr_count sgpr_count static_lds_size static_scratch_size event_id stack_id parent_stack_id corr_id"
    );
    assert_eq!(
        written.query("SELECT value FROM rocpd_metadata WHERE tag = 'schema_version'"),
        ["3.0.5"]
    );
    let views = written.query("SELECT name FROM sqlite_schema WHERE type = 'view'");
    assert_eq!(views.len(), 22 + 24);
    for view in views {
        written.query(&format!("SELECT * FROM {view}"));
    }
}
