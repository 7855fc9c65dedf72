//! Files of any layout, the tools that take them next, and the user's own files.

#[path = "../common/mod.rs"]
mod common;
mod endings;
mod layouts;
mod neighbours;
mod replacing;

use common::Folder;

/// A folder with `switches.c`, and `app` built from it with these flags.
fn with_app(flags: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(
        "gcc",
        "tests/programs/cases/switches.c",
        &format!("-O2 {flags}"),
        "app",
    );
    folder
}
