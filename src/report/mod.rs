//! What a run did. The summary, the table of splits and the JSON all come from one model.

mod build;
mod stopwatch;
mod terminal;

use serde::Serialize;

pub(crate) use build::Outcome;
pub(crate) use stopwatch::Stopwatch;

use crate::address_map::Temperature;
use crate::lift::Reason;
use crate::options::SplitStrategy;

/// Fields are only ever added, so this changes only if one must change its meaning.
const SCHEMA_VERSION: u32 = 1;

/// How much the report holds beyond its figures.
#[derive(Clone, Debug, Default)]
pub(crate) struct Detail {}

/// What [`optimize`](crate::optimize) did. It displays as a short summary.
#[derive(Debug, Serialize)]
pub struct Report {
    schema_version: u32,
    input: String,
    /// `None` in a dry run.
    output: Option<String>,
    split_strategy: SplitStrategy,
    shuffle_seed: Option<u64>,
    summary: Summary,
    warnings: Vec<String>,
    /// Hottest first.
    functions: Vec<Function>,
    /// Costliest first.
    left_alone: Vec<LeftAlone>,
    /// Not in the JSON, which is the same for the same inputs.
    #[serde(skip)]
    phases: Vec<(&'static str, std::time::Duration)>,
}

#[derive(Debug, Serialize)]
struct Summary {
    functions_total: usize,
    functions_optimized: usize,
    functions_left_alone: usize,
    /// Shares of the profile, from 0 to 1.
    profile_optimized: f64,
    profile_stale: f64,
    hot_bytes: u64,
    warm_bytes: u64,
    cold_bytes: u64,
    taken_branches: Change,
    file_bytes: Change,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
struct Change {
    before: u64,
    after: u64,
}

#[derive(Debug, Serialize)]
struct Function {
    /// As in the symbol table.
    name: String,
    address: u64,
    size: u64,
    calls: u64,
    profile_share: f64,
    taken_branches: Change,
    fragments: Vec<Fragment>,
    /// The position, in the new block order, of the last hot block.
    split_index: u32,
    candidates: Vec<Candidate>,
}

#[derive(Debug, Serialize)]
struct Fragment {
    kind: Temperature,
    address: u64,
    size: u64,
    blocks: usize,
}

#[derive(Debug, Serialize)]
struct Candidate {
    index: u32,
    hot_bytes: u32,
    local_score: f64,
    cover_call_score: f64,
}

#[derive(Debug, Serialize)]
struct LeftAlone {
    name: String,
    address: u64,
    size: u64,
    profile_share: f64,
    reason: Reason,
    explanation: &'static str,
}

impl Report {
    /// What the user should know, though the run succeeded.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes everything as JSON, in the versioned schema that `docs/report.md` describes.
    ///
    /// # Errors
    ///
    /// If `out` fails.
    pub fn write_json(&self, mut out: impl std::io::Write) -> std::io::Result<()> {
        serde_json::to_writer(&mut out, self)?;
        writeln!(out)
    }

    pub(crate) fn set_phases(&mut self, watch: Stopwatch) {
        self.phases = watch.into_laps();
    }
}

impl Function {
    fn bytes(&self, kind: Temperature) -> u64 {
        self.fragments
            .iter()
            .filter(|fragment| fragment.kind == kind)
            .map(|fragment| fragment.size)
            .sum()
    }
}
