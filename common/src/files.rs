//! The one place that decides whether a command would write over a file that it needs.
//!
//! Files are told apart by identity, so links and other spellings of a path change nothing. Each has a role, in words.
//! An output may replace an input only of its own role, as a new version of that same thing.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::output_file::{folder_of, follow_links};

/// A device and an inode; for a file that doesn't exist yet, those of its folder, and its name.
#[derive(PartialEq)]
struct Identity(u64, u64, Option<OsString>);

impl Identity {
    /// `None` for a device or a pipe, which any number may share.
    fn of(path: &Path) -> Option<Self> {
        if let Ok(found) = path.metadata() {
            return found
                .is_file()
                .then(|| Self(found.dev(), found.ino(), None));
        }
        let path = follow_links(path);
        let folder = folder_of(&path).metadata().ok()?;
        let name = path.file_name()?.to_owned();
        Some(Self(folder.dev(), folder.ino(), Some(name)))
    }
}

/// Whether writing one path replaces the other. Of two hard links, it would replace only one.
pub fn is_same_name(one: &Path, other: &Path) -> bool {
    one.canonicalize()
        .is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

struct Use {
    identity: Identity,
    path: PathBuf,
    role: &'static str,
}

/// What one command reads and writes.
#[derive(Default)]
pub struct Files {
    inputs: Vec<Use>,
    outputs: Vec<Use>,
}

fn uses(path: &Path, role: &'static str) -> Option<Use> {
    Some(Use {
        identity: Identity::of(path)?,
        path: path.to_owned(),
        role,
    })
}

impl Files {
    /// A folder stands for the files in it.
    pub fn reads(&mut self, path: &Path, role: &'static str) -> &mut Self {
        let inside = fs::read_dir(path).into_iter().flatten().flatten();
        let all = inside.map(|entry| entry.path()).chain([path.to_owned()]);
        let existing = all.filter(|path| path.exists());
        self.inputs
            .extend(existing.filter_map(|path| uses(&path, role)));
        self
    }

    pub fn writes(&mut self, path: &Path, role: &'static str) -> &mut Self {
        self.outputs.extend(uses(path, role));
        self
    }

    pub fn append(&mut self, mut other: Self) {
        self.inputs.append(&mut other.inputs);
        self.outputs.append(&mut other.outputs);
    }

    /// Notes a command's program, and the files among its arguments. One that starts with `magic` is an earlier output,
    /// which a pattern such as `*` has matched.
    pub fn runs(&mut self, command: &[OsString], magic: &[u8]) -> &mut Self {
        let Some((program, arguments)) = command.split_first() else {
            return self;
        };
        let is_bare = Path::new(program).parent() == Some(Path::new(""));
        let search_path = std::env::var_os("PATH").filter(|_| is_bare);
        let folders = search_path.iter().flat_map(std::env::split_paths);
        let mut places = folders.map(|it| it.join(program)).chain([program.into()]);
        if let Some(program) = places.find(|path| path.is_file()) {
            self.reads(&program, "the program");
        }
        for path in arguments.iter().map(Path::new).filter(|it| it.is_file()) {
            let mut start = vec![0; magic.len()];
            let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
            if read.is_err() || start != magic {
                self.reads(path, "the program's input");
            }
        }
        self
    }

    /// Fails if an output would replace an input, or another output, that is something else.
    pub fn check(&self) -> io::Result<()> {
        for (index, output) in self.outputs.iter().enumerate() {
            let mut others = self.inputs.iter().chain(&self.outputs[..index]);
            if let Some(other) =
                others.find(|it| it.identity == output.identity && it.role != output.role)
            {
                return Err(io::Error::other(format!(
                    "{}: {} would replace {} {}; choose another name",
                    output.path.display(),
                    output.role,
                    other.role,
                    other.path.display()
                )));
            }
        }
        Ok(())
    }
}
