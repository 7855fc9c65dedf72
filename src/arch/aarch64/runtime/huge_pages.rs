//! Start-up code that moves the hot code onto 2 MiB pages, or quietly leaves it where it is.
//!
//! It copies the code to anonymous memory and moves that into place with `mremap`. The kernel brings the instruction
//! cache up to date when it makes the copy executable. With 16 or 64 KiB pages a huge one is larger, and none is given.

use std::ops::Range;

use crate::arch::HugePages;
use crate::arch::aarch64::abi::asks_for_bti;
use crate::arch::aarch64::assembler::Value::{Address, Number, Sum};
use crate::arch::aarch64::assembler::{Assembler, Call, Label, held};
use crate::arch::aarch64::make::{self, if_negative, if_zero};
use crate::arch::aarch64::{AArch64, far};
use crate::elf::Binary;

const HUGE_PAGE: u64 = 2 << 20;
const HUGE: i32 = HUGE_PAGE as i32;
const READ_WRITE: i64 = 3;
const READ_EXECUTE: i64 = 5;
const PROT_BTI: i64 = 0x10;
/// Private and anonymous.
const MAP_MEMORY: i64 = 0x22;
const MAP_FIXED_NOREPLACE: i64 = 0x10_0000;
const MADV_HUGEPAGE: i64 = 14;
/// `MREMAP_MAYMOVE | MREMAP_FIXED`.
const MOVE_TO: i64 = 3;

/// The huge pages are from `START` to `END`, of which `CODE` to `CODE_END` hold code. They are built at `COPY`.
const START: u8 = 9;
const END: u8 = 10;
const CODE: u8 = 11;
const CODE_END: u8 = 12;
const COPY: u8 = 13;
const SIZE: u8 = 14;
const LENGTH: u8 = 15;
const WITHIN_PAGE: u8 = 16;

impl HugePages for AArch64 {
    fn huge_page_size(&self) -> u64 {
        HUGE_PAGE
    }

    fn start_up_size(&self) -> u64 {
        0x280
    }

    fn start_up(&self, binary: &Binary, pages: Range<u64>, hot_end: u64) -> Option<Vec<u8>> {
        let mut a = Assembler::new(pages.start);
        a.put(make::BTI_C);
        a.saving_registers(|a| move_code(a, pages, hot_end, asks_for_bti(binary)));
        a.put_snippet(
            far::jump_from(binary, a.next(), binary.entry())?,
            binary.entry(),
        );
        a.finish()
    }
}

fn move_code(a: &mut Assembler, pages: Range<u64>, hot_end: u64, has_bti: bool) {
    let [ends_sooner, word, protected, release, done] = a.labels();
    a.set(WITHIN_PAGE, Number(i64::from(HUGE) - 1));
    a.set(CODE, Address(pages.start));
    a.compute(make::AND_NOT, START, CODE, WITHIN_PAGE);
    a.set(END, Address(hot_end + HUGE_PAGE - 1));
    a.compute(make::AND_NOT, END, END, WITHIN_PAGE);
    a.set(CODE_END, Address(pages.end));
    a.branch_if_below(CODE_END, held(END), ends_sooner);
    a.set(CODE_END, held(END));
    a.place(ends_sooner);
    claim(a, START, CODE, done);
    claim(a, CODE_END, END, done);

    a.compute(make::SUB, SIZE, END, START);
    a.system_call(
        Call::Map,
        &[
            Number(0),
            Sum(SIZE, HUGE),
            Number(READ_WRITE),
            Number(MAP_MEMORY),
            Number(-1),
            Number(0),
        ],
    );
    a.branch(if_negative(0), done);
    a.set(COPY, Sum(0, HUGE));
    a.compute(make::AND_NOT, COPY, COPY, WITHIN_PAGE);
    // Give back the slack at both ends.
    a.compute(make::SUB, LENGTH, COPY, 0);
    a.system_call(Call::Unmap, &[held(0), held(LENGTH)]);
    a.compute(make::ADD, 0, COPY, SIZE);
    a.set(1, Number(HUGE.into()));
    a.compute(make::SUB, 1, 1, LENGTH);
    a.system_call(Call::Unmap, &[]);

    a.system_call(
        Call::Advise,
        &[held(COPY), held(SIZE), Number(MADV_HUGEPAGE)],
    );
    a.branch(if_zero(0).inverse(), release);
    a.compute(make::SUB, 1, CODE, START);
    a.compute(make::ADD, 1, COPY, 1);
    a.place(word);
    a.access(make::LOAD, 0, CODE, 0);
    a.access(make::STORE, 0, 1, 0);
    a.set(1, Sum(1, 8));
    a.set(CODE, Sum(CODE, 8));
    a.branch_if_below(CODE, held(CODE_END), word);
    // A processor without branch target identification refuses the first.
    for extra in [PROT_BTI, 0].into_iter().skip((!has_bti).into()) {
        a.system_call(
            Call::Protect,
            &[held(COPY), held(SIZE), Number(READ_EXECUTE | extra)],
        );
        a.branch(if_zero(0), protected);
    }
    a.jump(release);
    a.place(protected);
    a.system_call(
        Call::Remap,
        &[
            held(COPY),
            held(SIZE),
            held(SIZE),
            Number(MOVE_TO),
            held(START),
        ],
    );
    a.branch_if_equal(0, held(START), done);

    a.place(release);
    a.system_call(Call::Unmap, &[held(COPY), held(SIZE)]);
    a.place(done);
}

/// Takes the addresses from `start` to `end`, so that the move can't replace someone else's mapping.
fn claim(a: &mut Assembler, start: u8, end: u8, failed: Label) {
    let [claimed] = a.labels();
    a.compute(make::SUB, LENGTH, end, start);
    a.branch(if_zero(LENGTH), claimed);
    let flags = Number(MAP_MEMORY | MAP_FIXED_NOREPLACE);
    a.system_call(
        Call::Map,
        &[
            held(start),
            held(LENGTH),
            Number(0),
            flags,
            Number(-1),
            Number(0),
        ],
    );
    a.branch_unless_equal(0, held(start), failed);
    a.place(claimed);
}
