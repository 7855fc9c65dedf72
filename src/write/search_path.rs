//! Gives the output a new list of folders in which the loader looks for libraries.
//!
//! It keeps its kind, since `DT_RPATH` also holds for what libraries need and `DT_RUNPATH` does not. A file that has
//! neither gets the first. The text goes at the end of the dynamic strings, which move to make room.

use object::elf;

use super::dynamic::{free_slots, slots_of};
use crate::base::error::{Error, Result};
use crate::elf::Binary;

pub struct SearchPath {
    /// The index of `.dynstr`.
    pub strings: usize,
    /// With its zero byte.
    pub text: Vec<u8>,
    /// The dynamic entries that change, by index.
    pub(super) entries: Vec<(usize, elf::DynamicTag, u64)>,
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
        let paths = [elf::DT_RPATH, elf::DT_RUNPATH].map(|tag| slots_of(binary, tag));
        let mut slots = Vec::from_iter(paths.into_iter().flatten());
        if slots.is_empty() {
            // The count of relative relocations is only a hint.
            slots.push((free_slots(binary).chain(slots_of(binary, elf::DT_RELACOUNT))).next()?);
        }
        let text = [folders, b"\0"].concat();
        let size = table.size + text.len() as u64;
        let kind = binary
            .tag(elf::DT_RUNPATH)
            .map_or(elf::DT_RPATH, |_| elf::DT_RUNPATH);
        let paths = slots.into_iter().map(|it| (it, kind, table.size));
        let sizes = slots_of(binary, elf::DT_STRSZ).map(|it| (it, elf::DT_STRSZ, size));
        let mut sections = binary.sections.iter();
        Some(Self {
            strings: sections.position(|it| it.addresses() == table.addresses())?,
            entries: paths.chain(sizes).collect(),
            text,
        })
    }
}
