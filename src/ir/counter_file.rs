//! The layout of a counter file, which `docs/formats.md` describes. An instrumented program's run time writes it, on
//! any instruction set, and `counts` reads it.

pub mod snapshots;

pub const HEADER_SIZE: u64 = 24;
/// The negated thread pointer of the last thread that took the set; 0 if none ever did.
pub const OWNER: u64 = 24;
/// A byte, which is 0 once a second thread has taken the set.
pub const IS_EXCLUSIVE: u64 = 32;
/// How many sets the running program has handed out. Only the first set has this.
pub const TAKEN: u64 = 40;
pub const LOST: u64 = 48;
/// How often a set was handed out again. Only the first set has this.
pub const SHARERS: u64 = 56;
pub const TABLE: u64 = 64;
/// How many slots a transfer may lie past the one that it hashes to.
pub const SPILL: u64 = 256;
pub const SLOT_SIZE: u64 = 16;
/// Each set of counters starts at a multiple of this.
pub const SET_ALIGNMENT: u64 = 4096;

/// How many sets an executable's file has: a power of two. All take room on the disk, so large ones are fewer.
pub fn set_count(set_size: u64) -> u64 {
    const ROOM: u64 = 64 << 20;
    1 << (ROOM / set_size).clamp(8, 64).ilog2()
}
