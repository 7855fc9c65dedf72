//! Proves that the stack unwinds from each new instruction as it does from the old. A signal may start that at any.
//!
//! An instruction with an origin has that one's state. Added code has no origin, so it takes the state of a neighbour,
//! adjusted for what it has pushed.

use std::ops::Range;

use super::{Pair, Walk, difference};
use crate::verify::Checked;
use crate::verify::isa::{Flow, Outline, Target};
use crate::verify::rows::Borrowed;
use crate::verify::unwinder::{Handling, Unwinding};

/// Ranges whose unwind states are known to agree. Most instructions lie in those of the one before.
pub(super) struct Agreement {
    old: Range<u64>,
    new: Range<u64>,
    row: Option<u64>,
}

impl Walk<'_> {
    /// Compares the states of two instructions, and gives the row that both have. If `old` is a call, their last bytes
    /// count, as [`Outline::unwind_address`] explains.
    #[inline]
    pub fn check_unwinding(
        &mut self,
        old: Range<u64>,
        new: Range<u64>,
        is_call: bool,
    ) -> Checked<Option<u64>> {
        let looked_up = |code: &Range<u64>| if is_call { code.end - 1 } else { code.start };
        self.check_same_state(looked_up(&old), looked_up(&new), |what| {
            difference(old.start, new.start, what)
        })
    }

    /// Compares the states that an unwinder finds at two addresses, and gives their row. `fault` words what differs.
    #[inline]
    pub fn check_same_state(
        &mut self,
        old: u64,
        new: u64,
        fault: impl Fn(&str) -> String,
    ) -> Checked<Option<u64>> {
        match &self.agreed {
            Some(agreed) if agreed.old.contains(&old) && agreed.new.contains(&new) => {
                Ok(agreed.row)
            }
            _ => self.find_agreement(old, new, &fault),
        }
    }

    fn find_agreement(
        &mut self,
        old: u64,
        new: u64,
        fault: &dyn Fn(&str) -> String,
    ) -> Checked<Option<u64>> {
        let (before, after) = (self.old_unwinder.at(old)?, self.new_unwinder.at(new)?);
        (self.check_state(&before, &after, Borrowed::default())).map_err(fault)?;
        self.agreed = Some(Agreement {
            old: before.code,
            new: after.code,
            row: after.row,
        });
        Ok(after.row)
    }

    /// Checks the state of the jump at `pair`. It changes nothing, so it may have the row of what precedes it or of
    /// what it leads to.
    pub fn check_jump(&mut self, pair: &Pair) -> Checked {
        let wrong = |what: &str| format!("the jump at {:#x} has a wrong {what}", pair.new);
        let after = self.new_unwinder.at(pair.new)?;
        let (entry_has_row, entry_has_personality) = match self.entry_state {
            Some(known) => known,
            None => {
                let entry = self.old_unwinder.at(self.function.old_entry)?;
                *(self.entry_state).insert((entry.row.is_some(), entry.personality.is_some()))
            }
        };
        let has_row = |walk: &mut Self, old| Ok(walk.old_unwinder.at(old)?.row == after.row);
        let keeps_row = after.row.is_some() == entry_has_row && after.row == pair.row;
        if !keeps_row && !self.any_on_the_way(pair.old, has_row)? {
            return Err(wrong("unwind row"));
        }
        if !entry_has_personality && after.personality.is_none() {
            return Ok(());
        }
        let before = self.state_for_added(pair)?;
        self.check_handling(&before, &after).map_err(wrong)
    }

    /// The old state that added code at `pair` must have: that of an instruction which is about to run, or of the one
    /// that passed control there.
    pub fn state_for_added(&mut self, pair: &Pair) -> Checked<Unwinding> {
        let address = self.unwind_address_for_added(pair)?;
        self.old_unwinder.at(address)
    }

    /// Where that state is looked up.
    pub fn unwind_address_for_added(&mut self, pair: &Pair) -> Checked<u64> {
        let misplaced = || format!("the code at {:#x} stands for the wrong place", pair.new);
        let origin = self.suggested_origin(pair.new).ok_or_else(misplaced)?;
        // A plain instruction is no call, which saves decoding it.
        if origin == pair.old && self.files.census.is_plain(origin) {
            return Ok(origin);
        }
        let old = self.files.old.outline(origin);
        let branches_here = old.target == Target::Direct(pair.old);
        // An ordinary instruction may change the frame, so its row serves only if there is no later one.
        let precedes = old.end == pair.old
            && (!matches!(old.flow, Flow::Next | Flow::Padding) || self.is_last_in_frame(&old)?);
        if !branches_here
            && !precedes
            && !self.any_on_the_way(pair.old, |_, address| Ok(address == origin))?
        {
            return Err(misplaced());
        }
        Ok(old.unwind_address())
    }

    /// Whether only padding follows `old` in its unwind entry, or it has none.
    fn is_last_in_frame(&mut self, old: &Outline) -> Checked<bool> {
        let (next_entry, mut address) = (self.files.old_frames.next_start(old.address), old.end);
        while Some(address) != next_entry && self.old_unwinder.at(address)?.row.is_some() {
            let next = self.files.old.outline(address);
            if next.flow != Flow::Padding {
                return Ok(false);
            }
            address = next.end;
        }
        Ok(true)
    }

    /// Checks that `after` is `before`, adjusted for what is `borrowed`. The error names what differs.
    pub fn check_state(
        &mut self,
        before: &Unwinding,
        after: &Unwinding,
        borrowed: Borrowed,
    ) -> Result<(), &'static str> {
        let has_pad = before.handling.landing_pad().is_some();
        let expected = (before.row).map(|row| before.basis.adjusted(row, borrowed, has_pad));
        if expected != after.row.map(Some) {
            return Err("unwind row");
        }
        self.check_handling(before, after)
    }

    /// Has the walk compare the landing pads. The error names what differs.
    fn check_handling(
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
