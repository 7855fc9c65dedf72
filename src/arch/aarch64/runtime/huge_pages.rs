//! Start-up code that puts the hot code on 2 MiB pages, or quietly leaves it where it is.
//!
//! If the kernel can't make the file's own pages huge, it copies the code to anonymous memory and moves that into place
//! with `mremap`. The kernel brings the instruction cache up to date when it makes the copy executable. With 16 or
//! 64 KiB pages a huge one is larger, and none is given.

use super::huge_heap;
use crate::arch::aarch64::abi::{SP, ZERO, asks_for_bti};
use crate::arch::aarch64::assembler::Value::{Address, Number, Sum};
use crate::arch::aarch64::assembler::{Assembler, Call, Label, held};
use crate::arch::aarch64::make::{self, if_negative, if_zero};
use crate::arch::aarch64::{AArch64, far};
use crate::arch::huge_pages::*;
use crate::elf::Binary;

pub(super) const HUGE_PAGE: u64 = 2 << 20;
const HUGE: i32 = HUGE_PAGE as i32;
const PROT_BTI: u32 = 0x10;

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

    fn code_mover(&self, binary: &Binary, code: &HotCode, next: u64) -> Option<Vec<u8>> {
        let mut a = Assembler::new(code.pages.start);
        a.put(make::BTI_C);
        a.saving_registers(|a| {
            let [done] = a.labels();
            collapse(a, code, done);
            if code.may_copy {
                copy(a, code, asks_for_bti(binary), done);
            }
            a.place(done);
        });
        a.put_snippet(far::jump_from(binary, a.next(), next)?, next);
        a.finish()
    }

    fn heap_start_up(
        &self,
        binary: &Binary,
        heap: &Heap,
        state: u64,
        address: u64,
    ) -> Option<Vec<u8>> {
        huge_heap::assemble_start_up(binary, heap, state, address)
    }

    fn hook_offset(&self, stub: &[u8]) -> Option<u64> {
        huge_heap::hook_offset(stub)
    }

    fn hook(&self, heap: &Heap, hook: Hook, state: u64, address: u64) -> Option<Vec<u8>> {
        huge_heap::assemble_hook(heap, hook, state, address)
    }
}

/// Has the kernel put the file's own pages together. That waits for other processors, so it is asked only if the two
/// ends of some huge page take a fault each.
fn collapse(a: &mut Assembler, code: &HotCode, done: Label) {
    let advise = |a: &mut Assembler, advice: u32| {
        a.system_call(
            Call::Advise,
            &[held(START), held(SIZE), Number(advice.into())],
        )
    };
    a.set(START, Address(code.pages.start));
    a.set(END, Address(code.hot_end));
    a.compute(make::SUB, SIZE, END, START);
    advise(a, MADV_HUGE);
    a.branch(if_zero(0).inverse(), done);
    a.put_all([make::push(ZERO, ZERO); USAGE_WORDS / 2]);
    for (offset, faults) in [(0, 4), (HUGE - 1, 5)] {
        let [page] = a.labels();
        a.set(1, Number(offset.into()));
        a.compute(make::ADD, 1, START, 1);
        a.place(page);
        a.access(make::LOAD_BYTE, 0, 1, 0);
        a.set(1, Sum(1, HUGE));
        a.branch_if_below(1, held(END), page);
        a.system_call(Call::Usage, &[Number(RUSAGE_THREAD.into()), held(SP)]);
        // The count of the other faults follows.
        a.access(make::LOAD, 2, 1, MINOR_FAULTS.into());
        a.access(make::LOAD, 3, 1, u64::from(MINOR_FAULTS) + 8);
        a.compute(make::ADD, faults, 2, 3);
    }
    // A refusal makes the two sums differ.
    a.compute(make::ADD, 5, 5, 0);
    a.put_all([make::pop(0, 1); USAGE_WORDS / 2]);
    a.branch_if_equal(4, held(5), done);
    advise(a, MADV_COLLAPSE);
    a.branch(if_zero(0), done);
}

/// An old kernel may not have loaded the file at a multiple of a huge page.
fn copy(a: &mut Assembler, code: &HotCode, has_bti: bool, done: Label) {
    let HotCode { pages, hot_end, .. } = code;
    let [ends_sooner, word, protected, release] = a.labels();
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
            Number(READ_WRITE.into()),
            Number(MAP_MEMORY.into()),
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
        &[held(COPY), held(SIZE), Number(MADV_HUGE.into())],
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
            &[
                held(COPY),
                held(SIZE),
                Number((READ_EXECUTE | extra).into()),
            ],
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
            Number(MOVE_TO.into()),
            held(START),
        ],
    );
    a.branch_if_equal(0, held(START), done);

    a.place(release);
    a.system_call(Call::Unmap, &[held(COPY), held(SIZE)]);
}

/// Takes the addresses from `start` to `end`, so that the move can't replace someone else's mapping.
fn claim(a: &mut Assembler, start: u8, end: u8, failed: Label) {
    let [claimed] = a.labels();
    a.compute(make::SUB, LENGTH, end, start);
    a.branch(if_zero(LENGTH), claimed);
    let flags = Number((MAP_MEMORY | MAP_FIXED_NOREPLACE).into());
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
