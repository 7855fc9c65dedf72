//! Debug information. It is made to describe each moved function twice: the copy, and the old body, which may still
//! run. `docs/debugging.md` says what a user sees.

// DWARF's constants are spelled as in its standard.
#![allow(non_upper_case_globals)]

mod compression;
mod context;
mod coverage;
mod edits;
mod entries;
mod frames;
mod indexes;
mod lines;
mod lists;
mod moves;
mod sections;
mod split;
mod split_file;
mod translate;
mod unit;
mod update;

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use self::coverage::Coverage;
use self::edits::Problem;
use self::moves::Moves;
pub use self::sections::content_of;
use self::split::SplitFiles;
use self::update::{Paths, update_file};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::output::{create_output, finish_output};
use crate::elf::{Binary, EMBEDDED_SECTION, MappedFile, embedded_debug_file};
use crate::ir::address_map::AddressMap;
use crate::lift::Input;
use crate::write::{SeparateFile, Unloaded};
use rbolt_common::output_file::OutputFile;

/// Other sections that describe code by its address.
const NOT_UPDATED: [&str; 9] = [
    ".stab",
    ".gsym",
    ".BTF.ext",
    ".gnu.build.attributes",
    ".llvm.callgraph",
    ".llvm_bb_addr_map",
    ".llvm_jump_table_sizes",
    ".pseudo_probe",
    ".stack_sizes",
];

#[derive(Clone, Debug, Default, clap::Args)]
pub struct DebugOptions {
    /// Copy debug information unchanged, so that it describes only the old code
    #[arg(long = "no-debug-update", conflicts_with = "debug_file")]
    pub(crate) no_update: bool,
    /// APP's separate debug file, from which to make one for OUT
    #[arg(long, value_name = "FILE")]
    pub(crate) debug_file: Option<PathBuf>,
    /// Where to write OUT's separate debug file [default: OUT.debug]
    #[arg(long, value_name = "FILE", requires = "debug_file")]
    pub(crate) debug_output: Option<PathBuf>,
    /// Then no file can go with it.
    #[arg(skip)]
    pub(crate) is_output_temporary: bool,
}

impl DebugOptions {
    /// Where the separate debug file of `output` goes.
    pub fn output_for(&self, output: &Path) -> PathBuf {
        let default = || with_suffix(output, ".debug");
        self.debug_output.clone().unwrap_or_else(default)
    }
}

/// What becomes of the sections that aren't loaded.
#[derive(Default)]
pub struct DebugChanges {
    pub replaced: Unloaded,
    pub warnings: Vec<String>,
    split_files: Vec<SplitFiles>,
    separate_file: Option<(OutputFile, PathBuf)>,
}

impl DebugChanges {
    /// Completes any files that go with the output, which is verified and lies at `written`.
    pub fn finish(self, _written: &Path) -> Result<()> {
        self.split_files
            .into_iter()
            .try_for_each(SplitFiles::write)?;
        self.separate_file
            .map_or(Ok(()), |(file, path)| finish_output(file, &path))
    }

    /// What can't be updated is left as it is, with a warning.
    fn update(
        &mut self,
        binary: &Binary,
        input: &Input,
        map: &AddressMap,
        paths: &Paths,
    ) -> Unloaded {
        for name in NOT_UPDATED {
            if sections::position(binary, name).is_some() {
                self.warnings.push(format!(
                    "{name} isn't updated, and describes only the old code"
                ));
            }
        }
        let mut changes = Unloaded::default();
        if sections::position(binary, ".debug_info").is_some() {
            let moves = Moves::new(input.program, map, binary.symbols());
            match update_file(binary, &moves, paths, &mut self.warnings) {
                Ok((updated, files)) => {
                    changes = updated;
                    self.split_files.push(files);
                }
                Err(problem) => self.warn("debug information", problem),
            }
        }
        match frames::update(binary, map) {
            Ok(new) => (changes.replaced).extend(new.map(|(index, bytes)| (index, Some(bytes)))),
            Err(problem) => self.warn(frames::SECTION, problem),
        }
        if let Some(index) = sections::position(binary, EMBEDDED_SECTION) {
            changes.embedded = embedded_debug_file(binary).map(|file| (index, file));
            if changes.embedded.is_none() {
                self.warn(
                    EMBEDDED_SECTION,
                    Problem::new("content that is no ELF file packed by xz"),
                );
            }
        }
        changes
    }

    fn warn(&mut self, what: &str, Problem(cause): Problem) {
        (self.warnings).push(format!(
            "{what} describes only the old code, because of {cause}"
        ));
    }

    fn update_separate(
        &mut self,
        source: &Path,
        input: &Input,
        map: &AddressMap,
        paths: &Paths,
    ) -> Result<(MappedFile, Unloaded)> {
        let file = MappedFile::open(source)?;
        let debug = input.program.binary.parse_companion(&file.bytes)?;
        if !input.program.binary.is_described_by(&debug) {
            let cause = format_args!("it is not the debug file of {}", paths.input.display());
            return Err(Error::new(ErrorKind::Options, cause));
        }
        let changes = self.update(&debug, input, map, paths);
        Ok((file, changes))
    }
}

/// `output` is `None` in a dry run.
pub fn update(
    input: &Input,
    map: &AddressMap,
    output: Option<&Path>,
    options: &DebugOptions,
) -> Result<DebugChanges> {
    let binary = input.program.binary;
    let mut changes = DebugChanges::default();
    let paths = Paths {
        input: input.path,
        output: output.unwrap_or(input.path),
        allows_split_files: !options.is_output_temporary,
    };
    let updated = [".debug_info", frames::SECTION, EMBEDDED_SECTION];
    let mut described = NOT_UPDATED.into_iter().chain(updated);
    if !options.no_update && described.any(|name| sections::position(binary, name).is_some()) {
        changes.replaced = input
            .file
            .releasing_pages(|| changes.update(binary, input, map, &paths));
    }
    let link = sections::position(binary, ".gnu_debuglink");
    changes
        .replaced
        .replaced
        .extend(link.map(|index| (index, None)));
    let Some(source) = &options.debug_file else {
        let could_be_updated = !options.no_update && !options.is_output_temporary;
        changes.warnings.extend(link.filter(|_| could_be_updated).map(|_| {
            "the link to the separate debug file is dropped, as that file describes only the old code; \
             --debug-file updates it, and --no-debug-update accepts that"
                .to_owned()
        }));
        return Ok(changes);
    };

    let updated = changes.update_separate(source, input, map, &paths);
    let (source, edits) = updated.map_err(|error| error.in_file(source))?;
    if let Some(output) = output {
        let path = options.output_for(output);
        let file = create_output(&path)?;
        // It tells as much as its source, and so is no more open.
        let open = || {
            let mode = source.file.metadata()?.mode() & file.file().metadata()?.mode();
            file.file().set_permissions(Permissions::from_mode(mode))?;
            file.file().try_clone()
        };
        let destination = open();
        changes.replaced.separate = Some(Box::new(SeparateFile {
            source,
            changes: edits,
            destination: destination.map_err(|error| Error::io("write it", &path, error))?,
            name: path.file_name().unwrap_or_default().to_owned(),
        }));
        changes.separate_file = Some((file, path));
    }
    Ok(changes)
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut text = path.as_os_str().to_owned();
    text.push(suffix);
    text.into()
}
