//! Whether a kernel trace can be believed. Faults are counted, and never repaired or dropped.

use rbolt_profile::rocm::{Dispatch, Profile};
use rustc_hash::FxHashSet;
use serde::Serialize;

/// A floor is looked for in this range; a kernel that does nothing takes less on any recent GPU.
const SUSPECT_FLOOR_NS: std::ops::RangeInclusive<i64> = 1_000..=20_000;
/// So many different kernels rarely take the same time because of what they compute.
const KERNELS_AT_FLOOR: usize = 3;

#[derive(Default, Serialize)]
pub struct Health {
    /// Records beyond the first with one id in one process.
    pub duplicate_ids: u64,
    /// Runs of ids that are absent between a process's first and last.
    pub id_gaps: u64,
    pub missing_ids: u64,
    /// Dispatches that start before their predecessor on the queue has ended.
    pub overlaps: u64,
    pub longest_overlap_ns: u64,
    /// Dispatches that start exactly when their predecessor ends.
    pub ties: u64,
    pub non_positive_durations: u64,
    /// Dispatches for which the run took no times.
    pub untimed: u64,
    pub floor: Option<Floor>,
}

/// A least duration that many dispatches of different kernels share.
#[derive(Serialize)]
pub struct Floor {
    pub duration_ns: i64,
    /// Those that take at most a quarter longer.
    pub dispatches: u64,
    pub kernels: usize,
}

impl Health {
    /// The checks of the ids alone.
    pub fn of_ids(profile: &Profile, dispatches: &[&Dispatch]) -> Self {
        let mut health = Self::default();
        let mut sorted = dispatches.to_vec();
        let process = |dispatch: &Dispatch| profile[dispatch.launch].process;
        sorted.sort_by_key(|dispatch| (process(dispatch), dispatch.id));
        for &[earlier, later] in sorted.array_windows() {
            match later.id.wrapping_sub(earlier.id) {
                _ if process(earlier) != process(later) => {}
                0 => health.duplicate_ids += 1,
                1 => {}
                step => {
                    health.id_gaps += 1;
                    health.missing_ids = health.missing_ids.saturating_add(step - 1);
                }
            }
        }
        health
    }

    /// Adds the checks of the times.
    pub fn with_times(self, profile: &Profile, dispatches: &[&Dispatch]) -> Self {
        let (mut health, mut sorted) = (self, dispatches.to_vec());
        sorted.retain(|dispatch| dispatch.is_timed());
        health.untimed = (dispatches.len() - sorted.len()) as u64;
        let queue = |dispatch: &Dispatch| {
            (
                profile[dispatch.launch].agent,
                profile[dispatch.launch].queue,
            )
        };
        sorted.sort_by_key(|dispatch| (queue(dispatch), dispatch.start, dispatch.end));
        for &[earlier, later] in sorted.array_windows() {
            match earlier.end.checked_sub(later.start) {
                _ if queue(earlier) != queue(later) => {}
                None => {}
                Some(0) => health.ties += 1,
                Some(overlap) => {
                    health.overlaps += 1;
                    health.longest_overlap_ns = health.longest_overlap_ns.max(overlap);
                }
            }
        }

        let timed = sorted.len();
        sorted.retain(|dispatch| dispatch.duration() > 0);
        health.non_positive_durations = (timed - sorted.len()) as u64;
        sorted.sort_by_key(|dispatch| dispatch.duration());
        health.floor = Floor::of(profile, &sorted);
        health
    }
}

impl Floor {
    /// The floor is the 5th percentile, so that a few odd records don't hide it. It counts when a
    /// tenth of all dispatches lie just above it, and almost none well below.
    fn of(profile: &Profile, by_duration: &[&Dispatch]) -> Option<Self> {
        let duration_ns = by_duration.get(by_duration.len() / 20)?.duration();
        if !SUSPECT_FLOOR_NS.contains(&duration_ns) {
            return None;
        }
        let up_to =
            |limit: i64| by_duration.partition_point(|dispatch| dispatch.duration() <= limit);
        let (below, near) = (
            up_to(duration_ns * 2 / 3),
            up_to(duration_ns + duration_ns / 4),
        );
        let name = |dispatch: &&Dispatch| &profile[profile[dispatch.launch].kernel].name;
        let kernels = by_duration[below..near]
            .iter()
            .map(name)
            .collect::<FxHashSet<_>>()
            .len();
        let is_floor = below * 100 <= by_duration.len()
            && near * 10 >= by_duration.len()
            && kernels >= KERNELS_AT_FLOOR;
        is_floor.then_some(Self {
            duration_ns,
            dispatches: (near - below) as u64,
            kernels,
        })
    }
}
