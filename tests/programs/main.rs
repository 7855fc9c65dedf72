//! Builds small programs, rewrites them, and runs both. See docs/testing.md.

mod aarch64;
mod added_code;
mod architecture;
mod bad_input;
mod case;
mod check;
#[path = "../common/mod.rs"]
mod common;
mod crash_logs;
mod far;
#[path = "../../fuzz/bodies.rs"]
mod fuzzing;
mod huge_heap;
mod hugify;
mod inspect;
mod joined;
mod manual;
mod matrix;
mod mutations;
mod output;
mod packing;
mod phases;
mod profiles;
mod proofs;
mod shortcuts;
mod size;
mod speedups;
mod verification;

use libtest_mimic::{Arguments, Trial};

/// Tests that are plain functions, by name.
type Tests = &'static [(&'static str, fn())];

const TOOLS: &[&str] = &[
    "gcc",
    "g++",
    "clang",
    "ld.gold",
    "ld.lld",
    "mold",
    "musl-gcc",
    "patchelf",
    "strip",
    "llvm-strip",
    "eu-strip",
    "llvm-bolt",
    "gdb",
    "aarch64-linux-gnu-g++",
    "qemu-aarch64",
    "zstd",
];

/// Prefixes each function's name with its module's.
#[macro_export]
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        pub const TESTS: $crate::Tests = &[$((concat!(module_path!(), "::", stringify!($name)), $name)),*];
    };
}

fn trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    // Only a debug build can switch a rule off.
    let needs_switch =
        name.starts_with("proofs::") || name.ends_with("::rules_that_are_switched_off");
    Trial::test(name, move || {
        common::require(TOOLS);
        test();
        Ok(())
    })
    .with_ignored_flag(needs_switch && !cfg!(debug_assertions))
}

fn main() -> std::process::ExitCode {
    let mut trials = Vec::new();
    for &(name, test) in [
        aarch64::TESTS,
        added_code::TESTS,
        bad_input::TESTS,
        check::TESTS,
        crash_logs::TESTS,
        far::TESTS,
        huge_heap::TESTS,
        hugify::TESTS,
        manual::TESTS,
        mutations::TESTS,
        output::TESTS,
        packing::TESTS,
        phases::TESTS,
        profiles::TESTS,
        proofs::TESTS,
        size::TESTS,
        joined::TESTS,
        speedups::TESTS,
        shortcuts::TESTS,
        verification::TESTS,
    ]
    .concat()
    .iter()
    {
        trials.push(trial(
            name.trim_start_matches("programs::").to_owned(),
            test,
        ));
    }
    let mut selectors = architecture::Architecture::ALL.map(matrix::Selector::new);
    for case in case::all() {
        for row in selectors.iter_mut().flat_map(|it| it.rows(&case)) {
            let case = case.clone();
            trials.push(trial(format!("{}::{row}", case.name), move || {
                case.run(&row)
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
