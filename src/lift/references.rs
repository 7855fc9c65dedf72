//! Every place where an address of code is, or may be, used as a value.
//!
//! Programs compare function pointers, so a function must have one address: its pointer moves to the copy in all of
//! its references, or in none. The trouble is to find them all, and to tell them from numbers. In a file at a fixed
//! address, 0x401000 may be `main` or a size. So each reference has a [`Use`] that says how sure we are, and one that
//! we can't change keeps the old address for all.
//!
//! Decoding finds the relative ones in code. In a position-independent file the loader's relocations give those in
//! data. In any other, only static relocations tell an address from a number that equals it.

use object::elf;
use rayon::prelude::*;

use super::imports::Imports;
use super::measured::{delimited_parts, judge_takers};
use super::parts::Parts;
use super::patch_tables::listed_code;
use super::reason::Reason;
use super::scan::Scan;
use super::static_relocations::apply_static_relocations;
use crate::arch;
use crate::base::error::Result;
use crate::base::rules::Rule;
use crate::elf::{Binary, Relocation, RelocationKind, Section};
use crate::ir::Field;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub target: u64,
    pub place: u64,
    pub usage: Use,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// An instruction's operand.
    Code(Field),
    /// Eight bytes of data.
    Word,
    /// Eight bytes that the loader computes from the addend at this address.
    Relocated(u64),
    /// An absolute operand that may be a plain number.
    Number { field: Field, is_access: bool },
    /// Bytes that may be anything.
    Suspect,
    /// A real use, which we can't change.
    Fixed,
    /// The code there is read as data.
    Access,
}

impl Use {
    /// Whether it is surely an address, and we know how to change it.
    pub fn is_movable(self) -> bool {
        matches!(self, Self::Code(_) | Self::Word | Self::Relocated(_))
    }

    /// Whether it is surely an address.
    pub fn is_sure(self) -> bool {
        !matches!(self, Self::Number { .. } | Self::Suspect)
    }
}

impl Reference {
    /// A use that keeps `target` from moving, and has no place.
    pub fn pin(target: u64) -> Self {
        Self {
            target,
            place: 0,
            usage: Use::Fixed,
        }
    }
}

/// Completes `scan`'s references and anchors, sorts them, and marks the parts that they count against.
pub fn gather(
    binary: &Binary,
    imports: &Imports,
    parts: &mut Parts,
    dynamic: &[Relocation],
    scan: &mut Scan,
) -> Result<()> {
    loader_references(binary, parts, dynamic, scan);
    scan.anchors.par_sort_unstable();
    scan.anchors.dedup();
    scan.stray_anchors.par_sort_unstable();
    scan.table_users.par_sort_unstable();
    if binary.has_static_relocations() {
        apply_static_relocations(binary, parts, dynamic, scan)?;
    } else if !binary.is_position_independent() {
        for section in binary
            .sections
            .iter()
            .filter(|section| holds_program_data(section))
        {
            scan.references
                .extend(code_words(section, parts).map(|(place, target)| Reference {
                    target,
                    place,
                    usage: Use::Suspect,
                }));
        }
        // A word that code reads by its address is as much an operand as an immediate is, wherever it is aligned.
        let operands = scan.accesses.iter().filter_map(|&(place, reader)| {
            let target = binary.cursor(place)?.u64()?;
            let usage = Use::Number {
                field: Field::Absolute64,
                is_access: false,
            };
            (parts.at(target).is_some() && arch::of(binary).is_of_one_word(binary, reader))
                .then_some(Reference {
                    target,
                    place,
                    usage,
                })
        });
        scan.references.extend(operands);
    }
    scan.references.par_sort_unstable();
    scan.references.dedup();

    let listed = xray_sleds(binary).chain(listed_code(binary, parts, scan));
    let mut skip_reasons: Vec<_> = (listed.filter(|_| Rule::PatchSites.is_on()))
        .map(|address| (address, Reason::ListedByAddress))
        .collect();
    let is_access = |reference: &&Reference| {
        matches!(
            reference.usage,
            Use::Access
                | Use::Number {
                    is_access: true,
                    ..
                }
        ) && Rule::CodeAsData.is_on()
    };
    let accesses = scan.references.iter().filter(is_access);
    skip_reasons.extend(accesses.map(|reference| (reference.target, Reason::DataInCode)));
    skip_reasons
        .extend(delimited_parts(binary, parts, scan).map(|start| (start, Reason::BoundsInUse)));
    for (address, reason) in skip_reasons {
        if let Some(index) = parts.at(address) {
            parts[index].skip_reason.get_or_insert(reason);
        }
    }
    judge_takers(binary, imports, parts, scan);
    Ok(())
}

pub fn holds_program_data(section: &Section) -> bool {
    let is_data = matches!(
        section.kind,
        elf::SHT_PROGBITS | elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY
    );
    is_data && section.is_loaded() && !section.is_code() && !section.name.starts_with(b".eh_frame")
}

/// The aligned words of `section`, after their own addresses.
pub fn words<'s>(section: &'s Section) -> impl Iterator<Item = (u64, u64)> + 's {
    let first = section.address.next_multiple_of(8);
    let words = section
        .data
        .get((first - section.address) as usize..)
        .unwrap_or_default()
        .as_chunks()
        .0;
    (first..)
        .step_by(8)
        .zip(words.iter().map(|&word| u64::from_le_bytes(word)))
}

/// Those that hold an address of code.
pub fn code_words<'s>(
    section: &'s Section,
    parts: &'s Parts,
) -> impl Iterator<Item = (u64, u64)> + 's {
    words(section).filter(|&(_, target)| parts.at(target).is_some())
}

/// XRay's entries are 32 bytes, and start with their sled's distance from them.
fn xray_sleds<'b>(binary: &'b Binary) -> impl Iterator<Item = u64> + 'b {
    binary
        .section("xray_instr_map")
        .into_iter()
        .flat_map(|section| {
            let entries = section.data.as_chunks().0.iter().step_by(4);
            (section.address..)
                .step_by(32)
                .zip(entries)
                .map(|(place, &distance)| place.wrapping_add(u64::from_le_bytes(distance)))
        })
}

fn loader_references(binary: &Binary, parts: &Parts, dynamic: &[Relocation], scan: &mut Scan) {
    let symbols = binary.dynamic_symbols();
    let mut reference = |target: u64, place: u64, usage: Use| match parts.at(target) {
        Some(_) => scan.references.push(Reference {
            target,
            place,
            usage,
        }),
        None => scan.anchors.push(target),
    };
    for relocation in dynamic {
        let addend = relocation.addend as u64;
        match relocation.kind {
            RelocationKind::Relative => reference(
                addend,
                relocation.place,
                Use::Relocated(relocation.addend_address),
            ),
            RelocationKind::Resolved => reference(addend, relocation.place, Use::Fixed),
            // Without an addend, the word follows its symbol wherever that goes.
            _ if addend != 0 && Rule::Addends.is_on() => {
                if let Some(symbol) = symbols
                    .get(relocation.symbol)
                    .filter(|symbol| symbol.is_defined && symbol.kind != elf::STT_TLS)
                {
                    reference(symbol.address, relocation.place, Use::Fixed);
                    reference(
                        symbol.address.wrapping_add(addend),
                        relocation.place,
                        Use::Fixed,
                    );
                }
            }
            _ => {}
        }
    }
    for address in [
        Some(binary.entry()),
        binary.tag(elf::DT_INIT),
        binary.tag(elf::DT_FINI),
    ]
    .into_iter()
    .flatten()
    {
        reference(address, 0, Use::Fixed);
    }
    // Any module may take a label that the loader knows.
    for symbol in symbols
        .iter()
        .filter(|it| it.is_defined && it.kind == elf::STT_NOTYPE)
    {
        if parts.at(symbol.address).is_some() {
            reference(symbol.address, 0, Use::Fixed);
        }
    }
    // A marker such as `__start_hooks` bounds a range, and a resolver's symbol stands for what it returns.
    let is_marker = |kind| matches!(kind, elf::STT_NOTYPE | elf::STT_GNU_IFUNC);
    for symbol in binary
        .all_symbols()
        .filter(|symbol| symbol.is_defined && is_marker(symbol.kind))
    {
        if parts.starting_at(symbol.address).is_some() && symbol.mapping().is_none() {
            reference(symbol.address, 0, Use::Fixed);
        }
    }
}
