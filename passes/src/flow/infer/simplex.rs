//! The cheapest circulation under convex, piecewise linear costs, by the network simplex method.
//!
//! Each arc off a spanning tree closes a cycle. Flow is pushed round a cycle for as long as that
//! lowers the cost, and the arc that stopped it leaves the tree. Cycles in control-flow graphs are
//! mostly short, so they are priced by walking them, and there are no potentials to keep. Of arcs
//! that stop the flow together, the last from the cycle's apex leaves, which rules out endless
//! pivoting (Cunningham's strongly feasible trees).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Steps along cycles, for each arc and in any case.
const WORK_PER_ARC: u64 = 1000;
const LEAST_WORK: u64 = 20_000_000;
/// A flow that has had this many sweeps is close to the best, and is used if the work runs out.
const ENOUGH_SWEEPS: usize = 8;
/// Slopes are summed as integers, so that a small one beside large ones is not lost.
const SLOPE_UNIT: f64 = (1u128 << 80) as f64;

/// Where the pieces of a cost meet, as multiples of the expected flow.
const BREAKS: [f64; 24] = [
    0.0, 1e-12, 1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 0.004, 0.016, 0.06, 0.125, 0.25, 0.5, 0.7,
    0.85, 1.0, 1.2, 1.45, 2.0, 3.0, 5.0, 12.0, 64.0,
];

/// `trust * (flow - expected * ln(flow))`: the negative log-likelihood of a Poisson draw.
#[derive(Clone, Copy)]
pub struct Cost {
    pub expected: f64,
    /// Samples for each unit of flow.
    pub trust: f64,
}

impl Cost {
    /// Too small to outweigh any evidence; it picks the likelier of paths that are otherwise equal.
    pub fn slight(chance: f64) -> Self {
        Self {
            expected: 0.0,
            trust: 1e-21 * (1.0 - 8.0 * libm::log2(chance)),
        }
    }

    /// Where a piece starts. The last one has no end.
    fn start(&self, piece: usize) -> u64 {
        (BREAKS.get(piece)).map_or(u64::MAX, |ratio| (self.expected * ratio + 0.5) as u64)
    }

    /// The piece that holds the unit from `flow` to `flow + 1`.
    fn piece_above(&self, flow: u64) -> Piece {
        let next = match self.expected {
            0.0 => BREAKS.len(),
            expected => BREAKS.partition_point(|ratio| (expected * ratio + 0.5) as u64 <= flow),
        };
        let (start, end) = (self.start(next - 1), self.start(next));
        let middle = (start as f64 + end as f64) / 2.0;
        let slope = self.trust * (1.0 - self.expected / middle);
        Piece {
            start,
            end,
            slope: (slope.max(-1e6) * SLOPE_UNIT) as i128,
        }
    }
}

#[derive(Clone, Copy)]
struct Piece {
    start: u64,
    end: u64,
    slope: i128,
}

pub struct Arc {
    ends: [usize; 2],
    cost: Cost,
    flow: u64,
    /// Holds the flow, at one of its ends unless the arc is in the tree.
    piece: Piece,
    is_in_tree: bool,
}

impl Arc {
    /// The arcs that start in the tree must lead from every node in use to node 0.
    pub fn new(ends: [usize; 2], cost: Cost, is_in_tree: bool) -> Self {
        Self {
            ends,
            cost,
            flow: 0,
            piece: cost.piece_above(0),
            is_in_tree,
        }
    }

    /// The piece that the flow would move into from `flow`.
    fn next_piece(&self, flow: u64, rises: bool) -> Option<Piece> {
        let unit = if rises { flow } else { flow.checked_sub(1)? };
        match (self.piece.start..self.piece.end).contains(&unit) {
            true => Some(self.piece),
            false => (unit < u64::MAX).then(|| self.cost.piece_above(unit)),
        }
    }

    /// How far the flow can move before it leaves its piece.
    fn room(&self, rises: bool) -> u64 {
        match rises {
            true => self.piece.end - self.flow,
            false => self.flow - self.piece.start,
        }
    }
}

fn signed(slope: i128, rises: bool) -> i128 {
    if rises { slope } else { -slope }
}

/// The flow on each arc, or `None` if the budget of work ran out too early.
pub fn circulate(node_count: usize, arcs: Vec<Arc>) -> Option<Vec<u64>> {
    let budget = LEAST_WORK + WORK_PER_ARC * arcs.len() as u64;
    let mut parents = vec![None; node_count];
    for (index, arc) in arcs.iter().enumerate().filter(|(_, arc)| arc.is_in_tree) {
        parents[arc.ends[0]] = Some((arc.ends[1], index));
    }
    let mut simplex = Simplex {
        arcs,
        parents,
        visits: vec![(0, 0); node_count],
        paths: Default::default(),
        cycle: Vec::new(),
        work: 0,
    };
    'sweeps: for sweep in 0.. {
        let mut has_changed = false;
        for arc in 0..simplex.arcs.len() {
            if simplex.work > budget {
                (sweep >= ENOUGH_SWEEPS).then_some(())?;
                break 'sweeps;
            }
            has_changed |= !simplex.arcs[arc].is_in_tree && simplex.improve(arc);
        }
        if !has_changed {
            break;
        }
    }
    Some(simplex.arcs.iter().map(|arc| arc.flow).collect())
}

struct Simplex {
    arcs: Vec<Arc>,
    /// Each node's parent in the tree, and the arc between them.
    parents: Vec<Option<(usize, usize)>>,
    /// When a walk last came by, and after how many steps.
    visits: Vec<(u64, usize)>,
    /// From each end of the entering arc up to the apex: a node, and the arc to its parent.
    paths: [Vec<(usize, usize)>; 2],
    /// The arcs in the direction of the push from the apex, and whether their flow rises.
    cycle: Vec<(usize, bool)>,
    work: u64,
}

impl Simplex {
    /// Climbs from both `ends` in turn until one meets the other's track.
    fn find_paths(&mut self, mut ends: [usize; 2]) {
        self.work += 1;
        let stamp = self.work;
        self.paths.iter_mut().for_each(Vec::clear);
        if ends[0] == ends[1] {
            return;
        }
        ends.iter().for_each(|&end| self.visits[end] = (stamp, 0));
        for side in [0, 1].into_iter().cycle() {
            let Some((parent, arc)) = self.parents[ends[side]] else {
                continue;
            };
            self.work += 1;
            self.paths[side].push((ends[side], arc));
            if self.visits[parent].0 == stamp {
                return self.paths[1 - side].truncate(self.visits[parent].1);
            }
            self.visits[parent] = (stamp, self.paths[side].len());
            ends[side] = parent;
        }
    }

    /// Pushes flow round the cycle of `entering`, if that gains in either direction.
    fn improve(&mut self, entering: usize) -> bool {
        self.find_paths(self.arcs[entering].ends);
        let [to_tail, from_head] = self.paths.each_ref().map(|path| {
            let upward = |&(node, arc): &(usize, usize)| {
                signed(self.arcs[arc].piece.slope, self.arcs[arc].ends[0] == node)
            };
            path.iter().map(upward).sum::<i128>()
        });
        for rises in [true, false] {
            let arc = &mut self.arcs[entering];
            let Some(piece) = arc.next_piece(arc.flow, rises) else {
                continue;
            };
            let slope = signed(piece.slope + from_head - to_tail, rises);
            if slope < 0 {
                arc.piece = piece;
                if !rises {
                    self.paths.swap(0, 1);
                }
                self.pivot(entering, rises, slope);
                return true;
            }
        }
        false
    }

    /// The flow goes down the first path, along `entering`, and up the second.
    fn pivot(&mut self, entering: usize, rises: bool, slope: i128) {
        let [down, up] = &self.paths;
        let step = |end: usize| {
            let arcs = &self.arcs;
            move |&(node, arc): &(usize, usize)| (arc, arcs[arc].ends[end] == node)
        };
        self.cycle.clear();
        self.cycle.extend(down.iter().rev().map(step(1)));
        self.cycle.push((entering, rises));
        self.cycle.extend(up.iter().map(step(0)));

        let (middle, leaving) = (down.len(), self.push(slope));
        if leaving == middle {
            return;
        }
        self.arcs[entering].is_in_tree = true;
        self.arcs[self.cycle[leaving].0].is_in_tree = false;
        // The nodes below the leaving arc now hang from the entering one.
        let path = &self.paths[usize::from(leaving > middle)][..leaving.abs_diff(middle)];
        let [tail, head] = self.arcs[entering].ends;
        let mut parent = (tail + head - path[0].0, entering);
        for &(node, arc) in path {
            self.parents[node] = Some(parent);
            parent = (node, arc);
        }
    }

    /// Pushes until the cycle's `slope` is no longer negative. Returns where in it the flow stopped.
    fn push(&mut self, mut slope: i128) -> usize {
        let mut stops: BinaryHeap<_> = (self.cycle.iter().enumerate())
            .map(|(place, &(arc, rises))| (Reverse(self.arcs[arc].room(rises)), place))
            .collect();
        let (amount, leaving) = loop {
            self.work += 4;
            let mut first = stops.peek_mut().expect("a cycle has an arc");
            let (Reverse(amount), place) = *first;
            let (arc, rises) = (&mut self.arcs[self.cycle[place].0], self.cycle[place].1);
            let reached = if rises {
                arc.piece.end
            } else {
                arc.piece.start
            };
            let Some(next) = arc.next_piece(reached, rises) else {
                break (amount, place);
            };
            slope += signed(next.slope - arc.piece.slope, rises);
            if slope >= 0 {
                break (amount, place);
            }
            arc.piece = next;
            first.0 = Reverse(arc.room(rises));
        };
        for &(arc, rises) in &self.cycle {
            let flow = &mut self.arcs[arc].flow;
            *flow = if rises {
                *flow + amount
            } else {
                *flow - amount
            };
        }
        self.work += self.cycle.len() as u64;
        leaving
    }
}
