//! Makes a file look as if it already had the output's name.
//!
//! A copy lies beside the output, since an executable finds `$ORIGIN` by its real path. The command gets a link to it
//! in a mirror, with the output's name, which `argv[0]` and the search for a library need.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

use super::Bench;
use crate::driver::mirror::Mirror;
use rbolt_common::cleanup::Watch;
use rbolt_common::output_file::follow_links;

pub struct Stage {
    output: PathBuf,
    copy: TempPath,
    mirror: Mirror,
    _watch: Watch,
}

impl Stage {
    pub fn new(output: &Path) -> io::Result<Self> {
        let output = std::path::absolute(output)?;
        let copy =
            follow_links(&output).with_added_extension(format!("rbolt-{}", std::process::id()));
        File::create_new(&copy)?;
        Ok(Self {
            _watch: Watch::path(&copy),
            copy: TempPath::try_from_path(copy)?,
            mirror: Mirror::new("rbolt-check-", &output)?,
            output,
        })
    }

    fn copy(&self, program: Option<&Path>) -> io::Result<PathBuf> {
        match fs::remove_file(&self.copy) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let mut copy = File::create_new(&self.copy)?;
        if let Some(program) = program {
            let mut program = File::open(program)?;
            let mode = program.metadata()?.permissions().mode() & 0o777;
            copy.set_permissions(Permissions::from_mode(mode))?;
            io::copy(&mut program, &mut copy)?;
        }
        let link = self.mirror.vacate(&self.output)?;
        symlink(&self.copy, &link)?;
        Ok(link)
    }
}

impl Bench for Stage {
    fn put(&mut self, program: Option<&Path>) -> Result<PathBuf> {
        self.copy(program)
            .context("can't copy the program for the check")
    }
}
