//! One capture gives one report, in every format and after every conversion.

use std::ops::Range;

use serde_json::{Value, json};

use crate::capture::{self, LENGTH, ORIGIN, Run};
use crate::common::Folder;
use crate::report;

/// The report, less the names of the files.
fn figures(folder: &Folder, arguments: &str) -> Value {
    let mut found = report(folder, arguments);
    found["files"].take();
    let processes = found["processes"].as_array_mut().unwrap();
    processes.sort_by_key(|process| process["pid"].as_u64());
    for process in processes {
        (process["agents"].as_array_mut().unwrap()).sort_by_key(|agent| agent["index"].as_u64());
    }
    (found["spm"].as_array_mut().unwrap()).sort_by_key(|map| map["agent"].as_u64());
    found
}

/// The folders `json`, `csv` and `db` each hold all the runs, and `mixed` has each run in another format.
fn written(runs: &[Run], seed: u64) -> Folder {
    let folder = Folder::new();
    folder.shell("mkdir json csv db mixed");
    for (run, turn) in runs.iter().zip(seed..) {
        run.write_json(&folder, "json");
        run.write_csv(&folder, "csv", seed.is_multiple_of(2));
        run.write_database(&folder, "db");
        match turn % 3 {
            0 => run.write_json(&folder, "mixed"),
            1 => run.write_csv(&folder, "mixed", true),
            _ => run.write_database(&folder, "mixed"),
        }
    }
    folder
}

/// The runs whose times count.
fn timing(runs: &[Run]) -> Vec<&Run> {
    let has_trace = runs.iter().any(|run| !run.has_counters);
    runs.iter()
        .filter(|run| run.has_counters != has_trace)
        .collect()
}

#[test]
fn every_pair_of_formats_gives_the_same_report() {
    for seed in [0, 1, 2, 3, 4, 9, 13, 14] {
        let runs = capture::runs(seed);
        let folder = written(&runs, seed);
        let expected = figures(&folder, "json");
        let dispatches = || timing(&runs).into_iter().flat_map(|run| &run.dispatches);
        let total: u64 = dispatches().map(|it| it.end - it.start).sum();
        assert_eq!(
            json!([expected["dispatches"], expected["total_ns"]]),
            json!([dispatches().count(), total])
        );
        if let Some(map) = expected["spm"].get(0) {
            let place = |it: &Value| json!([it["shader_engine"], it["shader_array"], it["wgp"]]);
            let places = Value::from_iter(map["locations"].as_array().unwrap().iter().map(place));
            assert_eq!(places, json!([[null, null, null], [1, 0, 0], [3, 1, 2]]));
        }

        for source in ["json", "csv", "db", "mixed"] {
            let mut inputs = vec![source.to_owned()];
            for input in 0..3 {
                for ending in [".db", "/"] {
                    let output = format!("{source}{}{ending}", inputs.len());
                    folder.shell(&format!("rbolt gpu convert {} -o {output}", inputs[input]));
                    inputs.push(output);
                }
            }
            for input in &inputs {
                assert_eq!(figures(&folder, input), expected, "seed {seed}: {input}");
            }
        }

        // One table holds only a part, and a timeline can't be read back.
        folder.shell("rbolt gpu convert mixed -o one.csv --table kernels; rbolt gpu convert mixed -o timeline.json");
        let one = figures(&folder, "one.csv");
        for key in [
            "dispatches",
            "total_ns",
            "traced",
            "counter_only_dispatches",
            "health",
        ] {
            assert_eq!(one[key], expected[key], "seed {seed}: {key}");
        }
        let timeline = folder.json("timeline.json");
        let events = || timeline["traceEvents"].as_array().unwrap().iter();
        let slices = events().filter(|it| {
            it["ph"] == "X"
                && it["args"]["counter_run"].is_null() != expected["timed_under_counters"]
        });
        assert_eq!(
            slices
                .map(|it| (it["dur"].as_f64().unwrap() * 1e3).round() as u64)
                .sum::<u64>(),
            total
        );
        let spans: usize = runs
            .iter()
            .map(|run| run.copies.len() + run.markers.len())
            .sum();
        assert_eq!(events().filter(|it| it["ph"] == "b").count(), spans);
    }
}

/// Looks at each nanosecond: how many had a kernel, only a copy, or neither.
fn split(run: &Run, agent: u64, moments: impl Iterator<Item = u64>) -> [u64; 3] {
    let mut counts = [0; 3];
    for moment in moments {
        let kernel = run
            .dispatches
            .iter()
            .any(|it| it.agent == agent && (it.start..it.end).contains(&moment));
        let copy = run
            .copies
            .iter()
            .any(|it| it.what.contains(&agent) && (it.start..it.end).contains(&moment));
        counts[[kernel, copy, true].iter().position(|&it| it).unwrap()] += 1;
    }
    counts
}

fn extent(run: &Run) -> Range<u64> {
    let dispatches = run.dispatches.iter().map(|it| [it.start, it.end]);
    let others = run
        .copies
        .iter()
        .map(|it| [it.start, it.end])
        .chain(run.markers.iter().map(|it| [it.start, it.end]));
    let times: Vec<_> = dispatches.chain(others).flatten().collect();
    *times.iter().min().unwrap()..*times.iter().max().unwrap()
}

#[test]
fn activity_and_limits_agree_with_a_look_at_every_nanosecond() {
    let parts = |it: &Value| json!([it["kernels_ns"], it["copies_ns"], it["idle_ns"]]);
    for seed in [0, 2, 8, 10, 12, 14] {
        let runs = capture::runs(seed);
        let (folder, timing) = (written(&runs, seed), timing(&runs));
        let origin = timing.iter().map(|run| extent(run).start).min().unwrap();
        let whole = report(&folder, "mixed");
        for (options, agents, window) in [
            ("", &[1, 2][..], ORIGIN..ORIGIN + LENGTH),
            ("--agent 2", &[2], ORIGIN..ORIGIN + LENGTH),
            (
                "--from 500ns --to 2.9us",
                &[1, 2],
                origin + 500..origin + 2900,
            ),
            ("--agent 1 --to 3us", &[1], origin..origin + 3000),
        ] {
            let found = report(&folder, &format!("mixed {options}"));
            let all = timing.iter().flat_map(|run| &run.dispatches);
            let kept = all.filter(|it| agents.contains(&it.agent) && window.contains(&it.start));
            assert_eq!(
                found["total_ns"],
                kept.map(|it| it.end - it.start).sum::<u64>(),
                "{seed} {options}"
            );
            assert_eq!(
                found["health"]["missing_ids"],
                whole["health"]["missing_ids"]
            );

            let gpus = || {
                timing
                    .iter()
                    .flat_map(|run| agents.iter().map(move |&agent| (*run, agent)))
            };
            let expected = gpus().map(|(run, agent)| {
                json!(split(
                    run,
                    agent,
                    extent(run).filter(|it| window.contains(it))
                ))
            });
            let rows = found["activity"]["gpus"].as_array().unwrap();
            assert_eq!(
                Value::from_iter(rows.iter().map(parts)),
                Value::from_iter(expected),
                "{seed} {options}"
            );
            let markers = found["activity"]["markers"].as_array().unwrap();
            assert!(!markers.is_empty() || !options.is_empty());
            for marker in markers {
                let expected = gpus().map(|(run, agent)| {
                    let is_open = |moment: &u64| {
                        run.markers.iter().any(|it| {
                            marker["name"] == it.what && (it.start..it.end).contains(moment)
                        })
                    };
                    split(run, agent, window.clone().filter(is_open))
                });
                let expected = expected.fold([0; 3], |sums, each| {
                    [0, 1, 2].map(|part| sums[part] + each[part])
                });
                assert_eq!(parts(marker), json!(expected), "{seed} {options}");
            }
        }
    }
}

#[test]
fn counters_and_spm_values_follow_their_dispatches() {
    let folder = written(&capture::runs(9), 0);
    let sums = |options: &str| {
        let found = report(&folder, &format!("json {options}"));
        let sum = |key: &str, path: &str| -> f64 {
            let rows = found[key].as_array().unwrap().iter();
            rows.filter_map(|row| row.pointer(path)?.as_f64()).sum()
        };
        [sum("kernels", "/counters/SQ_WAVES/sum"), sum("spm", "/sum")]
    };
    let (whole, first, second) = (sums(""), sums("--agent 1"), sums("--agent 2"));
    assert!(first.iter().chain(&second).all(|&sum| sum > 0.0));
    assert_eq!(whole, [first[0] + second[0], first[1] + second[1]]);

    folder.assert_refuses(
        "rbolt gpu report json --agent 0",
        "nothing ran on agent 0, only on 1, 2",
    );
    folder.assert_refuses(
        "rbolt gpu report json --from 1s",
        "no dispatch is left for from 1",
    );
    folder.assert_refuses("rbolt gpu convert json -o csv/", "the folder is not empty");
    let text = folder.shell("rbolt gpu report json --agent 2");
    assert!(
        text.contains("Limited to") && text.contains("While each marker was open"),
        "{text}"
    );
}
