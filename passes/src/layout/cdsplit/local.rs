//! The score of a function's own jumps and calls, at every cut.
//!
//! An edge is scored one cut at a time only while one of its ends is in the cut's window. Over the
//! other cuts its length is a constant, or a constant plus a shift that all such edges share.

use std::ops::Range;

use super::decay::Decay;
use super::shape::Cut;
use super::term_sum::{self, Term};
use super::{Edge, Section};

/// How the length of an edge depends on the cut, while both its ends are outside the window.
#[derive(Clone, Copy)]
enum Motion {
    /// Both ends move together.
    Fixed,
    /// A warm block, and this function's hot part or an earlier function.
    WarmToEarlier,
    /// A warm block and a later function.
    WarmToLater,
    /// A hot block and a later function.
    HotToLater,
}

/// The addresses of one function's blocks at each cut.
struct Addresses<'a> {
    cuts: &'a [Cut],
    offsets: &'a [i64],
    start: i64,
    section_end: i64,
}

impl Addresses<'_> {
    /// The start of block `boundary`, or the end of the one before: whichever is `block`.
    fn of(&self, cut: usize, block: usize, boundary: usize) -> i64 {
        let cut = &self.cuts[cut];
        let offset = self.offsets[boundary] + cut.growth_before(boundary);
        match block <= cut.last_hot {
            true => self.start + offset,
            false => self.section_end - cut.saved + offset - cut.hot_size,
        }
    }

    /// The cuts whose window holds `block`. It is warm in those before, and hot in those after.
    fn cuts_near(&self, block: usize) -> Range<usize> {
        self.cuts.partition_point(|cut| cut.window.end <= block)
            ..self.cuts.partition_point(|cut| cut.window.start <= block)
    }

    fn shift(&self, motion: Motion, cut: usize) -> i64 {
        let cut = &self.cuts[cut];
        // The hot part and the bytes saved always add up to the same, so only growth is left.
        let growth = cut.growth_before(cut.window.end);
        match motion {
            Motion::Fixed => 0,
            Motion::WarmToEarlier => growth,
            Motion::WarmToLater => growth + cut.saved,
            Motion::HotToLater => -cut.saved,
        }
    }
}

/// The scores so far of edges of one kind.
struct Sum<'a> {
    addresses: &'a Addresses<'a>,
    decay: &'a Decay,
    scores: Vec<f64>,
    /// What the fixed edges add to each cut and all later ones.
    steps: Vec<f64>,
    /// By motion.
    moving: [Vec<Term>; 4],
}

impl<'a> Sum<'a> {
    fn new(addresses: &'a Addresses<'a>, decay: &'a Decay) -> Self {
        Self {
            addresses,
            decay,
            scores: vec![0.0; addresses.cuts.len()],
            steps: vec![0.0; addresses.cuts.len() + 1],
            moving: Default::default(),
        }
    }

    fn add_near(&mut self, cuts: Range<usize>, weight: f64, length: impl Fn(usize) -> i64) {
        for cut in cuts {
            self.scores[cut] += weight * self.decay.at(length(cut));
        }
    }

    fn add_far(
        &mut self,
        cuts: Range<usize>,
        motion: Motion,
        weight: f64,
        length: impl Fn(usize) -> i64,
    ) {
        if cuts.is_empty() {
            return;
        }
        let base = length(cuts.start) - self.addresses.shift(motion, cuts.start);
        if let Motion::Fixed = motion {
            let score = weight * self.decay.at(base);
            self.steps[cuts.start] += score;
            self.steps[cuts.end] -= score;
        } else {
            self.moving[motion as usize].push(Term { base, weight, cuts });
        }
    }

    fn finish(mut self) -> Vec<f64> {
        let mut fixed = 0.0;
        for (score, step) in self.scores.iter_mut().zip(&self.steps) {
            fixed += step;
            *score += fixed;
        }
        for motion in [
            Motion::WarmToEarlier,
            Motion::WarmToLater,
            Motion::HotToLater,
        ] {
            let terms = &self.moving[motion as usize];
            let shift = |cut| self.addresses.shift(motion, cut);
            term_sum::add(terms, shift, self.decay, &mut self.scores);
        }
        self.scores
    }
}

/// The local score of function `index` at each of `cuts`.
pub fn scores(section: &Section, index: usize, cuts: &[Cut]) -> Vec<f64> {
    let addresses = &Addresses {
        cuts,
        offsets: &section.shapes[index].offsets,
        start: section.starts[index],
        section_end: section.starts[section.starts.len() - 1],
    };
    let mut jumps = Sum::new(addresses, &section.jump_decay);
    let mut calls = Sum::new(addresses, &section.call_decay);
    for (from, block) in section.functions[index].blocks.iter().enumerate() {
        for edge in block.exit.edges().filter(|edge| edge.count > 0) {
            add_jump(&mut jumps, from, edge);
        }
        for call in block.calls.iter().filter(|call| call.count > 0) {
            let is_later = call.callee as usize > index;
            let length = |cut: usize| {
                let site = addresses.of(cut, from, from) + i64::from(call.offset.min(block.size));
                let closer = if is_later { cuts[cut].saved } else { 0 };
                (section.starts[call.callee as usize] - closer - site).abs()
            };
            let (when_warm, when_hot) = match is_later {
                true => (Motion::WarmToLater, Motion::HotToLater),
                false => (Motion::WarmToEarlier, Motion::Fixed),
            };
            let (near, weight) = (addresses.cuts_near(from), section.call_weight(call));
            calls.add_far(0..near.start, when_warm, weight, length);
            calls.add_far(near.end..cuts.len(), when_hot, weight, length);
            calls.add_near(near, weight, length);
        }
    }
    (jumps.finish().into_iter().zip(calls.finish()))
        .map(|(jumps, calls)| jumps + calls)
        .collect()
}

fn add_jump(sum: &mut Sum, from: usize, edge: &Edge) {
    let Some(to) = edge.to.map(|to| to as usize) else {
        return;
    };
    let (addresses, weight) = (sum.addresses, edge.count as f64);
    let length = |cut| (addresses.of(cut, to, to) - addresses.of(cut, from, from + 1)).abs();
    let first = addresses.cuts_near(from.min(to));
    let second = addresses.cuts_near(from.max(to));
    sum.add_far(0..first.start, Motion::Fixed, weight, length);
    sum.add_near(first.clone(), weight, length);
    let apart = first.end..second.start;
    sum.add_far(apart, Motion::WarmToEarlier, weight, length);
    sum.add_near(second.start.max(first.end)..second.end, weight, length);
    let both_hot = second.end..addresses.cuts.len();
    sum.add_far(both_hot, Motion::Fixed, weight, length);
}
