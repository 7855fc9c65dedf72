//! Puts a function's records on its graph.

use rustc_hash::FxHashMap;

use super::infer::infer_from_counts;
use super::provenance;
use super::records::{FunctionRecords, OUTSIDE, Transfer, sample_weight};
use crate::ir::provenance::{CountSource, Provenance};
use crate::ir::{Block, BlockId, Cfg, Edge, Exit, IndirectCall, Role, Target};
use crate::lift::Program;

/// If more of a function's weight than this doesn't fit, what does fit is no more than a hint.
const STALE_SHARE: u64 = 10;

/// What the records say of a block, apart from its edges.
#[derive(Clone, Copy, Default)]
struct Seen {
    arrivals: u64,
    /// To blocks that this build lacks, or out of the function by an indirect jump.
    departures: u64,
    /// The most that any one of its calls ran.
    at_least: u64,
    has_exit_record: bool,
}

struct Attacher<'r, 'a, F> {
    program: &'r Program<'r>,
    cfg: &'r mut Cfg<'a>,
    find: F,
    seen: Vec<Seen>,
    indirect_edges: FxHashMap<(BlockId, BlockId), usize>,
}

/// Returns the weight of the records that don't fit.
pub fn attach(program: &Program, cfg: &mut Cfg, records: &FunctionRecords) -> u64 {
    let profile = &records.profile;
    let mut attacher = Attacher {
        program,
        find: cfg.block_finder(),
        seen: vec![Seen::default(); cfg.blocks.len()],
        cfg,
        indirect_edges: FxHashMap::default(),
    };
    let mut misfit = 0u64;
    for &(address, count) in &records.arrivals {
        attacher.arrive(address, count);
    }
    for jump in &profile.jumps {
        misfit = misfit.saturating_add(attacher.jump(jump).map_or(jump.count, |()| 0));
    }
    for site in profile.calls.chunk_by(|a, b| a.from == b.from) {
        let count = site
            .iter()
            .map(|call| call.count)
            .fold(0, u64::saturating_add);
        misfit = misfit.saturating_add(attacher.call(site, count).map_or(count, |()| 0));
    }
    let mut inflow = attacher.inflow();
    attacher.credit_fall_throughs(&mut inflow);
    attacher.propagate(&mut inflow);

    let Attacher {
        cfg, find, seen, ..
    } = attacher;
    let is_stale = misfit > records.weight() / STALE_SHARE;
    // llvm-bolt counts the calls to a function that it can't instrument, but nothing in it.
    let is_opaque = profile.jumps.is_empty()
        && cfg.blocks.iter().any(|block| {
            block.count != 0
                && matches!(
                    block.exit,
                    Exit::Branch { .. }
                        | Exit::Indirect {
                            targets: Some(_),
                            ..
                        }
                )
        });
    cfg.keeps_order = is_opaque && !profile.is_sampled();
    let mut is_unmatched = vec![false; cfg.blocks.len()];
    profile
        .unmatched_blocks
        .iter()
        .filter_map(|&unmatched| find(unmatched))
        .for_each(|block| is_unmatched[block.index()] = true);
    cfg.provenance = if is_stale || is_opaque || !profile.unmatched_blocks.is_empty() {
        let known = |(block, &is_unmatched): (&Block, &bool)| {
            (!is_unmatched && (block.count != 0 || !(is_stale || is_opaque))).then_some(block.count)
        };
        let known: Vec<_> = cfg.blocks.iter().zip(&is_unmatched).map(known).collect();
        let calls = cfg.entry_count;
        if cfg.blocks.iter().any(|block| block.count != 0) {
            let is_known: Vec<_> = known.iter().map(Option::is_some).collect();
            infer_from_counts(program, cfg, &is_known, |block| {
                seen[block.index()].arrivals != 0 && profile.unmatched_blocks.is_empty()
            });
        }
        provenance::after_inference(cfg, &known, calls, is_opaque)
    } else {
        provenance::of_records(cfg, &inflow)
    };
    if profile.is_sampled() {
        cfg.provenance = Provenance::all(CountSource::Inferred);
    }
    for &(_, count) in (profile.samples.iter()).filter(|sample| find(sample.0).is_none()) {
        misfit = misfit.saturating_add(sample_weight(count));
    }
    misfit.min(records.weight())
}

fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}

impl<F: Fn(u64) -> Option<BlockId>> Attacher<'_, '_, F> {
    /// The block that control enters at `address`, perhaps through padding.
    fn entered_at(&self, address: u64) -> Option<BlockId> {
        (self.find)(address).filter(|&block| address <= self.cfg[block].start())
    }

    fn arrive(&mut self, address: u64, count: u64) {
        if let Some(block) = self.entered_at(address) {
            add(&mut self.seen[block.index()].arrivals, count);
            add(
                &mut self.cfg.entry_count,
                if block == BlockId::ENTRY { count } else { 0 },
            );
        }
    }

    fn jump(&mut self, jump: &Transfer) -> Option<()> {
        let from = (self.find)(jump.from)?;
        if jump.from < self.cfg[from].start() {
            // To BOLT, padding is a block of its own.
            return Some(());
        }
        let is_inside = self.program.function_at(jump.to) == Some(self.cfg.function);
        let to = self.entered_at(jump.to);
        // A jump that we couldn't follow goes on in the old body, where it may land anywhere.
        let is_unfollowed = matches!(self.cfg[from].exit, Exit::Indirect { targets, .. } if targets.is_none() || self.cfg.needs_old_address)
            && self.cfg[from]
                .pieces
                .last()
                .is_some_and(|last| last.origin == jump.from);
        if is_inside && to.is_none() && !is_unfollowed {
            // BOLT also ends a block at each call that may throw.
            let seen = &mut self.seen[from.index()];
            return ((self.find)(jump.to) == Some(from) && jump.from < jump.to)
                .then(|| seen.at_least = seen.at_least.max(jump.count));
        }
        self.seen[from.index()].has_exit_record = true;
        let target = to.map_or(Target::Code(jump.to), Target::Block);
        if let Exit::Indirect { edges, .. } = &mut self.cfg[from].exit {
            let Some(to) = to else {
                add(&mut self.seen[from.index()].departures, jump.count);
                self.cfg
                    .indirect_calls
                    .extend((jump.to != OUTSIDE && !is_inside).then_some(IndirectCall {
                        block: from,
                        site: jump.from,
                        callee: jump.to,
                        count: jump.count,
                    }));
                return Some(());
            };
            let index = *self.indirect_edges.entry((from, to)).or_insert(edges.len());
            edges.extend((index == edges.len()).then_some(Edge::new(target)));
            add(&mut edges[index].count, jump.count);
            return Some(());
        }
        let leaves = |edge: &Edge| {
            jump.to == OUTSIDE
                && matches!(edge.to, Target::Code(address) if self.program.function_at(address).is_none())
        };
        let is_exact =
            |edge: &Edge| edge.to == target || edge.to == Target::Old(jump.to) || leaves(edge);
        // A branch over a lone jump may be recorded as one edge.
        let is_via_jump = |edge: &Edge| {
            edge.block().is_some_and(|via| matches!(&self.cfg[via], Block { pieces, exit: Exit::Goto(only), .. } if pieces.is_empty() && is_exact(only)))
        };
        let exit = &self.cfg[from].exit;
        let position = exit
            .edges()
            .position(is_exact)
            .or_else(|| exit.edges().position(is_via_jump));
        match position {
            Some(index) => add(
                &mut self.cfg[from].exit.edges_mut().nth(index)?.count,
                jump.count,
            ),
            None if jump.to == OUTSIDE => add(&mut self.seen[from.index()].departures, jump.count),
            None => return None,
        }
        Some(())
    }

    /// `calls` are those of one site, and `count` is their sum.
    fn call(&mut self, calls: &[Transfer], count: u64) -> Option<()> {
        let site = calls[0].from;
        let block = (self.find)(site)?;
        let pieces = &self.cfg[block].pieces;
        // The profile may name a prefix, or the instruction after it.
        let piece = pieces[..pieces.partition_point(|piece| piece.origin <= site)]
            .last()
            .filter(|piece| matches!(piece.role, Role::Call | Role::IndirectCall))?;
        if piece.role == Role::IndirectCall {
            let site = piece.origin;
            self.cfg
                .indirect_calls
                .extend(calls.iter().map(|call| IndirectCall {
                    block,
                    site,
                    callee: call.to,
                    count: call.count,
                }));
        }
        let seen = &mut self.seen[block.index()];
        seen.at_least = seen.at_least.max(count);
        Some(())
    }

    /// By block, what the records so far lead into it.
    fn inflow(&self) -> Vec<u64> {
        let mut inflow: Vec<_> = self.seen.iter().map(|seen| seen.arrivals).collect();
        for edge in self.cfg.blocks.iter().flat_map(|block| block.exit.edges()) {
            edge.block()
                .into_iter()
                .for_each(|to| add(&mut inflow[to.index()], edge.count));
        }
        inflow
    }

    /// llvm-bolt doesn't record the way on from a branch to another fragment or function, nor that from a branch to the
    /// jump right after it. Such an edge gets what its target's records leave unexplained.
    fn credit_fall_throughs(&mut self, inflow: &mut [u64]) {
        // Backwards, as the target may end in such a branch too.
        for id in self.cfg.ids().rev() {
            let (cfg, program) = (&*self.cfg, self.program);
            let Exit::Branch {
                taken, not_taken, ..
            } = cfg[id].exit
            else {
                continue;
            };
            let Some(next) = not_taken.block().filter(|_| not_taken.count == 0) else {
                continue;
            };
            let missing = (self.outflow(next).max(self.seen[next.index()].at_least))
                .saturating_sub(inflow[next.index()]);
            let part = |block: BlockId| program.part_at(cfg[block].origin.start);
            let is_lone_jump =
                cfg[next].pieces.is_empty() && matches!(cfg[next].exit, Exit::Goto(_));
            if missing != 0 && (is_lone_jump || taken.block().is_none_or(|to| part(to) != part(id)))
            {
                (self.cfg[id].exit.edges_mut().skip(1)).for_each(|edge| edge.count = missing);
                add(&mut inflow[next.index()], missing);
            }
        }
    }

    fn outflow(&self, id: BlockId) -> u64 {
        let counts = self.cfg[id].exit.edges().map(|edge| edge.count);
        counts.fold(self.seen[id.index()].departures, u64::saturating_add)
    }

    /// Counts the blocks, and the edges that need no record because they are a block's only way on.
    fn propagate(&mut self, inflow: &mut [u64]) {
        let cfg = &mut *self.cfg;
        let is_implied = |cfg: &Cfg, id: BlockId| {
            !self.seen[id.index()].has_exit_record
                && matches!(
                    cfg[id].exit,
                    Exit::Goto(Edge {
                        to: Target::Block(_) | Target::Code(_),
                        ..
                    })
                )
        };
        let mut waiting = vec![0u32; cfg.blocks.len()];
        for id in cfg.ids().filter(|&id| is_implied(cfg, id)) {
            cfg[id]
                .exit
                .edges()
                .filter_map(Edge::block)
                .for_each(|to| waiting[to.index()] += 1);
        }
        // A block is settled after the implied edges into it. What is left at the end are loops of nothing else.
        let mut ready: Vec<_> = cfg
            .ids()
            .rev()
            .filter(|id| waiting[id.index()] != 0)
            .chain(cfg.ids().filter(|id| waiting[id.index()] == 0))
            .collect();
        let mut is_settled = vec![false; cfg.blocks.len()];
        while let Some(id) = ready.pop() {
            if std::mem::replace(&mut is_settled[id.index()], true) {
                continue;
            }
            let seen = self.seen[id.index()];
            let outflow = cfg[id]
                .exit
                .edges()
                .map(|edge| edge.count)
                .fold(seen.departures, u64::saturating_add);
            let count = inflow[id.index()].max(outflow).max(seen.at_least);
            cfg[id].count = count;
            if is_implied(cfg, id)
                && let Exit::Goto(edge) = &mut cfg[id].exit
            {
                edge.count = count;
                if let Some(to) = edge.block() {
                    add(&mut inflow[to.index()], count);
                    waiting[to.index()] -= 1;
                    ready.extend((waiting[to.index()] == 0).then_some(to));
                }
            }
        }
    }
}
