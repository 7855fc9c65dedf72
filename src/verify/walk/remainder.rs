//! The jumps by which code that runs on in the old body gets back to the copy.

use iced_x86::Code;

use super::Walker;
use crate::verify::Checked;

impl Walker<'_> {
    /// Has the walk check where each leads.
    pub(super) fn enter_trampolines(&mut self) -> Checked {
        for &start in &self.function.trampolines {
            let jump = self.new.decode(start);
            if jump.code() != Code::Jmp_rel32_64
                || jump.len() != 5
                || self.origin_slot(jump.near_branch_target()).is_none()
            {
                return Err(format!("the jump at {start:#x} doesn't lead to the copy"));
            }
            self.enter(jump.near_branch_target(), start);
        }
        Ok(())
    }
}
