//! Hands the linked sections and patches to the writer of the file.

use std::fs::Permissions;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rbolt_common::output_file::OutputFile;

use super::Linked;
use crate::base::error::{Error, Result};
use crate::ir::address_map::AddressMap;
use crate::lift::{Input, Program};
use crate::write::{Changes, Output, SearchPath, Unloaded};

/// The output, laid out but not yet written.
pub struct Planned {
    output: Output,
    pub map: AddressMap,
}

impl Planned {
    pub fn new(
        program: &Program,
        linked: Linked,
        unloaded: Unloaded,
        search_path: Option<&[u8]>,
        is_compact: bool,
    ) -> Result<Self> {
        let Linked {
            sections,
            patches,
            entry,
            map,
            pointer_moves,
            ..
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
            entry,
            search_path: (search_path.map(|it| SearchPath::plan(program.binary, it)))
                .transpose()?,
            unloaded,
            map: &map,
            pointer_moves: &pointer_moves,
            entry_of: &entry_of,
            is_referenced: &is_referenced,
            keeps_unwind_tables: program.refers_to_unwind_tables(),
            relocations: &program.dynamic,
            packs_relocations: is_compact,
        };
        let output = Output::plan(program.binary, changes)?;
        Ok(Self { output, map })
    }

    pub fn size(&self) -> u64 {
        self.output.size()
    }

    /// See [`Output::packing`].
    pub fn packing(&self) -> Option<(u64, bool)> {
        self.output.packing
    }

    /// Writes the changed program to `file`, which is to become `path`.
    pub fn write(&self, input: &Input, file: &OutputFile, path: &Path) -> Result<()> {
        let write = || {
            self.output.write(&input.file.file, file.file())?;
            // The output belongs to whoever runs rbolt, so it must not inherit set-user-id.
            let mode = input.file.file.metadata()?.permissions().mode() & 0o777;
            file.file().set_permissions(Permissions::from_mode(mode))
        };
        write().map_err(|error| Error::io("write it", path, error))
    }
}
