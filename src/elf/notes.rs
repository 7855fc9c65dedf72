//! Notes: the build id, and SystemTap's static probes.

use object::elf;
use xxhash_rust::xxh3::Xxh3;

use super::{Binary, Section};
use crate::base::bytes::{Append, Cursor};

pub const PROBE_SECTION: &str = ".note.stapsdt";

pub struct Note<'a> {
    pub owner: &'a [u8],
    pub kind: u32,
    pub content: &'a [u8],
    pub content_address: u64,
}

impl<'a> Section<'a> {
    /// The notes of this section, as far as they can be read.
    pub fn notes(&self) -> impl Iterator<Item = Note<'a>> + use<'a> {
        let alignment = if self.alignment == 8 { 8 } else { 4 };
        let start = self.address;
        let mut cursor = Cursor::new(
            if self.kind == elf::SHT_NOTE {
                self.data
            } else {
                &[]
            },
            start,
        );
        let align = move |cursor: &mut Cursor| {
            cursor.take(start.wrapping_sub(cursor.address()) % alignment);
        };
        std::iter::from_fn(move || {
            let (owner_size, content_size, kind) = (cursor.u32()?, cursor.u32()?, cursor.u32()?);
            let owner = cursor.take(owner_size.into())?;
            align(&mut cursor);
            let content_address = cursor.address();
            let content = cursor.take(content_size.into())?;
            align(&mut cursor);
            Some(Note {
                owner: owner.strip_suffix(&[0]).unwrap_or(owner),
                kind,
                content,
                content_address,
            })
        })
    }
}

pub fn encode_note(owner: &[u8], kind: u32, content: &[u8]) -> Vec<u8> {
    let mut note = Vec::new();
    note.put_u32(owner.len() as u32 + 1);
    note.put_u32(content.len() as u32);
    note.put_u32(kind);
    note.extend(owner);
    note.push(0);
    note.pad_to(4);
    note.extend(content);
    note.pad_to(4);
    note
}

impl<'a> Binary<'a> {
    pub fn build_id_note(&self) -> Option<Note<'a>> {
        let mut notes = self
            .sections
            .iter()
            .filter(|section| section.is_loaded())
            .flat_map(Section::notes);
        notes.find(|note| {
            note.owner == b"GNU" && note.kind == elf::NT_GNU_BUILD_ID.0 && !note.content.is_empty()
        })
    }

    /// What ties a profile to this program: its build id, or else a hash of its code. `strip` changes neither.
    pub fn identity(&self) -> Vec<u8> {
        if let Some(note) = self.build_id_note() {
            return note.content.to_vec();
        }
        let mut hash = Xxh3::new();
        for section in self.sections.iter().filter(|section| section.is_code()) {
            hash.update(&section.address.to_le_bytes());
            hash.update(section.data);
        }
        hash.digest128().to_le_bytes().to_vec()
    }

    /// Each static probe's address, with its note, whose content starts with that address.
    pub fn probes(&self) -> impl Iterator<Item = (u64, Note<'a>)> {
        let notes = self
            .section(PROBE_SECTION)
            .into_iter()
            .flat_map(Section::notes);
        notes.filter_map(|note| Some((Cursor::new(note.content, 0).u64()?, note)))
    }
}
