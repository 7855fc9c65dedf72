//! Tells the calls that can't come back, such as those of `abort`. What follows one is not run with what it leaves.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::Census;
use crate::verify::isa::{Flow, Outline, Target};

impl Census<'_> {
    /// Whether `call` may reach a return in this file.
    pub fn may_return(&self, call: &Outline) -> bool {
        debug_assert!(call.flow == Flow::Call);
        let callee = match call.target {
            Target::Direct(callee) => Some(callee),
            Target::Slot(slot) if self.old.is_in_relro(slot) => self.sealed_pointer(slot),
            _ => return true,
        };
        let index = callee.and_then(|callee| self.function_index(callee));
        index.is_some_and(|index| {
            *self.returns[index].get_or_init(|| self.reaches_return(self.functions[index].clone()))
        })
    }

    /// Looks at all of `callee`, and of each function that it jumps to.
    fn reaches_return(&self, callee: Range<u64>) -> bool {
        let (mut known, mut open) = (FxHashSet::from_iter([callee.start]), vec![callee]);
        while let Some(code) = open.pop() {
            let mut runs_on = true;
            for Outline { flow, target, .. } in self.old.outlines(code) {
                match (flow, target) {
                    (Flow::Jump | Flow::Branch, Target::Direct(target)) => {
                        let other = self.function_at(target);
                        open.extend(other.filter(|other| known.insert(other.start)));
                    }
                    (Flow::Return | Flow::Jump, _) => return true,
                    _ => {}
                }
                if flow != Flow::Padding {
                    runs_on = matches!(flow, Flow::Next | Flow::Halt | Flow::Branch);
                }
            }
            if runs_on {
                return true;
            }
        }
        false
    }
}
