//! An application that is a folder.
//!
//! The workload runs in a copy, so that neither the input nor the output gets what it writes. The copy lies beside the
//! output, and in the end becomes it. Only a folder that is optimized in place, and whose files name it by its absolute
//! path, is trained where it is.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use rbolt_common::cleanup::Scratch;
use rbolt_common::files::is_same_name;
use rbolt_common::messages::{note, progress, warn};
use rbolt_common::output_file::{folder_of, follow_links};
use rbolt_common::page::number::counted;
use regex::bytes::{NoExpand, Regex};
use rustix::fs::{Access, access};

use super::site::{Member, Purpose, Replacement, Site};
use super::tree::{Tree, TreeCopy};
use crate::driver::backup::Backup;
use crate::report::coverage::remedy_for;

/// Enough for an ELF header, and for the lines in which a script names its interpreter.
const HEAD_SIZE: u64 = 1024;

enum Destination {
    /// A dry run.
    Nowhere,
    Copy(PathBuf),
    InPlace(Backup),
}

pub struct Folder {
    tree: Tree,
    members: Vec<Member>,
    /// For each member, its entry and all its names.
    links: Vec<(usize, Vec<PathBuf>)>,
    /// The scripts that name the root, by entry, each with a version that names the copy.
    scripts: Vec<(usize, PathBuf)>,
    copy: TreeCopy,
    /// Whether workloads run in the input itself.
    is_live: bool,
    destination: Destination,
    scratch: Scratch,
    _copy: Scratch,
}

fn is_program(head: &[u8]) -> bool {
    head.starts_with(b"\x7fELF") && matches!(head.get(16..18), Some([2 | 3, 0] | [0, 2 | 3]))
}

/// The first two lines of a script: pip puts a long path in the second.
fn interpreter_lines(head: &[u8]) -> &[u8] {
    let lines = head.split_inclusive(|&byte| byte == b'\n').take(2);
    &head[..lines
        .filter(|_| head.starts_with(b"#!"))
        .map(<[u8]>::len)
        .sum()]
}

/// A path that may not exist yet, in a folder that does.
fn resolved(path: &Path) -> Result<PathBuf> {
    let path = follow_links(&PathBuf::from_iter(path.components()));
    (path.canonicalize())
        .or_else(|_| {
            Ok(folder_of(&path)
                .canonicalize()?
                .join(path.file_name().unwrap_or_default()))
        })
        .map_err(|_: io::Error| {
            anyhow!(
                "{}: can't write it: its folder does not exist",
                path.display()
            )
        })
}

impl Destination {
    /// With the folder for temporary ones.
    fn choose(
        input: &Path,
        output: Option<&Path>,
        backup: Option<&Path>,
    ) -> Result<(Self, PathBuf)> {
        let root = input.canonicalize()?;
        ensure!(
            root.parent().is_some(),
            "/: it is the whole system; give the application's own folder"
        );
        let Some(given) = output else {
            ensure!(
                !resolved(&std::env::temp_dir())?.starts_with(&root),
                "{}: it holds the folder for temporary files; set TMPDIR to another",
                input.display()
            );
            return Ok((Self::Nowhere, std::env::temp_dir()));
        };
        let output = resolved(given)?;
        let beside = folder_of(&output).to_owned();
        if !is_same_name(input, &output) {
            let shown = given.display();
            ensure!(
                !output.starts_with(&root),
                "{shown}: the output can't lie inside the input"
            );
            let is_free =
                fs::read_dir(&output).map_or(!output.exists(), |mut all| all.next().is_none());
            ensure!(
                is_free,
                "{shown}: it exists, and is no empty folder; remove it, or choose another name"
            );
            return Ok((Self::Copy(output), beside));
        }
        let beside = Some(beside).filter(|it| access(it, Access::WRITE_OK).is_ok());
        let beside = beside.unwrap_or_else(std::env::temp_dir);
        let own = beside.join(format!(
            ".{}.rbolt-backup",
            root.file_name().unwrap_or_default().display()
        ));
        let folder = backup.unwrap_or(&own);
        let mut existing = std::path::absolute(folder)?;
        while !existing.exists() && existing.pop() {}
        ensure!(
            !existing.canonicalize()?.starts_with(&root),
            "{}: the backup can't lie inside the input",
            folder.display()
        );
        Ok((
            Self::InPlace(Backup::start(folder, &root, backup.is_none())?),
            beside,
        ))
    }
}

impl Folder {
    /// `output` is `None` in a dry run.
    pub fn open(input: &Path, output: Option<&Path>, backup: Option<&Path>) -> Result<Self> {
        let (mut destination, beside) = Destination::choose(input, output, backup)?;
        progress(&format!("listing {}", input.display()));
        let tree = Tree::read(input)?;
        let mut make = || {
            let scratch = Scratch::new(&beside, ".rbolt-", 0o700);
            let scratch = scratch
                .with_context(|| format!("{}: can't make a folder in it", beside.display()))?;
            if let Destination::InPlace(backup) = &mut destination {
                backup.note_scratch(scratch.path())?;
            }
            anyhow::Ok(scratch)
        };
        let (copy, scratch) = (make()?, make()?);
        let mut folder = Self {
            copy: TreeCopy::new(&tree, copy.path()),
            tree,
            members: Vec::new(),
            links: Vec::new(),
            scripts: Vec::new(),
            is_live: false,
            destination,
            scratch,
            _copy: copy,
        };
        folder.find_members()?;
        ensure!(
            !folder.members.is_empty(),
            "{}: it holds no program or shared library",
            input.display()
        );
        Ok(folder)
    }

    fn find_members(&mut self) -> Result<()> {
        let Tree {
            root,
            root_names,
            entries,
        } = &self.tree;
        let [one, other] = root_names
            .each_ref()
            .map(|it| regex::escape(&it.to_string_lossy()));
        let own_path = Regex::new(&format!("(?:{one}|{other})/"))?;
        let files = (0..entries.len())
            .filter(|&index| entries[index].metadata.is_file() && entries[index].first == index);
        let classify = |index: usize| {
            let (path, mut head) = (root.join(&entries[index].name), Vec::new());
            (File::open(&path).and_then(|file| file.take(HEAD_SIZE).read_to_end(&mut head)))
                .with_context(|| format!("{}: can't read it", path.display()))?;
            Ok((
                index,
                path,
                is_program(&head),
                own_path.is_match(interpreter_lines(&head)),
            ))
        };
        let classified: Result<Vec<_>> = Vec::from_iter(files)
            .into_par_iter()
            .map(classify)
            .collect();
        let mut names: BTreeMap<usize, Vec<PathBuf>> = BTreeMap::new();
        (entries.iter()).for_each(|it| names.entry(it.first).or_default().push(it.name.clone()));
        for (index, source, is_program, names_root) in classified? {
            if is_program {
                self.members.push(Member {
                    name: entries[index].name.clone(),
                    source,
                });
                self.links
                    .push((index, names.remove(&index).unwrap_or_default()));
            } else if names_root {
                let (text, script) = (
                    fs::read(source)?,
                    self.scratch.path().join(format!("script-{index}")),
                );
                let (lines, rest) = text.split_at(interpreter_lines(&text).len());
                let copy = self.copy.root.join("");
                fs::write(
                    &script,
                    [
                        &own_path.replace(lines, NoExpand(copy.as_os_str().as_encoded_bytes())),
                        rest,
                    ]
                    .concat(),
                )?;
                self.scripts.push((index, script));
            }
        }
        Ok(())
    }

    fn refresh(&mut self, replacements: &[Replacement], is_final: bool) -> Result<()> {
        let scripts = self
            .scripts
            .iter()
            .filter(|_| !is_final)
            .map(|(index, path)| (*index, path.as_path()));
        let members = replacements
            .iter()
            .map(|(member, path)| (self.links[*member].0, path.as_path()));
        self.copy
            .refresh(&self.tree, &scripts.chain(members).collect(), is_final)
    }

    /// Gives the attributes that were lost.
    fn replace_in_input(&mut self, replacements: &[Replacement]) -> Result<Vec<String>> {
        let Destination::InPlace(backup) = &mut self.destination else {
            return Ok(Vec::new());
        };
        let names = |&(member, _): &Replacement| &self.links[member].1[..];
        backup.keep(&Vec::from_iter(
            replacements.iter().map(|it| (names(it), it.1.as_path())),
        ))?;
        let lost = replacements
            .iter()
            .map(|it| backup.replace(names(it), &it.1));
        Ok(lost.collect::<Result<Vec<_>>>()?.concat())
    }
}

fn loss_warning(mut lost: Vec<String>) -> Option<String> {
    lost.sort_unstable();
    lost.dedup();
    (!lost.is_empty()).then(|| {
        format!(
            "some files' {} could not be kept; that takes root",
            lost.join(" and ")
        )
    })
}

impl Site for Folder {
    fn members(&self) -> &[Member] {
        &self.members
    }

    fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    fn set_up(&mut self, _: Purpose, replacements: &[Replacement]) -> Result<PathBuf> {
        if self.is_live {
            self.replace_in_input(replacements)?;
            return Ok(self.tree.root.clone());
        }
        self.refresh(replacements, false)?;
        Ok(self.copy.root.clone())
    }

    fn place(&self, member: usize) -> PathBuf {
        let root = if self.is_live {
            &self.tree.root
        } else {
            &self.copy.root
        };
        root.join(&self.members[member].name)
    }

    fn note_bypassed(&mut self, members: &[usize]) {
        self.is_live = !members.is_empty() && matches!(self.destination, Destination::InPlace(_));
        if self.is_live {
            note(&format!(
                "the workload uses {} by that path, so it is trained there",
                self.tree.root.display()
            ));
        }
    }

    fn clear(&mut self) -> Result<()> {
        match &mut self.destination {
            Destination::InPlace(backup) if self.is_live => backup.put_back(),
            _ => Ok(()),
        }
    }

    fn remedy(&self, outsider: &Path) -> String {
        remedy_for(outsider)
    }

    fn assemble(&mut self, replacements: &[Replacement]) -> Result<Vec<String>> {
        let Destination::Copy(output) = &self.destination else {
            return Ok(Vec::new());
        };
        progress(&format!("writing {}", output.display()));
        self.refresh(replacements, true)?;
        let mut warnings = Vec::from_iter(loss_warning(self.copy.lost.iter().cloned().collect()));
        if let Some(&(script, _)) = self.scripts.first() {
            warnings.push(format!(
                "{}, such as {}, will run the interpreter in {} until the output is moved there",
                counted(self.scripts.len() as u64, "script", "scripts"),
                self.tree.entries[script].name.display(),
                self.tree.root.display()
            ));
        }
        if let Some(link) = self.copy.changed_links.first() {
            let count = counted(self.copy.changed_links.len() as u64, "link", "links");
            note(&format!(
                "{count}, such as {}, would have led astray from the output, and got a new path",
                link.display()
            ));
        }
        Ok(warnings)
    }

    fn finish(mut self: Box<Self>, replacements: &[Replacement]) -> Result<()> {
        loss_warning(self.replace_in_input(replacements)?).inspect(|it| warn(it));
        match self.destination {
            Destination::Nowhere => Ok(()),
            Destination::Copy(output) => fs::rename(&self.copy.root, &output)
                .with_context(|| format!("{}: can't write it", output.display())),
            Destination::InPlace(backup) => backup.complete(),
        }
    }
}
