//! `--report`, `--report-function` and `--report-dot`.

use serde_json::Value;

use crate::common::{Folder, require, stderr};
use crate::{HOSTILE_SHOWN, function, list, number, profiled, report, text, with_hostile_names};

fn dry_run(folder: &Folder, arguments: &str) -> String {
    folder.shell(&format!("rbolt app --dry-run --data data {arguments}"))
}

/// As Graphviz reads and draws it.
fn graph(folder: &Folder) -> Value {
    serde_json::from_str(&folder.shell("dot -Tjson graph.dot")).unwrap()
}

#[test]
fn a_function_and_its_graph_agree_with_the_json() {
    require(&["g++", "dot"]);
    let folder = profiled();
    let report = report(&folder, "--dry-run --data data");
    let step = function(&report, "_ZN4work4stepILi7EEEjj");
    let listing = dry_run(
        &folder,
        "--report-function 'step<7>' --report-dot graph.dot",
    );
    assert!(
        listing.starts_with("unsigned int work::step<7>(unsigned int)\n"),
        "{listing}"
    );
    for expected in [
        "1,997 calls",
        "; app.cpp:19",
        "<leaf>",
        "<printf>",
        "old order: 0-",
        "new, warm:",
        "a tie goes to",
    ] {
        assert!(listing.contains(expected), "no {expected} in {listing}");
    }
    let order: Vec<u64> = (listing.lines())
        .filter_map(|line| line.strip_prefix("block ")?.split_once(',')?.0.parse().ok())
        .collect();
    let new_order: Vec<_> = list(&step["code"]["new_order"])
        .iter()
        .map(number)
        .collect();
    assert_eq!(order[..new_order.len()], new_order);

    let score = |candidate: &&Value| {
        candidate["local_score"].as_f64().unwrap() + candidate["cover_call_score"].as_f64().unwrap()
    };
    let best = list(&step["candidates"])
        .iter()
        .max_by(|a, b| score(a).total_cmp(&score(b)));
    let chosen = listing
        .lines()
        .find(|line| line.ends_with(" chosen"))
        .unwrap();
    let kept = number(&best.unwrap()["index"]) + 1;
    assert!(chosen.trim().starts_with(&format!("{kept} ")), "{chosen}");

    let (graph, blocks) = (graph(&folder), list(&step["code"]["blocks"]));
    let jumps: usize = blocks.iter().map(|block| list(&block["jumps"]).len()).sum();
    assert_eq!(
        (list(&graph["objects"]).len(), list(&graph["edges"]).len()),
        (blocks.len(), jumps)
    );
}

#[test]
fn a_report_file_may_follow_its_option_after_a_space() {
    require(&["g++"]);
    let folder = profiled();
    dry_run(&folder, "--report spaced.json --report=joined.json");
    assert_eq!(folder.json("spaced.json"), folder.json("joined.json"));
}

#[test]
fn a_bare_report_takes_no_option_for_its_file() {
    require(&["g++"]);
    let folder = profiled();
    let table = dry_run(&folder, "--report --report=page.html");
    assert!(table.contains(" split at "), "{table}");
    assert!(folder.path("page.html").exists() && !folder.path("--report=page.html").exists());
}

#[test]
fn patterns_name_functions() {
    require(&["g++"]);
    let folder = profiled();
    let matches = |pattern: &str| {
        dry_run(&folder, &format!("--report-function '{pattern}'"))
            .matches("\nold order:")
            .count()
    };
    assert_eq!(
        ["leaf", "lea", "^work::choose", "step<10.>"].map(matches),
        [1, 2, 1, 10]
    );
    let skipped = dry_run(&folder, "--skip-funcs leaf --report-function leaf");
    assert!(
        skipped.starts_with("leaf\n") && skipped.contains("; left alone: named by --skip-funcs"),
        "{skipped}"
    );

    let none = folder.try_shell(
        "rbolt app --dry-run --data data --report-function never_called --report-dot graph.dot",
    );
    assert!(stderr(&none).contains("no function in the profile matches `never_called`"));
    assert!(none.status.success() && !folder.path("graph.dot").exists());

    for (arguments, cause) in [
        ("--report-function '('", "not a regular expression"),
        ("--report=app", ".html or .json"),
        ("--report-function leaf --report-dot app", ".dot or .gv"),
        ("--report-dot graph.dot", "--report-function"),
        ("--report --report-limit many", "or `all`"),
    ] {
        let output = folder.try_shell(&format!("rbolt app --dry-run --data data {arguments}"));
        assert_eq!(output.status.code(), Some(2), "{arguments}");
        assert!(stderr(&output).contains(cause), "{}", stderr(&output));
    }
    folder.assert_refuses(
        "rbolt app -o out --data data --report=missing/page.html",
        "missing/page.html",
    );
}

#[test]
fn hostile_names_stay_text() {
    require(&["g++", "objcopy", "dot"]);
    let folder = with_hostile_names();
    let all = dry_run(
        &folder,
        "--skip-funcs 'left.*' --report --report-function 'script|choose'",
    );
    assert!(!all.contains(['\x1b', '\u{202e}']));
    assert!(
        all.contains(&format!("\n{HOSTILE_SHOWN}\n"))
            && all.contains(&format!(" <{HOSTILE_SHOWN}>\n")),
        "{all}"
    );
    assert!(
        all.contains(r"; <img src=x>\u{1b}.cpp:28") && all.contains("\nadvice: "),
        "{all}"
    );

    dry_run(
        &folder,
        "--report-function '^</script' --report-dot graph.dot",
    );
    let graph = graph(&folder);
    let drawn = list(&graph["_ldraw_"])
        .iter()
        .filter_map(|step| step.get("text"));
    assert_eq!(drawn.map(text).collect::<Vec<_>>(), [HOSTILE_SHOWN]);
    assert_eq!(list(&graph["objects"]).len(), 1);
}
