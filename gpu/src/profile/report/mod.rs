//! What a GPU profile says: the figures, which are also the JSON, and the page that shows them.

mod code;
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

/// Raised only if a field changes its meaning; new fields may appear at any time.
const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    files: Vec<String>,
    processes: Vec<ProcessSummary>,
    dispatches: u64,
    total_ns: i128,
    queues: usize,
    /// Dispatches from counter runs, whose times are left out because there is a kernel trace.
    counter_only_dispatches: u64,
    /// Whether the times come from a kernel trace, and not from a run that collected counters.
    traced: bool,
    /// Processes that were read more than once, from different files.
    repeated_processes: u64,
    health: health::Health,
    kernels: Vec<kernels::KernelSummary>,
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
    pub fn of(profile: &Profile, code: Option<&[PathBuf]>) -> Result<Self> {
        ensure!(
            !profile.dispatches.is_empty()
                || profile.spm_value_count() + profile.pc_sample_count() > 0,
            "the profile has no kernel dispatches, counters or PC samples; rocprofv3 records \
             dispatches with --kernel-trace"
        );
        // Collecting counters slows kernels down and runs them one at a time.
        let traced = profile.dispatches.iter().any(|dispatch| dispatch.traced);
        let timed: Vec<&Dispatch> = profile
            .dispatches
            .iter()
            .filter(|dispatch| dispatch.traced == traced)
            .collect();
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
            processes: processes(profile),
            dispatches: timed.len() as u64,
            total_ns: kernels.iter().map(|kernel| kernel.total_ns).sum(),
            queues: timed.iter().map(queue).collect::<BTreeSet<_>>().len(),
            counter_only_dispatches: (profile.dispatches.len() - timed.len()) as u64,
            traced,
            repeated_processes: repeated_processes(profile),
            health: health::Health::of(profile, &timed),
            kernels,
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
