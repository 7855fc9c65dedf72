//! `--hugify`: the hot and warm sections fill whole huge pages, and start-up code asks the kernel for those.

use object::elf::{DT_INIT, PT_DYNAMIC};

use super::link::{Linked, out_of_reach};
use crate::arch::{HotCode, HugePages};
use crate::base::error::Result;
use crate::elf::{Binary, HUGE_PAGE_SECTION};
use crate::ir::address_map::Temperature;
use crate::lift::Program;
use crate::write::{NewSection, Patch, first_free_address};

const FILLER_SECTION: &str = ".text.rbolt.filler";

/// Whether the file has a way to run code as it is loaded.
pub fn can_start(binary: &Binary) -> bool {
    binary.is_executable() || binary.tag(DT_INIT).is_some()
}

/// Where the start-up code goes. The free addresses before it take no room in the file.
pub fn start_up_address(binary: &Binary, huge: u64) -> u64 {
    (first_free_address(binary) + huge).next_multiple_of(huge)
}

pub fn add_start_up(program: &Program, pages: &dyn HugePages, linked: &mut Linked) -> Result<()> {
    let (binary, huge) = (program.binary, pages.huge_page_size());
    let start = start_up_address(binary, huge);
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
    let hot_end = hot_end.next_multiple_of(huge);
    let hot_code = HotCode {
        pages: start..end.max(hot_end).next_multiple_of(binary.page_size),
        hot_end,
        // A library is there to be shared.
        may_copy: binary.is_executable(),
    };
    let next = match binary.is_executable() {
        true => Some(linked.entry.replace(start).unwrap_or(binary.entry())),
        false => replace_initializer(binary, start, linked),
    };
    let code = next.and_then(|next| pages.code_mover(binary, &hot_code, next));
    let code = code.ok_or_else(|| out_of_reach(binary))?;
    if end < hot_end {
        let traps = vec![program.arch.trap_byte(); (hot_end - end) as usize];
        let position = linked.sections.partition_point(|it| it.address < end);
        let filler = NewSection::code(FILLER_SECTION, end, traps).aligned_to(1);
        linked.sections.insert(position, filler);
    }
    let code = NewSection::code(HUGE_PAGE_SECTION, start, code).aligned_to(huge);
    linked.sections.insert(0, code);
    Ok(())
}

/// Points `DT_INIT` at `start`, and gives its old value.
pub fn replace_initializer(binary: &Binary, start: u64, linked: &mut Linked) -> Option<u64> {
    let index = (binary.dynamic.iter()).rposition(|&(tag, _)| tag == DT_INIT)?;
    let address = binary.segment(PT_DYNAMIC)?.address + 16 * index as u64 + 8;
    let position = (linked.patches).partition_point(|patch| patch.address < address);
    let patch = Patch {
        address,
        size: 8,
        bytes: start.to_le_bytes(),
    };
    linked.patches.insert(position, patch);
    Some(binary.dynamic[index].1)
}
