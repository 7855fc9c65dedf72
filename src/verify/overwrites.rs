//! Proves that control can't land inside a jump that was written over old code.
//!
//! The jump may be longer than the instruction that it replaces. If a function starts with a short instruction and then
//! a loop, the loop's branch in the old body would now lead into the middle of the entry patch. So no byte of a jump
//! but its first may be the target of anything: a branch of the input or of a copy, a reference, a landing pad, or a
//! jump to a computed address.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Checked;
use super::census::{Census, ReferenceKind};
use super::counterparts::Findings;
use super::frames::FrameIndex;
use super::image::Image;
use super::isa::{Flow, Target};
use super::unwinder::Unwinder;

/// The ways to a function's instructions that the census doesn't show.
struct HiddenWays {
    landing_pads: FxHashSet<u64>,
    /// See [`rows_of_unknown_jumps`].
    rows: FxHashSet<Option<u64>>,
}

/// `findings`' lists are sorted.
pub fn check(old: &Image, frames: &FrameIndex, census: &Census, findings: &Findings) -> Checked {
    debug_assert!(findings.jumps.is_sorted() && findings.exits.is_sorted());
    let in_one_function = |&a: &u64, &b: &u64| census.function_at(a) == census.function_at(b);
    let check_function = |unwinder: &mut Unwinder, jumps: &[u64]| -> Checked {
        let code = census.function_at(jumps[0]).unwrap_or_default();
        // Only a jump that covers several instructions can hide one, so these are found when it is first met.
        let mut hidden_ways = None;
        unwinder.forget_frames();
        for &jump in jumps {
            if !census.is_instruction_start(jump) {
                return Err(format!(
                    "the jump at {jump:#x} doesn't replace the start of an instruction"
                ));
            }
            let far = findings.far_patch_in(&(jump..jump + 1));
            let end = far.map_or(jump + old.abi.jump_size, |far| far.end);
            if far.is_some() && !(code.contains(&jump) && end <= code.end) {
                return Err(format!("the jump at {jump:#x} runs past its function"));
            }
            for inside in jump + 1..end {
                let mut is_reached = census.is_branch_target(inside)
                    || !census.references(inside..inside + 1).is_empty()
                    || findings.exits.binary_search(&inside).is_ok();
                if code.contains(&inside) && census.is_instruction_start(inside) {
                    let ways = match &hidden_ways {
                        Some(known) => known,
                        None => hidden_ways.insert(HiddenWays {
                            landing_pads: frames.landing_pads(jump)?.into_iter().collect(),
                            rows: rows_of_unknown_jumps(
                                old,
                                unwinder,
                                census,
                                &code,
                                far.map(|_| &findings.proved_jumps[..]),
                            )?,
                        }),
                    };
                    is_reached |= ways.landing_pads.contains(&inside)
                        || (!ways.rows.is_empty() && ways.rows.contains(&unwinder.at(inside)?.row));
                }
                if is_reached {
                    return Err(format!(
                        "control can land at {inside:#x}, inside the jump that was patched in at {jump:#x}"
                    ));
                }
            }
        }
        Ok(())
    };
    let functions: Vec<_> = findings.jumps.chunk_by(in_one_function).collect();
    let verdicts = (functions.into_par_iter()).map_init(|| Unwinder::new(frames), check_function);
    verdicts.find_first(Result::is_err).unwrap_or(Ok(()))
}

/// A function that has its own addresses as values may compute any other from them. A jump there lands where the
/// frame is as it is at the jump. Gives the unwind rows of such jumps.
///
/// Where far patches are used, the census knows no table's cases, so every indirect jump counts that isn't `proved`.
fn rows_of_unknown_jumps(
    old: &Image,
    unwinder: &mut Unwinder,
    census: &Census,
    code: &Range<u64>,
    proved: Option<&[u64]>,
) -> Checked<FxHashSet<Option<u64>>> {
    let mut at_start = census.references(code.start..code.start + 1).iter();
    let has_own_addresses = census.has_labels(code.start)
        || at_start.any(|it| it.kind == ReferenceKind::Operand && code.contains(&it.place));
    let mut rows = FxHashSet::default();
    if !has_own_addresses && proved.is_none() {
        return Ok(rows);
    }
    for instruction in old.outlines(code.clone()) {
        let is_unknown = match (instruction.flow, instruction.target) {
            (Flow::Jump, Target::Unknown) => {
                has_own_addresses
                    || proved.is_some_and(|it| it.binary_search(&instruction.address).is_err())
            }
            // This may lead to a thunk that hardens an indirect jump.
            (Flow::Jump | Flow::Branch, Target::Direct(target)) => {
                has_own_addresses && !code.contains(&target)
            }
            _ => false,
        };
        if is_unknown {
            rows.insert(unwinder.at(instruction.address)?.row);
        }
    }
    Ok(rows)
}
