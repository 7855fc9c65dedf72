//! Counts indirect calls and jumps by site and target, in a hash table with linear probing in the counter file.

use super::{STATE_SIZE, snapshots};
use crate::arch::Runtime;
use crate::arch::aarch64::abi::ZERO;
use crate::arch::aarch64::assembler::Assembler;
use crate::arch::aarch64::assembler::Value::{Address, Number, Sum};
use crate::arch::aarch64::make::{self, if_negative, if_zero};
use crate::arch::aarch64::word::PAGE_SIZE;
use crate::ir::Field;
use crate::ir::counter_file::snapshots::Snapshots;
use crate::ir::counter_file::{LOST, SLOT_SIZE, SPILL, TABLE};

/// The golden ratio's fraction, which spreads nearby keys.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// The registers. The second starts as the target, and the third as the site in its upper half.
const PLACE: u8 = 15;
const WORK: u8 = 16;
const KEY: u8 = 17;

/// Given a `layout` of snapshots, it also keeps their clock.
pub fn record(a: &mut Assembler, runtime: &Runtime, layout: Option<Snapshots>) {
    let [
        hashed,
        add,
        outside,
        missed,
        search,
        tried,
        taken,
        settled,
        tick,
    ] = a.labels();
    let (counters, size) = (
        runtime.state + STATE_SIZE,
        runtime.image.end - runtime.image.start,
    );
    let set_address = |a: &mut Assembler, to, address: u64| match address % PAGE_SIZE {
        0 => a.put_snippet(make::starting_with(Field::Page, &[make::page(to)]), address),
        _ => a.set(to, Address(address)),
    };
    // This only tells that the target is near the image, and a miss then looks closer.
    let bits = size.next_power_of_two().ilog2();
    set_address(a, PLACE, runtime.image.start);
    a.compute(make::SUB, WORK, WORK, PLACE);
    a.put(make::extract(PLACE, WORK, bits, 64 - bits));
    a.branch(if_zero(PLACE).inverse(), outside);
    a.compute(make::OR, KEY, KEY, WORK);
    // The square's upper half holds the product of site and target, and needs no constant.
    a.compute(make::MULTIPLY, WORK, KEY, KEY);
    a.place(hashed);
    a.put(make::extract(
        WORK,
        WORK,
        64 - runtime.table_bits,
        runtime.table_bits,
    ));
    set_address(a, PLACE, counters);
    a.put(make::with_shifted(
        make::ADD,
        PLACE,
        PLACE,
        WORK,
        SLOT_SIZE.ilog2(),
    ));
    a.access(make::LOAD, WORK, PLACE, TABLE);
    a.compute(make::XOR, WORK, WORK, KEY);
    a.branch(if_zero(WORK).inverse(), missed);
    a.set(PLACE, Sum(PLACE, TABLE as i32 + 8));
    a.place(add);
    a.put_all(make::increment(PLACE, WORK, KEY));
    if layout.is_some() {
        snapshots::branch_at_tick(a, tick);
    }
    a.put(make::RET);

    a.place(outside);
    a.put(make::extract(PLACE, KEY, 32, 32));
    a.put(make::with_shifted(make::OR, KEY, ZERO, PLACE, 32));
    a.set(WORK, Number(MULTIPLIER as i64));
    a.compute(make::MULTIPLY, WORK, WORK, PLACE);
    a.jump(hashed);

    // `x0` is how far the search has gone, and comes back to 0 when it has tried every slot. `x1` is the slot.
    a.place(missed);
    a.put(make::push(0, 1));
    a.put(make::extract(WORK, KEY, 0, 32));
    a.set(0, Number(size as i64));
    a.compute(make::SUB, WORK, WORK, 0);
    a.set(0, Number(0));
    a.branch(if_negative(WORK), search);
    a.put(make::pop(0, 1));
    a.jump(outside);
    a.place(search);
    a.compute(make::ADD, 1, PLACE, 0);
    a.set(1, Sum(1, TABLE as i32));
    a.place(tried);
    a.access(make::LOAD_EXCLUSIVE, WORK, 1, 0);
    a.branch(if_zero(WORK).inverse(), taken);
    a.put(make::store_exclusive(WORK, KEY, 1));
    a.branch(if_zero(WORK), settled);
    a.jump(tried);
    a.place(taken);
    a.compute(make::XOR, WORK, WORK, KEY);
    a.branch(if_zero(WORK), settled);
    a.set(0, Sum(0, SLOT_SIZE as i32));
    a.put(make::extract(0, 0, 0, (SPILL * SLOT_SIZE).ilog2()));
    a.branch(if_zero(0).inverse(), search);
    a.set(1, Address(counters + LOST - 8));
    a.place(settled);
    a.set(PLACE, Sum(1, 8));
    a.put(make::pop(0, 1));
    a.jump(add);

    if let Some(layout) = layout {
        a.place(tick);
        snapshots::tick(a, layout, counters);
    }
}
