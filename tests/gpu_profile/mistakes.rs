//! Slips that are easy to make: a run given twice, a file cut short, the wrong name or window.

use serde_json::json;

use crate::common::Folder;
use crate::{capture, dispatch, report, results, symbols};

const COLUMNS: &str = "Agent_Id,Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp";

/// `run/` has a trace of 3,000 ns, and a counter run from two seconds later.
fn with_run() -> Folder {
    let folder = Folder::new();
    folder.shell("mkdir run");
    folder.write(
        "run/a_kernel_trace.csv",
        format!("{COLUMNS}\n1,1,k,1000,2000\n1,2,k,3000,5000\n"),
    );
    folder.write(
        "run/b_counter_collection.csv",
        format!("{COLUMNS},Counter_Name,Counter_Value\n1,1,k,2000000000,2000009000,SQ_WAVES,64\n"),
    );
    folder
}

/// What a command that succeeds prints on standard error.
fn said(folder: &Folder, command: &str) -> String {
    folder.shell(&format!("rbolt gpu {command} 2>&1 >/dev/null"))
}

#[test]
fn a_run_and_its_copies_count_once() {
    let folder = with_run();
    let expected = report(&folder, "run");
    folder.shell(
        "rbolt gpu convert run -o x.db; rbolt gpu convert run -o one/; cp -r one two
         rbolt gpu convert run -o k.csv --table kernels; head -2 run/a_kernel_trace.csv >part.csv",
    );
    folder.write("s.csv", "Name,Calls,TotalDurationNs\nk,2,3000\n");
    for inputs in [
        "run x.db",
        "one run",
        "one two",
        "k.csv one",
        "part.csv run",
        "s.csv run",
    ] {
        let found = report(&folder, inputs);
        for key in ["dispatches", "kernels", "health", "counter_only_dispatches"] {
            assert_eq!(found[key], expected[key], "{inputs}: {key}");
        }
        assert_eq!(found["processes"].as_array().unwrap().len(), 2, "{inputs}");
    }
    assert!(said(&folder, "report run x.db").contains("counts once"));

    folder.write("s.csv", "Name,Calls,TotalDurationNs\nk,2,3001\n");
    assert_eq!(report(&folder, "s.csv run")["total_ns"], 6001);
    folder.write(
        "later.csv",
        format!("{COLUMNS}\n1,1,k,1001,2001\n1,2,k,3001,5001\n"),
    );
    assert_eq!(report(&folder, "later.csv run")["total_ns"], 6000);
    assert_eq!(said(&folder, "report later.csv run"), "");
    folder.write(
        "overlap.csv",
        format!("{COLUMNS}\n1,2,k,3000,5000\n1,3,k,6000,7000\n"),
    );
    assert!(said(&folder, "report overlap.csv run").contains("counts twice"));
}

#[test]
fn a_window_is_one_of_the_trace() {
    let folder = with_run();
    for (window, cause) in [
        ("--from 1s", "no dispatch starts in the time from 1"),
        ("--from 2s --to 1s", "the window is reversed"),
        ("--from 1s --to 1s", "the window is empty"),
    ] {
        folder.assert_refuses(&format!("rbolt gpu report run {window}"), cause);
        folder.assert_refuses(&format!("rbolt gpu compare run run {window}"), cause);
    }
    assert_eq!(
        report(&folder, "run --to 9s")["kernels"][0]["counters"],
        json!({})
    );
    assert!(said(&folder, "report run --to 1s").contains("counters from other runs are left out"));
    assert!(
        folder
            .shell("rbolt gpu report run --to 50ms")
            .contains("the first 50.0 ms")
    );
}

#[test]
fn a_file_that_was_cut_short_gives_no_wrong_total() {
    let folder = Folder::new();
    for end in ["\n", "\r\n"] {
        let text = format!("{COLUMNS}{end}1,1,k,1000,\"2000\"{end}1,2,k,3000,");
        folder.write("a.csv", format!("{text}\"50"));
        folder.assert_refuses(
            "rbolt gpu report a.csv",
            "line 3: the file ends inside a quoted cell",
        );
        folder.write("a.csv", format!("{text}\"5000\""));
        assert_eq!(report(&folder, "a.csv")["total_ns"], 3000);
        folder.write("a.csv", format!("{text}50"));
        let found = report(&folder, "a.csv");
        assert_eq!(
            [
                &found["total_ns"],
                &found["health"]["non_positive_durations"]
            ],
            [1000, 1]
        );
    }
}

#[test]
fn no_output_replaces_a_capture() {
    let folder = with_run();
    let run = &capture::runs(0)[0];
    run.write_json(&folder, ".");
    run.write_database(&folder, ".");
    for command in [
        "report run -o 100_results.json",
        "compare run run -o 100_results.json",
        "convert run -o 100_results.json",
        "convert run -o 100_results.db",
        "convert 100_results.db -o run/b_counter_collection.csv",
    ] {
        folder.assert_refuses(&format!("rbolt gpu {command}"), "would replace the profile");
    }
    folder.shell(
        "for turn in 1 2; do
             for name in a.db a.csv a.json; do rbolt gpu convert run -o $name; done
             for name in b.txt b.html b.json; do rbolt gpu report run -o $name; done
         done",
    );
}

#[test]
fn a_guess_at_the_decimal_mark_is_told() {
    let folder = Folder::new();
    let told = |delimiter: &str, cells: [&str; 2]| {
        let header =
            format!("{COLUMNS},Counter_Name,Counter_Value\n1,1,k,1,2,A,@\n1,1,k,1,2,B,#\n");
        let text = header.replace(',', delimiter);
        folder.write("a.csv", text.replace('@', cells[0]).replace('#', cells[1]));
        said(&folder, "report a.csv")
    };
    assert!(told(";", ["1.000", "2"]).contains("1.000 is read as 1;"));
    assert!(told(";", ["1,000", "2"]).contains("1,000 is read as 1;"));
    assert!(told(",", ["\"1,000\"", "2"]).contains("1,000 is read as 1000;"));
    assert_eq!(told(";", ["1,000", "2,5"]), "");
    assert_eq!(told(",", ["1.000", "2"]), "");
}

#[test]
fn convert_says_what_csv_lacks() {
    let folder = Folder::new();
    let records = json!({"kernel_dispatch": [dispatch(1, 1, 1, 100, 200)]});
    folder.write(
        "run.json",
        results(json!({"kernel_symbols": symbols(&["k"]), "buffer_records": records})),
    );
    assert!(said(&folder, "convert run.json -o all/").ends_with(": the program's name\n"));
    assert!(
        said(&folder, "convert run.json -o a.csv")
            .ends_with(": the program's name, the pid, the GPU's gfx name\n")
    );
    assert_eq!(said(&folder, "convert a.csv -o b.csv"), "");
    folder.assert_refuses(
        "rbolt gpu convert run.json -o s.csv --table statistics",
        "computes none",
    );
}
