//! Chooses the cold blocks that get no copy.
//!
//! A branch to one leads into the old body. Where the old body would go on to a block that has a copy, a jump over
//! that block's first bytes leads back; if it has no room for one, the old body runs on to a block that has. The detour
//! costs a jump and a cache line, so the room for cold code goes to the functions that do the most work.

use rayon::prelude::*;

use super::{BlockOrder, Budget};
use crate::ir::{BlockId, Cfg, Edge, Exit, Leftover, Table};

/// For each graph, whether some of it may stay. A body that is shared has only one old body to go back to.
pub fn may_be_partial(cfgs: &[Cfg], is_wanted_whole: impl Fn(&Cfg) -> bool) -> Vec<bool> {
    let mut verdicts: Vec<_> = cfgs
        .iter()
        .map(|cfg| {
            cfg.rows.is_some()
                && !cfg.is_far
                && cfg.shares_copy_of.is_none()
                && !is_wanted_whole(cfg)
        })
        .collect();
    for leader in cfgs.iter().filter_map(|cfg| cfg.shares_copy_of) {
        verdicts[leader as usize] = false;
    }
    verdicts
}

/// Takes as many as can stay out of the `blocks` from `first_cold` on, and gives the copied blocks that they lead to.
pub fn leave_behind(cfg: &Cfg, blocks: &mut Vec<BlockId>, first_cold: usize) -> Vec<BlockId> {
    let mut stays = vec![false; cfg.blocks.len()];
    for &id in &blocks[first_cold..] {
        stays[id.index()] = cfg.is_intact(id);
    }
    let trampolines = ways_back(cfg, &stays);

    // A table can lead straight to a case that stays, unless its load changed the base register.
    let changes_base = |table: &Table| {
        let mut leftovers = table.leftovers.iter();
        leftovers.any(|(_, leftover)| matches!(leftover, Leftover::Base(_)))
    };
    let needs_stubs = cfg.tables.iter().any(changes_base);
    let mut is_branched_to = vec![false; cfg.blocks.len()];
    let exits = cfg.blocks.iter().map(|block| &block.exit);
    let branches = exits.filter(|exit| !matches!(exit, Exit::Indirect { .. }));
    (branches.flat_map(Exit::edges).filter_map(Edge::block))
        .for_each(|to| is_branched_to[to.index()] = true);
    let is_needless_stub = |id: BlockId| {
        let (block, start) = (&cfg[id], cfg[id].start());
        let case = block.exit.edges().find_map(Edge::block);
        !needs_stubs
            && !is_branched_to[id.index()]
            && block.origin == (start..start)
            && case.is_some_and(|case| stays[case.index()] && cfg[case].start() == start)
    };
    let mut cold = blocks.split_off(first_cold);
    cold.retain(|&id| !stays[id.index()] && !is_needless_stub(id));
    blocks.append(&mut cold);
    trampolines
}

/// The first copied block with room for a jump, on each way from a block that `stays`.
fn ways_back(cfg: &Cfg, stays: &[bool]) -> Vec<BlockId> {
    let mut open = Vec::from_iter(cfg.ids().filter(|id| stays[id.index()]));
    let (mut is_met, mut trampolines) = (stays.to_vec(), Vec::new());
    // The entry has a patch of its own.
    is_met[BlockId::ENTRY.index()] = true;
    // Many jumps to one set cost no more than one.
    let mut is_set_met = vec![false; cfg.target_sets.len()];
    while let Some(id) = open.pop() {
        let block = &cfg[id];
        let cases = match block.exit {
            Exit::Indirect {
                targets: Some(set), ..
            } if !std::mem::replace(&mut is_set_met[set as usize], true) => {
                &cfg.target_sets[set as usize][..]
            }
            _ => &[],
        };
        let onward = (block.exit.edges().filter_map(Edge::block))
            .chain(cfg.landing_pads(block))
            .chain(cases.iter().copied());
        for to in onward.filter(|to| !std::mem::replace(&mut is_met[to.index()], true)) {
            match cfg[to].has_room_for_jump {
                true => trampolines.push(to),
                false => open.push(to),
            }
        }
    }
    trampolines
}

/// Shortens the `orders` whose cold blocks find no room, of those that `is_partial` allows. Gives each one's trampolines.
pub(super) fn fit_into_room(
    cfgs: &[Cfg],
    orders: &mut [BlockOrder],
    mut is_partial: Vec<bool>,
    budget: Budget,
) -> Vec<Vec<BlockId>> {
    let measure = |(cfg, order): (&Cfg, &BlockOrder)| {
        let (executed, cold) = order.blocks.split_at(order.executed);
        let size = |&id: &BlockId| u64::from(order.likely_size(cfg, id));
        let work = executed
            .iter()
            .map(|id| (cfg[*id].count as f64) * size(id) as f64);
        let sizes = [executed, cold].map(|blocks| blocks.iter().map(size).sum::<u64>());
        (work.sum::<f64>() / (sizes[1] + 1) as f64, sizes)
    };
    let measures: Vec<_> = cfgs.par_iter().zip(&*orders).map(measure).collect();
    let executed: u64 = measures.iter().map(|(_, [executed, _])| executed).sum();
    let mut room = budget.cold_room(executed);
    let mut ranking: Vec<_> = (0..cfgs.len()).filter(|&index| is_partial[index]).collect();
    ranking.sort_by(|&a, &b| measures[b].0.total_cmp(&measures[a].0));
    for index in ranking {
        if let Some(left) = room.checked_sub(measures[index].1[1]) {
            (room, is_partial[index]) = (left, false);
        }
    }
    let shorten = |(cfg, order, is_partial): (&Cfg, &mut BlockOrder, bool)| match is_partial {
        true => leave_behind(cfg, &mut order.blocks, order.executed),
        false => Vec::new(),
    };
    (cfgs, orders, is_partial)
        .into_par_iter()
        .map(shorten)
        .collect()
}
