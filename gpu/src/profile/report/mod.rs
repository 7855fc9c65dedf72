//! What a GPU profile says: the figures, which are also the JSON, and the page that shows them.

mod activity;
mod code;
pub mod compare;
mod health;
mod kernels;
mod page;
mod samples;
mod spm;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rbolt_profile::rocm::{Dispatch, Profile};
use serde::Serialize;

use super::selection::Selection;

/// Raised only if a field changes its meaning; new fields may appear at any time.
const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    files: Vec<String>,
    /// CSV columns that hold something, and that no figure comes from.
    unread_columns: Vec<String>,
    selection: Selection,
    processes: Vec<ProcessSummary>,
    dispatches: u64,
    /// Those of them that are known only from kernel statistics.
    summarized_dispatches: u64,
    total_ns: i128,
    queues: usize,
    /// Dispatches from counter runs, whose times are left out because there is a kernel trace.
    counter_only_dispatches: u64,
    /// Whether some dispatches are known from a kernel trace, and not only through their counters.
    traced: bool,
    /// Whether the times are from runs that collected counters, for want of others.
    timed_under_counters: bool,
    /// Processes that were read more than once, from different files.
    repeated_processes: u64,
    health: health::Health,
    kernels: Vec<kernels::KernelSummary>,
    activity: activity::Activity,
    spm: Vec<spm::SpmMap>,
    pc_samples: samples::Samples,
    code: Option<code::Code>,
}

#[derive(Serialize)]
struct ProcessSummary {
    pid: u64,
    /// Without its arguments, which may hold secrets.
    program: String,
    /// Those that ran a kernel.
    agents: Vec<AgentSummary>,
}

#[derive(Serialize)]
struct AgentSummary {
    index: u64,
    target: String,
    product: String,
}

impl Report {
    /// `code` lists the files that hold the kernels; an empty list means those that the profile names.
    pub fn of(
        mut profile: Profile,
        selection: Selection,
        code: Option<&[PathBuf]>,
    ) -> Result<Self> {
        ensure!(
            !profile.dispatches.is_empty()
                || !profile.statistics.is_empty()
                || profile.spm_value_count() + profile.pc_sample_count() > 0,
            "the profile has no kernel dispatches, counters or PC samples; rocprofv3 records \
             dispatches with --kernel-trace"
        );
        // These need the whole trace: a kernel that starts before the window may run into it, and
        // the ids that are left out are not missing.
        let activity = activity::Activity::of(&profile, selection);
        let id_checks = health::Health::of_ids(&profile, &profile.timing_dispatches());
        selection.apply(&mut profile)?;
        let profile = &profile;
        let timed = profile.timing_dispatches();
        let summarized =
            (profile.statistics.iter()).fold(0, |sum: u64, it| sum.saturating_add(it.calls));
        let queue = |dispatch: &&Dispatch| {
            (
                profile[dispatch.launch].agent,
                profile[dispatch.launch].queue,
            )
        };
        let pc_samples = samples::Samples::of(profile)?;
        let kernels = kernels::rank(profile, &timed, &pc_samples.by_kernel(profile))?;
        let code = code.map(|files| code::Code::of(profile, &kernels, &pc_samples, files));
        Ok(Self {
            version: JSON_VERSION,
            files: profile
                .files
                .iter()
                .map(|file| file.display().to_string())
                .collect(),
            unread_columns: profile.unread_columns.clone(),
            selection,
            processes: processes(profile),
            dispatches: summarized.saturating_add(timed.len() as u64),
            summarized_dispatches: summarized,
            total_ns: kernels.iter().map(|kernel| kernel.total_ns).sum(),
            queues: timed.iter().map(queue).collect::<BTreeSet<_>>().len(),
            counter_only_dispatches: (profile.dispatches.len() - timed.len()) as u64,
            traced: profile.has_trace() || profile.is_trace_under_counters(),
            timed_under_counters: !profile.has_trace(),
            repeated_processes: repeated_processes(profile),
            health: id_checks.with_times(profile, &timed),
            kernels,
            activity,
            spm: spm::maps(profile)?,
            pc_samples,
            code: code.transpose()?,
        })
    }
}

fn repeated_processes(profile: &Profile) -> u64 {
    let mut seen = BTreeSet::new();
    let started = profile
        .processes
        .iter()
        .filter(|process| process.start > Some(0));
    started
        .filter(|process| !seen.insert((&process.machine.machine_id, process.pid, process.start)))
        .count() as u64
}

fn processes(profile: &Profile) -> Vec<ProcessSummary> {
    let mut processes: Vec<_> = (profile.processes.iter())
        .map(|process| ProcessSummary {
            pid: process.pid,
            program: process
                .command
                .split_whitespace()
                .next()
                .unwrap_or_default()
                .to_owned(),
            agents: Vec::new(),
        })
        .collect();
    let used: BTreeSet<_> = profile.launches.iter().map(|launch| launch.agent).collect();
    for agent in used.into_iter().map(|id| &profile[id]) {
        processes[agent.process.index()].agents.push(AgentSummary {
            index: agent.logical_index,
            target: agent.name.clone(),
            product: agent.product_name.clone(),
        });
    }
    processes
}
