//! Chooses each block's branch instructions, and the shortest form of each that reaches.
//!
//! A branch's size depends on how far it goes, and that depends on the sizes of the branches that it passes over. We
//! start with every branch short, place the blocks, and widen those that don't reach. That moves other targets further
//! off, so we repeat. Branches only ever grow, so this ends.

mod veneers;

use smallvec::SmallVec;

use super::padding::{Heat, last_line_heat, padding};
use crate::arch::Arch;
use crate::ir::address_map::Temperature;
use crate::ir::{Blank, Block, BlockId, Cfg, Condition, Exit, Target};
use crate::order::FragmentPlan;

/// Widening one branch can push another out of reach. Real code settles in a few rounds.
const ROUND_LIMIT: usize = 24;
/// A tight loop finds its lines in the cache after the first time round, so it counts for no more than this.
const FETCHES_PER_ENTRY: f32 = 2.0;

#[derive(Clone, Copy)]
pub struct Branch {
    pub condition: Option<Condition>,
    pub target: Target,
    pub is_long: bool,
    pub size: u32,
    /// The veneer that it goes by: the block that it follows, and its number there.
    pub veneer: Option<(BlockId, u16)>,
    /// Where it holds its target, if it is short and yet leads to another fragment.
    pub field: Option<Blank>,
}

/// A long jump, by which short branches reach its target.
#[derive(Clone, Copy)]
pub struct Veneer {
    to: Target,
    pub stands_for: StandsFor,
    users: u32,
}

/// What a veneer is in the address map and the unwind tables.
#[derive(Clone, Copy, PartialEq)]
pub enum StandsFor {
    /// That of its target, which must be more than a branch itself. Such a veneer can be shared.
    Start(BlockId),
    /// That of the block that branches to it.
    Exit(BlockId),
}

/// A block's fragment, and its bytes there.
#[derive(Clone, Copy)]
pub struct Place {
    pub fragment: u32,
    pub offset: u32,
    /// With its branches.
    pub size: u32,
}

impl Place {
    /// In place of a fragment, for a block that has no copy. Its offset is signed, and counts from the old entry.
    pub const OLD_BODY: u32 = u32::MAX;
}

/// By block.
pub struct Relaxed {
    arch: &'static dyn Arch,
    veneer_size: u32,
    pub places: Vec<Place>,
    pub branches: Vec<SmallVec<[Branch; 2]>>,
    /// Those that follow the block.
    veneers: Vec<Vec<Veneer>>,
    /// Without the branches.
    sizes: Vec<u32>,
}

impl Veneer {
    pub fn jump(&self, arch: &dyn Arch) -> Branch {
        Branch::new(arch, None, self.to, true)
    }
}

impl Branch {
    fn new(arch: &dyn Arch, condition: Option<Condition>, target: Target, is_long: bool) -> Self {
        Self {
            condition,
            target,
            is_long,
            size: arch.branch_size(condition, is_long),
            veneer: None,
            field: None,
        }
    }
}

/// Has `add` make each.
fn add_branches(
    block: &Block,
    next: Option<BlockId>,
    mut add: impl FnMut(Option<Condition>, Target),
) {
    let is_next = |target: Target| next.map(Target::Block) == Some(target);
    let last = match block.exit {
        Exit::Stop | Exit::Indirect { .. } => return,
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
            add(Some(condition), first.to);
            second
        }
    };
    if !is_next(last.to) {
        add(None, last.to);
    }
}

/// Offsets assume that each fragment starts a cache line. `price` is as in [`padding`].
pub fn relax(arch: &'static dyn Arch, cfg: &Cfg, plans: &[FragmentPlan], price: f32) -> Relaxed {
    let count = cfg.blocks.len();
    let in_old_body = |block: &Block| Place {
        fragment: Place::OLD_BODY,
        size: 0,
        offset: block.start().wrapping_sub(cfg[BlockId::ENTRY].origin.start) as u32,
    };
    let mut relaxed = Relaxed {
        arch,
        veneer_size: arch.branch_size(None, true),
        places: cfg.blocks.iter().map(in_old_body).collect(),
        branches: std::iter::repeat_with(SmallVec::new).take(count).collect(),
        veneers: std::iter::repeat_with(Vec::new).take(count).collect(),
        sizes: cfg.blocks.iter().map(Block::size).collect(),
    };
    for (fragment, plan) in plans.iter().enumerate() {
        plan.blocks
            .iter()
            .for_each(|block| relaxed.places[block.index()].fragment = fragment as u32);
    }
    for (fragment, plan) in plans.iter().enumerate() {
        for (position, &block) in plan.blocks.iter().enumerate() {
            let add = |condition: Option<Condition>, target: Target| {
                let to = match target {
                    Target::Block(to) => relaxed.places[to.index()].fragment,
                    _ => Place::OLD_BODY,
                };
                let is_own = to == fragment as u32;
                let field = condition
                    .filter(|_| cfg.has_near_fragments && !is_own && to != Place::OLD_BODY)
                    .and_then(|it| arch.branch_field(it));
                relaxed.branches[block.index()].push(Branch {
                    field,
                    ..Branch::new(arch, condition, target, !is_own && field.is_none())
                });
            };
            add_branches(&cfg[block], plan.blocks.get(position + 1).copied(), add);
        }
        let counts = plan.blocks.iter().map(|&block| cfg[block].count);
        let most = counts
            .max()
            .filter(|_| plan.temperature != Temperature::Cold);
        let may_pad = most.is_some_and(|most| most as f32 > price);
        // A shuffle has neither counts nor a price, and so gets veneers too.
        if most.is_some_and(|most| most as f32 >= price) {
            relaxed.settle(cfg, &plan.blocks, None);
            relaxed.add_veneers(cfg, &plan.blocks);
        }
        relaxed.settle(cfg, &plan.blocks, may_pad.then_some(price));
    }
    relaxed
}

impl Relaxed {
    fn settle(&mut self, cfg: &Cfg, blocks: &[BlockId], price: Option<f32>) {
        for round in 1.. {
            self.place(cfg, blocks, price);
            if !self.widen(blocks, round == ROUND_LIMIT) {
                break;
            }
        }
    }

    /// Those after `block` that are emitted.
    pub fn veneers(&self, block: BlockId) -> impl Iterator<Item = &Veneer> {
        self.veneers[block.index()]
            .iter()
            .filter(|veneer| veneer.users != 0)
    }

    /// The offset that a branch leads to, if that is in `fragment`.
    pub fn near_offset(&self, branch: &Branch, fragment: u32) -> Option<u32> {
        if let Some((after, number)) = branch.veneer {
            let earlier = self.veneers[after.index()][..number.into()].iter();
            let skipped = earlier.filter(|veneer| veneer.users != 0).count() as u32;
            return Some(
                self.places[after.index()].offset + self.size(after) + self.veneer_size * skipped,
            );
        }
        let Target::Block(to) = branch.target else {
            return None;
        };
        let place = self.places[to.index()];
        (place.fragment == fragment).then_some(place.offset)
    }

    /// With its branches and the veneers after it.
    pub fn room(&self, block: BlockId) -> u32 {
        self.size(block) + self.veneer_room(block)
    }

    fn veneer_room(&self, block: BlockId) -> u32 {
        self.veneer_size * self.veneers(block).count() as u32
    }

    fn falls_through(&self, cfg: &Cfg, block: BlockId) -> bool {
        matches!(cfg[block].exit, Exit::Goto(_) | Exit::Branch { .. })
            && self.branches[block.index()]
                .iter()
                .all(|branch| branch.condition.is_some())
    }

    /// With its branches.
    fn size(&self, block: BlockId) -> u32 {
        self.sizes[block.index()]
            + self.branches[block.index()]
                .iter()
                .map(|branch| branch.size)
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
            let start = end;
            end += self.room(block);
            (
                start..start + self.size(block),
                limit.min(cfg[block].count as f32),
            )
        };
        blocks.iter().map(heat_of).collect()
    }

    fn place(&mut self, cfg: &Cfg, blocks: &[BlockId], price: Option<f32>) {
        let runs: SmallVec<[_; 1]> = if price.is_some() {
            blocks
                .chunk_by(|&block, _| self.falls_through(cfg, block))
                .collect()
        } else {
            [blocks].into()
        };
        let (mut offset, mut shared) = (0, 0.0f32);
        for run in runs {
            if let Some(price) = price {
                let heat = self.heat(cfg, run);
                offset += padding(&heat, offset, shared, price);
                shared = last_line_heat(&heat, offset, shared);
            }
            for &block in run {
                let (size, place) = (self.size(block), &mut self.places[block.index()]);
                (place.offset, place.size) = (offset, size);
                offset += size + self.veneer_room(block);
            }
        }
    }

    /// Returns whether any branch grew.
    fn widen(&mut self, blocks: &[BlockId], widens_all: bool) -> bool {
        let mut has_grown = false;
        for block in blocks {
            let Place {
                fragment, offset, ..
            } = self.places[block.index()];
            let mut end = offset + self.sizes[block.index()];
            for number in 0..self.branches[block.index()].len() {
                let branch = self.branches[block.index()][number];
                end += branch.size;
                let reaches = |to: u32| {
                    self.arch
                        .short_reach(branch.condition)
                        .contains(&(i64::from(to) - i64::from(end)))
                };
                if branch.is_long
                    || branch.field.is_some()
                    || (!widens_all && self.near_offset(&branch, fragment).is_some_and(reaches))
                {
                    continue;
                }
                if let Some((after, number)) = branch.veneer {
                    self.veneers[after.index()][usize::from(number)].users -= 1;
                }
                self.branches[block.index()][number] =
                    Branch::new(self.arch, branch.condition, branch.target, true);
                has_grown = true;
            }
        }
        has_grown
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch;
    use crate::ir::{Edge, Piece, Role, Source};

    /// Blocks in one fragment, each with a size and the block that it jumps to.
    fn relaxed(arch: &'static dyn Arch, blocks: &[(u32, Option<u32>)]) -> Relaxed {
        let block = |&(size, to): &(u32, Option<u32>)| Block {
            origin: 0..0,
            pieces: vec![Piece {
                origin: 0,
                size,
                source: Source::Input,
                role: Role::Plain,
                row: Default::default(),
                handler: None,
                fixup: None,
            }],
            exit: to.map_or(Exit::Stop, |to| {
                Exit::Goto(Edge::new(Target::Block(BlockId(to))))
            }),
            exit_origin: 0,
            exit_row: Default::default(),
            has_room_for_jump: false,
            count: 0,
        };
        let cfg = Cfg {
            blocks: blocks.iter().map(block).collect(),
            ..Cfg::default()
        };
        let plan = FragmentPlan {
            temperature: Temperature::Cold,
            blocks: cfg.ids().collect(),
        };
        relax(arch, &cfg, &[plan], f32::INFINITY)
    }

    fn are_long(relaxed: &Relaxed) -> Vec<bool> {
        relaxed
            .branches
            .iter()
            .flatten()
            .map(|it| it.is_long)
            .collect()
    }

    #[test]
    fn a_jump_is_dropped_short_or_long_by_its_distance() {
        for arch in arch::ALL {
            let reach = *arch.short_reach(None).end() as u32;
            let over = |size| are_long(&relaxed(arch, &[(4, Some(2)), (size, None), (4, None)]));
            assert_eq!([over(reach), over(reach + 4)], [[false], [true]]);
            assert!(are_long(&relaxed(arch, &[(4, Some(1)), (4, None)])).is_empty());
        }
    }

    #[test]
    fn widening_one_jump_can_push_another_out_of_reach() {
        for arch in arch::ALL {
            let (reach, short) = (
                *arch.short_reach(None).end() as u32,
                arch.branch_size(None, false),
            );
            let blocks = [
                (4, Some(2)),
                (reach - short, Some(3)),
                (reach + 4, None),
                (4, None),
            ];
            assert_eq!(
                are_long(&relaxed(arch, &blocks)),
                [arch.branch_size(None, true) > short, true]
            );
        }
    }
}
