//! The tree behind the plan, shaped from the leaves up so that few edges need the selector.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Scope;
use crate::graph::{BlockId, Graph, LoopId};
use crate::structurize::reducible::Reducible;
use crate::structurize::routes::{Distance, LOOP, NOTHING_HELPS, Route, Routes, SWITCH};

/// A scope costs one block and hides the nesting from a reader, so it must save several merges.
const MERGES_WORTH_A_SCOPE: u32 = 4;

/// The scopes of one item's followers all start at the item, so each makes it deeper.
const MOST_SCOPES_AT_ONCE: usize = 3;

#[derive(Clone, Copy)]
pub enum Part {
    Block(BlockId),
    Loop(LoopId),
}

/// A part's children, each named by its first block, and its own standing as a child.
#[derive(Clone, Default)]
pub struct Branch {
    pub arms: SmallVec<[BlockId; 4]>,
    pub followers: SmallVec<[BlockId; 4]>,
    pub scope: Option<Scope>,
    pub is_fallen_into: bool,
}

pub struct Tree<'a> {
    pub(super) reducible: &'a Reducible,
    /// The blocks' and then the loops'.
    branches: Vec<Branch>,
    /// The first block of each loop's continue construct.
    pub continuing: Vec<Option<BlockId>>,
    parents: Vec<Option<Part>>,
    /// The innermost loop that each block is placed in.
    pub(super) homes: Vec<Option<LoopId>>,
    pub(super) distances: Vec<Distance>,
    pub(super) repeat_distances: Vec<Distance>,
    pub(super) forward_edges: Vec<u32>,
    /// The routes out of each finished subtree.
    pub(super) routes: Vec<Routes>,
    /// Whether each loop's search for a continue construct of several blocks is over.
    is_searched: Vec<bool>,
}

impl<'a> Tree<'a> {
    pub fn new(reducible: &'a Reducible, follows: &[Option<LoopId>]) -> Self {
        let (blocks, loops) = (follows.len(), reducible.forest.loops().len());
        let mut tree = Self {
            reducible,
            branches: vec![Branch::default(); blocks + loops],
            continuing: vec![None; loops],
            parents: vec![None; blocks],
            homes: vec![None; blocks],
            distances: vec![0; blocks],
            repeat_distances: vec![0; loops],
            forward_edges: vec![0; blocks],
            routes: vec![Routes::default(); blocks],
            is_searched: vec![false; loops],
        };
        let order = tree.topological_order();
        tree.attach(&order, follows);
        for &block in order.iter().rev() {
            let mut routes = if reducible.is_dispatcher(block) {
                Routes::default()
            } else if reducible.is_switch[block] {
                tree.shape_switch(block)
            } else {
                tree.shape_selection(block)
            };
            tree.add_followers(Part::Block(block), &mut routes);
            if let Some(id) = reducible.forest.headed_by(block) {
                tree.close_loop(id, &mut routes);
                tree.add_followers(Part::Loop(id), &mut routes);
            }
            tree.routes[block] = routes;
        }
        tree
    }

    /// What an edge to `block` enters.
    pub fn part_for(&self, block: BlockId) -> Part {
        (self.reducible.forest.headed_by(block)).map_or(Part::Block(block), Part::Loop)
    }

    fn index(&self, part: Part) -> usize {
        match part {
            Part::Block(block) => block.index(),
            Part::Loop(id) => self.parents.len() + id.0 as usize,
        }
    }

    pub fn branch(&self, part: Part) -> &Branch {
        &self.branches[self.index(part)]
    }

    pub(super) fn branch_mut(&mut self, part: Part) -> &mut Branch {
        let index = self.index(part);
        &mut self.branches[index]
    }

    /// Keeps the input's order wherever the edges allow, since that is often the source's.
    fn topological_order(&mut self) -> Vec<BlockId> {
        let Reducible {
            graph, dominators, ..
        } = self.reducible;
        let forward = |source| {
            let targets = graph.successors(source);
            targets.filter(move |&target| !dominators.dominates(target, source))
        };
        for target in graph.blocks().flat_map(forward) {
            self.forward_edges[target] += 1;
        }
        let mut waiting = self.forward_edges.clone();
        let mut ready = BinaryHeap::from([Reverse(BlockId::ENTRY)]);
        let mut order = Vec::with_capacity(graph.block_count());
        while let Some(Reverse(block)) = ready.pop() {
            order.push(block);
            for target in forward(block) {
                waiting[target] -= 1;
                if waiting[target] == 0 {
                    ready.push(Reverse(target));
                }
            }
        }
        order
    }

    fn attach(&mut self, order: &[BlockId], follows: &[Option<LoopId>]) {
        let reducible = self.reducible;
        let mut depths = vec![0u32; self.branches.len()];
        let mut loop_homes = vec![None; self.continuing.len()];
        // A deeper target runs before a shallower one, and siblings run in order.
        let distance =
            |depth: u32, place: u32| Distance::from(!depth) << 32 | Distance::from(place);
        for (place, &block) in (0..).zip(order) {
            let dominator = reducible.dominators.immediate(block).map(Part::Block);
            let parent = follows[block].map(Part::Loop).or(dominator);
            let mut depth = parent.map_or(1, |parent| depths[self.index(parent)] + 1);
            self.parents[block] = parent;
            self.distances[block] = distance(depth, place);
            self.homes[block] = parent.and_then(|parent| match parent {
                Part::Block(parent) => self.homes[parent],
                Part::Loop(id) => loop_homes[id],
            });
            if let Some(parent) = parent {
                let is_arm = self.forward_edges[block] == 1
                    && matches!(parent, Part::Block(parent) if !reducible.is_dispatcher(parent));
                let branch = self.branch_mut(parent);
                match is_arm {
                    true => branch.arms.push(block),
                    false => branch.followers.push(block),
                }
            }
            if let Some(id) = reducible.forest.headed_by(block) {
                depths[self.index(Part::Loop(id))] = depth;
                depth += 2;
                self.repeat_distances[id] = distance(depth, place);
                loop_homes[id] = self.homes[block].replace(id);
            }
            depths[block] = depth;
        }
    }

    pub(super) fn distance(&self, source: BlockId, target: BlockId) -> Distance {
        match self.reducible.repeated_by(source, target) {
            Some(id) => self.repeat_distances[id],
            None => self.distances[target],
        }
    }

    fn shape_selection(&mut self, block: BlockId) -> Routes {
        // If the first arm doesn't fall through, the second needn't nest.
        let dominators = &self.reducible.dominators;
        let arms = &mut self.branches[block].arms;
        arms.sort_by_key(|&arm| {
            (
                Reverse(self.routes[arm].nearest()),
                dominators.span(arm).len(),
            )
        });

        let mut routes = Routes::default();
        for target in self.reducible.graph.successors(block) {
            match self.branches[block].arms.contains(&target) {
                true => routes.add_arm(&self.routes[target]),
                false => routes.add_arm(&Routes::edge(self.distance(block, target))),
            }
        }
        routes
    }

    /// Extends `routes`, those of a part's head, over its followers, and gives them their scopes.
    fn add_followers(&mut self, part: Part, routes: &mut Routes) {
        let mut followers = std::mem::take(&mut self.branch_mut(part).followers);
        let (mut scopes, mut needs_guards) = (0, false);
        let mut small_scopes = SmallVec::<[BlockId; MOST_SCOPES_AT_ONCE]>::new();
        followers.retain(|&mut follower| {
            let route = routes.remove(self.distances[follower]);
            let skipping = route.map_or(0, |route| route.skipping);
            if skipping & (LOOP | NOTHING_HELPS) == LOOP && self.claim_as_continuing(follower) {
                return false;
            }
            let route = route.filter(|_| scopes < MOST_SCOPES_AT_ONCE);
            let scope = route.and_then(|route| choose_scope(route, routes.is_empty()));
            self.branch_mut(self.part_for(follower)).scope = scope;
            scopes += usize::from(scope.is_some());
            needs_guards |= skipping != 0
                && scope != Some(Scope::Loop)
                && (scope.is_none() || skipping != SWITCH);
            if scope.is_some() && route.is_some_and(|route| route.edges <= 2) {
                small_scopes.push(follower);
            }
            if scope == Some(Scope::Switch) {
                routes.leave_switch();
            }
            routes.skip();
            routes.add(&self.routes[follower]);
            true
        });
        // Where there are guards anyway, one more costs fewer blocks than a scope for a single edge.
        for follower in small_scopes.into_iter().filter(|_| needs_guards) {
            self.branch_mut(self.part_for(follower)).scope = None;
        }
        self.branch_mut(part).followers = followers;
    }

    fn close_loop(&mut self, id: LoopId, routes: &mut Routes) {
        if let Some(first) = self.continuing[id] {
            routes.add(&self.routes[first]);
        } else if let Some(latch) = self.sole_latch(id)
            // Every driver brings lanes together at a merge block; not every one at a continue.
            && !self.reducible.is_convergent[latch]
            && let Some(parent) = self.parents[latch]
        {
            // The latch serves as the continue block, which saves adding one.
            let branch = self.branch_mut(parent);
            branch.arms.retain(|child| *child != latch);
            branch.followers.retain(|child| *child != latch);
            self.continuing[id] = Some(latch);
        }
        routes.remove(self.repeat_distances[id]);
        routes.leave_loop();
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

    /// Starts its loop's continue construct at `first`, if all paths from there reach the latch.
    fn claim_as_continuing(&mut self, first: BlockId) -> bool {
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
        let mut seen = FxHashSet::from_iter([latch]);
        let mut work = vec![first];
        while let Some(block) = work.pop() {
            if !reducible.forest.contains(id, block) {
                return false;
            }
            if seen.insert(block) {
                work.extend(reducible.graph.successors(block));
            }
        }
        self.continuing[id] = Some(first);
        true
    }
}

/// `is_only_exit`: no edge leaves the scope but for its end, so that it is in nobody's way.
fn choose_scope(route: Route, is_only_exit: bool) -> Option<Scope> {
    if route.skipping & (LOOP | NOTHING_HELPS) == LOOP && is_only_exit {
        Some(Scope::Loop)
    } else if route.skipping & SWITCH != 0 {
        Some(Scope::Switch)
    } else if route.merges < MERGES_WORTH_A_SCOPE {
        None
    } else if is_only_exit {
        Some(Scope::Switch)
    } else {
        Some(Scope::OptionalSwitch)
    }
}
