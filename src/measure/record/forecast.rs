//! Works out the branches that a sampled thread was about to pass, from its registers and its process's memory.
//!
//! The thread is not stopped, so all memory but the top of the stack is read a moment late. Little of what decides
//! branches changes in that time.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use rbolt_profile::cpu::counts::Snapshot;

use super::memory::Memory;
use crate::arch::{self, Step};
use crate::base::bytes::number;
use crate::counts::FEW_SAMPLES;

/// How many instructions are followed from one sample.
const STEP_LIMIT: usize = 300;
/// How long copies are kept. Code changes only with `exec`, `dlclose` and compilers in the process.
const CODE_AGE: Duration = Duration::from_millis(100);
const DATA_AGE: Duration = Duration::from_millis(2);
/// What lies this far below the stack pointer is the thread's stack, which has changed since.
const STACK_BELOW: u64 = 1 << 16;
/// Forecasts take at most half of the time, in bursts of at most this length, so that the buffers don't overflow.
const BURST: Duration = Duration::from_millis(4);
/// A command with fewer samples ended too soon for anything to be wrong.
const FEWEST_TO_WARN: u64 = 1000;

pub struct Forecaster {
    code: Memory,
    data: RefCell<Memory>,
    /// When as much rest will have followed as there has been work.
    rested: Instant,
    /// Samples that got a forecast, that came when there was no time, and whose process could not be read.
    made: u64,
    skipped: u64,
    unreadable: u64,
}

impl Forecaster {
    pub fn new() -> Self {
        Self {
            code: Memory::new(),
            data: RefCell::new(Memory::new()),
            rested: Instant::now(),
            made: 0,
            skipped: 0,
            unreadable: 0,
        }
    }

    /// The source and target of each call, indirect jump and conditional branch, in order. There are none when time
    /// is short, or the recorder `is_behind`.
    pub fn branches(
        &mut self,
        process: u32,
        snapshot: &Snapshot,
        is_behind: bool,
    ) -> Vec<(u64, u64)> {
        let start = Instant::now();
        if is_behind || self.rested > start + BURST {
            self.skipped += 1;
            return Vec::new();
        }
        self.code.expire(CODE_AGE);
        self.data.get_mut().expire(DATA_AGE);
        match self.code.at(process, snapshot.address) {
            [] => self.unreadable += 1,
            _ => self.made += 1,
        }
        let branches = self.follow(process, snapshot);
        self.rested = self.rested.max(start) + 2 * start.elapsed().min(BURST);
        branches
    }

    /// If few samples got a forecast, and those are too few to go by.
    pub fn warning(&self) -> Option<String> {
        let all = self.made + self.skipped + self.unreadable;
        let cause = match self.unreadable > self.made {
            true => {
                "the memory of their processes could not be read. Those may be short-lived or not dumpable, \
                 or kernel.yama.ptrace_scope or a seccomp filter forbids it"
            }
            false => "the rest came too fast. Lower -F and record for longer",
        };
        (all >= FEWEST_TO_WARN && self.made < (all / 4).min(FEW_SAMPLES)).then(|| {
            format!(
                "only {} of {all} samples have a forecast of their branches: {cause}",
                self.made
            )
        })
    }

    fn follow(&mut self, process: u32, snapshot: &Snapshot) -> Vec<(u64, u64)> {
        let memory = |address: u64, size| {
            let depth = address.wrapping_sub(snapshot.stack_pointer());
            match (snapshot.stack.get(depth as usize..)).and_then(|rest| rest.get(..size)) {
                Some(bytes) => Some(number(bytes)),
                None if depth.wrapping_neg() < STACK_BELOW => None,
                None => (self.data.borrow_mut().at(process, address).get(..size)).map(number),
            }
        };
        let Some(mut machine) = arch::host().and_then(|arch| arch.emulator(snapshot, &memory))
        else {
            return Vec::new();
        };
        let mut branches = Vec::new();
        for _ in 0..STEP_LIMIT {
            let from = machine.address();
            match machine.step(self.code.at(process, from)) {
                Step::Next | Step::Jump => {}
                Step::Choice => branches.push((from, machine.address())),
                Step::Call(Some(callee)) => {
                    branches.push((from, callee));
                    machine.enter(callee);
                }
                Step::Call(None) => machine.skip_call(),
                Step::Return if machine.return_now().is_some() => {}
                Step::Return | Step::Stop if machine.abandon_call().is_some() => {}
                Step::Return | Step::Stop => break,
            }
        }
        branches
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// `cmp byte [rdi], 0; je +1; int3; int3`
    static CODE: [u8; 7] = [0x80, 0x3f, 0, 0x74, 1, 0xcc, 0xcc];

    fn snapshot(flag: &'static u8) -> Snapshot {
        let mut registers = [0; 16];
        registers[7] = std::ptr::from_ref(flag) as u64;
        Snapshot {
            at: 0,
            address: CODE.as_ptr() as u64,
            registers,
            flags: 0,
            stack: Box::default(),
        }
    }

    #[test]
    fn the_memory_of_the_process_decides_a_branch() {
        let start = CODE.as_ptr() as u64;
        for (flag, target) in [(&0, 6), (&1, 5)] {
            let branches = Forecaster::new().branches(std::process::id(), &snapshot(flag), false);
            assert_eq!(branches, [(start + 3, start + target)]);
        }
    }

    #[test]
    fn a_lack_of_forecasts_is_told_with_its_cause() {
        let no_process = i32::MAX as u32;
        for (process, is_behind, cause) in [
            (no_process, false, "could not be read"),
            (std::process::id(), true, "too fast"),
        ] {
            let mut forecaster = Forecaster::new();
            for _ in 0..FEWEST_TO_WARN {
                assert_eq!(forecaster.warning(), None);
                assert_eq!(forecaster.branches(process, &snapshot(&0), is_behind), []);
            }
            let warning = forecaster.warning().unwrap();
            assert!(
                warning.contains("only 0 of 1000") && warning.contains(cause),
                "{warning}"
            );
        }
    }
}
