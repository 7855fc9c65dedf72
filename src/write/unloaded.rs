//! Changes to the sections that aren't loaded.

use std::ffi::OsString;
use std::fs::File;

use super::Patch;
use crate::elf::{Binary, MappedFile};

#[derive(Default)]
pub struct Unloaded {
    /// New contents, by index. `None` drops the section.
    pub replaced: Vec<(usize, Option<Vec<u8>>)>,
    pub edited: Vec<EditedSection>,
    pub added: Vec<(&'static str, Vec<u8>)>,
    /// The section that holds a compressed file of symbols, and that file.
    pub embedded: Option<(usize, Vec<u8>)>,
    pub separate: Option<Box<SeparateFile>>,
}

/// A section that is copied from file to file, so that it need never be in memory.
pub struct EditedSection {
    pub index: usize,
    /// With offsets in the section in place of addresses.
    pub patches: Vec<Patch>,
    pub appended: Vec<u8>,
}

/// The input's separate debug file, from which the output's is made.
pub struct SeparateFile {
    pub source: MappedFile,
    pub changes: Unloaded,
    pub destination: File,
    /// What the output's link calls it.
    pub name: OsString,
}

impl Unloaded {
    /// By how many bytes these sections grow in all.
    pub fn growth(&self, binary: &Binary) -> i64 {
        let replaced = self.replaced.iter().map(|(index, new)| {
            new.as_ref().map_or(0, Vec::len) as i64 - binary.sections[*index].data.len() as i64
        });
        let appended = self.edited.iter().map(|section| &section.appended);
        let added = appended.chain(self.added.iter().map(|(_, bytes)| bytes));
        replaced.chain(added.map(|bytes| bytes.len() as i64)).sum()
    }
}

impl FromIterator<(usize, Option<Vec<u8>>)> for Unloaded {
    fn from_iter<I: IntoIterator<Item = (usize, Option<Vec<u8>>)>>(replaced: I) -> Self {
        Self {
            replaced: replaced.into_iter().collect(),
            ..Self::default()
        }
    }
}
