//! Which of a function's edges get a probe, and where each probe goes.
//!
//! Control may not come back from a call, or come back twice, so a block with a call is open: what enters it says
//! nothing of what leaves. Likewise a block that is entered from elsewhere is counted for itself. With that, the
//! counts add up whenever the program stops, and however.

use rbolt_passes::flow::{self, counters::choose_probes};

use crate::cfg::{BlockId, Cfg, Edge, Exit, Role, Target};
use crate::profile::plan::{Link, PlannedEdge};
use crate::x86::FlagUse;

const PROBE_COST: u32 = 2;
const DETOUR_COST: u32 = 2;
const KEEP_FLAGS_COST: u32 = 6;

#[derive(Clone, Copy)]
pub enum Spot {
    Start(BlockId),
    End(BlockId),
    /// In a new block, on this edge of the block's exit.
    Detour(BlockId, usize),
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub spot: Spot,
    pub keeps_flags: bool,
}

pub struct Counting {
    pub edges: Vec<PlannedEdge>,
    pub is_open: Vec<bool>,
    /// Each with the index of the edge that it counts.
    pub probes: Vec<(u32, Probe)>,
    /// By block: whether any flag is live as it ends.
    pub flags_live_out: Vec<bool>,
}

/// The flags that are live at each block's start and at its last branch or jump.
fn live_flags(cfg: &Cfg) -> (Vec<u8>, Vec<u8>) {
    let (mut live_in, mut live_out) = (vec![0; cfg.blocks.len()], vec![0; cfg.blocks.len()]);
    // Flags seldom outlive a block, so this settles in a round or two. If it doesn't, all count as live.
    for _ in 0..16 {
        let of_sets: Vec<u8> = cfg
            .target_sets
            .iter()
            .map(|set| set.iter().fold(0, |live, to| live | live_in[to.index()]))
            .collect();
        let mut has_changed = false;
        for id in cfg.ids().rev() {
            live_out[id.index()] = match &cfg[id].exit {
                Exit::Indirect {
                    targets: Some(set), ..
                } => of_sets[*set as usize],
                // It may stay within the function, in its old body.
                Exit::Indirect { .. } if cfg.needs_old_address => FlagUse::ALL,
                exit => exit
                    .edges()
                    .filter_map(Edge::block)
                    .fold(0, |live, to| live | live_in[to.index()]),
            };
            let live = cfg[id].flags.live_before(live_out[id.index()]);
            has_changed |= std::mem::replace(&mut live_in[id.index()], live) != live;
        }
        if !has_changed {
            return (live_in, live_out);
        }
    }
    (
        vec![FlagUse::ALL; live_in.len()],
        vec![FlagUse::ALL; live_in.len()],
    )
}

/// `is_function` tells a tail call from a jump into the middle of other code, which may read the flags.
pub fn choose(cfg: &Cfg, is_function: impl Fn(u64) -> bool) -> Counting {
    let (live_in, live_out) = live_flags(cfg);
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
    let pads = cfg.blocks.iter().flat_map(|block| cfg.landing_pads(block));
    pads.chain(cfg.target_sets.iter().flatten().copied())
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

    let start = |block: BlockId| Probe {
        spot: Spot::Start(block),
        keeps_flags: live_in[block.index()] != 0,
    };
    let cost = |probe: &Probe| {
        PROBE_COST
            + u32::from(probe.keeps_flags) * KEEP_FLAGS_COST
            + u32::from(matches!(probe.spot, Spot::Detour(..))) * DETOUR_COST
    };
    let (mut edges, mut spots) = (Vec::new(), Vec::new());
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
            let (link, keeps_flags) = match edge.to {
                Target::Block(to) => (Link::To(to.0), live_in[to.index()] != 0),
                Target::Code(address) => (Link::Leaves(address), !is_function(address)),
                _ => continue,
            };
            let is_only_exit = matches!(block.exit, Exit::Goto(_));
            let options = [
                edge.block()
                    .filter(|to| ways_in[to.index()] == 1)
                    .map(start),
                is_only_exit.then_some(Probe {
                    spot: Spot::End(id),
                    keeps_flags,
                }),
                (is_only_exit && is_closed).then(|| start(id)),
            ];
            edges.push(PlannedEdge { block: id.0, link });
            spots.push(
                options
                    .into_iter()
                    .flatten()
                    .min_by_key(cost)
                    .unwrap_or(Probe {
                        spot: Spot::Detour(id, number),
                        keeps_flags,
                    }),
            );
        }
    }
    let graph: Vec<flow::Edge> = PlannedEdge::flow_graph(&edges, &is_open);
    let costs: Vec<_> = spots.iter().map(|probe| Some(cost(probe))).collect();
    let probes = choose_probes(cfg.blocks.len(), &graph, &costs)
        .into_iter()
        .map(|edge| (edge, spots[edge as usize]))
        .collect();
    Counting {
        edges,
        is_open,
        probes,
        flags_live_out: live_out.into_iter().map(|live| live != 0).collect(),
    }
}
