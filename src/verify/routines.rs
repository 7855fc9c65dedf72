//! Checks the routines that rbolt adds: an instrumented program's run-time code, and the start-up code of `--hugify`.

use std::collections::BTreeMap;
use std::ops::Range;

use goblin::elf::dynamic::DT_INIT;
use iced_x86::{Code, FlowControl, Instruction, Register};
use rustc_hash::FxHashMap;

use super::Checked;
use super::frames::{FrameIndex, row_of_routine};
use super::image::Image;
use super::instruction::Side;
use super::machine::{Machine, RED_ZONE, State, Stepped, Value};
use crate::elf::{COUNTER_SECTION, HUGE_PAGE_SECTION, RUNTIME_SECTION};

/// `mmap`, `mprotect`, `munmap`, `mremap` and `madvise`.
const CALLS_FOR_HUGE_PAGES: &[u64] = &[9, 10, 11, 25, 28];
/// Those that `docs/profiles.md` lists.
const CALLS_FOR_COUNTERS: &[u64] = &[
    0, 1, 2, 3, 5, 8, 9, 11, 14, 18, 24, 28, 39, 73, 77, 83, 87, 97, 102, 107, 257, 285,
];
const MAP_FIXED: u64 = 0x10;
/// A value that still changes at an instruction's this many visits counts as unknown, so that loops end.
const VISIT_LIMIT: u32 = 32;

/// What probes may rely on.
pub struct Runtime {
    pub counters: Range<u64>,
    pub segment_base: u64,
    /// For each routine, how many of its caller's words it pops. It keeps every register and flag.
    pub routines: FxHashMap<u64, usize>,
}

impl Runtime {
    /// If the code at `start` skips the red zone and calls a routine that pops it: what follows that.
    pub fn past_check(&self, new: &Image, start: u64) -> Option<u64> {
        let routine = target_after(new, start, &[0x48, 0x8d, 0x64, 0x24, 0x80, 0xe8])?;
        (self.routines.get(&routine) == Some(&RED_ZONE)).then_some(start + 10)
    }

    pub fn machine(&self) -> Machine {
        Machine::new(self.counters.clone(), self.segment_base)
    }
}

struct Runner<'a> {
    side: Side<'a>,
    machine: Machine,
    code: Range<u64>,
    system_calls: &'static [u64],
}

/// If the code at `start` is `bytes` and a displacement: where that leads.
fn target_after(new: &Image, start: u64, bytes: &[u8]) -> Option<u64> {
    let field = (new.is_code(start) && new.from(start).starts_with(bytes))
        .then(|| start + bytes.len() as u64)?;
    Some((field + 4).wrapping_add_signed(new.i32_at(field)?))
}

fn addresses(image: &Image, name: &str) -> Option<Range<u64>> {
    let section = image.section(name)?;
    Some(section.sh_addr..section.sh_addr + section.sh_size)
}

/// The zero-filled memory of an instrumented file, which must be its last segment.
pub fn counters(new: &Image) -> Option<Range<u64>> {
    let (counters, load) = (addresses(new, COUNTER_SECTION)?, new.loads.last()?);
    (counters == (load.p_vaddr..load.p_vaddr + load.p_memsz)).then_some(counters)
}

/// `None` if the file is not instrumented.
pub fn check_runtime<'a>(
    old: &Image,
    new: &'a Image<'a>,
    frames: &'a FrameIndex<'a>,
) -> Checked<Option<Runtime>> {
    let Some(code) = addresses(new, RUNTIME_SECTION) else {
        return Ok(None);
    };
    let old_end = old
        .loads
        .iter()
        .map(|load| load.p_vaddr + load.p_memsz)
        .max();
    let counters = counters(new)
        .filter(|counters| old_end <= Some(counters.start))
        .ok_or("the counters have no segment of their own")?;
    let mut runner = Runner::new(
        new,
        frames,
        code.clone(),
        counters.clone(),
        CALLS_FOR_COUNTERS,
    );
    // Without unwind entries for the copies, nothing could get past a routine's caller.
    let needs_rows = frames.next_start(code.start).is_some();
    let (mut starts, mut address, mut follows_trap) = (Vec::new(), code.start, true);
    while address < code.end {
        let instruction = runner.side.decode(address);
        let is_trap = instruction.code() == Code::Int3;
        starts.extend((follows_trap && !is_trap).then_some(address));
        (address, follows_trap) = (address + instruction.len().max(1) as u64, is_trap);
    }
    let mut routines = FxHashMap::default();
    // The first round finds the greatest base of `gs`, and the second checks every store with it.
    for &start in starts.iter().chain(&starts) {
        let states = runner.run(start)?;
        let mut popped = None;
        for (&address, state) in &states {
            let instruction = runner.side.decode(address);
            if needs_rows {
                runner.check_row(address, state)?;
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
    Ok(Some(Runtime {
        counters,
        segment_base: runner.machine.segment_base,
        routines,
    }))
}

/// Checks that the output starts as the input does, perhaps after the start-up code of `--hugify`.
pub fn check_entry<'a>(old: &Image, new: &'a Image<'a>, frames: &'a FrameIndex<'a>) -> Checked {
    let (entry, start) = (old.header.e_entry, new.header.e_entry);
    if start == entry {
        return Ok(());
    }
    let code = addresses(new, HUGE_PAGE_SECTION).filter(|code| code.start == start);
    let code = code.ok_or("the entry point changed")?;
    let mut runner = Runner::new(new, frames, code, 0..0, CALLS_FOR_HUGE_PAGES);
    let (mut arrives, states) = (false, runner.run(start)?);
    for &address in states.keys() {
        let instruction = runner.side.decode(address);
        if runner.is_exit(&instruction) {
            if instruction.near_branch_target() != entry {
                return Err(fault(address, "doesn't lead to the old entry point"));
            }
            arrives = true;
        }
    }
    match arrives && runner.machine.segment_base == 0 {
        true => Ok(()),
        false => Err(fault(start, "doesn't lead to the old entry point")),
    }
}

/// Checks that the loader runs the same initializer, perhaps after an `endbr64` and a check.
pub fn check_initializer(old: &Image, new: &Image, runtime: Option<&Runtime>) -> Checked {
    let leads_to = |start: u64| {
        new.from(start).strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa])?;
        target_after(new, runtime?.past_check(new, start + 4)?, &[0xe9])
    };
    let mut tags = old.dynamic().into_iter().zip(new.dynamic());
    match tags
        .all(|((tag, old), (_, new))| tag != DT_INIT || old == new || leads_to(new) == Some(old))
    {
        true => Ok(()),
        false => Err("the dynamic tag DT_INIT doesn't lead to the old initializer".to_owned()),
    }
}

fn fault(address: u64, what: &str) -> String {
    format!("the run-time code at {address:#x} {what}")
}

impl<'a> Runner<'a> {
    fn new(
        new: &'a Image<'a>,
        frames: &'a FrameIndex<'a>,
        code: Range<u64>,
        own: Range<u64>,
        system_calls: &'static [u64],
    ) -> Self {
        Self {
            side: Side::new(new, frames),
            machine: Machine::new(own, 0),
            code,
            system_calls,
        }
    }

    fn is_exit(&self, instruction: &Instruction) -> bool {
        instruction.flow_control() == FlowControl::Return
            || (instruction.is_jmp_short_or_near()
                && !self.code.contains(&instruction.near_branch_target()))
    }

    /// Gives what holds before each instruction that `start` leads to. At every exit, all is as it was at the start.
    fn run(&mut self, start: u64) -> Checked<BTreeMap<u64, State>> {
        let mut states: BTreeMap<u64, State> = BTreeMap::new();
        let mut visits = FxHashMap::<u64, u32>::default();
        // The lowest address goes first, so that most instructions are run once.
        let mut pending = BTreeMap::from([(start, vec![State::at_entry()])]);
        while let Some((address, arrivals)) = pending.pop_first() {
            let known = states.get(&address).cloned();
            let mut state = known.clone().unwrap_or_else(|| arrivals[0].clone());
            let visits = visits.entry(address).or_default();
            *visits += 1;
            for other in &arrivals {
                (state.absorb(other, *visits > VISIT_LIMIT))
                    .map_err(|what| fault(address, what))?;
            }
            if known.as_ref() == Some(&state) {
                continue;
            }
            states.insert(address, state.clone());
            let instruction = self.side.decode(address);
            let ways =
                (self.step(&mut state, &instruction)).map_err(|what| fault(address, what))?;
            for next in ways.into_iter().flatten() {
                if !self.code.contains(&next) {
                    return Err(fault(address, "leads out of its section"));
                }
                pending.entry(next).or_default().push(state.clone());
            }
        }
        Ok(states)
    }

    /// Gives where control goes on.
    fn step(&mut self, state: &mut State, instruction: &Instruction) -> Stepped<[Option<u64>; 2]> {
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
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
            Code::Syscall => self.system_call(state)?,
            _ => self.machine.step(state, instruction)?,
        }
        Ok([Some(next), None])
    }

    /// The kernel may write, map and unmap only the code's own memory.
    fn system_call(&self, state: &mut State) -> Stepped {
        use Register::{R10, R11, RAX, RCX, RDI, RDX, RSI};
        let exact = |register| match state.get(register) {
            Value::Number(least, most) if least == most => Some(least),
            _ => None,
        };
        let number = exact(RAX).filter(|number| self.system_calls.contains(number));
        let number = number.ok_or("makes a system call that is not on its list")?;
        let replaces = exact(R10).is_none_or(|flags| flags & MAP_FIXED != 0);
        let written = match number {
            // read, fstat, rt_sigprocmask and getrlimit
            0 => Some((RSI, exact(RDX))),
            5 => Some((RSI, Some(144))),
            14 => Some((RDX, Some(8))),
            97 => Some((RSI, Some(16))),
            9 if !replaces => None,
            9..=11 | 25 | 28 => Some((RDI, exact(RSI))),
            _ => None,
        };
        match written.map(|(pointer, size)| (state.get(pointer), size)) {
            None | Some((Value::Mapped, _)) => {}
            Some((Value::Stack(last), Some(size @ ..=16)))
                if size.div_ceil(8) as usize <= last + 1 && last < state.stack.len() =>
            {
                state.stack[last + 1 - size.div_ceil(8) as usize..=last].fill(Value::Unknown)
            }
            Some((address, Some(size))) if self.machine.owns(address, size) => {}
            _ => return Err("may have the kernel change the program's memory"),
        }
        state.set(RCX, Value::Unknown)?;
        state.set(R11, Value::Unknown)?;
        state.set(
            RAX,
            if number == 9 {
                Value::Mapped
            } else {
                Value::Unknown
            },
        )
    }

    /// An unwinder must find the return address, and every register that has changed.
    fn check_row(&mut self, address: u64, state: &State) -> Checked {
        let place = |register| {
            state
                .stack
                .iter()
                .position(|&word| word == Value::Entry(register))
        };
        let saved = (0..16).filter_map(|register| Some((register, place(register)?)));
        let unwinding = self.side.unwinding(address)?;
        if unwinding.row == Some(row_of_routine(state.stack.len(), saved))
            && unwinding.personality.is_none()
            && state
                .changed_registers()
                .all(|register| place(register).is_some())
        {
            return Ok(());
        }
        Err(fault(address, "has a wrong unwind row"))
    }
}
