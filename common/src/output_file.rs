//! A file that appears under its name only once it is complete.

mod attributes;

use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub use self::attributes::Attributes;
use crate::cleanup::Watch;

/// As many as Linux follows.
const LINK_LIMIT: usize = 40;
const EXECUTABLE: u32 = 0o111;

/// Written beside its destination, and removed if it is dropped before [`OutputFile::finish`].
///
/// A file that it replaces passes on its owner, mode and extended attributes. A symbolic link is followed.
pub struct OutputFile {
    temporary: NamedTempFile,
    destination: PathBuf,
    is_private: bool,
    reaches_hard_links: bool,
    _watch: Option<Watch>,
}

/// Where a write to `path` lands. Unlike `canonicalize`, it follows a link to a file that doesn't exist yet.
pub fn follow_links(path: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(path.parent()?.join(path.read_link().ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), next);
    chain.take(LINK_LIMIT).last().unwrap_or_default()
}

pub fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

impl OutputFile {
    pub fn create(destination: &Path) -> io::Result<Self> {
        // This also lets the kernel refuse a link that a stranger has put in a shared folder.
        let mode = match destination.metadata() {
            Ok(found) if found.is_file() => found.mode() & 0o666 | 0o600,
            // A rename would replace a device such as /dev/null with a plain file.
            Ok(_) => return Err(io::Error::other("it exists and is not a regular file")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0o666,
            Err(error) => return Err(error),
        };
        let (destination, mut watch) = (follow_links(destination), None);
        let create = |path: &Path| {
            watch = Some(Watch::path(path));
            let mut options = OpenOptions::new();
            options.read(true).write(true).create_new(true).mode(mode);
            options.open(path)
        };
        // tempfile's own errors name the temporary file, which means nothing to the user.
        let temporary = tempfile::Builder::new()
            .prefix(".rbolt-")
            .make_in(folder_of(&destination), create)
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => {
                    io::Error::new(error.kind(), "its folder does not exist")
                }
                kind => kind.into(),
            })?;
        Ok(Self {
            temporary,
            destination,
            is_private: false,
            reaches_hard_links: false,
            _watch: watch,
        })
    }

    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Lets only the owner read it, whatever the file that it replaces allowed.
    pub fn make_private(&mut self) -> io::Result<()> {
        self.is_private = true;
        self.file().set_permissions(Permissions::from_mode(0o600))
    }

    /// Has the destination's other names get the new content too. A reader may then see it half written.
    pub fn reach_hard_links(&mut self) {
        self.reaches_hard_links = true;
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
        if let Ok(replaced) = self.destination.metadata() {
            let mut attributes = Attributes::of(&self.destination, &replaced);
            // A program needs its own mode in place of a placeholder's, as `mktemp` makes.
            let own = self.file().metadata()?.mode();
            if self.is_private || (own & EXECUTABLE != 0 && replaced.mode() & EXECUTABLE == 0) {
                attributes.mode = own;
            }
            if self.reaches_hard_links && replaced.nlink() > 1 {
                self.file().sync_all()?;
                let _watch = Watch::copy(self.temporary.path(), &self.destination);
                // A write takes away capabilities and set-user-ID.
                let file = overwrite(self.temporary.path(), &self.destination)?;
                return attributes.give_to(&file, &self.destination);
            }
            attributes.give_to(self.file(), &self.destination)?;
            // Else a power cut could leave neither version.
            self.file().sync_all()?;
        }
        self.temporary.persist(&self.destination)?;
        Ok(())
    }
}

/// Puts the content of `from` in the existing file `to`. A full disk is met before any old byte changes.
pub(crate) fn overwrite(from: &Path, to: &Path) -> io::Result<File> {
    let (mut source, mut file) = (File::open(from)?, OpenOptions::new().write(true).open(to)?);
    let size = source.metadata()?.len();
    match rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, size.max(1)) {
        Ok(()) | Err(rustix::io::Errno::OPNOTSUPP) => {}
        Err(error) => return Err(error.into()),
    }
    io::copy(&mut source, &mut file)?;
    file.set_len(size)?;
    file.sync_all()?;
    Ok(file)
}
