//! Proves that no code of the input reads the flags that a call comes back with.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Checked;
use super::census::Census;
use super::image::Image;
use super::liveness::Liveness;

/// Added code changes the flags before the old instruction at `place`, from where they may reach a return.
pub fn check(old: &Image, census: &Census, liveness: &Liveness, place: u64) -> Checked {
    let find_reader = |code: &Range<u64>| {
        let mut harmless = FxHashSet::default();
        let mut calls = old.instructions(code.clone());
        calls.find(|call| {
            call.mnemonic() == Mnemonic::Call
                && call.next_ip() < code.end
                && !liveness.ignores_returned_flags(call.next_ip(), &mut harmless)
                && may_return(old, census, call)
        })
    };
    let code = census.functions().par_iter().chain(&census.stray_calls);
    match code.find_map_first(find_reader) {
        Some(call) => Err(format!(
            "the code before the copy of {place:#x} changes flags that may be live after the call at {:#x}",
            call.ip()
        )),
        None => Ok(()),
    }
}

/// Whether `call` may reach a return in this file.
pub fn may_return(old: &Image, census: &Census, call: &Instruction) -> bool {
    let slot = call.memory_displacement64();
    let callee = match call.memory_base() {
        _ if call.is_call_near() => Some(call.near_branch_target()),
        Register::RIP if old.is_in_relro(slot) => census.sealed_pointer(slot),
        _ => return true,
    };
    let index = callee.and_then(|callee| census.function_index(callee));
    index.is_some_and(|index| {
        *census.comebacks[index]
            .get_or_init(|| reaches_return(old, census, census.functions()[index].clone()))
    })
}

fn reaches_return(old: &Image, census: &Census, callee: Range<u64>) -> bool {
    let (mut known, mut reached) = (FxHashSet::from_iter([callee.start]), vec![callee]);
    let mut next = 0;
    while let Some(code) = reached.get(next).cloned() {
        let mut runs_on = true;
        for instruction in old.instructions(code) {
            let flow = instruction.flow_control();
            match flow {
                FlowControl::Return | FlowControl::IndirectBranch => return true,
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                    let other = census.function_at(instruction.near_branch_target());
                    reached.extend(other.filter(|other| known.insert(other.start)));
                }
                _ => {}
            }
            if instruction.mnemonic() != Mnemonic::Nop {
                runs_on = matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
            }
        }
        if runs_on {
            return true;
        }
        next += 1;
    }
    false
}
