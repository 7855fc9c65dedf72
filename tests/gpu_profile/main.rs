//! `rbolt gpu report`, `compare`, `convert` and `trace`, end to end.

mod capture;
mod code;
#[path = "../common/mod.rs"]
mod common;
mod compare;
mod conversions;
mod csv_forms;
mod real_files;
mod report;
mod trace;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use common::{Folder, project_path, require};
use serde_json::{Value, json};

/// The folder with the built stand-in, its programs and `kernels.hsaco`.
fn stand_in() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    require(&["cc", "clang-22", "ld.lld"]);
    let build = || {
        // A runner may start a process for each test, so each builds in its own folder.
        let built = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))
            .unwrap()
            .keep();
        let script = project_path("tests/gpu_profile/stand_in/build");
        Folder::new().shell(&format!("sh '{}' '{}'", script.display(), built.display()));
        built
    };
    BUILT.get_or_init(build)
}

/// Runs `rbolt gpu report ARGUMENTS`, and returns the JSON.
#[track_caller]
fn report(folder: &Folder, arguments: &str) -> Value {
    folder.shell(&format!("rbolt gpu report {arguments} -o report.json"));
    folder.json("report.json")
}

/// A dispatch on agent 1, as rocprofv3's JSON has it.
fn dispatch(id: u64, kernel: u64, queue: u64, start: u64, end: u64) -> Value {
    let info = json!({"agent_id": {"handle": 1}, "queue_id": {"handle": queue}, "kernel_id": kernel, "dispatch_id": id});
    json!({"dispatch_info": info, "start_timestamp": start, "end_timestamp": end})
}

/// rocprofv3's JSON for one process on a gfx90a, with `fields` added.
fn results(mut fields: Value) -> String {
    fields["agents"] = json!([{"id": {"handle": 1}, "type": 2, "node_id": 1, "name": "gfx90a"}]);
    fields["metadata"] = json!({"pid": 5, "init_time": 1, "command": ["./app", "--token=do-not-show"], "environment": ["KEY=do-not-show"]});
    json!({"rocprofiler-sdk-tool": [fields]}).to_string()
}

/// Symbols with ids from 1.
fn symbols(names: &[&str]) -> Value {
    let symbol = |(id, name)| json!({"kernel_id": id, "code_object_id": 1, "kernel_name": format!("{name}.kd")});
    (1..).zip(names).map(symbol).collect()
}
