//! Recordings, from the file to the counts of the program.

use crate::common::{Folder, require, stderr};
use crate::{Records, calls_to, converted, exact, explicit, records, ticks, warnings};

fn with_tracer(folder: Folder) -> Folder {
    folder.compile("gcc", "bench-binaries/perf-trace.c", "", "perf-trace");
    folder
}

/// What runs between two stacks is in neither, so an edge that is not a taken branch may lose some counts.
#[track_caller]
fn assert_nearly(found: &Records, expected: &Records) {
    let is_near = |places| {
        let [found, expected] =
            [found, expected].map(|records| records.get(places).copied().unwrap_or(0));
        found <= expected && expected <= found + 1 + expected / 5
    };
    assert!(
        found.keys().chain(expected.keys()).all(is_near),
        "{found:x?}\n{expected:x?}"
    );
}

#[test]
fn a_trace_gives_the_counts_worked_out_on_paper() {
    let folder = with_tracer(Folder::new());
    for flags in ["-static", "-static-pie"] {
        let expected = exact(&folder, flags);
        folder.shell("./perf-trace -o trace ./app");
        assert_nearly(&explicit(converted(&folder, "trace", "app")), &expected);
    }
}

#[test]
fn a_trace_of_an_optimized_file_maps_back() {
    let folder = with_tracer(Folder::new());
    let expected = exact(&folder, "-static-pie");
    folder.shell("rbolt instrument app -o counting; ./counting");
    for how in [
        "--data counting.profile",
        "--shuffle 1",
        "--shuffle 2",
        "--shuffle 3",
    ] {
        folder.shell(&format!(
            "rbolt app -o out {how}; ./perf-trace -o trace ./out"
        ));
        assert_nearly(&explicit(converted(&folder, "trace", "app")), &expected);
        assert_eq!(
            warnings(&folder, "rbolt app -o again --data trace"),
            "",
            "{how}"
        );
    }
    folder.shell("mkdir kept; mv out kept/renamed");
    folder.assert_refuses("rbolt app -o again --data trace", "--sampled-binary");
    let found = converted(&folder, "trace --sampled-binary kept/renamed", "app");
    assert_nearly(&explicit(found), &expected);
}

#[test]
fn a_trace_gives_the_counts_of_perf2bolt_in_each_of_its_forms() {
    require(&["perf2bolt", "perf"]);
    let folder = with_tracer(Folder::new());
    let flags =
        "-O2 -static -fno-align-loops -fno-align-jumps -fno-reorder-blocks-and-partition -Wl,-q";
    folder.compile("gcc", "tests/measure/work.c", flags, "app");
    folder
        .shell("./perf-trace -o trace ./app 300; perf2bolt app -p trace -o theirs -w theirs.yaml");
    let own = |mut records: Records| {
        records.retain(|places, _| {
            places
                .iter()
                .all(|(name, _)| ["main", "in_main", "step"].contains(&&name[..]))
        });
        records
    };
    let theirs = own(records(&folder, "theirs"));
    assert!(theirs.len() > 8, "{theirs:?}");
    assert_eq!(own(converted(&folder, "trace", "app")), theirs);
    for profile in ["trace", "theirs", "theirs.yaml"] {
        folder.shell(&format!(
            "rbolt app -o out --data {profile} --report=report.json"
        ));
        let stale = folder.json("report.json")["summary"]["profile_stale"]
            .as_f64()
            .unwrap();
        assert!(stale < 0.005, "{profile}: {stale}");
        assert_eq!(
            calls_to(&converted(&folder, profile, "app"), "step"),
            300,
            "{profile}"
        );
    }
}

#[test]
fn a_recording_of_another_build_or_one_cut_short_says_so() {
    let folder = with_tracer(Folder::new());
    exact(&folder, "-static -Wl,--build-id=0x11112222");
    folder.shell("./perf-trace -m 1 -o trace ./app; head -c 500001 trace >cut");
    let said = warnings(&folder, "rbolt app -o out --data cut; ./out");
    assert!(
        said.contains("cut: ") && said.lines().count() == 1,
        "{said}"
    );
    let [whole, cut] =
        ["trace", "cut"].map(|file| calls_to(&converted(&folder, file, "app"), "pick"));
    assert!(whole / 3 < cut && cut < whole, "{cut} of {whole}");

    exact(&folder, "-static -Wl,--build-id=0x33334444");
    for id in ["build id 11112222", "build id 33334444"] {
        folder.assert_refuses("rbolt app -o out --data trace", id);
    }
}

/// `script` runs `rbolt record`.
fn record_timer_samples(folder: &Folder, script: &str) {
    let message = stderr(&folder.try_shell(script));
    assert!(
        message.contains("timer samples"),
        "this test needs a machine without branch stacks: {message}"
    );
}

#[test]
fn timer_samples_find_the_hot_code_of_the_original_and_of_its_optimized_copy() {
    // Here and below, debug information keeps small functions from being inlined.
    let folder = ticks("-g");
    require(&["perf"]);
    folder.shell("rbolt record -o samples -- ./app long");
    folder.shell(
        "perf record -e cpu-clock:u -F 5000 -o by-perf ./app long
         rbolt profile convert samples --binary app -o no_lbr.fdata; head -1 no_lbr.fdata | grep ^no_lbr
         rbolt app -o out --data samples; rbolt record -o of-copy -- ./out long",
    );
    for profile in ["samples", "by-perf", "no_lbr.fdata", "of-copy"] {
        let shown = folder.shell(&format!(
            "rbolt profile show {profile} --binary app --top 2"
        ));
        for part in [
            "  tick\n",
            "  ticks\n",
            "timer samples",
            "100.0% of it fits",
        ] {
            assert!(shown.contains(part), "{profile}: {shown}");
        }
        folder.shell(&format!(
            "rbolt app -o again --data {profile}; ./again threads"
        ));
    }
    let shown = folder.shell("rbolt profile show samples");
    assert!(
        shown.contains("hot programs and libraries") && shown.contains("/app\n"),
        "{shown}"
    );
}

#[test]
fn registers_and_stack_show_the_target_of_an_indirect_call() {
    let folder = Folder::new();
    for (flags, name) in [
        ("-O2 -g", "app"),
        ("-O2 -g -Wl,-z,separate-code,--build-id=0x1234", "next"),
    ] {
        folder.compile("gcc", "tests/profiles/pointers.c", flags, name);
    }
    require(&["perf"]);
    record_timer_samples(&folder, "rbolt record -o with-state -- ./app");
    folder.shell(
        "test $(stat -c %a with-state) = 600
         rbolt record --addresses-only -o plain -- ./app
         perf record -e cpu-clock:u --call-graph dwarf,512 -o by-perf ./app
         rbolt profile convert with-state --binary app -o converted
         rbolt app -o copy --data plain; rbolt record -o of-copy -- ./copy",
    );
    let is_promoted = |program: &str, profile: &str| {
        let script = format!(
            "rbolt {program} -o out --data {profile}; ./out; ./out 2; objdump -d --disassemble=main out"
        );
        let main = folder.shell(&script);
        assert!(!main.contains("<unseen>"), "{main}");
        main.lines()
            .any(|line| line.contains("call") && line.ends_with("<usual>"))
    };
    assert!(!is_promoted("app", "plain"));
    for profile in ["by-perf", "of-copy", "converted", "with-state"] {
        assert!(is_promoted("app", profile), "{profile}");
    }
    folder.shell("rbolt app -o again --data converted; cmp out again");
    assert!(is_promoted("next", "converted"));
}

#[test]
fn forecasts_follow_the_heap_through_calls_and_returns() {
    use rbolt_profile::cpu::perf;

    let folder = Folder::new();
    folder.compile("gcc", "tests/profiles/settings.c", "-O2 -g", "app");
    require(&["perf"]);
    record_timer_samples(&folder, "rbolt record -F 2000 -o usual -- ./app");
    folder.shell(
        "rbolt record -F 2000 -o unseen -- ./app 2; perf report -i unseen --stdio | grep -w run",
    );
    let symbols = folder.shell("nm app");
    for (taken, other) in [("usual", "unseen"), ("unseen", "usual")] {
        let recording = perf::read(&folder.path(taken)).unwrap();
        let object = recording
            .objects
            .iter()
            .find(|object| object.path.ends_with("app"));
        let counts = &object.unwrap().counts;
        // The linker gives this program's code the same offsets as addresses.
        let calls_to = |name: &str| {
            let line = symbols.lines().find(|line| &line[19..] == name).unwrap();
            let address = u64::from_str_radix(&line[..16], 16).ok();
            let calls = counts.forecasts.iter().filter(|call| call.to == address);
            calls.map(|call| call.count).sum::<u64>()
        };
        // Each forecast has about twenty rounds of the loop.
        assert!(
            calls_to(taken) > counts.snapshots.len() as u64,
            "{counts:?}"
        );
        assert_eq!(calls_to(other), 0);
        let script = format!(
            "rbolt app -o out --data {taken}; ./out; ./out 2; objdump -d --disassemble=run out"
        );
        let run = folder.shell(&script);
        assert!(
            run.contains(&format!("<{taken}>")) && !run.contains(&format!("<{other}>")),
            "{run}"
        );
    }
}

#[test]
fn the_pre_aggregated_form_gives_branches_and_fall_throughs() {
    let folder = Folder::new();
    exact(&folder, "-static -Wl,-Ttext=0x401000");
    let address = folder.shell("nm labelled");
    let address = |label: &str| {
        let line = address.lines().find(|line| &line[19..] == label).unwrap();
        line[..16].trim_start_matches('0').to_owned()
    };
    let [call, pick, bound, other, dispatch] =
        [".Lcalls_pick", "pick", ".Lbound", ".Lother", ".Ldispatch"].map(address);
    folder.write(
        "data",
        format!("T {call} {pick} {bound} 7\nB {bound} {other} 7 0\nB {call} {pick} 5 0\nF {pick} {dispatch} 5\n"),
    );
    let found = explicit(converted(&folder, "data", "app"));
    assert_eq!(calls_to(&found, "pick"), 12);
    let inside = found.iter().filter(|([from, _], _)| from.0 == "pick");
    assert_eq!(inside.map(|(_, &count)| count).collect::<Vec<_>>(), [5, 7]);
}
