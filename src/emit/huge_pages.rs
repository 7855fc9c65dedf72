//! `--hugify`: the program starts at code that moves the hot and warm sections onto huge pages.

use super::link::{Linked, out_of_reach};
use crate::arch::HugePages;
use crate::base::error::Result;
use crate::elf::{Binary, HUGE_PAGE_SECTION};
use crate::ir::address_map::Temperature;
use crate::write::{NewSection, first_free_address};

/// Where the start-up code goes. The free addresses before it take no room in the file.
pub fn start_up_address(binary: &Binary, pages: &dyn HugePages) -> u64 {
    first_free_address(binary) + pages.huge_page_size()
}

pub fn add_start_up(binary: &Binary, pages: &dyn HugePages, linked: &mut Linked) -> Result<()> {
    let start = start_up_address(binary, pages);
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
    let segment = start..end.next_multiple_of(binary.page_size);
    let code = pages
        .start_up(binary, segment, hot_end)
        .ok_or_else(|| out_of_reach(binary))?;
    linked
        .sections
        .insert(0, NewSection::code(HUGE_PAGE_SECTION, start, code));
    linked.entry = Some(start);
    Ok(())
}
