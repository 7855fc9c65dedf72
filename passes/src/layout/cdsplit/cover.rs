//! The score of the calls that pass over a function, at every cut.
//!
//! It depends on a cut only through the bytes saved. For a call much longer than the function, a few
//! terms of the series in those bytes are exact to rounding, and the terms of all such calls add
//! up. Calls are therefore taken longest first, and functions largest first: a function reads the
//! sum when the calls stop being long for it, and lists the rest one by one. A call is short for
//! at most [`LONG`] of the functions that it covers, so the lists are linear in the calls.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use rayon::prelude::*;

use super::decay::Decay;
use super::shape::Cut;
use super::term_sum::{self, Term};
use super::{FEWEST_BLOCKS, Section};

/// A call is long for a function if it is at least this many times the function's size.
const LONG: i64 = 32;
const TERMS: usize = 8;

/// The sums of `score / (length + 1)^n` over some calls.
type Moments = [f64; TERMS];

/// The calls that pass over one function.
#[derive(Clone, Default)]
pub struct Cover {
    long_calls: Moments,
    /// Lengths and weights.
    short_calls: Vec<(i64, f64)>,
}

impl Cover {
    pub fn scores(&self, cuts: &[Cut], decay: &Decay) -> Vec<f64> {
        let of_long_calls = |cut: &Cut| {
            (self.long_calls.iter().zip(&decay.series).rev()).fold(0.0, |rest, (moment, factor)| {
                moment * factor - rest * cut.saved as f64
            })
        };
        let mut scores: Vec<f64> = cuts.iter().map(of_long_calls).collect();
        let terms: Vec<Term> = (self.short_calls.iter())
            .map(|&(base, weight)| Term {
                base,
                weight,
                cuts: 0..cuts.len(),
            })
            .collect();
        term_sum::add(&terms, |cut| -cuts[cut].saved, decay, &mut scores);
        scores
    }
}

struct PassingCall {
    length: i64,
    weight: f64,
    covered: Range<u32>,
}

/// Moments added to ranges of functions. Nothing is ever subtracted, so a huge count in one place
/// leaves no rounding error in another.
struct RangeSums(Vec<Moments>);

fn accumulate(sum: &mut Moments, part: &Moments) {
    for (sum, part) in sum.iter_mut().zip(part) {
        *sum += part;
    }
}

impl RangeSums {
    fn add(&mut self, range: &Range<u32>, moments: &Moments) {
        let leaves = self.0.len() / 2;
        let (mut low, mut high) = (leaves + range.start as usize, leaves + range.end as usize);
        while low < high {
            if low % 2 == 1 {
                accumulate(&mut self.0[low], moments);
            }
            if high % 2 == 1 {
                accumulate(&mut self.0[high - 1], moments);
            }
            (low, high) = (low.div_ceil(2), high / 2);
        }
    }

    fn at(&self, function: u32) -> Moments {
        let mut sum = Moments::default();
        let mut position = self.0.len() / 2 + function as usize;
        while position > 0 {
            accumulate(&mut sum, &self.0[position]);
            position /= 2;
        }
        sum
    }
}

fn passing_calls(section: &Section) -> Vec<PassingCall> {
    let mut calls = Vec::new();
    for (caller, function) in (0u32..).zip(section.functions) {
        let offsets = &section.shapes[caller as usize].offsets;
        for (block, offset) in function.blocks.iter().zip(offsets) {
            let start = section.starts[caller as usize] + offset;
            for call in &block.calls {
                let covered = caller.min(call.callee) + 1..caller.max(call.callee);
                if call.count > 0 && !covered.is_empty() {
                    let site = start + i64::from(call.offset.min(block.size));
                    calls.push(PassingCall {
                        length: (section.starts[call.callee as usize] - site).abs(),
                        weight: section.call_weight(call),
                        covered,
                    });
                }
            }
        }
    }
    calls
}

/// The cover of each function that may be split.
pub fn find(section: &Section) -> Vec<Cover> {
    let mut calls = passing_calls(section);
    calls.par_sort_by_key(|call| Reverse(call.length));
    let size = |function: u32| section.shapes[function as usize].size();
    let mut waiting: Vec<u32> = ((0..).zip(section.functions))
        .filter(|(_, function)| function.blocks.len() >= FEWEST_BLOCKS)
        .map(|(index, _)| index)
        .collect();
    waiting.sort_by_key(|&function| size(function));

    let mut covers = vec![Cover::default(); section.functions.len()];
    let mut sums = RangeSums(vec![Moments::default(); 2 * covers.len()]);
    let mut listing = BTreeSet::new();
    for call in calls {
        while let Some(function) = waiting.pop_if(|next| LONG * size(*next) > call.length) {
            covers[function as usize].long_calls = sums.at(function);
            listing.insert(function);
        }
        for &function in listing.range(call.covered.clone()) {
            (covers[function as usize].short_calls).push((call.length, call.weight));
        }
        let mut moments = [call.weight * section.call_decay.at(call.length); TERMS];
        let inverse = 1.0 / (call.length + 1) as f64;
        for term in 1..TERMS {
            moments[term] = moments[term - 1] * inverse;
        }
        sums.add(&call.covered, &moments);
    }
    for function in waiting {
        covers[function as usize].long_calls = sums.at(function);
    }
    covers
}
