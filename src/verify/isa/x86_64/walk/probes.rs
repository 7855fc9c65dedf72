//! Passes over the probes of an instrumented file, each of which must leave no trace but in the counters.
//!
//! A probe is one increment of a counter, or starts by stepping over the red zone. The program's own code may start
//! that way too. So whatever may be a probe is run on abstract values until the stack pointer is back, and counts as
//! one only if it used the counters or a routine. Otherwise it is compared with the old code like any instruction.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use smallvec::SmallVec;

use super::Walker;
use crate::verify::Checked;
use crate::verify::isa::x86_64::abi::{RED_ZONE, RED_ZONE_WORDS, dwarf_bit};
use crate::verify::isa::x86_64::decode::{Memory, stack_move, uses_gs};
use crate::verify::isa::x86_64::symbolic::{RAX, State};
use crate::verify::rows::Borrowed;
use crate::verify::values::{Stepped, Value};
use crate::verify::walk::Pair;

/// More than any probe has.
const LENGTH_LIMIT: usize = 16;
const SKIP_RED_ZONE: i64 = -RED_ZONE;

/// Whether `push`, with the red zone skipped, reads just what `transfer` is about to.
fn pushes_target(push: &Instruction, transfer: &Instruction) -> bool {
    let mut pushed = Memory::effective(push);
    if pushed.base == Register::RSP {
        pushed.displacement = pushed.displacement.wrapping_add_signed(SKIP_RED_ZONE);
    }
    matches!(
        transfer.flow_control(),
        FlowControl::IndirectCall | FlowControl::IndirectBranch
    ) && transfer.op0_kind() == OpKind::Memory
        && pushed == Memory::effective(transfer)
}

/// What has been seen of a probe.
#[derive(Default)]
struct Seen {
    /// The addresses that an unwinder may look up in it.
    places: SmallVec<[(u64, Borrowed); 10]>,
    /// Whether it has used the counters or a routine, which no code of the program can.
    is_probe: bool,
    /// Its one read of the program's memory.
    push: Option<Instruction>,
}

impl Walker<'_> {
    /// If a probe starts with `first`: checks it, and gives its end.
    #[inline]
    pub(super) fn pass_probe(&mut self, pair: &Pair, first: &Instruction) -> Checked<Option<u64>> {
        let Some(runtime) = self.files.runtime else {
            return Ok(None);
        };
        let may_start = stack_move(first) == Some(SKIP_RED_ZONE)
            || (first.is_ip_rel_memory_operand()
                && runtime.counters.contains(&first.memory_displacement64()));
        if !may_start || self.walk.suggested_origin(first.ip()).is_none() {
            return match uses_gs(first) && runtime.greatest_counter_base != 0 {
                true => Err(format!(
                    "the instruction at {:#x} uses gs, which the counters have taken",
                    first.ip()
                )),
                false => Ok(None),
            };
        }
        self.check_probe(pair, first)
    }

    /// `None` if it turns out to be the program's own code.
    #[inline(never)]
    fn check_probe(&mut self, pair: &Pair, first: &Instruction) -> Checked<Option<u64>> {
        let fault = |what: &str| format!("the probe at {:#x} {what}", first.ip());
        let wrong = |what: &str| fault(&format!("has a wrong {what}"));
        let live_flags = || Err(fault("changes flags that may be live"));
        // Most probes are this alone, which changes a counter and the status flags.
        if first.code() == Code::Inc_rm64
            && first.memory_base() == Register::RIP
            && (self.executor.as_ref()).is_some_and(|it| it.owns_operand(&self.at_entry, first))
        {
            if !self.liveness.are_flags_dead_by(&mut self.old, pair.old) {
                return live_flags();
            }
            let old = self.walk.unwind_address_for_added(pair)?;
            self.walk.check_same_state(old, first.ip(), wrong)?;
            return Ok(Some(first.next_ip()));
        }
        let (mut state, mut seen) = (self.at_entry.clone(), Seen::default());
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
        if !state.keeps_flags() && !self.liveness.are_flags_dead_by(&mut self.old, pair.old) {
            return live_flags();
        }
        let before = self.walk.state_for_added(pair)?;
        for (address, borrowed) in seen.places {
            let after = self.walk.new_unwinder.at(address)?;
            (self.walk.check_state(&before, &after, borrowed)).map_err(wrong)?;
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
            let borrowed = Borrowed {
                stack: 8 * state.stack.len() as u64,
                // It may change no other register.
                registers: (state.changed_registers().next())
                    .map_or(0, |_| dwarf_bit(Register::RAX)),
                link_depth: None,
            };
            seen.places.push((instruction.ip(), borrowed));
            if instruction.is_call_near() {
                seen.places.push((instruction.next_ip() - 1, borrowed));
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
        let (Some(runtime), Some(executor)) = (self.files.runtime, &mut self.executor) else {
            return Err("has no counters");
        };
        let depth = state.stack.len();
        if instruction.is_call_near() {
            let popped = runtime.routines.get(&instruction.near_branch_target());
            seen.is_probe |= popped.is_some();
            state.stack.clear();
            return (popped == Some(&depth) && depth >= RED_ZONE_WORDS)
                .then_some(())
                .ok_or("leaves the stack pointer changed");
        }
        match (stack_move(instruction), depth) {
            (Some(SKIP_RED_ZONE), 0) => state.stack.resize(RED_ZONE_WORDS, Value::Unknown),
            (Some(RED_ZONE), RED_ZONE_WORDS) => state.stack.clear(),
            _ => {
                let is_access = instruction.mnemonic() != Mnemonic::Lea
                    && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
                let is_own = is_access && executor.owns_operand(state, instruction);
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
                executor.step(state, instruction)?;
                if state.stack.len() != depth && state.stack.len().min(depth) < RED_ZONE_WORDS {
                    return Err("uses the red zone");
                }
                // An unwinder gives `rax` a new value, and would lose any other register.
                if state.changed_registers().any(|register| register != RAX) {
                    return Err("changes a register");
                }
            }
        }
        Ok(())
    }
}
