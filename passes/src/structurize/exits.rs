//! Which code follows a loop, and which stays inside it.
//!
//! In `loop { if (c) { work(); break; } }` the call is on no cycle, yet it belongs in the loop:
//! after it, the call would need the selector to tell this exit from the others. So the subtrees
//! of the dominator tree that hang off a loop's cycles, its *tails*, stay inside, except for the
//! one that serves best as the loop's merge and for those that must not stay.
//!
//! The best merge is a *funnel*: a block that all ways out pass through. If the loop's body ends
//! in a `return`, the funnel can lie within a tail.

use smallvec::SmallVec;

use super::NESTING_LIMIT;
use super::reducible::Reducible;
use crate::graph::{BlockId, Graph, LoopId};

/// A tail with more loops in a row than this leaves the loop: each might take in the next.
const MOST_LOOPS_IN_TAIL: u32 = 32;

/// How far down the tree a funnel is looked for, so that the searches together are not quadratic.
const FUNNEL_DEPTH: usize = 64;

/// Whether a block is in a tail that stays in its loop.
#[derive(Clone, Copy, PartialEq)]
enum Settled {
    No,
    /// A funnel below it has left.
    Partly,
    WithSubtree,
}

/// What a subtree of the dominator tree holds, and where it leads.
#[derive(Clone, Default)]
struct Subtree {
    leaving_edges: i64,
    /// The two targets outside it that are highest in the tree, each with its level.
    outer_targets: SmallVec<[(u32, BlockId); 2]>,
    level: u32,
    loops_in_a_row: u32,
    switches: u32,
}

impl Subtree {
    /// Takes note of a target, if it lies outside and is among the two highest.
    fn add_target(&mut self, target: (u32, BlockId)) {
        if target.0 > self.level {
            return;
        }
        match &mut self.outer_targets[..] {
            known if known.contains(&target) => return,
            [_, second] => *second = target.min(*second),
            _ => self.outer_targets.push(target),
        }
        self.outer_targets.sort_unstable();
    }
}

/// For each block, the outermost loop that it is moved out of and follows.
pub fn hoist(reducible: &Reducible) -> Vec<Option<LoopId>> {
    let Reducible {
        dominators, forest, ..
    } = reducible;
    let subtrees = summarize(reducible);
    let mut tails = vec![Vec::new(); forest.loops().len()];
    for &block in dominators.preorder() {
        let around = dominators.immediate(block);
        let around = around.and_then(|parent| forest.innermost(parent));
        if let Some(id) = around.filter(|&id| !forest.contains(id, block)) {
            tails[id].push(block);
        }
    }

    let mut follows = vec![None; reducible.graph.block_count()];
    // By place in the tree's preorder.
    let mut settled = vec![Settled::No; dominators.preorder().len()];
    for &header in dominators.preorder().iter().rev() {
        let Some(id) = forest.headed_by(header) else {
            continue;
        };
        let mut own = std::mem::take(&mut tails[id]);
        let is_free = |block: BlockId| settled[dominators.span(block).start] == Settled::No;
        own.retain(|&tail| is_free(tail));
        own.sort_unstable_by_key(|&tail| dominators.span(tail).start);
        // A loop this deep is flattened anyway, and passing tails outward costs time at each level.
        let (leaves, funnel) = match forest.loops()[id].depth > NESTING_LIMIT {
            true => (vec![false; own.len()], None),
            false => choose_leavers(reducible, &subtrees, header, &own, is_free),
        };
        let tails_and_funnel = own.into_iter().zip(leaves);
        for (tail, leaves) in tails_and_funnel.chain(funnel.map(|funnel| (funnel, true))) {
            if !leaves {
                settle(reducible, tail, funnel, &mut settled);
                continue;
            }
            follows[tail] = Some(id);
            let outer = forest.loops()[id].parent;
            if let Some(outer) = outer.filter(|&outer| !forest.contains(outer, tail)) {
                tails[outer].push(tail);
            }
        }
    }
    follows
}

/// The highest block below `top` whose subtree has just the ways out that `top`'s has.
fn find_funnel(
    reducible: &Reducible,
    subtrees: &[Subtree],
    top: BlockId,
    may_pass: impl Fn(BlockId) -> bool,
) -> Option<BlockId> {
    let Reducible {
        graph, dominators, ..
    } = reducible;
    let leads_out = |&child: &BlockId| {
        let highest = subtrees[child].outer_targets.first();
        highest.is_some_and(|&(level, _)| level <= subtrees[top].level)
    };
    let mut block = top;
    for _ in 0..FUNNEL_DEPTH {
        let stays = graph
            .successors(block)
            .all(|it| dominators.dominates(top, it));
        let mut ways = dominators.children(block).filter(leads_out);
        block = (ways.next()).filter(|&way| stays && may_pass(way) && ways.next().is_none())?;
        if subtrees[block].leaving_edges == subtrees[top].leaving_edges {
            return Some(block);
        }
    }
    None
}

fn settle(reducible: &Reducible, tail: BlockId, funnel: Option<BlockId>, settled: &mut [Settled]) {
    let dominators = &reducible.dominators;
    let mut rest = dominators.span(tail);
    while let Some(place) = rest.next() {
        let block = dominators.preorder()[place];
        if settled[place] == Settled::WithSubtree || funnel == Some(block) {
            rest.start = dominators.span(block).end;
        } else if funnel.is_some_and(|funnel| dominators.dominates(block, funnel)) {
            settled[place] = Settled::Partly;
        } else {
            settled[place] = Settled::WithSubtree;
        }
    }
}

/// Which of a loop's tails, given in preorder, leave it; or else a funnel within one that does.
/// Whatever a leaver leads to leaves too.
fn choose_leavers(
    reducible: &Reducible,
    subtrees: &[Subtree],
    header: BlockId,
    tails: &[BlockId],
    is_free: impl Fn(BlockId) -> bool,
) -> (Vec<bool>, Option<BlockId>) {
    let dominators = &reducible.dominators;
    let mut leads_to = vec![SmallVec::<[usize; 2]>::new(); tails.len()];
    let mut is_broken_to = vec![false; tails.len()];
    for (index, &tail) in tails.iter().enumerate() {
        let sources = reducible.predecessors.successors(tail);
        let sources = sources.filter(|&source| !dominators.dominates(tail, source));
        let mut is_case = false;
        for (count, source) in sources.enumerate() {
            is_case |= reducible.is_switch[source];
            // A `continue` inside a switch needs the latch to end the loop.
            is_broken_to[index] = (count > 0 && !is_case)
                || (count == 0
                    && subtrees[header].switches > subtrees[tail].switches
                    && reducible.graph[source].binary_search(&header).is_ok());
            let place = dominators.span(source).start;
            let holder = tails.partition_point(|&other| dominators.span(other).end <= place);
            if (tails.get(holder)).is_some_and(|&other| dominators.dominates(other, source)) {
                leads_to[holder].push(index);
            }
        }
    }

    let mut work: Vec<usize> = (0..tails.len())
        .filter(|&index| {
            reducible.leads_to_convergent[tails[index]]
                || subtrees[tails[index]].loops_in_a_row > MOST_LOOPS_IN_TAIL
        })
        .collect();
    let mut inner_funnel = None;
    if work.is_empty() {
        let whole = &subtrees[header];
        let size = |index: usize| dominators.span(tails[index]).len();
        let last = (0..tails.len()).filter(|&index| leads_to[index].is_empty());
        // A tail that all ways out pass through is a merge that needs no selector.
        let funnel = (last.clone())
            .filter(|&index| subtrees[tails[index]].leaving_edges == whole.leaving_edges)
            .max_by_key(|&index| (is_broken_to[index].then_some(tails[index]), size(index)));
        if funnel.is_none() {
            let is_in_tail = |&block: &BlockId| {
                (tails.iter()).any(|&tail| tail != block && dominators.dominates(tail, block))
            };
            inner_funnel = find_funnel(reducible, subtrees, header, is_free).filter(is_in_tail);
        }
        work.extend(match (funnel, whole.outer_targets.len()) {
            (Some(funnel), _) => Some(funnel),
            _ if inner_funnel.is_some() => None,
            // So is the only target beyond the tails, if they all stay.
            (None, 1) => None,
            (None, _) => last.max_by_key(|&index| size(index)),
        });
    }
    let mut leaves = vec![false; tails.len()];
    while let Some(index) = work.pop() {
        if !std::mem::replace(&mut leaves[index], true) {
            work.extend(&leads_to[index]);
        }
    }
    (leaves, inner_funnel)
}

fn summarize(reducible: &Reducible) -> Vec<Subtree> {
    let Reducible {
        graph, dominators, ..
    } = reducible;
    // Levels step by two, so that a way back to a block can rank just below an edge into it.
    let mut subtrees = vec![Subtree::default(); graph.block_count()];
    for &block in dominators.preorder() {
        let parent = dominators.immediate(block);
        subtrees[block].level = parent.map_or(0, |parent| subtrees[parent].level + 2);
    }
    for &block in dominators.preorder().iter().rev() {
        for target in graph.successors(block) {
            let is_back = dominators.dominates(target, block);
            let stays_within = dominators.immediate(target).filter(|_| !is_back);
            subtrees[block].leaving_edges += 1;
            subtrees[stays_within.unwrap_or(target)].leaving_edges -= 1;
            let level = subtrees[target].level + u32::from(is_back);
            subtrees[block].add_target((level, target));
        }
        for child in dominators.children(block) {
            for index in 0..subtrees[child].outer_targets.len() {
                let target = subtrees[child].outer_targets[index];
                subtrees[block].add_target(target);
            }
            subtrees[block].leaving_edges += subtrees[child].leaving_edges;
            subtrees[block].switches += subtrees[child].switches;
            subtrees[block].loops_in_a_row =
                (subtrees[block].loops_in_a_row).max(subtrees[child].loops_in_a_row);
        }
        subtrees[block].loops_in_a_row += u32::from(reducible.forest.headed_by(block).is_some());
        subtrees[block].switches += u32::from(reducible.is_switch[block]);
    }
    subtrees
}
