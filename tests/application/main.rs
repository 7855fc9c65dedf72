//! Whole applications: folders, programs with their libraries, servers, and the gates for CI.

#[path = "../common/mod.rs"]
mod common;
mod coverage;
mod folders;
mod gates;
mod in_place;
mod libraries;
mod recipes;
mod servers;

use common::{Folder, project_path};

/// Prints every name under a folder with all that a copy must keep, and each file's checksum.
const DESCRIBE: &str = "describe() (cd $1; find . -printf '%p %y %m %U:%G %l %n %T@\\n' | sort; find . -type f -exec cksum {} + | sort)";
/// A run that takes long enough to be sampled.
const WORK: &str = "100000000";

/// A folder with `tree`, whose `bin/app` does its work in `lib/libwork.so`, which `lib/libmiddle.so` needs.
fn with_tree(flags: &str) -> Folder {
    let folder = Folder::new();
    let sources = project_path("tests/application/sources");
    folder.shell(&format!(
        "chmod 755 .; cp {}/* .; mkdir -p tree/{{bin,lib,share}}; echo data > tree/share/data
        cc() {{ gcc -O2 -Ltree/lib {flags} \"$@\"; }}
        cc -shared -fPIC work.c -Wl,-soname,libwork.so -o tree/lib/libwork.so
        cc -shared -fPIC middle.c -lwork -Wl,-soname,libmiddle.so,-rpath,'$ORIGIN' -o tree/lib/libmiddle.so
        cc app.c -lmiddle -Wl,-rpath,'$ORIGIN/../lib' -o tree/bin/app
        cc app.c -lmiddle -Wl,-rpath,'$ORIGIN/../lib' -DUNUSED -o tree/bin/unused
        gcc -O2 unsampled.c -o unsampled",
        sources.display()
    ));
    folder
}

/// What the report of a folder says of one file.
fn file_in<'r>(report: &'r serde_json::Value, name: &str) -> &'r serde_json::Value {
    let mut files = report["files"].as_array().unwrap().iter();
    (files.find(|file| file["path"].as_str().unwrap().ends_with(name)))
        .unwrap_or_else(|| panic!("{name} is not in {report}"))
}

/// The words before a command that is to run as another user, or else as this one. Only root can change user.
fn as_other_user() -> &'static str {
    match unsafe { libc::geteuid() } {
        0 => "setpriv --reuid=65534 --regid=65534 --clear-groups",
        _ => "",
    }
}
