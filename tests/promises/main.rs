//! The two promises: what was written against a release keeps working, and what a release stored still opens.
//!
//! Each release has a folder here, named for its commit. Nothing in one may ever change.

#[path = "../common/mod.rs"]
mod common;
mod files;
mod interface;
mod rust_api;

use common::{Folder, project_path};

/// A folder with the files that the first release wrote, and their inputs. `2c3dc07/make` says what they are.
fn released_files() -> Folder {
    let (folder, release) = (Folder::new(), project_path("tests/promises/2c3dc07"));
    folder.shell(&format!(
        "tar -xf '{0}/files.tar.zst'; cp '{0}/rocprof.json' .",
        release.display()
    ));
    folder
}
