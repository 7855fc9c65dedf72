//! Dynamic relocations, and the static ones that `--emit-relocs` keeps.

use object::read::elf::{CrelIterator, RelrIterator};
use object::{elf, pod};

use super::{Abi, Binary, Endian, LE, RelocationKind, Section};
use crate::base::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Relocation {
    pub place: u64,
    pub kind: RelocationKind,
    pub symbol: u32,
    pub addend: i64,
    /// Where the loader finds the addend: in the table, or for RELR at the place itself.
    pub addend_address: u64,
}

/// The entries of a RELA table that is loaded at `address`.
fn rela_entries(abi: &Abi, bytes: &[u8], address: u64) -> Option<impl Iterator<Item = Relocation>> {
    let entries: &[elf::Rela64<Endian>] = pod::slice_from_all_bytes(bytes).ok()?;
    Some(
        entries
            .iter()
            .zip((address + 16..).step_by(24))
            .map(|(raw, addend_address)| Relocation {
                place: raw.r_offset.get(LE),
                kind: (abi.relocation_kind)(elf::RelocationType(raw.r_info.get(LE) as u32)),
                symbol: (raw.r_info.get(LE) >> 32) as u32,
                addend: raw.r_addend.get(LE),
                addend_address,
            }),
    )
}

impl Section<'_> {
    pub fn holds_static_relocations(&self) -> bool {
        matches!(self.kind, elf::SHT_RELA | elf::SHT_CREL) && !self.is_loaded()
    }
}

impl<'a> Binary<'a> {
    /// What the loader, or a static program's start-up code, applies; by place.
    pub fn dynamic_relocations(&self) -> Result<Vec<Relocation>> {
        let mut all = Vec::new();
        for section in self.sections.iter().filter(|section| section.is_loaded()) {
            let damaged = || {
                Error::malformed(format!(
                    "the relocations in {} can't be read",
                    section.shown_name()
                ))
            };
            match section.kind {
                elf::SHT_RELA => all.extend(
                    rela_entries(self.abi, section.data, section.address).ok_or_else(damaged)?,
                ),
                elf::SHT_RELR => {
                    let words = pod::slice_from_all_bytes(section.data).map_err(|()| damaged())?;
                    // Each place is a word of the file, which bounds what a small table can claim.
                    let mut room = self.data.len() / 8;
                    for place in RelrIterator::<elf::FileHeader64<Endian>>::new(LE, words) {
                        room = room.checked_sub(1).ok_or_else(damaged)?;
                        let addend = self
                            .cursor(place)
                            .and_then(|mut word| word.u64())
                            .ok_or_else(damaged)? as i64;
                        all.push(Relocation {
                            place,
                            kind: RelocationKind::Relative,
                            symbol: 0,
                            addend,
                            addend_address: place,
                        });
                    }
                }
                _ => {}
            }
        }
        all.sort_by_key(|relocation| relocation.place);
        Ok(all)
    }

    /// Each section of static relocations that applies to loaded bytes, after the section that it applies to.
    pub fn relocated_sections(&self) -> impl Iterator<Item = (&Section<'a>, &Section<'a>)> {
        let tables = self
            .sections
            .iter()
            .filter(|section| section.holds_static_relocations());
        tables.filter_map(|table| {
            Some((
                self.sections
                    .get(table.info as usize)
                    .filter(|target| target.is_loaded())?,
                table,
            ))
        })
    }

    /// Whether the program was linked with `--emit-relocs`, and still has them.
    pub fn has_static_relocations(&self) -> bool {
        self.abi.moves_pointers
            && !self.symbols().is_empty()
            && self
                .relocated_sections()
                .any(|(target, _)| target.is(".text"))
    }
}

impl Section<'_> {
    /// This section of static relocations, in parts that can be read each alone.
    pub fn relocation_chunks(self) -> impl Iterator<Item = Self> {
        let size = match self.kind {
            elf::SHT_RELA => size_of::<elf::Rela64<Endian>>() << 14,
            _ => usize::MAX,
        };
        self.data
            .chunks(size)
            .map(move |data| Self { data, ..self })
    }

    /// Calls `visit` with each entry of this section of static relocations.
    pub fn for_each_relocation(&self, abi: &Abi, mut visit: impl FnMut(Relocation)) -> Result<()> {
        let damaged = || {
            Error::malformed(format!(
                "the relocations in {} can't be read",
                self.shown_name()
            ))
        };
        if self.kind == elf::SHT_RELA {
            rela_entries(abi, self.data, 0)
                .ok_or_else(damaged)?
                .for_each(visit);
            return Ok(());
        }
        for entry in CrelIterator::new(self.data).map_err(|_| damaged())? {
            let entry = entry.map_err(|_| damaged())?;
            visit(Relocation {
                place: entry.r_offset,
                kind: (abi.relocation_kind)(entry.r_type),
                symbol: entry.r_sym,
                addend: entry.r_addend,
                addend_address: 0,
            });
        }
        Ok(())
    }
}
