//! Removes temporary files and stops the workload, however the command ends.
//!
//! Whatever must not outlive the command is on a list. A thread works through it when a signal comes. SIGKILL, a crash
//! and a lack of memory give that thread no chance, so a [guardian] process has a copy.

mod family;
mod guardian;
pub mod processes;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

pub use self::family::Family;
pub use self::guardian::{Guardian, out_of_memory};
pub use self::processes::stop;

#[derive(PartialEq, Eq, Clone)]
enum Leftover {
    Path(PathBuf),
    /// A child of ours, with its descendants and any process group that it leads.
    Workload(i32),
    /// The second file is being overwritten with the first, and is useless until that is done.
    Copy(PathBuf, PathBuf),
    /// A folder that may hold files of the user's, which the [`Guardian`]'s function puts back.
    Rescue(PathBuf),
}

static LEFTOVERS: Mutex<Vec<Leftover>> = Mutex::new(Vec::new());

fn leftovers() -> MutexGuard<'static, Vec<Leftover>> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps something on the list for as long as it lives.
pub struct Watch(Leftover);

impl Watch {
    fn new(leftover: Leftover) -> Self {
        let mut list = leftovers();
        list.push(leftover.clone());
        guardian::tell(&list);
        Self(leftover)
    }

    pub fn path(path: &Path) -> Self {
        Self::new(Leftover::Path(path.to_owned()))
    }

    pub fn workload(child: u32) -> Self {
        Self::new(Leftover::Workload(child as i32))
    }

    pub fn rescue(folder: &Path) -> Self {
        Self::new(Leftover::Rescue(folder.to_owned()))
    }

    /// Should the command end meanwhile, the copy is completed.
    pub(crate) fn copy(from: &Path, to: &Path) -> Self {
        Self::new(Leftover::Copy(from.to_owned(), to.to_owned()))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut list = leftovers();
        list.retain(|leftover| *leftover != self.0);
        guardian::tell(&list);
    }
}

/// There is nowhere to report a failure to.
fn clean(list: &[Leftover], signal: i32) {
    for leftover in list.iter().rev() {
        match leftover {
            Leftover::Workload(child) => stop(*child, signal),
            Leftover::Copy(from, to) => drop(crate::output_file::overwrite(from, to)),
            Leftover::Rescue(folder) => guardian::rescue(folder),
            Leftover::Path(path) => drop(remove(path)),
        }
    }
}

/// Runs `step`, which makes no [`Watch`], unless a signal's clean-up has begun. One that comes meanwhile waits.
pub fn uninterrupted<T>(step: impl FnOnce() -> T) -> T {
    let _list = leftovers();
    step()
}

/// Removes a file of ours, or a folder with all in it, read-only folders too.
pub fn remove(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    fs::remove_dir_all(path).or_else(|_| {
        let mut open = vec![path.to_owned()];
        while let Some(folder) = open.pop() {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            let inside = fs::read_dir(&folder).into_iter().flatten().flatten();
            let folders = inside.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
            open.extend(folders.map(|it| it.path()));
        }
        fs::remove_dir_all(path)
    })
}

/// A folder that is removed when this is dropped, or the command ends.
pub struct Scratch(PathBuf, #[expect(dead_code)] Watch);

impl Scratch {
    /// Its path is absolute, and its name can't be guessed.
    pub fn new(parent: &Path, prefix: &str, mode: u32) -> io::Result<Self> {
        let mut watch = None;
        let create = |path: &Path| {
            watch = Some(Watch::path(path));
            std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700).create(path)
        };
        let mut builder = tempfile::Builder::new();
        let made = (builder.prefix(prefix).rand_bytes(12).disable_cleanup(true))
            .make_in(parent.canonicalize()?, create)
            .map_err(|error| io::Error::from(error.kind()))?;
        let scratch = Self(made.path().to_owned(), watch.ok_or(io::ErrorKind::Other)?);
        fs::set_permissions(scratch.path(), Permissions::from_mode(mode))?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove(&self.0);
    }
}

/// For the command alone: a library must leave signals to its host.
pub fn on_signals() -> io::Result<()> {
    let is_heeded = |&signal: &i32| {
        // SAFETY: with no new action it only reads, into a structure for which zeros are valid.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action) != 0
                || action.sa_sigaction != libc::SIG_IGN
        }
    };
    let mut signals = signal_hook::iterator::Signals::new(
        [SIGINT, SIGTERM, SIGHUP, SIGQUIT]
            .into_iter()
            .filter(is_heeded),
    )?;
    std::thread::Builder::new().spawn(move || {
        let Some(signal) = signals.forever().next() else {
            return;
        };
        // The lock is never released, so nothing new is made or finished meanwhile.
        let list = leftovers();
        clean(&list, signal);
        guardian::tell(&[]);
        guardian::dismiss();
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    })?;
    Ok(())
}
