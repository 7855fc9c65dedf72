//! Tests for the usual cases of a hot jump table before its load.
//!
//! A conditional branch is predicted from larger tables than an indirect jump, is resolved without waiting for a load,
//! and lets its case follow in line. In an interpreter, that joins the handlers that tend to follow one another.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::ir::{Block, BlockId, Cfg, Edge, Exit, Target};
use crate::lift::Program;

/// A jump gets at most this many tests, and each must catch one in `LEAST_SHARE` of what is left.
const TEST_LIMIT: u32 = 4;
const LEAST_SHARE: u64 = 6;

/// Gives a test to each case that a jump takes `least_count` times. In a shuffle, which has no counts, the first
/// case gets one.
pub fn test_usual_cases(program: &Program, cfg: &mut Cfg, least_count: Option<u64>) {
    // By table.
    let mut are_flags_dead = FxHashMap::default();
    let has_tables = !cfg.tables.is_empty();
    for mut id in cfg.ids().filter(|_| has_tables) {
        for _ in 0..least_count.map_or(1, |_| TEST_LIMIT) {
            match add_test(program, cfg, id, least_count, &mut are_flags_dead) {
                Some(rest) => id = rest,
                None => break,
            }
        }
    }
}

/// Ends `id` with a test in place of its table's load, and gives the block that now has that.
fn add_test(
    program: &Program,
    cfg: &mut Cfg,
    id: BlockId,
    least_count: Option<u64>,
    are_flags_dead: &mut FxHashMap<u32, bool>,
) -> Option<BlockId> {
    let (shortcuts, block) = (program.arch.shortcuts()?, &cfg[id]);
    let Exit::Indirect { edges, .. } = &block.exit else {
        return None;
    };
    let (position, number) = (block.pieces.iter().enumerate()).find_map(|(position, piece)| {
        match piece.fixup?.target {
            Target::Table(number) => Some((position, number)),
            _ => None,
        }
    })?;
    let (load, table) = (block.pieces[position], &cfg.tables[number as usize]);
    let taken = match least_count {
        Some(least) => *(edges.iter().min_by_key(|edge| Reverse(edge.count)))
            .filter(|edge| edge.count >= least.max(block.count / LEAST_SHARE))?,
        None => Edge::new(table.entries.first()?.1),
    };
    let mut entries = (table.entries.iter().enumerate()).filter(|(_, entry)| entry.1 == taken.to);
    let (index, _) = entries.next().filter(|_| entries.next().is_none())?;
    taken.block()?;
    let code = block.pieces[position..].iter();
    let code: Vec<_> = code
        .flat_map(|it| cfg.bytes_of(program.binary, it))
        .copied()
        .collect();
    let test = shortcuts.test_index(&code, table.entry_size, index)?;
    let cases = table.entries.iter().map(|entry| entry.0);
    let are_dead =
        || program.are_flags_dead_at_labels(load.origin, cases.chain(cfg.labels.iter().copied()));
    if test.changes_flags && !*are_flags_dead.entry(number).or_insert_with(are_dead) {
        return None;
    }

    log::trace!(
        "{:#x}: the load at {:#x} gets a test for entry {index}",
        program.entry(cfg.function),
        load.origin
    );
    let comparison = cfg.add_code(&test.comparison.bytes, &load);
    let not_taken = Edge {
        to: Target::Block(BlockId::new(cfg.blocks.len())),
        count: cfg[id].count.saturating_sub(taken.count),
    };
    let branch = Exit::Branch {
        condition: test.equal,
        taken,
        not_taken,
    };
    let block = &mut cfg[id];
    let (pieces, mut exit) = (
        block.pieces.split_off(position),
        std::mem::replace(&mut block.exit, branch),
    );
    block.pieces.push(comparison);
    if let Exit::Indirect { edges, .. } = &mut exit {
        edges.retain(|edge| edge.to != taken.to);
    }
    let rest = Block {
        exit_origin: std::mem::replace(&mut block.exit_origin, load.origin),
        exit_row: std::mem::replace(&mut block.exit_row, load.row),
        ..Block::added(&load, pieces, exit, not_taken.count)
    };
    Some(cfg.add_block(rest))
}
