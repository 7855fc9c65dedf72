//! The start-up code and the hooks of `--huge-heap`.

use super::huge_pages::HUGE_PAGE;
use crate::arch::Encode;
use crate::arch::aarch64::abi::{SP, ZERO};
use crate::arch::aarch64::assembler::Value::{Address, Number, Sum};
use crate::arch::aarch64::assembler::{Assembler, Call, Label, TEMPORARY, Value, held};
use crate::arch::aarch64::make::{self, if_negative, if_zero};
use crate::arch::aarch64::word::{SIZE, words};
use crate::arch::aarch64::{AArch64, far};
use crate::arch::huge_pages::*;
use crate::elf::Binary;
use crate::ir::Field;

/// A PLT entry changes this and the next, and passes its slot's address in it.
const SLOT: u8 = 16;
const CALL_TEMPORARY: u32 = 0xd63f_0220;
const LINK: u8 = 30;
/// Calls keep these.
const BLOCK_START: u8 = 19;
const FIRST_HUGE: u8 = 20;
/// Where the settings' paths lie in the start-up code.
const PATHS: u64 = HEAP_START_UP_SIZE - 0x80;
/// A piece is whole pages of any size.
const PAGE_BITS: u32 = 16;

fn number(value: u32) -> Value {
    Number(value.into())
}

/// Saves what a call may change, and two registers that it may not.
fn saving_for_calls(a: &mut Assembler, body: impl FnOnce(&mut Assembler)) {
    a.saving_registers(|a| {
        a.put_all([make::push(18, LINK), make::push(BLOCK_START, FIRST_HUGE)]);
        body(a);
        a.put_all([make::pop(BLOCK_START, FIRST_HUGE), make::pop(18, LINK)]);
    });
}

/// As a PLT entry does, so that lazy binding works.
fn call(a: &mut Assembler, function: Import, argument: Value) {
    a.set(0, argument);
    a.set(SLOT, Address(function.slot));
    a.access(make::LOAD, TEMPORARY, SLOT, 0);
    a.put(CALL_TEMPORARY);
}

pub fn assemble_start_up(
    binary: &Binary,
    heap: &Heap,
    state: u64,
    address: u64,
) -> Option<Vec<u8>> {
    let mut a = Assembler::new(address);
    a.put(make::BTI_C);
    saving_for_calls(&mut a, |a| {
        let [done] = a.labels();
        for limit in MEMORY_LIMITS {
            require_no_limit(a, limit, done);
        }
        let mut path = address + PATHS;
        for (name, text) in HINDRANCES {
            require_other_setting(a, path, text, done);
            path += name.len() as u64;
        }
        if let Some(allocator) = heap.allocator {
            grow_heap(a, allocator, (!heap.hooks.is_empty()).then_some(state));
        }
        if heap.has_pool() {
            make_pool(a, state, done);
        }
        a.place(done);
    });
    a.put_snippet(
        far::jump_from(binary, a.next(), binary.entry())?,
        binary.entry(),
    );
    let mut code = a.finish()?;
    assert!(code.len() as u64 <= PATHS, "a routine outgrew its room");
    code.resize(PATHS as usize, 0);
    code.extend(HINDRANCES.map(|(path, _)| path).concat());
    Some(code)
}

fn require_no_limit(a: &mut Assembler, limit: u32, failed: Label) {
    a.put(make::push(ZERO, ZERO));
    a.system_call(
        Call::ProcessLimit,
        &[Number(0), number(limit), Number(0), held(SP)],
    );
    a.put(make::pop(0, 1));
    a.branch_unless_equal(0, Number(-1), failed);
}

fn require_other_setting(a: &mut Assembler, path: u64, text: [u8; 8], failed: Label) {
    let folder = Number(AT_FDCWD.into());
    a.system_call(Call::Open, &[folder, Address(path), number(O_CLOEXEC)]);
    a.branch(if_negative(0), failed);
    a.set(3, held(0));
    a.put(make::push(ZERO, ZERO));
    a.system_call(Call::Read, &[held(3), held(SP), Number(8)]);
    a.system_call(Call::Close, &[held(3)]);
    a.put(make::pop(0, 1));
    a.branch(if_zero(0), failed);
    a.branch_if_equal(0, Number(i64::from_le_bytes(text)), failed);
}

fn round_down(a: &mut Assembler, register: u8) {
    a.set(TEMPORARY, Number(HUGE_PAGE as i64 - 1));
    a.compute(make::AND_NOT, register, register, TEMPORARY);
}

fn grow_heap(a: &mut Assembler, allocator: Allocator, state: Option<u64>) {
    let (Allocator { malloc, free, .. }, [done]) = (allocator, a.labels());
    a.system_call(Call::Break, &[Number(0)]);
    a.set(FIRST_HUGE, Sum(0, HUGE_PAGE as i32));
    round_down(a, FIRST_HUGE);
    map(a, held(FIRST_HUGE), [HEAP_ROOM, READ_WRITE, MAP_MEMORY]);
    a.set(2, held(0));
    a.system_call(Call::Unmap, &[]);
    a.branch_unless_equal(2, held(FIRST_HUGE), done);
    call(a, malloc, number(FIRST_BLOCK));
    call(a, free, held(0));

    // If the next block doesn't end near the heap's end, this is another allocator, or the user has tuned it.
    call(a, malloc, number(BLOCK));
    a.set(BLOCK_START, held(0));
    a.system_call(Call::Break, &[Number(0)]);
    a.set(1, number(BLOCK));
    a.compute(make::SUB, 0, 0, 1);
    a.compute(make::SUB, FIRST_HUGE, 0, BLOCK_START);
    call(a, free, held(BLOCK_START));
    let far = HUGE_PAGE.ilog2() + 1;
    a.put(make::extract(0, FIRST_HUGE, far, 64 - far));
    a.branch(if_zero(0).inverse(), done);

    // An unused block makes the first huge page start where the small heap ends.
    a.set(0, number(SMALL_HEAP + HUGE_PAGE as u32 - 1));
    a.compute(make::ADD, FIRST_HUGE, BLOCK_START, 0);
    round_down(a, FIRST_HUGE);
    a.compute(make::SUB, 0, FIRST_HUGE, BLOCK_START);
    call(a, malloc, Sum(0, -(SMALL_HEAP as i32)));

    for _ in 0..allocator.block_count() {
        call(a, malloc, number(BLOCK));
        a.put(make::push(0, ZERO));
    }
    if allocator.is_pinned {
        call(a, malloc, number(PIN));
        if let Some(state) = state {
            a.set(1, Address(state));
            a.access(make::STORE, 0, 1, PINNED);
        }
    }
    for _ in 0..allocator.block_count() {
        a.put(make::pop(0, 1));
        call(a, free, held(0));
    }
    call(a, malloc, number(allocator.joined_size()));
    a.branch(if_zero(0), done);
    a.set(BLOCK_START, held(0));
    a.set(0, Sum(0, HUGE_PAGE as i32));
    round_down(a, 0);
    let size = number(allocator.joined_size() - HUGE_PAGE as u32);
    a.system_call(Call::Advise, &[held(0), size, number(MADV_DONTNEED)]);
    call(a, free, held(BLOCK_START));

    a.system_call(Call::Break, &[Number(0)]);
    round_down(a, 0);
    a.compute(make::SUB, 1, 0, FIRST_HUGE);
    a.branch(if_negative(1), done);
    let advice = [held(FIRST_HUGE), held(1), number(MADV_HUGE)];
    a.system_call(Call::Advise, &advice);
    a.place(done);
}

fn map(a: &mut Assembler, hint: Value, arguments: [u32; 3]) {
    let [size, access, flags] = arguments.map(number);
    a.system_call(
        Call::Map,
        &[hint, size, access, flags, Number(-1), Number(0)],
    );
}

fn make_pool(a: &mut Assembler, state: u64, failed: Label) {
    map(a, Number(0), [POOL, READ_WRITE, MAP_MEMORY | MAP_NORESERVE]);
    a.branch(if_negative(0), failed);
    a.compute(make::ADD, 3, 0, 1);
    a.system_call(Call::Advise, &[held(0), held(1), number(MADV_HUGE)]);
    a.set(0, Address(state));
    a.access(make::STORE, 3, 0, POOL_END);
    // A library's thread that sees the size must see the end.
    a.set(0, Sum(0, POOL_LEFT as i32));
    a.access(make::STORE_RELEASE, 1, 0, 0);
}

/// The entry starts with an `adrp` of its slot's page.
pub fn hook_offset(stub: &[u8]) -> Option<u64> {
    let offset = SIZE * u64::from(words(stub).next()?.is_bti());
    (words(&stub[offset as usize..]).next()?.rd() == SLOT).then_some(offset)
}

pub fn assemble_hook(heap: &Heap, hook: Hook, state: u64, address: u64) -> Option<Vec<u8>> {
    let mut a = Assembler::new(address);
    let [is_memory, onward] = a.labels();
    match hook.kind {
        HookKind::Room => give_back(&mut a, heap, state, true),
        HookKind::Map => {
            give_back(&mut a, heap, state, true);
            answer_from_pool(&mut a, state, onward)
        }
        HookKind::Limit(argument) => {
            a.put(make::extract(SLOT, argument, 0, 32));
            for limit in MEMORY_LIMITS {
                a.branch_if_equal(SLOT, number(limit), is_memory);
            }
            a.jump(onward);
            a.place(is_memory);
            give_back(&mut a, heap, state, false);
        }
        HookKind::Lock => give_back(&mut a, heap, state, false),
    }
    a.place(onward);
    let page = make::starting_with(Field::Page, &[make::page(SLOT)]);
    a.put_snippet(page, hook.slot);
    a.put_snippet(AArch64.jump(), hook.place + SIZE);
    a.finish()
}

/// The arguments are those of `mmap`.
fn answer_from_pool(a: &mut Assembler, state: u64, onward: Label) {
    const LEFT: u8 = 2;
    const STATUS: u8 = 3;
    let [is_plain, again, too_late] = a.labels();
    for address_or_offset in [0, 5] {
        a.branch(if_zero(address_or_offset).inverse(), onward);
    }
    a.put(make::extract(SLOT, 2, 0, 32));
    a.branch_unless_equal(SLOT, number(READ_WRITE), onward);
    a.put(make::extract(SLOT, 3, 0, 32));
    a.branch_if_equal(SLOT, number(MAP_MEMORY), is_plain);
    a.branch_unless_equal(SLOT, number(MAP_MEMORY | MAP_NORESERVE), onward);
    a.place(is_plain);
    a.branch(if_negative(1), onward);
    a.branch_if_below(1, number(LEAST_PIECE), onward);
    a.set(SLOT, number(GREATEST_PIECE));
    a.branch_if_below(SLOT, held(1), onward);
    a.put(make::extract(SLOT, 1, 0, PAGE_BITS));
    a.branch(if_zero(SLOT).inverse(), onward);

    a.put(make::push(LEFT, STATUS));
    a.set(SLOT, Address(state + POOL_LEFT));
    a.place(again);
    a.access(make::LOAD_ACQUIRE_EXCLUSIVE, LEFT, SLOT, 0);
    a.compute(make::SUB, TEMPORARY, LEFT, 1);
    a.branch(if_negative(TEMPORARY), too_late);
    a.put(make::store_exclusive(STATUS, TEMPORARY, SLOT));
    a.branch(if_zero(STATUS).inverse(), again);
    a.set(SLOT, Address(state));
    a.access(make::LOAD, 0, SLOT, POOL_END);
    a.compute(make::SUB, 0, 0, LEFT);
    a.put_all([make::pop(LEFT, STATUS), make::RET]);
    a.place(too_late);
    a.put(make::pop(LEFT, STATUS));
}

/// Moves a word of the state to `register`, and leaves zero.
fn take(a: &mut Assembler, register: u8, word: u64) {
    let [again] = a.labels();
    a.set(SLOT, Address(word));
    a.place(again);
    a.access(make::LOAD_ACQUIRE_EXCLUSIVE, register, SLOT, 0);
    a.put(make::store_exclusive(TEMPORARY, ZERO, SLOT));
    a.branch(if_zero(TEMPORARY).inverse(), again);
}

fn give_back(a: &mut Assembler, heap: &Heap, state: u64, only_if_scarce: bool) {
    saving_for_calls(a, |a| {
        let [is_scarce, done] = a.labels();
        a.set(0, Address(state));
        a.access(make::LOAD, 1, 0, PINNED);
        a.access(make::LOAD, 2, 0, POOL_LEFT);
        a.compute(make::OR, 1, 1, 2);
        a.branch(if_zero(1), done);
        if only_if_scarce {
            map(a, Number(0), [AMPLE_ROOM, 0, MAP_MEMORY]);
            a.branch(if_negative(0), is_scarce);
            a.system_call(Call::Unmap, &[]);
            a.jump(done);
        }
        a.place(is_scarce);
        if let Some(allocator) = heap.allocator {
            take(a, 0, state + PINNED);
            call(a, allocator.free, held(0));
        }
        take(a, 1, state + POOL_LEFT);
        a.branch(if_zero(1), done);
        a.set(0, Address(state));
        a.access(make::LOAD, 0, 0, POOL_END);
        a.compute(make::SUB, 0, 0, 1);
        a.system_call(Call::Unmap, &[]);
        a.place(done);
    });
}
