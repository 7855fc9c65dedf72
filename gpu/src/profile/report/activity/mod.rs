//! How much of the time each GPU ran kernels, copied memory or stood idle.
//!
//! A moment counts once, however many queues were busy in it. Each process is taken by itself, since
//! not every format says whether two ran on the same machine.

mod page;
mod spans;

use std::collections::BTreeMap;
use std::ops::Range;

use rbolt_profile::rocm::{AgentId, AgentKind, ProcessId, Profile};
use serde::Serialize;

use crate::profile::selection::Selection;
use spans::Spans;

#[derive(Default, Serialize)]
pub struct Activity {
    /// Without them, the time that copies took looks idle.
    has_copies: bool,
    gpus: Vec<GpuActivity>,
    /// The longest first.
    markers: Vec<MarkerActivity>,
}

/// A stretch of time, in three parts that add up to it.
#[derive(Clone, Copy, Default, Serialize)]
struct Split {
    kernels_ns: u128,
    /// While no kernel ran.
    copies_ns: u128,
    idle_ns: u128,
}

#[derive(Serialize)]
struct GpuActivity {
    pid: u64,
    agent: u64,
    #[serde(flatten)]
    split: Split,
    /// Copying while a kernel ran, which counts as the kernel's time.
    hidden_copies_ns: u64,
}

#[derive(Default, Serialize)]
struct MarkerActivity {
    name: String,
    ranges: u64,
    /// While one of the ranges was open, summed over processes.
    total_ns: u128,
    /// Of that time, summed over each process's GPUs too.
    #[serde(flatten)]
    split: Split,
}

/// What one process did.
#[derive(Default)]
struct Timeline<'a> {
    /// Its kernels, then its copies.
    gpus: BTreeMap<AgentId, [Vec<Range<u64>>; 2]>,
    markers: BTreeMap<&'a str, Vec<Range<u64>>>,
}

/// The processes whose dispatch times count.
fn timelines(profile: &Profile) -> BTreeMap<ProcessId, Timeline<'_>> {
    let mut timelines: BTreeMap<_, Timeline> = BTreeMap::new();
    for dispatch in profile
        .timing_dispatches()
        .into_iter()
        .filter(|it| it.is_timed())
    {
        let launch = &profile[dispatch.launch];
        let gpus = &mut timelines.entry(launch.process).or_default().gpus;
        gpus.entry(launch.agent).or_default()[0].push(dispatch.start..dispatch.end);
    }
    for copy in &profile.copies {
        let agents = [copy.source, copy.destination].into_iter().flatten();
        for agent in agents.filter(|&id| profile[id].kind == AgentKind::Gpu) {
            if let Some(timeline) = timelines.get_mut(&copy.process) {
                timeline.gpus.entry(agent).or_default()[1].push(copy.start..copy.end);
            }
        }
    }
    for marker in &profile.markers {
        if let Some(timeline) = timelines.get_mut(&marker.process) {
            (timeline.markers.entry(&marker.name).or_default()).push(marker.start..marker.end);
        }
    }
    timelines
}

impl Timeline<'_> {
    /// From the first record's start to the last one's end.
    fn extent(&self) -> Range<u64> {
        let all = || {
            self.gpus
                .values()
                .flatten()
                .chain(self.markers.values())
                .flatten()
        };
        let start = all().map(|range| range.start).min().unwrap_or(0);
        start..all().map(|range| range.end).max().unwrap_or(0)
    }
}

impl Split {
    /// `busy` holds both kernels and copies.
    fn add(&mut self, time: &Spans, kernels: &Spans, busy: &Spans) {
        let (kernels, busy) = (kernels.shared_with(time), busy.shared_with(time));
        self.kernels_ns += u128::from(kernels);
        self.copies_ns += u128::from(busy - kernels);
        self.idle_ns += u128::from(time.length() - busy);
    }
}

impl Activity {
    pub fn of(profile: &Profile, selection: Selection) -> Self {
        let window = selection.window(profile);
        let clip = |it: &Range<u64>| it.start.max(window.start)..it.end.min(window.end);
        let mut activity = Self::default();
        let mut by_name: BTreeMap<&str, MarkerActivity> = BTreeMap::new();
        for (process, mut timeline) in timelines(profile) {
            let whole = Spans::from_iter([clip(&timeline.extent())]);
            activity.has_copies |= timeline.gpus.values().any(|[_, copies]| !copies.is_empty());
            timeline
                .gpus
                .retain(|&agent, _| selection.takes(&profile[agent]));
            if whole.length() == 0 || timeline.gpus.is_empty() {
                continue;
            }
            let mut markers = Vec::new();
            for (&name, ranges) in &timeline.markers {
                let count = ranges.iter().filter(|it| !clip(it).is_empty()).count() as u64;
                if count > 0 {
                    let open: Spans = ranges.iter().map(clip).collect();
                    let marker = by_name.entry(name).or_default();
                    marker.ranges += count;
                    marker.total_ns += u128::from(open.length());
                    markers.push((name, open));
                }
            }
            for (&agent, [kernels, copies]) in &timeline.gpus {
                let busy: Spans = kernels.iter().chain(copies).map(clip).collect();
                let [kernels, copies] =
                    [kernels, copies].map(|it| Spans::from_iter(it.iter().map(clip)));
                let mut split = Split::default();
                split.add(&whole, &kernels, &busy);
                activity.gpus.push(GpuActivity {
                    pid: profile[process].pid,
                    agent: profile[agent].logical_index,
                    split,
                    hidden_copies_ns: kernels.shared_with(&copies),
                });
                for (name, open) in &markers {
                    by_name
                        .entry(name)
                        .or_default()
                        .split
                        .add(open, &kernels, &busy);
                }
            }
        }
        activity.gpus.sort_by_key(|gpu| (gpu.pid, gpu.agent));
        let named = |(name, marker): (&str, _)| MarkerActivity {
            name: name.to_owned(),
            ..marker
        };
        activity.markers = by_name.into_iter().map(named).collect();
        (activity.markers).sort_by_key(|marker| std::cmp::Reverse(marker.total_ns));
        activity
    }
}
