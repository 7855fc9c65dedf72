//! The input with one way into each loop, and its analyses.
//!
//! A loop with several entries gets a *dispatcher*: a new header that takes the edges to all of
//! them. It stands for no code. It only makes the entries siblings in the dominator tree, among
//! which guards then choose.

use super::Hints;
use crate::graph::{Adjacency, BlockId, Dominators, Graph, LoopForest, LoopId};

pub struct Reducible {
    /// The reachable input blocks' edges, sorted and without repeats, and then the dispatchers'.
    pub graph: Adjacency,
    pub predecessors: Adjacency,
    pub dominators: Dominators,
    pub forest: LoopForest,
    /// For each input block, the dispatcher of the loop that it heads, or else itself.
    pub header_for: Vec<BlockId>,
    pub is_switch: Vec<bool>,
    pub is_convergent: Vec<bool>,
    /// Whether a block is convergent or dominates one that is.
    pub leads_to_convergent: Vec<bool>,
    /// Whether some loop has blocks that are on none of its cycles.
    pub has_kept_blocks: bool,
}

impl Reducible {
    pub fn new(input: &Adjacency, hints: &Hints) -> Self {
        let mut forest = LoopForest::new(input);
        let (graph, header_for) = add_dispatchers(input, &forest);
        let dominators = Dominators::new(&graph);

        let mut kept = hints.kept_in_loop.clone();
        kept.retain(|&(block, header)| {
            forest.headed_by(header).is_some()
                && header_for[header] == header
                && dominators.dominates(header, block)
        });
        let has_kept_blocks = !kept.is_empty();
        if has_kept_blocks || !forest.is_reducible() {
            let all_edges = graph.blocks().flat_map(|source| {
                let targets = graph[source].iter();
                targets.map(move |&target| (source, target))
            });
            kept.extend(all_edges);
            forest = LoopForest::new(&Adjacency::from_edges(graph.block_count(), &kept));
        }

        let flags = |blocks: &[BlockId]| {
            let mut flags = vec![false; graph.block_count()];
            blocks.iter().for_each(|&block| flags[block] = true);
            flags
        };
        let mut is_switch = flags(&hints.switches);
        for block in input.blocks() {
            let degree = input[block].len();
            is_switch[block] = degree > 2 || (is_switch[block] && degree > 0);
        }
        let is_convergent = flags(&hints.convergent);
        let mut leads_to_convergent = is_convergent.clone();
        for &block in dominators.preorder().iter().rev() {
            if let Some(parent) = dominators.immediate(block) {
                leads_to_convergent[parent] |= leads_to_convergent[block];
            }
        }
        Self {
            predecessors: Adjacency::predecessors(&graph),
            graph,
            dominators,
            forest,
            header_for,
            is_switch,
            is_convergent,
            leads_to_convergent,
            has_kept_blocks,
        }
    }

    pub fn is_dispatcher(&self, block: BlockId) -> bool {
        block.index() >= self.header_for.len()
    }

    /// The loop that an edge repeats, if it is a way back.
    pub fn repeated_by(&self, source: BlockId, target: BlockId) -> Option<LoopId> {
        let is_back = self.dominators.dominates(target, source);
        self.forest.headed_by(target).filter(|_| is_back)
    }
}

fn add_dispatchers(input: &Adjacency, forest: &LoopForest) -> (Adjacency, Vec<BlockId>) {
    let loops = forest.loops();
    let mut header_for: Vec<BlockId> = input.blocks().collect();
    let mut count = input.block_count();
    for each in loops.iter().filter(|each| each.is_irreducible) {
        header_for[each.header] = BlockId::new(count);
        count += 1;
    }

    let predecessors = Adjacency::predecessors(input);
    let mut is_reachable = vec![false; input.block_count()];
    (forest.order().iter()).for_each(|&block| is_reachable[block] = true);
    let mut edges = Vec::with_capacity(input.edge_count());
    // For each loop, the depth of the outermost loop that an edge enters on its way there.
    let mut entered_at = vec![u32::MAX; loops.len()];
    let mut nest: Vec<LoopId> = Vec::new();
    for &target in forest.order() {
        let own = forest.headed_by(target);
        nest.truncate(forest.depth(target) as usize - usize::from(own.is_some()));
        nest.extend(own);
        let mut outermost = u32::MAX;
        for &source in predecessors[target].iter().filter(|&&it| is_reachable[it]) {
            let shared = nest.partition_point(|&id| forest.contains(id, source));
            let entered = nest.get(shared).map(|&id| &loops[id]);
            outermost = outermost.min(entered.map_or(u32::MAX, |entered| entered.depth));
            edges.push((source, header_for[entered.map_or(target, |it| it.header)]));
        }
        if let Some(&innermost) = nest.last().filter(|_| outermost != u32::MAX) {
            entered_at[innermost] = entered_at[innermost].min(outermost);
            if loops[innermost].is_irreducible {
                edges.push((header_for[loops[innermost].header], target));
            }
        }
    }
    for (index, each) in loops.iter().enumerate().rev() {
        if let Some(parent) = each.parent.filter(|_| entered_at[index] < each.depth) {
            entered_at[parent] = entered_at[parent].min(entered_at[index]);
            edges.push((header_for[loops[parent].header], header_for[each.header]));
        }
    }
    (
        Adjacency::from_edges(count, &edges).simplified(),
        header_for,
    )
}
