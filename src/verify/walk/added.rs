//! How the stack is unwound from instructions that have no equal in the old code. A signal may do that from any.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};

use super::{Pair, Walker};
use crate::verify::Checked;
use crate::verify::instruction::{Handling, Unwinding};

impl Walker<'_> {
    /// The old address that the map gives for `address`, if it says that rbolt made the code there.
    pub(super) fn suggested_origin(&mut self, address: u64) -> Option<u64> {
        if self.spans.is_empty() {
            let fragments = self.function.fragments.iter();
            self.spans
                .extend(fragments.flat_map(|fragment| fragment.placed_spans()));
            self.spans.sort_by_key(|&(start, _)| start);
        }
        let before = self.spans.partition_point(|&(start, _)| start <= address);
        let &(start, span) = self.spans[..before].last()?;
        (address - start >= span.copied.into()).then(|| span.copied_range().end)
    }

    /// The old unwind state that added code at `pair` must have: that of an instruction which is about to run, or of
    /// the one that passed control there.
    pub(super) fn state_for_added(&mut self, pair: &Pair) -> Checked<Unwinding> {
        let misplaced = || format!("the code at {:#x} stands for the wrong place", pair.new);
        let origin = self.suggested_origin(pair.new).ok_or_else(misplaced)?;
        let old = self.old.decode(origin);
        let branches_here =
            old.op0_kind() == OpKind::NearBranch64 && old.near_branch_target() == pair.old;
        // An ordinary instruction may change the frame, so its row serves only if there is no later one.
        let precedes = old.next_ip() == pair.old
            && (old.flow_control() != FlowControl::Next
                || old.mnemonic() == Mnemonic::Hlt
                || self.is_last_in_frame(&old)?);
        if !branches_here
            && !precedes
            && !self.any_on_the_way(pair.old, |_, address| Ok(address == origin))?
        {
            return Err(misplaced());
        }
        self.old.unwinding(match old.mnemonic() {
            Mnemonic::Call => old.next_ip() - 1,
            _ => origin,
        })
    }

    /// Whether only padding follows `old` in its unwind entry, or it has none.
    fn is_last_in_frame(&mut self, old: &Instruction) -> Checked<bool> {
        let (next_entry, mut address) = (self.files.old_frames.next_start(old.ip()), old.next_ip());
        while Some(address) != next_entry && self.old.unwinding(address)?.row.is_some() {
            let next = self.old.decode(address);
            if next.mnemonic() != Mnemonic::Nop {
                return Ok(false);
            }
            address = next.next_ip();
        }
        Ok(true)
    }

    pub(super) fn check_jump_handler(&mut self, pair: &Pair, jump: &Instruction) -> Checked {
        let after = self.new.unwinding(jump.ip())?;
        let entry = self.old.unwinding(self.function.old_entry)?;
        if entry.personality.is_none() && after.personality.is_none() {
            return Ok(());
        }
        let before = self.state_for_added(pair)?;
        self.check_handling(&before, &after)
            .map_err(|what| format!("the jump at {:#x} has a wrong {what}", jump.ip()))
    }

    /// Has the walk compare the landing pads. The error names what differs.
    pub(super) fn check_handling(
        &mut self,
        before: &Unwinding,
        after: &Unwinding,
    ) -> Result<(), &'static str> {
        if before.personality.is_some() && before.personality != after.personality {
            return Err("personality routine");
        }
        match (before.handling, after.handling) {
            (
                Handling::Unwind {
                    landing_pad: Some(old),
                    actions,
                },
                Handling::Unwind {
                    landing_pad: Some(new),
                    actions: new_actions,
                },
            ) if actions == new_actions => self.enter(new, old),
            (before, after) if before == after => {}
            _ => return Err("exception handler"),
        }
        Ok(())
    }
}
