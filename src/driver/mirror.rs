//! Lets a temporary file stand at another's path, in all that a program can tell by looking around.
//!
//! The mirror of a folder holds a link to each thing that the real one holds. So a program in it finds its libraries
//! and data by its own path, and nothing is written beside the original.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rbolt_common::cleanup::{self, Scratch, Watch};
use rbolt_common::output_file::folder_of;
use rustix::fs::{StatVfsMountFlags, statvfs};
use walkdir::{DirEntry, WalkDir};

use super::copying::link_or_copy;

/// The command may run the program as another user.
const PASSABLE: u32 = 0o711;
/// In the temporary folder: the mirror of `/`, and a file as old as the mirror.
const ROOT: &str = "root";
const MARK: &str = "mirror";

pub struct Mirror(#[expect(dead_code)] Watch, Scratch);

/// Gives the real folders any file that a program has moved into their mirrors, as it may be the only copy. `None` if
/// `folder` is no mirror.
pub fn rescue(folder: &Path) -> Option<()> {
    let start = folder
        .join(MARK)
        .metadata()
        .and_then(|it| it.modified())
        .ok()?;
    let is_older = |it: &DirEntry| {
        let times = it
            .metadata()
            .into_iter()
            .flat_map(|it| [it.created(), it.modified()]);
        it.file_type().is_file() && times.flatten().any(|time| time < start)
    };
    for file in WalkDir::new(folder.join(ROOT))
        .into_iter()
        .flatten()
        .filter(is_older)
    {
        let real = Path::new("/").join(file.path().strip_prefix(folder.join(ROOT)).ok()?);
        let others = (1..).map(|number: u32| real.with_added_extension(number.to_string()));
        let free = [real.clone()]
            .into_iter()
            .chain(others)
            .find(|it| it.symlink_metadata().is_err())?;
        let _ = fs::create_dir_all(folder_of(&free));
        let _ = link_or_copy(file.path(), &free);
    }
    Some(())
}

impl Drop for Mirror {
    fn drop(&mut self) {
        rescue(self.1.path());
    }
}

/// Where programs may run from: the folder for temporary files, unless that forbids it.
fn runnable_folder(otherwise: &Path) -> PathBuf {
    let usual = std::env::temp_dir();
    match statvfs(&usual).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        true => otherwise.to_owned(),
        false => usual,
    }
}

impl Mirror {
    /// For files such as `near`.
    pub fn new(prefix: &str, near: &Path) -> io::Result<Self> {
        let scratch = Scratch::new(&runnable_folder(folder_of(near)), prefix, PASSABLE)?;
        fs::write(scratch.path().join(MARK), "")?;
        Ok(Self(Watch::rescue(scratch.path()), scratch))
    }

    /// The place that stands for `path`, with nothing there.
    pub fn vacate(&self, path: &Path) -> io::Result<PathBuf> {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidFilename)?;
        let (mut real, mut place) = (PathBuf::new(), self.1.path().join(ROOT));
        for part in &folder_of(path).canonicalize()? {
            real.push(part);
            place.extend(real.file_name());
            if place.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                continue;
            }
            let _ = fs::remove_file(&place);
            fs::create_dir(&place)?;
            let mode = real.metadata()?.permissions().mode() & 0o755 | PASSABLE;
            fs::set_permissions(&place, Permissions::from_mode(mode))?;
            // A folder may let us through and yet not list its files.
            for entry in fs::read_dir(&real).into_iter().flatten().flatten() {
                symlink(entry.path(), place.join(entry.file_name()))?;
            }
        }
        place.push(name);
        match cleanup::remove(&place) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(place),
        }
    }

    /// The place that stands for the file to which `path` leads, and the one by which to call it. They differ for a
    /// link, since a program may go by the name that it is called by.
    pub fn vacate_program(&self, path: &Path) -> io::Result<(PathBuf, PathBuf)> {
        let (called, file) = (self.vacate(path)?, self.vacate(&path.canonicalize()?)?);
        if called != file {
            symlink(&file, &called)?;
        }
        Ok((file, called))
    }
}
