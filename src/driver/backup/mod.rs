//! Replaces files in place, so that whenever the run ends, the originals can be put back.
//!
//! An original is in the backup, and on its list, before its file is touched. A file changes only by a rename. And an
//! original leaves the list only once it is back. So `restore` can start from any moment, its own included.

mod manifest;
mod restore;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rbolt_common::cleanup::{Watch, uninterrupted};
use rbolt_common::messages::warn;
use rbolt_common::output_file::folder_of;

use self::manifest::{Kept, Manifest, Name};
pub use self::restore::restore;
use super::copying::{copy_like, link_or_copy};
use crate::elf::MappedFile;

const ORIGINALS: &str = "originals";
/// A file's next version, beside it until it is complete.
const SWAP: &str = ".rbolt-swap";

/// Unless it is [completed](Self::complete), all is put back when it is dropped.
pub struct Backup {
    folder: PathBuf,
    manifest: Manifest,
    /// `None` once it is complete.
    watch: Option<Watch>,
}

fn hash(file: &MappedFile) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&file.bytes))
}

/// Gives `name` the file that `make` creates.
fn swap(name: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let next = name.with_file_name(SWAP);
    let _ = fs::remove_file(&next);
    let swapped = make(&next).and_then(|()| fs::rename(&next, name));
    // A rename onto another name of the same file leaves both.
    let _ = fs::remove_file(&next);
    swapped
}

impl Backup {
    /// For files under `root`, which is canonical. If it `is_temporary`, it goes when the run ends.
    pub fn start(folder: &Path, root: &Path, is_temporary: bool) -> Result<Self> {
        let shown = folder.display();
        match Manifest::read(folder)? {
            Some(earlier) if !earlier.files.is_empty() => {
                bail!(
                    "{shown}: it holds the originals of an earlier run; put them back with `rbolt restore`, or choose another folder"
                )
            }
            Some(_) => {}
            None => ensure!(
                restore::is_blank(folder) || !folder.exists(),
                "{shown}: it exists, and is no empty folder; choose another for the backup"
            ),
        }
        let make = || -> io::Result<Self> {
            let watch = Some(Watch::rescue(&std::path::absolute(folder)?));
            let manifest = Manifest::new(root, is_temporary);
            uninterrupted(|| {
                // It may hold files of a private folder.
                fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(folder)?;
                manifest.write(folder)
            })?;
            Ok(Self {
                folder: folder.canonicalize()?,
                manifest,
                watch,
            })
        };
        make().with_context(|| format!("{shown}: can't make the backup there"))
    }

    /// Has `restore` remove a temporary folder, in case both rbolt and its guardian are killed.
    pub fn note_scratch(&mut self, folder: &Path) -> Result<()> {
        self.manifest.scratch.push(Name::of(folder));
        self.change(|backup| backup.manifest.write(&backup.folder))
    }

    fn change(&mut self, step: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<()> {
        uninterrupted(|| step(self))
            .with_context(|| format!("{}: can't write the backup", self.folder.display()))
    }

    fn find(&self, names: &[PathBuf]) -> Option<&Kept> {
        let first = Name::of(&names[0]);
        self.manifest.files.iter().find(|it| it.names[0] == first)
    }

    /// Each file is given as all its names under the root, with a file that has its next content.
    pub fn keep(&mut self, files: &[(&[PathBuf], &Path)]) -> Result<()> {
        for &(names, content) in files {
            let replacement = hash(&MappedFile::open(content)?);
            self.change(|backup| backup.add(names, replacement))?;
        }
        self.manifest.note_folder_times();
        self.change(|backup| backup.manifest.write(&backup.folder))
    }

    fn add(&mut self, names: &[PathBuf], replacement: String) -> io::Result<()> {
        let first = Name::of(&names[0]);
        if let Some(kept) = self
            .manifest
            .files
            .iter_mut()
            .find(|it| it.names[0] == first)
        {
            kept.replacements.push(replacement);
            return Ok(());
        }
        let (file, original) = (
            self.manifest.root.path().join(&names[0]),
            Path::new(ORIGINALS).join(&names[0]),
        );
        let copy = self.folder.join(&original);
        fs::create_dir_all(folder_of(&copy))?;
        let _ = fs::remove_file(&copy);
        link_or_copy(&file, &copy)?;
        File::open(folder_of(&copy))?.sync_all()?;
        self.manifest.files.push(Kept {
            names: names.iter().map(|it| Name::of(it)).collect(),
            original: Name::of(&original),
            inode: file.metadata()?.ino(),
            replacements: vec![replacement],
        });
        Ok(())
    }

    /// Gives a file that has been [kept](Self::keep) the bytes of `content`. Gives the attributes that it lost.
    pub fn replace(&self, names: &[PathBuf], content: &Path) -> Result<Vec<String>> {
        let original = self.folder.join(
            self.find(names)
                .context("a file has no backup")?
                .original
                .path(),
        );
        let paths = Vec::from_iter(
            names
                .iter()
                .map(|name| self.manifest.root.path().join(name)),
        );
        let mut lost = Vec::new();
        let copy = |next: &Path| {
            let file;
            (file, lost) = copy_like(content, &original, next)?;
            file.sync_all()
        };
        uninterrupted(|| {
            swap(&paths[0], copy)?;
            (paths[1..].iter())
                .try_for_each(|path| swap(path, |next| fs::hard_link(&paths[0], next)))
        })
        .with_context(|| format!("{}: can't replace it", paths[0].display()))?;
        Ok(lost)
    }

    pub fn put_back(&mut self) -> Result<()> {
        uninterrupted(|| restore::put_back(&mut self.manifest, &self.folder)).map(drop)
    }

    /// The replacements stay.
    pub fn complete(mut self) -> Result<()> {
        self.change(|backup| {
            backup.manifest.reset_folder_times();
            if backup.manifest.is_temporary {
                backup.manifest.files.clear();
            }
            backup.manifest.write(&backup.folder)
        })?;
        if !self.manifest.is_temporary {
            self.watch = None;
        }
        Ok(())
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        if self.watch.is_some()
            && let Err(error) = uninterrupted(|| restore(&self.folder))
        {
            warn(&format!(
                "{error:#}; the originals are in {}",
                self.folder.display()
            ));
        }
    }
}
