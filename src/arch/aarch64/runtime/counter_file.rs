//! Finds a counter file that no one else is using, and maps it, so that no way of ending can lose the counts.
//!
//! The mapping holds the file's lock, so no descriptor stays open and the file is free again when the process ends.

use super::{HAS_WARNED, STATE_SIZE};
use crate::arch::aarch64::assembler::Value::{self, Address, Number, Sum};
use crate::arch::aarch64::assembler::{Assembler, Call, Label, held};
use crate::arch::aarch64::make::{self, LOAD, LOAD_BYTE, STORE, STORE_BYTE, if_negative, if_zero};
use crate::arch::{Runtime, Text};

/// The registers of scratch memory, of the descriptors of the folder and of a file, and of the folder's name and then
/// the file's number.
pub const SCRATCH: u8 = 9;
const FOLDER: u8 = 10;
pub const FILE: u8 = 11;
const NAME: u8 = 12;
const NUMBER: u8 = 12;
/// Those that loops step.
pub const FROM: u8 = 13;
pub const TO: u8 = 14;
pub const END: u8 = 15;

/// A path, and then the environment, which the kernel limits to less than this.
const SCRATCH_SIZE: i64 = 8 << 20;
const PATH_LIMIT: i32 = 4096;
const FILE_LIMIT: i64 = 0x1_0000;

pub const AT_FDCWD: Value = Number(-100);
const READ_WRITE: i64 = 3;
const MAP_SHARED: i64 = 0x1;
const MAP_FIXED: i64 = 0x10;
/// Private, anonymous, and with no swap reserved.
const MAP_SCRATCH: i64 = 0x4022;
const O_CLOEXEC: i64 = 0x8_0000;
/// `O_PATH | O_DIRECTORY`.
const OPEN_FOLDER: i64 = 0x20_4000 | O_CLOEXEC;
/// `O_RDWR | O_CREAT | O_NOFOLLOW`.
const OPEN_FILE: i64 = 0x8042 | O_CLOEXEC;
/// `LOCK_EX | LOCK_NB`.
const TRY_LOCK: i64 = 6;
const RLIMIT_FSIZE: i64 = 1;
const EAGAIN: Value = Number(-11);
const EACCES: Value = Number(-13);
pub const EOPNOTSUPP: Value = Number(-95);

pub fn size(bytes: u64) -> Value {
    Number(bytes as i64)
}

pub fn close(a: &mut Assembler, descriptor: u8) {
    a.system_call(Call::Close, &[held(descriptor)]);
    a.set(descriptor, Number(-1));
}

/// Opens or makes a file.
pub fn open_file(a: &mut Assembler, folder: Value, name: Value) {
    a.system_call(
        Call::Open,
        &[folder, name, Number(OPEN_FILE), Number(0o666)],
    );
    a.set(FILE, held(0));
}

pub fn write_text(a: &mut Assembler, text: Text, offset: u64, failed: Label) {
    a.system_call(
        Call::WriteAt,
        &[
            held(FILE),
            Address(text.address),
            size(text.size),
            size(offset),
        ],
    );
    a.branch_unless_equal(0, size(text.size), failed);
}

/// Copies the bytes at [`FROM`] to [`TO`], up to a zero, at which both then are.
pub fn copy_string(a: &mut Assembler) {
    let [next, done] = a.labels();
    a.place(next);
    a.access(LOAD_BYTE, 0, FROM, 0);
    a.access(STORE_BYTE, 0, TO, 0);
    a.branch(if_zero(0), done);
    a.set(FROM, Sum(FROM, 1));
    a.set(TO, Sum(TO, 1));
    a.jump(next);
    a.place(done);
}

/// Steps [`FROM`] past the bytes that equal those of `text`, and branches at the first that doesn't.
pub fn compare_text(a: &mut Assembler, text: Text, different: Label) {
    let [next] = a.labels();
    a.set(TO, Address(text.address));
    a.place(next);
    a.access(LOAD_BYTE, 0, FROM, 0);
    a.access(LOAD_BYTE, 1, TO, 0);
    a.branch_unless_equal(0, held(1), different);
    a.set(FROM, Sum(FROM, 1));
    a.set(TO, Sum(TO, 1));
    a.branch_unless_equal(TO, Address(text.address + text.size), next);
}

fn map_counters(a: &mut Assembler, runtime: &Runtime, flags: i64) {
    let (address, length) = (
        Address(runtime.state + STATE_SIZE),
        size(runtime.file_size()),
    );
    a.system_call(
        Call::Map,
        &[
            address,
            length,
            Number(READ_WRITE),
            Number(flags | MAP_FIXED),
            held(FILE),
            Number(0),
        ],
    );
}

/// Runs `map_file` with scratch memory, and then `clean_up`. If no file can be had, the counters are plain memory.
pub fn with_scratch(
    a: &mut Assembler,
    runtime: &Runtime,
    map_file: impl FnOnce(&mut Assembler, Label),
    clean_up: impl FnOnce(&mut Assembler),
) {
    let [is_allowed, failed, quiet, done] = a.labels();
    a.set(FOLDER, Number(-1));
    a.set(FILE, Number(-1));
    a.system_call(
        Call::Map,
        &[
            Number(0),
            Number(SCRATCH_SIZE),
            Number(READ_WRITE),
            Number(MAP_SCRATCH),
            Number(-1),
            Number(0),
        ],
    );
    a.set(SCRATCH, held(0));
    a.branch(if_negative(0), failed);
    // A write beyond the limit on a file's size would raise a signal that kills the program.
    a.set(TO, Sum(SCRATCH, SCRATCH_SIZE as i32 - PATH_LIMIT));
    a.set(TO, Sum(TO, PATH_LIMIT / 2));
    a.set(0, Number(-1));
    a.access(STORE, 0, TO, 0);
    a.system_call(Call::Limit, &[Number(RLIMIT_FSIZE), held(TO)]);
    a.access(LOAD, 0, TO, 0);
    a.branch(if_negative(0), is_allowed);
    a.branch_if_below(0, size(runtime.file_size() + runtime.plan.size), failed);
    a.place(is_allowed);
    map_file(a, failed);
    map_counters(a, runtime, MAP_SHARED);
    a.branch(if_negative(0).inverse(), done);

    a.place(failed);
    a.set(1, Address(runtime.state + HAS_WARNED));
    a.access(LOAD, 0, 1, 0);
    a.access(STORE, 1, 1, 0);
    a.branch(if_zero(0).inverse(), quiet);
    a.system_call(
        Call::Write,
        &[
            Number(2),
            Address(runtime.warning.address),
            size(runtime.warning.size),
        ],
    );
    a.place(quiet);
    map_counters(a, runtime, MAP_SCRATCH);

    a.place(done);
    clean_up(a);
    close(a, FILE);
    a.system_call(Call::Unmap, &[held(SCRATCH), Number(SCRATCH_SIZE)]);
}

pub fn acquire(a: &mut Assembler, runtime: &Runtime) {
    let map_file = |a: &mut Assembler, failed| {
        let [sized] = a.labels();
        choose_folder(a, runtime);
        open_folder(a, failed);
        write_plan(a, runtime, failed);
        lock_free_file(a, runtime, failed);
        write_text(a, runtime.header, 0, failed);
        // With its blocks reserved, a full disk can't kill the program at a probe.
        a.system_call(
            Call::Allocate,
            &[held(FILE), Number(0), Number(0), size(runtime.file_size())],
        );
        a.branch_unless_equal(0, EOPNOTSUPP, sized);
        a.system_call(Call::Truncate, &[held(FILE), size(runtime.file_size())]);
        a.place(sized);
        a.branch(if_negative(0), failed);
    };
    with_scratch(a, runtime, map_file, |a| close(a, FOLDER));
}

/// The environment's choice, unless the program has more rights than whoever set it.
fn choose_folder(a: &mut Assembler, runtime: &Runtime) {
    let [read, all_read, entry, skip, chosen] = a.labels();
    a.set(NAME, Address(runtime.folder.address));
    a.system_call(Call::UserId, &[]);
    a.set(END, held(0));
    a.system_call(Call::EffectiveUserId, &[]);
    a.branch_unless_equal(0, held(END), chosen);
    a.system_call(
        Call::Open,
        &[
            AT_FDCWD,
            Address(runtime.environment_path.address),
            Number(O_CLOEXEC),
        ],
    );
    a.set(FILE, held(0));
    a.set(END, Sum(SCRATCH, PATH_LIMIT));
    a.place(read);
    // What follows stays zero, which stops every scan below.
    a.set(TO, Sum(SCRATCH, SCRATCH_SIZE as i32 - PATH_LIMIT));
    a.compute(make::SUB, TO, TO, END);
    a.system_call(Call::Read, &[held(FILE), held(END), held(TO)]);
    a.branch_if_below(0, Number(1), all_read);
    a.compute(make::ADD, END, END, 0);
    a.jump(read);
    a.place(all_read);
    close(a, FILE);

    a.set(FROM, Sum(SCRATCH, PATH_LIMIT));
    a.place(entry);
    a.branch_if_below(END, Sum(FROM, 1), chosen);
    compare_text(a, runtime.variable, skip);
    a.access(LOAD_BYTE, 0, FROM, 0);
    a.branch(if_zero(0), chosen);
    a.set(NAME, held(FROM));
    a.jump(chosen);
    a.place(skip);
    a.access(LOAD_BYTE, 0, FROM, 0);
    a.set(FROM, Sum(FROM, 1));
    a.branch(if_zero(0), entry);
    a.jump(skip);
    a.place(chosen);
}

/// Copies the folder's name to the scratch memory, making each folder on the way, and opens it.
fn open_folder(a: &mut Assembler, failed: Label) {
    let [next, make_folder, copy] = a.labels();
    a.set(TO, held(SCRATCH));
    a.place(next);
    a.branch_if_equal(TO, Sum(SCRATCH, PATH_LIMIT - 1), failed);
    a.access(LOAD_BYTE, END, NAME, 0);
    a.branch(if_zero(END), make_folder);
    a.branch_unless_equal(END, Number(b'/'.into()), copy);
    a.place(make_folder);
    a.system_call(Call::MakeFolder, &[AT_FDCWD, held(SCRATCH), Number(0o777)]);
    a.place(copy);
    a.access(STORE_BYTE, END, TO, 0);
    a.set(NAME, Sum(NAME, 1));
    a.set(TO, Sum(TO, 1));
    a.branch(if_zero(END).inverse(), next);
    a.system_call(Call::Open, &[AT_FDCWD, held(SCRATCH), Number(OPEN_FOLDER)]);
    a.set(FOLDER, held(0));
    a.branch(if_negative(0), failed);
}

/// The plan says what the counters count. Every writer writes the same bytes, so they may race.
fn write_plan(a: &mut Assembler, runtime: &Runtime, failed: Label) {
    let [written] = a.labels();
    open_file(a, held(FOLDER), Address(runtime.plan_name.address));
    // Another user made it.
    a.branch_if_equal(0, EACCES, written);
    a.branch(if_negative(0), failed);
    a.system_call(Call::Seek, &[held(FILE), Number(0), Number(2)]);
    a.branch_if_equal(0, size(runtime.plan.size), written);
    write_text(a, runtime.plan, 0, failed);
    a.place(written);
}

fn lock_free_file(a: &mut Assembler, runtime: &Runtime, failed: Label) {
    let [next] = a.labels();
    a.set(FROM, Address(runtime.counter_name.address));
    a.set(TO, held(SCRATCH));
    copy_string(a);
    a.set(NUMBER, Number(-1));
    a.place(next);
    close(a, FILE);
    a.set(NUMBER, Sum(NUMBER, 1));
    a.branch_if_equal(NUMBER, Number(FILE_LIMIT), failed);
    for digit in 0..4 {
        let [decimal] = a.labels();
        a.put(make::extract(0, NUMBER, 12 - 4 * digit, 4));
        a.branch_if_below(0, Number(10), decimal);
        a.set(0, Sum(0, (b'a' - b'0' - 10).into()));
        a.place(decimal);
        a.set(0, Sum(0, b'0'.into()));
        a.access(
            STORE_BYTE,
            0,
            SCRATCH,
            runtime.number_offset + u64::from(digit),
        );
    }
    open_file(a, held(FOLDER), held(SCRATCH));
    a.branch_if_equal(0, EACCES, next);
    a.branch(if_negative(0), failed);
    a.system_call(Call::Lock, &[held(FILE), Number(TRY_LOCK)]);
    a.branch_if_equal(0, EAGAIN, next);
    a.branch(if_negative(0), failed);
}
