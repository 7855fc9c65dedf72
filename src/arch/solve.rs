//! Forward data flow over a function's graph, for the searches for jump tables.

use std::collections::BTreeSet;

use super::Node;

/// Runs `step` on each instruction of the nodes in `order` until no state changes, and gives the last thing that it
/// found in each node. `join` returns whether it changed anything.
pub fn solve<State: Clone, Found: Clone>(
    nodes: &[Node],
    order: &[u32],
    unknown: &State,
    join: impl Fn(&mut State, &State) -> bool,
    mut step: impl FnMut(&mut State, usize) -> Option<Found>,
) -> Vec<Found> {
    let mut ranks = vec![0; nodes.len()];
    for (rank, &node) in order.iter().enumerate() {
        ranks[node as usize] = rank;
    }
    let mut states: Vec<Option<State>> = vec![None; order.len()];
    let mut found = vec![None; order.len()];
    let mut pending = BTreeSet::new();
    for root in 0..order.len() {
        if states[root].is_none() {
            states[root] = Some(unknown.clone());
            pending.insert(root);
        }
        // Sweeping on before going back lets one pass carry the changes of many back edges.
        let mut rank = root;
        while let Some(&next) = pending.range(rank..).next().or(pending.first()) {
            rank = next;
            pending.remove(&rank);
            let node = &nodes[order[rank] as usize];
            let mut state = states[rank].as_ref().unwrap_or(unknown).clone();
            let mut flow_to = |target: u32, state: &State| {
                let rank = ranks[target as usize];
                let known = &mut states[rank];
                if known.as_mut().is_none_or(|known| join(known, state)) {
                    known.get_or_insert_with(|| state.clone());
                    pending.insert(rank);
                }
            };
            let mut pads = node.landing_pads.iter().peekable();
            for index in node.instructions.clone() {
                if let Some(it) = step(&mut state, index) {
                    found[rank] = Some(it);
                }
                if let Some(&(_, pad)) = pads.next_if(|&&(thrower, _)| thrower == index) {
                    flow_to(pad, &state);
                }
            }
            for &successor in &node.successors {
                flow_to(successor, &state);
            }
        }
    }
    found.into_iter().flatten().collect()
}
