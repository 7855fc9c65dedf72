//! The tree behind the plan, shaped from the leaves up so that few edges need the selector.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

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
    pub(super) parents: Vec<Option<Part>>,
    /// The innermost loop that each block is placed in.
    pub(super) homes: Vec<Option<LoopId>>,
    loop_homes: Vec<Option<LoopId>>,
    /// The blocks in topological order.
    order: Vec<BlockId>,
    pub(super) distances: Vec<Distance>,
    pub(super) repeat_distances: Vec<Distance>,
    pub(super) forward_edges: Vec<u32>,
    /// The routes out of each finished subtree.
    pub(super) routes: Vec<Routes>,
    /// Whether each loop's search for a continue construct of several blocks is over.
    pub(super) is_searched: Vec<bool>,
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
            loop_homes: vec![None; loops],
            order: Vec::new(),
            distances: vec![0; blocks],
            repeat_distances: vec![0; loops],
            forward_edges: vec![0; blocks],
            routes: vec![Routes::default(); blocks],
            is_searched: vec![false; loops],
        };
        let order = tree.topological_order();
        tree.attach(&order, follows);
        tree.continue_past_tails(&order);
        tree.order = order;
        for place in (0..tree.order.len()).rev() {
            let block = tree.order[place];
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
        // A deeper target runs before a shallower one, and siblings run in order. Odd numbers
        // are left for `postpone`.
        let distance =
            |depth: u32, place: u32| Distance::from(!depth) << 32 | Distance::from(2 * place);
        for (place, &block) in (0..).zip(order) {
            let dominator = reducible.dominators.immediate(block).map(Part::Block);
            let parent = follows[block].map(Part::Loop).or(dominator);
            let mut depth = parent.map_or(1, |parent| depths[self.index(parent)] + 1);
            self.parents[block] = parent;
            self.distances[block] = distance(depth, place);
            self.homes[block] = parent.and_then(|parent| self.home_of(parent));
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
                self.loop_homes[id] = self.homes[block].replace(id);
            }
            depths[block] = depth;
        }
    }

    /// The innermost loop that a part's followers are placed in.
    pub(super) fn home_of(&self, part: Part) -> Option<LoopId> {
        match part {
            Part::Block(block) => self.homes[block],
            Part::Loop(id) => self.loop_homes[id],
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
            if let Some(route) = route.filter(|_| skipping != 0)
                && self.postpone(follower, route, routes)
            {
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

    /// Moves `follower` past the next target of the `others`, if that doesn't follow from it. An
    /// edge there would have to break out of the follower's scope and of one more.
    fn postpone(&mut self, follower: BlockId, route: Route, others: &mut Routes) -> bool {
        let distance = others.nearest();
        let Some(&next) = self.order.get(distance as u32 as usize / 2) else {
            return false;
        };
        let own = &self.routes[follower];
        let (Some(old), Some(new)) = (self.parents[follower], self.parents[next]) else {
            return false;
        };
        let is_movable = self.distances[next] == distance
            && distance.is_multiple_of(2)
            && own.is_complete()
            && own.nearest() > distance + 1
            && self.home_of(old) == self.home_of(new);
        let siblings = &self.branch(new).followers;
        let place = siblings.binary_search_by_key(&distance, |&it| self.distances[it]);
        let is_taken = |place: usize| {
            (siblings.get(place + 1)).is_some_and(|&it| self.distances[it] == distance + 1)
        };
        let Some(place) = place.ok().filter(|&place| is_movable && !is_taken(place)) else {
            return false;
        };
        self.branch_mut(new).followers.insert(place + 1, follower);
        self.parents[follower] = Some(new);
        self.distances[follower] = distance + 1;
        others.put(route, distance + 1);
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
