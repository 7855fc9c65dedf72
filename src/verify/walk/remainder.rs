//! The jumps by which code that runs on in the old body gets back to the copy.

use iced_x86::{Code, OpKind};

use super::Walker;
use crate::verify::Checked;

impl Walker<'_> {
    /// Has the walk check where each leads. Each must start where an instruction did, and nothing in the old body may
    /// lead into one.
    pub(super) fn enter_ways_back(&mut self) -> Checked {
        let ways_back = &self.function.ways_back;
        if !ways_back.is_sorted() {
            return Err("the address map's ways back are out of order".to_owned());
        }
        let (mut next, mut end) = (0, 0);
        for &start in ways_back {
            let misplaced =
                || format!("the jump at {start:#x} doesn't replace the start of an instruction");
            if start >= end {
                self.note_branches(next..end);
                let (code, pads) = self.old.frame(start)?.ok_or_else(misplaced)?;
                pads.into_iter().for_each(|pad| self.note_landing(pad));
                (next, end) = (code.start, code.end);
            }
            next = self.note_branches(next..start);
            let jump = self.new.decode(start);
            if next != start || jump.code() != Code::Jmp_rel32_64 || jump.len() != 5 {
                return Err(misplaced());
            }
            if self.origin_slot(jump.near_branch_target()).is_none() {
                return Err(format!("the jump at {start:#x} doesn't lead to the copy"));
            }
            self.enter(jump.near_branch_target(), start);
        }
        self.note_branches(next..end);
        Ok(())
    }

    /// Decodes the old instructions that start in `code`, and gives the end of the last.
    fn note_branches(&mut self, code: std::ops::Range<u64>) -> u64 {
        let mut next = code.start;
        while next < code.end {
            let instruction = self.old.decode(next);
            if instruction.op0_kind() == OpKind::NearBranch64 {
                self.note_landing(instruction.near_branch_target());
            }
            next += instruction.len().max(1) as u64;
        }
        next
    }
}
