//! The code that an instrumented program carries to keep its counts. It uses raw system calls and no libc, as it may
//! run before any is ready. It keeps the flags, and every register that its callers don't save.
//!
//! It makes system calls only when it first runs, as the program may later forbid them to itself.

mod counter_file;
mod entry_check;
mod huge_heap;
mod huge_pages;
mod named_file;
mod snapshots;
mod transfers;

use rustc_hash::FxHashMap;

use self::entry_check::entry_check;
use self::transfers::record;
use super::abi::{BORROWED, SP, ZERO};
use super::assembler::Assembler;
use super::word::{SIZE, words};
use crate::arch::{Runtime, RuntimeLayout};
use crate::ir::Flow;
use crate::unwind::Rows;

const RECORD_WITH_CLOCK: u64 = 0xd00;
pub const LAYOUT: RuntimeLayout = RuntimeLayout {
    check: 0,
    record: 0xc00,
    record_with_clock: Some(RECORD_WITH_CLOCK),
    count: 0,
    code_size: 0x1000,
    initializer_size: 0x40,
    frame_program_size: 0x180,
    state_size: STATE_SIZE,
};

/// Zero-filled data: a page of the largest size that `fork` wipes, and one that it doesn't. The counters follow.
const WIPED_SIZE: u64 = 0x1_0000;
const STATE_SIZE: u64 = 2 * WIPED_SIZE;
/// Its words. The first two say that the counter file is mapped, for each process or for it and its children.
const STARTED_IN_PROCESS: u64 = 0;
const STARTED: u64 = WIPED_SIZE;
const LOCK: u64 = 8;
const HAS_WARNED: u64 = WIPED_SIZE + 8;

pub fn assemble(runtime: &Runtime) -> Option<Vec<u8>> {
    let routine = |offset: u64, end: u64, write: &dyn Fn(&mut Assembler)| {
        let mut assembler = Assembler::new(runtime.address + offset);
        write(&mut assembler);
        let mut code = assembler.finish()?;
        assert!(
            (code.len() as u64) < end - offset,
            "a routine outgrew its room"
        );
        code.resize((end - offset) as usize, 0);
        Some(code)
    };
    let (plain, clocked) = (LAYOUT.record, RECORD_WITH_CLOCK);
    let routines = [
        routine(LAYOUT.check, plain, &|a| entry_check(a, runtime))?,
        routine(plain, clocked, &|a| record(a, runtime, None))?,
        routine(clocked, LAYOUT.code_size, &|a| {
            record(a, runtime, runtime.snapshots)
        })?,
    ];
    Some(routines.concat())
}

/// The routines move the stack pointer only by pushing and popping pairs, and save a register the first time that they
/// push it. Their callers' rows need no borrowed one. What follows a jump or a return is a new routine, unless an earlier branch leads there.
pub fn frame_program(code: &[u8], mut rows: Rows) -> Vec<u8> {
    let (mut pushed, mut at_targets, mut starts) = (Vec::new(), FxHashMap::default(), Vec::new());
    for (offset, word) in (0..).step_by(SIZE as usize).zip(words(code)) {
        pushed = at_targets.remove(&offset).unwrap_or(pushed);
        starts.push((offset as u32, rows.with_pushed(&pushed)));
        let flow = word.flow(offset);
        if let Flow::Jump(target) | Flow::Branch(_, target) = flow {
            at_targets.insert(target, pushed.clone());
        }
        match word
            .access()
            .filter(|it| it.base == SP && it.writeback.is_some())
        {
            Some(push) if push.is_store => {
                for register in [push.second, Some(push.first)] {
                    pushed.push(register.filter(|&it| {
                        it != ZERO && !BORROWED.contains(&it) && !pushed.contains(&register)
                    }));
                }
            }
            Some(_) => pushed.truncate(pushed.len() - 2),
            None if matches!(flow, Flow::Jump(_) | Flow::Return) => pushed.clear(),
            None => {}
        }
    }
    LAYOUT.frame_program(&rows, &starts)
}
