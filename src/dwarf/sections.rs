//! A file's debug sections: reads them, and joins the units' edits into changes for the writer.

use std::borrow::Cow;

use rayon::prelude::*;

use super::compression::{Header, compress, expand};
use super::edits::{ByKind, Edits, Kind, Outcome, Problem};
use crate::elf::Binary;
use crate::write::{EditedSection, Patch, Unloaded};

pub struct DebugSection<'a> {
    pub index: usize,
    pub bytes: Cow<'a, [u8]>,
    compression: Option<Header>,
}

/// The index of the section, under its name or its old compressed one.
pub fn position(binary: &Binary, name: &str) -> Option<usize> {
    binary.sections.iter().position(|section| {
        let is_named =
            section.is(name) || section.name.strip_prefix(b".z") == Some(&name.as_bytes()[1..]);
        is_named && !section.is_loaded() && !section.data.is_empty()
    })
}

/// A section's content, expanded if it is compressed. `None` if it is missing or damaged.
pub fn content_of<'a>(binary: &Binary<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let section = &binary.sections[position(binary, name)?];
    Some(expand(section).ok()?.0)
}

impl<'a> DebugSection<'a> {
    pub fn read(binary: &Binary<'a>, name: &str) -> Outcome<Option<Self>> {
        let read = |index: usize| {
            let (bytes, compression) = expand(&binary.sections[index])?;
            Ok(Self {
                index,
                bytes,
                compression,
            })
        };
        position(binary, name).map(read).transpose()
    }

    /// What the file is to hold for new content, which is given in two parts.
    pub fn stored(&self, parts: [&[u8]; 2]) -> Outcome<Vec<u8>> {
        match self.compression {
            Some(header) => compress(header, parts)
                .map_err(|error| format!("a failure to compress: {error}").into()),
            None => Ok(parts.concat()),
        }
    }
}

/// By kind.
pub struct Sections<'a>(Vec<Option<DebugSection<'a>>>);

impl<'a> Sections<'a> {
    pub fn read(binary: &Binary<'a>) -> Outcome<Self> {
        // The strings are large, and not always needed.
        let sections = Kind::NAMES[..Kind::Strings as usize].par_iter();
        let sections = sections.map(|name| DebugSection::read(binary, name));
        sections.collect::<Outcome<_>>().map(Self)
    }

    pub fn read_strings(&mut self, binary: &Binary<'a>) -> Outcome<()> {
        for name in &Kind::NAMES[Kind::Strings as usize..] {
            self.0.push(DebugSection::read(binary, name)?);
        }
        Ok(())
    }

    pub fn contents(&self) -> ByKind<&[u8]> {
        let mut contents = ByKind::<&[u8]>::default();
        for (content, section) in contents.0.iter_mut().zip(&self.0) {
            *content = section.as_ref().map_or(&[][..], |section| &section.bytes);
        }
        contents
    }

    /// Where each unit's additions go.
    pub fn place<'e>(&self, units: impl Iterator<Item = &'e Edits>) -> Vec<ByKind<u64>> {
        let mut ends = ByKind(self.contents().0.map(|content| content.len() as u64));
        let place = |edits: &Edits| {
            let starts = ends;
            for (end, added) in ends
                .0
                .iter_mut()
                .zip(&edits.added.0)
                .take(Kind::NAMES.len())
            {
                *end += added.len() as u64;
            }
            starts
        };
        units.map(place).collect()
    }

    /// Takes from `units` all that belongs to this file.
    pub fn apply(self, units: &mut [&mut Edits], starts: &[ByKind<u64>]) -> Outcome<Unloaded> {
        let mut patches = ByKind::<Vec<Patch>>::default();
        for (edits, starts) in units.iter_mut().zip(starts) {
            for fix in std::mem::take(&mut edits.fixes) {
                let bytes = fix.bytes(starts);
                let bytes =
                    bytes.ok_or(Problem::new("a section that would outgrow its offsets"))?;
                if (fix.section as usize) < Kind::NAMES.len() {
                    patches[fix.section].push(Patch {
                        address: fix.offset,
                        size: fix.size,
                        bytes,
                    });
                } else {
                    edits.fixes.push(fix);
                }
            }
        }
        let mut changes = Unloaded::default();
        for (kind, (section, patches)) in self.0.into_iter().zip(patches.0).enumerate() {
            let size = units.iter().map(|edits| edits.added.0[kind].len()).sum();
            let mut appended = Vec::with_capacity(size);
            for edits in units.iter_mut() {
                appended.extend(std::mem::take(&mut edits.added.0[kind]));
            }
            match section {
                _ if patches.is_empty() && appended.is_empty() => {}
                None => changes.added.push((Kind::NAMES[kind], appended)),
                Some(mut section) if section.compression.is_some() => {
                    let bytes = section.bytes.to_mut();
                    for patch in patches {
                        let size = patch.size.into();
                        bytes[patch.address as usize..][..size]
                            .copy_from_slice(&patch.bytes[..size]);
                    }
                    let stored = section.stored([&section.bytes, &appended])?;
                    changes.replaced.push((section.index, Some(stored)));
                }
                Some(section) => changes.edited.push(EditedSection {
                    index: section.index,
                    patches,
                    appended,
                }),
            }
        }
        Ok(changes)
    }
}
