//! The cheapest circulation under convex, piecewise linear costs, by the network simplex method.
//!
//! Each arc off a spanning tree closes a cycle. Flow is pushed round a cycle for as long as that
//! lowers the cost, and the arc that stopped it leaves the tree. Cycles in control-flow graphs are
//! mostly short, so they are priced by walking them, and there are no potentials to keep. Of arcs
//! that stop the flow together, the last from the cycle's apex leaves, which rules out endless
//! pivoting (Cunningham's strongly feasible trees).

/// Steps along cycles, for each arc and in any case.
const WORK_PER_ARC: u64 = 1000;
const LEAST_WORK: u64 = 20_000_000;
/// A flow that has had this many sweeps is close to the best, and is used if the work runs out.
const ENOUGH_SWEEPS: usize = 8;
/// Few cycles have more arcs.
const USUAL_CYCLE: usize = 32;
/// Slopes are summed as integers, so that a small one beside large ones is not lost. They have twice this many
/// bits after the point.
const HALF_BITS: u32 = 40;
const HALF_UNIT: f64 = (1u64 << HALF_BITS) as f64;
/// The slope of a way that can't be taken.
const BARRED: i128 = i128::MAX / 2;

/// Where the pieces of a cost meet, as multiples of the expected flow.
const BREAKS: [f64; 24] = [
    0.0, 1e-12, 1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 0.004, 0.016, 0.06, 0.125, 0.25, 0.5, 0.7,
    0.85, 1.0, 1.2, 1.45, 2.0, 3.0, 5.0, 12.0, 64.0,
];
/// Where 1 is among them.
const AT_EXPECTED: usize = 16;

/// `trust * (flow - expected * ln(flow))`: the negative log-likelihood of a Poisson draw.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub expected: f64,
    /// Samples for each unit of flow.
    pub trust: f64,
}

impl Cost {
    /// The sum of two, which has the same form.
    pub fn plus(self, other: Self) -> Self {
        let trust = self.trust + other.trust;
        match trust {
            0.0 => self,
            _ => Self {
                expected: self.expected * (self.trust / trust)
                    + other.expected * (other.trust / trust),
                trust,
            },
        }
    }

    /// Where a piece starts. The last one has no end.
    fn start(&self, piece: usize) -> u64 {
        // Signed, as that converts in one instruction.
        (BREAKS.get(piece)).map_or(u64::MAX, |ratio| {
            (self.expected * ratio + 0.5) as i64 as u64
        })
    }

    /// The piece that holds the unit from `flow` to `flow + 1`. The search starts at the piece `near`.
    fn piece_above(&self, flow: u64, near: usize) -> Piece {
        let mut index = if self.expected == 0.0 {
            BREAKS.len() - 1
        } else {
            near
        };
        let (mut start, mut end) = (self.start(index), self.start(index + 1));
        while flow < start {
            index -= 1;
            (start, end) = (self.start(index), start);
        }
        while flow >= end {
            index += 1;
            (start, end) = (end, self.start(index + 1));
        }
        let middle = (start as f64 + end as f64) / 2.0;
        let slope = (self.trust * (1.0 - self.expected / middle)).max(-1e6) * HALF_UNIT;
        // In two halves, as no instruction converts to 128 bits.
        let high = slope as i64;
        let low = ((slope - high as f64) * HALF_UNIT) as i64;
        Piece {
            start,
            end,
            index,
            slope: (i128::from(high) << HALF_BITS) + i128::from(low),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Piece {
    start: u64,
    end: u64,
    /// Of its start, in [`BREAKS`].
    index: usize,
    slope: i128,
}

#[derive(Clone, Copy, Default)]
pub struct Arc {
    pub ends: [usize; 2],
    pub cost: Cost,
    /// Added to the slope. It is too small to outweigh any evidence, and picks the likelier of paths that are otherwise
    /// equal.
    pub toll: u64,
    /// Where the search starts. The arcs' flows must make a circulation.
    pub flow: u64,
    /// The arcs that start in the tree must lead from every node in use to node 0.
    pub is_in_tree: bool,
}

/// An arc, and the piece of its cost that holds its flow.
struct Priced {
    arc: Arc,
    piece: Piece,
    /// Off the tree: the slopes for a rise and for a fall of the flow.
    slopes: [i128; 2],
}

impl Priced {
    fn new(arc: Arc) -> Self {
        let mut priced = Self {
            arc,
            piece: Piece {
                index: if arc.flow == 0 { 0 } else { AT_EXPECTED },
                ..Piece::default()
            },
            slopes: [0; 2],
        };
        priced.piece = priced.piece_above(arc.flow);
        if !arc.is_in_tree {
            priced.leave_tree();
        }
        priced
    }

    fn piece_above(&self, flow: u64) -> Piece {
        let mut piece = self.arc.cost.piece_above(flow, self.piece.index);
        piece.slope += i128::from(self.arc.toll);
        piece
    }

    /// The piece that the flow would move into from `flow`.
    fn next_piece(&self, flow: u64, rises: bool) -> Option<Piece> {
        let unit = if rises { flow } else { flow.checked_sub(1)? };
        match (self.piece.start..self.piece.end).contains(&unit) {
            true => Some(self.piece),
            false => (unit < u64::MAX).then(|| self.piece_above(unit)),
        }
    }

    fn leave_tree(&mut self) {
        self.arc.is_in_tree = false;
        self.slopes = [true, false].map(|rises| {
            let next = self.next_piece(self.arc.flow, rises);
            next.map_or(BARRED, |piece| signed(piece.slope, rises))
        });
    }

    /// Whether its flow had better rise or fall, and the slope of that, if the rest of its cycle has `slope` for a rise.
    fn way_down(&self, slope: i128) -> Option<(bool, i128)> {
        let ways = [
            (true, self.slopes[0] + slope),
            (false, self.slopes[1] - slope),
        ];
        ways.into_iter().find(|&(_, slope)| slope < 0)
    }

    /// How far the flow can move before it leaves its piece.
    fn room(&self, rises: bool) -> u64 {
        match rises {
            true => self.piece.end - self.arc.flow,
            false => self.arc.flow - self.piece.start,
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
        parents[arc.ends[0]] = Some(Step::new(arc.ends[1], index, true));
    }
    let mut simplex = Simplex {
        arcs: arcs.into_iter().map(Priced::new).collect(),
        parents,
        visits: vec![(0, 0); node_count],
        paths: [(); 2].map(|()| Vec::with_capacity(USUAL_CYCLE)),
        cycle: Vec::with_capacity(USUAL_CYCLE),
        stops: Vec::with_capacity(USUAL_CYCLE),
        work: 0,
    };
    // How many arcs have been tried since the last gain.
    let (count, mut idle) = (simplex.arcs.len(), 0);
    let (mut sweeps, mut arc) = (0, 0);
    while idle < count {
        if simplex.work > budget {
            (sweeps >= ENOUGH_SWEEPS).then_some(())?;
            break;
        }
        let has_gained = !simplex.arcs[arc].arc.is_in_tree && simplex.improve(arc);
        idle = if has_gained { 0 } else { idle + 1 };
        arc += 1;
        if arc == count {
            (sweeps, arc) = (sweeps + 1, 0);
        }
    }
    Some(simplex.arcs.iter().map(|it| it.arc.flow).collect())
}

/// A node, and an arc between it and another.
#[derive(Clone, Copy)]
struct Step {
    node: u32,
    arc: u32,
    /// Whether the arc points to the root.
    is_upward: bool,
}

impl Step {
    fn new(node: usize, arc: usize, is_upward: bool) -> Self {
        Self {
            node: node as u32,
            arc: arc as u32,
            is_upward,
        }
    }
}

struct Simplex {
    arcs: Vec<Priced>,
    /// Each node's parent in the tree, and the arc between them.
    parents: Vec<Option<Step>>,
    /// When a walk last came by, and after how many steps.
    visits: Vec<(u64, usize)>,
    /// From each end of the entering arc up to the apex: a node, and the arc to its parent.
    paths: [Vec<Step>; 2],
    /// The arcs in the direction of the push from the apex, and whether their flow rises.
    cycle: Vec<(usize, bool)>,
    /// How much can be pushed before each of those leaves its piece.
    stops: Vec<u64>,
    work: u64,
}

impl Simplex {
    fn upward_slope(&self, step: &Step) -> i128 {
        signed(self.arcs[step.arc as usize].piece.slope, step.is_upward)
    }

    /// Climbs from both `ends` in turn until one meets the other's track.
    fn find_paths(&mut self, mut ends: [usize; 2]) {
        self.work += 1;
        let stamp = self.work;
        self.paths.iter_mut().for_each(Vec::clear);
        if ends[0] == ends[1] {
            return;
        }
        ends.iter().for_each(|&end| self.visits[end] = (stamp, 0));
        loop {
            for side in [0, 1] {
                let Some(step) = self.parents[ends[side]] else {
                    continue;
                };
                let parent = step.node as usize;
                self.paths[side].push(Step {
                    node: ends[side] as u32,
                    ..step
                });
                if self.visits[parent].0 == stamp {
                    self.work += (self.paths[0].len() + self.paths[1].len()) as u64;
                    return self.paths[1 - side].truncate(self.visits[parent].1);
                }
                self.visits[parent] = (stamp, self.paths[side].len());
                ends[side] = parent;
            }
        }
    }

    /// Pushes flow round the cycle of `entering`, if that gains in either direction.
    fn improve(&mut self, entering: usize) -> bool {
        self.find_paths(self.arcs[entering].arc.ends);
        let [to_tail, from_head] = (self.paths.each_ref()).map(|path| {
            path.iter()
                .map(|step| self.upward_slope(step))
                .sum::<i128>()
        });
        let arc = &mut self.arcs[entering];
        let Some((rises, slope)) = arc.way_down(from_head - to_tail) else {
            return false;
        };
        arc.piece = arc.next_piece(arc.arc.flow, rises).unwrap_or(arc.piece);
        if !rises {
            self.paths.swap(0, 1);
        }
        self.pivot(entering, rises, slope);
        true
    }

    /// The flow goes down the first path, along `entering`, and up the second.
    fn pivot(&mut self, entering: usize, rises: bool, slope: i128) {
        let [down, up] = &self.paths;
        self.cycle.clear();
        (self.cycle).extend(
            down.iter()
                .rev()
                .map(|step| (step.arc as usize, !step.is_upward)),
        );
        self.cycle.push((entering, rises));
        (self.cycle).extend(up.iter().map(|step| (step.arc as usize, step.is_upward)));

        let (middle, leaving) = (down.len(), self.push(slope));
        self.arcs[entering].arc.is_in_tree = true;
        self.arcs[self.cycle[leaving].0].leave_tree();
        // The nodes below the leaving arc now hang from the entering one.
        let path = &self.paths[usize::from(leaving > middle)][..leaving.abs_diff(middle)];
        let Some(first) = path.first().map(|step| step.node as usize) else {
            return;
        };
        let [tail, head] = self.arcs[entering].arc.ends;
        let mut parent = Step::new(tail + head - first, entering, first == tail);
        for &step in path {
            self.parents[step.node as usize] = Some(parent);
            parent = Step {
                is_upward: !step.is_upward,
                ..step
            };
        }
    }

    /// Pushes until the cycle's `slope` is no longer negative. Returns where in it the flow stopped.
    fn push(&mut self, mut slope: i128) -> usize {
        self.stops.clear();
        (self.stops).extend(
            self.cycle
                .iter()
                .map(|&(arc, rises)| self.arcs[arc].room(rises)),
        );
        let (amount, leaving) = loop {
            self.work += 4 + self.stops.len() as u64 / 4;
            let stops = self.stops.iter().copied().zip(0..);
            let (amount, place) =
                stops.fold(
                    (u64::MAX, 0),
                    |least, next| if next.0 <= least.0 { next } else { least },
                );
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
            self.stops[place] = arc.room(rises);
        };
        for &(arc, rises) in self.cycle.iter().filter(|_| amount != 0) {
            let flow = &mut self.arcs[arc].arc.flow;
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
