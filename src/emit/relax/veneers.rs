//! Shortens branches that are seldom taken and go far.
//!
//! The long form of a branch takes room in the path that runs. The short one will do if it goes to a veneer: a jump to its target,
//! which lies nearby, after a run of blocks, where nothing falls into it. Branches to one target share a veneer.
//!
//! Where the long form is only the inverse branch over a jump, the path that runs would take a branch there. Then every
//! far branch that is mostly not taken gets a veneer.

use super::{Branch, FETCHES_PER_ENTRY, Relaxed, StandsFor, Veneer};
use crate::ir::{BlockId, Cfg, Target};

/// How much of a short branch's reach goes unused, as offsets will yet change.
const SLACK: u32 = 7;
/// Gaps are sought no further off, which keeps the search short.
const FURTHEST: u32 = 2000;
/// A branch that is taken once in this many runs loses by the second jump what it gains by its size.
const BREAK_EVEN: f32 = 32.0;
/// How likely the next function is to run along with this one, and so to fetch the veneers at its end.
const NEIGHBOUR_ODDS: f32 = 0.3;

/// A place for veneers.
struct Gap {
    after: BlockId,
    offset: u32,
    /// How often the code on both sides is fetched, and so bytes there for nothing.
    heat: f32,
}

impl Relaxed {
    /// `blocks` are a fragment's, placed without padding.
    pub(super) fn add_veneers(&mut self, cfg: &Cfg, blocks: &[BlockId]) {
        let limit = cfg[blocks[0]].count.max(cfg.entry_count) as f32 * FETCHES_PER_ENTRY;
        let heat = |block: BlockId| limit.min(cfg[block].count as f32);
        let ends = blocks
            .iter()
            .enumerate()
            .filter(|&(_, &block)| !self.falls_through(cfg, block));
        let gaps: Vec<_> = ends
            .map(|(position, &after)| Gap {
                after,
                offset: self.places[after.index()].offset + self.size(after),
                heat: blocks
                    .get(position + 1)
                    .map_or(NEIGHBOUR_ODDS * heat(after), |&next| {
                        heat(next).min(heat(after))
                    }),
            })
            .collect();
        for &block in blocks {
            let Some(&Branch {
                condition: condition @ Some(_),
                size: long_size,
                target: to,
                is_long: true,
                ..
            }) = self.branches[block.index()].first()
            else {
                continue;
            };
            let short = Branch::new(self.arch, condition, to, false);
            let is_inverted = long_size == short.size + self.veneer_size;
            let stands_for = match to {
                Target::Block(to) if !cfg[to].pieces.is_empty() => StandsFor::Start(to),
                _ if is_inverted => StandsFor::Exit(block),
                _ => continue,
            };
            let taken = cfg[block].exit.edges().find(|edge| edge.to == to);
            let odds =
                taken.map_or(0.0, |edge| edge.count as f32) / (cfg[block].count as f32).max(1.0);
            let reach = FURTHEST.min(*self.arch.short_reach(condition).end() as u32 - SLACK);
            let saved = (long_size - short.size) as f32;
            let gain = match is_inverted && odds < 0.5 {
                true => f32::INFINITY,
                false => saved * heat(block) * (1.0 - BREAK_EVEN * odds),
            };
            let end = self.places[block.index()].offset + self.sizes[block.index()] + short.size;
            let near = gaps[gaps.partition_point(|gap| gap.offset + reach < end)..]
                .iter()
                .take_while(|gap| gap.offset <= end + reach);
            let offer = |gap: &Gap| {
                let veneers = &self.veneers[gap.after.index()];
                let (number, cost) = match veneers.iter().position(|it| it.stands_for == stands_for)
                {
                    Some(shared) => (shared, 0.0),
                    None => (veneers.len(), self.veneer_size as f32 * gap.heat),
                };
                let reaches =
                    (gap.offset + self.veneer_size * number as u32).abs_diff(end) <= reach;
                reaches.then_some((cost, gap.after, number))
            };
            let best = near.filter_map(offer).min_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, after, number)) = best.filter(|&(cost, ..)| cost <= gain) else {
                continue;
            };
            let veneers = &mut self.veneers[after.index()];
            if number == veneers.len() {
                veneers.push(Veneer {
                    to,
                    stands_for,
                    users: 0,
                });
            }
            veneers[number].users += 1;
            self.branches[block.index()][0] = Branch {
                veneer: Some((after, number as u16)),
                ..short
            };
        }
    }
}
