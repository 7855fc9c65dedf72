//! Decides the order of blocks and functions and where each function is split, by handing the graphs to the passes.

mod budget;
pub mod cache_sets;
mod call_graph;
mod cold;
mod settings;
mod shuffle;
mod split;
mod ways_out;

use rayon::prelude::*;
use rbolt_passes::layout::cdsplit::Split;
use rbolt_passes::layout::{Jump, Node, order_blocks, pack_lines};

pub use budget::Budget;
pub use cold::may_be_partial;
pub use settings::{Scoring, SplitStrategy};
pub use shuffle::shuffled;
pub use ways_out::add_cold_ways_out;

use crate::base::FUNCTIONS_PER_JOB;
use crate::ir::address_map::Temperature;
use crate::ir::{Block, BlockId, Cfg, Exit};
use crate::lift::Program;

/// The share of an average byte's runs that a byte of padding must save in line fetches.
const PADDING_PRICE: f64 = 0.002;

/// Blocks that are emitted one after another.
#[derive(Clone)]
pub struct FragmentPlan {
    pub temperature: Temperature,
    pub blocks: Vec<BlockId>,
}

pub struct FunctionLayout {
    /// None is empty, and the first starts with the entry.
    pub fragments: Vec<FragmentPlan>,
    /// What CDSplit weighed, if it ran.
    pub split: Option<Split>,
    /// The copied blocks that blocks without a copy lead to.
    pub trampolines: Vec<BlockId>,
}

pub struct Layout {
    /// One for each graph.
    pub functions: Vec<FunctionLayout>,
    /// Every fragment, as its function's index and its own, in the order that each section takes them.
    pub order: Vec<(u32, u32)>,
    /// How many cache-line fetches a byte of padding must save.
    pub padding_price: f32,
    /// About how often the profiled run replaced the cache's contents.
    cache_turnovers: f64,
}

/// A function's blocks in their new order, of which the first `executed` ran.
struct BlockOrder {
    blocks: Vec<BlockId>,
    executed: usize,
    /// By block, without branches. Kept, as summing the pieces again would miss the cache at every block.
    sizes: Vec<u32>,
    short_branch: u32,
}

impl BlockOrder {
    /// A block's size with the branch that it will most likely need.
    fn likely_size(&self, cfg: &Cfg, id: BlockId) -> u32 {
        let has_branch = matches!(cfg[id].exit, Exit::Branch { .. });
        self.sizes[id.index()] + u32::from(has_branch) * self.short_branch
    }
}

impl FunctionLayout {
    pub fn taken_branches(&self, cfg: &Cfg) -> u64 {
        let neighbours = self.fragments.iter().flat_map(|plan| {
            plan.blocks
                .iter()
                .enumerate()
                .map(|(position, &id)| (id, plan.blocks.get(position + 1).copied()))
        });
        let taken = neighbours
            .chain(self.in_old_body(cfg))
            .map(|(id, next)| match &cfg[id].exit {
                Exit::Indirect { .. } => cfg[id].count,
                exit => exit
                    .edges()
                    .filter(|edge| next.is_none() || edge.block() != next)
                    .map(|edge| edge.count)
                    .fold(0, u64::saturating_add),
            });
        taken.fold(0, u64::saturating_add)
    }

    /// By block, whether it has a copy.
    fn copied_blocks(&self, cfg: &Cfg) -> Vec<bool> {
        let mut has_copy = vec![false; cfg.blocks.len()];
        let copied = self.fragments.iter().flat_map(|plan| &plan.blocks);
        copied.for_each(|id| has_copy[id.index()] = true);
        has_copy
    }

    /// The blocks that ran but have no copy, each with the next if that has none either.
    fn in_old_body(&self, cfg: &Cfg) -> impl Iterator<Item = (BlockId, Option<BlockId>)> {
        let stay =
            |(id, has_copy): (BlockId, bool)| !has_copy && cfg[id].count != 0 && cfg.is_intact(id);
        let stays = Vec::from_iter(cfg.ids().zip(self.copied_blocks(cfg)).map(stay));
        cfg.ids().filter_map(move |id| {
            let next = BlockId(id.0 + 1);
            let falls_through = stays.get(next.index()) == Some(&true);
            stays[id.index()].then_some((id, falls_through.then_some(next)))
        })
    }

    /// Cuts `blocks` into a hot, a warm and a cold fragment.
    fn cut(
        blocks: &[BlockId],
        hot_end: usize,
        warm_end: usize,
        split: Option<Split>,
        trampolines: Vec<BlockId>,
    ) -> Self {
        debug_assert!(
            hot_end > 0 && blocks[0] == BlockId::ENTRY,
            "the entry starts the hot part"
        );
        let parts = Temperature::ALL.into_iter().zip([
            &blocks[..hot_end],
            &blocks[hot_end..warm_end],
            &blocks[warm_end..],
        ]);
        let fragments =
            parts
                .filter(|(_, blocks)| !blocks.is_empty())
                .map(|(temperature, blocks)| FragmentPlan {
                    temperature,
                    blocks: blocks.to_vec(),
                });
        Self {
            fragments: fragments.collect(),
            split,
            trampolines,
        }
    }
}

impl Layout {
    fn in_function_order(
        cfgs: &[Cfg],
        mut functions: Vec<FunctionLayout>,
        order: &[u32],
        padding_price: f32,
        cache_turnovers: f64,
    ) -> Self {
        for (index, cfg) in cfgs.iter().enumerate() {
            if let Some(leader) = cfg.shares_copy_of {
                functions[index] = FunctionLayout {
                    fragments: functions[leader as usize].fragments.clone(),
                    split: None,
                    trampolines: Vec::new(),
                };
            }
        }
        let fragments_of = |&index: &u32| {
            (0..functions[index as usize].fragments.len() as u32).map(move |number| (index, number))
        };
        let owners = order
            .iter()
            .filter(|&&index| cfgs[index as usize].shares_copy_of.is_none());
        Self {
            order: owners.flat_map(fragments_of).collect(),
            functions,
            padding_price,
            cache_turnovers,
        }
    }
}

fn padding_price(cfgs: &[Cfg], orders: &[BlockOrder]) -> f32 {
    let add = |sum: (f64, f64), more: (f64, f64)| (sum.0 + more.0, sum.1 + more.1);
    let of_function = |(cfg, order): (&Cfg, &BlockOrder)| {
        let executed = cfg.ids().filter(|&id| cfg[id].count != 0);
        executed
            .map(|id| (cfg[id].count as f64, order.likely_size(cfg, id).into()))
            .fold((0.0, 0.0), add)
    };
    // Summed in order, so that rounding doesn't depend on the threads.
    let sums: Vec<_> = cfgs.par_iter().zip(orders).map(of_function).collect();
    let (runs, bytes) = sums.into_iter().fold((0.0, 1.0), add);
    (PADDING_PRICE * runs / bytes) as f32
}

/// `cfgs` are in the order of their functions. `is_sampled` says that their counts come from timer samples.
pub fn plan(
    program: &Program,
    cfgs: &[Cfg],
    may_be_partial: Vec<bool>,
    is_sampled: bool,
    budget: Budget,
    strategy: SplitStrategy,
    scoring: &Scoring,
) -> Layout {
    let weight = if is_sampled {
        Some(1.0)
    } else {
        program.arch.packing_weight()
    };
    let turnovers = weight.map(|weight| weight * budget.cache_turnovers);
    let mut orders: Vec<_> = cfgs
        .par_iter()
        .with_max_len(FUNCTIONS_PER_JOB)
        .map(|cfg| block_order(program, cfg, budget, turnovers))
        .collect();
    let trampolines = match strategy {
        SplitStrategy::None => vec![Vec::new(); cfgs.len()],
        _ => cold::fit_into_room(cfgs, &mut orders, may_be_partial, budget),
    };
    let graph = call_graph::CallGraph::new(program, cfgs, &orders);
    let (function_order, price) = rayon::join(
        || graph.function_order(cfgs, &orders),
        || padding_price(cfgs, &orders),
    );
    let splits = match strategy {
        SplitStrategy::CdSplit => split::warm_splits(
            cfgs,
            &orders,
            &graph,
            &function_order,
            &program.arch.branch_sizes(),
            scoring,
        ),
        _ => cfgs.iter().map(|_| None).collect(),
    };
    let cut = |(order, split, trampolines): (BlockOrder, Option<Split>, Vec<BlockId>)| {
        let warm_end = if strategy == SplitStrategy::None {
            order.blocks.len()
        } else {
            order.executed
        };
        FunctionLayout::cut(
            &order.blocks,
            split
                .as_ref()
                .map_or(warm_end, |split| split.last_hot as usize + 1),
            warm_end,
            split,
            trampolines,
        )
    };
    Layout::in_function_order(
        cfgs,
        (orders, splits, trampolines)
            .into_par_iter()
            .map(cut)
            .collect(),
        &function_order,
        price,
        budget.cache_turnovers,
    )
}

/// Given the cache's `turnovers`, it also packs the lines.
fn block_order(program: &Program, cfg: &Cfg, budget: Budget, turnovers: Option<f64>) -> BlockOrder {
    let mut order = BlockOrder {
        blocks: Vec::new(),
        executed: 0,
        sizes: cfg.blocks.iter().map(Block::size).collect(),
        short_branch: program.arch.branch_sizes().short_branch,
    };
    if cfg.keeps_order {
        let own_part = program
            .part_at(program.entry(cfg.function))
            .unwrap_or_default();
        let (own, cold): (Vec<_>, Vec<_>) = cfg
            .live_ids()
            .partition(|&id| own_part.contains(&cfg[id].origin.start));
        (order.executed, order.blocks) = (own.len(), [own, cold].concat());
        return order;
    }
    // Cold blocks keep their old order, and with it their fall-throughs.
    let (executed, cold): (Vec<_>, Vec<_>) =
        cfg.live_ids().partition(|&id| !budget.is_cold(cfg, id));
    let mut positions = vec![None; cfg.blocks.len()];
    for (position, id) in executed.iter().enumerate() {
        positions[id.index()] = Some(position as u32);
    }
    let nodes: Vec<_> = executed
        .iter()
        .map(|&id| Node {
            size: order.likely_size(cfg, id).max(1),
            count: cfg[id].count,
        })
        .collect();
    let mut jumps = Vec::new();
    for (from, &id) in executed.iter().enumerate() {
        jumps.extend(cfg[id].exit.edges().filter_map(|edge| {
            Some(Jump {
                from: from as u32,
                to: positions[edge.block()?.index()]?,
                count: edge.count,
            })
        }));
    }
    let mut ordered = order_blocks(&nodes, &jumps);
    if let Some(turnovers) = turnovers {
        ordered = pack_lines(&nodes, &jumps, ordered, turnovers);
    }
    let ordered = ordered
        .into_iter()
        .map(|position| executed[position as usize]);
    (order.executed, order.blocks) = (executed.len(), ordered.chain(cold).collect());
    order
}
