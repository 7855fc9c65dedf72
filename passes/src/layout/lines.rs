//! Improves a block order for the cache lines that a call touches.
//!
//! Ext-TSP sends a short block out of line once it runs less than about a third of the time, though each run may then
//! fetch a line of its own. That matters where many branches go both ways, as they seem to when counts are guessed.
//!
//! Calls are modelled by random walks. Averaged over where the function starts, a walk pays for the bytes that it
//! runs, and for each gap between them up to a line's length. A local search moves stretches of blocks for as long as
//! that and the taken branches cost less. Costs are in bytes, summed over the walks.

use std::ops::Range;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use smallvec::SmallVec;

use super::{Jump, Node};

const LINE_SIZE: u32 = 64;
/// What a block grows by when it can't fall through, for an added jump or a longer branch.
const JUMP_SIZE: u32 = 3;
/// The cost of a line that every walk fetches.
const LINE_COST: f64 = (Walks::BITS * LINE_SIZE) as f64;
const TAKEN_BRANCH_COST: f64 = 0.1 * LINE_COST;
const LEAST_GAIN: f64 = 0.004 * LINE_COST;
/// A walk covers the calls that one stay in the cache serves. Calls come in bursts, so those are more than the average.
const EXTRA_CALLS: f64 = 1.0;
const MOST_CALLS_PER_WALK: f64 = 32.0;
/// Edges weigh no more than this many calls, so that walks leave loops.
const MOST_ROUNDS: u64 = 4;
const LONGEST_CALL: usize = 4096;
/// Two blocks are never parted if this share of each one's runs passes from one to the other.
const TIED_SHARE: f64 = 0.9;
/// In runs.
const LONGEST_STRETCH: usize = 6;
/// Code that misses the cache in a smaller share of its turnovers is not worth the search.
const RAREST: f64 = 0.003;
/// A move is taken to close at most this share of the gaps at its seams, and to save at most this much further on.
const HOPE_AT_SEAMS: f64 = 0.5;
const HOPE_BEYOND: f64 = 0.02 * LINE_COST;
const PASSES: usize = 3;
const NONE: u32 = u32::MAX;

/// A bit for each walk.
type Walks = u128;
/// The jumps that ran from one block.
type Exits = SmallVec<[Jump; 2]>;
type Places = SmallVec<[u32; 16]>;

/// Improves `order`, which [`order_blocks`](super::order_blocks) gave for the same `blocks` and `jumps`. `turnovers` is
/// how often the cache's contents were replaced while those were counted.
pub fn pack_lines(blocks: &[Node], jumps: &[Jump], order: Vec<u32>, turnovers: f64) -> Vec<u32> {
    let calls = blocks.first().map_or(0.0, |entry| entry.count as f64);
    let misses = calls * turnovers / (calls + turnovers);
    let rarest = RAREST * turnovers;
    if blocks.len() <= 2 || misses <= rarest || misses.is_nan() {
        return order;
    }
    let mut exits = vec![Exits::new(); blocks.len()];
    for jump in jumps.iter().filter(|jump| jump.count > 0) {
        exits[jump.from as usize].push(*jump);
    }
    let walks = walks(blocks, &exits, calls / misses + EXTRA_CALLS);
    let mut list = List::new(blocks, &exits, &walks, &order, TAKEN_BRANCH_COST / misses);
    let fewest_walks = f64::from(Walks::BITS) * rarest / misses;
    for _ in 0..PASSES {
        for head in 1..list.runs.len() as u32 {
            if !list[head].is_settled && f64::from(list[head].walk_count) > fewest_walks {
                list.improve(head);
            }
        }
    }
    let runs = list
        .onward(0)
        .map(|run| &order[list[run].positions.clone()]);
    runs.flatten().copied().collect()
}

/// A block's first exits. Few blocks have a third, and the others need no search.
struct Fork {
    total: f64,
    sums: [f64; 2],
    targets: [u32; 3],
}

/// For each block, the walks that pass it. Each is of so many `calls`, on average.
fn walks(blocks: &[Node], exits: &[Exits], calls: f64) -> Vec<Walks> {
    let most = blocks[0].count.max(1).saturating_mul(MOST_ROUNDS);
    // The running sums of a block's exits' weights, and last of that of leaving the function.
    let sums_of = |(block, exits): (&Node, &Exits)| {
        let counts = || exits.iter().map(|jump| jump.count);
        let leaving = counts().fold(block.count, u64::saturating_sub);
        let add = |sum: &mut f64, count: u64| {
            *sum += count.min(most) as f64;
            Some(*sum)
        };
        counts().chain([leaving]).scan(0.0, add).collect()
    };
    let sums: Vec<SmallVec<[f64; 3]>> = blocks.iter().zip(exits).map(sums_of).collect();
    let fork_of = |(sums, exits): (&SmallVec<[f64; 3]>, &Exits)| Fork {
        total: sums[exits.len()],
        sums: [0, 1].map(|exit| sums[exit.min(exits.len())]),
        targets: [0, 1, 2].map(|exit| exits.get(exit).map_or(NONE, |jump| jump.to)),
    };
    let forks: Vec<_> = sums.iter().zip(exits).map(fork_of).collect();
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut passed = vec![0; blocks.len()];
    for call in 0..(f64::from(Walks::BITS) * calls.min(MOST_CALLS_PER_WALK)) as u32 {
        let next = |&at: &usize| {
            let fork = &forks[at];
            let draw = random.random::<f64>() * fork.total;
            let to = match fork.targets[2] {
                NONE => {
                    fork.targets
                        [usize::from(fork.sums[0] <= draw) + usize::from(fork.sums[1] <= draw)]
                }
                _ => {
                    exits[at]
                        .get(sums[at].partition_point(|&sum| sum <= draw))?
                        .to
                }
            };
            (to != NONE).then_some(to as usize)
        };
        for at in std::iter::successors(Some(0), next).take(LONGEST_CALL.min(4 * blocks.len())) {
            passed[at] |= 1 << (call % Walks::BITS);
        }
    }
    passed
}

/// Blocks that stay together.
#[derive(Default)]
struct Run {
    /// In the given order.
    positions: Range<usize>,
    size: u32,
    /// With the jump that it needs where it now is.
    extent: u32,
    walks: Walks,
    walk_count: u32,
    /// The runs that its last block may fall into, with what that saves.
    exits: [Option<(u32, f64)>; 2],
    /// The runs that may fall into it.
    entries: SmallVec<[u32; 2]>,
    previous: u32,
    next: u32,
    /// What its walks pay for the gaps before it.
    gaps: u32,
    /// No stretch from here was worth moving, and nothing has moved near it since.
    is_settled: bool,
}

impl Run {
    /// What it saves by falling into `next`, if it can.
    fn fall_through(&self, next: u32) -> Option<f64> {
        let [first, second] = self.exits.map(|exit| exit.filter(|exit| exit.0 == next));
        first.or(second).map(|exit| exit.1)
    }

    fn jump_size(&self, next: u32) -> u32 {
        JUMP_SIZE * u32::from(self.exits[0].is_some() & self.fall_through(next).is_none())
    }

    /// The cost that depends on which run is `next`, besides the gaps.
    fn seam(&self, next: u32) -> f64 {
        f64::from(self.jump_size(next) * self.walk_count) - self.fall_through(next).unwrap_or(0.0)
    }

    fn set_next(&mut self, next: u32) {
        (self.next, self.extent) = (next, self.size + self.jump_size(next));
    }
}

/// The runs, linked in their present order. The first stays first.
struct List {
    runs: Vec<Run>,
}

impl std::ops::Index<u32> for List {
    type Output = Run;

    fn index(&self, run: u32) -> &Run {
        &self.runs[run as usize]
    }
}

impl List {
    /// `price` is the cost of taking a branch once.
    fn new(blocks: &[Node], exits: &[Exits], walks: &[Walks], order: &[u32], price: f64) -> Self {
        let is_tied = |&first: &u32, &second: &u32| {
            let [from, to] = [first, second].map(|block| block as usize);
            let least = match walks[from] | walks[to] {
                0 => 0.0,
                _ => TIED_SHARE * blocks[from].count.max(blocks[to].count) as f64,
            };
            (exits[from].iter()).any(|jump| jump.to == second && jump.count as f64 >= least)
        };
        let (mut runs, mut starting_at) = (Vec::<Run>::new(), vec![NONE; blocks.len()]);
        let mut end = 0;
        for (number, members) in (0u32..).zip(order.chunk_by(is_tied)) {
            starting_at[members[0] as usize] = number;
            end += members.len();
            let members = members.iter().map(|&block| block as usize);
            let sizes = members.clone().map(|block| blocks[block].size);
            runs.push(Run {
                positions: end - members.len()..end,
                // No gap counts for more.
                size: sizes.fold(0, u32::saturating_add).clamp(1, LINE_SIZE),
                walks: members.fold(0, |all, block| all | walks[block]),
                previous: number.checked_sub(1).unwrap_or(NONE),
                next: if end < order.len() { number + 1 } else { NONE },
                ..Run::default()
            });
        }
        for from in 0..runs.len() {
            let own = &exits[order[runs[from].positions.end - 1] as usize];
            // More are those of a table, which never falls through.
            for jump in own.iter().filter(|_| own.len() <= 2) {
                let to = starting_at[jump.to as usize];
                if to != NONE {
                    let exits = &mut runs[from].exits;
                    exits[usize::from(exits[0].is_some())] = Some((to, price * jump.count as f64));
                    runs[to as usize].entries.push(from as u32);
                }
            }
        }
        for run in &mut runs {
            run.walk_count = run.walks.count_ones();
            run.set_next(run.next);
        }
        let mut list = Self { runs };
        for run in 0..list.runs.len() {
            list.runs[run].gaps = list.gaps(run as u32);
        }
        list
    }

    fn onward(&self, first: u32) -> impl Iterator<Item = u32> {
        let some = |run: u32| Some(run).filter(|&run| run != NONE);
        std::iter::successors(some(first), move |&run| some(self[run].next))
    }

    fn gaps(&self, run: u32) -> u32 {
        let (mut walks, mut before) = (self[run].walks, self[run].previous);
        let (mut room, mut total, mut count) = (LINE_SIZE, 0, self[run].walk_count);
        while let Some(run) = self.runs.get(before as usize).filter(|_| room != 0) {
            // Counting bits is slow, and most runs have all of these walks or none.
            match walks & !run.walks {
                0 => return total,
                left if left != walks => (walks, count) = (left, left.count_ones()),
                _ => {}
            }
            let skipped = room.min(run.extent);
            total += skipped * count;
            (room, before) = (room - skipped, run.previous);
        }
        total + room * count
    }

    fn link(&mut self, first: u32, second: u32) {
        self.runs[first as usize].set_next(second);
        if let Some(second) = self.runs.get_mut(second as usize) {
            second.previous = first;
        }
    }

    fn splice(&mut self, [head, tail]: [u32; 2], after: u32) {
        self.link(self[head].previous, self[tail].next);
        self.link(tail, self[after].next);
        self.link(after, head);
    }

    /// The runs whose gaps may reach back to one of the `seams`.
    fn runs_after(&self, seams: [u32; 3]) -> SmallVec<[u32; 32]> {
        let mut found = SmallVec::<[u32; 32]>::new();
        for seam in seams {
            let (mut distance, known) = (0, found.len());
            for run in self.onward(self[seam].next) {
                if !found[..known].contains(&run) {
                    found.push(run);
                }
                distance += self[run].size;
                if distance >= LINE_SIZE {
                    break;
                }
            }
        }
        found
    }

    /// The cost of the seams around a stretch, and of the one that it would leave behind.
    fn seams_around(&self, [head, tail]: [u32; 2]) -> [f64; 2] {
        let (before, next) = (&self[self[head].previous], self[tail].next);
        [before.seam(head) + self[tail].seam(next), before.seam(next)]
    }

    /// What it would save to put a stretch behind `after`, unless that is unlikely to be more than `least`.
    fn gain(
        &mut self,
        stretch: [u32; 2],
        [around, closed]: [f64; 2],
        after: u32,
        least: f64,
    ) -> f64 {
        let [head, tail] = stretch;
        let seams = [self[head].previous, tail, after];
        let followers = [self[tail].next, self[after].next, head];
        let at_seams = (around + self[after].seam(followers[1]))
            - (closed + self[tail].seam(followers[1]) + self[after].seam(head));
        let followers = || followers.into_iter().filter(|&run| run != NONE);
        let gaps: u32 = followers().map(|run| self[run].gaps).sum();
        if at_seams + HOPE_AT_SEAMS * f64::from(gaps) <= least {
            return at_seams;
        }
        self.splice(stretch, after);
        let saving = |run: u32| f64::from(self[run].gaps) - f64::from(self.gaps(run));
        let mut gain = at_seams + followers().map(saving).sum::<f64>();
        if gain + HOPE_BEYOND > least {
            let later = self.runs_after(seams);
            gain = at_seams + later.iter().map(|&run| saving(run)).sum::<f64>();
        }
        self.splice(stretch, seams[0]);
        gain
    }

    /// The runs that a stretch from `head` might well follow, as they lie beside those that lead to it. Ascending.
    fn places_by_sources(&self, head: u32) -> Places {
        let mut places = Places::new();
        for &source in self[head].entries.iter().take(3) {
            let ends_chain = |&run: &u32| self[run].fall_through(self[run].next).is_none();
            places.extend([source, self[source].previous]);
            places.extend(self.onward(source).take(12).find(ends_chain));
        }
        places.sort_unstable();
        places
    }

    /// Those, the next few, and the ones beside the runs that its `tail` leads to.
    fn places(&self, [head, tail]: [u32; 2], by_sources: &[u32]) -> Places {
        let mut places = Places::from_slice(by_sources);
        (self.onward(self[tail].next).take(3)).for_each(|run| places.push(run));
        for &(target, _) in self[tail].exits.iter().flatten() {
            places.extend_from_slice(&[target, self[target].previous]);
        }
        places.sort_unstable();
        places.dedup();
        places.retain(|&mut after| after != NONE && after != self[head].previous);
        places
    }

    /// Makes the best move of a stretch that starts at `head`, if there is a good one.
    fn improve(&mut self, head: u32) {
        let members: SmallVec<[u32; LONGEST_STRETCH]> =
            self.onward(head).take(LONGEST_STRETCH).collect();
        let (mut best, by_sources) = ((LEAST_GAIN, None), self.places_by_sources(head));
        for (last, &tail) in members.iter().enumerate() {
            let seams = self.seams_around([head, tail]);
            for &after in &self.places([head, tail], &by_sources) {
                if !members[..=last].contains(&after) {
                    let gain = self.gain([head, tail], seams, after, best.0);
                    if gain > best.0 {
                        best = (gain, Some((tail, after)));
                    }
                }
            }
        }
        let Some((tail, after)) = best.1 else {
            self.runs[head as usize].is_settled = true;
            return;
        };
        let seams = [self[head].previous, tail, after];
        self.splice([head, tail], after);
        for run in self.runs_after(seams) {
            let gaps = self.gaps(run);
            let run = &mut self.runs[run as usize];
            (run.gaps, run.is_settled) = (gaps, false);
        }
        for seam in seams {
            self.runs[seam as usize].is_settled = false;
        }
    }
}
