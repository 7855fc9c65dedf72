//! Tests break at the lines marked BREAK. It has no `std`, to keep it small.
#![no_std]
#![no_main]

use core::hint::black_box;

#[link(name = "c")]
unsafe extern "C" {}

static mut SEEN: i32 = 0;

#[unsafe(no_mangle)]
#[inline(never)]
fn probe(value: i32) -> i32 {
    black_box(value) + 1
}

#[unsafe(no_mangle)]
#[inline(never)]
fn classify(kind: i32, amount: i32) -> i32 {
    match kind % 3 {
        0 => (0..kind).map(|step| probe(step + amount)).sum(),
        1 => {
            unsafe { (&raw mut SEEN).write_volatile(amount) };
            probe(amount) * kind // BREAK
        }
        _ => amount.checked_sub(9).map_or(0, |rest| probe(rest) + kind),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
fn descend(depth: i32, total: i32) -> i32 {
    if depth <= 0 {
        return probe(total) + 1;
    }
    let below = descend(depth - 1, total * 3 + depth);
    probe(below) ^ depth
}

#[unsafe(no_mangle)]
extern "C" fn main(count: i32) -> i32 {
    let mut total = count;
    for round in 0..6 + count {
        let amount = classify(round, total % 50);
        total += amount + descend(round % 3, amount);
    }
    i32::from(probe(total) == 0)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
