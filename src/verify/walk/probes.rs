//! Passes over the probes of an instrumented file, each of which must leave no trace but in the counters.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use smallvec::SmallVec;

use super::{Pair, Walker};
use crate::verify::Checked;
use crate::verify::instruction::Handling;
use crate::verify::machine::{RED_ZONE, State, Stepped, Value};

/// More than any probe has.
const LENGTH_LIMIT: usize = 16;
const RED_ZONE_SIZE: i64 = 8 * RED_ZONE as i64;
const SKIP_RED_ZONE: i64 = -RED_ZONE_SIZE;

/// How far `instruction` moves the stack pointer, if it is a `lea` that does just that.
pub(super) fn stack_move(instruction: &Instruction) -> Option<i64> {
    let registers = (
        instruction.op0_register(),
        instruction.memory_base(),
        instruction.memory_index(),
    );
    (instruction.code() == Code::Lea_r64_m
        && registers == (Register::RSP, Register::RSP, Register::None))
        .then(|| instruction.memory_displacement64() as i64)
}

/// Whether `push`, with the red zone skipped, reads just what `transfer` is about to.
fn pushes_target(push: &Instruction, transfer: &Instruction) -> bool {
    let place = |instruction: &Instruction, depth: u64| {
        let base = instruction.memory_base();
        (
            [base, instruction.memory_index()],
            instruction.memory_index_scale(),
            Some(instruction.segment_prefix())
                .filter(|segment| matches!(segment, Register::FS | Register::GS)),
            (instruction.memory_displacement64()).wrapping_sub(if base == Register::RSP {
                depth
            } else {
                0
            }),
        )
    };
    matches!(
        transfer.flow_control(),
        FlowControl::IndirectCall | FlowControl::IndirectBranch
    ) && transfer.op0_kind() == OpKind::Memory
        && place(push, RED_ZONE_SIZE as u64) == place(transfer, 0)
}

/// What has been seen of a probe.
#[derive(Default)]
struct Seen {
    /// Each instruction's address, how far the stack pointer is lowered there, and whether `rax` is borrowed.
    places: SmallVec<[(u64, u64, bool); 10]>,
    /// Whether it has used the counters or a routine, which no code of the program can.
    is_probe: bool,
    /// Its one read of the program's memory.
    push: Option<Instruction>,
}

impl Walker<'_> {
    /// If a probe starts with `first`: checks it, and gives its end.
    pub(super) fn pass_probe(&mut self, pair: &Pair, first: &Instruction) -> Checked<Option<u64>> {
        let Some(runtime) = self.files.runtime else {
            return Ok(None);
        };
        let may_start = stack_move(first) == Some(SKIP_RED_ZONE)
            || (first.is_ip_rel_memory_operand()
                && runtime.counters.contains(&first.memory_displacement64()));
        if !may_start || self.suggested_origin(first.ip()).is_none() {
            let uses_segment = first.segment_prefix() == Register::GS
                || matches!(first.mnemonic(), Mnemonic::Rdgsbase | Mnemonic::Wrgsbase);
            return match uses_segment && runtime.segment_base != 0 {
                true => Err(format!(
                    "the instruction at {:#x} uses gs, which the counters have taken",
                    first.ip()
                )),
                false => Ok(None),
            };
        }
        let fault = |what: &str| format!("the probe at {:#x} {what}", first.ip());
        let (mut state, mut seen) = (State::at_entry(), Seen::default());
        let end = match self.run_probe(*first, &mut state, &mut seen) {
            _ if !seen.is_probe => return Ok(None),
            end => end.map_err(fault)?,
        };
        if let Some(push) = seen.push
            && !(self.old_instruction(pair.old, first))
                .is_some_and(|old| pushes_target(&push, &old))
        {
            return Err(fault("reads the program's memory"));
        }
        if !state.keeps_flags() && !self.files.liveness.are_flags_dead(pair.old) {
            return Err(fault("changes flags that may be live"));
        }
        let before = self.state_for_added(pair)?;
        let has_pad = matches!(
            before.handling,
            Handling::Unwind {
                landing_pad: Some(_),
                ..
            }
        );
        for (address, depth, borrows) in seen.places {
            let after = self.new.unwinding(address)?;
            if before
                .row
                .map(|row| before.basis.moved(row, depth, has_pad, borrows.into()))
                != after.row.map(Some)
            {
                return Err(fault("has a wrong unwind row"));
            }
            (self.check_handling(&before, &after))
                .map_err(|what| fault(&format!("has a wrong {what}")))?;
        }
        Ok(Some(end))
    }

    /// Runs until the stack pointer is back where it was.
    fn run_probe(
        &mut self,
        mut instruction: Instruction,
        state: &mut State,
        seen: &mut Seen,
    ) -> Stepped<u64> {
        let mut fault = Ok(());
        for _ in 0..LENGTH_LIMIT {
            let (depth, borrows) = (
                8 * state.stack.len() as u64,
                state.changed_registers().next().is_some(),
            );
            seen.places.push((instruction.ip(), depth, borrows));
            if instruction.is_call_near() {
                seen.places
                    .push((instruction.next_ip() - 1, depth, borrows));
            }
            // It goes on after a fault, to learn whether this is a probe at all.
            fault = fault.and(self.probe_step(&instruction, state, seen));
            if state.stack.is_empty() {
                fault?;
                return (state.is_restored().then(|| instruction.next_ip()))
                    .ok_or("changes a register");
            }
            if instruction.flow_control() != FlowControl::Next {
                break;
            }
            instruction = self.new.decode(instruction.next_ip());
        }
        fault.and(Err("leaves the stack pointer changed"))
    }

    fn probe_step(
        &mut self,
        instruction: &Instruction,
        state: &mut State,
        seen: &mut Seen,
    ) -> Stepped {
        let (Some(runtime), Some(machine)) = (self.files.runtime, &mut self.machine) else {
            return Err("has no counters");
        };
        let depth = state.stack.len();
        if instruction.is_call_near() {
            let popped = runtime.routines.get(&instruction.near_branch_target());
            seen.is_probe |= popped.is_some();
            state.stack.clear();
            return (popped == Some(&depth) && depth >= RED_ZONE)
                .then_some(())
                .ok_or("leaves the stack pointer changed");
        }
        match (stack_move(instruction), depth) {
            (Some(SKIP_RED_ZONE), 0) => state.stack.resize(RED_ZONE, Value::Unknown),
            (Some(RED_ZONE_SIZE), RED_ZONE) => state.stack.clear(),
            _ => {
                let is_access = instruction.mnemonic() != Mnemonic::Lea
                    && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
                let is_own = is_access && machine.owns_operand(state, instruction);
                seen.is_probe |= is_own;
                if is_access && !is_own {
                    if instruction.code() != Code::Push_rm64 || seen.places.len() != 2 {
                        return Err("uses the program's memory");
                    }
                    seen.push = Some(*instruction);
                }
                let may_trap = matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Wrgsbase);
                if may_trap || instruction.is_string_instruction() {
                    return Err("does what no probe needs");
                }
                machine.step(state, instruction)?;
                if state.stack.len() != depth && state.stack.len().min(depth) < RED_ZONE {
                    return Err("uses the red zone");
                }
                // An unwinder gives `rax` a new value, and would lose any other register.
                if state.changed_registers().any(|register| register != 0) {
                    return Err("changes a register");
                }
            }
        }
        Ok(())
    }
}
