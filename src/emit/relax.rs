//! Chooses each block's branch instructions, and the shortest form of each that reaches.

use smallvec::SmallVec;

use crate::cfg::{Block, BlockId, Cfg, Exit, Target};
use crate::layout::FragmentPlan;
use crate::x86::{Condition, encode};

/// Widening one branch can push another out of reach. Real code settles in a few rounds.
const ROUND_LIMIT: usize = 24;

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

pub fn relax(cfg: &Cfg, plans: &[FragmentPlan]) -> Relaxed {
    let mut relaxed = Relaxed {
        places: vec![Place::default(); cfg.blocks.len()],
        branches: vec![SmallVec::new(); cfg.blocks.len()],
    };
    for (fragment, plan) in plans.iter().enumerate() {
        plan.blocks
            .iter()
            .for_each(|block| relaxed.places[block.index()].fragment = fragment as u32);
    }
    let sizes: Vec<_> = cfg.blocks.iter().map(Block::size).collect();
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
        for round in 1.. {
            let mut offset = 0;
            for block in &plan.blocks {
                relaxed.places[block.index()].offset = offset;
                offset += sizes[block.index()]
                    + relaxed.branches[block.index()]
                        .iter()
                        .map(Branch::size)
                        .sum::<u32>();
            }
            if !relaxed.widen(&plan.blocks, &sizes, round == ROUND_LIMIT) {
                break;
            }
        }
    }
    relaxed
}

impl Relaxed {
    /// Returns whether any branch grew.
    fn widen(&mut self, blocks: &[BlockId], sizes: &[u32], widens_all: bool) -> bool {
        let mut has_grown = false;
        for block in blocks {
            let mut end = self.places[block.index()].offset + sizes[block.index()];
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
