//! A folder's listing, and a copy of it that can be made fresh again after a workload has run in it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;
use rbolt_common::cleanup;
use rbolt_common::output_file::{Attributes, folder_of};
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, mknodat, utimensat};
use walkdir::WalkDir;

use crate::driver::copying::{copy_like, times_of};

pub struct Tree {
    /// Canonical.
    pub root: PathBuf,
    /// The absolute paths by which its own files may name it.
    pub root_names: [PathBuf; 2],
    /// The root first, and each folder before what it holds.
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub name: PathBuf,
    pub metadata: Metadata,
    /// The index of the first hard link to the same file, which may be this one.
    pub first: usize,
}

impl Tree {
    pub fn read(given: &Path) -> Result<Self> {
        let root = given
            .canonicalize()
            .with_context(|| format!("{}: can't read it", given.display()))?;
        let (mut entries, mut inodes) = (Vec::new(), FxHashMap::default());
        for found in WalkDir::new(&root).sort_by_file_name() {
            let (metadata, found) =
                found
                    .and_then(|it| Ok((it.metadata()?, it)))
                    .map_err(|error| {
                        let path = error.path().unwrap_or(&root).display().to_string();
                        anyhow!("{path}: can't read it: {}", io::Error::from(error).kind())
                    })?;
            let index = entries.len();
            // A socket is of use only to the process that made it.
            if !metadata.file_type().is_socket() {
                entries.push(Entry {
                    name: found.path().strip_prefix(&root)?.to_owned(),
                    first: match metadata.is_file() {
                        true => *inodes
                            .entry((metadata.dev(), metadata.ino()))
                            .or_insert(index),
                        false => index,
                    },
                    metadata,
                });
            }
        }
        let root_names = [
            root.clone(),
            std::path::absolute(given)?.components().collect(),
        ];
        Ok(Self {
            root,
            root_names,
            entries,
        })
    }

    /// What a link must say in a copy at `place`, to lead to the copy of its target or else to the same thing.
    fn link_text(&self, name: &Path, place: &Path) -> io::Result<PathBuf> {
        let (text, folder) = (self.root.join(name).read_link()?, name.with_file_name(""));
        let depth = folder.iter().count();
        let step = |depth: usize, part| match part {
            Component::Normal(_) => Some(depth + 1),
            Component::CurDir => Some(depth),
            Component::ParentDir => depth.checked_sub(1),
            _ => None,
        };
        if text.components().try_fold(depth, step).is_some() {
            return Ok(text);
        }
        // A link to one of the folder's own links should stay one.
        let path = self.root.join(&folder).join(&text);
        let (named, real) = (
            resolved(folder_of(&path)).join(path.file_name().unwrap_or("..".as_ref())),
            resolved(&path),
        );
        let is_plain = |it: &&Path| it.components().all(|it| matches!(it, Component::Normal(_)));
        let inside = [&named, &real]
            .into_iter()
            .find_map(|it| it.strip_prefix(&self.root).ok().filter(is_plain));
        Ok(match inside {
            Some(inside) => {
                let parts = std::iter::repeat_n(Path::new(".."), depth).chain([inside]);
                Some(PathBuf::from_iter(parts))
                    .filter(|it| it != Path::new(""))
                    .unwrap_or(".".into())
            }
            None if text.is_relative() && real.exists() && place.parent() != self.root.parent() => {
                named
            }
            None => text,
        })
    }
}

/// With the links resolved in as much of it as exists.
fn resolved(path: &Path) -> PathBuf {
    let through = |start: &Path| {
        Some(
            start
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(start).ok()?),
        )
    };
    path.ancestors()
        .find_map(through)
        .unwrap_or_default()
        .components()
        .collect()
}

/// What shows that a file has not been touched.
fn stamp(metadata: &Metadata) -> impl PartialEq + use<> {
    (
        metadata.ino(),
        metadata.size(),
        metadata.modified().ok(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    )
}

pub struct TreeCopy {
    pub root: PathBuf,
    /// By entry, for the files that are plain copies: what each was when it was made.
    made: Vec<Option<Metadata>>,
    /// The kinds of attribute that only root could have kept.
    pub lost: BTreeSet<String>,
    /// The links that lead elsewhere in words, so as to lead to the same in fact.
    pub changed_links: BTreeSet<PathBuf>,
}

impl TreeCopy {
    /// `root` is an empty folder.
    pub fn new(tree: &Tree, root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            made: vec![None; tree.entries.len()],
            lost: BTreeSet::new(),
            changed_links: BTreeSet::new(),
        }
    }

    /// Makes it equal to `tree`, but for the contents of these entries. Until it `is_final`, its folders stay writable.
    pub fn refresh(
        &mut self,
        tree: &Tree,
        contents: &BTreeMap<usize, &Path>,
        is_final: bool,
    ) -> Result<()> {
        contents.keys().for_each(|&index| self.made[index] = None);
        let is_there = (self.remove_stale(tree))
            .with_context(|| format!("{}: can't clear it", self.root.display()))?;
        let cannot_copy =
            |entry: &Entry| format!("{}: can't copy it", tree.root.join(&entry.name).display());
        let missing = || {
            tree.entries
                .iter()
                .enumerate()
                .filter(|&(index, _)| !is_there[index])
        };

        for (_, entry) in missing().filter(|(_, it)| !it.metadata.is_file()) {
            self.make_special(tree, entry)
                .with_context(|| cannot_copy(entry))?;
        }
        let files = Vec::from_iter(
            missing().filter(|&(index, it)| it.metadata.is_file() && it.first == index),
        );
        let copy = |&(index, entry): &(usize, &Entry)| {
            let model = tree.root.join(&entry.name);
            let made = copy_like(
                contents.get(&index).map_or(&*model, |it| it),
                &model,
                &self.root.join(&entry.name),
            )
            .and_then(|(file, lost)| Ok((index, file.metadata()?, lost)));
            made.with_context(|| cannot_copy(entry))
        };
        for (index, metadata, lost) in files.par_iter().map(copy).collect::<Result<Vec<_>>>()? {
            self.made[index] = (!contents.contains_key(&index)).then_some(metadata);
            self.lost.extend(lost);
        }
        for (_, entry) in missing().filter(|&(index, it)| it.first != index) {
            let first = self.root.join(&tree.entries[entry.first].name);
            fs::hard_link(first, self.root.join(&entry.name))
                .with_context(|| cannot_copy(entry))?;
        }
        for entry in tree.entries.iter().rev().filter(|it| it.metadata.is_dir()) {
            self.finish_folder(tree, entry, is_final)
                .with_context(|| cannot_copy(entry))?;
        }
        Ok(())
    }

    /// Leaves the tree's folders, and the plain copies that are untouched. Gives, by entry, which those are.
    fn remove_stale(&self, tree: &Tree) -> io::Result<Vec<bool>> {
        let indexes = FxHashMap::from_iter(
            tree.entries
                .iter()
                .enumerate()
                .map(|(index, it)| (it.name.as_path(), index)),
        );
        let (mut is_there, mut open) = (vec![false; tree.entries.len()], vec![PathBuf::new()]);
        is_there[0] = true;
        while let Some(folder) = open.pop() {
            fs::set_permissions(self.root.join(&folder), Permissions::from_mode(0o700))?;
            for found in fs::read_dir(self.root.join(&folder))? {
                let found = found?;
                let (name, now) = (folder.join(found.file_name()), found.metadata()?);
                let stays = |&index: &usize| {
                    (now.is_dir() && tree.entries[index].metadata.is_dir())
                        || self.made[index]
                            .as_ref()
                            .is_some_and(|then| stamp(then) == stamp(&now))
                };
                match indexes.get(name.as_path()).copied().filter(stays) {
                    Some(index) => {
                        is_there[index] = true;
                        open.extend(now.is_dir().then_some(name));
                    }
                    None => cleanup::remove(&found.path())?,
                }
            }
        }
        Ok(is_there)
    }

    /// A folder, a link, a pipe or a device.
    fn make_special(
        &mut self,
        tree: &Tree,
        Entry { name, metadata, .. }: &Entry,
    ) -> io::Result<()> {
        let path = self.root.join(name);
        if metadata.is_dir() {
            return fs::DirBuilder::new().mode(0o700).create(path);
        } else if metadata.is_symlink() {
            let text = tree.link_text(name, &self.root)?;
            if text != tree.root.join(name).read_link()? {
                self.changed_links.insert(name.clone());
            }
            symlink(text, &path)?;
        } else if mknodat(
            CWD,
            &path,
            FileType::from_raw_mode(metadata.mode()),
            Mode::empty(),
            metadata.rdev(),
        )
        .is_err()
        {
            self.lost.insert("devices".to_owned());
            return Ok(());
        }
        if lchown(&path, Some(metadata.uid()), Some(metadata.gid())).is_err() {
            self.lost.insert("owner".to_owned());
        }
        if !metadata.is_symlink() {
            fs::set_permissions(&path, metadata.permissions())?;
        }
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let times = Timestamps {
            last_access: time(metadata.atime(), metadata.atime_nsec()),
            last_modification: time(metadata.mtime(), metadata.mtime_nsec()),
        };
        Ok(utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn finish_folder(&mut self, tree: &Tree, entry: &Entry, is_final: bool) -> io::Result<()> {
        let folder = File::open(self.root.join(&entry.name))?;
        let mut attributes = Attributes::of(&tree.root.join(&entry.name), &entry.metadata);
        attributes.mode |= if is_final { 0 } else { 0o700 };
        self.lost.extend(attributes.try_giving(&folder)?);
        folder.set_times(times_of(&entry.metadata)?)
    }
}
