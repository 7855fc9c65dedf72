//! Chooses the never-run blocks that get no copy.
//!
//! A branch to one leads into the old body. Where the old body would go on to a block that has a copy, a jump over
//! that block's first bytes leads back. The detour costs a jump and a cache line, so the room for cold code goes to
//! the functions that do the most work.

use rayon::prelude::*;

use super::BlockOrder;
use crate::ir::{Block, BlockId, Cfg, Edge, Exit};

/// Cold code may take this much room whatever the program's size, or an eighth of what the executed code takes.
const LEAST_ROOM: u64 = 256 << 10;
const ROOM_DIVISOR: u64 = 8;

/// For each graph, whether some of it may stay. A body that is shared has only one old body to go back to.
pub fn may_be_partial(cfgs: &[Cfg], is_wanted_whole: impl Fn(&Cfg) -> bool) -> Vec<bool> {
    let mut verdicts: Vec<_> = cfgs
        .iter()
        .map(|cfg| cfg.has_known_flow && cfg.shares_copy_of.is_none() && !is_wanted_whole(cfg))
        .collect();
    for leader in cfgs.iter().filter_map(|cfg| cfg.shares_copy_of) {
        verdicts[leader as usize] = false;
    }
    verdicts
}

/// Takes as many as can stay out of the `blocks` from `first_cold` on, and gives the copied blocks that they lead to.
pub fn leave_behind(cfg: &Cfg, blocks: &mut Vec<BlockId>, first_cold: usize) -> Vec<BlockId> {
    // After the blocks come the sets of targets, so that many jumps to one set cost no more than one.
    let set_node = |set: usize| cfg.blocks.len() + set;
    let mut stays = vec![false; set_node(cfg.target_sets.len())];
    let mut edges = Vec::new();
    for &id in blocks[first_cold..].iter().filter(|&&id| cfg.is_intact(id)) {
        stays[id.index()] = true;
        let onward = cfg[id]
            .exit
            .edges()
            .filter_map(Edge::block)
            .chain(cfg.landing_pads(&cfg[id]));
        edges.extend(onward.map(|to| (to.index(), id.index())));
        if let Exit::Indirect {
            targets: Some(set), ..
        } = cfg[id].exit
        {
            let node = set_node(set as usize);
            edges.push((node, id.index()));
            if !std::mem::replace(&mut stays[node], true) {
                edges.extend(
                    cfg.target_sets[set as usize]
                        .iter()
                        .map(|to| (to.index(), node)),
                );
            }
        }
    }
    edges.sort_unstable();

    // What leads to a copied block that has no room for a jump must be copied too.
    let has_room = |node: usize| {
        cfg.blocks
            .get(node)
            .is_some_and(|block| block.has_room_for_jump)
    };
    let mut blocked: Vec<_> = edges
        .iter()
        .map(|&(to, _)| to)
        .filter(|&to| !stays[to] && !has_room(to))
        .collect();
    blocked.dedup();
    while let Some(node) = blocked.pop() {
        let leading = edges[edges.partition_point(|&(to, _)| to < node)..].iter();
        for &(_, from) in leading.take_while(|&&(to, _)| to == node) {
            if std::mem::take(&mut stays[from]) && !has_room(from) {
                blocked.push(from);
            }
        }
    }

    let leaving = edges
        .iter()
        .filter(|&&(to, from)| stays[from] && !stays[to]);
    let mut trampolines: Vec<_> = leaving.map(|&(to, _)| BlockId::new(to)).collect();
    trampolines.dedup();
    // A table can lead straight to a case that stays, as that leaves the registers as they were.
    let is_needless_stub = |block: &Block| {
        let case = block.exit.edges().find_map(Edge::block);
        block.origin == (block.start()..block.start())
            && case.is_some_and(|case| stays[case.index()] && cfg[case].start() == block.start())
    };
    let mut cold = blocks.split_off(first_cold);
    cold.retain(|&id| !stays[id.index()] && !is_needless_stub(&cfg[id]));
    blocks.append(&mut cold);
    trampolines
}

/// Shortens the `orders` whose cold blocks find no room, of those that `is_partial` allows. Gives each one's trampolines.
pub(super) fn fit_into_room(
    cfgs: &[Cfg],
    orders: &mut [BlockOrder],
    mut is_partial: Vec<bool>,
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
    let mut room = LEAST_ROOM.max(executed / ROOM_DIVISOR);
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
