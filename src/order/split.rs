//! Describes the ordered functions to CDSplit.

use rayon::prelude::*;
use rbolt_passes::layout::cdsplit::{self, BranchSizes, CallSite, Parameters, Split};

use super::call_graph::CallGraph;
use super::{BlockOrder, Scoring};
use crate::ir::{BlockId, Cfg, Edge, Exit};

/// One for each graph.
pub fn warm_splits(
    cfgs: &[Cfg],
    orders: &[BlockOrder],
    graph: &CallGraph,
    function_order: &[u32],
    branch_sizes: &BranchSizes,
    scoring: &Scoring,
) -> Vec<Option<Split>> {
    let mut ranks = vec![0; cfgs.len()];
    for (rank, &index) in function_order.iter().enumerate() {
        ranks[index as usize] = rank as u32;
    }
    let describe = |&index: &u32| {
        let (cfg, order) = (&cfgs[index as usize], &orders[index as usize]);
        let executed = &order.blocks[..order.executed];
        let mut positions = vec![None; cfg.blocks.len()];
        for (position, id) in executed.iter().enumerate() {
            positions[id.index()] = Some(position as u32);
        }
        let edge = |edge: &Edge| cdsplit::Edge {
            to: edge.block().and_then(|to| positions[to.index()]),
            count: edge.count,
        };
        let describe_block = |&id: &BlockId| {
            let block = &cfg[id];
            let exit = match &block.exit {
                Exit::Stop => cdsplit::Exit::Stop,
                Exit::Goto(only) => cdsplit::Exit::Goto(edge(only)),
                Exit::Branch {
                    taken, not_taken, ..
                } => cdsplit::Exit::Branch(edge(taken), edge(not_taken)),
                Exit::Indirect { edges, .. } => {
                    cdsplit::Exit::Table(edges.iter().map(edge).collect())
                }
            };
            cdsplit::Block {
                size: order.sizes[id.index()],
                count: block.count,
                exit,
                calls: Vec::new(),
            }
        };
        let mut blocks: Vec<_> = executed.iter().map(describe_block).collect();
        for site in &graph.sites[index as usize] {
            if let Some(position) = positions[site.block.index()] {
                blocks[position as usize].calls.push(CallSite {
                    callee: ranks[site.callee as usize],
                    offset: site.offset,
                    count: site.count,
                });
            }
        }
        cdsplit::Function { blocks }
    };
    let functions: Vec<_> = function_order.par_iter().map(describe).collect();
    let mut splits: Vec<_> = cdsplit::split_functions(
        &functions,
        branch_sizes,
        &Parameters {
            jump_power: scoring.jump_power,
            call_power: scoring.call_power,
            call_scale: scoring.call_scale,
        },
    )
    .into_iter()
    .map(Some)
    .collect();
    ranks
        .iter()
        .zip(cfgs)
        .map(|(&rank, cfg)| splits[rank as usize].take().filter(|_| !cfg.keeps_order))
        .collect()
}
