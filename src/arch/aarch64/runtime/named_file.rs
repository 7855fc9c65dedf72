//! Maps a counter file under the name that llvm-bolt's callers look for. Its counters are atomic, so processes may
//! share it.

use super::counter_file::{
    AT_FDCWD, END, EOPNOTSUPP, FILE, FROM, SCRATCH, TO, close, compare_text, copy_string,
    open_file, size, with_scratch, write_text,
};
use crate::arch::aarch64::assembler::Value::{Address, Number, Sum};
use crate::arch::aarch64::assembler::{Assembler, Call, Label, held};
use crate::arch::aarch64::make::{self, LOAD, STORE, STORE_BYTE, if_negative, if_zero};
use crate::arch::{NAME_LIMIT, Naming, Runtime};

/// The register of the tries so far.
const TRIED: u8 = 12;
/// The scratch memory holds the name, and then a buffer.
const BUFFER: i32 = NAME_LIMIT as i32;
const TRIES: i64 = 4;
/// A program and its libraries may be given one name. All but the first then add a multiple of this to the process
/// id, which is always lower.
const ID_STEP: i64 = 10_000_000;
/// So that the sum fits 32 bits.
const IDS: i64 = 400;

/// Offsets in `struct stat`.
const MODE: u64 = 16;
const SIZE: u64 = 48;
/// In bits 12 to 15 of the mode.
const REGULAR_FILE: i64 = 8;
const LOCK_EX: i64 = 2;
const LOCK_UN: i64 = 8;

pub fn acquire(a: &mut Assembler, runtime: &Runtime) {
    // The mapping would keep the lock past the descriptor's end.
    let unlock = |a: &mut Assembler| a.system_call(Call::Lock, &[held(FILE), Number(LOCK_UN)]);
    with_scratch(
        a,
        runtime,
        |a, failed| open_own_file(a, runtime, failed),
        unlock,
    );
}

fn spell_name(a: &mut Assembler, runtime: &Runtime) {
    a.set(FROM, Address(runtime.folder.address));
    a.set(TO, held(SCRATCH));
    copy_string(a);
    if runtime.naming != Naming::WithProcessId {
        return;
    }
    let [digit] = a.labels();
    a.system_call(Call::ProcessId, &[]);
    a.set(1, Number(ID_STEP));
    a.compute(make::MULTIPLY, 1, 1, TRIED);
    a.compute(make::ADD, 0, 0, 1);
    // The ending goes in the buffer, and the digits before it.
    a.set(FROM, Sum(SCRATCH, BUFFER));
    a.set(FROM, Sum(FROM, 16));
    a.set(1, Number(i64::from_le_bytes(*b".fdata\0\0")));
    a.access(STORE, 1, FROM, 0);
    a.set(1, Number(10));
    a.place(digit);
    a.compute(make::DIVIDE, 2, 0, 1);
    a.compute(make::MULTIPLY, 3, 2, 1);
    a.compute(make::SUB, 3, 0, 3);
    a.set(3, Sum(3, b'0'.into()));
    a.set(FROM, Sum(FROM, -1));
    a.access(STORE_BYTE, 3, FROM, 0);
    a.set(0, held(2));
    a.branch(if_zero(0).inverse(), digit);
    a.set(0, Number(b'.'.into()));
    a.access(STORE_BYTE, 0, TO, 0);
    a.set(TO, Sum(TO, 1));
    copy_string(a);
}

/// Leaves the file open, locked, and whole.
fn open_own_file(a: &mut Assembler, runtime: &Runtime, failed: Label) {
    let [open, foreign, empty, sized, ready] = a.labels();
    a.set(TRIED, Number(0));
    a.place(open);
    spell_name(a, runtime);
    open_file(a, AT_FDCWD, held(SCRATCH));
    a.branch(if_negative(0), failed);
    a.system_call(Call::Lock, &[held(FILE), Number(LOCK_EX)]);
    a.set(FROM, Sum(SCRATCH, BUFFER));
    a.system_call(Call::Status, &[held(FILE), held(FROM)]);
    a.branch(if_negative(0), failed);
    a.access(LOAD, 0, FROM, MODE);
    a.put(make::extract(0, 0, 12, 4));
    a.branch_unless_equal(0, Number(REGULAR_FILE), failed);
    a.access(LOAD, END, FROM, SIZE);
    a.branch(if_zero(END), empty);
    a.branch_unless_equal(END, size(runtime.file_size() + runtime.plan.size), foreign);
    a.system_call(
        Call::Read,
        &[held(FILE), held(FROM), size(runtime.header.size)],
    );
    compare_text(a, runtime.header, foreign);
    a.jump(ready);

    // Some other profile. Its writer may have it mapped still, and would fault if it shrank.
    a.place(foreign);
    let has_other_names = runtime.naming == Naming::WithProcessId;
    if !has_other_names {
        a.system_call(Call::Unlink, &[AT_FDCWD, held(SCRATCH), Number(0)]);
    }
    close(a, FILE);
    a.set(TRIED, Sum(TRIED, 1));
    a.branch_if_below(
        TRIED,
        Number(if has_other_names { IDS } else { TRIES }),
        open,
    );
    a.jump(failed);

    // With its blocks reserved, a full disk can't kill the program at a probe.
    a.place(empty);
    a.system_call(
        Call::Allocate,
        &[held(FILE), Number(0), Number(0), size(runtime.file_size())],
    );
    a.branch_if_equal(0, EOPNOTSUPP, sized);
    a.branch(if_negative(0), failed);
    a.place(sized);
    write_text(a, runtime.plan, runtime.file_size(), failed);
    write_text(a, runtime.header, 0, failed);
    a.place(ready);
}
