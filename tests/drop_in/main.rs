//! rbolt in other people's builds: under llvm-bolt's names, and in CMake, Make and Cargo.

mod arguments;
mod build_systems;
mod callers;
#[path = "../common/mod.rs"]
mod common;
mod counter_files;
mod own_command;

use std::process::Output;

use common::{Folder, require};

/// A folder that holds `app`, and rbolt's links in `bin`.
struct Build(Folder);

/// The links go before the real tools.
fn with_links(script: &str) -> String {
    format!("PATH=$PWD/bin:$PATH\n{script}")
}

impl Build {
    fn new() -> Self {
        require(&["gcc", "readelf", "nm"]);
        let folder = Folder::new();
        folder.compile(
            "gcc",
            "tests/drop_in/app.c",
            "-O2 -g -pthread -Wl,-q",
            "app",
        );
        folder.shell("rbolt install-links bin");
        Self(folder)
    }

    /// Also has `app.fdata`, of 1,000 rounds.
    fn profiled() -> Self {
        let build = Self::new();
        build.shell(
            "llvm-bolt app -instrument -instrumentation-file=counts -o counting
            ./counting 1000; merge-fdata counts > app.fdata",
        );
        build
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        self.0.shell(&with_links(script))
    }

    fn try_shell(&self, script: &str) -> Output {
        self.0.try_shell(&with_links(script))
    }

    #[track_caller]
    fn assert_refuses(&self, script: &str, cause: &str) {
        self.0.assert_refuses(&with_links(script), cause);
    }

    fn has_moved(&self, program: &str, function: &str) -> bool {
        let symbols = self.shell(&format!("nm {program}"));
        symbols.contains(&format!(" {function}.old\n"))
    }

    #[track_caller]
    fn assert_optimized(&self, program: &str) {
        assert!(self.has_moved(program, "step"));
        self.shell(&format!("cmp <(./app 5000) <(./{program} 5000)"));
    }

    /// How often these profiles saw `step` called.
    fn steps(&self, profiles: &str) -> u64 {
        let ranking = self.shell(&format!("merge-fdata -q --print=exec {profiles} 2>&1"));
        let count = ranking
            .lines()
            .find_map(|line| line.strip_prefix("step : "));
        count.unwrap().parse().unwrap()
    }
}
