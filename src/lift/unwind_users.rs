//! Whether the program finds its unwind tables by their address, as a static one does to register them.

use object::elf;
use rayon::prelude::*;

use super::program::Program;
use super::references::{holds_program_data, words};
use crate::base::rules::Rule;
use crate::elf::Section;
use crate::unwind::{Fde, Lsda};

/// Code that reads a table may name one of its first fields.
const HEADER_SIZE: u64 = 16;
/// The start-up files' entries take less. A label among the entries is one of theirs, or marks the end.
const FIRST_ENTRIES: u64 = 1024;

impl<'a> Program<'a> {
    /// Each unwind entry's exception table, if those are all that `section` is used for, and could stand elsewhere.
    pub fn movable_exception_tables(&self, section: &Section) -> Option<Vec<Option<Lsda<'a>>>> {
        let (binary, addresses) = (self.binary, section.addresses());
        let exported = binary.dynamic_symbols().iter().filter(|s| s.is_defined);
        let mut named = (self.anchors.iter().chain(&self.stray_anchors).copied())
            .chain(exported.map(|symbol| symbol.address));
        // At a fixed address, any word of data might be a reference.
        if !binary.is_position_independent()
            || !binary.is_read_only(section.address)
            || named.any(|address| addresses.contains(&address))
            || self.refers_to_unwind_tables()
        {
            return None;
        }
        let read = |fde: &Fde<'a>| {
            let Some(address) = fde.lsda.filter(|_| fde.is_live()) else {
                return Some(None);
            };
            self.frames.for_each_row(fde, |_, _| true)?;
            let cursor = binary
                .cursor(address)
                .filter(|_| addresses.contains(&address))?;
            let table = Lsda::parse(cursor, fde.start..fde.start + fde.size)?;
            let mut pads = table.call_sites.iter().filter_map(|site| site.landing_pad);
            let is_sound = pads.all(|pad| pad != 0 && self.function_at(pad).is_some());
            (is_sound && !table.actions.holds_absolute_addresses()).then_some(Some(table))
        };
        self.frames.fdes.par_iter().map(read).collect()
    }

    pub fn refers_to_unwind_tables(&self) -> bool {
        let binary = self.binary;
        if Rule::UnwindUsers.is_off() {
            return false;
        }
        let tables = [".eh_frame", ".eh_frame_hdr"].map(|name| binary.section(name));
        let ([Some(frames), Some(header)], Some(_)) =
            (tables, binary.segment(elf::PT_GNU_EH_FRAME))
        else {
            return true;
        };
        // In code at a fixed address, many numbers fall somewhere in a large table.
        let is_reference = |address: u64| {
            address.wrapping_sub(frames.address) < HEADER_SIZE
                || address.wrapping_sub(header.address) < HEADER_SIZE
                || (frames.addresses().contains(&address) && self.frames.starts_entry(address))
        };
        let is_stored = || {
            let data = binary.sections.iter().filter(|s| holds_program_data(s));
            let may_be_label = |word: u64| {
                !(frames.address + FIRST_ENTRIES..frames.addresses().end.saturating_sub(4))
                    .contains(&word)
            };
            (data.flat_map(words)).any(|(_, word)| is_reference(word) && may_be_label(word))
        };
        let mut exported = binary.dynamic_symbols().iter().filter(|s| s.is_defined);
        let mut named = self.anchors.iter().chain(&self.stray_anchors);
        named.any(|&address| is_reference(address))
            || exported.any(|symbol| is_reference(symbol.address))
            || (!binary.is_position_independent() && is_stored())
    }
}
