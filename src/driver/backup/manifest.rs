//! The list of a backup's files. `docs/formats.md` describes it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const FILE: &str = "rbolt-backup.json";
/// The next version, until it is complete.
pub const DRAFT: &str = "rbolt-backup.json.new";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    /// Names count from here.
    pub root: Name,
    pub files: Vec<Kept>,
    /// While files are being replaced, the times that their folders had.
    pub folders: Vec<(Name, SystemTime)>,
    /// Temporary folders of the run.
    pub scratch: Vec<Name>,
    /// Whether the user asked for no backup.
    pub is_temporary: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Kept {
    /// All its hard links under the root.
    pub names: Vec<Name>,
    /// Where the original is, in the backup.
    pub original: Name,
    pub inode: u64,
    /// The hash of each content that rbolt may have given it.
    pub replacements: Vec<String>,
}

/// A path, as text if it is UTF-8.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Name {
    Text(String),
    Bytes(Vec<u8>),
}

impl Name {
    pub fn of(path: &Path) -> Self {
        match path.to_str() {
            Some(text) => Self::Text(text.to_owned()),
            None => Self::Bytes(path.as_os_str().as_encoded_bytes().to_vec()),
        }
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }

    fn stays_inside(&self) -> bool {
        (self.path().components()).all(|it| matches!(it, Component::Normal(_)))
    }
}

impl Manifest {
    pub fn new(root: &Path, is_temporary: bool) -> Self {
        Self {
            version: VERSION,
            root: Name::of(root),
            files: Vec::new(),
            folders: Vec::new(),
            scratch: Vec::new(),
            is_temporary,
        }
    }

    /// `None` if the folder has none.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Version {
            version: u32,
        }
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(None);
        }
        let text = fs::read(&path).with_context(|| format!("{}: can't read it", path.display()))?;
        let damaged = || format!("{}: it is damaged", path.display());
        let Version { version } = serde_json::from_slice(&text).with_context(damaged)?;
        ensure!(
            version == VERSION,
            "{}: it has version {version}, from a later rbolt; use that one",
            path.display()
        );
        let manifest: Self = serde_json::from_slice(&text).with_context(damaged)?;
        let is_sound = |kept: &Kept| {
            !kept.names.is_empty()
                && kept
                    .names
                    .iter()
                    .chain([&kept.original])
                    .all(Name::stays_inside)
        };
        ensure!(
            manifest.files.iter().all(is_sound)
                && manifest.folders.iter().all(|it| it.0.stays_inside()),
            damaged()
        );
        Ok(Some(manifest))
    }

    /// It has reached the disk when this returns.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let mut draft = File::create(folder.join(DRAFT))?;
        draft.write_all(&serde_json::to_vec_pretty(self)?)?;
        draft.sync_all()?;
        fs::rename(folder.join(DRAFT), folder.join(FILE))?;
        File::open(folder)?.sync_all()
    }

    /// Notes the times of the folders that hold its files, unless it has them from earlier.
    pub fn note_folder_times(&mut self) {
        let root = self.root.path();
        for name in self.files.iter().flat_map(|kept| &kept.names) {
            let folder = Name::of(name.path().parent().unwrap_or(Path::new("")));
            if self.folders.iter().all(|(known, _)| *known != folder) {
                let time = root
                    .join(folder.path())
                    .metadata()
                    .and_then(|it| it.modified());
                self.folders.extend(time.map(|time| (folder, time)));
            }
        }
    }

    /// Only a folder's owner may, and nothing depends on it.
    pub fn reset_folder_times(&mut self) {
        for (name, time) in self.folders.drain(..) {
            let _ =
                File::open(self.root.path().join(name.path())).and_then(|it| it.set_modified(time));
        }
    }
}
