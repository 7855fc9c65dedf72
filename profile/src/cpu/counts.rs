//! What a sampler saw of one executable or library, by position in it. The reader says whether
//! positions are file offsets or addresses.

/// A branch that was taken: a jump, a call or a return. An end that is `None` is in another object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub from: Option<u64>,
    pub to: Option<u64>,
    pub count: u64,
    pub mispredictions: u64,
}

/// How control came to the start of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arrival {
    Unknown,
    /// By the branch at this position.
    From(u64),
    /// From another object, by any kind of branch.
    Outside,
    /// By what the profile says is a return.
    Return,
}

/// Code that ran from `start` with no branch taken until the one that begins at `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub start: u64,
    pub end: u64,
    pub arrival: Arrival,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub at: u64,
    pub count: u64,
}

/// The state of a thread at a sample.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Snapshot {
    pub at: u64,
    /// Where the process had that position.
    pub address: u64,
    /// x86-64's general registers, in the order of their encodings.
    pub registers: [u64; 16],
    pub flags: u64,
    /// From the stack pointer on.
    pub stack: Box<[u8]>,
}

impl Snapshot {
    pub fn stack_pointer(&self) -> u64 {
        self.registers[4]
    }
}

/// Each list is sorted, and only snapshots may repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub branches: Vec<Branch>,
    pub runs: Vec<Run>,
    /// The instructions that were interrupted, whether or not a branch stack was taken too.
    pub samples: Vec<Sample>,
    /// Of some or all of the samples, if the recording has their registers.
    pub snapshots: Vec<Snapshot>,
    /// The calls, indirect jumps and conditional branches, taken or not, that were about to run after the samples.
    pub forecasts: Vec<Branch>,
}

/// An object's number, and a position in it.
pub(super) type Place = (u32, u64);

/// Sorts `records` by `key`, and folds those with one key together by `add`.
pub(super) fn merge<T, K: Ord>(records: &mut Vec<T>, key: fn(&T) -> K, add: fn(&mut T, &T)) {
    records.sort_unstable_by_key(key);
    records.dedup_by(|next, kept| {
        let same = key(next) == key(kept);
        if same {
            add(kept, next);
        }
        same
    });
}

impl Counts {
    pub fn is_empty(&self) -> bool {
        self.branches.is_empty() && self.runs.is_empty() && self.samples.is_empty()
    }

    pub(super) fn normalize(&mut self) {
        self.snapshots.sort_unstable();
        for branches in [&mut self.branches, &mut self.forecasts] {
            merge(
                branches,
                |branch| (branch.from, branch.to),
                |sum, part| {
                    sum.count = sum.count.saturating_add(part.count);
                    sum.mispredictions = sum.mispredictions.saturating_add(part.mispredictions);
                },
            );
        }
        merge(
            &mut self.runs,
            |run| (run.start, run.end, run.arrival),
            |sum, part| sum.count = sum.count.saturating_add(part.count),
        );
        merge(
            &mut self.samples,
            |sample| sample.at,
            |sum, part| sum.count = sum.count.saturating_add(part.count),
        );
    }
}

/// Gives a branch to the object at each of its `ends`.
pub(super) fn add_branch(
    objects: &mut [Counts],
    ends: [Option<Place>; 2],
    count: u64,
    mispredictions: u64,
) {
    let mut previous = None;
    for (object, _) in ends.into_iter().flatten() {
        if previous.replace(object) != Some(object) {
            let [from, to] = ends.map(|end| end.filter(|end| end.0 == object).map(|end| end.1));
            objects[object as usize].branches.push(Branch {
                from,
                to,
                count,
                mispredictions,
            });
        }
    }
}

impl Arrival {
    pub(super) fn by_branch(from: Option<Place>, to: Place) -> Self {
        match from {
            Some((object, position)) if object == to.0 => Self::From(position),
            _ => Self::Outside,
        }
    }
}
