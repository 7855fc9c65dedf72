//! Opens and analyzes the program that a command works on.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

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
        let (program, other) = rayon::join(|| Program::analyze(&binary), meanwhile);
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
    /// Runs `work`, which reads once through much of the file, and lets go of the pages behind it as it goes.
    pub fn releasing_pages<T>(&self, work: impl FnOnce() -> T) -> T {
        const INTERVAL: Duration = Duration::from_millis(50);
        let (running, ended) = mpsc::channel::<()>();
        let file = self.file;
        std::thread::scope(|scope| {
            // Without the thread it only takes more memory.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                while ended.recv_timeout(INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                    file.release_pages();
                }
                file.release_pages();
            });
            let _running = running;
            work()
        })
    }

    /// How many bytes of the file are loaded.
    pub fn loaded_size(&self) -> u64 {
        let sections = self.program.binary.loaded_sections().iter();
        sections.map(|section| section.size).sum()
    }

    /// Most of the file is needed only to find its functions, and mapped pages count as memory.
    pub fn release_pages(&self) {
        self.file.release_pages();
    }
}
