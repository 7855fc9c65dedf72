//! What the JSON calls counted is true, and the rest is marked.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::common::stderr;
use crate::runs::{RUNS, reports};
use crate::{function, list, number, report, text};

fn share(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn blocks(function: &Value) -> &[Value] {
    list(&function["code"]["blocks"])
}

fn advice<'r>(report: &'r Value, kind: &str) -> Option<&'r Value> {
    list(&report["advice"]).iter().find(|it| it["kind"] == kind)
}

#[test]
fn counted_blocks_and_calls_are_those_of_an_exact_run() {
    let folder = reports();
    let exact = folder.json("exact.json");
    let mut sources = BTreeSet::new();
    for run in ["bolt", "stale"] {
        let mut counted = 0;
        for own in list(&folder.json(&format!("{run}.json"))["functions"]) {
            let mut functions = list(&exact["functions"]).iter();
            let Some(truth) = functions.find(|it| it["name"] == own["name"]) else {
                assert_eq!(own["count_source"], "guessed", "{run}: {}", own["name"]);
                continue;
            };
            if own["calls_source"] == "counted" {
                assert_eq!(own["calls"], truth["calls"], "{run}: {}", own["name"]);
            }
            let original = blocks(truth).iter().filter(|it| !it["old"].is_null());
            let counts: HashMap<_, _> = original.map(|it| (&it["old"], &it["count"])).collect();
            for block in blocks(own).iter().filter(|it| !it["old"].is_null()) {
                sources.extend(block["count_source"].as_str().map(str::to_owned));
                if block["count_source"] == "counted" {
                    assert_eq!(
                        &block["count"], counts[&block["old"]],
                        "{run}: {}",
                        own["name"]
                    );
                    counted += 1;
                }
            }
        }
        assert!(counted > 500, "{run}: {counted}");
    }
    assert_eq!(Vec::from_iter(sources), ["counted", "guessed", "inferred"]);
}

#[test]
fn each_kind_of_profile_gives_its_own_sources() {
    let folder = reports();
    let [exact, bolt, samples, stale] = RUNS.map(|run| folder.json(&format!("{run}.json")));
    let sources = |report: &Value| -> BTreeSet<String> {
        let functions = list(&report["functions"]).iter();
        let all = functions.flat_map(|function| {
            let jumps = blocks(function).iter().flat_map(|it| list(&it["jumps"]));
            blocks(function).iter().chain(jumps).chain([function])
        });
        all.filter_map(|it| Some(it["count_source"].as_str()?.to_owned()))
            .collect()
    };
    assert_eq!(Vec::from_iter(sources(&exact)), ["counted"]);
    assert!(advice(&exact, "guessed_counts").is_none());
    assert!(!sources(&samples).contains("counted"));
    assert_eq!(samples["profile"]["kind"], "timer_samples");
    assert_eq!(stale["profile"]["from_other_build"], true);
    assert_eq!(function(&stale, "edited")["count_source"], "inferred");
    assert_eq!(function(&stale, "interpret")["count_source"], "counted");

    let interpreter = function(&bolt, "interpret");
    assert_eq!(interpreter["count_source"], "guessed");
    assert_eq!(interpreter["calls_source"], "inferred");
    assert_eq!(blocks(interpreter)[0]["count_source"], "inferred");
    assert_eq!(interpreter["split_reason"], "no_records");
    assert_ne!(interpreter["taken_branches"]["before"], 0);
    assert_eq!(function(&bolt, "complain")["calls_source"], "guessed");
    assert_eq!(function(&bolt, "called_by_both")["calls_source"], "counted");
    let guesses = advice(&bolt, "guessed_counts").unwrap();
    assert_eq!(guesses["functions"][0]["name"], "interpret");

    let twin = function(&exact, "second_twin");
    assert_eq!(twin["split_reason"], "shared_copy");
    assert_eq!(twin["count_source"], Value::Null);

    // A processor's branch stacks hold only some of the branches that ran.
    let [from, to] = ["leaf_twice", "leaf"].map(|name| number(&function(&exact, name)["address"]));
    folder.write("branches", format!("B {from:x} {to:x} 120 0\n"));
    let branches = report(&folder, "--dry-run --data branches");
    assert_eq!(branches["profile"]["kind"], "branch_samples");
    assert_eq!(function(&branches, "leaf")["calls_source"], "inferred");
    assert!(sources(&report(&folder, "--dry-run --shuffle 1")).is_empty());
}

#[test]
fn the_terminal_marks_guesses_too() {
    let folder = reports();
    let share = 100.0 * share(&folder.json("bolt.json")["summary"]["execution_guessed"]);
    let plain = folder.try_shell("rbolt app -o out --data bolt.data --skip-funcs untouched");
    let summary = stderr(&plain) + &crate::common::stdout(&plain);
    assert!(
        summary.contains(&format!("about {share:.1}% of execution")),
        "{summary}"
    );
    for (start, caveat) in [
        ("guessed: ", "may be far off"),
        ("taken branches: ", "guessed counts are left out"),
    ] {
        let line = summary.lines().find(|line| line.starts_with(start));
        assert!(line.unwrap().contains(caveat), "{summary}");
    }
    let exact = folder.shell("rbolt app --dry-run --data exact.data --report 2>&1");
    assert!(!exact.contains("guess"), "{exact}");
    let listing =
        folder.shell("rbolt app --dry-run --data bolt.data --report --report-function interpret");
    for expected in [
        "laid out from guesses",
        " after (guessed)",
        "the total includes guesses",
        "no record of any branch in this function",
    ] {
        assert!(listing.contains(expected), "no {expected}");
    }
    let listing =
        folder.shell("rbolt app --dry-run --data samples.data --report-function interpret");
    assert!(listing.contains("calls unknown") && listing.contains("overstate the gain"));

    // A function that the profile ranks low still comes with its code, if it seems to run much.
    let limited = report(&folder, "--dry-run --data bolt.data --report-limit 8");
    assert!(function(&limited, "interpret").get("code").is_some());
}

#[test]
fn each_square_names_the_function_with_the_most_execution_in_it() {
    let folder = reports();
    for run in RUNS {
        let report = folder.json(&format!("{run}.json"));
        let (map, functions) = (&report["heat_map"], list(&report["functions"]));
        let cell_bytes = number(&map["cell_bytes"]);
        let bytes_run = |function: &Value| -> f64 {
            let of_block =
                |it: &Value| share(&it["count"]) * it["old"]["size"].as_f64().unwrap_or(0.0);
            blocks(function).iter().map(of_block).sum()
        };
        let optimized: f64 = functions
            .iter()
            .map(|it| share(&it["execution_share"]))
            .sum();
        let execution = functions.iter().map(bytes_run).sum::<f64>() / optimized;
        let left_alone = list(&report["left_alone"]);
        let rest: f64 = left_alone
            .iter()
            .map(|it| share(&it["execution_share"]))
            .sum();
        assert!((optimized + rest - 1.0).abs() < 1e-9);
        for function in functions {
            let expected = bytes_run(function) / execution;
            assert!((share(&function["execution_share"]) - expected).abs() < 1e-9);
        }

        for (place, time) in [("old", "before"), ("new", "after")] {
            // By cell, and then by function.
            let mut heat: HashMap<u64, HashMap<u64, f64>> = HashMap::new();
            let mut add = |function: &Value, extent: &Value, per_byte: f64| {
                let start = number(&extent["address"]);
                for byte in (start..start + number(&extent["size"])).filter(|_| per_byte > 0.0) {
                    let cell = heat.entry(byte / cell_bytes).or_default();
                    *cell.entry(number(&function["address"])).or_default() += per_byte;
                }
            };
            for function in functions {
                for block in blocks(function).iter().filter(|it| !it[place].is_null()) {
                    add(function, &block[place], share(&block["count"]));
                }
            }
            for left in left_alone {
                let per_byte = share(&left["execution_share"]) * execution / share(&left["size"]);
                (list(&left["parts"]).iter()).for_each(|part| add(left, part, per_byte));
            }
            let total: f64 = heat.values().flat_map(HashMap::values).sum();
            let mut named = 0;
            for region in [&map["old_code"], &map["new_code"]] {
                let cells = number(&region["address"]) / cell_bytes..;
                for (cell, hottest) in cells.zip(list(&region[format!("hottest_{time}")])) {
                    assert_eq!(hottest.is_null(), !heat.contains_key(&cell), "{run} {time}");
                    let Some(heat) = heat.get(&cell) else {
                        continue;
                    };
                    let own = heat[&number(&hottest["function"])];
                    assert!(heat.values().all(|&other| other <= own * (1.0 + 1e-9)));
                    assert!((share(&hottest["share"]) * total / own - 1.0).abs() < 1e-5);
                    named += 1;
                }
            }
            assert_eq!(named, heat.len());
        }
    }
}

#[test]
fn the_overview_accounts_for_every_function_and_for_lost_bytes() {
    use object::{Object, ObjectSection};

    let folder = reports();
    let summary = &folder.json("exact.json")["summary"];
    let kinds = ["optimized", "left_alone", "unseen"];
    let numbers = kinds.map(|kind| number(&summary[format!("functions_{kind}")]));
    assert_eq!(numbers.iter().sum::<u64>(), summary["functions_total"]);
    assert!(!numbers.contains(&0));

    let input = folder.read("app");
    let elf = object::File::parse(input.as_slice()).unwrap();
    let relocations = elf.sections().filter(|section| {
        let name = section.name().unwrap();
        name.starts_with(".rela.") && section.address() == 0
    });
    let size: u64 = relocations.map(|section| section.size()).sum();
    assert_eq!(summary["file_growth"]["static_relocations"], -(size as i64));

    let growth = &report(&folder, "-o out --data exact.data")["summary"]["file_growth"];
    let [old, new] = [&input, &folder.read("out")].map(|file| {
        let elf = object::File::parse(file.as_slice()).unwrap();
        let debug = elf
            .sections()
            .filter(|it| it.name().unwrap().starts_with(".debug_"));
        debug.map(|section| section.size()).sum::<u64>()
    });
    assert_eq!(growth["debug_information"], new - old);
}

#[test]
fn a_function_is_named_as_the_report_shows_it() {
    let folder = reports();
    let named = |argument: &str| -> Vec<String> {
        let arguments =
            format!("--dry-run --data exact.data --report-limit 0 --report-function '{argument}'");
        let report = report(&folder, &arguments);
        let functions = list(&report["functions"]).iter();
        (functions.filter(|it| it.get("code").is_some()))
            .map(|it| text(&it["name"]).to_owned())
            .collect()
    };
    let cold_part = &folder.json("exact.json");
    let cold_part = number(&function(cold_part, "interpret")["parts"][1]["address"]);
    for (argument, symbol) in [
        (
            "unsigned int work::step<7>(unsigned int)",
            "_ZN4work4stepILi7EEEjj",
        ),
        ("Table::operator[](unsigned int) const", "_ZNK5TableixEj"),
        ("Table::operator()(char const*) const", "_ZNK5TableclEPKc"),
        ("operator|(Table, Table)", "_Zor5TableS_"),
        (" tick() ", "_Z4tickv"),
        ("tick(unsigned", "_Z4tickj"),
        ("work::choose(unsig…", "_ZN4work6chooseEj"),
        (&format!("{:#x}", cold_part + 1), "interpret"),
    ] {
        assert_eq!(named(argument), [symbol], "{argument}");
    }
    let none = folder.try_shell("rbolt app --dry-run --data exact.data --report-function 'tock('");
    assert!(stderr(&none).contains("matches `tock(`, which is not a regular expression"));
}
