//! The one change of behaviour that an output may have: other folders in which it looks for libraries.

use goblin::elf::dynamic::{DT_RELACOUNT, DT_RPATH, DT_RUNPATH, DT_STRSZ, DT_STRTAB};

use super::image::Image;

/// The new folders, if the output has them after all of the input's dynamic strings.
pub fn added<'a>(old: &Image, new: &Image<'a>) -> Option<&'a [u8]> {
    let old_size = old.range(old.table(DT_STRTAB, DT_STRSZ))?.len();
    let strings = new.range(new.table(DT_STRTAB, DT_STRSZ))?;
    let folders = strings.get(old_size..)?.strip_suffix(&[0])?;
    let mut paths = new.dynamic();
    paths.retain(|&(tag, _)| tag == DT_RPATH || tag == DT_RUNPATH);
    paths.dedup();
    let had_runpath = old.dynamic().iter().any(|&(tag, _)| tag == DT_RUNPATH);
    let kind = if had_runpath { DT_RUNPATH } else { DT_RPATH };
    (paths == [(kind, old_size as u64)] && !folders.contains(&0)).then_some(folders)
}

/// The dynamic entries of both files that must still agree.
pub fn other_entries(old: &Image, new: &Image) -> [Vec<(u64, u64)>; 2] {
    let mut entries = [old.dynamic(), new.dynamic()];
    if added(old, new).is_some() {
        let keeps_hint = entries[1].iter().any(|&(tag, _)| tag == DT_RELACOUNT);
        for list in &mut entries {
            list.retain(|&(tag, _)| {
                !matches!(tag, DT_RPATH | DT_RUNPATH | DT_STRSZ)
                    && (keeps_hint || tag != DT_RELACOUNT)
            });
        }
    }
    entries
}
