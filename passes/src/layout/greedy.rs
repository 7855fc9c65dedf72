//! The loop that block order and function order share: while some pair of connected chains gains
//! by being merged, merge the pair that gains most.
//!
//! Pairs wait in a heap under an upper bound of their gain, and are evaluated only on reaching the
//! top. Once the budget of work is spent, a pair that reaches the top is merged if it gains at all,
//! so a graph with huge hubs still costs about one evaluation per pair.

use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A smaller gain is rounding noise.
pub const EPSILON: f64 = 1e-8;

/// What merging is worth. `edges` are the indexes of the edges between the two `chains`.
pub trait Model {
    type Plan: Copy;

    /// An upper estimate of the gain, which should be cheap.
    fn bound(&self, chains: [u32; 2], edges: &[u32]) -> f64;

    /// The best way to merge, if one gains over [`EPSILON`]. Adds the steps that it took to `work`.
    fn evaluate(
        &mut self,
        chains: [u32; 2],
        edges: &[u32],
        work: &mut u64,
    ) -> Option<(f64, Self::Plan)>;

    /// Moves the second chain into the first.
    fn merge(&mut self, chains: [u32; 2], edges: &[u32], plan: Self::Plan);
}

/// Two chains and the edges between them. It has no edges once it is absorbed.
struct Pair<Plan> {
    chains: [u32; 2],
    edges: SmallVec<[u32; 4]>,
    /// The priority of the pair's one valid entry in the heap, or zero.
    queued: f64,
    /// Valid until either chain changes.
    evaluated: Option<(f64, Plan)>,
}

/// A pair in the heap, as one number so that comparing takes no branch. Positive floats order as their bits do. Of
/// equals, the earliest pair goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u128);

impl Entry {
    fn new(priority: f64, pair: u32) -> Self {
        Self(u128::from(priority.to_bits()) << 64 | u128::from(!pair))
    }

    fn pair(self) -> u32 {
        !(self.0 as u32)
    }
}

struct Merger<'a, M: Model> {
    model: &'a mut M,
    pairs: Vec<Pair<M::Plan>>,
    pairs_of_chain: Vec<SmallVec<[u32; 4]>>,
    heap: BinaryHeap<Entry>,
    /// Scratch space: the merged chain's pair with each neighbour.
    pair_with: Vec<Option<u32>>,
    work: u64,
    budget: u64,
}

/// Merges chains `0..chain_count`. `edges` gives each edge's index and the two distinct chains
/// that it joins. A merged chain keeps the lower of the two numbers.
pub fn merge_chains<M: Model>(
    model: &mut M,
    chain_count: usize,
    edges: impl Iterator<Item = (u32, [u32; 2])>,
    budget: u64,
) {
    let mut merger = Merger {
        model,
        pairs: Vec::new(),
        pairs_of_chain: vec![SmallVec::new(); chain_count],
        heap: BinaryHeap::new(),
        pair_with: vec![None; chain_count],
        work: 0,
        budget,
    };
    merger.connect(edges);
    while let Some(entry) = merger.heap.pop() {
        let index = entry.pair();
        if entry == Entry::new(merger.pairs[index as usize].queued, index) {
            merger.consider(index);
        }
    }
}

impl<M: Model> Merger<'_, M> {
    fn connect(&mut self, edges: impl Iterator<Item = (u32, [u32; 2])>) {
        let mut known = FxHashMap::default();
        known.reserve(edges.size_hint().0);
        self.pairs.reserve(edges.size_hint().0);
        for (edge, [a, b]) in edges {
            let chains = [a.min(b), a.max(b)];
            let index = *known.entry(chains).or_insert_with(|| {
                let index = self.pairs.len() as u32;
                self.pairs.push(Pair {
                    chains,
                    edges: SmallVec::new(),
                    queued: 0.0,
                    evaluated: None,
                });
                self.pairs_of_chain[a as usize].push(index);
                self.pairs_of_chain[b as usize].push(index);
                index
            });
            self.pairs[index as usize].edges.push(edge);
        }
        for index in 0..self.pairs.len() as u32 {
            self.raise_to_bound(index);
        }
    }

    fn enqueue(&mut self, index: u32, priority: f64) {
        self.pairs[index as usize].queued = priority;
        self.heap.push(Entry::new(priority, index));
    }

    fn raise_to_bound(&mut self, index: u32) {
        let pair = &self.pairs[index as usize];
        self.work += pair.edges.len() as u64;
        let bound = self.model.bound(pair.chains, &pair.edges);
        if bound > pair.queued.max(EPSILON) {
            self.enqueue(index, bound);
        }
    }

    fn consider(&mut self, index: u32) {
        let pair = &mut self.pairs[index as usize];
        pair.queued = 0.0;
        if pair.evaluated.is_none() {
            pair.evaluated = self
                .model
                .evaluate(pair.chains, &pair.edges, &mut self.work);
        }
        let Some((gain, plan)) = pair.evaluated else {
            return;
        };
        let entry = Entry::new(gain, index);
        if self.work < self.budget && self.heap.peek().is_some_and(|top| *top > entry) {
            return self.enqueue(index, gain);
        }
        let chains = pair.chains;
        self.model
            .merge(chains, &std::mem::take(&mut pair.edges), plan);
        self.reconnect(chains);
    }

    /// Gives `kept` the neighbours of `gone`, joining the pairs with a neighbour that both had.
    fn reconnect(&mut self, [kept, gone]: [u32; 2]) {
        let mut indexes = std::mem::take(&mut self.pairs_of_chain[kept as usize]);
        indexes.extend_from_slice(&std::mem::take(&mut self.pairs_of_chain[gone as usize]));
        let neighbour_in = |[a, b]: [u32; 2]| if a == kept || a == gone { b } else { a };
        indexes.retain(|&mut index| {
            let pair = &mut self.pairs[index as usize];
            if pair.edges.is_empty() {
                return false;
            }
            let neighbour = neighbour_in(pair.chains);
            pair.chains = [kept.min(neighbour), kept.max(neighbour)];
            pair.evaluated = None;
            let first = *self.pair_with[neighbour as usize].get_or_insert(index);
            if first != index {
                let edges = std::mem::take(&mut pair.edges);
                let queued = std::mem::take(&mut pair.queued);
                self.pairs[first as usize].edges.extend_from_slice(&edges);
                if queued > self.pairs[first as usize].queued {
                    self.enqueue(first, queued);
                }
            }
            first == index
        });
        for &index in &indexes {
            self.pair_with[neighbour_in(self.pairs[index as usize].chains) as usize] = None;
            if self.work < self.budget {
                self.raise_to_bound(index);
            }
        }
        self.pairs_of_chain[kept as usize] = indexes;
    }
}
