//! Recovers consistent counts for a function whose profile is sampled, stale or partial.

use rbolt_passes::flow::infer::{Counts, Evidence, Weight, infer_with};
use rbolt_passes::flow::{self, UNLIKELY};

use super::odds::{Calibration, Guess, guesses};
use super::records::{Transfer, transfers_from};
use crate::ir::{BlockId, Cfg, Edge, Exit, Target};
use crate::lift::Program;

/// A function's graph as the flow passes take it: its blocks, then a node for each set of indirect targets.
pub struct FlowGraph {
    node_count: usize,
    edges: Vec<flow::Edge>,
    /// For each block, where its own edges start.
    first_edges: Vec<usize>,
    /// For each target set, where its edges start.
    first_set_edges: Vec<usize>,
    /// For the branches of which neither way is plainly rare.
    guesses: Vec<Guess>,
    /// By edge, from the guesses.
    chances: Vec<Option<f64>>,
}

impl FlowGraph {
    pub fn new(program: &Program, cfg: &Cfg, is_side_entry: impl Fn(BlockId) -> bool) -> Self {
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
            _ => 1.0,
        };
        let mut graph = Self {
            node_count: cfg.blocks.len() + cfg.target_sets.len(),
            edges: vec![edge(None, Some(0), 1.0)],
            first_edges: Vec::new(),
            first_set_edges: Vec::new(),
            guesses: guesses(program.arch, cfg),
            chances: Vec::new(),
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
        graph.guesses.retain(|guess| {
            let ways = &graph.edges[graph.first_edges[guess.block.index()]..][..2];
            ways.iter().all(|way| way.odds != UNLIKELY)
        });
        graph.guess(&Calibration::default());
        graph
    }

    /// Gives the edges the chances that the guesses have, once they are corrected.
    pub fn guess(&mut self, calibration: &Calibration) {
        self.chances.resize(self.edges.len(), None);
        for guess in &self.guesses {
            let chance = calibration.chance(guess);
            let ways = &mut self.chances[self.first_edges[guess.block.index()]..][..2];
            ways.copy_from_slice(&[Some(chance), Some(1.0 - chance)]);
        }
    }

    /// Adds what `counts` say of the guesses. The code around a branch gets a sample in `period` runs.
    pub fn calibrate(&self, counts: &Counts, period: f64, calibration: &mut Calibration) {
        for guess in &self.guesses {
            let runs = counts.blocks[guess.block.index()] as f64;
            let taken = counts.edges[self.first_edges[guess.block.index()]] as f64;
            calibration.add(guess, taken / runs.max(1.0), runs / period);
        }
    }

    /// `weights` are the blocks'.
    pub fn infer(&self, mut weights: Vec<Option<Weight>>, evidence: Evidence) -> Counts {
        weights.resize(self.node_count, None);
        let chances = &self.chances;
        infer_with(
            &weights,
            &self.edges,
            Evidence {
                chances,
                ..evidence
            },
        )
    }

    /// Hints for the edges, which say only that the function was called `count` times, unless that is 0.
    pub fn entered(&self, count: u64) -> Vec<Option<Weight>> {
        let mut hints = vec![None; self.edges.len()];
        hints[0] = (count != 0).then_some(Weight::Counted(count));
        hints
    }

    /// How often each edge is among the program's `observed_branches`.
    pub fn observed_branches(
        &self,
        program: &Program,
        cfg: &Cfg,
        observed_branches: &[Transfer],
    ) -> Vec<f64> {
        let mut counts = vec![0.0; self.edges.len()];
        let find = cfg.block_finder();
        let own = program
            .ranges(cfg.function)
            .flat_map(|range| transfers_from(observed_branches, range));
        let edge_of = |observed_branch: &Transfer| {
            let from = find(observed_branch.from)?;
            let to =
                find(observed_branch.to).map_or(Target::Code(observed_branch.to), Target::Block);
            match &cfg[from].exit {
                exit @ Exit::Branch { .. } if observed_branch.from == cfg[from].exit_origin => {
                    Some(
                        self.first_edges[from.index()]
                            + exit.edges().position(|edge| edge.to == to)?,
                    )
                }
                &Exit::Indirect {
                    targets: Some(set), ..
                } if cfg[from].pieces.last()?.origin == observed_branch.from => {
                    let mut targets = cfg.target_sets[set as usize].iter();
                    Some(
                        self.first_set_edges[set as usize]
                            + targets.position(|&block| Target::Block(block) == to)?,
                    )
                }
                _ => None,
            }
        };
        for observed_branch in own {
            edge_of(observed_branch)
                .into_iter()
                .for_each(|edge| counts[edge] += observed_branch.count as f64);
        }
        counts
    }

    /// Adds `counts` to those in `cfg`.
    pub fn add_counts(&self, cfg: &mut Cfg, counts: &Counts) {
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
    let mut hints = graph.entered(std::mem::take(&mut cfg.entry_count));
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
    let evidence = Evidence {
        edge_hints: &hints,
        ..Evidence::default()
    };
    graph.add_counts(cfg, &graph.infer(weights, evidence));
}
