//! rocprofv3's CSV and JSON.

use std::io::Write;
use std::path::PathBuf;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rbolt_profile::rocm::csv::Table;
use rbolt_profile::rocm::{self, Profile};
use tempfile::TempDir;

use crate::{csv_rows, csv_text, error_of, read};

const TRACE: &str = r#""Kind","Agent_Id","Queue_Id","Stream_Id","Thread_Id","Dispatch_Id","Kernel_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp","LDS_Block_Size","Scratch_Size","VGPR_Count","Accum_VGPR_Count","SGPR_Count","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z","Grid_Size_X","Grid_Size_Y","Grid_Size_Z"
"KERNEL_DISPATCH","Agent 1",2,2,77,1,33,"scale(float*, int)",40,1200000000000001,1200000000002886,512,0,8,0,128,256,1,1,24576,1,1
"KERNEL_DISPATCH","Agent 1",2,2,77,2,34,"größe",41,1200000000003001,1200000000004002,0,16,8,0,128,64,1,1,64,2,1
"#;
const TRACE_COLUMNS: &str = "Agent_Id Dispatch_Id Kernel_Name Start_Timestamp Duration Lds_Block_Size Scratch_Size Grid_Size_Y";
const TRACE_ROWS: [&str; 2] = [
    "Agent 1|1|scale(float*, int)|1200000000000001|2885|512|0|1",
    "Agent 1|2|größe|1200000000003001|1001|0|16|2",
];

/// The 2024 form, without times.
const COUNTERS: &str = r#""Correlation_Id","Dispatch_Id","Agent_Id","Queue_Id","Process_Id","Thread_Id","Grid_Size","Kernel_Id","Kernel_Name","Workgroup_Size","LDS_Block_Size","Scratch_Size","VGPR_Count","SGPR_Count","Counter_Name","Counter_Value"
40,1,1,2,76,77,24576,33,"scale(float*, int)",256,512,0,8,128,"SQ_WAVES",1.500000
41,2,1,2,76,77,128,34,"größe",64,0,16,8,128,"SQ_WAVES",7.000000
40,1,1,2,76,77,24576,33,"scale(float*, int)",256,512,0,8,128,"SQ_WAVES",2.000000
"#;

const SAMPLES: &str = r#""Sample_Timestamp","Exec_Mask","Dispatch_Id","Instruction","Instruction_Comment","Correlation_Id","Wave_Issued_Instruction","Instruction_Type","Stall_Reason","Wave_Count"
5,18446744073709551615,1,"s_waitcnt vmcnt(0)","a.cpp:3",40,0,"ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_NO_INST","ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_WAITCNT",24
"#;

/// The records come before the lists that describe them. Counter 1 has engines, arrays and WGPs on
/// agent 71 but only engines on agent 72; counter 2 lists its instances.
const JSON: &str = r#"{"rocprofiler-sdk-tool": [{
  "callback_records": {
    "counter_collection": [{"thread_id": 9, "records": [
        {"counter_id": {"handle": 2}, "value": 1.5}, {"counter_id": {"handle": 2}, "value": 2},
        {"counter_id": {"handle": 1}, "value": NaN}],
      "dispatch_data": {"dispatch_info": {"agent_id": {"handle": 71}, "kernel_id": 1, "dispatch_id": 1}}}],
    "spm_counter_collection": [
      {"dispatch_data": {"dispatch_info": {"agent_id": {"handle": 71}, "kernel_id": 1, "dispatch_id": 1}},
       "records": [
        {"counter_id": {"handle": 1}, "instance_id": 281476067233792, "timestamp": 1, "value": 3},
        {"counter_id": {"handle": 2}, "instance_id": 563018672898048, "timestamp": 2, "value": 18446744073709551615}]},
      {"dispatch_data": {"dispatch_info": {"agent_id": {"handle": 72}, "kernel_id": 1, "dispatch_id": 2}},
       "records": [{"counter_id": {"handle": 1}, "instance_id": 281474976710656, "timestamp": 3, "value": 4}]}]},
  "buffer_records": {"hip_api": [{}, {}], "kernel_dispatch": [
    {"thread_id": 9, "start_timestamp": 18446744073709551000, "end_timestamp": 18446744073709551615,
     "dispatch_info": {"agent_id": {"handle": 71}, "kernel_id": 1, "dispatch_id": 1}}]},
  "counters": [
    {"agent_id": {"handle": 71}, "id": {"handle": 1}, "name": "MISSES", "dimensions": [
      {"name": "DIMENSION_SHADER_ENGINE"}, {"name": "DIMENSION_SHADER_ARRAY"}, {"name": "DIMENSION_WGP"}]},
    {"agent_id": {"handle": 72}, "id": {"handle": 1}, "name": "MISSES", "dimensions": [{"name": "DIMENSION_SHADER_ENGINE"}]},
    {"agent_id": {"handle": 71}, "id": {"handle": 2}, "name": "HITS", "instances": [{"instance_id": 563018672898048,
      "dimensions": [{"dimension_name": "DIMENSION_XCC", "index": 5}, {"dimension_name": "DIMENSION_INSTANCE", "index": 1}]}]}],
  "kernel_symbols": [{"size": 0, "kernel_id": 0}, {"size": 88, "kernel_id": 1, "code_object_id": 1, "kernel_name": "NaN\"I.kd"}],
  "code_objects": [{"size": 0}, {"size": 88, "code_object_id": 1, "rocp_agent": {"handle": 71}, "uri": "memory://1"}],
  "agents": [{"id": {"handle": 71}, "type": 2, "node_id": 1}, {"id": {"handle": 72}, "type": 2, "node_id": 2}],
  "metadata": {"pid": 8}
}]}"#;

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn add(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }
}

fn profile_of(content: impl AsRef<[u8]>) -> Profile {
    read(&Files::new().add("file", content))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_spreadsheet_changes_nothing() {
    let with = |delimiter: &str| {
        TRACE
            .replace(", ", "@")
            .replace(',', delimiter)
            .replace('@', ", ")
    };
    let (header, rows) = TRACE.split_once('\n').unwrap();
    let variants: [Vec<u8>; 14] = [
        TRACE.into(),
        gzip(TRACE),
        format!("{TRACE}Total,,4,4\n").into(),
        TRACE.replace(", ", ",\u{a0}").into(),
        format!("\u{feff}{}", TRACE.replace('\n', "\r\n")).into(),
        TRACE.replace('\n', "\r").into(),
        with(";").replace('"', "").into(),
        format!("sep=;\n{}", with(";")).into(),
        format!("\u{feff}{}", with("\t"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        TRACE.chars().map(|c| c as u8).collect(),
        format!("{}\n{rows}", header.to_lowercase().replace('_', " ")).into(),
        format!("Kernels of \"Monday\",,\n,,\n\n{header}\n,,,\n{rows}\n{header}\n").into(),
        TRACE
            .replace("1200000000000001", "\"1,200,000,000,000,001\"")
            .replace(",512,", ",512.0,")
            .into(),
        TRACE
            .replace("1200000000000001", "1.200000000000001E+15")
            .into(),
    ];
    for (number, variant) in variants.iter().enumerate() {
        assert_eq!(
            csv_rows(&profile_of(variant), Table::Kernels, TRACE_COLUMNS),
            TRACE_ROWS,
            "variant {number}"
        );
    }
}

#[test]
fn the_earliest_header() {
    let profile = profile_of(
        "Kind,Agent_Id,Queue_Id,Kernel_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp,\
         Private_Segment_Size,Group_Segment_Size,Grid_Size_X,Grid_Size_Y\n\
         KERNEL_DISPATCH,4,1,2,k,90,10,30,8,64,5,6\nKERNEL_DISPATCH,4,1,2,k,95,40,45,8,64,5,6\n",
    );
    assert_eq!(
        csv_rows(&profile, Table::Kernels, TRACE_COLUMNS),
        ["Agent 4|1|k|10|20|64|8|6", "Agent 4|2|k|40|5|64|8|6"]
    );
}

#[test]
fn faults_are_named() {
    let cut_to_15_digits = TRACE
        .replace("001,", "000,")
        .replace("2886", "2880")
        .replace("4002", "4000");
    for (content, message) in [
        (
            TRACE.replace("1200000000003001", "1.2E+15"),
            "line 3: Start_Timestamp \"1.2E+15\" was rounded by a spreadsheet",
        ),
        (
            TRACE.replace("1200000000003001", "?").replace('\n', "\r\n"),
            "line 3: Start_Timestamp",
        ),
        (
            TRACE.replace("Agent 1", ""),
            "line 2: Agent_Id \"\" is empty",
        ),
        (
            cut_to_15_digits.repeat(2),
            "rounded by a spreadsheet to 15 digits",
        ),
        (
            format!("Title\n{}", TRACE.replace(",77,2,", ",77,x,")),
            "line 4: Dispatch_Id \"x\" is not a whole number",
        ),
        (
            TRACE.replace("1200000000003001", ""),
            "line 3: Start_Timestamp \"\"",
        ),
        (
            TRACE[..TRACE.len() - 9].to_owned(),
            "line 3: the header has 22 cells",
        ),
        (
            TRACE.replace("End_Timestamp", "End"),
            "no End_Timestamp column",
        ),
        ("Name,Calls,Time\na,1,2\n".to_owned(), "not a ROCm profile"),
        (String::new(), "the file is empty"),
        (
            "{\"traceEvents\": []}".to_owned(),
            "no \"rocprofiler-sdk-tool\" key",
        ),
        (JSON[..900].to_owned(), "not valid rocprofv3 JSON: EOF"),
    ] {
        let error = error_of(&Files::new().add("file", content));
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn the_files_of_one_run_are_joined() {
    let files = Files::new();
    files.add("7_counter_collection.csv", COUNTERS);
    files.add("7_kernel_trace.csv.gz", gzip(TRACE));
    files.add("7_pc_sampling_stochastic.csv", SAMPLES);
    files.add("7_hip_api_trace.csv", "not read");
    let profile = read(files.0.path());
    assert_eq!((profile.processes.len(), profile.processes[0].pid), (1, 76));
    assert_eq!(
        csv_rows(&profile, Table::Kernels, TRACE_COLUMNS),
        TRACE_ROWS
    );
    assert_eq!(
        csv_rows(
            &profile,
            Table::Counters,
            "Dispatch_Id Counter_Value Start_Timestamp"
        ),
        ["1|3.5|1200000000000001", "2|7|1200000000003001"]
    );
    assert_eq!(
        profile
            .pc_samples()
            .next()
            .unwrap()
            .unwrap()
            .wave
            .unwrap()
            .stall(),
        Some("WAITCNT")
    );
    let samples = csv_text(&profile, Table::PcSamples);
    assert_eq!(csv_text(&profile_of(&samples), Table::PcSamples), samples);

    let richer = files.add("7_results.json", JSON);
    assert_eq!(read(files.0.path()).files, [richer]);
}

#[test]
fn a_name_cannot_become_a_formula() {
    for name in ["=HYPERLINK(\"\"x\"\")", "+1", "-1", "@a", "'=1"] {
        let profile = profile_of(TRACE.replace("größe", &format!("'{name}")));
        let name = name.replace("\"\"", "\"");
        assert_eq!(profile.kernels[1].name, name);
        assert_eq!(
            csv_rows(&profile, Table::Kernels, "Kernel_Name")[1],
            format!("'{name}")
        );
    }
}

#[test]
fn json_in_any_order() {
    for profile in [profile_of(JSON), profile_of(gzip(JSON))] {
        assert_eq!(
            csv_rows(
                &profile,
                Table::Kernels,
                "Agent_Id Kernel_Name End_Timestamp Duration"
            ),
            [
                "Agent 2|NaN\"I|0|0",
                "Agent 1|NaN\"I|18446744073709551615|615"
            ]
        );
        assert_eq!(
            csv_rows(&profile, Table::Counters, "Counter_Name Counter_Value"),
            ["HITS|3.5", "MISSES|NaN"]
        );
        assert_eq!(
            csv_rows(&profile, Table::Spm, "Agent_Id Counter_Name"),
            [
                "Agent 1|MISSES[XCC: , Instance: 0, SE: 1, SA: 1, WGP: 1]",
                "Agent 1|HITS[XCC: 5, Instance: 1, SE: , SA: , WGP: ]",
                "Agent 2|MISSES[XCC: , Instance: 0, SE: 0, SA: , WGP: ]",
            ]
        );
        let valid: Vec<_> = profile
            .spm_values()
            .map(|value| value.unwrap().is_valid())
            .collect();
        assert_eq!(valid, [true, false, true]);
        assert_eq!(
            (
                profile.kernels.len(),
                profile.code_objects.len(),
                profile.unread["hip_api"]
            ),
            (1, 1, 2)
        );
    }
}

#[test]
fn damaged_files_never_panic() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(9);
    let files = Files::new();
    let (mut accepted, mut refused) = (0, 0);
    for round in 0..2000 {
        let mut bytes = [TRACE, COUNTERS, SAMPLES, JSON][round % 4]
            .as_bytes()
            .to_vec();
        for _ in 0..random.random_range(1..4) {
            let (position, letters) = (
                random.random_range(0..bytes.len()),
                b"0199,.-E\"\n[]{}'\xff",
            );
            bytes[position] = letters[random.random_range(0..letters.len())];
        }
        let Ok(profile) = rocm::read(&[files.add("file", bytes)]) else {
            refused += 1;
            continue;
        };
        accepted += 1;
        for table in [
            Table::Kernels,
            Table::Counters,
            Table::Spm,
            Table::PcSamples,
        ] {
            csv_text(&profile, table);
        }
        let mut trace = Vec::new();
        rocm::perfetto::write(&profile, &mut trace).unwrap();
        serde_json::from_slice::<serde_json::Value>(&trace).unwrap();
    }
    assert!(accepted > 200 && refused > 200, "{accepted} and {refused}");
}
