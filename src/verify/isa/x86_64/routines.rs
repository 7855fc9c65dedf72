//! Runs the routines that rbolt adds along every path, to prove that the program can't tell that they ran.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::X86_64 as Dwarf;
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::abi::{DISPLACEMENT_SIZE, DWARF_REGISTERS, RED_ZONE, RED_ZONE_WORDS, REGISTER_COUNT};
use super::decode::Reader;
use super::fields::{CALL, target_after};
use super::symbolic::{Executor, RAX, State};
use super::system_calls;
use crate::verify::Checked;
use crate::verify::frames::FrameIndex;
use crate::verify::huge_heap::{Hook, Means};
use crate::verify::image::Image;
use crate::verify::routines::{Runtime, fault};
use crate::verify::rows::{Saved, plain_row};
use crate::verify::unwinder::Unwinder;
use crate::verify::values::{Stepped, Value, run_paths};

/// `lea -128(%rsp), %rsp` and the opcode of a call.
const SKIP_RED_ZONE_AND_CALL: &[u8] = &[0x48, 0x8d, 0x64, 0x24, -RED_ZONE as u8, CALL];

struct Runner<'a> {
    reader: Reader<'a>,
    executor: Executor,
    code: Range<u64>,
    system_calls: &'static [u64],
    means: &'a Means<'a>,
    /// For a hook, which starts below a return address: the slot to go on through, and whether it may return instead.
    hooked: Option<(u64, bool)>,
}

/// A check skips the red zone, and calls a routine that pops it.
pub fn past_check(new: &Image, runtime: &Runtime, start: u64) -> Option<u64> {
    let routine = target_after(SKIP_RED_ZONE_AND_CALL, new.code_from(start), start)?;
    let end = start + (SKIP_RED_ZONE_AND_CALL.len() + DISPLACEMENT_SIZE) as u64;
    (runtime.routines.get(&routine) == Some(&RED_ZONE_WORDS)).then_some(end)
}

pub fn check_runtime(
    frames: &FrameIndex,
    code: Range<u64>,
    counters: Range<u64>,
) -> Checked<Runtime> {
    // Without unwind entries for the copies, nothing could get past a routine's caller.
    let needs_rows = frames.next_start(code.start).is_some();
    let mut unwinder = Unwinder::new(frames);
    let mut runner = Runner {
        reader: Reader::of_code(frames.image),
        executor: Executor::new(counters.clone(), 0),
        code,
        system_calls: system_calls::FOR_COUNTERS,
        means: &Means::default(),
        hooked: None,
    };
    let (starts, mut routines) = (runner.routine_starts(), FxHashMap::default());
    // The first round finds the greatest counter base, and the second checks every store with it.
    for &start in starts.iter().chain(&starts) {
        let mut popped = None;
        for (&address, state) in &runner.run(start)? {
            let instruction = runner.reader.decode(address);
            if needs_rows {
                check_row(&mut unwinder, address, state)?;
            }
            if runner.is_exit(&instruction) {
                let size = Some(usize::from(instruction.immediate16()))
                    .filter(|size| instruction.code() == Code::Retnq_imm16 && size % 8 == 0);
                if size.is_none() || popped.is_some_and(|known| size != Some(known)) {
                    return Err(fault(address, "doesn't return to its caller"));
                }
                popped = size;
            }
        }
        routines.extend(popped.map(|size| (start, size / 8)));
    }
    Ok(Runtime {
        counters,
        greatest_counter_base: runner.executor.greatest_counter_base,
        routines,
    })
}

pub fn check_start_up(new: &Image, code: Range<u64>, old_entry: u64, means: &Means) -> Checked {
    let start = code.start;
    let mut runner = Runner {
        reader: Reader::of_code(new),
        executor: Executor::new(means.state.clone(), 0),
        code,
        system_calls: match means.is_for_heap() {
            true => system_calls::FOR_HUGE_HEAP,
            false => system_calls::FOR_HUGE_PAGES,
        },
        means,
        hooked: None,
    };
    let mut arrives = false;
    for address in runner.run(start)?.into_keys() {
        let instruction = runner.reader.decode(address);
        if runner.is_exit(&instruction) {
            if instruction.near_branch_target() != old_entry {
                return Err(fault(address, "doesn't lead to the old entry point"));
            }
            arrives = true;
        }
    }
    match arrives && runner.executor.greatest_counter_base == 0 {
        true => Ok(()),
        false => Err(fault(start, "doesn't lead to the old entry point")),
    }
}

pub fn check_hook(
    old: &Image,
    new: &Image,
    code: Range<u64>,
    hook: &Hook,
    means: &Means,
) -> Checked {
    let jump = Reader::of_code(old).decode(hook.place);
    let slot = slot_of(&jump, Code::Jmp_rm64).unwrap_or(0);
    let may_answer = (means.may_answer(slot)).map_err(|what| fault(hook.start, what))?;
    let mut runner = Runner {
        reader: Reader::of_code(new),
        executor: Executor::new(means.state.clone(), 0),
        code,
        system_calls: system_calls::FOR_HOOKS,
        means,
        hooked: Some((slot, may_answer)),
    };
    runner.run(hook.start)?;
    match runner.executor.greatest_counter_base {
        0 => Ok(()),
        _ => Err(fault(hook.start, "changes a segment's base")),
    }
}

/// The word of the file that an instruction with this `code` names.
fn slot_of(instruction: &Instruction, code: Code) -> Option<u64> {
    (instruction.code() == code
        && instruction.memory_base() == Register::RIP
        && !instruction.has_segment_prefix())
    .then(|| instruction.memory_displacement64())
}

/// An unwinder must find the return address, and every register that has changed.
fn check_row(unwinder: &mut Unwinder, address: u64, state: &State) -> Checked {
    let position = |number| {
        state
            .stack
            .iter()
            .position(|&it| it == Value::Entry(number))
    };
    // Below the CFA lie the return address, and then what the routine has pushed.
    let depth = |pushed: usize| 8 + 8 * pushed as i64;
    let saved = |register, pushed| Saved {
        register,
        offset: -depth(pushed),
    };
    let registers = (0..REGISTER_COUNT)
        .filter_map(|number| Some(saved(DWARF_REGISTERS[number], position(number)? + 1)))
        .chain([saved(Dwarf::RA, 0)]);
    let unwinding = unwinder.at(address)?;
    let is_right = unwinding.row
        == Some(plain_row(Dwarf::RSP, depth(state.stack.len()), registers))
        && unwinding.personality.is_none()
        && state.changed_registers().all(|it| position(it).is_some());
    match is_right {
        true => Ok(()),
        false => Err(fault(address, "has a wrong unwind row")),
    }
}

impl Runner<'_> {
    /// Traps lie between the routines.
    fn routine_starts(&mut self) -> Vec<u64> {
        let (mut starts, mut address, mut follows_trap) = (Vec::new(), self.code.start, true);
        while address < self.code.end {
            let instruction = self.reader.decode(address);
            let is_trap = instruction.code() == Code::Int3;
            starts.extend((follows_trap && !is_trap).then_some(address));
            (address, follows_trap) = (address + instruction.len().max(1) as u64, is_trap);
        }
        starts
    }

    fn is_exit(&self, instruction: &Instruction) -> bool {
        instruction.flow_control() == FlowControl::Return
            || (instruction.is_jmp_short_or_near()
                && !self.code.contains(&instruction.near_branch_target()))
    }

    /// Gives what holds before each instruction that `start` leads to. At every exit, all is as it was at the start.
    fn run(&mut self, start: u64) -> Checked<BTreeMap<u64, State>> {
        run_paths(
            &self.code.clone(),
            (start, State::at_entry()),
            State::absorb,
            |state, address| {
                let instruction = self.reader.decode(address);
                self.step(state, &instruction)
            },
        )
    }

    /// Gives where control goes on.
    fn step(&mut self, state: &mut State, instruction: &Instruction) -> Stepped<[Option<u64>; 2]> {
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        if let Some((slot, may_answer)) = self.hooked
            && (self.is_exit(instruction) || instruction.code() == Code::Jmp_rm64)
        {
            if may_answer
                && instruction.code() == Code::Retnq
                && state.get(Register::RAX) == Value::Mapped
            {
                state.set(Register::RAX, Value::Entry(RAX))?;
            } else if slot_of(instruction, Code::Jmp_rm64) != Some(slot) {
                return Err("doesn't go on as its PLT entry did");
            }
            return (state.is_restored().then_some([None; 2]))
                .ok_or("leaves with a register or the stack changed");
        }
        if self.is_exit(instruction) {
            return match state.is_restored() && state.keeps_flags() {
                true => Ok([None; 2]),
                false => Err("leaves with a register, the flags or the stack changed"),
            };
        }
        if instruction.is_jmp_short_or_near() {
            return Ok([Some(target), None]);
        }
        if instruction.is_jcc_short_or_near() || instruction.is_jcx_short() {
            return Ok([Some(target), Some(next)]);
        }
        match instruction.code() {
            Code::Syscall => system_calls::run(&self.executor, self.system_calls, state)?,
            Code::Call_rm64 | Code::Call_rel32_64 => self.call(state, instruction)?,
            _ => self.compute(state, instruction)?,
        }
        Ok([Some(next), None])
    }

    /// The slot that a call goes through. Only a PLT entry knows how to have one bound lazily.
    fn slot_called(&mut self, call: &Instruction) -> Option<u64> {
        if call.code() == Code::Call_rm64 {
            return slot_of(call, Code::Call_rm64).filter(|it| self.means.got.contains(it));
        }
        let mut next = self.reader.decode(call.near_branch_target());
        for skipped in [
            (Code::Endbr64, Register::None),
            (Code::Mov_r32_imm32, Register::R11D),
        ] {
            if (next.code(), next.op0_register()) == skipped {
                next = self.reader.decode(next.next_ip());
            }
        }
        slot_of(&next, Code::Jmp_rm64)
    }

    fn call(&mut self, state: &mut State, instruction: &Instruction) -> Stepped {
        let slot =
            (self.slot_called(instruction)).map_or(Value::Unknown, |it| Value::Address(it, it));
        let argument = state.get(Register::RDI);
        let result = (self.means).call(instruction.ip(), slot, argument, state.held())?;
        if state.stack.len() % 2 != usize::from(self.hooked.is_some()) {
            return Err("calls with a stack that is not aligned");
        }
        state.forget_caller_saved();
        state.set(Register::RAX, result)
    }

    /// Follows what goes into the state of `--huge-heap`, and what comes out.
    fn compute(&mut self, state: &mut State, instruction: &Instruction) -> Stepped {
        let (address, code) = (state.address(instruction), instruction.code());
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        if instruction.op0_kind() == OpKind::Memory && instruction.mnemonic() != Mnemonic::Cmp {
            let stored = match code {
                Code::Mov_rm64_r64 | Code::Xchg_rm64_r64 => state.get(second),
                _ => Value::Unknown,
            };
            self.means.store(address, stored)?;
        }
        self.executor.step(state, instruction)?;
        match code {
            _ if slot_of(instruction, code).is_none() => Ok(()),
            Code::Mov_r64_rm64 => state.set(first, self.means.load(address)),
            Code::Xchg_rm64_r64 => state.set(second, self.means.load(address)),
            _ => Ok(()),
        }
    }
}
