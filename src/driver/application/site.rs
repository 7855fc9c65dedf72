//! What the two kinds of application have in common: a folder, and a program with the system's libraries.

use std::path::{Path, PathBuf};

use anyhow::Result;

/// One of the application's programs and libraries.
pub struct Member {
    /// As the user knows it.
    pub name: PathBuf,
    pub source: PathBuf,
}

/// A member's index, and the file to use in its place.
pub type Replacement = (usize, PathBuf);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It should look like the input.
    Training,
    /// It should look like the output.
    Check,
}

pub trait Site {
    fn members(&self) -> &[Member];

    /// For rewritten files, until the site is finished.
    fn scratch(&self) -> &Path;

    /// Makes the application ready to run, with nothing left of an earlier run, and gives what `{}` stands for.
    fn set_up(&mut self, purpose: Purpose, replacements: &[Replacement]) -> Result<PathBuf>;

    /// Where a member runs from after that.
    fn place(&self, member: usize) -> PathBuf;

    /// Hears that the workload used these members' sources, not their places.
    fn note_bypassed(&mut self, _members: &[usize]) {}

    /// After a run, makes sure that each member's source is the original.
    fn clear(&mut self) -> Result<()> {
        Ok(())
    }

    /// The other members that must be rewritten for these to be loaded.
    fn escorts(&self, _chosen: &[usize]) -> Vec<usize> {
        Vec::new()
    }

    /// Where a rewritten member is to look for libraries, if that changes.
    fn search_path(&self, _member: usize) -> Option<Vec<u8>> {
        None
    }

    /// What to run for a file outside the application that does much of its work.
    fn remedy(&self, outsider: &Path) -> String;

    /// Prepares the output, short of giving it its name. Gives warnings.
    fn assemble(&mut self, replacements: &[Replacement]) -> Result<Vec<String>>;

    fn finish(self: Box<Self>, replacements: &[Replacement]) -> Result<()>;
}
