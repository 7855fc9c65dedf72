//! Chooses each block's branch instructions, and the shortest form of each that reaches.

use smallvec::SmallVec;

use super::padding::{Heat, last_line_heat, padding};
use crate::address_map::Temperature;
use crate::cfg::{Block, BlockId, Cfg, Exit, Target};
use crate::layout::FragmentPlan;
use crate::x86::{Condition, encode};

/// Widening one branch can push another out of reach. Real code settles in a few rounds.
const ROUND_LIMIT: usize = 24;
/// A tight loop finds its lines in the cache after the first time round, so it counts for no more than this.
const FETCHES_PER_ENTRY: f32 = 2.0;

#[derive(Clone, Copy)]
pub struct Branch {
    pub condition: Option<Condition>,
    pub target: Target,
    pub is_long: bool,
}

/// A block's fragment, and its offset there.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub fragment: u32,
    pub offset: u32,
}

/// By block.
pub struct Relaxed {
    pub places: Vec<Place>,
    pub branches: Vec<SmallVec<[Branch; 2]>>,
    /// Without the branches.
    sizes: Vec<u32>,
}

impl Branch {
    pub fn size(&self) -> u32 {
        encode::branch_size(self.condition, self.is_long)
    }
}

fn branches_of(block: &Block, next: Option<BlockId>) -> SmallVec<[(Option<Condition>, Target); 2]> {
    let is_next = |target: Target| next.map(Target::Block) == Some(target);
    let mut branches = SmallVec::new();
    let last = match block.exit {
        Exit::Stop | Exit::Indirect { .. } => return branches,
        Exit::Goto(edge) => edge,
        Exit::Branch {
            condition,
            taken,
            not_taken,
        } => {
            // With neither side next, the hotter one gets the branch and the colder one the jump after it.
            let inverts =
                !is_next(not_taken.to) && (is_next(taken.to) || not_taken.count > taken.count);
            let (condition, first, second) = if inverts {
                (condition.inverse(), not_taken, taken)
            } else {
                (condition, taken, not_taken)
            };
            branches.push((Some(condition), first.to));
            second
        }
    };
    if !is_next(last.to) {
        branches.push((None, last.to));
    }
    branches
}

/// Offsets assume that each fragment starts a cache line. `price` is as in [`padding`].
pub fn relax(cfg: &Cfg, plans: &[FragmentPlan], price: f32) -> Relaxed {
    let count = cfg.blocks.len();
    let mut relaxed = Relaxed {
        places: vec![Place::default(); count],
        branches: vec![SmallVec::new(); count],
        sizes: cfg.blocks.iter().map(Block::size).collect(),
    };
    for (fragment, plan) in plans.iter().enumerate() {
        plan.blocks
            .iter()
            .for_each(|block| relaxed.places[block.index()].fragment = fragment as u32);
    }
    for (fragment, plan) in plans.iter().enumerate() {
        for (position, &block) in plan.blocks.iter().enumerate() {
            let is_near = |target| matches!(target, Target::Block(to) if relaxed.places[to.index()].fragment == fragment as u32);
            let branches = branches_of(&cfg[block], plan.blocks.get(position + 1).copied());
            relaxed.branches[block.index()] = branches
                .into_iter()
                .map(|(condition, target)| Branch {
                    condition,
                    target,
                    is_long: !is_near(target),
                })
                .collect();
        }
        let may_pad = plan.temperature != Temperature::Cold
            && plan
                .blocks
                .iter()
                .any(|&block| cfg[block].count as f32 > price);
        for round in 1.. {
            relaxed.place(cfg, &plan.blocks, may_pad.then_some(price));
            if !relaxed.widen(&plan.blocks, round == ROUND_LIMIT) {
                break;
            }
        }
    }
    relaxed
}

impl Relaxed {
    /// With its branches.
    pub fn size(&self, block: BlockId) -> u32 {
        self.sizes[block.index()]
            + self.branches[block.index()]
                .iter()
                .map(Branch::size)
                .sum::<u32>()
    }

    /// How often each of `blocks`, taken one after another from offset 0, is likely to be fetched anew.
    pub fn heat(&self, cfg: &Cfg, blocks: &[BlockId]) -> Vec<Heat> {
        let limit = blocks
            .first()
            .map_or(0, |&first| cfg[first].count.max(cfg.entry_count)) as f32
            * FETCHES_PER_ENTRY;
        let mut end = 0;
        let heat_of = |&block: &BlockId| {
            end += self.size(block);
            (
                end - self.size(block)..end,
                limit.min(cfg[block].count as f32),
            )
        };
        blocks.iter().map(heat_of).collect()
    }

    fn place(&mut self, cfg: &Cfg, blocks: &[BlockId], price: Option<f32>) {
        let falls_through = |block: BlockId| {
            matches!(cfg[block].exit, Exit::Goto(_) | Exit::Branch { .. })
                && self.branches[block.index()]
                    .iter()
                    .all(|branch| branch.condition.is_some())
        };
        let runs: Vec<_> = if price.is_some() {
            blocks.chunk_by(|&block, _| falls_through(block)).collect()
        } else {
            vec![blocks]
        };
        let (mut offset, mut shared) = (0, 0.0f32);
        for run in runs {
            if let Some(price) = price {
                let heat = self.heat(cfg, run);
                offset += padding(&heat, offset, shared, price);
                shared = last_line_heat(&heat, offset, shared);
            }
            for &block in run {
                self.places[block.index()].offset = offset;
                offset += self.size(block);
            }
        }
    }

    /// Returns whether any branch grew.
    fn widen(&mut self, blocks: &[BlockId], widens_all: bool) -> bool {
        let mut has_grown = false;
        for block in blocks {
            let mut end = self.places[block.index()].offset + self.sizes[block.index()];
            for branch in &mut self.branches[block.index()] {
                end += branch.size();
                if let (Target::Block(to), false) = (branch.target, branch.is_long) {
                    let distance = i64::from(self.places[to.index()].offset) - i64::from(end);
                    branch.is_long = widens_all || i8::try_from(distance).is_err();
                    has_grown |= branch.is_long;
                }
            }
        }
        has_grown
    }
}
