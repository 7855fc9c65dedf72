//! Now and then copies the counters twice, a short while apart. What ran between the two is a phase.
//!
//! The clock counts indirect calls and jumps, so a run that repeats gives the same phases. Threads may race here,
//! which can spoil a snapshot but no counter.

use crate::arch::aarch64::assembler::Value::{Address, Number, Sum};
use crate::arch::aarch64::assembler::{Assembler, Label};
use crate::arch::aarch64::make::{self, if_negative, if_set, if_zero};
use crate::ir::counter_file::snapshots::{
    DUE, KEPT, LANE_BITS, LANES, MADE, ROUND, SLOTS, Snapshots,
};

/// The clock ticks when one of its sites has gone to one target another two to this power times.
const TICK_BITS: u32 = 4;
/// Long enough for a large loop to come round a few times.
const PHASE_TICKS: u64 = 32;
/// After a phase comes a tick's pause for every so many counters, which keeps the copying to a few percent of a run.
const COUNTERS_PER_TICK: u64 = 24;
/// It also grows by the ticks so far, shifted by this, so that the kept phases span most of a run of any length.
const GROWTH_SHIFT: u32 = 3;
/// No other thread starts a snapshot for this long. After that one does, if a signal has cut this one short.
const RETRY_TICKS: i32 = 1 << 14;

const AREA: u8 = 15;
const WORK: u8 = 16;
const SPARE: u8 = 17;

/// `x16` is a transfer's new count. It changes that.
pub fn branch_at_tick(a: &mut Assembler, to: Label) {
    a.put(make::extract(WORK, WORK, 0, TICK_BITS));
    a.branch(if_zero(WORK), to);
}

/// Returns, having changed `x15` to `x17`. The counter file is mapped at `file`.
pub fn tick(a: &mut Assembler, snapshots: Snapshots, file: u64) {
    let [copy, scheduled, done] = a.labels();
    a.set(AREA, Address(file + snapshots.start()));
    a.put_all(make::increment(AREA, WORK, SPARE));
    a.access(make::LOAD, SPARE, AREA, DUE);
    a.compute(make::SUB, SPARE, WORK, SPARE);
    a.branch(if_negative(SPARE), done);
    a.set(SPARE, Sum(WORK, RETRY_TICKS));
    a.access(make::STORE, SPARE, AREA, DUE);

    let [offset, counters, words] = [0, 1, 2];
    a.put_all([make::push(0, 1), make::push(2, 3)]);
    a.access(make::LOAD, WORK, AREA, MADE);
    a.put(make::extract(WORK, WORK, 0, KEPT.ilog2()));
    a.set(SPARE, Number(snapshots.slot_size() as i64));
    a.compute(make::MULTIPLY, offset, WORK, SPARE);
    a.set(counters, Address(file + snapshots.counters));
    a.place(copy);
    // This changes no offset, but bounds it for the verifier.
    a.put(make::extract(offset, offset, 0, snapshots.offset_bits()));
    a.compute(make::ADD, words, AREA, offset);
    for word in 0..ROUND / LANES {
        a.access(make::LOAD, WORK, counters, 8 * LANES * word);
        for lane in 1..LANES {
            a.access(make::LOAD, SPARE, counters, 8 * (LANES * word + lane));
            let shift = LANE_BITS * lane as u32;
            a.put(make::with_shifted(make::ADD, WORK, WORK, SPARE, shift));
        }
        a.access(make::STORE, WORK, words, SLOTS + 8 * word);
    }
    a.set(offset, Sum(offset, (8 * ROUND / LANES) as i32));
    a.set(counters, Sum(counters, 8 * ROUND as i32));
    a.compute(make::SUB, SPARE, counters, AREA);
    a.branch(if_negative(SPARE), copy);

    let [ticks, pause] = [0, 1];
    a.access(make::LOAD, WORK, AREA, MADE);
    a.set(WORK, Sum(WORK, 1));
    a.access(make::STORE, WORK, AREA, MADE);
    a.access(make::LOAD, ticks, AREA, 0);
    a.set(pause, Number(PHASE_TICKS as i64));
    a.branch(if_set(WORK, 0), scheduled);
    a.set(pause, Number((snapshots.count / COUNTERS_PER_TICK) as i64));
    a.put(make::extract(WORK, ticks, GROWTH_SHIFT, 64 - GROWTH_SHIFT));
    a.compute(make::ADD, pause, pause, WORK);
    a.place(scheduled);
    a.compute(make::ADD, ticks, ticks, pause);
    a.access(make::STORE, ticks, AREA, DUE);
    a.put_all([make::pop(2, 3), make::pop(0, 1)]);
    a.place(done);
    a.put(make::RET);
}
