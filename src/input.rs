//! The two ends that every command on a program shares: analyzing the input, and writing a changed copy of it.

use std::fs::Permissions;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use crate::address_map::AddressMap;
use crate::elf::write::{Changes, Output, Unloaded};
use crate::elf::{Binary, MappedFile, check_rewritable, find_debug_file};
use crate::emit::Linked;
use crate::error::{Error, Result};
use crate::lift::{Names, Program};
use crate::output_file::OutputFile;

pub struct Input<'a> {
    pub path: &'a Path,
    file: &'a MappedFile,
    pub program: &'a Program<'a>,
    pub names: Names<'a>,
}

/// Analyzes the program at `path` and hands it to `work`. An error that names no other file names this one.
pub fn with_input<T>(path: &Path, work: impl FnOnce(&Input) -> Result<T>) -> Result<T> {
    let analyze = || {
        let file = MappedFile::open(path)?;
        let binary = Binary::parse(&file.bytes)?;
        let debug_file = binary
            .symbols()
            .is_empty()
            .then(|| find_debug_file(&binary, path))
            .flatten();
        let debug_symbols = debug_file
            .as_ref()
            .and_then(|file| Binary::parse(&file.bytes).ok())
            .map(|debug| debug.symbols());
        check_rewritable(&binary)?;
        let program = Program::analyze(&binary)?;
        let names = Names::new(&program, debug_symbols);
        work(&Input {
            path,
            file: &file,
            program: &program,
            names,
        })
    };
    analyze().map_err(|error| error.in_file(path))
}

/// The output, laid out but not yet written.
pub struct Planned {
    output: Output,
    pub map: AddressMap,
}

impl Planned {
    pub fn size(&self) -> u64 {
        self.output.size()
    }
}

pub fn create_output(path: &Path) -> Result<OutputFile> {
    OutputFile::create(path).map_err(|error| Error::io("write it", path, error))
}

pub fn finish_output(file: OutputFile, path: &Path) -> Result<()> {
    file.finish()
        .map_err(|error| Error::io("write it", path, error))
}

impl Input<'_> {
    /// Runs `work`, which reads once through much of the file, and lets go of the pages behind it as it goes.
    pub fn releasing_pages<T>(&self, work: impl FnOnce() -> T) -> T {
        const INTERVAL: Duration = Duration::from_millis(50);
        let (running, ended) = mpsc::channel::<()>();
        let file = self.file;
        std::thread::scope(|scope| {
            scope.spawn(move || {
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

    pub fn plan(&self, linked: Linked, unloaded: Unloaded) -> Result<Planned> {
        let program = self.program;
        let Linked {
            sections,
            patches,
            map,
            pointer_moves,
        } = linked;
        let entry_of = |address| {
            program
                .function_at(address)
                .map(|function| program.entry(function))
        };
        let is_referenced = |range: Range<u64>| {
            program
                .next_anchor(range.start.saturating_sub(1))
                .is_some_and(|anchor| anchor < range.end)
        };
        let changes = Changes {
            sections,
            patches,
            unloaded,
            map: &map,
            pointer_moves: &pointer_moves,
            entry_of: &entry_of,
            is_referenced: &is_referenced,
            keeps_unwind_tables: program.refers_to_unwind_tables(),
        };
        let output = Output::plan(program.binary, changes)?;
        Ok(Planned { output, map })
    }

    /// Writes the changed program to `file`, which is to become `path`.
    pub fn write(&self, planned: &Planned, file: &OutputFile, path: &Path) -> Result<()> {
        let write = || {
            planned.output.write(&self.file.file, file.file())?;
            // The output belongs to whoever runs rbolt, so it must not inherit set-user-id.
            file.file().set_permissions(Permissions::from_mode(
                self.file.file.metadata()?.permissions().mode() & 0o777,
            ))
        };
        write().map_err(|error| Error::io("write it", path, error))
    }
}
