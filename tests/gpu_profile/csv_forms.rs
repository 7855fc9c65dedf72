//! rocprof-compute's wide CSV, kernel statistics, and CSV files that belong together.

use serde_json::{Value, json};

use crate::common::{Folder, stderr};
use crate::report;

/// The columns are those of rocprof-compute's files for an MI200 and an MI300X.
const WIDE: &str = "\
Dispatch_ID,Kernel_Name,GPU_ID,queue-id,Grid_Size,LDS_Per_Workgroup,Arch_VGPR,SGPR,wave_size,obj,SQ_WAVES,TCC_HIT[0],TCC_HIT[1],Wave_Size_1,Correlation_ID_1,SQ_WAVES_LT_32,VALUBusy,SQ_WAVES,Notes,Start_Timestamp,End_Timestamp
0,\"vecCopy(double*, int) (.kd)\",2,0,1048576,512,8,16,64,0x7f55,16384,10,30,64,0,0,12.5,16386,cold,201235827806132.5,201235827826452.5
1,\"vecCopy(double*, int) [clone .kd]\",2,0,1048576,512,8,16,64,0x7f55,16384,20,,64,0,2,13.5,16382,,201235827928052.0,201235827944532.0
";

const STATISTICS: &str = "\
\"Name\",\"Calls\",\"TotalDurationNs\",\"AverageNs\",\"Percentage\",\"MinNs\",\"MaxNs\",\"StdDev\"
\"step(int, double)\",1000,517647434,517647.434000,99.99,510404,527365,2907.325924
\"sum\",2,3000,1500.000000,0.01,1000,2000,707.106781
";

fn row(kernel: &Value) -> Value {
    json!(
        [
            "name",
            "dispatches",
            "total_ns",
            "min_ns",
            "median_ns",
            "max_ns"
        ]
        .map(|key| &kernel[key])
    )
}

#[test]
fn each_column_of_a_wide_file_is_read_or_named() {
    let folder = Folder::new();
    folder.shell("mkdir run");
    folder.write("run/pmc_perf.csv", WIDE);
    let found = report(&folder, "run");
    let kernel = &found["kernels"][0];
    assert_eq!(
        row(kernel),
        json!(["vecCopy(double*, int)", 2, 36_800, 16_480, 18_400, 20_320])
    );
    assert_eq!(
        json!([
            kernel["vgprs"],
            kernel["sgprs"],
            kernel["lds_bytes"],
            found["traced"]
        ]),
        json!([8, 16, 512, false])
    );
    let means = kernel["counters"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, it)| (name.clone(), it["mean"].clone()));
    assert_eq!(
        Value::Object(means.collect()),
        json!({"SQ_WAVES": 16384.0, "TCC_HIT[0]": 15.0, "TCC_HIT[1]": 30.0, "SQ_WAVES_LT_32": 1.0, "VALUBusy": 13.0})
    );
    let unread = "Notes, wave_size, obj, Wave_Size_1, Correlation_ID_1";
    assert_eq!(
        found["unread_columns"],
        Value::from_iter(unread.split(", "))
    );
    let said = stderr(&folder.rbolt(&["gpu", "convert", "run", "-o", "run.db"]));
    assert!(said.contains(unread), "{said}");
    assert_eq!(report(&folder, "run.db")["kernels"], found["kernels"]);

    folder.write(
        "rounded.csv",
        WIDE.replace("201235827806132.5", "2.0124E+14"),
    );
    folder.assert_refuses(
        "rbolt gpu report rounded.csv",
        "was rounded by a spreadsheet",
    );
    folder.write("damaged.csv", WIDE.replace("12.5", "about 12"));
    folder.assert_refuses("rbolt gpu report damaged.csv", "line 2: VALUBusy");
    folder.write("damaged.csv", WIDE.replace("13.5", "high"));
    folder.assert_refuses(
        "rbolt gpu report damaged.csv",
        "line 3: VALUBusy \"high\" is not a number",
    );
}

#[test]
fn a_column_added_to_a_trace_is_named() {
    let folder = Folder::new();
    folder.write(
        "a.csv",
        "Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp,Power,Empty,\n1,k,1,2,300,,x\n",
    );
    let found = report(&folder, "a.csv");
    assert_eq!(
        json!([found["unread_columns"], found["traced"]]),
        json!([["Power", "column 7"], true])
    );
}

#[test]
fn statistics_count_unless_their_trace_is_there() {
    let folder = Folder::new();
    folder.shell("mkdir run");
    folder.write(
        "run/1_kernel_stats.csv",
        format!("{STATISTICS}Total,1002,517650434,,,,,\n"),
    );
    folder.write("run/1_hip_api_stats.csv", STATISTICS);
    folder.shell("rbolt gpu convert run -o again.csv; rbolt gpu convert run -o again/");
    for input in ["run", "run/*", "again.csv", "again"] {
        let found = report(&folder, input);
        assert_eq!(
            json!([
                row(&found["kernels"][0]),
                row(&found["kernels"][1]),
                found["dispatches"]
            ]),
            json!([
                [
                    "step(int, double)",
                    1000,
                    517_647_434,
                    510_404,
                    null,
                    527_365
                ],
                ["sum", 2, 3000, 1000, null, 2000],
                1002
            ])
        );
    }
    let text = folder.shell("rbolt gpu report run");
    assert!(
        text.matches("518 ms").count() == 2 && !text.contains("Trace health"),
        "{text}"
    );
    folder.assert_refuses("rbolt gpu convert run -o run.db", "only kernel statistics");
    folder.assert_refuses("rbolt gpu report run --from 1ms", "need a kernel trace");

    folder.write(
        "run/1_kernel_trace.csv",
        "Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n1,sum,1000,2000\n",
    );
    assert_eq!(report(&folder, "run")["total_ns"], 1000);
}

#[test]
fn a_counter_run_under_the_name_of_a_trace_adds_no_time() {
    let folder = Folder::new();
    folder.shell("mkdir run");
    let columns = "Agent_Id,Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp";
    folder.write(
        "run/x_kernel_trace.csv",
        format!("{columns}\n1,1,k,1000,2000\n"),
    );
    let rows = "1,1,k,10000,15000,SQ_WAVES,64\n1,2,k,20000,25000,SQ_WAVES,32";
    folder.write(
        "run/x_counter_collection.csv",
        format!("{columns},Counter_Name,Counter_Value\n{rows}\n"),
    );
    folder.shell("rbolt gpu convert run -o run.db; rbolt gpu convert run.db -o again/");
    for input in ["run", "run.db", "again"] {
        let found = report(&folder, input);
        let mean = &found["kernels"][0]["counters"]["SQ_WAVES"]["mean"];
        assert_eq!(
            json!([found["total_ns"], found["counter_only_dispatches"], mean]),
            json!([1000, 2, 48.0]),
            "{input}"
        );
    }
}

#[test]
fn samples_of_like_instructions_show_their_source_lines() {
    let folder = Folder::new();
    let row = |line| {
        format!("1,1,s_waitcnt vmcnt(0),/home/user/a/long/way/down/to/the/kernels.cpp:{line}\n")
    };
    folder.write(
        "a.csv",
        format!(
            "Sample_Timestamp,Dispatch_Id,Instruction,Instruction_Comment\n{}{}",
            row(10),
            row(99)
        ),
    );
    let text = folder.shell("rbolt gpu report a.csv");
    assert!(
        text.contains("kernels.cpp:10") && text.contains("kernels.cpp:99"),
        "{text}"
    );
}
