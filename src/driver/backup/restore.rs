//! Puts a backup's files back. It also runs while a signal is handled, and so makes no `Watch`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rbolt_common::cleanup;
use rbolt_common::output_file::folder_of;

use super::manifest::{DRAFT, Kept, Manifest};
use super::{ORIGINALS, SWAP, hash, swap};
use crate::driver::copying::link_or_copy;
use crate::elf::MappedFile;

#[derive(Default)]
pub struct Restored {
    pub root: PathBuf,
    pub count: usize,
}

#[derive(PartialEq)]
enum State {
    Original,
    /// By rbolt, so nothing is lost with it.
    Replaced,
    /// By someone else, as by an upgrade.
    Changed,
}

/// Whether it is a folder with nothing in it, but for a first list that was never completed.
pub(super) fn is_blank(folder: &Path) -> bool {
    fs::read_dir(folder)
        .is_ok_and(|mut all| all.all(|it| it.is_ok_and(|it| it.file_name() == DRAFT)))
}

pub fn restore(folder: &Path) -> Result<Restored> {
    let shown = folder.display();
    // The guardian of a killed run may be at work.
    let lock = File::open(folder).with_context(|| format!("{shown}: can't read the backup"))?;
    let _ = lock.lock();
    let Some(mut manifest) = Manifest::read(folder)? else {
        ensure!(
            is_blank(folder) || !folder.exists(),
            "{shown}: it is no backup of rbolt's; give the folder that --backup named"
        );
        return Ok(Restored::default());
    };
    let count = put_back(&mut manifest, folder)?;
    for scratch in manifest.scratch.iter().map(|it| it.path()) {
        if scratch
            .file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b".rbolt-"))
        {
            let _ = cleanup::remove(&scratch);
        }
    }
    if manifest.is_temporary {
        cleanup::remove(folder).with_context(|| format!("{shown}: can't remove it"))?;
    }
    Ok(Restored {
        root: manifest.root.path(),
        count,
    })
}

/// Empties the backup, and gives the number of files that were not as they had been.
pub(super) fn put_back(manifest: &mut Manifest, folder: &Path) -> Result<usize> {
    let cannot_write = || format!("{}: can't write the backup", folder.display());
    let root = manifest.root.path();
    ensure!(
        manifest.files.is_empty() || root.is_dir(),
        "{}: the folder that the backup is of is gone; move it back there",
        root.display()
    );
    manifest.note_folder_times();
    manifest.write(folder).with_context(cannot_write)?;
    let (mut count, mut changed) = (0, Vec::new());
    for kept in &manifest.files {
        let first = root.join(kept.names[0].path());
        match put_file_back(kept, &root, folder) {
            Ok(State::Changed) => changed.push(first),
            Ok(state) => count += usize::from(state == State::Replaced),
            Err(error) => bail!("{}: can't put it back: {error}", first.display()),
        }
    }
    manifest
        .files
        .retain(|kept| changed.contains(&root.join(kept.names[0].path())));
    manifest.reset_folder_times();
    manifest.write(folder).with_context(cannot_write)?;
    ensure!(
        changed.is_empty(),
        "{}: changed or removed since rbolt replaced it, and so left as it is; the original stays in {}, and all others are back",
        Vec::from_iter(changed.iter().map(|it| it.to_string_lossy())).join(", "),
        folder.join(ORIGINALS).display()
    );
    let _ = cleanup::remove(&folder.join(ORIGINALS));
    Ok(count)
}

/// Gives the state that it was in.
fn put_file_back(kept: &Kept, root: &Path, folder: &Path) -> io::Result<State> {
    let copy = folder.join(kept.original.path());
    let original = MappedFile::open(&copy).map_err(io::Error::other)?;
    let paths = Vec::from_iter(kept.names.iter().map(|name| root.join(name.path())));
    let states = Vec::from_iter(paths.iter().map(|path| state_of(path, kept, &original)));
    for path in &paths {
        let _ = fs::remove_file(path.with_file_name(SWAP));
    }
    if states.contains(&State::Changed) {
        return Ok(State::Changed);
    }
    // All names must again be one file.
    let untouched = states.iter().position(|it| *it == State::Original);
    let mut source = untouched.map_or(&copy, |index| &paths[index]);
    for (path, _) in paths
        .iter()
        .zip(&states)
        .filter(|it| *it.1 == State::Replaced)
    {
        swap(path, |next| link_or_copy(source, next))?;
        File::open(folder_of(path))?.sync_all()?;
        source = path;
    }
    Ok(if states.contains(&State::Replaced) {
        State::Replaced
    } else {
        State::Original
    })
}

fn state_of(path: &Path, kept: &Kept, original: &MappedFile) -> State {
    let (Ok(metadata), Ok(file)) = (path.symlink_metadata(), MappedFile::open(path)) else {
        return State::Changed;
    };
    match file.bytes[..] == original.bytes[..] {
        _ if !metadata.is_file() => State::Changed,
        true if metadata.ino() == kept.inode => State::Original,
        true => State::Replaced,
        false if kept.replacements.contains(&hash(&file)) => State::Replaced,
        false => State::Changed,
    }
}
