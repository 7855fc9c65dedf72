//! Lets a temporary file stand at another's path, in all that a program can tell by looking around.
//!
//! The mirror of a folder holds a link to each thing that the real one holds. So a program in it finds its libraries
//! and data by its own path, and nothing is written beside the original.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rbolt_common::cleanup::{self, Scratch};
use rbolt_common::output_file::folder_of;
use rustix::fs::{StatVfsMountFlags, statvfs};

/// The command may run the program as another user.
const PASSABLE: u32 = 0o711;

pub struct Mirror(Scratch);

/// Where programs may run from: the folder for temporary files, unless that forbids it.
pub fn runnable_folder(otherwise: &Path) -> PathBuf {
    let usual = std::env::temp_dir();
    match statvfs(&usual).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        true => otherwise.to_owned(),
        false => usual,
    }
}

impl Mirror {
    /// For files such as `near`.
    pub fn new(prefix: &str, near: &Path) -> io::Result<Self> {
        Scratch::new(&runnable_folder(folder_of(near)), prefix, PASSABLE).map(Self)
    }

    /// The place that stands for `path`, with nothing there.
    pub fn vacate(&self, path: &Path) -> io::Result<PathBuf> {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidFilename)?;
        let (mut real, mut place) = (PathBuf::new(), self.0.path().join("root"));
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
