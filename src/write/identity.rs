//! The notes that change with the code: the build id, and static probes.

use object::elf;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::{Changes, NewSection, Patch};
use crate::elf::{Binary, PROBE_SECTION, encode_note};

pub const BUILD_ID_SECTION: &str = ".note.gnu.build-id";
const ADDED_BUILD_ID_SIZE: usize = 16;

/// Debuggers and profilers find files by build id, so the output needs one of its own.
pub fn renew_build_id(binary: &Binary, changes: &mut Changes) {
    // The address map's note, among the sections, holds the input's identity.
    let mut hash = Xxh3::new();
    changes
        .sections
        .iter()
        .for_each(|section| hash.update(&section.bytes));
    // Without a build id that is a hash of the code, which programs with other data or lines may share.
    if binary.build_id_note().is_none() {
        hash.update(binary.data);
    }
    let digest = hash.digest128().to_le_bytes();
    let word = |index: usize| xxh3_64_with_seed(&digest, index as u64).to_le_bytes();
    match binary.build_id_note() {
        Some(note) => {
            for (index, chunk) in note.content.chunks(8).enumerate() {
                changes.patches.push(Patch {
                    address: note.content_address + 8 * index as u64,
                    size: chunk.len() as u8,
                    bytes: word(index),
                });
            }
        }
        None => {
            let id: Vec<_> = (0..ADDED_BUILD_ID_SIZE / 8).flat_map(word).collect();
            let Some(last) = changes
                .sections
                .iter()
                .rposition(|section| section.kind != elf::SHT_NOBITS)
            else {
                return;
            };
            let address = changes.sections[last].addresses().end.next_multiple_of(4);
            changes.sections.insert(
                last + 1,
                NewSection::note(
                    BUILD_ID_SECTION,
                    address,
                    encode_note(b"GNU", elf::NT_GNU_BUILD_ID.0, &id),
                ),
            );
        }
    }
}

/// Adds a note for each copy of each probe, as a compiler does when it duplicates one.
pub fn cover_probes(binary: &Binary, changes: &mut Changes) {
    let Some(index) = binary
        .sections
        .iter()
        .position(|section| section.is(PROBE_SECTION) && !section.is_loaded())
    else {
        return;
    };
    let mut notes = binary.sections[index].data.to_vec();
    for (address, note) in binary.probes() {
        let function =
            (changes.entry_of)(address).and_then(|entry| changes.map.function_entered_at(entry));
        for copy in function
            .into_iter()
            .flat_map(|function| function.copies_of(address))
        {
            notes.extend(encode_note(
                note.owner,
                note.kind,
                &[&copy.to_le_bytes(), &note.content[8..]].concat(),
            ));
        }
    }
    changes.unloaded.replaced.push((index, Some(notes)));
}
