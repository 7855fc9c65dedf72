//! Sums of `weight * decay(base + shift)`, where each cut has its own shift and each term counts
//! for a range of cuts.
//!
//! Small sums are done term by term. For large ones the terms, sorted by base, form a binary tree
//! whose nodes hold the moments of their current terms, as in the multipole method. A node whose
//! terms are all about equally long is summed by one series, so a cut visits few nodes per level.

use std::ops::Range;

use super::decay::{Decay, SERIES_TERMS};

/// About how many terms could be summed directly for the cost of one update or query of the tree.
const TREE_COST: usize = 64;
const LEAF_TERMS: usize = 32;
/// A node is summed by its series if its terms' length is at least this many times their spread.
const SEPARATION: i64 = 4;

#[derive(Clone)]
pub struct Term {
    pub base: i64,
    pub weight: f64,
    pub cuts: Range<usize>,
}

/// Adds each cut's sum to its score.
pub fn add(terms: &[Term], shift: impl Fn(usize) -> i64, decay: &Decay, scores: &mut [f64]) {
    if terms.is_empty() {
        return;
    }
    let shifts: Vec<i64> = (0..scores.len()).map(shift).collect();
    let direct_cost: usize = terms.iter().map(|term| term.cuts.len()).sum();
    if direct_cost > TREE_COST * (terms.len() + scores.len()) {
        return add_by_tree(terms.to_vec(), &shifts, decay, scores);
    }
    for term in terms {
        for cut in term.cuts.clone() {
            scores[cut] += term.weight * decay.at(term.base + shifts[cut]);
        }
    }
}

fn add_by_tree(mut terms: Vec<Term>, shifts: &[i64], decay: &Decay, scores: &mut [f64]) {
    terms.sort_by_key(|term| term.base);
    let mut changes: Vec<(usize, usize, bool)> = (terms.iter().enumerate())
        .flat_map(|(index, term)| {
            [
                (term.cuts.start, index, true),
                (term.cuts.end, index, false),
            ]
        })
        .collect();
    changes.sort_unstable();
    let mut changes = changes.into_iter().peekable();
    let mut tree = Tree::new(&terms);
    for (cut, score) in scores.iter_mut().enumerate() {
        while let Some((_, index, enters)) = changes.next_if(|change| change.0 == cut) {
            tree.update(index, enters);
        }
        *score += tree.sum(cut, shifts[cut], decay);
    }
}

#[derive(Clone, Default)]
struct Node {
    centre: i64,
    /// No base is further from the centre.
    radius: i64,
    current_terms: usize,
    /// The sums of `weight * ((base - centre) / radius)^n` over the current terms.
    moments: [f64; SERIES_TERMS],
}

struct Tree<'a> {
    terms: &'a [Term],
    /// Node n has the children 2n and 2n + 1. The second half are the leaves.
    nodes: Vec<Node>,
    stack: Vec<usize>,
}

impl<'a> Tree<'a> {
    fn new(terms: &'a [Term]) -> Self {
        let leaves = terms.len().div_ceil(LEAF_TERMS).next_power_of_two();
        let mut nodes = vec![Node::default(); 2 * leaves];
        for level in 0..=leaves.ilog2() {
            let groups = terms.chunks((leaves >> level) * LEAF_TERMS);
            for (node, group) in nodes[1 << level..].iter_mut().zip(groups) {
                let (least, most) = (group[0].base, group[group.len() - 1].base);
                node.centre = least + (most - least) / 2;
                node.radius = (most - node.centre).max(1);
            }
        }
        let stack = Vec::new();
        Self {
            terms,
            nodes,
            stack,
        }
    }

    fn update(&mut self, index: usize, enters: bool) {
        let term = &self.terms[index];
        let mut position = self.nodes.len() / 2 + index / LEAF_TERMS;
        while position > 0 {
            let node = &mut self.nodes[position];
            node.current_terms = match enters {
                true => node.current_terms + 1,
                false => node.current_terms - 1,
            };
            let ratio = (term.base - node.centre) as f64 / node.radius as f64;
            let mut part = if enters { term.weight } else { -term.weight };
            for moment in &mut node.moments {
                *moment += part;
                part *= ratio;
            }
            position /= 2;
        }
    }

    fn sum(&mut self, cut: usize, shift: i64, decay: &Decay) -> f64 {
        let leaves = self.nodes.len() / 2;
        let mut sum = 0.0;
        self.stack.push(1);
        while let Some(position) = self.stack.pop() {
            let node = &self.nodes[position];
            let length = node.centre + shift;
            if node.current_terms == 0 {
                continue;
            }
            if length >= SEPARATION * node.radius {
                let ratio = node.radius as f64 / (length + 1) as f64;
                let series = (node.moments.iter().zip(&decay.series).rev())
                    .fold(0.0, |rest, (moment, factor)| rest * ratio + moment * factor);
                sum += decay.at(length) * series;
            } else if position < leaves {
                self.stack.extend([2 * position, 2 * position + 1]);
            } else {
                let leaf = self.terms[(position - leaves) * LEAF_TERMS..].iter();
                for term in leaf.take(LEAF_TERMS).filter(|t| t.cuts.contains(&cut)) {
                    sum += term.weight * decay.at(term.base + shift);
                }
            }
        }
        sum
    }
}
