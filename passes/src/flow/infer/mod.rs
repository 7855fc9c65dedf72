//! Consistent counts from noisy or partial ones, by minimum-cost flow (after He, Mestre, Pupyrev,
//! Wang and Yu, "Profile Inference Revisited").
//!
//! The cost of a count is how improbable it makes the samples seen, taken as Poisson draws. So a
//! long block weighs more than a short one, and a block without samples is merely not hot. A second
//! round adds the static odds of each branch as less than a sample's worth of evidence, and any
//! observations of its edges. That decides where the samples are silent, and yields where they are not.

mod repair;
mod simplex;

use super::odds::Shape;
use super::{Edge, Incidence, OUTSIDE, UNLIKELY};
use crate::graph::{Adjacency, BlockId, Components};
use repair::Routes;
use simplex::{Arc, Cost};

/// How many samples the static odds of one branch are worth.
const ODDS_IN_SAMPLES: f64 = 0.4;
/// And how many observations, which outweigh them at once, as most branches nearly always go one way.
const ODDS_IN_SIGHTINGS: f64 = 0.15;
/// How many samples the observations of one branch can be worth. Slow paths are observed too often.
const MOST_SIGHTINGS: f64 = 20.0;
/// How many samples one counted run is worth.
const COUNT_IN_SAMPLES: f64 = 1000.0;
/// Larger counts are scaled down meanwhile, so that sums of them fit.
const COUNT_BITS: u32 = 44;
/// The least [toll](Arc::toll) of an edge.
const TOLL: f64 = 1024.0;

/// What was seen of a block or an edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    /// It was counted, though perhaps in another build.
    Counted(u64),
    /// It got `samples`, each of which stands for `period` runs. For timer samples the period is a
    /// large constant divided by the time that the block takes, such as 65,536 / instructions.
    Sampled { samples: f64, period: u64 },
}

impl Weight {
    fn count(self) -> u64 {
        match self {
            Weight::Counted(count) => count,
            Weight::Sampled { samples, period } => (samples * period.max(1) as f64).ceil() as u64,
        }
    }

    fn cost(self, shift: u32) -> Cost {
        Cost {
            expected: self.count().div_ceil(1 << shift) as f64,
            trust: match self {
                Weight::Counted(_) => COUNT_IN_SAMPLES,
                Weight::Sampled { period, .. } => 1.0 / (period >> shift).max(1) as f64,
            },
        }
    }
}

/// A block's count is the sum of the edges into it, and of those out of it. The exceptions are
/// where control has no way on: a block without successors, and one block of an endless loop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts {
    pub blocks: Vec<u64>,
    pub edges: Vec<u64>,
}

/// The likeliest counts. `None` is an unknown weight; `edge_hints` is empty or has one for each
/// edge. There must be an edge from the outside to each entry.
///
/// Every reachable block that was seen to run gets a count, and edges with counts lead to it.
pub fn infer(blocks: &[Option<Weight>], edges: &[Edge], edge_hints: &[Option<Weight>]) -> Counts {
    let evidence = Evidence {
        edge_hints,
        ..Evidence::default()
    };
    infer_with(blocks, edges, evidence)
}

/// What may be known besides the weights of blocks. Each list is empty, or has an item for each edge.
#[derive(Clone, Copy, Default)]
pub struct Evidence<'a> {
    pub edge_hints: &'a [Option<Weight>],
    /// How often it was seen to be the one that its source took. Only the ratios at one source tell anything.
    pub observed_branches: &'a [f64],
    /// How likely it is once its source has run, where the caller can guess better than its odds and the loops do.
    pub chances: &'a [Option<f64>],
    /// The counts for weights that differed little, which halve the work.
    pub earlier: Option<&'a Counts>,
}

/// As [`infer`], with more to go by.
pub fn infer_with(blocks: &[Option<Weight>], edges: &[Edge], evidence: Evidence) -> Counts {
    let Evidence {
        edge_hints,
        observed_branches,
        chances,
        earlier,
    } = evidence;
    assert!(observed_branches.is_empty() || observed_branches.len() == edges.len());
    assert!(chances.is_empty() || chances.len() == edges.len());
    assert!(edge_hints.is_empty() || edge_hints.len() == edges.len());
    let weights = blocks.iter().chain(edge_hints).flatten();
    let largest = weights.map(|weight| weight.count()).max().unwrap_or(0);
    let all_edges = with_exits(blocks.len(), edges);
    let mut flows = vec![0; all_edges.len()];
    if largest > 0 {
        let shift = (largest.ilog2() + 1).saturating_sub(COUNT_BITS);
        let cost = |weight: &Option<Weight>| weight.map(|weight| weight.cost(shift));
        let mut edge_costs: Vec<_> = edge_hints.iter().map(cost).collect();
        edge_costs.resize(all_edges.len(), None);
        let problem = Problem {
            shape: Shape::new(blocks.len(), &all_edges),
            node_costs: [None].iter().chain(blocks).map(cost).collect(),
            edge_costs,
            observed_branches,
            guesses: chances,
        };
        let earlier = earlier.map(|counts| counts.edges.iter().map(|flow| flow >> shift));
        flows = problem.solve(earlier.map(|flows| {
            let exits = std::iter::repeat(0);
            flows.chain(exits).take(all_edges.len()).collect()
        }));
        let most = inflows(blocks.len() + 1, &all_edges, &flows).into_iter();
        let room = most.max().unwrap_or(0).leading_zeros();
        flows.iter_mut().for_each(|flow| *flow <<= shift.min(room));
    }
    let blocks = inflows(blocks.len() + 1, &all_edges, &flows).split_off(1);
    flows.truncate(edges.len());
    Counts {
        blocks,
        edges: flows,
    }
}

fn inflows(node_count: usize, edges: &[Edge], flows: &[u64]) -> Vec<u64> {
    let mut sums = vec![0u64; node_count];
    for (edge, &flow) in edges.iter().zip(flows) {
        sums[edge.target()] = sums[edge.target()].saturating_add(flow);
    }
    sums
}

/// Whether each block has a path to the outside.
fn can_all_leave(block_count: usize, edges: &[Edge]) -> bool {
    let arriving = Incidence::by(block_count + 1, edges, Edge::target);
    let (mut can_leave, mut open) = (vec![false; block_count + 1], vec![OUTSIDE]);
    while let Some(node) = open.pop() {
        if !std::mem::replace(&mut can_leave[node], true) {
            open.extend(arriving.of(node).map(|edge| edges[edge].source()));
        }
    }
    !can_leave.contains(&false)
}

/// `edges`, and one to the outside from each part of the graph that nothing leaves.
fn with_exits(block_count: usize, edges: &[Edge]) -> Vec<Edge> {
    if can_all_leave(block_count, edges) {
        return edges.to_vec();
    }
    let inner: Vec<_> = (edges.iter())
        .filter_map(|edge| Some((BlockId(edge.from?), BlockId(edge.to?))))
        .collect();
    let components = Components::new(&Adjacency::from_edges(block_count, &inner));
    let component = |block: Option<u32>| block.map(|block| components.component_of(BlockId(block)));
    let mut is_left = vec![false; components.count()];
    for edge in edges {
        if let Some(from) = component(edge.from) {
            is_left[from] |= component(edge.to) != Some(from);
        }
    }
    let closed = (components.iter().zip(is_left)).filter(|(_, is_left)| !is_left);
    let exits = closed.map(|(members, _)| Edge {
        from: members.iter().map(|block| block.0).max(),
        to: None,
        odds: if members.len() > 1 { UNLIKELY } else { 1.0 },
    });
    edges.iter().copied().chain(exits).collect()
}

struct Problem<'a> {
    shape: Shape<'a>,
    node_costs: Vec<Option<Cost>>,
    edge_costs: Vec<Option<Cost>>,
    observed_branches: &'a [f64],
    guesses: &'a [Option<f64>],
}

impl Problem<'_> {
    fn solve(&self, earlier: Option<Vec<u64>>) -> Vec<u64> {
        let (chances, worth) = self.chances();
        let bits: Vec<f64> = chances.iter().map(|&chance| -libm::log2(chance)).collect();
        let routes = Routes::new(&self.shape, &bits, &self.node_costs, &self.edge_costs);
        let mut flows = match earlier.or_else(|| self.cheapest_flow(&[], &bits, &routes, &[])) {
            Some(mut first) => {
                routes.balance(&mut first);
                let priors = self.priors(&chances, &worth, &first);
                self.cheapest_flow(&priors, &bits, &routes, &first)
                    .unwrap_or(first)
            }
            None => self.rough_flow(&chances, &routes),
        };
        let has_run = |cost: &Option<Cost>| cost.is_some_and(|cost| cost.expected > 0.0);
        routes.connect(&mut flows, |node| has_run(&self.node_costs[node]));
        flows
    }

    /// The chance of each edge once its source has run, and how many samples those of each node are worth.
    fn chances(&self) -> (Vec<f64>, Vec<f64>) {
        let mut odds = self.shape.static_chances();
        for (odds, guess) in odds.iter_mut().zip(self.guesses) {
            *odds = guess.unwrap_or(*odds);
        }
        let mut seen = vec![0.0; self.shape.node_count()];
        for ((edge, odds), count) in self
            .shape
            .edges
            .iter()
            .zip(&mut odds)
            .zip(self.observed_branches)
        {
            *odds += count / ODDS_IN_SIGHTINGS;
            seen[edge.source()] += count;
        }
        let worth = |seen: f64| ODDS_IN_SAMPLES + seen / (1.0 + seen / MOST_SIGHTINGS);
        (
            self.shape.normalized(odds),
            seen.into_iter().map(worth).collect(),
        )
    }

    /// An edge without a hint costs its prior, or failing that a toll for its unlikeliness in `bits`. The search starts
    /// from the flows in `start`. Either list may be empty. `None` if it would take too long.
    fn cheapest_flow(
        &self,
        priors: &[Option<Cost>],
        bits: &[f64],
        routes: &Routes,
        start: &[u64],
    ) -> Option<Vec<u64>> {
        let (shape, edges) = (&self.shape, self.shape.edges);
        // By node: how many edges lead in, and the last of them.
        let mut ways_in = vec![(0u32, 0); shape.node_count()];
        for edge in shape.order.iter().flat_map(|&node| shape.leaving.of(node)) {
            let ways = &mut ways_in[edges[edge].target()];
            *ways = (ways.0 + 1, edge);
        }
        // What always carries the same flow is one arc, which shortens the cycles. So a node's own cost goes to its
        // only way in or out, and else to an arc from its first half to its second.
        let mut arcs: Vec<Arc> = Vec::with_capacity(edges.len());
        let mut arc_of_edge = vec![None; edges.len()];
        let mut halves = shape.node_count();
        for &node in &shape.order {
            let (leaving, own) = (shape.leaving.of(node), self.node_costs[node]);
            let (count, last) = ways_in[node];
            let way_in: Option<usize> = arc_of_edge[last].filter(|_| count == 1 && node != OUTSIDE);
            let (mut tail, mut cost) = (node, Cost::default());
            match (own, way_in) {
                (None, _) => {}
                (Some(own), Some(arc)) => arcs[arc].cost = arcs[arc].cost.plus(own),
                (Some(own), None) if leaving.len() == 1 => cost = own,
                (Some(own), None) => {
                    (tail, halves) = (halves, halves + 1);
                    arcs.push(Arc {
                        ends: [node, tail],
                        cost: own,
                        toll: 0,
                        flow: leaving.clone().filter_map(|edge| start.get(edge)).sum(),
                        is_in_tree: true,
                    });
                }
            }
            for edge in leaving.clone() {
                let index = way_in.filter(|_| leaving.len() == 1).unwrap_or_else(|| {
                    arcs.push(Arc {
                        ends: [tail; 2],
                        cost,
                        toll: 0,
                        flow: start.get(edge).copied().unwrap_or(0),
                        is_in_tree: routes.way_out(node) == Some(edge),
                    });
                    arcs.len() - 1
                });
                let arc = &mut arcs[index];
                (arc.ends[1], arc_of_edge[edge]) = (edges[edge].target(), Some(index));
                match self.edge_costs[edge].or_else(|| *priors.get(edge)?) {
                    Some(cost) => arc.cost = arc.cost.plus(cost),
                    None => arc.toll += (TOLL * (1.0 + 8.0 * bits[edge])) as u64,
                }
            }
        }
        let flows = simplex::circulate(halves, arcs)?;
        let flow = |arc: &Option<usize>| arc.map_or(0, |arc| flows[arc]);
        Some(arc_of_edge.iter().map(flow).collect())
    }

    /// For each edge of a branch, its share by the static odds of what the branch seems to get.
    fn priors(&self, chances: &[f64], worth: &[f64], flows: &[u64]) -> Vec<Option<Cost>> {
        let shape = &self.shape;
        let found = inflows(shape.node_count(), shape.edges, flows);
        let trips = shape.frequencies(chances).trips;
        let mut arriving = vec![0.0; shape.node_count()];
        let mut returning = vec![0.0; shape.node_count()];
        for (edge, &flow) in shape.edges.iter().zip(flows) {
            if !shape.is_forward(edge) {
                returning[edge.target()] += flow as f64;
            }
        }
        let mut priors = vec![None; chances.len()];
        for &node in &shape.order {
            let found = found[node] as f64;
            let by_odds = (arriving[node] * trips[node]).max(arriving[node] + returning[node]);
            let count = match self.node_costs[node] {
                None if node != OUTSIDE => by_odds.min((1u64 << COUNT_BITS) as f64),
                // Having got no sample, it ran no more than about one sample's worth.
                Some(Cost {
                    expected: 0.0,
                    trust,
                }) => found.max(by_odds / (1.0 + trust * by_odds)),
                _ => found,
            };
            let is_branch = shape.leaving.of(node).len() > 1;
            for index in shape.leaving.of(node) {
                let (edge, expected) = (&shape.edges[index], count * chances[index]);
                if is_branch && count.max(found) >= 1.0 {
                    let trust = worth[node] / count.max(found);
                    priors[index] = Some(Cost { expected, trust });
                }
                if shape.is_forward(edge) {
                    arriving[edge.target()] += match self.edge_costs[index] {
                        Some(_) => flows[index] as f64,
                        None => expected,
                    };
                }
            }
        }
        priors
    }

    /// The fallback, in linear time: each branch divides its flow by the weights of its targets.
    fn rough_flow(&self, chances: &[f64], routes: &Routes) -> Vec<u64> {
        let (shape, edges) = (&self.shape, self.shape.edges);
        let odds = (edges.iter().enumerate()).map(|(index, edge)| {
            let own = self.node_costs[edge.source()].map_or(1.0, |cost| cost.expected.max(1.0));
            match self.edge_costs[index].or(self.node_costs[edge.target()]) {
                Some(cost) => cost.expected.min(own) + chances[index] * own.min(1.0 / cost.trust),
                None => chances[index] * own,
            }
        });
        let chances = shape.normalized(odds.collect());
        let frequencies = shape.frequencies(&chances).nodes;
        let share = |index: usize| frequencies[edges[index].source()] * chances[index];
        let of_nodes = self.node_costs.iter().zip(frequencies.iter().copied());
        let of_edges = self.edge_costs.iter().zip((0..edges.len()).map(share));
        let (mut seen, mut modelled) = (0.0, f64::MIN_POSITIVE);
        for (cost, frequency) in of_nodes.chain(of_edges) {
            seen += cost.map_or(0.0, |cost| cost.trust * cost.expected);
            modelled += cost.map_or(0.0, |cost| cost.trust * frequency);
        }
        let mut flows: Vec<u64> = (0..edges.len())
            .map(|index| ((share(index) * seen / modelled).round() as u64).min(1 << COUNT_BITS))
            .collect();
        routes.balance(&mut flows);
        flows
    }
}
