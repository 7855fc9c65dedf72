//! Lets functions with identical code share one copy.
//!
//! Only the body is shared. A function whose address is taken keeps a copy of its own, since a call through its
//! pointer would otherwise need a jump; and every folded function keeps its old, distinct address.

use std::hash::{Hash, Hasher};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::ir::{Cfg, Exit, Target};
use crate::lift::Program;

/// Folding callees can make their callers identical. Each round goes one call further out.
const ROUND_LIMIT: usize = 6;

/// A hash of all that a function's copy would hold but the functions that it calls, and those.
struct Description {
    hash: u128,
    callees: Vec<u64>,
}

#[derive(Default)]
struct Recorder {
    bytes: Vec<u8>,
    callees: Vec<u64>,
}

impl Hasher for Recorder {
    fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxh3_128(&self.bytes) as u64
    }
}

impl Recorder {
    fn target(&mut self, target: Target) {
        match target {
            Target::Code(callee) => self.callees.push(callee),
            other => other.hash(self),
        }
        self.write_usize(self.callees.len());
    }
}

fn describe(program: &Program, cfg: &Cfg) -> Description {
    let mut recorder = Recorder::default();
    (cfg.personality.is_some(), cfg.rows.is_some()).hash(&mut recorder);
    let row = |id| cfg.rows.as_ref().map(|rows| &rows[id]);
    for block in &cfg.blocks {
        block.pieces.len().hash(&mut recorder);
        for piece in &block.pieces {
            (piece.size, row(piece.row)).hash(&mut recorder);
            recorder.write(cfg.bytes_of(program.binary, piece));
            if let Some(fixup) = piece.fixup {
                let field = recorder.bytes.len() - usize::from(fixup.from_end);
                fixup.field.write(&mut recorder.bytes[field..], 0, 0);
                fixup.from_end.hash(&mut recorder);
                recorder.target(fixup.target);
            }
        }
        (std::mem::discriminant(&block.exit), row(block.exit_row)).hash(&mut recorder);
        match &block.exit {
            Exit::Indirect { .. } => continue,
            Exit::Branch { condition, .. } => condition.hash(&mut recorder),
            Exit::Stop | Exit::Goto(_) => {}
        }
        block.exit.edges().for_each(|edge| recorder.target(edge.to));
    }
    Description {
        hash: xxh3_128(&recorder.bytes),
        callees: recorder.callees,
    }
}

pub fn fold_identical(program: &Program, cfgs: &mut [Cfg]) {
    let is_plain = |cfg: &Cfg| {
        cfg.personality.is_none()
            && cfg.exceptions.is_none()
            && cfg.target_sets.is_empty()
            && !cfg.needs_old_address
            && !program.is_probed(cfg.function)
    };
    let outline = |cfg: &Cfg| {
        (
            cfg.blocks.len(),
            cfg.blocks.iter().map(|block| block.size()).sum::<u32>(),
        )
    };
    let mut outlines: Vec<_> = cfgs
        .par_iter()
        .enumerate()
        .filter(|(_, cfg)| is_plain(cfg))
        .map(|(index, cfg)| (outline(cfg), index))
        .collect();
    outlines.sort_unstable();
    let mut candidates: Vec<_> = outlines
        .chunk_by(|a, b| a.0 == b.0)
        .filter(|alike| alike.len() > 1)
        .flatten()
        .map(|&(_, index)| index)
        .collect();
    let entry = |index: usize| program.entry(cfgs[index].function);
    let keeps_own_copy = |index: usize| {
        !program
            .references(entry(index)..entry(index) + 1)
            .is_empty()
    };
    // Those that must keep a copy come first, so that others can share it.
    candidates.sort_by_cached_key(|&index| (!keeps_own_copy(index), index));
    let described: Vec<_> = candidates
        .par_iter()
        .map(|&index| {
            (
                index,
                keeps_own_copy(index),
                describe(program, &cfgs[index]),
            )
        })
        .collect();

    // By entry address.
    let mut leaders: FxHashMap<u64, usize> = FxHashMap::default();
    for _ in 0..ROUND_LIMIT {
        let mut firsts = FxHashMap::default();
        let mut next = FxHashMap::default();
        for (index, keeps_own_copy, description) in &described {
            let class = |&callee: &u64| {
                (callee != entry(*index))
                    .then(|| leaders.get(&callee).map_or(callee, |&leader| entry(leader)))
            };
            let first = *firsts
                .entry((
                    description.hash,
                    description.callees.iter().map(class).collect::<Vec<_>>(),
                ))
                .or_insert(*index);
            if first != *index && !keeps_own_copy {
                next.insert(entry(*index), first);
            }
        }
        if std::mem::replace(&mut leaders, next).len() == leaders.len() {
            break;
        }
    }
    let pairs: Vec<_> = candidates
        .iter()
        .filter_map(|&index| Some([index, *leaders.get(&entry(index))?]))
        .collect();
    for indexes in pairs {
        if let Ok([follower, leader]) = cfgs.get_disjoint_mut(indexes) {
            log::trace!(
                "{:#x}: shares the copy of {:#x}",
                program.entry(follower.function),
                program.entry(leader.function)
            );
            hand_over_counts(follower, leader);
            follower.shares_copy_of = Some(indexes[1] as u32);
        }
    }
}

fn hand_over_counts(follower: &mut Cfg, leader: &mut Cfg) {
    let hand_over = |from: &mut u64, to: &mut u64| *to = to.saturating_add(std::mem::take(from));
    for (from, to) in follower.blocks.iter_mut().zip(&mut leader.blocks) {
        hand_over(&mut from.count, &mut to.count);
        from.exit
            .edges_mut()
            .zip(to.exit.edges_mut())
            .for_each(|(from, to)| hand_over(&mut from.count, &mut to.count));
    }
    for mut call in follower.indirect_calls.drain(..) {
        call.site = (call.site + leader.blocks[call.block.index()].start())
            .wrapping_sub(follower.blocks[call.block.index()].start());
        leader.indirect_calls.push(call);
    }
}
