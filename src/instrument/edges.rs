//! Which of a function's edges get a probe, and where each probe goes.
//!
//! Control may not come back from a call, or come back twice, so a block with a call is open: what enters it says
//! nothing of what leaves. Likewise a block that is entered from elsewhere is counted for itself. With that, the
//! counts add up whenever the program stops, and however.

use rbolt_passes::flow::{self, counters::choose_probes};

use super::probes::Probing;
use crate::arch::Sharing;
use crate::counts::plan::{Link, PlannedEdge};
use crate::ir::{BlockId, Cfg, Edge, Exit, Role, Target};

const PROBE_COST: u32 = 2;
const DETOUR_COST: u32 = 2;
const KEEP_FLAGS_COST: u32 = 6;
const BARRED_COST: u32 = 1000;

#[derive(Clone, Copy)]
pub enum Spot {
    Start(BlockId),
    End(BlockId),
    /// In a new block, on this edge of the block's exit.
    Detour(BlockId, u32),
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub spot: Spot,
    /// The old address of what runs next.
    pub before: u64,
    pub keeps_flags: bool,
    is_barred: bool,
}

impl Probe {
    fn cost(&self) -> u32 {
        PROBE_COST
            + u32::from(self.is_barred) * BARRED_COST
            + u32::from(self.keeps_flags) * KEEP_FLAGS_COST
            + u32::from(matches!(self.spot, Spot::Detour(..))) * DETOUR_COST
    }
}

pub struct Counting {
    pub edges: Vec<PlannedEdge>,
    pub is_open: Vec<bool>,
    /// Each with the index of the edge that it counts.
    pub probes: Vec<(u32, Probe)>,
}

/// `None` if the counts would need a probe where none may come.
pub fn choose(probing: &Probing, cfg: &Cfg) -> Option<Counting> {
    let (program, code) = (probing.program, probing.code);
    let is_barred = |address| code.is_barred(program.binary, address);
    let probe_before = |before: u64, spot: Spot| Probe {
        spot,
        before,
        // A striped probe's routine keeps them anyway.
        keeps_flags: probing.sharing != Sharing::Striped && !program.are_flags_dead(before),
        is_barred: is_barred(before),
    };
    let at_starts: Vec<_> = (cfg.ids())
        .map(|id| probe_before(cfg[id].start(), Spot::Start(id)))
        .collect();
    let is_dead_end = |edge: &Edge| matches!(edge.to, Target::Old(_));
    let is_open: Vec<_> = cfg
        .blocks
        .iter()
        .map(|block| {
            block
                .pieces
                .iter()
                .any(|piece| !matches!(piece.role, Role::Plain | Role::IndirectJump))
                || block.exit.edges().any(is_dead_end)
        })
        .collect();
    let mut is_entered = vec![false; cfg.blocks.len()];
    let throwing = cfg.blocks.iter().take_while(|_| cfg.exceptions.is_some());
    let pads = throwing.flat_map(|block| cfg.landing_pads(block));
    pads.chain(
        cfg.target_sets
            .iter()
            .flatten()
            .chain(&cfg.trampolines)
            .copied(),
    )
    .chain([BlockId::ENTRY])
    .for_each(|block| is_entered[block.index()] = true);
    let mut ways_in: Vec<u32> = is_entered
        .iter()
        .map(|&is_entered| is_entered.into())
        .collect();
    cfg.blocks
        .iter()
        .flat_map(|block| block.exit.edges())
        .filter_map(Edge::block)
        .for_each(|to| ways_in[to.index()] += 1);

    // Callers from outside run the mark in the old body, so what would count the entry goes after it.
    let past_mark = (cfg.past_mark).filter(|next| {
        ways_in[next.index()] == 2
            && ways_in[0] == 1
            && cfg.target_sets.iter().all(|set| !set.contains(next))
    });
    if let Some(next) = past_mark {
        (is_entered[next.index()], ways_in[next.index()]) = (false, 1);
    }
    let start = |block: BlockId| {
        let block = past_mark
            .filter(|_| block == BlockId::ENTRY)
            .unwrap_or(block);
        at_starts[block.index()]
    };
    let mut edges = Vec::with_capacity(2 * cfg.blocks.len());
    let mut spots = Vec::with_capacity(edges.capacity());
    for id in cfg.ids() {
        let (block, is_closed) = (&cfg[id], !is_open[id.index()]);
        if is_entered[id.index()] {
            edges.push(PlannedEdge {
                block: id.0,
                link: Link::Entered,
            });
            spots.push(start(id));
        }
        if is_closed && matches!(block.exit, Exit::Stop | Exit::Indirect { .. }) {
            edges.push(PlannedEdge {
                block: id.0,
                link: Link::Ends,
            });
            spots.push(start(id));
        }
        for (number, edge) in block
            .exit
            .edges()
            .enumerate()
            .filter(|(_, edge)| !is_dead_end(edge))
        {
            let spot = Spot::Detour(id, number as u32);
            let (link, detour) = match edge.to {
                Target::Block(to) => (
                    Link::To(to.0),
                    Probe {
                        spot,
                        ..at_starts[to.index()]
                    },
                ),
                Target::Code(to) => (Link::Leaves(to), probe_before(to, spot)),
                _ => continue,
            };
            let is_only_exit = matches!(block.exit, Exit::Goto(_));
            let mut cheapest: Option<Probe> = None;
            let mut offer = |probe: Probe| {
                if cheapest.is_none_or(|known| probe.cost() < known.cost()) {
                    cheapest = Some(probe);
                }
            };
            if let Some(to) = edge.block().filter(|to| ways_in[to.index()] == 1) {
                offer(start(to));
            }
            if is_only_exit {
                offer(Probe {
                    spot: Spot::End(id),
                    ..detour
                });
            }
            if is_only_exit && is_closed {
                offer(start(id));
            }
            edges.push(PlannedEdge { block: id.0, link });
            spots.push(cheapest.unwrap_or(detour));
        }
    }
    let graph: Vec<flow::Edge> = PlannedEdge::flow_graph(&edges, &is_open);
    let costs: Vec<_> = spots.iter().map(|probe| Some(probe.cost())).collect();
    let probes: Vec<_> = choose_probes(cfg.blocks.len(), &graph, &costs)
        .into_iter()
        .map(|edge| (edge, spots[edge as usize]))
        .collect();
    // The old entry and each trampoline lead to an entry check.
    let checks = cfg.trampolines.iter().map(|&block| cfg[block].start());
    let is_possible = !probes.iter().any(|(_, probe)| probe.is_barred)
        && !checks.chain([program.entry(cfg.function)]).any(is_barred);
    is_possible.then_some(Counting {
        edges,
        is_open,
        probes,
    })
}
