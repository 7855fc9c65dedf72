//! The input file, the choice of its kernels, and the failures among them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use crate::code::amdgpu::{self, CodeObject, Function};
use crate::code::spirv;
use rbolt_common::text::{demangle, printable};

/// A file's bytes. A library can be gigabytes, so a regular file is mapped.
pub fn read(path: &Path) -> Result<Box<dyn AsRef<[u8]>>> {
    let read = || -> std::io::Result<Box<dyn AsRef<[u8]>>> {
        let mut file = File::open(path)?;
        if file.metadata()?.is_file() {
            // SAFETY: the map is only read, and output is renamed into place, never written over it.
            return Ok(Box::new(unsafe { memmap2::Mmap::map(&file) }?));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Box::new(bytes))
    };
    let bytes = read().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        !(*bytes).as_ref().is_empty(),
        "{}: it is empty",
        path.display()
    );
    Ok(bytes)
}

/// Whether `bytes` can only be machine code. No instruction that ends a shader is valid UTF-8.
pub fn is_raw_code(bytes: &[u8]) -> bool {
    !amdgpu::is_container(bytes) && spirv::words(bytes).is_none() && str::from_utf8(bytes).is_err()
}

#[derive(clap::Args)]
pub struct Choice {
    /// Only the kernels and functions whose name, mangled or not, contains a match
    #[arg(long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Only the code for this target, such as gfx1030 or gfx90a:xnack-; for raw machine code, the
    /// target that it is for
    #[arg(long)]
    target: Option<String>,
}

impl Choice {
    pub fn takes(&self, name: &str) -> bool {
        (self.kernel.as_ref()).is_none_or(|it| it.is_match(name) || it.is_match(&demangle(name)))
    }

    pub fn has_kernel(&self) -> bool {
        self.kernel.is_some()
    }

    pub fn has_target(&self) -> bool {
        self.target.is_some()
    }

    pub fn functions<'a>(&self, object: &'a CodeObject) -> Vec<&'a Function> {
        (object.functions.iter().filter(|it| self.takes(&it.name))).collect()
    }

    /// The chosen code objects that rbolt can decode; the others count as failures.
    pub fn objects<'a>(
        &self,
        bytes: &'a [u8],
        failures: &mut Failures,
    ) -> Result<Vec<CodeObject<'a>>> {
        if let Some(target) = self.target.as_ref().filter(|_| is_raw_code(bytes)) {
            return Ok(vec![CodeObject::raw(bytes, target)?]);
        }
        let (mut chosen, mut others) = (Vec::new(), BTreeSet::new());
        for object in amdgpu::code_objects(bytes)? {
            let Some(object) = failures.note(object) else {
                continue;
            };
            let id = object.target.to_string();
            let is_wanted =
                |wanted: &String| id == *wanted || id.starts_with(&format!("{wanted}:"));
            if self.target.as_ref().is_none_or(is_wanted) {
                chosen.push(object);
            } else {
                others.insert(id);
            }
        }
        if let Some(wanted) = self
            .target
            .as_ref()
            .filter(|_| chosen.is_empty() && !others.is_empty())
        {
            bail!(
                "it has no code for {wanted}, only for {}",
                Vec::from_iter(others).join(", ")
            );
        }
        Ok(chosen)
    }

    /// Nothing done must not look like success.
    pub fn check_found(&self, count: usize, failures: &Failures) -> Result<()> {
        match &self.kernel {
            _ if count > 0 || !failures.messages.is_empty() => Ok(()),
            Some(pattern) => bail!("no kernel or function matches `{pattern}`"),
            None => bail!("it has no kernel or function with code"),
        }
    }
}

/// What went wrong with single functions, while the others went on.
pub struct Failures<'a> {
    path: &'a Path,
    pub messages: Vec<String>,
}

impl<'a> Failures<'a> {
    pub fn new(path: &'a Path) -> Self {
        let messages = Vec::new();
        Self { path, messages }
    }

    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let report = |error: anyhow::Error| {
            self.say("error", &format!("{error:#}"));
            self.messages.push(format!("{error:#}"));
        };
        result.map_err(report).ok()
    }

    pub fn say(&self, level: &str, message: &str) {
        let line = format!("{}: {message}", self.path.display());
        eprintln!("rbolt: {level}: {}", printable(&line));
    }

    pub fn status(&self) -> ExitCode {
        match self.messages.is_empty() {
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        }
    }
}

/// How a message names a function of a code object.
pub fn describe(object: &CodeObject, function: &Function) -> String {
    let kind = if function.kernel.is_some() {
        "kernel"
    } else {
        "function"
    };
    format!("{kind} {} [{}]", function.name, object.target)
}
