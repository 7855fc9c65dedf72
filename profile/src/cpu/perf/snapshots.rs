//! The registers and stack that come with samples. A long recording keeps an even selection of them.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::bytes::Bytes;
use crate::cpu::counts::{Place, Snapshot};

/// Bounds the memory. With more samples than this, their addresses alone say enough.
const MOST_KEPT: usize = 1 << 16;
/// How many bytes from the stack pointer on are kept: a few frames.
pub const STACK_SIZE: usize = 128;

/// perf's numbers for the general registers in the processor's order, then for the instruction pointer and the flags.
const NUMBERS: [u32; 18] = [0, 2, 3, 1, 7, 6, 4, 5, 16, 17, 18, 19, 20, 21, 22, 23, 8, 9];
pub const REGISTER_MASK: u64 = 0xff_03ff;

/// The user state in a sample, as the kernel wrote it.
#[derive(Clone, Copy)]
pub struct State<'a> {
    /// Which registers there are. It has all of [`REGISTER_MASK`].
    pub mask: u64,
    pub registers: Bytes<'a>,
    pub stack: &'a [u8],
}

impl State<'_> {
    /// With at most `stack_size` bytes of the stack.
    pub fn snapshot(&self, at: u64, stack_size: usize) -> Snapshot {
        let [registers @ .., address, flags] = NUMBERS.map(|number| {
            let index = (self.mask & ((1 << number) - 1)).count_ones();
            self.registers.word(index.into()).unwrap_or(0)
        });
        Snapshot {
            at,
            address,
            registers,
            flags,
            stack: self.stack[..self.stack.len().min(stack_size)].into(),
        }
    }
}

/// Those with the lowest hashes, so the selection doesn't depend on which worker saw which sample.
#[derive(Default)]
pub struct Selection(Vec<(u64, u32, Snapshot)>);

impl Selection {
    /// `address` is the sample's, and lies at `place`. `key` tells it from other samples.
    pub fn add(&mut self, key: u64, address: u64, place: Place, state: State) {
        let snapshot = state.snapshot(place.1, STACK_SIZE);
        // A precise event reports an earlier address than the one at which the registers were read.
        if snapshot.address != address {
            return;
        }
        self.0
            .push((FxBuildHasher.hash_one(key), place.0, snapshot));
        if self.0.len() > MOST_KEPT + MOST_KEPT / 4 {
            self.thin();
        }
    }

    fn thin(&mut self) {
        if self.0.len() > MOST_KEPT {
            self.0.select_nth_unstable(MOST_KEPT);
            self.0.truncate(MOST_KEPT);
        }
    }

    pub fn absorb(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
        self.thin();
    }

    /// Each after its object's number.
    pub fn into_snapshots(self) -> impl Iterator<Item = (u32, Snapshot)> {
        (self.0.into_iter()).map(|(_, object, snapshot)| (object, snapshot))
    }
}
