//! Captures from real GPUs, which are not the project's to ship.

use std::collections::BTreeMap;

use serde_json::json;

use crate::common::{Folder, require, shared_data};
use crate::compare::verdicts;
use crate::report;

/// A folder in which `data/` leads to the captures.
fn with_captures() -> Folder {
    let folder = Folder::new();
    std::os::unix::fs::symlink(shared_data("rocm"), folder.path("data")).unwrap();
    folder
}

#[test]
#[ignore = "reads ../shared/data"]
fn a_training_run_is_the_same_in_every_format() {
    require(&["sqlite3"]);
    let folder = with_captures();
    folder.shell("rbolt gpu convert data/training_results.json.gz -o run.db && rbolt gpu convert run.db -o run.csv");
    let original = report(&folder, "data/training_results.json.gz");
    assert_eq!(
        [
            &original["dispatches"],
            &original["total_ns"],
            &original["queues"]
        ],
        [43_915, 4_441_741_378u64, 5]
    );
    assert_eq!(
        original["health"],
        json!({"duplicate_ids": 0, "id_gaps": 0, "missing_ids": 0, "overlaps": 1275, "longest_overlap_ns": 568,
               "ties": 12_119, "non_positive_durations": 0, "untimed": 0, "floor": null})
    );
    assert_eq!(
        folder.shell("sqlite3 run.db 'SELECT count(*), sum(duration) FROM kernels'"),
        "43915|4441741378\n"
    );
    for converted in ["run.db", "run.csv"] {
        let converted = report(&folder, converted);
        assert_eq!(
            [&converted["kernels"], &converted["health"]],
            [&original["kernels"], &original["health"]]
        );
    }

    // Perfetto drops slices that overlap on one thread.
    folder.shell("rbolt gpu convert run.db -o trace.json");
    let mut threads: BTreeMap<u64, Vec<[u64; 2]>> = BTreeMap::new();
    for event in folder.json("trace.json")["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["ph"] == "X")
    {
        let slice = ["ts", "dur"].map(|key| (event[key].as_f64().unwrap() * 1000.0).round() as u64);
        threads
            .entry(event["tid"].as_u64().unwrap())
            .or_default()
            .push(slice);
    }
    for slices in threads.values_mut() {
        slices.sort();
        assert!(slices.is_sorted_by(|[start, duration], [next, _]| start + duration <= *next));
    }
    let durations = || threads.values().flatten().map(|[_, duration]| duration);
    assert_eq!(
        (durations().count(), durations().sum::<u64>()),
        (43_915, 4_441_741_378)
    );
}

#[test]
#[ignore = "reads ../shared/data"]
fn a_csv_trace_with_counters_from_other_runs() {
    let folder = with_captures();
    let found = report(&folder, "data/*.csv");
    assert_eq!(
        [
            &found["dispatches"],
            &found["total_ns"],
            &found["counter_only_dispatches"]
        ],
        [144, 1_857_381, 68]
    );

    folder.shell("rbolt gpu convert data/*.csv -o all.db; rbolt gpu convert all.db -o all/");
    for converted in ["all.db", "all"] {
        assert_eq!(report(&folder, converted)["kernels"], found["kernels"]);
    }

    // The sum of the file's Counter_Value column, which the csv crate reads here.
    let mut file =
        csv::Reader::from_path(folder.path("data/decode_fetch_counter_collection.csv")).unwrap();
    let expected: f64 = file
        .records()
        .map(|row| row.unwrap()[16].parse::<f64>().unwrap())
        .sum();
    let kernels = found["kernels"].as_array().unwrap().iter();
    let sum: f64 = kernels
        .filter_map(|kernel| kernel["counters"]["FETCH_SIZE"]["sum"].as_f64())
        .sum();
    assert!(
        expected > 0.0 && (sum - expected).abs() < 1e-6,
        "{sum} and {expected}"
    );
}

#[test]
#[ignore = "reads ../shared/data"]
fn a_planted_change_is_found_and_two_halves_have_none() {
    let folder = with_captures();
    folder.shell("rbolt gpu convert data/training_results.json.gz -o run.csv");
    let mut file = csv::Reader::from_path(folder.path("run.csv")).unwrap();
    let header = file.headers().unwrap().clone();
    let rows: Vec<_> = file.records().map(Result::unwrap).collect();
    let [name, start, end] = ["Kernel_Name", "Start_Timestamp", "End_Timestamp"]
        .map(|column| header.iter().position(|it| it == column).unwrap());
    // Makes the kernels whose names start with `planted` 5% slower.
    let write = |file: &str, rows: &[csv::StringRecord], planted: &str| {
        let mut output = csv::Writer::from_path(folder.path(file)).unwrap();
        output.write_record(&header).unwrap();
        for row in rows {
            let mut cells: Vec<_> = row.iter().map(str::to_owned).collect();
            if row[name].starts_with(planted) {
                let [from, to] = [start, end].map(|column| row[column].parse::<u64>().unwrap());
                cells[end] = (to + (to - from) / 20).to_string();
            }
            output.write_record(cells).unwrap();
        }
    };
    let changed = |arguments: &str| {
        let mut found = verdicts(&folder, arguments).as_object().unwrap().clone();
        found.retain(|_, verdict| verdict == "slower" || verdict == "faster");
        serde_json::Value::Object(found)
    };

    // The first is the noisiest kernel of all.
    for planted in [
        "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>)",
        "attn_fwd",
    ] {
        write("planted.csv", &rows, planted);
        assert_eq!(changed("run.csv planted.csv"), json!({planted: "slower"}));
        assert_eq!(changed("planted.csv run.csv"), json!({planted: "faster"}));
    }
    // The whole run, and then only its training steps.
    for rows in [&rows[..], &rows[4000..]] {
        let (first, second) = rows.split_at(rows.len() / 2);
        write("first.csv", first, "none");
        write("second.csv", second, "none");
        assert_eq!(changed("first.csv second.csv"), json!({}));
        write("second.csv", second, "attn_fwd");
        assert_eq!(
            changed("first.csv second.csv"),
            json!({"attn_fwd": "slower"})
        );
    }
}
