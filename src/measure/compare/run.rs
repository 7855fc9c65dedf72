//! One timed run of a program, with its output kept in files so that reading it costs no time.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memmap2::Mmap;
use rbolt_common::cleanup::Watch;
use tempfile::NamedTempFile;

const LONGEST_QUOTATION: usize = 200;

/// What every run gets as its standard input.
pub enum Input {
    Nothing,
    File(PathBuf),
    /// Of a pipe, which can be read only once.
    Copy(NamedTempFile),
}

impl Input {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self::Nothing);
        };
        let open = || -> io::Result<Self> {
            let mut file = File::open(path)?;
            if file.metadata()?.is_file() {
                return Ok(Self::File(path.to_owned()));
            }
            let mut copy = NamedTempFile::new()?;
            io::copy(&mut file, &mut copy)?;
            Ok(Self::Copy(copy))
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    fn stream(&self) -> io::Result<Stdio> {
        Ok(match self {
            Self::Nothing => Stdio::null(),
            Self::File(path) => File::open(path)?.into(),
            Self::Copy(copy) => copy.reopen()?.into(),
        })
    }
}

pub struct Program<'a> {
    given: &'a Path,
    path: PathBuf,
    arguments: &'a [OsString],
}

impl fmt::Display for Program<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.given.display().fmt(formatter)
    }
}

pub struct Output {
    pub time: Duration,
    pub status: ExitStatus,
    pub stdout: Mmap,
    pub stderr: Mmap,
}

impl<'a> Program<'a> {
    /// A bare name is a file in the current folder if there is one, and is otherwise sought in `PATH`.
    pub fn new(given: &'a Path, arguments: &'a [OsString]) -> Self {
        let is_local = given.parent() == Some(Path::new("")) && given.is_file();
        Self {
            given,
            path: Path::new(if is_local { "." } else { "" }).join(given),
            arguments,
        }
    }

    pub fn run(&self, input: &Input) -> Result<Output> {
        let capture = || tempfile::tempfile().context("cannot make a temporary file");
        let (stdout, stderr) = (capture()?, capture()?);
        let run = || -> io::Result<Output> {
            let mut command = Command::new(&self.path);
            command.args(self.arguments).stdin(input.stream()?);
            command.stdout(stdout.try_clone()?);
            command.stderr(stderr.try_clone()?);
            let start = Instant::now();
            let mut child = command.spawn()?;
            let _watch = Watch::workload(child.id());
            let status = child.wait()?;
            let time = start.elapsed();
            // SAFETY: the files have no name, and the program that wrote them has ended.
            let (stdout, stderr) = unsafe { (Mmap::map(&stdout)?, Mmap::map(&stderr)?) };
            Ok(Output {
                time,
                status,
                stdout,
                stderr,
            })
        };
        run().with_context(|| format!("cannot run {self}"))
    }

    /// How it may refer to itself, the longer first.
    fn names(&self) -> [&[u8]; 2] {
        let path = self.path.as_os_str();
        [path, self.path.file_name().unwrap_or(path)].map(OsStrExt::as_bytes)
    }
}

impl Output {
    /// How the run ended, as the rest of a sentence. A failure comes with its last message.
    pub fn ending(&self) -> String {
        let ending = match (self.status.code(), self.status.signal()) {
            (Some(code), _) => format!("exited with status {code}"),
            (_, signal) => format!("was killed by signal {}", signal.unwrap_or(0)),
        };
        match self
            .stderr
            .trim_ascii()
            .rsplit(|&byte| byte == b'\n')
            .next()
        {
            Some(line) if !line.is_empty() && !self.status.success() => {
                let line = String::from_utf8_lossy(&line[..line.len().min(LONGEST_QUOTATION)]);
                format!("{ending} (\"{line}\")")
            }
            _ => ending,
        }
    }
}

/// The number of the first line that differs, other than in each program's own name.
pub fn first_difference(programs: [&Program; 2], outputs: [&[u8]; 2]) -> Option<u64> {
    let [mut a, mut b] = outputs;
    if a == b {
        return None;
    }
    let [of_a, of_b] = programs.map(Program::names);
    let names = [(of_a[0], of_b[0]), (of_a[1], of_b[1])];
    let mut line = 1;
    while !a.is_empty() || !b.is_empty() {
        let after_name = |(in_a, in_b): (&[u8], &[u8])| {
            let rests = (a.strip_prefix(in_a)?, b.strip_prefix(in_b)?);
            // With `app` and `app.bolt`, both may well print `app.bolt`.
            let is_shared = in_a != in_b && (a.starts_with(in_b) && b.starts_with(in_a));
            (!is_shared).then_some(rests)
        };
        (a, b) = match names.into_iter().find_map(after_name) {
            Some(rests) => rests,
            None if a.first() == b.first() => {
                line += u64::from(a[0] == b'\n');
                (&a[1..], &b[1..])
            }
            None => return Some(line),
        };
    }
    None
}
