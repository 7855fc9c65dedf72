//! Runs AArch64 instructions on [abstract values](crate::verify::values). One that isn't listed here fails the proof,
//! and none that is changes the flags or a vector register.

use std::ops::Range;

use smallvec::SmallVec;

use super::decode::{Instruction, SP};
use crate::verify::values::{
    Stepped, Value, absorb, is_for_reading, is_harmless_advice, let_kernel_change,
};

// The system calls whose arguments matter.
const OPENAT: u64 = 56;
const READ: u64 = 63;
const FSTAT: u64 = 80;
const RT_SIGPROCMASK: u64 = 135;
const GETRLIMIT: u64 = 163;
const GETRUSAGE: u64 = 165;
const BRK: u64 = 214;
const MUNMAP: u64 = 215;
const MREMAP: u64 = 216;
const MMAP: u64 = 222;
const MPROTECT: u64 = 226;
const MADVISE: u64 = 233;
const PRLIMIT: u64 = 261;

pub const FOR_HUGE_PAGES: &[u64] = &[MMAP, MPROTECT, MUNMAP, MREMAP, MADVISE, GETRUSAGE];
/// The number is `close`.
pub const FOR_HUGE_HEAP: &[u64] = &[PRLIMIT, OPENAT, READ, 57, BRK, MMAP, MUNMAP, MADVISE];
pub const FOR_HOOKS: &[u64] = &[MMAP, MUNMAP];
/// Those that `docs/instrumenting.md` lists. The numbers are `flock`, `mkdirat`, `unlinkat`, `ftruncate`, `fallocate`,
/// `openat`, `close`, `lseek`, `write`, `pwrite64`, `sched_yield`, `getpid`, `getuid` and `geteuid`.
#[rustfmt::skip]
pub const FOR_COUNTERS: &[u64] = &[
    READ, FSTAT, RT_SIGPROCMASK, GETRLIMIT, MUNMAP, MMAP, MADVISE, 32, 34, 35, 46, 47, 56, 57, 62, 64, 68, 124, 172, 174, 175,
];

const MAP_FIXED: u64 = 0x10;
const STAT_SIZE: u64 = 128;
const SIGNAL_SET_SIZE: u64 = 8;
const RUSAGE_SIZE: u64 = 144;
const RLIMIT_SIZE: u64 = 16;

#[derive(Clone, PartialEq)]
pub struct State {
    values: [Value; SP],
    /// The words below the first stack pointer, from the highest.
    pub stack: SmallVec<[Value; 4]>,
}

impl State {
    pub fn at_entry() -> Self {
        Self {
            values: std::array::from_fn(Value::Entry),
            stack: SmallVec::new(),
        }
    }

    /// The set of the registers that don't hold what they did at the start.
    pub fn changed(&self) -> u32 {
        let changed = (0..SP).filter(|&number| self.values[number] != Value::Entry(number));
        changed.fold(0, |set, number| set | 1 << number)
    }

    /// How far below the first stack pointer a register's first value lies.
    pub fn depth_of(&self, register: usize) -> Option<u64> {
        let position = self
            .stack
            .iter()
            .position(|&it| it == Value::Entry(register))?;
        Some(8 + 8 * position as u64)
    }

    pub fn absorb(&mut self, other: &Self, widens: bool) -> Stepped {
        absorb(&mut self.values, &other.values, widens)?;
        absorb(&mut self.stack, &other.stack, widens)
    }

    /// In registers and on the stack.
    pub fn held(&mut self) -> impl Iterator<Item = &mut Value> {
        self.values.iter_mut().chain(&mut self.stack)
    }

    /// Register 31 is unknown here, whichever it means.
    pub fn get(&self, register: usize) -> Value {
        self.values.get(register).copied().unwrap_or(Value::Unknown)
    }

    pub fn set(&mut self, register: usize, value: Value) -> Stepped {
        *self
            .values
            .get_mut(register)
            .ok_or("changes the stack pointer")? = value;
        Ok(())
    }

    /// Runs an instruction that touches no memory but the stack, and passes control to the next.
    pub fn compute(&mut self, instruction: Instruction) -> Stepped {
        if let Some([low, high]) = instruction.pushed() {
            self.stack.extend([self.get(high), self.get(low)]);
            return Ok(());
        } else if let Some(pair) = instruction.popped() {
            for register in pair {
                let value = self.stack.pop().ok_or("pops what it did not push")?;
                self.values
                    .get_mut(register)
                    .into_iter()
                    .for_each(|it| *it = value);
            }
            return Ok(());
        }
        let [old, first, _, second] = instruction.registers().map(|it| self.get(it));
        let (shift, part) = (
            16 * instruction.field(22, 21),
            u64::from(instruction.field(20, 5)),
        );
        let (low, high) = (instruction.field(21, 16), instruction.field(15, 10));
        let if_mapped = if first == Value::Mapped {
            first
        } else {
            Value::Unknown
        };
        let value = match (instruction.field(31, 23), instruction.addend()) {
            (_, Some(0)) if instruction.from() == SP => self
                .stack
                .len()
                .checked_sub(1)
                .map_or(Value::Unknown, Value::Stack),
            (_, Some(0)) => first,
            (_, Some(addend)) => first.plus(Value::exactly(addend)),
            _ if let Some(page) = instruction.page() => Value::Address(page, page),
            // `movn`, `movz`, `movk` and `ubfx`.
            (0b100100101, _) => Value::exactly(!(part << shift)),
            (0b110100101, _) => Value::exactly(part << shift),
            (0b111100101, _) => (old.exact()).map_or(Value::Unknown, |it| {
                Value::exactly(it & !(0xffff << shift) | part << shift)
            }),
            (0b110100110, _) if low <= high => Value::Number(0, u64::MAX >> (63 - high + low)),
            _ => match instruction.field(31, 21) {
                // `add`; `sub` and `bic`; `orr`, `eor` and `madd`; `udiv`.
                0x458 => first.plus(second.times(1 << high)),
                0x658 | 0x451 => if_mapped,
                0x550 | 0x650 | 0x4d8 => Value::Unknown,
                0x4d6 if high == 2 => Value::Unknown,
                _ => return Err("does what the verifier can't follow"),
            },
        };
        self.set(instruction.to(), value)
    }

    /// Runs any instruction that passes control to the next. It may store only to `own`, or to its own mappings.
    pub fn step(
        &mut self,
        instruction: Instruction,
        own: &Range<u64>,
        system_calls: &[u64],
    ) -> Stepped {
        let base = self.get(instruction.from());
        let store = |offset: u64, size: u64| {
            let is_own = base.plus(Value::exactly(offset)).is_own(size, own);
            is_own
                .then_some(())
                .ok_or("may store to the program's memory")
        };
        match (instruction.field(31, 22), instruction.offset()) {
            _ if instruction.is_landing_mark() => Ok(()),
            _ if instruction.word == 0xd400_0001 => self.system_call(own, system_calls),
            // `ldr` and `ldrb`; `str` and `strb`.
            (0x3e5 | 0x0e5, _) => self.set(instruction.to(), Value::Unknown),
            (0x3e4, Some(offset)) => store(offset, 8),
            (0x0e4, Some(offset)) => store(offset, 1),
            // `ldxr` or `ldaxr`; `stxr`; `stlr`.
            _ if instruction.matches(0xffff_7c00, 0xc85f_7c00) => {
                self.set(instruction.to(), Value::Unknown)
            }
            _ if instruction.matches(0xffe0_fc00, 0xc800_7c00)
                && ![instruction.to(), instruction.from()].contains(&instruction.other()) =>
            {
                store(0, 8).and(self.set(instruction.other(), Value::Unknown))
            }
            _ if instruction.matches(0xffff_fc00, 0xc89f_fc00) => store(0, 8),
            _ => self.compute(instruction),
        }
    }

    fn system_call(&mut self, own: &Range<u64>, allowed: &[u64]) -> Stepped {
        let exact = |register| self.get(register).exact();
        let number = exact(8).filter(|number| allowed.contains(number));
        let number = number.ok_or("makes a system call that is not on its list")?;
        let written = match number {
            READ => Some((1, exact(2))),
            FSTAT => Some((1, Some(STAT_SIZE))),
            RT_SIGPROCMASK => Some((2, Some(SIGNAL_SET_SIZE))),
            GETRLIMIT => Some((1, Some(RLIMIT_SIZE))),
            GETRUSAGE => Some((1, Some(RUSAGE_SIZE))),
            PRLIMIT if exact(2) == Some(0) => Some((3, Some(RLIMIT_SIZE))),
            BRK if exact(0) == Some(0) => None,
            PRLIMIT | BRK => return Err("may change a limit or the heap's end"),
            OPENAT if allowed == FOR_HUGE_HEAP && !is_for_reading(self.get(2)) => {
                return Err("may change a file");
            }
            MADVISE if is_harmless_advice(self.get(2)) => None,
            MMAP if exact(3).is_some_and(|flags| flags & MAP_FIXED == 0) => None,
            MMAP | MPROTECT | MUNMAP | MREMAP | MADVISE => Some((0, exact(1))),
            _ => None,
        };
        if let Some((pointer, size)) = written {
            // The state of `--huge-heap` has types, which the kernel would not keep.
            let own = if allowed == FOR_COUNTERS {
                own
            } else {
                &(0..0)
            };
            let_kernel_change(self.get(pointer), size, own, &mut self.stack)?;
        }
        self.set(
            0,
            if number == MMAP {
                Value::Mapped
            } else {
                Value::Unknown
            },
        )
    }
}
