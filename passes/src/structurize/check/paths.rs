//! Checks that every path through the result visits the input's blocks in the input's order.
//!
//! It is enough to follow each edge of each block through the added nodes to the next block. An
//! edge that writes the selector has one such path. An edge that doesn't is followed as if the
//! selector were 0, and then every value that could be left in it must pass the same guards.

use std::cmp::Reverse;

use super::Violation;
use crate::graph::{Adjacency, BlockId, DepthFirst, Graph};
use crate::structurize::{Node, NodeId, NodeKind, Structure};

/// Where a walk through added nodes stops.
#[derive(Clone, Copy)]
enum Stop {
    Block(BlockId),
    /// At an added node's edge that writes the selector, which starts a walk of its own.
    Write(NodeId, usize),
    Nowhere,
}

#[derive(Clone, Copy)]
struct Trip {
    stop: Stop,
    /// The least bound of the guards that admitted it.
    least_bound: u32,
}

/// Expects what [`super::check_constructs`] establishes: that every edge leads to a node.
pub fn check_paths(graph: &Adjacency, structure: &Structure) -> Result<(), Violation> {
    let node_of = locate_blocks(graph, structure)?;
    if graph.block_count() == 0 {
        return Ok(());
    }
    let mut walker = Walker::new(structure);
    let start = walker.walk(NodeId::ENTRY, 0);
    let trips = walker.walk_all_edges();
    // Returns the block that a trip ends at, and the last value written on the way.
    let finish = |mut trip: Trip, mut written: Option<u32>| {
        for _ in 0..=structure.nodes.len() {
            match trip.stop {
                Stop::Block(block) => return Some((block, written)),
                Stop::Nowhere => break,
                Stop::Write(node, edge) => {
                    written = structure.nodes[node].edges[edge].selector;
                    trip = trips.of(node, edge);
                }
            }
        }
        None
    };

    let Some((BlockId::ENTRY, initial)) = finish(start, Some(0)) else {
        return Err(Violation::WrongEntry);
    };
    let mut arrivals = vec![(initial.unwrap_or(0), BlockId::ENTRY)];
    let mut keeps_value = Vec::new();
    let mut bounds = Vec::new();
    for (source, node) in graph.blocks().filter_map(|it| Some((it, node_of[it]?))) {
        for (index, &target) in graph[source].iter().enumerate() {
            let (trip, edge) = (trips.of(node, index), structure.nodes[node].edges[index]);
            match finish(trip, edge.selector).filter(|&(block, _)| block == target) {
                None => return Err(Violation::WrongPath(source, index)),
                Some((_, Some(value))) => arrivals.push((value, target)),
                Some((_, None)) => keeps_value.push((source, target)),
            }
            if edge.selector.is_none() {
                bounds.push((source, index, trip.least_bound));
            }
        }
    }
    let highest = highest_values(graph.block_count(), arrivals, &keeps_value);
    match bounds.iter().find(|it| highest[it.0] >= it.2) {
        Some(&(block, edge, _)) => Err(Violation::StaleSelector(block, edge)),
        None => Ok(()),
    }
}

/// Each block's node. There must be exactly one for each reachable block, with as many edges.
fn locate_blocks(
    graph: &Adjacency,
    structure: &Structure,
) -> Result<Vec<Option<NodeId>>, Violation> {
    let mut node_of = vec![None; graph.block_count()];
    for (id, node) in structure.blocks().zip(&structure.nodes) {
        let NodeKind::Block(block) = node.kind else {
            continue;
        };
        if block.index() >= node_of.len() || node.edges.len() != graph[block].len() {
            return Err(Violation::Malformed(id));
        }
        if node_of[block].replace(id).is_some() {
            return Err(Violation::NotOnce(block));
        }
    }
    let search = DepthFirst::new(graph);
    let is_misplaced = |&block: &BlockId| search.is_reachable(block) != node_of[block].is_some();
    match graph.blocks().find(is_misplaced) {
        Some(block) => Err(Violation::NotOnce(block)),
        None => Ok(node_of),
    }
}

/// The highest value that the selector can have in each block.
fn highest_values(
    block_count: usize,
    mut arrivals: Vec<(u32, BlockId)>,
    keeps_value: &[(BlockId, BlockId)],
) -> Vec<u32> {
    arrivals.sort_unstable_by_key(|&(value, _)| Reverse(value));
    let mut highest = vec![0; block_count];
    for &(value, block) in arrivals.iter().rev() {
        highest[block] = value;
    }
    // Searching from the highest value first, the first search to find a block has its answer.
    let roots = arrivals.iter().map(|&(_, block)| block);
    let search = DepthFirst::from_roots(&Adjacency::from_edges(block_count, keeps_value), roots);
    for &block in &search.preorder {
        if let Some(parent) = search.parent[block] {
            highest[block] = highest[parent];
        }
    }
    highest
}

struct Trips {
    first_edge: Vec<usize>,
    trips: Vec<Trip>,
}

impl Trips {
    fn of(&self, node: NodeId, edge: usize) -> Trip {
        self.trips[self.first_edge[node] + edge]
    }
}

/// Walks with ever higher values. A guard that has turned one away turns away all the rest, so
/// runs of such guards are remembered and jumped over; the flat form would be quadratic otherwise.
struct Walker<'a> {
    nodes: &'a [Node],
    shortcuts: Vec<Option<NodeId>>,
    passed: Vec<NodeId>,
}

impl<'a> Walker<'a> {
    fn new(structure: &'a Structure) -> Self {
        Self {
            nodes: &structure.nodes,
            shortcuts: vec![None; structure.nodes.len()],
            passed: Vec::new(),
        }
    }

    fn walk_all_edges(&mut self) -> Trips {
        let mut first_edge = Vec::with_capacity(self.nodes.len());
        let unused = Trip {
            stop: Stop::Nowhere,
            least_bound: 0,
        };
        let mut trips = Vec::with_capacity(2 * self.nodes.len());
        let mut later = Vec::new();
        for node in self.nodes {
            first_edge.push(trips.len());
            for edge in &node.edges {
                let trip = match (edge.selector, node.kind) {
                    (Some(0), _) | (None, NodeKind::Block(_)) => self.walk(edge.target, 0),
                    (Some(value), _) => {
                        later.push((value, edge.target, trips.len()));
                        unused
                    }
                    (None, _) => unused,
                };
                trips.push(trip);
            }
        }
        later.sort_by_key(|&(value, ..)| value);
        for (value, target, index) in later {
            trips[index] = self.walk(target, value);
        }
        Trips { first_edge, trips }
    }

    fn walk(&mut self, mut node: NodeId, value: u32) -> Trip {
        let mut least_bound = u32::MAX;
        let mut stop = Stop::Nowhere;
        for _ in 0..self.nodes.len() {
            if let Some(next) = self.shortcuts[node] {
                self.passed.push(node);
                node = next;
                continue;
            }
            let index = match self.nodes[node].kind {
                NodeKind::Block(block) => {
                    stop = Stop::Block(block);
                    break;
                }
                NodeKind::Unreachable => break,
                NodeKind::Jump => 0,
                NodeKind::Guard(bound) if value >= bound => 1,
                NodeKind::Guard(bound) => {
                    least_bound = least_bound.min(bound);
                    self.remember_run(node);
                    0
                }
            };
            let edge = self.nodes[node].edges[index];
            if edge.selector.is_some() {
                stop = Stop::Write(node, index);
                break;
            }
            if index + 1 == self.nodes[node].edges.len() {
                self.passed.push(node);
            }
            node = edge.target;
        }
        self.remember_run(node);
        Trip { stop, least_bound }
    }

    fn remember_run(&mut self, end: NodeId) {
        for node in self.passed.drain(..) {
            self.shortcuts[node] = Some(end);
        }
    }
}
