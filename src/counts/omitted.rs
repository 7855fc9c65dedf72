//! Finds the blocks that a YAML profile has edges to, but doesn't list.

use rayon::prelude::*;
use rbolt_profile::cpu::yaml::OpenBlock;

use super::records::Transfer;
use crate::ir::{Cfg, Exit};
use crate::lift::{Input, lift_function};

/// The edges for which the code leaves only one target. `open` has each function's blocks together.
pub fn edges_to_omitted(open: &[OpenBlock], input: &Input) -> Vec<Transfer> {
    let of_function = |blocks: &[OpenBlock]| {
        let entry = input.names.resolve_bolt_name(blocks[0].symbol.as_bytes())?;
        let cfg = lift_function(input.program, input.program.function_at(entry)?).ok()?;
        let mut ways_in = vec![0; cfg.blocks.len()];
        let edges = cfg.blocks.iter().flat_map(|block| block.exit.edges());
        (edges.filter_map(|edge| edge.block())).for_each(|to| ways_in[to.index()] += 1);
        let mut by_address = Vec::from_iter(0..cfg.blocks.len());
        by_address.sort_by_key(|&index| cfg.blocks[index].origin.start);
        let of_block = |open: &OpenBlock| {
            let starts_after = |&index: &usize| cfg.blocks[index].origin.end <= entry + open.offset;
            let first = *by_address.get(by_address.partition_point(starts_after))?;
            edges_of(open, entry, &cfg, first, &ways_in)
        };
        Some(Vec::from_iter(blocks.iter().filter_map(of_block).flatten()))
    };
    let functions = open.par_chunk_by(|a, b| a.symbol == b.symbol);
    functions.filter_map(of_function).flatten().collect()
}

/// `first` is our block at the start of BOLT's.
fn edges_of(
    open: &OpenBlock,
    entry: u64,
    cfg: &Cfg,
    first: usize,
    ways_in: &[u32],
) -> Option<Vec<Transfer>> {
    // One of BOLT's blocks may be several of ours.
    let mut last = &cfg.blocks[first];
    while let Exit::Goto(edge) = &last.exit
        && let Some(next) = edge.block().filter(|next| ways_in[next.index()] == 1)
        && cfg[next].origin.start == last.origin.end
        && cfg[next].start() == last.exit_origin
        && open.known.len() + open.omitted.len() > 1
    {
        last = &cfg[next];
    }
    let successors = last
        .exit
        .edges()
        .filter_map(|edge| Some(&cfg[edge.block()?]));
    let is_known = |origin: &std::ops::Range<u64>| {
        (open.known.iter()).any(|offset| origin.contains(&(entry + offset)))
    };
    let mut targets = Vec::from_iter(successors.filter(|block| !is_known(&block.origin)));
    targets.sort_by_key(|block| block.start());
    (targets.len() == open.omitted.len()).then(|| {
        let edges = targets.iter().zip(&open.omitted);
        let transfers = edges.map(|(target, edge)| Transfer {
            from: last.start(),
            to: target.start(),
            count: edge.count,
        });
        transfers.filter(|transfer| transfer.count != 0).collect()
    })
}
