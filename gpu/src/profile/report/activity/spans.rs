//! Sets of moments, as sorted ranges that don't touch.

use std::ops::Range;

pub struct Spans {
    ranges: Vec<Range<u64>>,
    /// The length of all the ranges before each, and then of them all.
    lengths: Vec<u64>,
}

impl FromIterator<Range<u64>> for Spans {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|it| !it.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        let mut lengths = vec![0];
        for range in &ranges {
            lengths.push(lengths[lengths.len() - 1] + (range.end - range.start));
        }
        Self { ranges, lengths }
    }
}

impl Spans {
    pub fn length(&self) -> u64 {
        self.lengths[self.ranges.len()]
    }

    /// How long the two sets have in common. It takes time in proportion to the size of `other`.
    pub fn shared_with(&self, other: &Self) -> u64 {
        (other
            .ranges
            .iter()
            .map(|it| self.length_before(it.end) - self.length_before(it.start)))
        .sum()
    }

    fn length_before(&self, time: u64) -> u64 {
        let whole = self.ranges.partition_point(|range| range.end <= time);
        let part = self
            .ranges
            .get(whole)
            .map_or(0, |it| time.saturating_sub(it.start));
        self.lengths[whole] + part
    }
}
