//! The few instructions that rbolt makes itself. Everything else is copied.

use iced_x86::Encoder;
use rbolt_passes::layout::cdsplit::BranchSizes;

use super::decode::{Body, Condition};
use super::dispatch::TableLoad;

pub const BRANCH_SIZES: BranchSizes = BranchSizes {
    short_jump: 2,
    long_jump: 5,
    short_branch: 2,
    long_branch: 6,
    short_reach: 127,
};

/// A call and a jump, each with its 32-bit displacement left blank.
pub const CALL: [u8; 5] = [0xe8, 0, 0, 0, 0];
pub const JUMP: [u8; 5] = [0xe9, 0, 0, 0, 0];

/// Fills the space between fragments, where nothing should ever run.
pub const TRAP: u8 = 0xcc;

impl Condition {
    pub fn number(self) -> u8 {
        self.0
    }
}

pub fn branch_size(condition: Option<Condition>, is_long: bool) -> u32 {
    match (condition, is_long) {
        (_, false) => BRANCH_SIZES.short_jump,
        (None, true) => BRANCH_SIZES.long_jump,
        (Some(_), true) => BRANCH_SIZES.long_branch,
    }
}

/// Appends a branch, or without a condition a jump. A short one takes the displacement's low byte.
pub fn put_branch(
    out: &mut Vec<u8>,
    condition: Option<Condition>,
    is_long: bool,
    displacement: i32,
) {
    match (condition, is_long) {
        (None, false) => out.push(0xeb),
        (None, true) => out.push(0xe9),
        (Some(condition), false) => out.push(0x70 | condition.0),
        (Some(condition), true) => out.extend([0x0f, 0x80 | condition.0]),
    }
    out.extend(&displacement.to_le_bytes()[..if is_long { 4 } else { 1 }]);
}

/// `cmp $count, index; jae`, with the branch's displacement left blank.
pub fn table_guard(load: &TableLoad, count: u32) -> Vec<u8> {
    const ABOVE_OR_EQUAL: Condition = Condition(3);
    let (number, limit) = (load.index.number() as u8, count * u32::from(load.stride));
    let is_short = limit < 0x80;
    let mut bytes = vec![
        0x48 | (number >> 3),
        if is_short { 0x83 } else { 0x81 },
        0xf8 | (number & 7),
    ];
    bytes.extend(&limit.to_le_bytes()[..if is_short { 1 } else { 4 }]);
    put_branch(&mut bytes, Some(ABOVE_OR_EQUAL), true, 0);
    bytes
}

impl Body {
    /// The load again, ending in a 32-bit displacement that is left blank.
    pub fn table_load_with_displacement(&self, load: &TableLoad) -> Option<Vec<u8>> {
        let mut raw = self.raw[load.instruction];
        raw.set_memory_displacement64(0);
        raw.set_memory_displ_size(8);
        let mut encoder = Encoder::new(64);
        encoder.encode(&raw, 0).ok()?;
        Some(encoder.take_buffer())
    }
}
