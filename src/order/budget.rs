//! Decides how much code is worth a copy.
//!
//! A copy saves a share of its code's cache misses, and costs the file its size. Code misses about once each time that
//! it runs, but no more often than the cache's contents are replaced. By that measure, half of what a large program
//! runs makes a thousandth of its misses. Much of that is start-up code, whose copy still saves page faults.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::counts::select::Selection;
use crate::ir::{Block, BlockId, Cfg, FunctionId};
use crate::lift::Reason;

/// A program with a large working set runs about four times the cache's size before it has replaced what was there.
const BYTES_RUN_PER_TURNOVER: f64 = 131_072.0;
/// The code that runs seldom is that which makes this share of the misses, by default and with `--compact`.
const SELDOM_SHARE: f64 = 0.001;
const COMPACT_SELDOM_SHARE: f64 = 0.01;
/// What a function's unwind entry and its part of the address map take, at least.
const FUNCTION_OVERHEAD: u64 = 48;
/// By default, a program that ran no more bytes than this has them all copied, and a larger one all but a quarter.
const SMALL_PROGRAM: u64 = 256 << 10;
const STAYING_DIVISOR: u64 = 4;
/// Linux maps this much of a file at each page fault.
const FAULT_SIZE: u64 = 64 << 10;
/// By default, cold code may take a sixteenth of what the other code does, or a page.
const COLD_DIVISOR: u64 = 16;
const LEAST_COLD_ROOM: u64 = 4096;
/// Counts that agree in this many bits after their first are taken for equal.
const FRACTION_BITS: u32 = 3;
const CLASS_COUNT: usize = 64 << FRACTION_BITS;

#[derive(Clone, Copy)]
pub struct Budget {
    /// A block that ran less often is cold.
    least_count: u64,
    is_compact: bool,
    /// About how often the cache's contents were replaced.
    pub(super) cache_turnovers: f64,
}

fn old_size(block: &Block) -> u64 {
    block.origin.end - block.origin.start
}

impl Budget {
    /// Also takes the functions that are not worth a copy out of `selection`.
    pub fn apply(selection: &mut Selection, is_compact: bool) -> Self {
        let cfgs = &selection.cfgs;
        let sizes = sizes_by_count(cfgs);
        let executed: u64 = sizes.iter().map(|&(_, size)| size).sum();
        let bytes_run: f64 = sizes.iter().map(|it| it.0 as f64 * it.1 as f64).sum();
        let cache_turnovers = bytes_run / BYTES_RUN_PER_TURNOVER;
        let (mut least_count, mut staying) = (1, FxHashSet::default());
        if is_compact {
            least_count = least_usual_count(&sizes, cache_turnovers, COMPACT_SELDOM_SHARE);
            let seldom = cfgs.par_iter().filter(|cfg| runs_seldom(cfg, least_count));
            staying = seldom.map(|cfg| cfg.function).collect();
        // Samples say little of code that seldom runs.
        } else if executed > SMALL_PROGRAM && !selection.is_partial {
            let least = least_usual_count(&sizes, cache_turnovers, SELDOM_SHARE).max(2);
            staying = closest_together(cfgs, least, executed / STAYING_DIVISOR);
        }
        selection.leave_alone(|function| staying.contains(&function).then_some(Reason::SeldomRun));
        Self {
            least_count,
            is_compact,
            cache_turnovers,
        }
    }

    pub(super) fn is_cold(self, cfg: &Cfg, id: BlockId) -> bool {
        id != BlockId::ENTRY && cfg[id].count < self.least_count
    }

    /// The bytes that copies of cold blocks may take, beside `others`.
    pub(super) fn cold_room(self, others: u64) -> u64 {
        match self.is_compact {
            true => 0,
            false => LEAST_COLD_ROOM.max(others / COLD_DIVISOR),
        }
    }
}

/// Each count, rounded down, with the bytes that ran so often. Ascending.
fn sizes_by_count(cfgs: &[Cfg]) -> Vec<(u64, u64)> {
    let empty = || vec![(0, 0); CLASS_COUNT];
    let add = |mut sizes: Vec<(u64, u64)>, cfg: &Cfg| {
        for block in cfg.blocks.iter().filter(|block| block.count != 0) {
            let shift = block.count.ilog2().saturating_sub(FRACTION_BITS);
            let leading = block.count >> shift;
            let class = &mut sizes[(shift << FRACTION_BITS) as usize + leading as usize];
            *class = (leading << shift, class.1 + old_size(block));
        }
        sizes
    };
    let merge = |all: Vec<(u64, u64)>, more: Vec<(u64, u64)>| {
        Vec::from_iter((all.iter().zip(more)).map(|(a, b)| (a.0.max(b.0), a.1 + b.1)))
    };
    let mut sizes = cfgs.par_iter().fold(empty, add).reduce(empty, merge);
    sizes.retain(|&(_, size)| size != 0);
    sizes
}

/// The code that ran less often than this makes at most `share` of the misses.
fn least_usual_count(sizes: &[(u64, u64)], turnovers: f64, share: f64) -> u64 {
    let turnovers = turnovers.max(1.0);
    let misses = |&(count, size): &(u64, u64)| turnovers.min(count as f64) * size as f64;
    let mut left = share * sizes.iter().map(misses).sum::<f64>();
    let seldom = sizes.iter().take_while(|class| {
        left -= misses(class);
        left >= 0.0
    });
    let step = |count: u64| 1 << count.ilog2().saturating_sub(FRACTION_BITS);
    (seldom.last()).map_or(1, |&(count, _)| count.saturating_add(step(count)))
}

/// Whether the bytes that a copy would add run less than `least` times each.
fn runs_seldom(cfg: &Cfg, least: u64) -> bool {
    let usual = cfg.blocks.iter().filter(|block| block.count >= least);
    let (run, size) = usual.fold((0.0, FUNCTION_OVERHEAD), |(run, size), block| {
        let own = old_size(block);
        (run + block.count as f64 * own as f64, size + own)
    });
    least > 1 && run < least as f64 * size as f64
}

/// The functions that run seldom and cost the fewest page faults where they are, up to `room` bytes that ran.
fn closest_together(cfgs: &[Cfg], least: u64, mut room: u64) -> FxHashSet<FunctionId> {
    let describe = |cfg: &Cfg| {
        let executed = cfg.blocks.iter().filter(|block| block.count != 0);
        let stretch = cfg[BlockId::ENTRY].origin.start / FAULT_SIZE;
        (!cfg.keeps_order && runs_seldom(cfg, least))
            .then(|| (stretch, cfg.function, executed.map(old_size).sum::<u64>()))
    };
    let seldom: Vec<_> = cfgs.par_iter().filter_map(describe).collect();
    let mut stretches = Vec::from_iter(seldom.chunk_by(|a, b| a.0 == b.0));
    let size = |stretch: &[(u64, FunctionId, u64)]| stretch.iter().map(|it| it.2).sum::<u64>();
    stretches.sort_by_cached_key(|stretch| Reverse(size(stretch)));
    let mut staying = FxHashSet::default();
    for stretch in stretches {
        let Some(left) = room.checked_sub(size(stretch)) else {
            break;
        };
        room = left;
        staying.extend(stretch.iter().map(|it| it.1));
    }
    staying
}
