//! Adds up samples by file and offset, in parallel.

use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Problem;
use super::batches::{Batch, Batches};
use super::event::BRANCH_SIZE;
use super::forecast;
use super::mappings::{History, KERNEL_START, Moment, Region};
use super::snapshots::Selection;
use crate::cpu::counts::{self, Arrival, Branch, Counts, Place, Run, Sample};

/// Each keeps tables of its own, and more would only wait for the reader.
const MOST_WORKERS: usize = 6;
// The flags of a branch.
const MISPREDICTED: u64 = 1;
const SPECULATION: u64 = 3 << 24;
/// AMD's processors also record branches that they ran ahead to, and then took back.
const WRONG_PATH: u64 = 1 << 24;
/// Arm's SPE samples single branches, taken or not. perf may leave out where such a one went, which is one word on.
const NOT_TAKEN: u64 = 1 << 33;

/// A taken branch, and the source of the next one if that is further on in the same file.
#[derive(PartialEq, Eq, Hash)]
struct Trace {
    from: Option<Place>,
    to: Option<Place>,
    end: Option<u64>,
}

/// One worker's sums.
#[derive(Default)]
pub struct Tally {
    /// Counts and mispredictions.
    traces: FxHashMap<Trace, [u64; 2]>,
    samples: FxHashMap<Place, u64>,
    snapshots: Selection,
    forecasts: FxHashMap<[Option<Place>; 2], u64>,
    pub sample_count: u64,
    pub damaged: u64,
}

/// Reads each batch while the one before is counted.
pub fn count(batches: &mut Batches<impl Read + Send>) -> Result<Vec<Tally>, Problem> {
    let mut tallies = Vec::new();
    tallies.resize_with(
        rayon::current_num_threads().min(MOST_WORKERS),
        Tally::default,
    );
    let mut history = History::default();
    let mut batch = batches.next()?;
    while !batch.chunks.is_empty() {
        batch.changes.sort_by_key(|&(_, time, _)| time);
        for (process, time, change) in batch.changes.drain(..) {
            history.add(process, time, change);
        }
        let taken = AtomicUsize::new(0);
        let work = |tally: &mut Tally| tally.add_batch(&batch, &taken, &history);
        let (next, ()) = rayon::join(|| batches.next(), || tallies.par_iter_mut().for_each(work));
        batches.spare.append(&mut batch.chunks);
        batch = next?;
    }
    Ok(tallies)
}

/// The addresses of one process at one time.
struct Resolver<'a> {
    history: &'a History,
    moment: Moment,
    /// The regions found so far, the latest first.
    known: &'a mut Vec<Region>,
}

impl Resolver<'_> {
    #[inline]
    fn place(&mut self, address: u64) -> Option<Place> {
        if !(self.known.first()).is_some_and(|region| region.addresses.contains(&address)) {
            self.bring_to_front(address);
        }
        self.known[0].place(address)
    }

    fn bring_to_front(&mut self, address: u64) {
        let found = (self.known.iter()).position(|region| region.addresses.contains(&address));
        let index = found.unwrap_or_else(|| {
            self.known.push(self.history.region(self.moment, address));
            self.known.len() - 1
        });
        self.known[..=index].rotate_right(1);
    }
}

impl Tally {
    fn add_batch(&mut self, batch: &Batch, taken: &AtomicUsize, history: &History) {
        let mut regions: FxHashMap<Moment, Vec<Region>> = FxHashMap::default();
        while let Some(chunk) = batch.chunks.get(taken.fetch_add(1, Ordering::Relaxed)) {
            for (body, number) in chunk.samples() {
                let Some(sample) = batch.events.sample(body) else {
                    self.damaged += 1;
                    continue;
                };
                self.sample_count += 1;
                let time = sample.time.unwrap_or(number);
                let moment = history.moment(sample.process, time);
                let mut resolver = Resolver {
                    history,
                    moment,
                    known: regions.entry(moment).or_default(),
                };
                let address = sample.address.filter(|&address| address < KERNEL_START);
                if let Some(address) = address
                    && let Some(place) = resolver.place(address)
                {
                    *self.samples.entry(place).or_default() += 1;
                    if let Some(state) = sample.state {
                        self.snapshots.add(time, address, place, state);
                    }
                }
                for (from, to) in forecast::decode(sample.address.unwrap_or(0), sample.raw) {
                    let ends = [from, to].map(|end| resolver.place(end));
                    *self.forecasts.entry(ends).or_default() += 1;
                }
                self.add_stack(sample.branches, &mut resolver);
            }
        }
    }

    fn add_stack(&mut self, latest_first: &[[u8; BRANCH_SIZE]], resolver: &mut Resolver) {
        let mut next_source: Option<Place> = None;
        // SPE may add where the last taken branch led. The branches since then have samples of their own.
        let latest_first = match latest_first {
            [_, earlier] if earlier.starts_with(&[0; 8]) => &latest_first[..1],
            all => all,
        };
        for entry in latest_first {
            let words = entry.as_chunks().0;
            let [from, to, flags] = [0, 1, 2].map(|index| u64::from_le_bytes(words[index]));
            let to = if flags & NOT_TAKEN != 0 {
                from.wrapping_add(4)
            } else {
                to
            };
            // An interrupt returns to where it struck, so the run goes on across it. Some
            // processors also pad the stack with zeros.
            if from | to >= KERNEL_START || from | to == 0 || flags & SPECULATION == WRONG_PATH {
                continue;
            }
            let (to, from) = (resolver.place(to), resolver.place(from));
            let end = (to.zip(next_source))
                .filter(|(start, end)| start.0 == end.0 && start.1 <= end.1)
                .map(|(_, end)| end.1);
            next_source = from;
            if from.is_some() || to.is_some() {
                let sums = self.traces.entry(Trace { from, to, end }).or_default();
                sums[0] += 1;
                sums[1] += flags & MISPREDICTED;
            }
        }
    }
}

/// The counts of each object, by its number.
pub fn merge(tallies: Vec<Tally>, object_count: usize) -> Vec<Counts> {
    let mut objects = vec![Counts::default(); object_count];
    let mut snapshots = Selection::default();
    for tally in tallies {
        snapshots.absorb(tally.snapshots);
        for (Trace { from, to, end }, [count, mispredictions]) in tally.traces {
            counts::add_branch(&mut objects, [from, to], count, mispredictions);
            if let (Some(to), Some(end)) = (to, end) {
                objects[to.0 as usize].runs.push(Run {
                    start: to.1,
                    end,
                    arrival: Arrival::by_branch(from, to),
                    count,
                });
            }
        }
        for ([from, to], count) in tally.forecasts {
            let Some((object, from)) = from else { continue };
            objects[object as usize].forecasts.push(Branch {
                from: Some(from),
                to: to.filter(|to| to.0 == object).map(|to| to.1),
                count,
                mispredictions: 0,
            });
        }
        for ((object, at), count) in tally.samples {
            objects[object as usize].samples.push(Sample { at, count });
        }
    }
    for (object, snapshot) in snapshots.into_snapshots() {
        objects[object as usize].snapshots.push(snapshot);
    }
    objects.par_iter_mut().for_each(Counts::normalize);
    objects
}
