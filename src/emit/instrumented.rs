//! Fills in what instrumented code can't know until it is linked, as it depends on the size of the rest.

use rayon::prelude::*;

use super::link::out_of_reach;
use super::{Linked, Object};
use crate::base::error::Result;
use crate::elf::Binary;
use crate::ir::Target;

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

    /// Points the probes of each of `objects`, by its index, at the counters from `first_counter` on. Each is one
    /// fragment, and they lie in their order in the first section.
    pub fn move_counters(
        &mut self,
        binary: &Binary,
        objects: &[Object],
        first_counter: impl Fn(usize) -> u64 + Sync,
    ) -> Result<()> {
        let section = &mut self.sections[0];
        let (mut rest, start) = (section.bytes.as_mut_slice(), section.address);
        let mut copies = Vec::with_capacity(objects.len());
        for mapped in self.map.functions.iter().rev() {
            let code;
            (rest, code) = rest.split_at_mut((mapped.new_entry() - start) as usize);
            copies.push((mapped.new_entry(), code));
        }
        let fill = |(index, (address, code)): (usize, (u64, &mut [u8]))| {
            for fixup in &objects[index].fragments[0].fixups {
                if let Target::Counter(number) = fixup.target {
                    let counter = first_counter(index) + 8 * u64::from(number);
                    let place = address + u64::from(fixup.offset);
                    (fixup.field).write(&mut code[fixup.offset as usize..], place, counter)?;
                }
            }
            Some(())
        };
        let filled = copies.into_par_iter().rev().enumerate().try_for_each(fill);
        filled.ok_or_else(|| out_of_reach(binary))
    }
}
