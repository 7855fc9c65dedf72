//! Opens and analyzes the program that a command works on.

use std::path::Path;

use super::{Names, Program};
use crate::arch;
use crate::base::error::Result;
use crate::elf::{MappedFile, check_rewritable, embedded_debug_file, find_debug_file};

pub struct Input<'a> {
    pub path: &'a Path,
    pub file: &'a MappedFile,
    pub program: &'a Program<'a>,
    pub names: Names<'a>,
}

/// Analyzes the program at `path` and hands it to `work`. An error that names no other file names this one.
pub fn with_input<T>(path: &Path, work: impl FnOnce(&Input) -> Result<T>) -> Result<T> {
    with_input_and(path, || (), |input, ()| work(input))
}

/// The same, and `work` also gets the result of `meanwhile`, which fills the time in which the analysis leaves threads
/// idle.
pub fn with_input_and<T, M: Send>(
    path: &Path,
    meanwhile: impl FnOnce() -> M + Send,
    work: impl FnOnce(&Input, M) -> Result<T>,
) -> Result<T> {
    let analyze = || {
        let file = MappedFile::open(path)?;
        let binary = arch::parse(&file.bytes)?;
        let debug_file = binary
            .symbols()
            .is_empty()
            .then(|| find_debug_file(&binary, path))
            .flatten();
        let embedded = (binary.symbols().is_empty() && debug_file.is_none())
            .then(|| embedded_debug_file(&binary))
            .flatten();
        let debug_symbols = (debug_file.as_ref().map(|file| &file.bytes[..]))
            .or(embedded.as_deref())
            .and_then(|bytes| binary.parse_companion(bytes).ok())
            .map(|debug| debug.symbols());
        check_rewritable(&binary)?;
        let (program, other) =
            file.releasing_pages(|| rayon::join(|| Program::analyze(&binary), meanwhile));
        let program = program?;
        let names = Names::new(&program, debug_symbols);
        work(
            &Input {
                path,
                file: &file,
                program: &program,
                names,
            },
            other,
        )
    };
    analyze().map_err(|error| error.in_file(path))
}

impl Input<'_> {
    /// How many bytes of the file are loaded.
    pub fn loaded_size(&self) -> u64 {
        let sections = self.program.binary.loaded_sections().iter();
        sections.map(|section| section.size).sum()
    }

    /// How many of those are code.
    pub fn code_size(&self) -> u64 {
        let sections = self.program.binary.loaded_sections().iter();
        sections.filter(|it| it.is_code()).map(|it| it.size).sum()
    }

    /// Most of the file is needed only to find its functions, and mapped pages count as memory.
    pub fn release_pages(&self) {
        self.file.release_pages();
    }
}
