//! The roles of the files that rewriting a program reads and writes.

use std::path::Path;

use rbolt_common::files::{Files, is_same_name};

use super::options::Options;
use crate::arch;
use crate::elf::{MappedFile, debug_file_places};

const PROGRAM: &str = "the program";
const DEBUG_FILE: &str = "the debug file";

/// The program, and the files of debug information that go with it.
pub fn of_program(input: &Path) -> Files {
    let mut files = Files::default();
    files.reads(input, PROGRAM);
    files.reads(&input.with_added_extension("dwp"), "the DWARF package");
    if let Ok(file) = MappedFile::open(input)
        && let Ok(binary) = arch::parse(&file.bytes)
    {
        // A link may give the program's own name.
        let places = debug_file_places(&binary, input).into_iter();
        for place in places.filter(|place| !is_same_name(place, input)) {
            files.reads(&place, DEBUG_FILE);
        }
    }
    files
}

pub fn of_rewriting(input: &Path, output: Option<&Path>, options: &Options) -> Files {
    let mut files = of_program(input);
    for profile in &options.profiles {
        files.reads(profile, "the profile");
    }
    // The next optimized program may take the place of the one that was sampled.
    for copy in &options.sampled_binaries {
        files.reads(copy, PROGRAM);
    }
    let source = options.debug.debug_file.as_deref();
    if let Some(source) = source.filter(|source| !is_same_name(source, input)) {
        files.reads(source, DEBUG_FILE);
    }
    if let Some(output) = output {
        files.writes(output, PROGRAM);
        // While the old program stays, it needs its own.
        let role = match is_same_name(input, output) {
            true => DEBUG_FILE,
            false => "the new debug file",
        };
        if source.is_some() {
            files.writes(&options.debug.output_for(output), role);
        }
    }
    files
}
