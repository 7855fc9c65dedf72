//! The part of a counter file that holds copies of the counters from during the run.
//!
//! A word of a snapshot is the sum of several counters, each shifted to its lane. Sums carry from lane to lane, but the
//! difference of two words has each counter's increase in its lane, as long as the increases fit.

use std::ops::RangeInclusive;

// The area starts with the ticks of the run's clock.
/// The tick at which the next snapshot is made.
pub const DUE: u64 = 8;
/// How many have been finished. Each went to the next slot, round and round.
pub const MADE: u64 = 16;
pub const SLOTS: u64 = 64;
/// The number of slots: a power of two.
pub const KEPT: u64 = 32;
pub const LANE_BITS: u32 = u16::BITS;
pub const LANES: u64 = (u64::BITS / LANE_BITS) as u64;
/// Counters are copied so many at a time.
pub const ROUND: u64 = 16;
/// With fewer counters a program fits in the cache, and with more its phases are too large to.
const COUNTS: RangeInclusive<u64> = 1 << 10..=1 << 19;

#[derive(Clone, Copy)]
pub struct Snapshots {
    /// The offset of the first counter in the file.
    pub counters: u64,
    /// How many counters there are.
    pub count: u64,
}

impl Snapshots {
    pub fn are_worthwhile(&self) -> bool {
        COUNTS.contains(&self.count)
    }

    pub fn start(self) -> u64 {
        self.counters + 8 * self.count.next_multiple_of(ROUND)
    }

    pub fn slot_size(self) -> u64 {
        8 * self.count.next_multiple_of(ROUND) / LANES
    }

    pub fn end(self) -> u64 {
        self.start() + SLOTS + KEPT * self.slot_size()
    }

    /// How many bits an offset in the slots has.
    pub fn offset_bits(self) -> u32 {
        (KEPT * self.slot_size()).next_power_of_two().ilog2()
    }

    /// The end of all that such an offset could lead a round to.
    pub fn reach(self) -> u64 {
        self.start() + SLOTS + (1 << self.offset_bits()) + 8 * ROUND / LANES
    }
}
