//! Which code follows a loop, and which stays inside it.
//!
//! In `loop { if (c) { work(); break; } }` the call is on no cycle, yet it belongs in the loop:
//! after it, the call would need the selector to tell this exit from the others. So the subtrees
//! of the dominator tree that hang off a loop's cycles, its *tails*, stay inside, except for the
//! one that serves best as the loop's merge and for those that must not stay.

use smallvec::SmallVec;

use super::NESTING_LIMIT;
use super::reducible::Reducible;
use crate::graph::{BlockId, Graph, LoopId};

/// A tail with more loops in a row than this leaves the loop: each might take in the next.
const MOST_LOOPS_IN_TAIL: u32 = 32;

/// What a subtree of the dominator tree holds, and where it leads.
#[derive(Clone, Default)]
struct Subtree {
    leaving_edges: i64,
    /// The two targets outside it that are highest in the tree, each with its level.
    outer_targets: SmallVec<[(u32, BlockId); 2]>,
    loops_in_a_row: u32,
    switches: u32,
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
    // By place in the tree's preorder: whether a block is in a tail that stays in its loop.
    let mut is_settled = vec![false; dominators.preorder().len()];
    for &header in dominators.preorder().iter().rev() {
        let Some(id) = forest.headed_by(header) else {
            continue;
        };
        let mut own = std::mem::take(&mut tails[id]);
        own.retain(|&tail| !is_settled[dominators.span(tail).start]);
        own.sort_unstable_by_key(|&tail| dominators.span(tail).start);
        // A loop this deep is flattened anyway, and passing tails outward costs time at each level.
        let leaves = match forest.loops()[id].depth > NESTING_LIMIT {
            true => vec![false; own.len()],
            false => choose_leavers(reducible, &subtrees, header, &own),
        };
        for (tail, leaves) in own.into_iter().zip(leaves) {
            if !leaves {
                settle(reducible, tail, &mut is_settled);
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

fn settle(reducible: &Reducible, tail: BlockId, is_settled: &mut [bool]) {
    let dominators = &reducible.dominators;
    let mut rest = dominators.span(tail);
    while !rest.is_empty() {
        rest.start = match std::mem::replace(&mut is_settled[rest.start], true) {
            true => dominators.span(dominators.preorder()[rest.start]).end,
            false => rest.start + 1,
        };
    }
}

/// Which of a loop's tails, given in preorder, leave it. Whatever a leaver leads to leaves too.
fn choose_leavers(
    reducible: &Reducible,
    subtrees: &[Subtree],
    header: BlockId,
    tails: &[BlockId],
) -> Vec<bool> {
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
    if work.is_empty() {
        let whole = &subtrees[header];
        let size = |index: usize| dominators.span(tails[index]).len();
        let last = (0..tails.len()).filter(|&index| leads_to[index].is_empty());
        // A tail that all ways out pass through is a merge that needs no selector.
        let funnel = (last.clone())
            .filter(|&index| subtrees[tails[index]].leaving_edges == whole.leaving_edges)
            .max_by_key(|&index| (is_broken_to[index].then_some(tails[index]), size(index)));
        work.extend(match (funnel, whole.outer_targets.len()) {
            (Some(funnel), _) => Some(funnel),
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
    leaves
}

fn summarize(reducible: &Reducible) -> Vec<Subtree> {
    let Reducible {
        graph, dominators, ..
    } = reducible;
    // Levels step by two, so that a way back to a block can rank just below an edge into it.
    let mut levels = vec![0; graph.block_count()];
    for &block in dominators.preorder() {
        levels[block] = (dominators.immediate(block)).map_or(0, |parent| levels[parent] + 2);
    }
    let mut subtrees = vec![Subtree::default(); graph.block_count()];
    for &block in dominators.preorder().iter().rev() {
        let mut targets: SmallVec<[(u32, BlockId); 8]> = SmallVec::new();
        for target in graph.successors(block) {
            let is_back = dominators.dominates(target, block);
            let stays_within = dominators.immediate(target).filter(|_| !is_back);
            subtrees[block].leaving_edges += 1;
            subtrees[stays_within.unwrap_or(target)].leaving_edges -= 1;
            targets.push((levels[target] + u32::from(is_back), target));
        }
        for child in dominators.children(block) {
            targets.extend_from_slice(&subtrees[child].outer_targets);
            subtrees[block].leaving_edges += subtrees[child].leaving_edges;
            subtrees[block].switches += subtrees[child].switches;
            subtrees[block].loops_in_a_row =
                (subtrees[block].loops_in_a_row).max(subtrees[child].loops_in_a_row);
        }
        subtrees[block].loops_in_a_row += u32::from(reducible.forest.headed_by(block).is_some());
        subtrees[block].switches += u32::from(reducible.is_switch[block]);
        targets.retain(|&mut (level, _)| level <= levels[block]);
        targets.sort_unstable();
        targets.dedup();
        subtrees[block].outer_targets = targets.into_iter().take(2).collect();
    }
    subtrees
}
