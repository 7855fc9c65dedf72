//! `rbolt gpu trace`, with the real HSA runtime on the stand-in for its driver.

use std::path::Path;

use rusqlite::Connection;

use crate::common::{Folder, project_path, stderr, stdout};
use crate::{report, stand_in};

const MOST_DISPATCHES: usize = 100_000;

struct Run {
    folder: Folder,
    status: i32,
    output: String,
    messages: String,
}

/// The folder of the libhsa-runtime64.so.1 to run on, which `$RBOLT_TEST_HSA_FOLDER` may name.
fn runtime(default: &str) -> String {
    std::env::var("RBOLT_TEST_HSA_FOLDER").unwrap_or(default.to_owned())
}

/// Traces the workload on Debian's runtime. `settings` are variables for it and the stand-in;
/// `options` are rbolt's.
fn trace(driver: &str, settings: &str, options: &str) -> Run {
    trace_on(
        &runtime(""),
        &format!("built/{driver}.so"),
        settings,
        options,
    )
}

/// On conda-forge's runtime, with the calls of newer ones added.
fn with_newer_calls(settings: &str, options: &str) -> Run {
    let runtime = runtime(concat!(env!("CARGO_TARGET_TMPDIR"), "/rocr/lib"));
    assert!(
        Path::new(&runtime).is_dir(),
        "conda-forge's ROCr is missing; ./tests/run installs it"
    );
    let preloaded = "built/driver_with_device_signals.so:built/newer_calls.so";
    let settings = format!("HSA_TOOLS_LIB=built/newer_calls.so {settings}");
    trace_on(&runtime, preloaded, &settings, options)
}

fn trace_on(runtime: &str, preloaded: &str, settings: &str, options: &str) -> Run {
    // A runtime from a newer distribution comes with its C library, which needs its own loader.
    let loader = format!("{runtime}/ld-linux-x86-64.so.2");
    let loader = if Path::new(&loader).exists() {
        &loader
    } else {
        ""
    };
    let folder = Folder::new();
    std::os::unix::fs::symlink(stand_in(), folder.path("built")).unwrap();
    folder.write("log", vec![0; (MOST_DISPATCHES + 1) * 16]);
    let topology = project_path("tests/gpu_profile/stand_in/topology");
    let output = folder.try_shell(&format!(
        "mkdir 'odd folder' && TMPDIR='odd folder' STAND_IN_TOPOLOGY='{}' STAND_IN_LOG=log {settings} \
         timeout 120 rbolt gpu trace -o trace.db {options} -- env LD_PRELOAD={preloaded} \
         LD_LIBRARY_PATH={runtime} {loader} built/workload built/kernels.hsaco",
        topology.display()
    ));
    folder.shell("rmdir 'odd folder'");
    Run {
        folder,
        status: output.status.code().unwrap(),
        output: stdout(&output),
        messages: stderr(&output),
    }
}

fn with_host_signals(settings: &str) -> Run {
    trace("driver", settings, "")
}

fn with_device_signals(settings: &str) -> Run {
    trace("driver_with_device_signals", settings, "--device-signals")
}

impl Run {
    /// Checks that the trace has each dispatch that the stand-in ran once, under its own name, and
    /// with the times that the stand-in wrote, plus `delay`. Returns their number.
    #[track_caller]
    fn checked_dispatches(&self, delay: u64) -> usize {
        let log = self.folder.read("log");
        let words: Vec<u64> = log
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_ne_bytes)
            .collect();
        let ran = words
            .as_chunks()
            .0
            .iter()
            .enumerate()
            .filter(|(_, [_, end])| *end != 0);
        let expected: Vec<_> = ran
            .map(|(serial, [start, end])| {
                (
                    serial,
                    ["increment", "iterate"][serial % 2].to_owned(),
                    start + delay,
                    end + delay,
                )
            })
            .collect();
        assert!(self.folder.path("trace.db").exists(), "{}", self.messages);
        let database = Connection::open(self.folder.path("trace.db")).unwrap();
        let mut query = database
            .prepare("SELECT grid_y, name, start, `end` FROM kernels ORDER BY 1")
            .unwrap();
        let found: Vec<(usize, String, u64, u64)> = query
            .query_map([], |row| row.try_into())
            .unwrap()
            .map(Result::unwrap)
            .collect();
        assert_eq!(found.len(), expected.len(), "{}", self.messages);
        assert_eq!(
            found
                .iter()
                .zip(&expected)
                .find(|(found, expected)| found != expected),
            None
        );
        found.len()
    }

    #[track_caller]
    fn assert_complete(&self, dispatches: usize) {
        assert_eq!(self.status, 0, "{}", self.messages);
        assert_eq!(self.checked_dispatches(0), dispatches);
    }

    #[track_caller]
    fn assert_says(&self, words: &str) {
        assert!(self.messages.contains(words), "{}", self.messages);
    }

    /// The number that comes before `words` in the messages.
    #[track_caller]
    fn number_before(&self, words: &str) -> usize {
        self.assert_says(words);
        let before = self.messages.split(words).next().unwrap();
        before
            .split_whitespace()
            .last()
            .unwrap()
            .replace(',', "")
            .parse()
            .unwrap()
    }
}

#[test]
fn nothing_is_lost_however_the_program_ends() {
    for (ending, status) in [
        ("shutdown", 0),
        ("exit", 0),
        ("_exit", 0),
        ("kill", 128 + 9),
    ] {
        let run = with_host_signals(&format!("DISPATCHES=100000 ENDING={ending}"));
        assert_eq!(run.status, status, "{}", run.messages);
        assert_eq!(run.checked_dispatches(0), 100_000);
        if ending == "shutdown" {
            // Debian's ROCr 7 counts the signals that are left, traced or not.
            let lines = run
                .messages
                .lines()
                .filter(|it| !it.contains("SharedSignalPool"));
            assert_eq!(
                Vec::from_iter(lines),
                ["rbolt: note: wrote trace.db: 100,000 dispatches from 1 process"]
            );
        }
    }
}

#[test]
fn names_and_code_objects_are_kept() {
    let run = with_host_signals("");
    run.assert_complete(1000);
    run.folder.shell("mkdir moved && mv trace.db* moved && cmp moved/trace.db.code/*_id_2.out built/kernels.hsaco");
    assert_eq!(
        run.folder
            .path("moved/trace.db.code")
            .read_dir()
            .unwrap()
            .count(),
        1
    );
    let found = report(&run.folder, "moved/trace.db --code");
    assert_eq!(
        [
            &found["queues"],
            &found["health"]["id_gaps"],
            &found["health"]["duplicate_ids"]
        ],
        [4, 0, 0]
    );
    let functions = found["code"]["functions"].as_array().unwrap();
    let source = |name: &str| {
        let function = functions
            .iter()
            .find(|function| function["name"] == name)
            .unwrap();
        assert_eq!(function["matched_by"], "uri");
        Path::new(function["file"].as_str().unwrap())
            .extension()
            .unwrap()
    };
    assert_eq!(functions.len(), 2);
    assert_eq!(
        source("increment"),
        source("iterate"),
        "the copy is known to be the same code"
    );
}

#[test]
fn the_program_behaves_as_it_would_untraced() {
    for (settings, dispatches) in [
        ("WAIT_EVERY=1", 1000),
        ("GATED=1", 1000),
        (
            "QUEUE_SIZE=64 BURST=64 WAIT_EVERY=9999 DISPATCHES=20000",
            20_000,
        ),
        (
            "QUEUE_SIZE=1024 BURST=7 WAIT_EVERY=9999 DISPATCHES=20000",
            20_000,
        ),
    ] {
        with_host_signals(settings).assert_complete(dispatches);
        with_newer_calls(settings, "").assert_complete(dispatches);
    }
}

/// ROCr 7.2.4 can't start a second time, and must then fail as it does untraced.
#[test]
fn a_second_start_of_the_runtime_is_traced_too() {
    let run = with_host_signals("ENDING=restart");
    let untraced = with_host_signals("ENDING=restart UNTRACED=1");
    assert_eq!(run.output.lines().count(), untraced.output.lines().count());
    assert!(
        !runtime("").is_empty() || run.status == 0,
        "{}",
        run.messages
    );
    assert_eq!(run.checked_dispatches(0), 1000 * run.output.lines().count());
}

#[test]
fn a_flush_waits_for_work_in_flight() {
    for ending in ["abandon", "leave"] {
        let run = with_host_signals(&format!("ENDING={ending} QUEUE_SIZE=4096 DISPATCHES=16000"));
        run.assert_complete(16_000);
    }
}

#[test]
fn a_stalled_device_does_not_hold_up_the_exit() {
    for start in [with_host_signals, with_device_signals] {
        let run = start("ENDING=abandon QUEUES=2 DISPATCHES=400 STAND_IN_STALL_AT=150");
        run.assert_complete(349);
        assert_eq!(run.number_before(" dispatches of process"), 51);
    }
}

#[test]
fn all_but_the_last_of_a_batch_take_device_signals() {
    let run = with_device_signals("DISPATCHES=100000 QUEUE_SIZE=1024 BURST=20 ENDING=exit");
    run.assert_complete(100_000);
    assert_eq!(run.number_before(" with device signals"), 95_000);
    assert!(!run.messages.contains("warning"), "{}", run.messages);
    with_device_signals("GATED=1").assert_complete(1000);
}

#[test]
fn a_device_signal_with_a_wrong_value_is_set_aside() {
    let run =
        with_device_signals("DISPATCHES=20000 QUEUE_SIZE=1024 BURST=20 STAND_IN_WRONG_EVERY=100");
    run.assert_complete(20_000);
    assert_eq!(run.number_before(" device signals of process"), 190);
}

#[test]
fn without_device_signals_it_says_so() {
    for (driver, settings, reason) in [
        (
            "driver",
            "",
            "the runtime has no hsa_amd_signal_batch_create",
        ),
        (
            "driver_with_device_signals",
            "STAND_IN_NO_POOL=1",
            "a GPU has no memory pool",
        ),
        (
            "driver_with_device_signals",
            "STAND_IN_FAIL_BATCHES=1",
            "hsa_amd_signal_batch_create failed",
        ),
        (
            "driver_with_device_signals",
            "ROCPROFILER_DEVICE_SIGNALS=0",
            "ROCPROFILER_DEVICE_SIGNALS is 0",
        ),
    ] {
        let run = trace(driver, settings, "--device-signals");
        run.assert_complete(1000);
        run.assert_says(&format!("using host signals, not device signals: {reason}"));
        assert!(!run.messages.contains("with device signals"));
    }
    assert!(
        !trace("driver_with_device_signals", "", "")
            .messages
            .contains("device signals")
    );
}

#[test]
fn a_failed_cross_check_falls_back_on_the_runtime() {
    let run = with_device_signals("HSA_TOOLS_LIB=built/meddler.so MEDDLER_DELAY=1000000");
    assert_eq!(run.checked_dispatches(1_000_000), 1000);
    run.assert_says("times differ from the runtime's");
}

#[test]
fn an_unknown_table_is_refused_and_the_program_runs() {
    let run = with_host_signals("HSA_TOOLS_LIB=built/meddler.so MEDDLER_VERSION=9");
    run.assert_says("AMD extension table has an unknown layout (version 9");
    assert!(
        run.status == 1
            && run.output.contains("for each dispatch")
            && !run.folder.path("trace.db").exists()
    );
}

#[test]
fn queues_from_descriptors_are_traced_and_keep_their_settings() {
    for (settings, dispatches) in [("DISPATCHES=20000", 20_000), ("GATED=1", 1000)] {
        let run = with_newer_calls(
            &format!("QUEUE_CALL=descriptors STAND_IN_RESERVED=1 {settings}"),
            "",
        );
        run.assert_complete(dispatches);
        assert!(!run.messages.contains("warning"), "{}", run.messages);
    }
}

#[test]
fn extended_dispatches_are_traced_with_their_grids() {
    for run in [
        with_host_signals("EXTENDED=1 WAIT_EVERY=7 GATED=1"),
        with_newer_calls("EXTENDED=1 WAIT_EVERY=7 GATED=1 QUEUE_CALL=descriptors", ""),
    ] {
        run.assert_complete(1000);
        let query = "SELECT count(*) FROM kernels WHERE grid_x = duration AND grid_z = 1 AND workgroup_x = 10";
        assert_eq!(
            run.folder.shell(&format!("sqlite3 trace.db '{query}'")),
            "996\n"
        );
    }
    let settings = "EXTENDED=1 QUEUE_CALL=descriptors QUEUE_SIZE=1024 BURST=10";
    let run = with_newer_calls(settings, "--device-signals");
    run.assert_complete(1000);
    assert_eq!(run.number_before(" with device signals"), 900);
}

#[test]
fn queues_that_the_tracer_misses_are_no_success() {
    let run = with_newer_calls("QUEUE_CALL=hidden", "");
    run.assert_says("nothing was traced: the command started the HSA runtime, but no kernel");
    assert!(run.output.contains("for each dispatch"));
    assert!(run.status == 1 && !run.folder.path("trace.db").exists());

    let run = with_newer_calls("QUEUE_CALL=counted CLASSIC_QUEUES=1", "");
    run.assert_says("hsa_amd_counted_queue_acquire, so its dispatches are not traced");
    assert_eq!(run.number_before(" dispatches from"), 250);
}

#[test]
fn commands_that_cannot_be_traced() {
    let folder = Folder::new();
    folder.assert_refuses(
        "rbolt gpu trace -o trace.db -- true",
        "never started the HSA runtime",
    );
    folder.assert_refuses(
        "rbolt gpu trace -o trace.db -- ./missing",
        "can't run ./missing",
    );
    folder.assert_refuses(
        "rbolt gpu trace -o missing/trace.db -- touch ran",
        "can't write missing/trace.db",
    );
    let failing = folder.try_shell("echo in | rbolt gpu trace -o trace.db -- sh -c 'cat; exit 7'");
    assert_eq!(
        (failing.status.code(), stdout(&failing)),
        (Some(7), "in\n".to_owned())
    );
}
