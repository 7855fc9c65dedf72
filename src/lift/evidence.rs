//! Every place where an address of code is, or may be, used as a value.
//!
//! Decoding finds the relative ones in code. In a position-independent file the loader's relocations give those in
//! data. In any other, only static relocations tell an address from a number that equals it.

use object::elf;
use rayon::prelude::*;

use super::parts::{Part, Parts};
use super::reason::Reason;
use super::scan::Scan;
use crate::elf::{Binary, Relocation, Section};
use crate::error::Result;
use crate::x86::{self, Field};

/// Sections that list code which the kernel, a tracer or the program itself finds or edits by address.
const ADDRESS_LISTS: &[&str] = &[
    "__rseq_cs",
    "__rseq_table",
    "__patchable_function_entries",
    "__mcount_loc",
    "__ex_table",
    "__jump_table",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mention {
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

    /// What it proves to be, given whether a static relocation at its place names code.
    fn settled(self, names_code: bool) -> Self {
        match (self, names_code) {
            (
                Self::Number {
                    field,
                    is_access: false,
                },
                true,
            ) => Self::Code(field),
            (
                Self::Number {
                    is_access: true, ..
                },
                true,
            ) => Self::Access,
            (Self::Code(_) | Self::Relocated(_), false) => Self::Suspect,
            (other, _) => other,
        }
    }
}

/// Completes `scan`'s mentions and anchors, sorts them, and marks the parts that they count against.
pub fn gather(
    binary: &Binary,
    parts: &mut Parts,
    dynamic: &[Relocation],
    scan: &mut Scan,
) -> Result<()> {
    loader_mentions(binary, parts, dynamic, scan);
    scan.anchors.par_sort_unstable();
    scan.anchors.dedup();
    if binary.has_static_relocations() {
        apply_static_relocations(binary, parts, dynamic, scan)?;
    } else if !binary.is_position_independent() {
        for section in binary
            .sections
            .iter()
            .filter(|section| holds_program_data(section))
        {
            scan.mentions
                .extend(code_words(section, parts).map(|(place, target)| Mention {
                    target,
                    place,
                    usage: Use::Suspect,
                }));
        }
    }
    scan.mentions.par_sort_unstable();
    scan.mentions.dedup();

    let lists: Vec<_> = ADDRESS_LISTS
        .iter()
        .filter_map(|name| binary.section(name))
        .map(Section::addresses)
        .collect();
    let mut troubles: Vec<_> = xray_sleds(binary)
        .map(|sled| (sled, Reason::ListedByAddress))
        .collect();
    for mention in &scan.mentions {
        if matches!(
            mention.usage,
            Use::Access
                | Use::Number {
                    is_access: true,
                    ..
                }
        ) {
            troubles.push((mention.target, Reason::DataInCode));
        } else if lists.iter().any(|list| list.contains(&mention.place)) {
            troubles.push((mention.target, Reason::ListedByAddress));
        }
    }
    troubles.extend(delimited_parts(binary, parts, scan).map(|start| (start, Reason::BoundsInUse)));
    for (address, reason) in troubles {
        if let Some(index) = parts.at(address) {
            parts[index].trouble.get_or_insert(reason);
        }
    }
    Ok(())
}

/// The starts of the parts in any range of code whose two ends the program knows: a section between `__start_` and
/// `__stop_` symbols, or a function and a label after it. Such code gets copied, or a return address is sought in it.
fn delimited_parts<'s>(
    binary: &'s Binary,
    parts: &'s Parts,
    scan: &'s Scan,
) -> impl Iterator<Item = u64> + 's {
    let is_used = |address: u64| {
        let mentions = &scan.mentions[scan
            .mentions
            .partition_point(|mention| mention.target < address)..];
        let mut uses = mentions
            .iter()
            .take_while(|mention| mention.target == address);
        uses.any(|mention| !matches!(mention.usage, Use::Fixed | Use::Suspect))
    };
    let is_anchor = |address: u64| scan.anchors.binary_search(&address).is_ok();
    let sections: Vec<_> = binary
        .sections
        .iter()
        .filter(|section| section.is_code() && !section.name.contains(&b'.'))
        .map(Section::addresses)
        .filter(|range| is_used(range.start) && (is_used(range.end) || is_anchor(range.end)))
        .collect();
    // A label on other code, or on data, marks the start of that.
    let is_end_label = move |end: u64| {
        is_anchor(end)
            && binary
                .cursor(end)
                .is_some_and(|code| x86::starts_with_padding(code.rest()))
    };
    let is_delimited = move |part: &&Part| {
        sections.iter().any(|range| range.contains(&part.start))
            || (is_end_label(part.end) && is_used(part.start))
    };
    parts.iter().filter(is_delimited).map(|part| part.start)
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
fn code_words<'s>(section: &'s Section, parts: &'s Parts) -> impl Iterator<Item = (u64, u64)> + 's {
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

fn loader_mentions(binary: &Binary, parts: &Parts, dynamic: &[Relocation], scan: &mut Scan) {
    let symbols = binary.dynamic_symbols();
    let mut mention = |target: u64, place: u64, usage: Use| match parts.at(target) {
        Some(_) => scan.mentions.push(Mention {
            target,
            place,
            usage,
        }),
        None => scan.anchors.push(target),
    };
    for relocation in dynamic {
        let addend = relocation.addend as u64;
        match relocation.kind {
            elf::R_X86_64_RELATIVE => mention(
                addend,
                relocation.place,
                Use::Relocated(relocation.addend_address),
            ),
            elf::R_X86_64_IRELATIVE => mention(addend, relocation.place, Use::Fixed),
            // Without an addend, the word follows its symbol wherever that goes.
            elf::R_X86_64_64 if addend != 0 => {
                if let Some(symbol) = symbols
                    .get(relocation.symbol)
                    .filter(|symbol| symbol.is_defined)
                {
                    mention(symbol.address, relocation.place, Use::Fixed);
                    mention(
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
        mention(address, 0, Use::Fixed);
    }
    // A marker such as `__start_hooks` bounds a range, and a resolver's symbol stands for what it returns.
    let is_marker = |kind| matches!(kind, elf::STT_NOTYPE | elf::STT_GNU_IFUNC);
    for symbol in binary
        .all_symbols()
        .filter(|symbol| symbol.is_defined && is_marker(symbol.kind))
    {
        if parts.starting_at(symbol.address).is_some() {
            mention(symbol.address, 0, Use::Fixed);
        }
    }
}

/// Settles which numbers are addresses, and finds the addresses in data that the loader doesn't touch.
fn apply_static_relocations(
    binary: &Binary,
    parts: &Parts,
    dynamic: &[Relocation],
    scan: &mut Scan,
) -> Result<()> {
    let symbols = binary.symbols();
    // `array - 4096` may happen to equal a function's address, but it is made from a data symbol.
    let names_code = |relocation: &Relocation| {
        symbols.get(relocation.symbol).is_some_and(|symbol| {
            symbol.kind != elf::STT_TLS
                && binary
                    .section_at(symbol.address)
                    .is_some_and(Section::is_code)
        })
    };
    let is_loader_s = |place: u64| {
        dynamic
            .binary_search_by_key(&place, |relocation| relocation.place)
            .is_ok()
    };
    scan.mentions
        .par_sort_unstable_by_key(|mention| mention.place);
    let read = |(is_code, table): (bool, Section)| -> Result<_> {
        // Mentions by index, with their new uses.
        let (mut settled, mut added) = (Vec::new(), Vec::new());
        let mut first = 0;
        table.for_each_relocation(|relocation| {
            let place = relocation.place;
            if is_code && relocation.kind == elf::R_X86_64_PLT32 {
                return;
            }
            // Relocations mostly ascend, so the last answer is often right again.
            let is_before = |mention: &Mention| mention.place < place;
            let (before, after) = scan.mentions.split_at(first);
            first = match after.iter().take(4).position(|mention| !is_before(mention)) {
                Some(step) if before.last().is_none_or(is_before) => first + step,
                _ => scan.mentions.partition_point(is_before),
            };
            let here = scan.mentions[first..]
                .iter()
                .take_while(|mention| mention.place == place);
            let known = settled.len();
            settled.extend(
                (first..).zip(here.map(|mention| mention.usage.settled(names_code(&relocation)))),
            );
            if settled.len() != known {
                return;
            }
            let mut pin = |target: u64| {
                if parts.starting_at(target).is_some() {
                    added.push(Mention {
                        target,
                        place,
                        usage: Use::Fixed,
                    });
                }
            };
            match relocation.kind {
                elf::R_X86_64_64 | elf::R_X86_64_32 | elf::R_X86_64_32S
                    if !binary.is_position_independent()
                        && names_code(&relocation)
                        && !is_loader_s(place) =>
                {
                    let target = symbols
                        .get(relocation.symbol)
                        .map_or(0, |symbol| symbol.address)
                        .wrapping_add_signed(relocation.addend);
                    let is_word = !is_code
                        && relocation.kind == elf::R_X86_64_64
                        && binary.read(place, 8) == Some(&target.to_le_bytes());
                    if parts.at(target).is_some() {
                        added.push(Mention {
                            target,
                            place,
                            usage: if is_word { Use::Word } else { Use::Fixed },
                        });
                    }
                }
                // The large code model adds these to a base at run time.
                elf::R_X86_64_GOTOFF64 | elf::R_X86_64_PLTOFF64 | elf::R_X86_64_PC64 => {
                    if let Some(symbol) = symbols.get(relocation.symbol) {
                        pin(symbol.address);
                        pin(symbol.address.wrapping_add_signed(relocation.addend));
                    }
                }
                // A distance in data counts from itself, or from the start of its table.
                elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 if !is_code && names_code(&relocation) => {
                    let distance = binary
                        .cursor(place)
                        .and_then(|mut field| field.u32())
                        .unwrap_or(0) as i32;
                    let table = scan.anchors
                        [..scan.anchors.partition_point(|&anchor| anchor <= place)]
                        .last();
                    for base in table.into_iter().chain([&place]) {
                        pin(base.wrapping_add_signed(distance.into()));
                    }
                }
                _ => {}
            }
        })?;
        Ok((settled, added))
    };
    let chunks: Vec<_> = binary
        .relocated_sections()
        .filter(|(section, _)| !section.name.starts_with(b".eh_frame"))
        .flat_map(|(section, table)| {
            table
                .relocation_chunks()
                .map(|chunk| (section.is_code(), chunk))
        })
        .collect();
    let findings: Vec<_> = chunks.into_par_iter().map(read).collect();
    for found in findings {
        let (settled, mut added) = found?;
        for (index, usage) in settled {
            scan.mentions[index].usage = usage;
        }
        scan.mentions.append(&mut added);
    }
    scan.mentions
        .retain(|mention| !matches!(mention.usage, Use::Number { .. }));
    if !binary.is_position_independent() {
        // The linker fills the GOT itself, and keeps no relocations for it.
        for section in binary
            .sections
            .iter()
            .filter(|section| section.name.starts_with(b".got"))
        {
            let words = code_words(section, parts).filter(|&(place, _)| !is_loader_s(place));
            scan.mentions.extend(words.map(|(place, target)| Mention {
                target,
                place,
                usage: Use::Word,
            }));
        }
    }
    Ok(())
}
