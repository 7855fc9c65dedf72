//! Describes the routines' frames, so that a signal can unwind the stack through them.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, OpKind, Register};
use rustc_hash::FxHashMap;

use super::LAYOUT;
use crate::unwind::Rows;

/// DWARF's numbers of the registers, in the order of their encodings.
const NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

/// The routines move the stack pointer only by pushing and popping, and save a register the first time that they
/// push it. What follows a jump or a return is a new routine, unless an earlier branch leads there.
pub fn frame_program(code: &[u8], mut rows: Rows) -> Vec<u8> {
    let (mut pushed, mut at_targets, mut starts) = (Vec::new(), FxHashMap::default(), Vec::new());
    for raw in Decoder::new(64, code, DecoderOptions::NONE) {
        pushed = at_targets.remove(&raw.ip()).unwrap_or(pushed);
        starts.push((raw.ip() as u32, rows.with_pushed(&pushed)));
        if raw.op0_kind() == OpKind::NearBranch64 {
            at_targets.insert(raw.near_branch_target(), pushed.clone());
        }
        match (raw.flow_control(), raw.stack_pointer_increment()) {
            (FlowControl::Return | FlowControl::UnconditionalBranch, _) => pushed.clear(),
            (_, -8) => {
                let register = (raw.code() == Code::Push_r64)
                    .then(|| NUMBERS[raw.op0_register() as usize - Register::RAX as usize]);
                pushed.push(register.filter(|_| !pushed.contains(&register)));
            }
            (_, 8) => drop(pushed.pop()),
            _ => {}
        }
    }
    LAYOUT.frame_program(&rows, &starts)
}
