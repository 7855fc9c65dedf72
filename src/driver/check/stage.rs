//! Makes a file look as if it already had the output's name.
//!
//! A copy lies beside the output, since an executable finds `$ORIGIN` by its real path. The command gets a link to it
//! that has the output's name, which `argv[0]` and the search for a library need. A library's `$ORIGIN` is the link's
//! folder, so that and each folder above it hold links to all that their real counterparts hold.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::{TempDir, TempPath};

use rbolt_common::cleanup::Watch;
use rbolt_common::output_file::follow_links;

pub struct Stage {
    link: PathBuf,
    copy: TempPath,
    _mirror: TempDir,
    _watches: [Watch; 2],
}

impl Stage {
    pub fn new(output: &Path) -> io::Result<Self> {
        let output = std::path::absolute(output)?;
        let (Some(folder), Some(name)) = (output.parent(), output.file_name()) else {
            return Err(io::ErrorKind::InvalidFilename.into());
        };
        let output = folder.canonicalize()?.join(name);
        let copy =
            follow_links(&output).with_added_extension(format!("rbolt-{}", std::process::id()));
        File::create_new(&copy)?;
        let copy_watch = Watch::path(&copy);
        let copy = TempPath::try_from_path(copy)?;
        let mirror = TempDir::with_prefix("rbolt-check-")?;
        let watches = [copy_watch, Watch::path(mirror.path())];
        // The command may run the program as another user.
        fs::set_permissions(mirror.path(), Permissions::from_mode(0o711))?;

        let (mut real, mut link) = (PathBuf::from("/"), std::path::absolute(mirror.path())?);
        for part in output.iter().skip(1) {
            fs::create_dir_all(&link)?;
            // A folder may let us through and yet not list its files.
            for entry in fs::read_dir(&real).into_iter().flatten().flatten() {
                if entry.file_name() != part {
                    symlink(entry.path(), link.join(entry.file_name()))?;
                }
            }
            real.push(part);
            link.push(part);
        }
        Ok(Self {
            link,
            copy,
            _mirror: mirror,
            _watches: watches,
        })
    }

    /// Puts a copy of `program` in place, or else an empty file, and gives its path. The command may do as it likes
    /// to that.
    pub fn put(&self, program: Option<&Path>) -> io::Result<&Path> {
        for path in [&*self.copy, &self.link] {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        let mut copy = File::create_new(&self.copy)?;
        if let Some(program) = program {
            let mut program = File::open(program)?;
            let mode = program.metadata()?.permissions().mode() & 0o777;
            copy.set_permissions(Permissions::from_mode(mode))?;
            io::copy(&mut program, &mut copy)?;
        }
        symlink(&self.copy, &self.link)?;
        Ok(&self.link)
    }
}
