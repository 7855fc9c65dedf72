//! Works out the branches that a sampled thread was about to pass, from its registers and its process's memory.
//!
//! The thread is not stopped, so all memory but the top of the stack is read a moment late. Little of what decides
//! branches changes in that time.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use rbolt_profile::cpu::counts::Snapshot;

use super::memory::Memory;
use crate::x86::machine::{Machine, Step, number};

/// How many instructions are followed from one sample.
const STEP_LIMIT: usize = 300;
/// How long copies are kept. Code changes only with `exec`, `dlclose` and compilers in the process.
const CODE_AGE: Duration = Duration::from_millis(100);
const DATA_AGE: Duration = Duration::from_millis(2);
/// What lies this far below the stack pointer is the thread's stack, which has changed since.
const STACK_BELOW: u64 = 1 << 16;
/// Forecasts take at most half of the time, in bursts of at most this length, so that the buffers don't overflow.
const BURST: Duration = Duration::from_millis(4);

pub struct Forecaster {
    code: Memory,
    data: RefCell<Memory>,
    /// When as much rest will have followed as there has been work.
    rested: Instant,
    /// Whether a sampled process's code could be read.
    pub has_read: bool,
}

impl Forecaster {
    pub fn new() -> Self {
        Self {
            code: Memory::new(),
            data: RefCell::new(Memory::new()),
            rested: Instant::now(),
            has_read: false,
        }
    }

    /// The source and target of each call, indirect jump and conditional branch, in order. Nothing, when time is short.
    pub fn branches(&mut self, process: u32, snapshot: &Snapshot) -> Vec<(u64, u64)> {
        let start = Instant::now();
        if self.rested > start + BURST {
            return Vec::new();
        }
        self.code.expire(CODE_AGE);
        self.data.get_mut().expire(DATA_AGE);
        self.has_read |= !self.code.at(process, snapshot.address).is_empty();
        let branches = self.follow(process, snapshot);
        self.rested = self.rested.max(start) + 2 * start.elapsed().min(BURST);
        branches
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
        let mut machine =
            Machine::new(snapshot.address, snapshot.registers, snapshot.flags, memory);
        let (mut branches, mut callers) = (Vec::new(), Vec::new());
        for _ in 0..STEP_LIMIT {
            let from = machine.address;
            match machine.step(self.code.at(process, from)) {
                Step::Next | Step::Jump => {}
                Step::Choice => branches.push((from, machine.address)),
                Step::Call(Some(callee)) => {
                    branches.push((from, callee));
                    callers.push(machine.enter(callee));
                }
                Step::Call(None) => machine.skip_call(),
                Step::Return if machine.return_now().is_some() => drop(callers.pop()),
                Step::Return | Step::Stop => match callers.pop() {
                    Some(caller) => machine.abandon_call(caller),
                    None => break,
                },
            }
        }
        branches
    }
}
