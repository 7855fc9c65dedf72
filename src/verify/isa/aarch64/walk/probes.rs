//! Passes over the probes of an instrumented file, each of which must leave no trace but in the counters.
//!
//! A probe pushes what it needs, adds to a counter or calls a routine, and pops. Other added code may start that way too.
//! So whatever may be a probe is run on abstract values, and counts as one only if it comes to the counters or a routine.

use smallvec::SmallVec;

use super::Walker;
use crate::verify::Checked;
use crate::verify::isa::aarch64::decode::{Instruction, LINK, SIZE};
use crate::verify::isa::aarch64::liveness::{are_dead, holds_reservation};
use crate::verify::isa::aarch64::routines::SCRATCH;
use crate::verify::isa::aarch64::symbolic::State;
use crate::verify::rows::Borrowed;
use crate::verify::values::Value;
use crate::verify::walk::Pair;

/// More than any probe has.
const LENGTH_LIMIT: usize = 16;
/// `x0` to `x17`, and the link register. A landing pad gets the others from the unwinder.
const CHANGEABLE: u32 = 0x4003_ffff;

impl Walker<'_> {
    /// If a probe starts with `first`: checks it, and gives its end.
    pub(super) fn pass_probe(&mut self, pair: &Pair, first: Instruction) -> Checked<Option<u64>> {
        let may_start = first.pushed().is_some() || first.page().is_some();
        let Some(runtime) = self
            .files
            .runtime
            .filter(|_| may_start && self.walk.suggested_origin(first.address).is_some())
        else {
            return Ok(None);
        };
        let fault = |what: &str| format!("the probe at {:#x} {what}", first.address);
        let (mut state, mut address, mut is_probe) = (State::at_entry(), first.address, false);
        let mut places = SmallVec::<[(u64, Borrowed); LENGTH_LIMIT]>::new();
        while !(is_probe && state.stack.is_empty()) {
            let instruction = self.new_at(address);
            let routine = (instruction.far_target().filter(|_| instruction.is_call()))
                .and_then(|it| runtime.routines.get(&it));
            let addition = self
                .addition(instruction)
                .filter(|_| state.get(instruction.from()).is_own(8, &runtime.counters));
            let (length, changed, unknown) = match (routine, addition) {
                (Some(&changed), _) => (1, changed as u32 | 1 << LINK, SCRATCH),
                (_, Some(changed)) => (4, changed, 0),
                _ => (1, 0, 0),
            };
            let borrowed = Borrowed {
                stack: 8 * state.stack.len() as u64,
                registers: state.changed() | changed | unknown,
                link_depth: state.depth_of(LINK),
            };
            places.extend((0..length).map(|step| (address + step * SIZE, borrowed)));
            let stepped = match changed {
                0 if places.len() > LENGTH_LIMIT
                    || (state.stack.is_empty() && places.len() > 2) =>
                {
                    Err("doesn't end")
                }
                0 => state.compute(instruction),
                _ => (0..=LINK)
                    .filter(|it| changed >> it & 1 != 0)
                    .try_for_each(|it| state.set(it, Value::Unknown)),
            };
            is_probe |= changed != 0;
            match stepped {
                Ok(()) => address += length * SIZE,
                Err(what) if is_probe => return Err(fault(what)),
                Err(_) => return Ok(None),
            }
        }
        let old = self.files.old;
        if places.iter().any(|(_, it)| it.registers & !CHANGEABLE != 0)
            || state.changed() & !CHANGEABLE != 0
            || !are_dead(old, state.changed(), pair.old)
        {
            return Err(fault("changes a register"));
        } else if holds_reservation(old, pair.old) {
            return Err(fault("lies between an exclusive load and its store"));
        }
        let before = self.walk.state_for_added(pair)?;
        for (address, borrowed) in places {
            self.check_added(&before, address, borrowed)?;
        }
        Ok(Some(address))
    }

    /// If `load` starts `ldxr; add #1; stxr; cbnz`, which adds one at its address: the set of the registers that it changes.
    fn addition(&self, load: Instruction) -> Option<u32> {
        load.matches(0xffff_fc00, 0xc85f_7c00).then_some(())?;
        let [sum, store, branch] = [1, 2, 3].map(|step| self.new_at(load.address + step * SIZE));
        let (value, base, status) = (load.to(), load.from(), store.other());
        let again = branch.branch()?;
        let is_addition = sum.addend() == Some(1)
            && [sum.to(), sum.from(), store.to(), store.from()] == [value, value, value, base]
            && store.matches(0xffe0_fc00, 0xc800_7c00)
            && (again.test, again.target) == (0xb500_0000 | status as u32, load.address);
        (is_addition
            && value != base
            && status != base
            && status != value
            && value.max(status) <= LINK)
            .then_some(1 << value | 1 << status)
    }
}
