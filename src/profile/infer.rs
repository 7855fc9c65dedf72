//! Recovers consistent counts for a function whose profile is sampled, stale or partial.

use rbolt_passes::flow::infer::{Weight, infer};
use rbolt_passes::flow::{self, UNLIKELY};

use crate::cfg::{Block, BlockId, Cfg, Edge, Exit, Role, Target};
use crate::lift::Program;
use crate::x86::fingerprint::fingerprint;

/// How many instructions one sample is taken to stand for. Only the ratios between counts matter.
const INSTRUCTIONS_PER_SAMPLE: u64 = 1 << 16;
/// The odds that a forward branch is taken, against its falling through.
const FORWARD_BRANCH: f64 = 0.1;
/// What a call, and arriving in a block, take beyond their instructions.
const CALL_TIME: u64 = 2;
const BLOCK_TIME: u64 = 3;

/// A function's graph as the flow passes take it: its blocks, then a node for each set of indirect targets.
struct FlowGraph {
    node_count: usize,
    edges: Vec<flow::Edge>,
    /// For each block, where its own edges start.
    first_edges: Vec<usize>,
    /// For each target set, where its edges start.
    first_set_edges: Vec<usize>,
}

impl FlowGraph {
    fn new(program: &Program, cfg: &Cfg, is_side_entry: impl Fn(BlockId) -> bool) -> Self {
        let edge = |from: Option<u32>, to: Option<u32>, odds| flow::Edge { from, to, odds };
        let set_node = |set: u32| cfg.blocks.len() as u32 + set;
        // The compiler's own layout says what it expected, perhaps from a profile.
        let own_part = program
            .part_at(program.entry(cfg.function))
            .unwrap_or_default();
        let is_rare = |id: BlockId| {
            matches!(
                cfg[id].exit,
                Exit::Goto(Edge {
                    to: Target::Old(_),
                    ..
                })
            ) || !own_part.contains(&cfg[id].origin.start)
        };
        let odds = |from: BlockId, to: Option<BlockId>| match to {
            Some(to) if is_rare(to) && !is_rare(from) => UNLIKELY,
            Some(to)
                if matches!(cfg[from].exit, Exit::Branch { .. })
                    && cfg[to].origin.start > cfg[from].origin.end =>
            {
                FORWARD_BRANCH
            }
            _ => 1.0,
        };
        let mut graph = Self {
            node_count: cfg.blocks.len() + cfg.target_sets.len(),
            edges: vec![edge(None, Some(0), 1.0)],
            first_edges: Vec::new(),
            first_set_edges: Vec::new(),
        };
        let mut is_entered: Vec<_> = cfg.ids().map(is_side_entry).collect();
        for id in cfg.ids() {
            cfg.landing_pads(&cfg[id])
                .for_each(|pad| is_entered[pad.index()] = true);
            graph.first_edges.push(graph.edges.len());
            let from = Some(id.0);
            match &cfg[id].exit {
                Exit::Stop => graph.edges.push(edge(from, None, 1.0)),
                Exit::Indirect { targets, .. } => {
                    graph.edges.push(edge(from, targets.map(set_node), 1.0));
                    graph
                        .edges
                        .extend(targets.map(|_| edge(from, None, UNLIKELY)));
                }
                exit => graph.edges.extend(
                    exit.edges()
                        .map(|out| edge(from, out.block().map(|to| to.0), odds(id, out.block()))),
                ),
            }
        }
        for (set, targets) in (0..).zip(&cfg.target_sets) {
            graph.first_set_edges.push(graph.edges.len());
            graph.edges.extend(targets.iter().map(|&to| {
                edge(
                    Some(set_node(set)),
                    Some(to.0),
                    if is_rare(to) { UNLIKELY } else { 1.0 },
                )
            }));
        }
        graph.edges.extend(
            cfg.ids()
                .skip(1)
                .filter(|id| is_entered[id.index()])
                .map(|id| edge(None, Some(id.0), UNLIKELY)),
        );
        graph
    }

    /// Infers the counts, and adds them to those in `cfg`.
    fn add_counts(
        &self,
        cfg: &mut Cfg,
        mut weights: Vec<Option<Weight>>,
        hints: &[Option<Weight>],
    ) {
        weights.resize(self.node_count, None);
        let counts = infer(&weights, &self.edges, hints);
        cfg.entry_count = cfg.entry_count.saturating_add(counts.edges[0]);
        let set_count = |set: u32| counts.blocks[self.first_edges.len() + set as usize];
        for (index, block) in cfg.blocks.iter_mut().enumerate() {
            block.count = block.count.saturating_add(counts.blocks[index]);
            let own = &counts.edges[self.first_edges[index]..];
            match &mut block.exit {
                // Which of the jumps that share a set went where is unknown, so only a set's one jump gets edges.
                Exit::Indirect {
                    targets: Some(set),
                    edges,
                } if own[0] == set_count(*set) && own[0] != 0 => {
                    let targets = cfg.target_sets[*set as usize]
                        .iter()
                        .zip(&counts.edges[self.first_set_edges[*set as usize]..]);
                    edges.extend(
                        targets
                            .filter(|&(_, &count)| count != 0)
                            .map(|(&to, &count)| Edge {
                                to: Target::Block(to),
                                count,
                            }),
                    );
                }
                Exit::Indirect { .. } => {}
                exit => exit
                    .edges_mut()
                    .zip(own)
                    .for_each(|(edge, &count)| edge.count = edge.count.saturating_add(count)),
            }
        }
    }
}

/// Replaces the counts in `cfg` with consistent ones that are close to them where `is_known`.
pub fn infer_from_counts(
    program: &Program,
    cfg: &mut Cfg,
    is_known: &[bool],
    is_side_entry: impl Fn(BlockId) -> bool,
) {
    let graph = FlowGraph::new(program, cfg, is_side_entry);
    let mut hints = vec![None; graph.edges.len()];
    hints[0] = Some(std::mem::take(&mut cfg.entry_count))
        .filter(|&count| count != 0)
        .map(Weight::Counted);
    let mut weights = Vec::new();
    for (index, block) in cfg.blocks.iter_mut().enumerate() {
        weights.push(
            Some(Weight::Counted(std::mem::take(&mut block.count))).filter(|_| is_known[index]),
        );
        if let Exit::Indirect { edges, .. } = &mut block.exit {
            edges.clear();
        }
        for (edge, hint) in block
            .exit
            .edges_mut()
            .zip(&mut hints[graph.first_edges[index]..])
        {
            *hint = Some(std::mem::take(&mut edge.count))
                .filter(|&count| count != 0)
                .map(Weight::Counted);
        }
    }
    graph.add_counts(cfg, weights, &hints);
}

/// Gives counts to a function that was never sampled, but that sampled code calls `count` times.
pub fn infer_from_calls(program: &Program, cfg: &mut Cfg, count: u64) {
    let graph = FlowGraph::new(program, cfg, |_| false);
    let mut hints = vec![None; graph.edges.len()];
    hints[0] = Some(Weight::Counted(count));
    cfg.keeps_order = true;
    let weights = cfg
        .blocks
        .iter()
        .map(|block| Some(sampled(program, block, 0)))
        .collect();
    graph.add_counts(cfg, weights, &hints);
}

fn sampled(program: &Program, block: &Block, samples: u64) -> Weight {
    let code = program
        .binary
        .read(block.start(), block.origin.end - block.start())
        .unwrap_or_default();
    let calls = block
        .pieces
        .iter()
        .filter(|piece| matches!(piece.role, Role::Call | Role::IndirectCall))
        .count() as u64;
    let time = u64::from(fingerprint(code).instruction_count) + CALL_TIME * calls + BLOCK_TIME;
    Weight::Sampled {
        samples,
        period: (INSTRUCTIONS_PER_SAMPLE / time).max(1),
    }
}

/// Adds to the counts in `cfg` those that would explain each block's `samples`.
pub fn infer_from_samples(program: &Program, cfg: &mut Cfg, samples: &[u64], is_doubted: &[bool]) {
    let weigh = |id: BlockId| {
        (samples[id.index()] != 0 || !is_doubted[id.index()])
            .then(|| sampled(program, &cfg[id], samples[id.index()]))
    };
    let weights = cfg.ids().map(weigh).collect();
    FlowGraph::new(program, cfg, |_| false).add_counts(cfg, weights, &[]);
}
