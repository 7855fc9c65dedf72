//! Proves that old code unwinds as before where its entries were joined, or its exception tables written anew.

use std::ops::Range;

use super::Checked;
use super::image::Image;
use super::isa::Flow;
use super::unwinder::Unwinder;

/// `members` are the code of the input's entries, ascending, for which one entry of the output covers `code`.
pub fn is_as_before(
    old: &Image,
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
        address = member.start;
        while address < member.end {
            let (was, is) = (before.at(address)?, after.at(address)?);
            // A personality routine lets an exception pass where its table says so.
            if (was.row, was.handling) != (is.row, is.handling)
                || was.personality.is_some_and(|it| Some(it) != is.personality)
            {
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
