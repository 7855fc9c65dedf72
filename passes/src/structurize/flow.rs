//! Control on its way to a node that is not yet placed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::NodeId;
use super::plan::Position;

/// A node, and the number of one of its edges.
pub type EdgeId = (NodeId, u32);

/// Edges that lead to the same next node, and where the lanes on them are finally going.
pub struct Flow {
    pub edges: SmallVec<[EdgeId; 2]>,
    /// The header whose merge block the next node is.
    pub merge_of: Option<NodeId>,
    /// The input's edges that no guard has turned away yet, and so write no selector.
    unwritten: SmallVec<[(Position, EdgeId); 2]>,
    /// The destinations that are in the selector.
    written: BinaryHeap<Reverse<Position>>,
    pub nearest: Position,
    pub farthest: Position,
}

impl Default for Flow {
    fn default() -> Self {
        Self {
            edges: SmallVec::new(),
            merge_of: None,
            unwritten: SmallVec::new(),
            written: BinaryHeap::new(),
            nearest: Position::MAX,
            farthest: 0,
        }
    }
}

impl Flow {
    /// An edge of the input.
    pub fn new(edge: EdgeId, destination: Position) -> Self {
        Self {
            edges: SmallVec::from_buf_and_len([edge; 2], 1),
            unwritten: SmallVec::from_buf_and_len([(destination, edge); 2], 1),
            nearest: destination,
            farthest: destination,
            ..Self::default()
        }
    }

    pub fn is_live(&self) -> bool {
        self.nearest <= self.farthest
    }

    pub fn add_written(&mut self, destination: Position) {
        self.written.push(Reverse(destination));
        self.reach(destination, destination);
    }

    fn reach(&mut self, nearest: Position, farthest: Position) {
        self.nearest = self.nearest.min(nearest);
        self.farthest = self.farthest.max(farthest);
    }

    /// Takes time for the smaller flow only, so that a long run of joins is not quadratic.
    pub fn join(&mut self, mut other: Self) {
        fn join_lists<T: Copy>(list: &mut SmallVec<[T; 2]>, other: &mut SmallVec<[T; 2]>) {
            if list.len() < other.len() {
                std::mem::swap(list, other);
            }
            other.iter().for_each(|&item| list.push(item));
        }
        join_lists(&mut self.edges, &mut other.edges);
        join_lists(&mut self.unwritten, &mut other.unwritten);
        if !other.written.is_empty() {
            self.written.append(&mut other.written);
        }
        self.reach(other.nearest, other.farthest);
    }

    /// Splits off the destinations before `end`, as a guard does. The lanes that remain are turned
    /// away, so `write` is called for those of their edges that don't write the selector yet.
    pub fn admit(&mut self, end: Position, mut write: impl FnMut(EdgeId, Position)) -> Self {
        let mut admitted = Self::default();
        for (destination, edge) in self.unwritten.drain(..) {
            if destination < end {
                admitted.unwritten.push((destination, edge));
                admitted.reach(destination, destination);
            } else {
                write(edge, destination);
                self.written.push(Reverse(destination));
            }
        }
        while let Some(&Reverse(destination)) = self.written.peek() {
            if destination >= end {
                self.nearest = destination;
                break;
            }
            self.written.pop();
            admitted.add_written(destination);
        }
        admitted
    }
}
