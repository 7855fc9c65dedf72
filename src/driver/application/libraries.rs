//! An application that is a program with the system's libraries, of which it gets private copies.
//!
//! The copies lie in `OUT.libs`, which the output searches first. The C library's files stay the system's, as they must
//! match the loader.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rbolt_common::cleanup::{self, Scratch, uninterrupted};
use rbolt_common::files::is_same_name;
use rbolt_common::output_file::{folder_of, follow_links};
use regex::bytes::{NoExpand, Regex};

use super::site::{Member, Purpose, Replacement, Site};
use crate::arch;
use crate::base::output::{create_output, finish_output};
use crate::driver::mirror::Mirror;
use crate::elf::{MappedFile, RBOLT_NOTE, check_rewritable};
use crate::report::coverage::remedy_for;

const PROGRAM: usize = 0;

/// What the loader goes by.
struct Linkage {
    /// The name that others need it by.
    name: OsString,
    /// Its other names in its folder, by which `dlopen` must find the same file.
    aliases: Vec<OsString>,
    needs: Vec<OsString>,
    passes_path_on: bool,
    search_path: Option<Vec<u8>>,
    /// What `$ORIGIN` is for the original.
    origin: PathBuf,
}

pub struct Libraries {
    input: PathBuf,
    /// `None` in a dry run.
    output: Option<PathBuf>,
    /// The name of the copies' folder.
    folder_name: OsString,
    interpreter: PathBuf,
    /// The program first.
    members: Vec<Member>,
    linkages: Vec<Linkage>,
    places: Vec<PathBuf>,
    mirror: Mirror,
    scratch: Scratch,
}

/// Each library that the loader finds for `program`, after the name that it is needed by. None of their code runs.
fn loaded_by(interpreter: &Path, program: &Path) -> Result<Vec<(OsString, PathBuf)>> {
    let mut command = Command::new(interpreter);
    command
        .arg("--list")
        .arg(program)
        .env_remove("LD_PRELOAD")
        .stdin(Stdio::null());
    let listed = command
        .output()
        .with_context(|| format!("can't run its loader, {}, so put the program and its libraries in a folder, and optimize that", interpreter.display()))?;
    let message = String::from_utf8_lossy(&listed.stderr);
    ensure!(
        listed.status.success(),
        "its libraries can't be loaded: {}",
        message.lines().next().unwrap_or_default()
    );
    let line = Regex::new(r"(?m-u)^\s*([^/\n]+) => (.+) \(0x[0-9a-f]+\)$")?;
    let text = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    Ok(line
        .captures_iter(&listed.stdout)
        .map(|it| (text(&it[1]), text(&it[2]).into()))
        .collect())
}

impl Linkage {
    /// The program has no `name`. `None` for a part of the C library.
    fn read(name: OsString, path: &Path) -> Result<Option<Self>> {
        let file = MappedFile::open(path)?;
        let binary = arch::parse(&file.bytes).map_err(|error| error.in_file(path))?;
        if binary.is_part_of_c_library() && !name.is_empty() {
            return Ok(None);
        }
        let stem = name
            .as_bytes()
            .split(|&byte| byte == b'.' || byte == b'-')
            .next()
            .unwrap_or_default();
        let neighbours = fs::read_dir(folder_of(path))
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.file_name());
        let is_alias = |it: &OsString| {
            *it != name
                && it.as_bytes().starts_with(stem)
                && is_same_name(&path.with_file_name(it), path)
        };
        Ok(Some(Self {
            aliases: neighbours
                .filter(|it| !name.is_empty() && is_alias(it))
                .collect(),
            name,
            needs: binary
                .needed_libraries()
                .map(|it| OsStr::from_bytes(it).to_owned())
                .collect(),
            passes_path_on: binary.passes_search_path_on(),
            search_path: binary.search_path().map(<[u8]>::to_vec),
            origin: folder_of(path).canonicalize()?,
        }))
    }

    fn names(&self) -> impl Iterator<Item = &OsString> {
        [&self.name].into_iter().chain(&self.aliases)
    }

    /// Whether one of `files` holds its whole path. Loaded by that, the original would come in beside the copy.
    fn is_named_by_path(&self, path: &Path, files: &[MappedFile]) -> bool {
        let paths = self
            .names()
            .flat_map(|name| [path.with_file_name(name), self.origin.join(name)]);
        let patterns =
            Vec::from_iter(paths.map(|it| regex::escape(&it.to_string_lossy()) + r"\x00"));
        Regex::new(&patterns.join("|"))
            .is_ok_and(|paths| files.iter().any(|file| paths.is_match(&file.bytes)))
    }

    /// Its search path, as it would mean the same anywhere.
    fn absolute_search_path(&self) -> Option<Vec<u8>> {
        let origin = Regex::new(r"\$(ORIGIN\b|\{ORIGIN\})").ok()?;
        let folder = NoExpand(self.origin.as_os_str().as_bytes());
        Some(
            origin
                .replace_all(self.search_path.as_ref()?, folder)
                .into_owned(),
        )
        .filter(|it| !it.is_empty())
    }
}

/// An earlier run's copies of these libraries may be replaced, and nothing else.
fn holds_only_copies(folder: &Path, libraries: &[Linkage]) -> bool {
    let is_copy = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok().filter(|it| {
            libraries
                .iter()
                .flat_map(Linkage::names)
                .any(|name| *name == it.file_name())
        })?;
        let file = MappedFile::open(&entry.path()).ok()?;
        arch::parse(&file.bytes).ok()?.section(RBOLT_NOTE).map(drop)
    };
    !folder.is_symlink()
        && fs::read_dir(folder).is_ok_and(|mut all| all.all(|it| is_copy(it).is_some()))
}

fn copy_program(from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to)
        .map(drop)
        .with_context(|| format!("{}: can't write it", to.display()))
}

impl Libraries {
    /// `output` is `None` in a dry run.
    pub fn open(input: &Path, output: Option<&Path>) -> Result<Self> {
        let (shown, file) = (input.display(), MappedFile::open(input)?);
        let binary = arch::parse(&file.bytes).and_then(|it| check_rewritable(&it).map(|()| it));
        let binary = binary.map_err(|error| error.in_file(input))?;
        let Some(interpreter) = binary
            .interpreter()
            .map(|it| PathBuf::from(OsStr::from_bytes(it)))
        else {
            bail!(
                "{shown}: --with-libraries takes a program that loads libraries, and this is static or a library itself"
            );
        };
        output.map(create_output).transpose()?;
        let output = output
            .map(|it| std::path::absolute(follow_links(it)))
            .transpose()?;
        let folder = output
            .as_deref()
            .unwrap_or(input)
            .with_added_extension("libs");
        let folder_name = folder.file_name().unwrap_or_default().to_owned();
        ensure!(
            !folder_name
                .as_bytes()
                .iter()
                .any(|byte| b":;$".contains(byte)),
            "{}: a search path can't hold a name with `:`, `;` or `$`; choose another",
            folder.display()
        );

        let real = input.canonicalize()?;
        let libraries = loaded_by(&interpreter, &real).with_context(|| shown.to_string())?;
        let (mut members, mut linkages) = (Vec::new(), Vec::new());
        let all = Vec::from_iter([(OsString::new(), real)].into_iter().chain(libraries));
        let files = all
            .iter()
            .map(|it| MappedFile::open(&it.1))
            .collect::<Result<Vec<_>, _>>()?;
        for (name, path) in all {
            let linkage = Linkage::read(name, &path)?;
            if let Some(linkage) =
                linkage.filter(|it| members.is_empty() || !it.is_named_by_path(&path, &files))
            {
                let name = if members.is_empty() {
                    input.to_owned()
                } else {
                    linkage.origin.join(&linkage.name)
                };
                members.push(Member {
                    name,
                    source: path.canonicalize()?,
                });
                linkages.push(linkage);
            }
        }
        ensure!(
            output.is_none()
                || folder.symlink_metadata().is_err()
                || holds_only_copies(&folder, &linkages),
            "{}: it exists, and holds files that rbolt did not make for this program; move it away",
            folder.display()
        );
        let beside = output
            .as_deref()
            .map_or_else(std::env::temp_dir, |it| folder_of(it).to_owned());
        Ok(Self {
            input: input.to_owned(),
            mirror: Mirror::new("rbolt-train-", &folder)
                .context("can't make a temporary folder")?,
            scratch: Scratch::new(&beside, ".rbolt-", 0o700)
                .context("can't make a temporary folder")?,
            places: members.iter().map(|it| it.source.clone()).collect(),
            output,
            folder_name,
            interpreter,
            members,
            linkages,
        })
    }

    fn copy_libraries(&self, replacements: &[Replacement], folder: &Path) -> Result<()> {
        fs::create_dir(folder).with_context(|| format!("{}: can't make it", folder.display()))?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        for (member, file) in replacements.iter().filter(|it| it.0 != PROGRAM) {
            let Linkage { name, aliases, .. } = &self.linkages[*member];
            copy_program(file, &folder.join(name))?;
            aliases
                .iter()
                .try_for_each(|alias| symlink(name, folder.join(alias)))?;
        }
        Ok(())
    }

    /// Whether `member` would load the system's `library`: the program has not loaded that by then, and its search
    /// path doesn't come first.
    fn would_miss(&self, member: usize, library: usize) -> bool {
        let [program, member, library] = [PROGRAM, member, library].map(|it| &self.linkages[it]);
        let is_needed_by = |it: &Linkage| library.names().any(|name| it.needs.contains(name));
        is_needed_by(member)
            && !is_needed_by(program)
            && (member.search_path.is_some() || !program.passes_path_on)
    }
}

impl Site for Libraries {
    fn members(&self) -> &[Member] {
        &self.members
    }

    fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    fn set_up(&mut self, purpose: Purpose, replacements: &[Replacement]) -> Result<PathBuf> {
        self.places = self.members.iter().map(|it| it.source.clone()).collect();
        let Some((_, program)) = replacements.iter().find(|it| it.0 == PROGRAM) else {
            return Ok(std::path::absolute(&self.input)?);
        };
        let (file, called) = match self.output.as_ref().filter(|_| purpose == Purpose::Check) {
            Some(output) => self.mirror.vacate(output).map(|file| (file.clone(), file)),
            None => self.mirror.vacate_program(&self.input),
        }
        .context("can't make a temporary file")?;
        let folder = file.with_file_name(&self.folder_name);
        let _ = cleanup::remove(&folder);
        copy_program(program, &file)?;
        self.copy_libraries(replacements, &folder)?;
        for &(member, _) in replacements {
            self.places[member] = folder.join(&self.linkages[member].name);
        }
        self.places[PROGRAM] = file;
        Ok(called)
    }

    fn place(&self, member: usize) -> PathBuf {
        self.places[member].clone()
    }

    fn escorts(&self, chosen: &[usize]) -> Vec<usize> {
        let mut all = [chosen, &[PROGRAM]].concat();
        while let Some(escort) = (0..self.members.len()).find(|member| {
            !all.contains(member) && all.iter().any(|&library| self.would_miss(*member, library))
        }) {
            all.push(escort);
        }
        all.retain(|member| !chosen.contains(member));
        all
    }

    fn search_path(&self, member: usize) -> Option<Vec<u8>> {
        let linkage = &self.linkages[member];
        let absolute = linkage.absolute_search_path();
        if member != PROGRAM {
            let needs_path =
                absolute.is_some() || (0..self.members.len()).any(|it| self.would_miss(member, it));
            return needs_path.then(|| {
                Vec::from_iter([b"$ORIGIN".to_vec()].into_iter().chain(absolute)).join(&b':')
            });
        }
        // Beside the original, it can still move with its installation.
        let stays = self
            .output
            .as_ref()
            .is_some_and(|it| is_same_name(folder_of(it), &linkage.origin));
        let rest = if stays {
            linkage.search_path.clone().filter(|it| !it.is_empty())
        } else {
            absolute
        };
        let own = [b"$ORIGIN/", self.folder_name.as_bytes()].concat();
        Some(Vec::from_iter([own].into_iter().chain(rest)).join(&b':'))
    }

    fn remedy(&self, outsider: &Path) -> String {
        format!(
            "that is loaded later, or by its path; {}",
            remedy_for(outsider)
        )
    }

    /// Asks the loader whether the output would get its copies, and the same files as before for the rest.
    fn assemble(&mut self, replacements: &[Replacement]) -> Result<Vec<String>> {
        let before = loaded_by(&self.interpreter, &self.members[PROGRAM].source)?;
        self.set_up(Purpose::Check, replacements)?;
        let after = loaded_by(&self.interpreter, &self.places[PROGRAM])
            .context("the output would not start")?;
        ensure!(
            after.len() <= before.len(),
            "the output would load a library twice, under two names; give a folder instead"
        );
        let mut warnings = Vec::new();
        for (name, old) in &before {
            let new = after.iter().find(|it| it.0 == *name).map(|it| &it.1);
            let member = self.linkages.iter().position(|it| it.name == *name);
            let is = |path: &Path| new.is_some_and(|new| is_same_name(new, path));
            if !is(member.map_or(old, |member| &self.places[member])) {
                ensure!(
                    is(old),
                    "the output would load another {} than the input does; unset LD_LIBRARY_PATH, or give a folder",
                    name.display()
                );
                warnings.push(format!("the output loads {} and not its copy, as LD_LIBRARY_PATH or a library's search path leads there", old.display()));
            }
        }
        Ok(warnings)
    }

    fn finish(self: Box<Self>, replacements: &[Replacement]) -> Result<()> {
        let (Some(output), Some((_, program))) =
            (&self.output, replacements.iter().find(|it| it.0 == PROGRAM))
        else {
            return Ok(());
        };
        let (new, folder) = (
            self.scratch.path().join("libs"),
            output.with_file_name(&self.folder_name),
        );
        self.copy_libraries(replacements, &new)?;
        let file = create_output(output)?;
        copy_program(program, file.temporary_path())?;
        let replace = || {
            let _ = fs::rename(&folder, self.scratch.path().join("old"));
            fs::rename(&new, &folder)
        };
        uninterrupted(replace).with_context(|| format!("{}: can't write it", folder.display()))?;
        Ok(finish_output(file, output)?)
    }
}
