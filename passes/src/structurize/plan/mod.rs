//! The order of the blocks, and how they nest.
//!
//! The plan is the dominator tree in preorder. A child with one way in is an *arm* of its parent's
//! branch. The others are *followers*, which run after the parent in topological order. A loop is
//! an item of its own, whose followers are the tails that leave it.

mod continuing;
mod switch;
mod tree;

use std::ops::Range;

use super::reducible::Reducible;
use crate::graph::{BlockId, Graph, LoopId};
use tree::{Part, Tree};

/// A place in the plan. Every edge leads to a later one, a loop's way back to its `Repeat`.
pub type Position = u32;

#[derive(Clone, Copy, Debug)]
pub enum ItemKind {
    /// Its arms come next.
    Block(BlockId),
    Dispatcher,
    /// Its body comes next, then from `continuing` its continue construct, and then a `Repeat`.
    Loop {
        continuing: Position,
    },
    Repeat {
        start: Position,
    },
}

/// A construct that ends where a follower starts, only so that edges can break out to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Switch,
    /// A switch that only saves merge blocks and depth, and must not hide one that is needed.
    OptionalSwitch,
    Loop,
}

#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub kind: ItemKind,
    /// Where its followers start.
    pub head_end: Position,
    /// Where its subtree ends.
    pub end: Position,
    pub scope: Option<Scope>,
    /// Whether it is a case that the case before it falls into.
    pub is_fallen_into: bool,
}

pub struct Plan {
    pub items: Vec<Item>,
    block_positions: Vec<Position>,
    repeat_positions: Vec<Position>,
}

enum Step {
    Enter(Part),
    Continuing(Position),
    Repeat(Position, LoopId),
    HeadEnd(Position),
    End(Position),
}

impl Plan {
    pub fn new(reducible: &Reducible, follows: &[Option<LoopId>]) -> Self {
        let tree = Tree::new(reducible, follows);
        let mut plan = Self {
            items: Vec::with_capacity(reducible.graph.block_count()),
            block_positions: vec![0; reducible.graph.block_count()],
            repeat_positions: vec![0; reducible.forest.loops().len()],
        };
        let mut steps = vec![Step::Enter(tree.part_for(BlockId::ENTRY))];
        while let Some(step) = steps.pop() {
            let here = plan.items.len() as Position;
            match step {
                Step::Enter(part) => plan.enter(reducible, &tree, part, &mut steps),
                Step::Continuing(start) => {
                    plan.items[start as usize].kind = ItemKind::Loop { continuing: here };
                }
                Step::Repeat(start, id) => {
                    plan.repeat_positions[id] = here;
                    plan.push(ItemKind::Repeat { start });
                }
                Step::HeadEnd(start) => plan.items[start as usize].head_end = here,
                Step::End(start) => plan.items[start as usize].end = here,
            }
        }
        plan
    }

    fn enter(&mut self, reducible: &Reducible, tree: &Tree, part: Part, steps: &mut Vec<Step>) {
        let here = self.items.len() as Position;
        let branch = tree.branch(part);
        let enter = |&block: &BlockId| Step::Enter(tree.part_for(block));
        steps.push(Step::End(here));
        steps.extend(branch.followers.iter().rev().map(enter));
        steps.push(Step::HeadEnd(here));
        steps.extend(branch.arms.iter().rev().map(enter));
        let item = match part {
            Part::Block(block) if reducible.is_dispatcher(block) => self.push(ItemKind::Dispatcher),
            Part::Block(block) => {
                self.block_positions[block] = here;
                self.push(ItemKind::Block(block))
            }
            Part::Loop(id) => {
                steps.push(Step::Repeat(here, id));
                steps.extend(tree.continuing[id].as_ref().map(enter));
                steps.push(Step::Continuing(here));
                steps.push(Step::Enter(Part::Block(
                    reducible.forest.loops()[id].header,
                )));
                self.push(ItemKind::Loop { continuing: here })
            }
        };
        item.scope = branch.scope;
        item.is_fallen_into = branch.is_fallen_into;
    }

    fn push(&mut self, kind: ItemKind) -> &mut Item {
        let end = self.items.len() as Position + 1;
        self.items.push_mut(Item {
            kind,
            head_end: end,
            end,
            scope: None,
            is_fallen_into: false,
        })
    }

    pub fn item(&self, position: Position) -> Item {
        self.items[position as usize]
    }

    /// Where an edge of the input leads.
    pub fn destination(&self, reducible: &Reducible, source: BlockId, target: BlockId) -> Position {
        match reducible.repeated_by(source, reducible.header_for[target]) {
            Some(id) => self.repeat_positions[id],
            None => self.block_positions[target],
        }
    }

    /// The subtrees that make up a range.
    pub fn subtrees(&self, mut range: Range<Position>) -> impl Iterator<Item = Range<Position>> {
        std::iter::from_fn(move || {
            let start = range.next()?;
            range.start = self.item(start).end;
            Some(start..range.start)
        })
    }
}
