//! Shortens branches that are seldom taken and go far.
//!
//! Such a branch takes six bytes of the path that runs. It takes two if it goes to a relay: a jump to its target,
//! which lies nearby, after a run of blocks, where nothing falls into it. Branches to one target share a relay.

use super::{Branch, FETCHES_PER_ENTRY, RELAY_SIZE, Relaxed, Relay};
use crate::cfg::{BlockId, Cfg, Target};
use crate::x86::encode::BRANCH_SIZES;

/// Less than a short branch's, as offsets will yet change.
const REACH: u32 = 120;
/// A branch that is taken once in this many runs loses by the second jump what it gains by its size.
const BREAK_EVEN: f32 = 32.0;
/// How likely the next function is to run along with this one, and so to fetch the relays at its end.
const NEIGHBOUR_ODDS: f32 = 0.3;

/// A place for relays.
struct Gap {
    after: BlockId,
    offset: u32,
    /// How often the code on both sides is fetched, and so bytes there for nothing.
    heat: f32,
}

impl Relaxed {
    /// `blocks` are a fragment's, placed without padding.
    pub(super) fn add_relays(&mut self, cfg: &Cfg, blocks: &[BlockId]) {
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
                condition: Some(_),
                target: Target::Block(to),
                is_long: true,
                ..
            }) = self.branches[block.index()].first()
            else {
                continue;
            };
            // In the address map a relay stands for its target, which must then be more than a branch itself.
            if cfg[to].pieces.is_empty() {
                continue;
            }
            let taken = cfg[block]
                .exit
                .edges()
                .find(|edge| edge.block() == Some(to));
            let odds =
                taken.map_or(0.0, |edge| edge.count as f32) / (cfg[block].count as f32).max(1.0);
            let saved = (BRANCH_SIZES.long_branch - BRANCH_SIZES.short_branch) as f32;
            let gain = saved * heat(block) * (1.0 - BREAK_EVEN * odds);
            let end = self.places[block.index()].offset
                + self.sizes[block.index()]
                + BRANCH_SIZES.short_branch;
            let near = gaps[gaps.partition_point(|gap| gap.offset + REACH < end)..]
                .iter()
                .take_while(|gap| gap.offset <= end + REACH);
            let offer = |gap: &Gap| {
                let relays = &self.relays[gap.after.index()];
                let (number, cost) = match relays.iter().position(|relay| relay.to == to) {
                    Some(shared) => (shared, 0.0),
                    None => (relays.len(), RELAY_SIZE as f32 * gap.heat),
                };
                let reaches = (gap.offset + RELAY_SIZE * number as u32).abs_diff(end) <= REACH;
                reaches.then_some((cost, gap.after, number))
            };
            let best = near.filter_map(offer).min_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, after, number)) = best.filter(|&(cost, ..)| cost <= gain) else {
                continue;
            };
            let relays = &mut self.relays[after.index()];
            if number == relays.len() {
                relays.push(Relay { to, users: 0 });
            }
            relays[number].users += 1;
            let branch = &mut self.branches[block.index()][0];
            (branch.is_long, branch.relay) = (false, Some((after, number as u8)));
        }
    }
}
