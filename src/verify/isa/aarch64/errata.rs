//! Proves that new code has no sequence on which a Cortex-A53 goes wrong, by errata 835769 and 843419.

use std::ops::Range;

use super::decode::{Instruction, SIZE, SP};
use crate::verify::Checked;
use crate::verify::image::Image;

pub fn check(new: &Image, code: Range<u64>) -> Checked {
    let bytes = new.range(code.clone()).unwrap_or_default();
    let at = |offset: usize| {
        Instruction::new(
            bytes.get(offset..).unwrap_or_default(),
            code.start + offset as u64,
        )
    };
    for offset in (0..bytes.len()).step_by(SIZE as usize) {
        let [first, second] = [offset, offset + 4].map(at);
        let is_access = |it: Instruction| it.field(27, 27) == 1 && it.field(25, 25) == 0;
        let accumulates =
            matches!(second.field(31, 21), 0x4d8 | 0x4d9 | 0x4dd) && second.registers()[2] != SP;
        let uses_page = |it: Instruction| it.offset().is_some() && it.from() == first.to();
        let erratum = if is_access(first) && accumulates {
            835_769
        } else if first.address & 0xff8 == 0xff8
            && first.page().is_some()
            && is_access(second)
            && [offset + 8, offset + 12].map(at).into_iter().any(uses_page)
        {
            843_419
        } else {
            continue;
        };
        return Err(format!(
            "the code at {:#x} may run into erratum {erratum} of the Cortex-A53",
            first.address
        ));
    }
    Ok(())
}
