//! What every `--train` has: folders for the counts, and the runs of the workload.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rbolt_common::cleanup::Scratch;
use rbolt_common::messages::{note, warn};

use crate::counts::plan::FOLDER_VARIABLE;
use crate::measure::shell::shell_command;
use crate::measure::workload::Run;

/// A shell's status for a file that it can't execute.
const NOT_EXECUTABLE: i32 = 126;
/// Tells `rbolt profile reset` in the workload where the counts are.
const COUNTS_VARIABLE: &str = "RBOLT_TRAINING";
/// The file that it makes there, so that the samples are reset too.
const RESET_MARK: &str = "reset";
/// Others may pass, but can't list the names, which they can't guess either.
const PASSABLE: u32 = 0o711;
/// Others may also add files, and remove only their own.
const DROP_BOX: u32 = 0o1733;
const PRIVATE: u32 = 0o700;

/// The counts are removed when it is dropped.
pub struct Training<'t> {
    command: &'t OsStr,
    /// It holds a folder for each instrumented file.
    counts: Scratch,
    folders: Vec<PathBuf>,
    /// Whether other users may count.
    is_open: bool,
    outer: Scratch,
}

impl<'t> Training<'t> {
    pub fn new(command: &'t OsStr) -> Result<Self> {
        let make = || -> io::Result<_> {
            let outer = Scratch::new(&std::env::temp_dir(), "rbolt-train-", PASSABLE)?;
            Ok(Self {
                command,
                counts: Scratch::new(outer.path(), "", PASSABLE)?,
                folders: Vec::new(),
                // A server that root starts is likely to change user.
                is_open: rustix::process::geteuid().is_root(),
                outer,
            })
        };
        make().context("can't make a temporary folder")
    }

    /// For one file's counts.
    pub fn add_folder(&mut self) -> Result<PathBuf> {
        let folder = self.counts.path().join(self.folders.len().to_string());
        let mode = Permissions::from_mode(if self.is_open { DROP_BOX } else { PRIVATE });
        (fs::create_dir(&folder).and_then(|()| fs::set_permissions(&folder, mode)))
            .context("can't make a temporary folder")?;
        self.folders.push(folder.clone());
        Ok(folder)
    }

    /// For a program that started and left no counts, as under `sudo -u`. Gives whether another run may do better.
    pub fn open_to_others(&mut self) -> bool {
        let was_open = std::mem::replace(&mut self.is_open, true);
        if !was_open {
            note(
                "an instrumented program left no counts; running the workload again, with other users allowed to count",
            );
            for folder in &self.folders {
                let _ = fs::set_permissions(folder, Permissions::from_mode(DROP_BOX));
            }
        }
        !was_open
    }

    /// `{}` stands for `subject`. If the workload fails, `advice` ends the error.
    pub fn run(&self, subject: &Path, is_sampled: bool, advice: &str) -> Result<Run> {
        let mut shell = shell_command(self.command, subject);
        shell
            .env_remove(FOLDER_VARIABLE)
            .env(COUNTS_VARIABLE, self.counts.path());
        let run = Run::of(shell, is_sampled, &self.counts.path().join(RESET_MARK))?;
        let status = run.status;
        if run.was_killed() {
            warn(&format!(
                "the workload was killed ({status}); the counts up to then are used"
            ));
        } else if !status.success() && !run.was_stopped() {
            let advice = match status.code() {
                Some(NOT_EXECUTABLE) => {
                    "the shell couldn't execute a program, so if that is for another architecture, put QEMU before it"
                }
                _ => advice,
            };
            bail!("the workload failed ({status}), so nothing was optimized; {advice}");
        }
        self.fetch_from_chroot(subject)
            .context("can't copy the counts out of the chroot")?;
        Ok(run)
    }

    /// A program that has `root` for its root has made the folders anew in there.
    fn fetch_from_chroot(&self, root: &Path) -> io::Result<()> {
        let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        // An image's /tmp may be a link to ours.
        let outer = inside(self.outer.path());
        if !outer.canonicalize().is_ok_and(|it| it != self.outer.path()) {
            return Ok(());
        }
        for folder in &self.folders {
            for file in fs::read_dir(inside(folder)).into_iter().flatten().flatten() {
                fs::copy(file.path(), folder.join(file.file_name()))?;
            }
        }
        fs::remove_dir_all(outer)
    }
}

/// From within a workload, leaves out all that it has done so far. Elsewhere it does nothing, so that the same script
/// may serve `--check` and `rbolt compare`.
pub fn reset() -> Result<()> {
    if let Some(folder) = std::env::var_os(COUNTS_VARIABLE).map(PathBuf::from) {
        crate::counts::reset(&folder)?;
        fs::write(folder.join(RESET_MARK), "").context("can't write to the folder of counts")?;
    }
    Ok(())
}

pub fn has_counts(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut files| files.next().is_some())
}
