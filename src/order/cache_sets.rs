//! Reorders stretches of code a little, so that lines that run in the same phase share the cache's sets evenly.
//!
//! A line can be cached only in the set that its address gives. Left to chance, some sets overflow while others have
//! room: half of an interpreter's misses are of that kind. A phase's busiest lines, about as many as a cache holds, are
//! a *working set*, and each line costs more the fuller its set is with others of them.
//!
//! Swapping two neighbours moves nothing else, and needs no padding. A local search takes each stretch past a few of its
//! neighbours, and leaves it where the cost is least.

use std::cmp::Reverse;

/// How many neighbours a stretch may pass at once.
const REACH: usize = 8;
const PASSES: usize = 3;

struct Cache {
    sets: u32,
    /// The sizes of a phase's working sets, in lines. Each stands for those within `spread` of it.
    sizes: [usize; 2],
    spread: usize,
    /// What a line costs in a set that has so many already, or more. It rises early, as libraries take some ways.
    costs: &'static [i64],
}

/// 32 KiB in eight ways, and the 64 KiB in four of Arm's Neoverse N1, N2, V1 and V2.
const CACHES: [Cache; 2] = [
    Cache {
        sets: 64,
        sizes: [448, 576],
        spread: 64,
        costs: &[0, 0, 0, 0, 0, 1, 3, 7, 10],
    },
    Cache {
        sets: 256,
        sizes: [640, 896],
        spread: 128,
        costs: &[0, 0, 0, 2, 10],
    },
];

/// A line, by its address divided by its size, and how often a phase ran it.
pub type Fetches = (u32, u64);

struct WorkingSet {
    cache: &'static Cache,
    weight: i64,
    /// By set, how many of the lines are in it.
    loads: Vec<u16>,
}

struct Stretch {
    /// Its first line, as given and as it now is.
    given: u32,
    start: u32,
    length: u32,
    /// Each line's working set, and its offset in the stretch.
    members: Vec<(u32, u32)>,
}

struct Search {
    stretches: Vec<Stretch>,
    working_sets: Vec<WorkingSet>,
    cost: i64,
}

/// `bounds` has the first line of each stretch, ascending, and then the end of the last. Gives each one's new first
/// line. One may start elsewhere only if it `fits` there, which is asked with its index and the line.
pub fn spread(
    bounds: &[u32],
    phases: Vec<Vec<Fetches>>,
    fits: impl Fn(usize, u32) -> bool,
) -> Vec<u32> {
    let mut search = Search::new(bounds, phases);
    let count = search.stretches.len();
    let mut order = Vec::from_iter(0..count);
    for position in (0..PASSES).flat_map(|_| 0..count) {
        // One that no phase ran still moves, when others pass it.
        if !search.stretches[order[position]].members.is_empty() {
            let ahead = position..count.min(position + REACH + 1);
            search.improve(&mut order[ahead], 1, &fits);
            let behind = &mut order[position.saturating_sub(REACH)..=position];
            behind.reverse();
            search.improve(behind, -1, &fits);
            behind.reverse();
        }
    }
    search.stretches.iter().map(|it| it.start).collect()
}

impl Search {
    fn new(bounds: &[u32], phases: Vec<Vec<Fetches>>) -> Self {
        let stretch = |&[start, end]: &[u32; 2]| Stretch {
            given: start,
            start,
            length: end - start,
            members: Vec::new(),
        };
        let mut search = Self {
            stretches: bounds.array_windows().map(stretch).collect(),
            working_sets: Vec::new(),
            cost: 0,
        };
        for mut lines in phases {
            lines.sort_unstable_by_key(|&(line, runs)| (Reverse(runs), line));
            for cache in &CACHES {
                for size in cache.sizes {
                    search.add_working_set(cache, &lines, size);
                }
            }
        }
        search
    }

    /// `lines` are a phase's, the busiest first.
    fn add_working_set(&mut self, cache: &'static Cache, lines: &[Fetches], size: usize) {
        let runs = |rank: usize| lines.get(rank).map_or(0, |it| it.1);
        // How often the phase went round about this many lines. The root keeps one phase from deciding alone.
        let rounds = runs(size - cache.spread) - runs(size + cache.spread);
        if rounds == 0 {
            return;
        }
        let mut loads = vec![0; cache.sets as usize];
        for &(line, _) in lines.iter().take(size) {
            loads[(line % cache.sets) as usize] += 1;
            let after = (self.stretches).partition_point(|it| it.start + it.length <= line);
            if let Some(holder) = self.stretches.get_mut(after).filter(|it| it.start <= line) {
                let number = self.working_sets.len() as u32;
                holder.members.push((number, line - holder.start));
            }
        }
        self.working_sets.push(WorkingSet {
            cache,
            weight: (16 * rounds.min(u32::MAX.into())).isqrt() as i64,
            loads,
        });
    }

    fn shift(&mut self, index: usize, distance: i32) {
        let stretch = &mut self.stretches[index];
        let (from, to) = (stretch.start, stretch.start.wrapping_add_signed(distance));
        stretch.start = to;
        for &(number, offset) in &stretch.members {
            let working_set = &mut self.working_sets[number as usize];
            let Cache { sets, costs, .. } = *working_set.cache;
            let cost = |load: u16| costs[usize::from(load).min(costs.len() - 1)];
            let [left, entered] = [from, to].map(|it| ((it + offset) & (sets - 1)) as usize);
            let loads = &mut working_set.loads;
            loads[left] -= 1;
            self.cost += working_set.weight * (cost(loads[entered]) - cost(loads[left]));
            loads[entered] += 1;
        }
    }

    /// Takes the first of `row` past as many of the others as is best. They follow it if `way` is 1, and at -1 lie
    /// before it, the nearest first.
    fn improve(&mut self, row: &mut [usize], way: i32, fits: &impl Fn(usize, u32) -> bool) {
        let length = |search: &Self, index: usize| way * search.stretches[index].length as i32;
        let may_stay = |search: &Self, index: usize| {
            let Stretch { given, start, .. } = search.stretches[index];
            start == given || fits(index, start)
        };
        let (mover, step) = (row[0], length(self, row[0]));
        let (mut best, mut passed) = ((self.cost, 0), 0);
        for &other in &row[1..] {
            self.shift(mover, length(self, other));
            self.shift(other, -step);
            passed += 1;
            if !may_stay(self, other) {
                break;
            } else if self.cost < best.0 && may_stay(self, mover) {
                best = (self.cost, passed);
            }
        }
        let undone = &row[best.1 + 1..=passed];
        undone.iter().for_each(|&other| self.shift(other, step));
        let back: i32 = undone.iter().map(|&other| length(self, other)).sum();
        self.shift(mover, -back);
        row[..=best.1].rotate_left(1);
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    /// Stretches of random lengths, and a phase that runs every line of about a third of them.
    fn random_code(seed: u64) -> (Vec<u32>, Vec<Fetches>) {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut bounds, mut phase) = (vec![1000], Vec::new());
        while phase.len() < 440 {
            let start = bounds[bounds.len() - 1];
            let end = start + random.random_range(1..12);
            bounds.push(end);
            if random.random_ratio(1, 3) {
                phase.extend((start..end).map(|line| (line, 100)));
            }
        }
        (bounds, phase)
    }

    /// How many lines find no room in 64 sets of eight ways.
    fn overflow(bounds: &[u32], starts: &[u32], phase: &[Fetches]) -> u32 {
        let mut loads = [0u32; 64];
        for &(line, _) in phase {
            let index = bounds.partition_point(|&start| start <= line) - 1;
            loads[(starts[index] + line - bounds[index]) as usize % 64] += 1;
        }
        loads.iter().map(|load| load.saturating_sub(8)).sum()
    }

    #[test]
    fn a_phase_that_fits_in_the_cache_overflows_no_set() {
        let mut before = 0;
        for seed in 0..20 {
            let (bounds, phase) = random_code(seed);
            let starts = spread(&bounds, vec![phase.clone()], |_, _| true);
            before += overflow(&bounds, &bounds, &phase);
            assert_eq!(overflow(&bounds, &starts, &phase), 0, "seed {seed}");
        }
        assert!(before > 200);
    }

    #[test]
    fn stretches_fill_the_same_lines_and_go_only_where_they_fit() {
        for seed in 0..20 {
            let (bounds, phase) = random_code(seed);
            let fits = |index: usize, line: u32| !(index as u32 + line).is_multiple_of(5);
            let starts = spread(&bounds, vec![phase], fits);
            assert_ne!(starts, bounds[..starts.len()]);
            let (mut placed, mut next) = (Vec::from_iter(starts.into_iter().zip(0..)), bounds[0]);
            placed.sort_unstable();
            for (start, index) in placed {
                assert_eq!(start, next);
                assert!(start == bounds[index] || fits(index, start));
                next += bounds[index + 1] - bounds[index];
            }
        }
    }

    #[test]
    fn a_small_phase_moves_nothing() {
        let (bounds, mut phase) = random_code(0);
        phase.truncate(300);
        assert!(bounds.starts_with(&spread(&bounds, vec![phase], |_, _| true)));
    }
}
