//! Gives the output a new list of folders in which the loader looks for libraries.
//!
//! It keeps its kind, since `DT_RPATH` also holds for what libraries need and `DT_RUNPATH` does not. A file that has
//! neither gets the first. The text goes at the end of the dynamic strings, which move to make room.

use object::elf;

use super::contents::Contents;
use super::headroom::Headroom;
use crate::base::error::{Error, Result};
use crate::elf::Binary;

const ENTRY_SIZE: u64 = 16;

pub struct SearchPath {
    /// The index of `.dynstr`.
    pub strings: usize,
    /// With its zero byte.
    pub text: Vec<u8>,
    /// The dynamic entries that change, by index.
    entries: Vec<(usize, elf::DynamicTag, u64)>,
}

impl SearchPath {
    pub fn plan(binary: &Binary, folders: &[u8]) -> Result<Self> {
        Self::find_room(binary, folders).ok_or_else(|| {
            Error::unsupported(
                "its dynamic section has no room for a search path; link it with any -Wl,-rpath, or add one with patchelf",
            )
        })
    }

    fn find_room(binary: &Binary, folders: &[u8]) -> Option<Self> {
        let table = binary.dynamic_strings()?;
        let indexes = |wanted: &'static [elf::DynamicTag]| {
            (0..binary.dynamic.len()).filter(|&index| wanted.contains(&binary.dynamic[index].0))
        };
        let mut slots = Vec::from_iter(indexes(&[elf::DT_RPATH, elf::DT_RUNPATH]));
        if slots.is_empty() {
            // Most linkers leave spare entries. Otherwise, the count of relative relocations is only a hint.
            let start = binary.segment(elf::PT_DYNAMIC)?.address;
            let room = binary.segment(elf::PT_DYNAMIC)?.file_size / ENTRY_SIZE;
            let count = binary.dynamic.len();
            let spare = binary.read(start + ENTRY_SIZE * count as u64, 2 * ENTRY_SIZE);
            let has_spare =
                room >= count as u64 + 2 && spare.is_some_and(|it| it.iter().all(|&it| it == 0));
            slots.push(
                has_spare
                    .then_some(count)
                    .or(indexes(&[elf::DT_RELACOUNT]).next())?,
            );
        }
        let text = [folders, b"\0"].concat();
        let size = table.size + text.len() as u64;
        let kind = binary
            .tag(elf::DT_RUNPATH)
            .map_or(elf::DT_RPATH, |_| elf::DT_RUNPATH);
        let paths = slots.into_iter().map(|it| (it, kind, table.size));
        let sizes = indexes(&[elf::DT_STRSZ]).map(|it| (it, elf::DT_STRSZ, size));
        let mut sections = binary.sections.iter();
        Some(Self {
            strings: sections.position(|it| it.addresses() == table.addresses())?,
            entries: paths.chain(sizes).collect(),
            text,
        })
    }

    pub fn write_entries(
        &self,
        binary: &Binary,
        headroom: &Headroom,
        contents: &mut Contents,
    ) -> Option<()> {
        let start = headroom.offset(binary.offset_of(binary.segment(elf::PT_DYNAMIC)?.address)?);
        for &(index, tag, value) in &self.entries {
            let bytes = [tag.0 as u64, value].map(u64::to_le_bytes).concat();
            contents.put(start + ENTRY_SIZE * index as u64, bytes);
        }
        Some(())
    }
}
