//! Fills in what instrumented code can't know until it is linked, as it depends on the size of the rest.

use rayon::prelude::*;

use super::assemble::PlacedFixup;
use super::link::out_of_reach;
use super::{Linked, Object};
use crate::base::error::Result;
use crate::elf::Binary;
use crate::ir::{BlockId, Field, Target};

/// An instrumented function's references to its counters: each one's offset, its field, and the counter's number.
pub struct CounterUses(Vec<(u32, Field, u32)>);

impl Object<'_> {
    /// Takes out its references to counters, and drops all that linking doesn't need, which counts where every function
    /// has an object. It has one fragment.
    pub fn split_off_counter_uses(&mut self) -> CounterUses {
        let fragment = &mut self.fragments[0];
        let is_use = |fixup: &&PlacedFixup| matches!(fixup.target, Target::Counter(_));
        let count = fragment.fixups.iter().filter(is_use).count();
        // Shrinking in place would leave most of a list with the allocator.
        let mut uses = Vec::with_capacity(count);
        let mut others = Vec::with_capacity(fragment.fixups.len() - count);
        for fixup in &fragment.fixups {
            match fixup.target {
                Target::Counter(number) => uses.push((fixup.offset, fixup.field, number)),
                _ => others.push(fixup.clone()),
            }
        }
        (fragment.fixups, fragment.spans) = (others, fragment.spans.clone());
        let names_blocks = self.is_far
            || !self.tables.is_empty()
            || !self.trampolines.is_empty()
            || !fragment.call_sites.is_empty()
            || (fragment.fixups.iter()).any(|fixup| matches!(fixup.target, Target::Block(_)));
        if !names_blocks {
            self.places = vec![self.places[BlockId::ENTRY.index()]];
        }
        CounterUses(uses)
    }
}

impl Linked {
    /// Puts `program` in place of `blank`, the last call-frame program that has those bytes.
    pub fn replace_frame_program(&mut self, blank: &[u8], program: &[u8]) {
        for frames in (self.sections.iter_mut()).filter(|section| section.name == ".eh_frame") {
            let start = frames
                .bytes
                .windows(blank.len())
                .rposition(|it| it == blank);
            let start = start.expect("the run-time code has an unwind entry");
            frames.bytes[start..][..blank.len()].copy_from_slice(program);
        }
    }

    /// Points the probes of each function, by its index, at the counters from `first_counter` on. The functions lie in
    /// their order in the first section.
    pub fn fill_in_counters(
        &mut self,
        binary: &Binary,
        uses: &[CounterUses],
        first_counter: impl Fn(usize) -> u64 + Sync,
    ) -> Result<()> {
        let section = &mut self.sections[0];
        let (mut rest, start) = (section.bytes.as_mut_slice(), section.address);
        let mut copies = Vec::with_capacity(uses.len());
        for mapped in self.map.functions.iter().rev() {
            let code;
            (rest, code) = rest.split_at_mut((mapped.new_entry() - start) as usize);
            copies.push((mapped.new_entry(), code));
        }
        let fill = |(index, (address, code)): (usize, (u64, &mut [u8]))| {
            for &(offset, field, number) in &uses[index].0 {
                let counter = first_counter(index) + 8 * u64::from(number);
                let place = address + u64::from(offset);
                field.write(&mut code[offset as usize..], place, counter)?;
            }
            Some(())
        };
        let filled = copies.into_par_iter().rev().enumerate().try_for_each(fill);
        filled.ok_or_else(|| out_of_reach(binary))
    }
}
