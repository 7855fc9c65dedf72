//! Proves that old code unwinds as before where its entries were joined, or its exception tables written anew.

use std::ops::Range;

use super::Checked;
use super::census::Census;
use super::image::Image;
use super::isa::Flow;
use super::unwinder::{Handling, Unwinder};

/// `members` are the code of the input's entries, ascending, for which one entry of the output covers `code`.
pub fn is_as_before(
    old: &Image,
    census: &Census,
    [before, after]: &mut [Unwinder; 2],
    members: &[Range<u64>],
    code: Range<u64>,
) -> Checked<bool> {
    before.forget_frames();
    after.forget_frames();
    let mut address = code.start;
    for member in members {
        if member.start < address || !is_padding(old, address..member.start) {
            return Ok(false);
        }
        // Without an entry, the stack ended here. A coroutine's first return address may be the start of a function.
        while address < member.start && census.is_pointed_at(member.start) {
            let is = after.at(address)?;
            if !is.basis.ends_stack || is.handling != Handling::PASSES_THROUGH {
                return Ok(false);
            }
            address = is.code.end.max(address + 1);
        }
        address = member.start;
        while address < member.end {
            let (was, is) = (before.at(address)?, after.at(address)?);
            if (was.row, was.handling, was.personality) != (is.row, is.handling, is.personality) {
                return Ok(false);
            }
            address = was.code.end.min(is.code.end).max(address + 1);
        }
    }
    Ok(address == code.end)
}

/// Other code between two entries would get a row that is not its own.
fn is_padding(old: &Image, gap: Range<u64>) -> bool {
    let mut instructions = old.outlines(gap);
    instructions
        .all(|it| it.flow == Flow::Padding || old.range(it.address..it.end) == Some(old.abi.filler))
}
