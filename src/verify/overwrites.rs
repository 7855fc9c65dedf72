//! Proves that control can't land inside a jump that was written over old code.

use std::ops::Range;

use iced_x86::{FlowControl, Register};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Checked;
use super::census::{Census, Kind};
use super::counterparts::PATCH_SIZE;
use super::frames::FrameIndex;
use super::image::Image;
use super::instruction::Side;

/// `patches` and `departures`, the old addresses that copies branch to, are sorted.
pub fn check(
    old: &Image,
    frames: &FrameIndex,
    census: &Census,
    patches: &[u64],
    departures: &[u64],
) -> Checked {
    let in_one_function = |&a: &u64, &b: &u64| census.function_at(a) == census.function_at(b);
    let check_function = |side: &mut Side, patches: &[u64]| -> Checked {
        let code = census.function_at(patches[0]).unwrap_or_default();
        // Only a jump that covers several instructions can hide one, so these are found when it is first met.
        let mut hidden_ways: Option<(FxHashSet<u64>, FxHashSet<Option<u64>>)> = None;
        side.forget_frames();
        for &patch in patches {
            if !census.is_instruction_start(patch) {
                return Err(format!(
                    "the jump at {patch:#x} doesn't replace the start of an instruction"
                ));
            }
            for inside in patch + 1..patch + PATCH_SIZE {
                let mut is_reached = census.is_landing(inside)
                    || !census.references(inside..inside + 1).is_empty()
                    || departures.binary_search(&inside).is_ok();
                if code.contains(&inside) && census.is_instruction_start(inside) {
                    let (pads, rows) = match &hidden_ways {
                        Some(known) => known,
                        None => hidden_ways.insert((
                            side.landing_pads(patch)?.into_iter().collect(),
                            rows_of_unknown_jumps(side, census, &code)?,
                        )),
                    };
                    is_reached |=
                        pads.contains(&inside) || rows.contains(&side.unwinding(inside)?.row);
                }
                if is_reached {
                    return Err(format!(
                        "control can land at {inside:#x}, inside the jump that was patched in at {patch:#x}"
                    ));
                }
            }
        }
        Ok(())
    };
    let functions: Vec<_> = patches.chunk_by(in_one_function).collect();
    let verdicts = (functions.into_par_iter()).map_init(|| Side::new(old, frames), check_function);
    verdicts.find_first(Result::is_err).unwrap_or(Ok(()))
}

/// A function that has its own addresses as values may compute any other from them. A jump there lands where the
/// frame is as it is at the jump. Gives the unwind rows of such jumps.
fn rows_of_unknown_jumps(
    side: &mut Side,
    census: &Census,
    code: &Range<u64>,
) -> Checked<FxHashSet<Option<u64>>> {
    let mut at_start = census.references(code.start..code.start + 1).iter();
    let has_own_addresses = census.has_labels(code.start)
        || at_start.any(|it| it.kind == Kind::Operand && code.contains(&it.place));
    let mut rows = FxHashSet::default();
    for instruction in side
        .image
        .instructions(code.clone())
        .take_while(|_| has_own_addresses)
    {
        let is_unknown = match instruction.flow_control() {
            FlowControl::IndirectBranch => instruction.memory_base() != Register::RIP,
            // This may be a retpoline's thunk.
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                !code.contains(&instruction.near_branch_target())
            }
            _ => false,
        };
        if is_unknown {
            rows.insert(side.unwinding(instruction.ip())?.row);
        }
    }
    Ok(rows)
}
