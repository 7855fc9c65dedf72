//! A file of each format opens, and gives all that the release that wrote it read from it. Files of yet earlier
//! versions are in `tests/profiles/stored.rs`.

use rbolt::internals::AddressMap;
use rbolt_profile::cpu::perf;
use serde_json::Value;

use crate::common::Folder;
use crate::released_files;

fn text(folder: &Folder, name: &str) -> String {
    String::from_utf8(folder.read(name)).unwrap()
}

#[track_caller]
fn assert_same_counts(name: &str) {
    let folder = released_files();
    folder.shell(&format!(
        "rbolt profile convert {name} --binary app -o now.fdata"
    ));
    assert_eq!(
        text(&folder, "now.fdata"),
        text(&folder, &format!("{name}.fdata"))
    );
    folder.shell(&format!(
        "rbolt app -o now --data {name}; test $(./now) = $(./app)"
    ));
}

#[test]
fn profile_3() {
    assert_same_counts("profile");
}

#[test]
fn counter_folder_and_plan_1() {
    assert_same_counts("counts");
}

#[test]
fn standalone_counter_file_1() {
    assert_same_counts("standalone");
    // It has the program's names too, and so needs no program.
    let folder = released_files();
    let merged = folder.shell("rbolt -q install-links .; ./merge-fdata standalone | sort");
    assert_eq!(merged, folder.shell("sort standalone.fdata"));
}

#[test]
fn forecast_1() {
    assert_same_counts("perf.data");
    let folder = released_files();
    // Each forecast starts with its magic and the number of its branches.
    let bytes = folder.read("perf.data");
    let stored: u64 = (bytes.array_windows())
        .filter_map(|&[a, b, c, d, low, high]| {
            (&[a, b, c, d] == b"rbf1").then_some(u64::from(u16::from_le_bytes([low, high])))
        })
        .sum();
    let objects = perf::read(&folder.path("perf.data")).unwrap().objects;
    let read = objects.iter().flat_map(|object| &object.counts.forecasts);
    assert_eq!(read.map(|branch| branch.count).sum::<u64>(), stored);
    assert!(stored > 1000);
}

#[test]
fn address_map_2() {
    let folder = released_files();
    folder.shell("objcopy -O binary --only-section=.note.rbolt app.bolt note");
    let map = AddressMap::from_note(&folder.read("note")).unwrap();
    let report = folder.json("report.json");
    let functions = report["functions"].as_array().unwrap();
    assert_eq!(map.functions.len(), functions.len());
    for function in functions {
        let mapped = map
            .function_entered_at(function["address"].as_u64().unwrap())
            .unwrap();
        let reported = function["fragments"].as_array().unwrap().iter();
        let reported = reported.map(|it| ["address", "size"].map(|key| it[key].as_u64().unwrap()));
        assert!(
            mapped
                .fragments
                .iter()
                .map(|it| [it.address, it.size()])
                .eq(reported),
            "{function}"
        );
    }
    let tables = map.functions.iter().flat_map(|function| &function.tables);
    assert_eq!(Vec::from_iter(tables.map(|table| table.entry_count)), [6]);
}

/// Whether `new` has all that `old` has. It may have more fields.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| holds(new, old))),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn rocpd_3_0_5() {
    let folder = released_files();
    folder.shell("rbolt gpu report rocpd.db --code kernels.hsaco -o now.json");
    assert!(
        holds(&folder.json("now.json"), &folder.json("rocpd.json")),
        "{}",
        text(&folder, "now.json")
    );
    for table in ["kernels", "counters", "spm"] {
        folder.shell(&format!(
            "rbolt gpu convert rocpd.db --table {table} -o now.csv"
        ));
        assert_eq!(
            text(&folder, "now.csv"),
            text(&folder, &format!("rocpd.{table}.csv"))
        );
    }
}
