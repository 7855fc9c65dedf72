//! The few instructions that rbolt makes itself. Everything else is copied.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};
use rbolt_passes::layout::cdsplit::BranchSizes;

use super::decode::{Body, Condition, Field};
use super::dispatch::TableLoad;
use super::probe::{RED_ZONE, RETURN_OVER_RED_ZONE, SKIP_RED_ZONE};
use crate::rules::Rule;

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

pub(super) fn encoded(raw: Instruction) -> Option<Vec<u8>> {
    let mut encoder = Encoder::new(64);
    encoder.encode(&raw, 0).ok()?;
    Some(encoder.take_buffer())
}

/// Instructions that compare something with an address, which is left blank.
pub struct Added {
    pub steps: Vec<Step>,
}

pub struct Step {
    pub bytes: Vec<u8>,
    /// How far the stack pointer has been lowered when it runs.
    pub depth: i32,
    /// How its last four bytes hold the address, if they do.
    pub field: Option<Field>,
}

impl Added {
    /// Borrows a register that is not `used` to hold the address for `comparison`, which is told the stack's depth.
    pub(super) fn with_address(
        used: &[Register],
        keeps_red_zone: bool,
        comparison: impl FnOnce(Register, i32) -> Result<Instruction, IcedError>,
    ) -> Option<Self> {
        let is_free = |&free: &_| used.iter().all(|used| used.full_register() != free);
        let register = [Register::RAX, Register::RDX, Register::RCX]
            .into_iter()
            .find(is_free)?;
        let step = |bytes: &[u8], depth| Step {
            bytes: bytes.to_vec(),
            depth,
            field: None,
        };
        let (number, skipped) = (
            register.number() as u8,
            i32::from(keeps_red_zone) * RED_ZONE,
        );
        let restored = if Rule::BorrowedRegister.is_on() {
            number
        } else {
            6
        };
        let mut steps = vec![
            step(&[0x50 | number], skipped),
            Step {
                field: Some(Field::Relative(0)),
                ..step(&load_address(register), skipped + 8)
            },
            step(
                &encoded(comparison(register, skipped + 8).ok()?)?,
                skipped + 8,
            ),
            step(&[0x58 | restored], skipped + 8),
        ];
        if keeps_red_zone {
            steps.insert(0, step(SKIP_RED_ZONE, 0));
            steps.push(step(RETURN_OVER_RED_ZONE, RED_ZONE));
        }
        Some(Self { steps })
    }

    /// Compares `register` with the address.
    pub fn comparison_of(register: Register) -> Option<Self> {
        Self::with_address(&[register], true, |address, _| {
            Instruction::with2(Code::Cmp_rm64_r64, register, address)
        })
    }
}

/// `jne`, with its displacement left blank.
pub const BRANCH_IF_DIFFERENT: [u8; 6] = [0x0f, 0x85, 0, 0, 0, 0];

/// `lea address(%rip), register`, likewise.
pub fn load_address(register: Register) -> [u8; 7] {
    let number = register.number() as u8;
    [
        0x48 | number >> 3 << 2,
        0x8d,
        (number & 7) << 3 | 5,
        0,
        0,
        0,
        0,
    ]
}

pub fn load_number(register: Register, value: i32) -> [u8; 7] {
    let (number, [a, b, c, d]) = (register.number() as u8, value.to_le_bytes());
    [0x48 | number >> 3, 0xc7, 0xc0 | number & 7, a, b, c, d]
}

/// `cmp $count, index; jae`, with the branch's displacement left blank.
pub fn range_guard(load: &TableLoad, count: u32) -> Vec<u8> {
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
        encoded(self.with_blank_displacement(load))
    }

    fn with_blank_displacement(&self, load: &TableLoad) -> Instruction {
        let mut raw = self.raw[load.instruction];
        raw.set_memory_displacement64(0);
        raw.set_memory_displ_size(8);
        raw
    }

    /// Whether [`Body::load_by_distance`] adds to the base register, and so changes the flags.
    pub fn adds_to_base(&self, load: &TableLoad) -> bool {
        let raw = &self.raw[load.instruction];
        raw.code() == Code::Jmp_rm64 || raw.op0_register() == load.base
    }

    /// The loader fills in a table of whole addresses, but not our clone, which holds distances from the base
    /// register. Gives code that ends in a blank displacement, and code to follow it.
    pub fn load_by_distance(&self, load: &TableLoad) -> Option<[Vec<u8>; 2]> {
        let raw = self.with_blank_displacement(load);
        if !self.adds_to_base(load) {
            let sum = MemoryOperand::with_base_index(load.base, raw.op0_register());
            let sum = Instruction::with2(Code::Lea_r64_m, raw.op0_register(), sum);
            return Some([encoded(raw)?, encoded(sum.ok()?)?]);
        }
        let entry = MemoryOperand::with_base_index_scale_displ_size(load.base, load.index, 8, 0, 8);
        let sum = encoded(Instruction::with2(Code::Add_r64_rm64, load.base, entry).ok()?)?;
        if raw.code() != Code::Jmp_rm64 {
            return Some([sum, Vec::new()]);
        }
        let mut jump = Instruction::with1(Code::Jmp_rm64, load.base).ok()?;
        // This may be `notrack`.
        jump.set_segment_prefix(raw.segment_prefix());
        Some([sum, encoded(jump)?])
    }
}
