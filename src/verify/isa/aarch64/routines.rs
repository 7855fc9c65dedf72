//! Runs the routines that rbolt adds along every path, to prove that the program can't tell that they ran.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::decode::{Instruction, LINK, RET, SIZE, SP};
use super::far::Far;
use super::symbolic::{FOR_COUNTERS, FOR_HOOKS, FOR_HUGE_HEAP, FOR_HUGE_PAGES, State};
use crate::verify::Checked;
use crate::verify::frames::FrameIndex;
use crate::verify::huge_heap::{Hook, Means};
use crate::verify::image::Image;
use crate::verify::isa::Flow;
use crate::verify::routines::{Runtime, fault};
use crate::verify::rows::{Saved, plain_row};
use crate::verify::unwinder::Unwinder;
use crate::verify::values::{Stepped, Value, run_paths};

/// The registers that a routine may change without saying where it keeps them: `x15` to `x17`.
pub const SCRATCH: u32 = 0b111 << 15;

/// A PLT entry puts its slot's page in this register, and loads the next. `ldr x17, [x16]` and `blr x17` call as it does.
const SLOT: usize = 16;
const LOAD_SLOT: u32 = 0xf940_0211;
const CALL_LOADED: u32 = 0xd63f_0220;

/// A check pushes the link register and another, calls a routine that changes at most that one, and pops them.
pub fn past_check(new: &Image, runtime: &Runtime, start: u64) -> Option<u64> {
    let [push, call, pop] = [0, 1, 2].map(|step| Instruction::read(new, start + step * SIZE));
    let pair @ [saved, _] = push
        .pushed()
        .filter(|pair| pair[1] == LINK && call.is_call())?;
    let changed = runtime.routines.get(&call.far_target()?)?;
    (pop.popped() == Some(pair) && changed & !(1 << saved) == 0).then(|| pop.end())
}

fn is_exit(new: &Image, instruction: Instruction, code: &Range<u64>) -> bool {
    instruction.word == RET
        || Far::read_jump(new, instruction.address).is_some()
        || (!instruction.is_call()
            && instruction
                .far_target()
                .is_some_and(|it| !code.contains(&it)))
}

fn run(
    new: &Image,
    code: &Range<u64>,
    start: u64,
    (own, means): (&Range<u64>, &Means),
    system_calls: &[u64],
) -> Checked<BTreeMap<u64, State>> {
    run_paths(
        code,
        (start, State::at_entry()),
        State::absorb,
        |state, address| {
            let instruction = Instruction::read(new, address);
            match instruction.outline().flow {
                _ if is_exit(new, instruction, code) => Ok([None; 2]),
                Flow::Jump | Flow::Branch if instruction.ways()[1].is_some() => {
                    Ok(instruction.ways())
                }
                // Nothing can branch between the two, as a call alone is refused.
                _ if instruction.word == LOAD_SLOT
                    && Instruction::read(new, instruction.end()).word == CALL_LOADED =>
                {
                    call(state, address, means).map(|()| [Some(instruction.end() + SIZE), None])
                }
                _ => compute(state, instruction, (own, means), system_calls)
                    .map(|()| [Some(instruction.end()), None]),
            }
        },
    )
}

fn call(state: &mut State, site: u64, means: &Means) -> Stepped {
    let (slot, argument) = (state.get(SLOT), state.get(0));
    let result = means.call(site, slot, argument, state.held())?;
    ((1..=18).chain([LINK])).try_for_each(|register| state.set(register, Value::Unknown))?;
    state.set(0, result)
}

/// Follows what goes into the state of `--huge-heap`, and what comes out.
fn compute(
    state: &mut State,
    instruction: Instruction,
    (own, means): (&Range<u64>, &Means),
    system_calls: &[u64],
) -> Stepped {
    let offset = Value::exactly(instruction.offset().unwrap_or(0));
    let address = state.get(instruction.from()).plus(offset);
    let is_access = instruction.offset().is_some() || instruction.field(29, 24) == 0b001000;
    let (is_load, is_word) = (
        instruction.field(22, 22) == 1,
        instruction.field(31, 30) == 3,
    );
    if is_access && !is_load {
        let stored = match instruction.to() {
            _ if !is_word => Value::Unknown,
            SP => Value::exactly(0),
            register => state.get(register),
        };
        means.store(address, stored)?;
    }
    state.step(instruction, own, system_calls)?;
    match is_access && is_load && is_word {
        true => state.set(instruction.to(), means.load(address)),
        false => Ok(()),
    }
}

pub fn check_runtime(
    frames: &FrameIndex,
    code: Range<u64>,
    counters: Range<u64>,
) -> Checked<Runtime> {
    // Without unwind entries for the copies, nothing could get past a routine's caller.
    let (new, needs_rows) = (frames.image, frames.next_start(code.start).is_some());
    let (mut unwinder, mut routines) = (Unwinder::new(frames), FxHashMap::default());
    // Zeros lie between the routines.
    let is_zero =
        |address: u64| !code.contains(&address) || Instruction::read(new, address).word == 0;
    for start in code
        .clone()
        .step_by(SIZE as usize)
        .filter(|&it| !is_zero(it) && is_zero(it.wrapping_sub(SIZE)))
    {
        let mut changed = 0;
        for (address, state) in run(
            new,
            &code,
            start,
            (&counters, &Means::default()),
            FOR_COUNTERS,
        )? {
            if needs_rows {
                check_row(&mut unwinder, address, &state)?;
            }
            let instruction = Instruction::read(new, address);
            if is_exit(new, instruction, &code) {
                if instruction.word != RET {
                    return Err(fault(address, "doesn't return to its caller"));
                } else if !state.stack.is_empty() || state.changed() & !SCRATCH != 0 {
                    return Err(fault(
                        address,
                        "leaves with a register or the stack changed",
                    ));
                }
                changed |= state.changed();
            }
        }
        routines.insert(start, changed as usize);
    }
    Ok(Runtime {
        counters,
        greatest_counter_base: 0,
        routines,
    })
}

pub fn check_start_up(
    old: &Image,
    new: &Image,
    code: Range<u64>,
    next: u64,
    means: &Means,
) -> Checked {
    let system_calls = if means.is_for_heap() {
        FOR_HUGE_HEAP
    } else {
        FOR_HUGE_PAGES
    };
    let (start, mut arrives) = (Instruction::read(new, code.start), false);
    for (address, state) in run(new, &code, code.start, (&means.state, means), system_calls)? {
        let instruction = Instruction::read(new, address);
        if !is_exit(new, instruction, &code) {
            continue;
        }
        let far = Far::read_jump(new, address);
        far.iter().try_for_each(|jump| jump.check(old, new))?;
        if instruction.far_target().or(far.map(|it| it.target)) != Some(next) {
            return Err(fault(address, "doesn't lead to the old entry point"));
        } else if !state.stack.is_empty() || state.changed() != 0 {
            return Err(fault(
                address,
                "leaves with a register or the stack changed",
            ));
        }
        arrives = true;
    }
    match arrives && start.is_landing_mark() {
        true => Ok(()),
        false => Err(fault(
            code.start,
            "doesn't lead from a mark to the old entry point",
        )),
    }
}

/// The hook takes the place of the entry's `adrp`, and goes on at the load that follows it.
pub fn check_hook(
    old: &Image,
    new: &Image,
    code: Range<u64>,
    hook: &Hook,
    means: &Means,
) -> Checked {
    let [first, load] = [0, SIZE].map(|offset| Instruction::read(old, hook.place + offset));
    let is_entry = first.to() == SLOT && load.matches(0xffc0_03ff, LOAD_SLOT);
    let (page, offset) = (first.page().filter(|_| is_entry).zip(load.offset())).unwrap_or_default();
    let may_answer =
        (means.may_answer(page.wrapping_add(offset))).map_err(|what| fault(hook.start, what))?;
    for (address, state) in run(new, &code, hook.start, (&means.state, means), FOR_HOOKS)? {
        let instruction = Instruction::read(new, address);
        let answers = may_answer && instruction.word == RET && state.get(0) == Value::Mapped;
        let goes_on = instruction.far_target() == Some(load.address)
            && state.get(SLOT) == Value::Address(page, page);
        if !is_exit(new, instruction, &code) {
            continue;
        } else if !answers && !goes_on {
            return Err(fault(address, "doesn't go on as its PLT entry did"));
        } else if !state.stack.is_empty()
            || state.changed() & !(0b11 << SLOT | u32::from(answers)) != 0
        {
            return Err(fault(
                address,
                "leaves with a register or the stack changed",
            ));
        }
    }
    Ok(())
}

/// An unwinder must find every register that has changed.
fn check_row(unwinder: &mut Unwinder, address: u64, state: &State) -> Checked {
    let described = || (0..SP).filter(|number| SCRATCH >> number & 1 == 0);
    let saved = described().filter_map(|number| {
        Some(Saved {
            register: gimli::Register(number as u16),
            offset: -(state.depth_of(number)? as i64),
        })
    });
    let unwinding = unwinder.at(address)?;
    let is_right = unwinding.row
        == Some(plain_row(
            gimli::AArch64::SP,
            8 * state.stack.len() as i64,
            saved,
        ))
        && unwinding.personality.is_none()
        && described().all(|it| state.changed() >> it & 1 == 0 || state.depth_of(it).is_some());
    is_right
        .then_some(())
        .ok_or_else(|| fault(address, "has a wrong unwind row"))
}
