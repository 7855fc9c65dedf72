//! One timed run of a program, with its output kept in files so that reading it costs no time.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use memmap2::Mmap;
use rbolt_common::cleanup::Family;
use tempfile::NamedTempFile;
use walkdir::{DirEntry, WalkDir};

use crate::measure::opened::Opened;
use crate::measure::shell::shell_command;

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

/// How each side is run.
#[derive(Clone, Copy)]
pub enum Work<'a> {
    /// As a program, with these.
    Arguments(&'a [OsString]),
    /// By a shell command, in which `{}` names it.
    Command(&'a OsStr),
}

pub struct Program<'a> {
    given: &'a Path,
    path: PathBuf,
    work: Work<'a>,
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
    pub fn new(given: &'a Path, work: Work<'a>) -> Result<Self> {
        let is_bare = given.parent() == Some(Path::new(""));
        let path = match work {
            // The command may change its folder.
            Work::Command(_) if given.exists() => {
                std::path::absolute(given)?.components().collect()
            }
            Work::Command(_) if !is_bare => bail!("{}: no such file or folder", given.display()),
            Work::Arguments(_) if given.is_dir() && !(is_bare && is_in_path(given)) => {
                bail!(
                    "{}: it is a folder; say what to run with --run '{{}}/bin/app …'",
                    given.display()
                )
            }
            _ => Path::new(if is_bare && given.is_file() { "." } else { "" }).join(given),
        };
        Ok(Self { given, path, work })
    }

    pub fn run(&self, input: &Input) -> Result<Output> {
        let capture = || tempfile::tempfile().context("cannot make a temporary file");
        let (stdout, stderr) = (capture()?, capture()?);
        let run = || -> io::Result<Output> {
            let mut command = match self.work {
                Work::Arguments(_) => Command::new(&self.path),
                Work::Command(command) => shell_command(command, &self.path),
            };
            if let Work::Arguments(arguments) = self.work {
                command.args(arguments);
            }
            command
                .stdin(input.stream()?)
                .stdout(stdout.try_clone()?)
                .stderr(stderr.try_clone()?);
            let start = Instant::now();
            let mut family = Family::spawn(&mut command)?;
            let status = family.wait()?;
            let time = start.elapsed();
            // A server that one run leaves would answer for the other side.
            if let Work::Command(_) = self.work {
                family.stop();
            }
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

    /// A folder may hold its own absolute path, and then its copy runs the original's programs. That gets a warning.
    pub fn run_apart_from(
        &self,
        other: &Self,
        input: &Input,
        warnings: &mut Vec<String>,
    ) -> Result<Output> {
        let [own, theirs] =
            [self, other].map(|it| it.path.canonicalize().ok().filter(|it| it.is_dir()));
        let apart = own
            .zip(theirs)
            .filter(|(own, theirs)| !own.starts_with(theirs) && !theirs.starts_with(own));
        let all = apart
            .into_iter()
            .flat_map(|(_, theirs)| WalkDir::new(theirs))
            .flatten();
        // A file with several links may be both sides'.
        let single = all.filter(|it| {
            it.metadata()
                .is_ok_and(|it| it.is_file() && it.nlink() == 1)
        });
        let files = Vec::from_iter(single.map(DirEntry::into_path).filter(|it| is_elf(it)));
        let opened = Opened::watch(&files);
        let output = self.run(input)?;
        if let Some((file, _)) = files
            .iter()
            .zip(opened.finish())
            .find(|it| it.1 == Some(true))
        {
            warnings.push(format!(
                "the run of {self} used {}, so both sides may be timing the same files; have the command put each at the path that its files name",
                file.display()
            ));
        }
        Ok(output)
    }

    /// How it may refer to itself, the longer first.
    fn names(&self) -> [&[u8]; 2] {
        let path = self.path.as_os_str();
        [path, self.path.file_name().unwrap_or(path)].map(OsStrExt::as_bytes)
    }
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path)
        .and_then(|mut it| it.read_exact(&mut magic))
        .is_ok()
        && magic == object::elf::ELFMAG
}

fn is_in_path(name: &Path) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).any(|folder| folder.join(name).is_file())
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
