//! The system calls that added routines may make, and the memory that each has the kernel change.

use iced_x86::Register::{R10, R11, RAX, RCX, RDI, RDX, RSI};

use super::symbolic::{Executor, State};
use crate::verify::values::{
    Stepped, Value, is_for_reading, is_harmless_advice, let_kernel_change,
};

const READ: u64 = 0;
const WRITE: u64 = 1;
const OPEN: u64 = 2;
const CLOSE: u64 = 3;
const FSTAT: u64 = 5;
const LSEEK: u64 = 8;
const MMAP: u64 = 9;
const MPROTECT: u64 = 10;
const MUNMAP: u64 = 11;
const BRK: u64 = 12;
const RT_SIGPROCMASK: u64 = 14;
const PWRITE64: u64 = 18;
const SCHED_YIELD: u64 = 24;
const MREMAP: u64 = 25;
const MADVISE: u64 = 28;
const GETPID: u64 = 39;
const FLOCK: u64 = 73;
const FTRUNCATE: u64 = 77;
const MKDIR: u64 = 83;
const UNLINK: u64 = 87;
const GETRLIMIT: u64 = 97;
const GETRUSAGE: u64 = 98;
const GETUID: u64 = 102;
const GETEUID: u64 = 107;
const OPENAT: u64 = 257;
const FALLOCATE: u64 = 285;
const PRLIMIT: u64 = 302;

pub const FOR_HUGE_PAGES: &[u64] = &[MMAP, MPROTECT, MUNMAP, MREMAP, MADVISE, GETRUSAGE];
pub const FOR_HUGE_HEAP: &[u64] = &[PRLIMIT, OPENAT, READ, CLOSE, BRK, MMAP, MUNMAP, MADVISE];
pub const FOR_HOOKS: &[u64] = &[MMAP, MUNMAP];
/// Those that `docs/instrumenting.md` lists.
#[rustfmt::skip]
pub const FOR_COUNTERS: &[u64] = &[
    READ, WRITE, OPEN, CLOSE, FSTAT, LSEEK, MMAP, MUNMAP, RT_SIGPROCMASK, PWRITE64, SCHED_YIELD, MADVISE, GETPID,
    FLOCK, FTRUNCATE, MKDIR, UNLINK, GETRLIMIT, GETUID, GETEUID, OPENAT, FALLOCATE,
];

const MAP_FIXED: u64 = 0x10;
const STAT_SIZE: u64 = 144;
const SIGNAL_SET_SIZE: u64 = 8;
const RUSAGE_SIZE: u64 = 144;
const RLIMIT_SIZE: u64 = 16;

/// Runs a `syscall`. The kernel may write, map and unmap only the code's own memory.
pub fn run(executor: &Executor, allowed: &[u64], state: &mut State) -> Stepped {
    let exact = |register| state.get(register).exact();
    let number = exact(RAX).filter(|number| allowed.contains(number));
    let number = number.ok_or("makes a system call that is not on its list")?;
    let replaces = exact(R10).is_none_or(|flags| flags & MAP_FIXED != 0);
    let written = match number {
        READ => Some((RSI, exact(RDX))),
        FSTAT => Some((RSI, Some(STAT_SIZE))),
        RT_SIGPROCMASK => Some((RDX, Some(SIGNAL_SET_SIZE))),
        GETRLIMIT => Some((RSI, Some(RLIMIT_SIZE))),
        GETRUSAGE => Some((RSI, Some(RUSAGE_SIZE))),
        PRLIMIT if exact(RDX) == Some(0) => Some((R10, Some(RLIMIT_SIZE))),
        BRK if exact(RDI) == Some(0) => None,
        PRLIMIT | BRK => return Err("may change a limit or the heap's end"),
        OPENAT if allowed == FOR_HUGE_HEAP && !is_for_reading(state.get(RDX)) => {
            return Err("may change a file");
        }
        MADVISE if is_harmless_advice(state.get(RDX)) => None,
        MMAP if !replaces => None,
        MMAP | MPROTECT | MUNMAP | MREMAP | MADVISE => Some((RDI, exact(RSI))),
        _ => None,
    };
    if let Some((pointer, size)) = written {
        // The state of `--huge-heap` has types, which the kernel would not keep.
        let own = if allowed == FOR_COUNTERS {
            &executor.own
        } else {
            &(0..0)
        };
        let_kernel_change(state.get(pointer), size, own, &mut state.stack)?;
    }
    state.set(RCX, Value::Unknown)?;
    state.set(R11, Value::Unknown)?;
    match number {
        MMAP => state.set(RAX, Value::Mapped),
        _ => state.set(RAX, Value::Unknown),
    }
}
