//! Block order by the extended travelling-salesman score (Newell and Pupyrev, "Improved Basic Block
//! Reordering"): a fall-through is worth its count, and a short jump a tenth of that or less.
//!
//! Every block starts as a chain. Chains are merged greedily, one of them possibly cut in two
//! first, and are then sorted by density. A merge is scored by the jumps whose length it changes.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::greedy::{self, EPSILON, Model};
use super::{Jump, Node};

/// A jump that falls through also disappears, if it is unconditional.
const UNCONDITIONAL_FALL_THROUGH: f64 = 1.05;
const NEAR_JUMP: f64 = 0.1;
const FORWARD_WINDOW: i64 = 1024;
const BACKWARD_WINDOW: i64 = 640;
const LONGEST_CHAIN: usize = 512;
/// Longer chains are cut only where that makes a new fall-through.
const LONGEST_CHAIN_CUT_ANYWHERE: usize = 32;
/// Keeps lukewarm code out of the cache lines of hot code.
const LARGEST_DENSITY_RATIO: f64 = 100.0;
/// The given order is kept if it scores this many times better. Sorting by density is worth a smaller loss.
const GIVEN_ORDER_LEAD: f64 = 1.02;
const WORK_PER_JUMP: u64 = 4096;

/// The new order of `blocks`, which are given in their original order. Block 0 stays first, and
/// blocks that never ran come last. `jumps` are all the edges, those that never ran too.
pub fn order_blocks(blocks: &[Node], jumps: &[Jump]) -> Vec<u32> {
    if blocks.len() <= 2 {
        return (0..blocks.len() as u32).collect();
    }
    let jumps = without_duplicates(jumps);
    let mut layout = Layout::new(blocks, &jumps);
    let between_chains: Vec<_> = (0..)
        .zip(&layout.edges)
        .map(|(index, edge)| (index, [edge.from, edge.to].map(|b| layout.block(b).chain)))
        .filter(|(_, [a, b])| a != b)
        .collect();
    let budget = WORK_PER_JUMP * (256 + between_chains.len() as u64);
    greedy::merge_chains(
        &mut layout,
        blocks.len(),
        between_chains.into_iter(),
        budget,
    );
    let merged = layout.concatenate(jumps);
    // Greedy merges and the limits on them can lose to the compiler.
    let given = layout.given_order(blocks);
    match layout.score(&given) > GIVEN_ORDER_LEAD * layout.score(&merged) {
        true => given,
        false => merged,
    }
}

fn without_duplicates(jumps: &[Jump]) -> Vec<Jump> {
    let mut jumps = jumps.to_vec();
    jumps.sort_unstable_by_key(|jump| (jump.from, jump.to));
    jumps.dedup_by(|next, kept| {
        let same = (next.from, next.to) == (kept.from, kept.to);
        if same {
            kept.count = kept.count.saturating_add(next.count);
        }
        same
    });
    jumps
}

struct Block {
    size: i64,
    chain: u32,
    /// Within the chain.
    offset: i64,
    /// Its only predecessor has no other successor, so the two are never parted.
    is_tied: bool,
}

/// A jump that ran, and is no self-loop.
struct Edge {
    from: u32,
    to: u32,
    fall_through_score: f64,
    near_score: f64,
}

impl Edge {
    /// `distance` runs from the end of the source to the start of the target.
    fn score(&self, distance: i64) -> f64 {
        // Whichever window doesn't apply gives more than 1.
        let forward = (FORWARD_WINDOW - distance) as f64 * (1.0 / FORWARD_WINDOW as f64);
        let backward = (BACKWARD_WINDOW + distance) as f64 * (1.0 / BACKWARD_WINDOW as f64);
        match distance {
            0 => self.fall_through_score,
            _ => self.near_score * forward.min(backward).max(0.0),
        }
    }
}

#[derive(Default)]
struct Chain {
    blocks: SmallVec<[u32; 4]>,
    inner_edges: SmallVec<[u32; 4]>,
    size: i64,
    count: f64,
    /// Found when first needed.
    cuts: Option<Vec<Cut>>,
}

/// A place where a chain may be cut.
struct Cut {
    offset: i64,
    /// What the chain's own jumps gain if the two parts change places.
    swap_gain: f64,
    /// What they lose at least if another chain goes between the parts.
    least_loss: f64,
}

/// A way to merge chain X, cut into X1 and X2, with chain Y.
#[derive(Clone, Copy)]
struct Plan {
    x: u32,
    y: u32,
    /// Where X2 starts in X.
    cut: i64,
    shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    X1YX2,
    YX2X1,
    X2X1Y,
}

struct Layout {
    blocks: Vec<Block>,
    /// By their ends.
    edges: Vec<Edge>,
    /// Each is numbered after one of its blocks, and the entry's is 0.
    chains: Vec<Chain>,
}

impl Layout {
    fn new(nodes: &[Node], jumps: &[Jump]) -> Self {
        let mut successors = vec![0u32; nodes.len()];
        let mut predecessors = vec![0u32; nodes.len()];
        let mut flows = vec![[0.0f64; 2]; nodes.len()];
        for jump in jumps {
            successors[jump.from as usize] += 1;
            if jump.from != jump.to {
                predecessors[jump.to as usize] += 1;
                flows[jump.from as usize][0] += jump.count as f64;
                flows[jump.to as usize][1] += jump.count as f64;
            }
        }
        let mut counts: Vec<f64> = (nodes.iter().zip(flows))
            .map(|(node, [out, into])| (node.count as f64).max(out).max(into))
            .collect();
        counts[0] = counts[0].max(1.0);

        let mut blocks: Vec<Block> = (nodes.iter())
            .map(|node| Block {
                size: node.size.max(1).into(),
                chain: 0,
                offset: 0,
                is_tied: false,
            })
            .collect();
        let mut tied_successors = vec![None; nodes.len()];
        let mut edges = Vec::with_capacity(jumps.len());
        for jump in jumps.iter().filter(|jump| jump.from != jump.to) {
            let (from, to) = (jump.from as usize, jump.to as usize);
            let is_only_exit = successors[from] == 1;
            let equally_cold = (counts[from] == 0.0) == (counts[to] == 0.0);
            if is_only_exit && predecessors[to] == 1 && to != 0 && equally_cold {
                tied_successors[from] = Some(jump.to);
                blocks[to].is_tied = true;
            }
            if jump.count > 0 {
                let factor = match is_only_exit {
                    true => UNCONDITIONAL_FALL_THROUGH,
                    false => 1.0,
                };
                edges.push(Edge {
                    from: jump.from,
                    to: jump.to,
                    fall_through_score: factor * jump.count as f64,
                    near_score: NEAR_JUMP * jump.count as f64,
                });
            }
        }
        let chains = Vec::new();
        let mut layout = Self {
            blocks,
            edges,
            chains,
        };
        layout.start_chains(&counts, &tied_successors);
        layout
    }

    /// With the blocks that never ran last.
    fn given_order(&self, nodes: &[Node]) -> Vec<u32> {
        let mut ran: Vec<_> = nodes.iter().map(|node| node.count > 0).collect();
        let ends = self.edges.iter().flat_map(|edge| [edge.from, edge.to]);
        ends.chain([0]).for_each(|block| ran[block as usize] = true);
        let mut order: Vec<_> = (0..nodes.len() as u32).collect();
        order.sort_by_key(|&block| !ran[block as usize]);
        order
    }

    fn score(&self, order: &[u32]) -> f64 {
        let (mut starts, mut end) = (vec![0; order.len()], 0);
        for &block in order {
            starts[block as usize] = end;
            end += self.block(block).size;
        }
        let score = |edge: &Edge| {
            let source_end = starts[edge.from as usize] + self.block(edge.from).size;
            edge.score(starts[edge.to as usize] - source_end)
        };
        self.edges.iter().map(score).sum()
    }

    /// Makes a chain of each run of tied blocks.
    fn start_chains(&mut self, counts: &[f64], tied_successors: &[Option<u32>]) {
        self.chains.resize_with(counts.len(), Chain::default);
        let mut placed = vec![false; counts.len()];
        // What the first pass leaves are cycles of tied blocks.
        for in_cycle in [false, true] {
            for head in 0..counts.len() {
                if self.blocks[head].is_tied != in_cycle {
                    continue;
                }
                let mut next = Some(head as u32);
                while let Some(block) = next.filter(|&block| !placed[block as usize]) {
                    placed[block as usize] = true;
                    self.chains[head].blocks.push(block);
                    self.chains[head].count += counts[block as usize];
                    next = tied_successors[block as usize];
                }
                self.place(head as u32);
            }
        }
        for (index, edge) in (0..).zip(&self.edges) {
            let chain = self.blocks[edge.from as usize].chain;
            if chain == self.blocks[edge.to as usize].chain {
                self.chains[chain as usize].inner_edges.push(index);
            }
        }
    }

    fn block(&self, index: u32) -> &Block {
        &self.blocks[index as usize]
    }

    fn chain(&self, index: u32) -> &Chain {
        &self.chains[index as usize]
    }

    fn place(&mut self, index: u32) {
        let chain = &mut self.chains[index as usize];
        chain.size = 0;
        chain.cuts = None;
        for &block in &chain.blocks {
            let block = &mut self.blocks[block as usize];
            (block.chain, block.offset) = (index, chain.size);
            chain.size += block.size;
        }
    }

    fn are_alike(&self, chains: [u32; 2]) -> bool {
        let [a, b] = chains.map(|index| self.chain(index).count / self.chain(index).size as f64);
        a.max(b) <= LARGEST_DENSITY_RATIO * a.min(b)
    }

    fn may_merge(&self, chains: [u32; 2]) -> bool {
        let [a, b] = chains.map(|index| self.chain(index).blocks.len());
        a + b < LONGEST_CHAIN && self.are_alike(chains)
    }

    /// An edge within a chain, the offsets of its two blocks, and its distance.
    fn span(&self, edge: u32) -> (&Edge, i64, i64, i64) {
        let edge = &self.edges[edge as usize];
        let (from, to) = (self.block(edge.from), self.block(edge.to));
        let distance = to.offset - from.offset - from.size;
        (edge, from.offset, to.offset, distance)
    }

    fn find_cuts(&self, chain: &Chain, work: &mut u64) -> Vec<Cut> {
        if chain.blocks.len() > LONGEST_CHAIN_CUT_ANYWHERE {
            return Vec::new();
        }
        let mut cuts = Vec::with_capacity(chain.blocks.len() - 1);
        let later = chain.blocks[1..].iter().map(|&block| self.block(block));
        cuts.extend(later.filter(|block| !block.is_tied).map(|block| Cut {
            offset: block.offset,
            swap_gain: 0.0,
            least_loss: 0.0,
        }));
        *work += (chain.blocks.len() + chain.inner_edges.len()) as u64;
        for &edge in &chain.inner_edges {
            let (edge, from, to, distance) = self.span(edge);
            let swapped = distance - (to - from).signum() * chain.size;
            let gain = edge.score(swapped) - edge.score(distance);
            let first = cuts.partition_point(|cut| cut.offset <= from.min(to));
            let spanned = cuts[first..].iter_mut();
            for cut in spanned.take_while(|cut| cut.offset <= from.max(to)) {
                cut.swap_gain += gain;
                if distance == 0 {
                    cut.least_loss = edge.fall_through_score - edge.near_score;
                }
            }
        }
        cuts
    }

    /// As [`Cut::least_loss`], for any `cut` inside the chain.
    fn least_loss(&self, chain: &Chain, cut: i64) -> f64 {
        let after = (chain.blocks).partition_point(|&block| self.block(block).offset < cut);
        let ends = (chain.blocks[after - 1], chain.blocks[after]);
        let found = (self.edges).binary_search_by_key(&ends, |edge| (edge.from, edge.to));
        found.map_or(0.0, |it| {
            self.edges[it].fall_through_score - self.edges[it].near_score
        })
    }

    fn best_case(&self, edges: &[u32]) -> f64 {
        let score = |&edge: &u32| self.edges[edge as usize].fall_through_score;
        edges.iter().map(score).sum()
    }

    /// The score of the `edges` between the two chains.
    fn score_between(&self, plan: Plan, edges: &[u32]) -> f64 {
        let (x_size, y_size) = (self.chain(plan.x).size, self.chain(plan.y).size);
        let x2_size = x_size - plan.cut;
        let (x1_shift, x2_shift, y_shift) = match plan.shape {
            Shape::X1YX2 => (0, y_size, plan.cut),
            Shape::YX2X1 => (y_size + x2_size, y_size - plan.cut, 0),
            Shape::X2X1Y => (x2_size, -plan.cut, x_size),
        };
        let address = |block: &Block| match block {
            _ if block.chain == plan.y => block.offset + y_shift,
            _ if block.offset < plan.cut => block.offset + x1_shift,
            _ => block.offset + x2_shift,
        };
        let score = |&edge: &u32| {
            let edge = &self.edges[edge as usize];
            let from = self.block(edge.from);
            edge.score(address(self.block(edge.to)) - address(from) - from.size)
        };
        edges.iter().map(score).sum()
    }

    /// What X's own jumps lose by having Y at the cut. Stops counting at `enough`.
    fn insertion_loss(&self, plan: Plan, enough: f64, work: &mut u64) -> f64 {
        let mut loss = 0.0;
        for &edge in &self.chain(plan.x).inner_edges {
            *work += 1;
            let (edge, from, to, distance) = self.span(edge);
            if (from < plan.cut) != (to < plan.cut) {
                let longer = distance + (to - from).signum() * self.chain(plan.y).size;
                loss += edge.score(distance) - edge.score(longer);
                if loss >= enough {
                    break;
                }
            }
        }
        loss
    }

    /// Improves `best` by the merges that cut `x`, or put it whole before `y`.
    fn try_merges(
        &self,
        [x, y]: [u32; 2],
        edges: &[u32],
        best: &mut (f64, Option<Plan>),
        work: &mut u64,
    ) {
        let (x_chain, y_blocks) = (self.chain(x), &self.chain(y).blocks);
        let between = || edges.iter().map(|&edge| &self.edges[edge as usize]);
        let best_case = self.best_case(edges);
        let all_near: f64 = between().map(|edge| edge.near_score).sum();
        // Only a cut at one of these can make a jump between the chains fall through.
        let seam = |edge: &Edge| match edge.to == y_blocks[0] {
            true => Some(self.block(edge.from).offset + self.block(edge.from).size),
            false => (Some(&edge.from) == y_blocks.last()).then(|| self.block(edge.to).offset),
        };
        let seams: SmallVec<[i64; 4]> = between().filter_map(seam).collect();
        // `hope` bounds the score between the chains. `own_gain` is that of X's own jumps; for an insertion, an upper
        // bound of it.
        let mut attempt = |best: &mut (f64, _), shape, cut, hope: f64, own_gain: f64| {
            let keeps_entry_first = match shape {
                Shape::X1YX2 => y != 0,
                Shape::YX2X1 => x != 0,
                Shape::X2X1Y => x != 0 && y != 0,
            };
            if !keeps_entry_first || hope + own_gain <= best.0 {
                return;
            }
            *work += edges.len() as u64;
            let plan = Plan { x, y, cut, shape };
            let between = self.score_between(plan, edges);
            let mut gain = between + own_gain;
            if shape == Shape::X1YX2 && cut < x_chain.size && gain > best.0 {
                gain = between - self.insertion_loss(plan, between - best.0, work);
            }
            if gain > best.0 + EPSILON * best.0.min(1.0) {
                *best = (gain, Some(plan));
            }
        };
        attempt(best, Shape::X1YX2, x_chain.size, best_case, 0.0);
        for &cut in seams.iter().filter(|&&cut| 0 < cut && cut < x_chain.size) {
            attempt(
                best,
                Shape::X1YX2,
                cut,
                best_case,
                -self.least_loss(x_chain, cut),
            );
        }
        for cut in x_chain.cuts.iter().flatten() {
            let hope = match seams.contains(&cut.offset) {
                true => best_case,
                false => all_near,
            };
            // Most cuts cost more than they could gain.
            if hope + cut.swap_gain.max(-cut.least_loss) > best.0 {
                attempt(best, Shape::X1YX2, cut.offset, hope, -cut.least_loss);
                attempt(best, Shape::YX2X1, cut.offset, hope, cut.swap_gain);
                attempt(best, Shape::X2X1Y, cut.offset, hope, cut.swap_gain);
            }
        }
    }

    /// Joins chains end to start along the jumps that are left, and sorts the runs by density.
    fn concatenate(&self, mut jumps: Vec<Jump>) -> Vec<u32> {
        // Where the profile is silent, the compiler's own fall-through is the best guess.
        jumps.sort_by_key(|jump| (Reverse(jump.count), jump.to != jump.from + 1));
        let mut next: Vec<Option<u32>> = vec![None; self.chains.len()];
        let mut starts_run: Vec<bool> = self.chains.iter().map(|c| c.size > 0).collect();
        let mut other_end: Vec<u32> = (0..self.chains.len() as u32).collect();
        for jump in jumps {
            let (a, b) = (self.block(jump.from).chain, self.block(jump.to).chain);
            let is_possible = self.chain(a).blocks.last() == Some(&jump.from)
                && self.block(jump.to).offset == 0
                && next[a as usize].is_none()
                && starts_run[b as usize]
                && b != 0
                && other_end[a as usize] != b;
            if is_possible && (jump.count > 0 || self.are_alike([a, b])) {
                next[a as usize] = Some(b);
                starts_run[b as usize] = false;
                let (first, last) = (other_end[a as usize], other_end[b as usize]);
                (other_end[first as usize], other_end[last as usize]) = (last, first);
            }
        }
        let run = |first| {
            std::iter::successors(Some(first), |&index| next[index as usize])
                .map(|index| self.chain(index))
        };
        let mut runs: Vec<(f64, u32)> = (0..self.chains.len() as u32)
            .filter(|&first| starts_run[first as usize])
            .map(|first| {
                let count: f64 = run(first).map(|chain| chain.count).sum();
                let size: i64 = run(first).map(|chain| chain.size).sum();
                (count / size as f64, first)
            })
            .collect();
        runs[1..].sort_by(|a, b| b.0.total_cmp(&a.0));
        (runs.iter().flat_map(|&(_, first)| run(first)))
            .flat_map(|chain| chain.blocks.iter().copied())
            .collect()
    }
}

impl Model for Layout {
    type Plan = Plan;

    fn bound(&self, chains: [u32; 2], edges: &[u32]) -> f64 {
        match self.may_merge(chains) {
            true => self.best_case(edges),
            false => 0.0,
        }
    }

    fn evaluate(&mut self, [a, b]: [u32; 2], edges: &[u32], work: &mut u64) -> Option<(f64, Plan)> {
        if !self.may_merge([a, b]) {
            return None;
        }
        let mut best = (EPSILON, None);
        for [x, y] in [[a, b], [b, a]] {
            if self.chain(x).cuts.is_none() {
                self.chains[x as usize].cuts = Some(self.find_cuts(self.chain(x), work));
            }
            self.try_merges([x, y], edges, &mut best, work);
        }
        best.1.map(|plan| (best.0, plan))
    }

    fn merge(&mut self, [kept, _]: [u32; 2], edges: &[u32], plan: Plan) {
        let mut x = std::mem::take(&mut self.chains[plan.x as usize]);
        let y = std::mem::take(&mut self.chains[plan.y as usize]);
        let cut = (x.blocks).partition_point(|&block| self.block(block).offset < plan.cut);
        let (x1, x2) = x.blocks.split_at(cut);
        let parts = match plan.shape {
            Shape::X1YX2 => [x1, &y.blocks, x2],
            Shape::YX2X1 => [&y.blocks, x2, x1],
            Shape::X2X1Y => [x2, x1, &y.blocks],
        };
        let mut blocks = SmallVec::with_capacity(x.blocks.len() + y.blocks.len());
        parts.iter().for_each(|part| blocks.extend_from_slice(part));
        x.blocks = blocks;
        x.inner_edges.extend_from_slice(&y.inner_edges);
        x.inner_edges.extend_from_slice(edges);
        x.count += y.count;
        self.chains[kept as usize] = x;
        self.place(kept);
    }
}
