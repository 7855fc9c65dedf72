//! Edits the dynamic section, which can neither move nor grow.

use object::elf;

use super::contents::Contents;
use super::headroom::Headroom;
use crate::elf::Binary;

const ENTRY_SIZE: u64 = 16;

/// The indexes of the entries that have this tag.
pub fn slots_of(binary: &Binary, tag: elf::DynamicTag) -> impl Iterator<Item = usize> {
    (0..binary.dynamic.len()).filter(move |&index| binary.dynamic[index].0 == tag)
}

/// Those of the empty entries that most linkers leave, but for one that must end the list.
pub fn free_slots(binary: &Binary) -> impl Iterator<Item = usize> {
    let segment = binary.segment(elf::PT_DYNAMIC);
    let bytes = segment.and_then(|it| binary.read(it.address, it.file_size));
    let entries = bytes
        .unwrap_or_default()
        .as_chunks::<{ ENTRY_SIZE as usize }>()
        .0;
    let count = binary.dynamic.len();
    let empty = entries.iter().skip(count).take_while(|it| **it == [0; _]);
    count..count + empty.count().saturating_sub(1)
}

pub fn write_entries(
    binary: &Binary,
    headroom: &Headroom,
    entries: impl Iterator<Item = (usize, elf::DynamicTag, u64)>,
    contents: &mut Contents,
) -> Option<()> {
    let start = headroom.offset(binary.offset_of(binary.segment(elf::PT_DYNAMIC)?.address)?);
    for (index, tag, value) in entries {
        let bytes = [tag.0 as u64, value].map(u64::to_le_bytes).concat();
        contents.put(start + ENTRY_SIZE * index as u64, bytes);
    }
    Some(())
}
