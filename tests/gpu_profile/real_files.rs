//! Captures from real GPUs, which are not the project's to ship.

use std::collections::BTreeMap;

use serde_json::json;

use crate::common::{Folder, require, shared_data};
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
