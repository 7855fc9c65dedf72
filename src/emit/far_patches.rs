//! The patches to old code that is beyond a branch's reach of the copies. Its calls and pointers stay as they are.
//!
//! A patch moves the stack pointer, so its function gets a new unwind entry. The old one is emptied, in the old table
//! too, which a static program goes on searching first.

use std::ops::Range;

use super::place::Placement;
use crate::base::rules::Rule;
use crate::ir::Target;
use crate::unwind::NewFde;
use crate::write::Patch;

#[derive(Default)]
pub struct FarPatches {
    /// By address.
    pub patches: Vec<Patch>,
    /// The old `.eh_frame`, patched.
    pub old_frames: Vec<u8>,
    /// Each without its program, and that.
    entries: Vec<(NewFde<'static>, Vec<u8>)>,
}

impl FarPatches {
    /// `None` if a copy is out of reach even so.
    pub fn new(placement: &Placement) -> Option<Self> {
        let (program, frames) = (placement.program, &placement.program.frames);
        let table = program
            .binary
            .section(".eh_frame")
            .filter(|it| it.is_loaded());
        let mut all = Self {
            old_frames: table.map_or(Vec::new(), |it| it.data.to_vec()),
            ..Self::default()
        };
        for (index, object) in placement.objects.iter().enumerate() {
            let Some(&(start, block)) = object.trampolines.first() else {
                continue;
            };
            let [push, jump] = program.arch.far_jumps()?.far_patch();
            let (pushed, depth) = (start + push.bytes.len() as u64, jump.depth);
            let jump = jump.placed(pushed, placement.resolve(index, Target::Block(block)))?;
            let code = all.add(start, &[push.bytes, jump].concat());
            let Some(fde) = program.fde_at(start).filter(|_| Rule::FarRows.is_on()) else {
                continue;
            };
            let field = frames.size_field(fde)?;
            let zeros = &mut all.old_frames[(field.start - table?.address) as usize..];
            let zeros = &mut zeros[..(field.end - field.start) as usize];
            zeros.fill(0);
            let zeros = zeros.to_vec();
            all.add(field.start, &zeros);
            let entry = NewFde {
                start: fde.start,
                size: fde.size.try_into().ok()?,
                program: &[],
                personality: frames.personality(fde),
                lsda: fde.lsda,
            };
            (all.entries).push((entry, frames.program_with_patch(fde, code, pushed, depth)?));
        }
        all.patches.sort_unstable_by_key(|patch| patch.address);
        Some(all)
    }

    /// Gives the addresses that `code` covers.
    fn add(&mut self, start: u64, code: &[u8]) -> Range<u64> {
        for (address, part) in (start..).step_by(8).zip(code.chunks(8)) {
            let (size, mut bytes) = (part.len() as u8, [0; 8]);
            bytes[..part.len()].copy_from_slice(part);
            self.patches.push(Patch {
                address,
                size,
                bytes,
            });
        }
        start..start + code.len() as u64
    }

    pub fn entries(&self) -> impl Iterator<Item = NewFde<'_>> {
        (self.entries.iter()).map(|(entry, program)| NewFde { program, ..*entry })
    }
}
