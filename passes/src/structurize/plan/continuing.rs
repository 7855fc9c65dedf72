//! A loop's continue construct: its latch, and any blocks before that which only lead there.

use rustc_hash::FxHashSet;

use super::tree::{Part, Tree};
use crate::graph::{BlockId, Graph, LoopId};
use crate::structurize::routes::Routes;

impl Tree<'_> {
    /// In a body that ends in `break` or `return`, the place where the `continue`s meet lies deeper
    /// in the tree than the body's end, and so comes before it. It must be known as the continue
    /// construct from the start, or the code around it is shaped to fall into it.
    pub(super) fn continue_past_tails(&mut self, order: &[BlockId]) {
        let reducible = self.reducible;
        let mut tails = vec![Vec::new(); self.continuing.len()];
        for &block in order.iter().filter(|&&it| self.forward_edges[it] > 1) {
            let home = self.parents[block].and_then(|parent| self.home_of(parent));
            if let Some(id) = home.filter(|&id| !reducible.forest.contains(id, block)) {
                tails[id].push(block);
            }
        }
        for (id, mut tails) in (0..).map(LoopId).zip(tails) {
            let Some(latch) = tails.first().and_then(|_| self.sole_latch(id)) else {
                continue;
            };
            let is_above = |parent| reducible.dominators.dominates(self.start_of(parent), latch);
            tails.retain(|&tail| self.parents[tail].is_some_and(is_above));
            let last = tails.iter().map(|&tail| self.distances[tail]).max();
            if let Some(last) = last
                && let Some(first) = self.longest_continuing(id, latch)
                && self.forward_edges[first] > 1
                && self.distances[first] < last
            {
                self.start_continuing(id, first);
                self.distances[first] = self.repeat_distances[id];
                self.is_searched[id] = true;
            }
        }
    }

    pub(super) fn close_loop(&mut self, id: LoopId, routes: &mut Routes) {
        if let Some(first) = self.continuing[id] {
            routes.add(&self.routes[first]);
        } else if let Some(latch) = self.sole_latch(id)
            // Every driver brings lanes together at a merge block; not every one at a continue.
            && !self.reducible.is_convergent[latch]
        {
            // The latch serves as the continue block, which saves adding one.
            self.start_continuing(id, latch);
        }
        routes.remove(self.repeat_distances[id]);
        routes.leave_loop();
    }

    /// Starts its loop's continue construct at `first`, if all paths from there reach the latch.
    pub(super) fn claim_as_continuing(&mut self, first: BlockId) -> bool {
        let reducible = self.reducible;
        let home = self.parents[first].and_then(|parent| match parent {
            Part::Block(parent) => self.homes[parent],
            Part::Loop(_) => None,
        });
        let Some(id) = home.filter(|&id| !self.is_searched[id] && !reducible.has_kept_blocks)
        else {
            return false;
        };
        let Some(latch) = self.sole_latch(id) else {
            self.is_searched[id] = true;
            return false;
        };
        if !reducible.dominators.dominates(first, latch) {
            return false;
        }
        // If this block fails, so do those that dominate it.
        self.is_searched[id] = true;
        let is_in_loop = |block| reducible.forest.contains(id, block);
        let is_fit = self.leads_only_to(first, &mut FxHashSet::from_iter([latch]), is_in_loop);
        self.continuing[id] = is_fit.then_some(first);
        is_fit
    }

    fn start_continuing(&mut self, id: LoopId, first: BlockId) {
        let parent = self.parents[first].expect("the loop's header is above it");
        let branch = self.branch_mut(parent);
        branch.arms.retain(|child| *child != first);
        branch.followers.retain(|child| *child != first);
        self.continuing[id] = Some(first);
    }

    /// The loop's only block with a way back, if its only other edge breaks from the loop.
    fn sole_latch(&self, id: LoopId) -> Option<BlockId> {
        let reducible = self.reducible;
        let header = reducible.forest.loops()[id].header;
        let sources = reducible.predecessors.successors(header);
        let mut latches = sources.filter(|&source| reducible.dominators.dominates(header, source));
        let latch = latches.next().filter(|_| latches.next().is_none())?;
        let mut targets = reducible.graph.successors(latch);
        let is_fit = latch != header
            && !reducible.is_switch[latch]
            && self.homes[latch] == Some(id)
            && targets.all(|target| self.distance(latch, target) >= self.repeat_distances[id]);
        is_fit.then_some(latch)
    }

    /// The earliest block but the header from which all paths reach the latch, by no convergent block.
    fn longest_continuing(&self, id: LoopId, latch: BlockId) -> Option<BlockId> {
        let reducible = self.reducible;
        let header = reducible.forest.loops()[id].header;
        let is_fit =
            |block| reducible.forest.contains(id, block) && !reducible.is_convergent[block];
        let mut first = Some(latch).filter(|&latch| is_fit(latch))?;
        let mut seen = FxHashSet::from_iter([latch]);
        while let Some(above) = self.parents[first].map(|parent| self.start_of(parent))
            && above != header
            && !reducible.has_kept_blocks
            && self.leads_only_to(above, &mut seen, is_fit)
        {
            first = above;
        }
        Some(first)
    }

    /// Whether all paths from `first` reach `seen` by blocks that are fit. It adds those blocks.
    fn leads_only_to(
        &self,
        first: BlockId,
        seen: &mut FxHashSet<BlockId>,
        is_fit: impl Fn(BlockId) -> bool,
    ) -> bool {
        let mut work = vec![first];
        while let Some(block) = work.pop() {
            if !is_fit(block) {
                return false;
            }
            if seen.insert(block) {
                work.extend(self.reducible.graph.successors(block));
            }
        }
        true
    }

    fn start_of(&self, part: Part) -> BlockId {
        match part {
            Part::Block(block) => block,
            Part::Loop(id) => self.reducible.forest.loops()[id].header,
        }
    }
}
