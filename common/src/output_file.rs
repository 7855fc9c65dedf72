//! A file that appears under its name only once it is complete.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::cleanup::Watch;

/// Written beside its destination, and removed if it is dropped before [`OutputFile::finish`].
pub struct OutputFile {
    temporary: NamedTempFile,
    destination: PathBuf,
    _watch: Watch,
}

impl OutputFile {
    pub fn create(destination: &Path) -> io::Result<Self> {
        // A rename would replace a device such as /dev/null with a plain file.
        if destination.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it exists and is not a regular file"));
        }
        let folder = match destination.parent() {
            Some(parent) if !parent.as_os_str().is_empty() => parent,
            _ => Path::new("."),
        };
        // tempfile's own errors name the temporary file, which means nothing to the user.
        let temporary = tempfile::Builder::new()
            .prefix(".rbolt-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => {
                    io::Error::new(error.kind(), "its folder does not exist")
                }
                kind => kind.into(),
            })?;
        Ok(Self {
            _watch: Watch::path(temporary.path()),
            temporary,
            destination: destination.to_owned(),
        })
    }

    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Runs `work` while another thread fills the first `size` bytes with zeros.
    ///
    /// A file system lets one thread at a time write to a file, and most of that time goes to finding it pages. This
    /// does so beside other work. A failure is left for the real write to meet.
    pub fn reserving<T>(&self, size: u64, work: impl FnOnce() -> T) -> T {
        const STEP: u64 = 1 << 20;
        let fill = || {
            let zeros = vec![0; STEP as usize];
            (0..size / STEP).try_for_each(|step| self.file().write_all_at(&zeros, step * STEP))
        };
        std::thread::scope(|scope| {
            if size >= 16 * STEP {
                let _ = std::thread::Builder::new().spawn_scoped(scope, fill);
            }
            work()
        })
    }

    /// Where the content is until [`OutputFile::finish`].
    pub fn temporary_path(&self) -> &Path {
        self.temporary.path()
    }

    pub fn finish(self) -> io::Result<()> {
        self.temporary.persist(&self.destination)?;
        Ok(())
    }
}
