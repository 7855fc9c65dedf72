//! `--hugify`: the program starts at code that moves the hot and warm sections onto huge pages.

use super::link::{Linked, out_of_reach};
use crate::address_map::Temperature;
use crate::elf::write::{NewSection, Patch, first_free_address};
use crate::elf::{Binary, PAGE_SIZE};
use crate::error::Result;
use crate::x86::runtime::huge_pages::{self, HUGE_PAGE};

pub const SECTION: &str = ".text.rbolt.huge";
/// The free addresses on each side of the new code. They take no room in the file.
pub const MARGIN: u64 = HUGE_PAGE;
/// Where `e_entry` is in the file header.
const ENTRY_FIELD: u64 = 24;

/// Where the functions' copies start.
pub fn code_start(binary: &Binary) -> u64 {
    first_free_address(binary) + MARGIN + huge_pages::SIZE
}

pub fn add_start_up(binary: &Binary, linked: &mut Linked) -> Result<()> {
    let start = code_start(binary) - huge_pages::SIZE;
    let end_of = |kinds: &[Temperature]| {
        let sections = linked
            .sections
            .iter()
            .filter(|section| kinds.iter().any(|kind| kind.section_name() == section.name));
        sections.map(|section| section.addresses().end).max()
    };
    let (Some(hot_end), Some(end)) = (
        end_of(&[Temperature::Hot, Temperature::Warm]),
        end_of(&Temperature::ALL),
    ) else {
        return Ok(());
    };
    let code = huge_pages::assemble(
        start..end.next_multiple_of(PAGE_SIZE),
        hot_end,
        binary.entry(),
    )
    .map_err(|_| out_of_reach())?;
    linked
        .sections
        .insert(0, NewSection::code(SECTION, start, code));
    linked.patches.insert(
        0,
        Patch {
            address: binary.image().start + ENTRY_FIELD,
            size: 8,
            bytes: start.to_le_bytes(),
        },
    );
    Ok(())
}
