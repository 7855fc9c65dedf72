//! Reports and conversions of small profiles whose answers are known.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::common::{Folder, require, stderr};
use crate::{dispatch, report, results, symbols};

fn with_trace(names: &[&str], dispatches: impl IntoIterator<Item = Value>) -> Folder {
    let folder = Folder::new();
    let records = json!({"kernel_dispatch": Value::from_iter(dispatches)});
    folder.write(
        "run.json",
        results(json!({"kernel_symbols": symbols(names), "buffer_records": records})),
    );
    folder
}

#[test]
fn every_fault_of_a_trace_is_counted_and_survives_conversion() {
    let folder = with_trace(
        &["_Z4slowPf", "quick"],
        [
            dispatch(1, 1, 1, 100, 200),
            dispatch(2, 1, 1, 200, 500),
            dispatch(3, 2, 1, 470, 510),
            dispatch(3, 2, 2, 110, 120),
            dispatch(7, 2, 2, 600, 600),
            dispatch(9, 2, 2, 700, 695),
        ],
    );
    folder.shell("rbolt gpu convert run.json -o run.db && rbolt gpu convert run.json -o run.csv");
    assert_eq!(report(&folder, "run.json run.db")["dispatches"], 6);
    for file in ["run.json", "run.db", "run.csv"] {
        let found = report(&folder, file);
        assert_eq!(
            found["health"],
            json!({"duplicate_ids": 1, "id_gaps": 2, "missing_ids": 4, "overlaps": 1, "longest_overlap_ns": 30,
                   "ties": 1, "non_positive_durations": 2, "untimed": 0, "floor": null})
        );
        let kernel = |rank: usize| {
            json!(
                ["name", "dispatches", "total_ns", "median_ns"]
                    .map(|key| &found["kernels"][rank][key])
            )
        };
        assert_eq!(
            [kernel(0), kernel(1)],
            [
                json!(["slow(float*)", 2, 400, 200]),
                json!(["quick", 4, 50, 5])
            ]
        );
    }
}

#[test]
fn a_floor_takes_several_kernels_that_pile_up() {
    let floor = |kernels: u64, duration: fn(u64) -> u64| {
        let dispatches = (1..=300)
            .map(|id| dispatch(id, 1 + id % kernels, 1, id << 20, (id << 20) + duration(id)));
        report(&with_trace(&["a", "b", "c"], dispatches), "run.json")["health"]["floor"].clone()
    };
    let piled: fn(u64) -> u64 = |id| if id <= 100 { 4000 } else { id * 500 };
    assert_eq!(
        floor(3, piled),
        json!({"duration_ns": 4000, "dispatches": 100, "kernels": 3})
    );
    assert_eq!(floor(1, piled), Value::Null);
    assert_eq!(floor(3, |id| id * 300), Value::Null);
}

/// Two shader engines of two WGPs each, sampled twice; one value is invalid.
fn with_spm() -> Folder {
    let value = |engine: u64, wgp: u64, time: u64| {
        let value = if (engine, wgp, time) == (0, 0, 2) {
            u64::MAX
        } else {
            1000 * engine + 10 * wgp + time
        };
        json!({"counter_id": {"handle": 1}, "instance_id": 1 << 48 | wgp << 30 | engine << 12, "timestamp": time, "value": value})
    };
    let records: Value = (0..8)
        .map(|bits| value(bits & 1, bits >> 1 & 1, 1 + (bits >> 2)))
        .collect();
    let dimensions = json!([{"name": "DIMENSION_SHADER_ENGINE"}, {"name": "DIMENSION_WGP"}]);
    let folder = Folder::new();
    let fields = json!({
        "kernel_symbols": symbols(&["k"]),
        "counters": [{"id": {"handle": 1}, "name": "SQC_ICACHE_MISSES", "dimensions": dimensions}],
        "callback_records": {"spm_counter_collection": [{"dispatch_data": dispatch(1, 1, 1, 0, 0), "records": records}]},
    });
    folder.write("run.json", results(fields));
    folder
}

#[test]
fn spm_is_a_map_by_location() {
    let folder = with_spm();
    let map = &report(&folder, "run.json")["spm"][0];
    assert_eq!(
        (&map["invalid_values"], &map["sum"]),
        (&json!(1), &json!(4050.0))
    );
    assert_eq!(
        map["locations"][3],
        json!({"xcc": null, "shader_engine": 1, "shader_array": null, "wgp": 1, "instance": 0, "values": 2, "sum": 2023.0})
    );
    let text = folder
        .shell("rbolt gpu report run.json")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        text.contains("Location WGP 0 WGP 1 SE 0 1 23 SE 1 2,003 █ 2,023 █"),
        "{text}"
    );
}

#[test]
fn convert_says_what_it_leaves_out() {
    let folder = with_spm();
    let output = folder.rbolt(&["gpu", "convert", "run.json", "-o", "run.csv"]);
    assert!(
        stderr(&output).contains("--table kernels lists the dispatches (1)"),
        "{}",
        stderr(&output)
    );
    assert_eq!(
        folder.shell("grep -c 'SQC_ICACHE_MISSES.XCC: , Instance: 0, SE: 1, SA: , WGP: 1' run.csv"),
        "2\n"
    );
    folder.shell(
        "rbolt gpu convert run.json -o a.db && rbolt gpu convert run.json -o b.db && cmp a.db b.db",
    );
    folder.shell("gzip a.db && rbolt gpu convert a.db.gz -o again.csv && cmp run.csv again.csv");

    folder.assert_refuses(
        "rbolt gpu convert run.json -o out.csv --table counters",
        "no counter values",
    );
    folder.assert_refuses(
        "rbolt gpu convert run.json -o ./run.json",
        "would replace the input",
    );
    folder.assert_refuses(
        "rbolt gpu convert run.json -o missing/out.db",
        "missing/out.db",
    );
    folder.assert_refuses("rbolt gpu report nothing.db -o out.html", "nothing.db");
    assert_eq!(
        folder
            .rbolt(&["gpu", "convert", "run.json", "-o", "run.xlsx"])
            .status
            .code(),
        Some(2)
    );
}

const HOSTILE_NAME: &str = "</summary></script><img src=x onerror=alert(1)>\u{1b}[2J";

fn with_nine_kernels() -> Folder {
    let names = ["k1", "k2", "k3", "k4", "k5", "k6", "k7", "k8", HOSTILE_NAME];
    with_trace(
        &names,
        (1..=9).map(|id| dispatch(id, id, 1, id << 20, (id << 20) + id * 300)),
    )
}

#[test]
fn names_stay_text_and_secrets_stay_out() {
    let folder = with_nine_kernels();
    for name in ["out.txt", "out.html", "out.json"] {
        let text = folder.shell(&format!(
            "rbolt gpu report run.json -o {name} && cat {name}"
        ));
        assert!(
            text.contains("onerror") && !text.contains('\u{1b}') && !text.contains("do-not-show"),
            "{name}"
        );
    }
    let page = folder.shell("cat out.html");
    assert!(!page.contains("<img") && !page.contains("://"));
}

#[test]
fn the_page_sorts_and_searches_in_a_browser() {
    require(&["chromium"]);
    let folder = with_nine_kernels();
    let page = folder.shell("rbolt gpu report run.json -o page.html && cat page.html");
    let script = r#"<script>
        const table = document.querySelector(".ranked"), search = table.querySelector("input");
        const ranks = () => [...table.querySelectorAll("tbody tr:not([hidden])")].map((row) => row.cells[0].textContent).join("");
        const time = [...table.querySelectorAll("th button")].find((button) => button.textContent === "Time");
        time.click();
        time.click();
        const ascending = ranks();
        search.value = "K2";
        search.dispatchEvent(new Event("input"));
        document.title = `sorted ${ascending}, found ${ranks()}`;
    </script>"#;
    folder.write("driven.html", page + script);
    let is_root = folder.path("driven.html").metadata().unwrap().uid() == 0;
    let result = folder.shell(&format!(
        "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir=browser {} --dump-dom \"file://$PWD/driven.html\"",
        if is_root { "--no-sandbox" } else { "" }
    ));
    assert!(
        result.contains("<title>sorted 987654321, found 8</title>"),
        "{result}"
    );
}
