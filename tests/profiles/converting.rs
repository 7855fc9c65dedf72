//! `rbolt profile convert` and `show`.

use crate::common::require;
use crate::{calls_to, converted, ticks};

#[test]
fn any_grouping_merges_to_the_same_bytes() {
    let folder = ticks("");
    folder.shell(
        "for how in signal threads exec; do RBOLT_PROFILE_DIR=$how ./counting $how; done
         gcc -O2 -pthread -no-pie ticks.c -o older; rbolt instrument older -o counting --profile-dir old; ./counting
         merge() { rbolt profile convert --binary app -o $*; }
         for form in fdata rbolt; do
           merge all.$form signal threads exec old
           merge a.$form old signal; merge b.$form threads exec; merge pairs.$form b.$form a.$form
           merge c.$form a.$form threads; merge chain.$form exec c.$form
           merge again.$form all.$form
           for other in pairs chain again; do cmp all.$form $other.$form; done
         done
         merge through.fdata all.rbolt; cmp all.fdata through.fdata
         rbolt app -o one --data all.rbolt
         rbolt app -o two --data signal --data threads --data exec --data old; cmp one two",
    );
    let found = converted(&folder, "all.rbolt", "app");
    assert_eq!(calls_to(&found, "tick"), 2_006_000);
}

#[test]
fn llvm_bolt_takes_our_fdata_as_it_takes_its_own() {
    require(&["llvm-bolt", "merge-fdata"]);
    let folder = ticks("-Wl,-q,-znow");
    folder.shell(
        "./counting; rbolt profile convert profile --binary app -o ours.fdata; merge-fdata -q ours.fdata
         llvm-bolt app -instrument -instrumentation-file=theirs.fdata -o theirs; ./theirs",
    );
    let [ours, theirs] = ["ours", "theirs"].map(|name| {
        folder.shell(&format!(
            "llvm-bolt app -o out -data {name}.fdata -reorder-blocks=ext-tsp -report-stale -dyno-stats 2>&1; ./out"
        ))
    });
    assert!(
        !ours.contains("stale") && !ours.contains("invalid"),
        "{ours}"
    );
    let taken = |log: &str| {
        let line = log
            .lines()
            .find(|line| line.ends_with(": taken conditional branches"));
        line.unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    // Ours also has what runs after its counts are written.
    assert!(taken(&ours).abs_diff(taken(&theirs)) < 5, "{ours}{theirs}");
}

#[test]
fn show_ranks_functions_with_or_without_the_program() {
    let folder = ticks("");
    folder.shell("./counting; rbolt profile convert profile --binary app -o a.fdata; rbolt profile convert profile --binary app -o own");
    for arguments in ["profile", "own", "a.fdata", "profile --binary app"] {
        let shown = folder.shell(&format!("rbolt profile show {arguments} --top 1"));
        let lines: Vec<_> = shown.lines().collect();
        assert!(
            lines[0].starts_with("hot functions (1 of ") && lines[1].ends_with("%  ticks"),
            "{shown}"
        );
        assert_eq!(
            shown.contains("100.0% of it fits"),
            arguments.contains("app"),
            "{shown}"
        );
    }
}

#[test]
fn what_is_no_profile_is_refused_with_the_cause() {
    let folder = ticks("");
    folder.shell("./counting; mkdir empty planless short; cp profile/*.counts planless; cp profile/* short; truncate -s 99 short/*.counts");
    for (profile, cause) in [
        ("empty", "run the instrumented program first"),
        ("planless", "is missing"),
        ("short", "truncated"),
        ("profile/*.plan", "give its folder"),
        ("counting", "counting"),
    ] {
        folder.assert_refuses(
            &format!("rbolt profile convert {profile} --binary app -o out"),
            cause,
        );
    }
    folder.write("samples", "no_lbr\n1 ticks 0 5\n");
    folder.assert_refuses(
        "rbolt profile convert profile samples --binary app -o out.fdata",
        "apart",
    );
    folder.shell("rbolt profile convert profile samples --binary app -o both; rbolt app -o out --data both; ./out");
}
