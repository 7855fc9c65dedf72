//! An interpreter for outlines.

use rand::Rng;
use rbolt_passes::graph::{Adjacency, BlockId};
use rbolt_passes::structurize::{Statement, StatementKind as Kind, Test};

use crate::generate::Random;

#[derive(PartialEq)]
enum Ending {
    Normal,
    Fallthrough,
    Leave,
    Break,
    Continue,
    Stop,
}

struct Machine<'a> {
    graph: &'a Adjacency,
    statements: &'a [Statement],
    random: &'a mut Random,
    expected: Option<BlockId>,
    edge: usize,
    selector: u32,
    fuel: u32,
}

/// Takes random branches through the outline, which must visit the blocks that they lead to.
pub fn outline_follows_graph(graph: &Adjacency, statements: &[Statement], random: &mut Random) {
    let mut machine = Machine {
        graph,
        statements,
        random,
        expected: Some(BlockId::ENTRY),
        edge: 0,
        selector: 0,
        fuel: 60,
    };
    assert!(machine.body(None) == Ending::Stop);
}

impl Machine<'_> {
    fn children(&self, parent: Option<usize>) -> Vec<usize> {
        let depth = parent.map(|parent| self.statements[parent].depth);
        (parent.map_or(0, |parent| parent + 1)..self.statements.len())
            .take_while(|&index| Some(self.statements[index].depth) > depth)
            .filter(|&index| self.statements[index].parent == parent)
            .collect()
    }

    fn body(&mut self, parent: Option<usize>) -> Ending {
        let mut was_taken = false;
        for index in self.children(parent) {
            let ending = match self.statements[index].kind {
                Kind::If(test) => {
                    was_taken = match test {
                        Test::Branch { edge, .. } => edge == self.edge,
                        Test::SelectorBelow(bound) => self.selector < bound,
                        Test::SelectorAtLeast(bound) => self.selector >= bound,
                    };
                    self.body_if(was_taken, index)
                }
                Kind::Else => self.body_if(!was_taken, index),
                _ => self.statement(index),
            };
            if ending != Ending::Normal {
                return ending;
            }
        }
        Ending::Normal
    }

    fn body_if(&mut self, condition: bool, index: usize) -> Ending {
        match condition {
            true => self.body(Some(index)),
            false => Ending::Normal,
        }
    }

    fn statement(&mut self, index: usize) -> Ending {
        match self.statements[index].kind {
            Kind::Block(block) => return self.block(block),
            Kind::Select(value) => self.selector = value,
            Kind::Loop { .. } => return self.repeat(index),
            Kind::Scope | Kind::Switch(_) => return self.switch(index),
            Kind::Fallthrough => return Ending::Fallthrough,
            Kind::Leave => return Ending::Leave,
            Kind::Break => return Ending::Break,
            Kind::Continue | Kind::Continuing => return Ending::Continue,
            Kind::Return => {
                assert_eq!(self.expected, None);
                return Ending::Stop;
            }
            Kind::If(_) | Kind::Else | Kind::Case(_) => panic!("out of place"),
        }
        Ending::Normal
    }

    fn block(&mut self, block: BlockId) -> Ending {
        assert_eq!(Some(block), self.expected);
        let targets = &self.graph[block];
        self.edge = self.random.random_range(0..targets.len().max(1));
        self.expected = targets.get(self.edge).copied();
        self.fuel -= 1;
        match self.fuel {
            0 => Ending::Stop,
            _ => Ending::Normal,
        }
    }

    fn repeat(&mut self, index: usize) -> Ending {
        let last = self.children(Some(index)).pop();
        let continuing = last.filter(|&last| self.statements[last].kind == Kind::Continuing);
        loop {
            let mut ending = self.body(Some(index));
            if matches!(ending, Ending::Normal | Ending::Continue) && continuing.is_some() {
                ending = self.body(continuing);
            }
            match ending {
                Ending::Normal | Ending::Continue => {}
                Ending::Break => return Ending::Normal,
                other => return other,
            }
        }
    }

    fn switch(&mut self, index: usize) -> Ending {
        let mut ending = Ending::Normal;
        if self.statements[index].kind == Kind::Scope {
            ending = self.body(Some(index));
        }
        let edge = self.edge;
        let mut fallen_from = None;
        for case in self.children(Some(index)) {
            let Kind::Case(edges) = &self.statements[case].kind else {
                break;
            };
            if edges.contains(&edge) || fallen_from.is_some() {
                ending = self.body(Some(case));
                if ending != Ending::Fallthrough {
                    break;
                }
                fallen_from = Some(case);
            }
        }
        match ending {
            Ending::Leave => Ending::Normal,
            other => other,
        }
    }
}
