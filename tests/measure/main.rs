//! `rbolt record`, `rbolt compare`, and the perf.data reader beside perf and perf2bolt.

#[path = "../common/mod.rs"]
mod common;
mod compare;
mod perf_data;
mod record;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use object::{Object as _, ObjectSegment, ObjectSymbol};
use rbolt_profile::cpu::perf::{Object, Recording};
use tempfile::TempDir;

const RBOLT: &str = env!("CARGO_BIN_EXE_rbolt");

/// A temporary folder in which commands run.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        // perf keeps a cache in the home folder.
        command.args(arguments).env("HOME", self.0.path());
        command.current_dir(&self.0);
        command
    }

    fn rbolt(&self, arguments: &[&str]) -> Output {
        self.command(RBOLT, arguments).output().unwrap()
    }

    /// The standard output of a shell command, which must succeed.
    fn shell(&self, script: &str) -> String {
        let output = self.command("sh", &["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", stderr(&output));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Compiles `source`, a path in the project, to `name`.
    fn compile(&self, source: &str, name: &str, flags: &str) -> Program {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
        std::fs::copy(source, self.path("source.c")).unwrap();
        self.shell(&format!(
            "cc -O1 -pthread -Wl,--build-id {flags} -o {name} source.c"
        ));
        let path = self.path(name);
        let bytes = std::fs::read(&path).unwrap();
        Program { path, bytes }
    }
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

struct Program {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Program {
    fn elf(&self) -> object::read::elf::ElfFile64<'_> {
        object::read::elf::ElfFile64::parse(&self.bytes[..]).unwrap()
    }

    /// Its part of `recording`, which must have its build id.
    fn within<'a>(&self, recording: &'a Recording) -> &'a Object {
        let mut objects = recording.objects.iter();
        let object = objects.find(|object| object.path == self.path).unwrap();
        let build_id = self.elf().build_id().unwrap().unwrap();
        assert_eq!(object.has_build_id(build_id), Some(true));
        object
    }

    /// The file offsets of a function.
    fn offsets(&self, name: &str) -> std::ops::Range<u64> {
        let elf = self.elf();
        let symbol = elf.symbol_by_name(name).unwrap();
        let before = elf.segments().filter(|s| s.address() <= symbol.address());
        let segment = before.last().unwrap();
        let start = symbol.address() - segment.address() + segment.file_range().0;
        start..start + symbol.size()
    }

    fn samples_in(&self, recording: &Recording, function: &str) -> u64 {
        let (offsets, counts) = (self.offsets(function), &self.within(recording).counts);
        let inside = counts.samples.iter().filter(|s| offsets.contains(&s.at));
        inside.map(|sample| sample.count).sum()
    }

    /// Checks a recording of `work ROUNDS family` against the functions that perf finds in `file`.
    fn assert_same_as_perf(&self, folder: &Folder, file: &str, recording: &Recording) {
        let script = folder.shell(&format!("perf script -i {file} -G -F ip,sym"));
        assert_eq!(recording.sample_count, script.lines().count() as u64);
        for function in ["in_main", "in_thread", "in_fork", "step"] {
            let expected = script.split_whitespace().filter(|&w| w == function).count();
            assert!(expected > 0, "{function} in {file}");
            assert_eq!(self.samples_in(recording, function), expected as u64);
        }
    }
}
