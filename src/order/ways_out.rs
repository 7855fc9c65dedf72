//! Takes the veneers that lead to the old body out of hot lines.
//!
//! A conditional branch that reaches the cold section, but not the old body, needs a jump on the way. Beside hot code
//! those take a fiftieth of the cache. In the cold fragment they take none of it.

use super::{FragmentPlan, Layout};
use crate::ir::address_map::Temperature;
use crate::ir::{Block, Cfg, Edge, Exit, Target};
use crate::lift::Program;

/// A cold fragment costs an unwind entry, so the branch must run in one of this many of the cache's turnovers.
const RAREST: f64 = 16.0;
const LEAST_COUNT: u64 = 1000;

/// For the graphs that have near fragments. A shuffle does it for every branch.
pub fn add_cold_ways_out(
    program: &Program,
    cfgs: &mut [Cfg],
    layout: &mut Layout,
    is_shuffle: bool,
) {
    let least = LEAST_COUNT.max((layout.cache_turnovers / RAREST) as u64);
    for (index, (cfg, function)) in cfgs.iter_mut().zip(&mut layout.functions).enumerate() {
        if !cfg.has_near_fragments {
            continue;
        }
        let has_copy = function.copied_blocks(cfg);
        let plans = &mut function.fragments;
        let mut added = Vec::new();
        let not_cold = plans
            .iter()
            .filter(|it| it.temperature != Temperature::Cold);
        for &id in not_cold.flat_map(|it| &it.blocks) {
            let is_wanted = matches!(cfg[id].exit, Exit::Branch { condition, .. }
                if (is_shuffle || cfg[id].count >= least) && program.arch.branch_field(condition).is_some());
            if !is_wanted {
                continue;
            }
            let (like, mut exit) = (cfg.at_exit(id), cfg[id].exit.clone());
            let stays = |edge: &&mut Edge| edge.block().is_some_and(|to| !has_copy[to.index()]);
            if let Some(edge) = exit.edges_mut().find(stays) {
                let jump = cfg.add_block(Block::added(
                    &like,
                    Vec::new(),
                    Exit::Goto(*edge),
                    edge.count,
                ));
                edge.to = Target::Block(jump);
                added.push(jump);
            }
            cfg[id].exit = exit;
        }
        match plans.last_mut() {
            _ if added.is_empty() => {}
            Some(last) if last.temperature == Temperature::Cold => last.blocks.append(&mut added),
            _ => {
                layout.order.push((index as u32, plans.len() as u32));
                plans.push(FragmentPlan {
                    temperature: Temperature::Cold,
                    blocks: added,
                });
            }
        }
    }
}
