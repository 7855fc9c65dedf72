//! What a run did. The terminal's text, the page, the JSON and the graphs all come from this one model.

mod advice;
pub(crate) mod application;
mod blocks;
mod build;
pub(crate) mod coverage;
mod detail;
mod dot;
mod heat;
mod html;
pub(crate) mod info;
mod listing;
mod page_data;
mod provenance;
mod source;
mod split;
mod stopwatch;
mod terminal;
pub(crate) mod wording;

use rbolt_passes::layout::cdsplit;
use serde::Serialize;

pub(crate) use build::Outcome;
pub(crate) use coverage::Workload;
pub(crate) use detail::{Detail, Limit, Pattern};
pub(crate) use stopwatch::Stopwatch;

use crate::ir::address_map::Temperature;
use crate::ir::provenance::CountSource;
use crate::lift::Reason;
use crate::order::SplitStrategy;
use split::SplitReason;

/// Fields are only ever added, so this changes only if one must change its meaning.
const SCHEMA_VERSION: u32 = 1;

/// What [`optimize`](crate::optimize) did. It displays as a short summary.
#[derive(Debug, Serialize)]
pub struct Report {
    schema_version: u32,
    input: String,
    /// `None` in a dry run.
    output: Option<String>,
    split_strategy: SplitStrategy,
    shuffle_seed: Option<u64>,
    /// `None` for a shuffle.
    profile: Option<ProfileReport>,
    summary: Summary,
    warnings: Vec<String>,
    advice: Vec<Advice>,
    heat_map: HeatMap,
    /// Hottest first.
    functions: Vec<FunctionReport>,
    /// Costliest first.
    left_alone: Vec<LeftAlone>,
    /// Costliest first.
    reasons: Vec<ReasonTotal>,
    /// Not in the JSON, which is the same for the same inputs.
    #[serde(skip)]
    phases: Vec<(&'static str, std::time::Duration)>,
    /// The size of the pages that the summary counts.
    #[serde(skip)]
    page_bytes: u64,
    /// The file's share of the workload, if that is small.
    #[serde(skip)]
    workload_share: Option<f64>,
    /// See [`Outcome`].
    #[serde(skip)]
    packing: Option<(u64, bool)>,
    #[serde(skip)]
    shows_size: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
struct ProfileReport {
    kind: ProfileKind,
    from_other_build: bool,
}

/// Profiles of several kinds together are of the last of those.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum ProfileKind {
    Counts,
    BranchSamples,
    TimerSamples,
}

#[derive(Debug, Serialize)]
struct Summary {
    functions_total: usize,
    functions_optimized: usize,
    functions_left_alone: usize,
    /// Neither optimized nor left alone, as the profile doesn't show them to run.
    functions_unseen: usize,
    unseen_bytes: u64,
    /// Of the optimized functions, those with guessed and with inferred counts, and their shares of execution.
    functions_guessed: usize,
    execution_guessed: f64,
    functions_inferred: usize,
    execution_inferred: f64,
    /// Shares of the profile, from 0 to 1.
    profile_optimized: f64,
    profile_stale: f64,
    hot_bytes: u64,
    warm_bytes: u64,
    cold_bytes: u64,
    /// Without the functions whose counts are guessed.
    taken_branches: Change,
    /// How many hold 99% of execution.
    cache_lines: Change,
    pages: Change,
    file_bytes: Change,
    file_growth: Growth,
}

/// The bytes that the file gains, or below zero loses, by cause.
#[derive(Clone, Copy, Debug, Serialize)]
struct Growth {
    code: i64,
    static_relocations: i64,
    debug_information: i64,
    other: i64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
struct Change {
    before: u64,
    after: u64,
}

#[derive(Debug, Serialize)]
struct Advice {
    kind: &'static str,
    title: String,
    text: String,
    /// The costliest of the functions that it is about.
    functions: Vec<Culprit>,
}

#[derive(Debug, Serialize)]
struct Culprit {
    name: String,
    address: u64,
    /// Of the same whole as the share in the advice's title.
    share: f64,
}

#[derive(Debug, Default, Serialize)]
struct HeatMap {
    cell_bytes: u64,
    old_code: Region,
    new_code: Region,
}

/// Cells from `address` on, each with its share of execution.
#[derive(Debug, Default, Serialize)]
struct Region {
    address: u64,
    before: Vec<f32>,
    after: Vec<f32>,
    /// By cell. `None` where nothing ran.
    hottest_before: Vec<Option<Hottest>>,
    hottest_after: Vec<Option<Hottest>>,
}

/// The function with the most execution in a cell.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Hottest {
    /// Its entry in the input.
    function: u64,
    /// Of all execution.
    share: f32,
}

#[derive(Debug, Serialize)]
struct FunctionReport {
    /// As in the symbol table.
    name: String,
    address: u64,
    size: u64,
    /// Its own range in the input, then those of the compiler's cold fragments.
    parts: Vec<Extent>,
    calls: u64,
    /// `None` in a shuffle.
    calls_source: Option<CountSource>,
    /// Of its execution, its taken branches and its scores. `None` if it has no counts: in a shuffle, or if they went
    /// to the function whose copy it shares.
    count_source: Option<CountSource>,
    profile_share: f64,
    execution_share: f64,
    taken_branches: Change,
    /// The identical function whose fragments these are, and which has this one's counts.
    shares_copy_of: Option<String>,
    fragments: Vec<FragmentReport>,
    /// The position, in the new block order, of the last hot block.
    split_index: u32,
    split_reason: SplitReason,
    candidates: Vec<Candidate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Code>,
    /// Whether `--report-function` names it.
    #[serde(skip)]
    is_requested: bool,
}

#[derive(Debug, Serialize)]
struct FragmentReport {
    kind: Temperature,
    address: u64,
    size: u64,
    blocks: usize,
}

#[derive(Debug, Serialize)]
struct Candidate {
    index: u32,
    /// Estimated, before branches have their final sizes, and without padding.
    hot_bytes: u32,
    local_score: f64,
    cover_call_score: f64,
}

#[derive(Debug, Serialize)]
struct Code {
    /// A block's number is its index here.
    blocks: Vec<BlockReport>,
    old_order: Vec<u32>,
    /// Fragment by fragment.
    new_order: Vec<u32>,
    lines: Vec<SourceLine>,
}

#[derive(Debug, Serialize)]
struct BlockReport {
    count: u64,
    count_source: Option<CountSource>,
    /// `None` if a pass added it.
    old: Option<Extent>,
    /// `None`, like `fragment`, if it was not copied.
    new: Option<Extent>,
    fragment: Option<u32>,
    instructions: Vec<Instruction>,
    jumps: Vec<Jump>,
}

#[derive(Clone, Copy, Debug, Serialize)]
struct Extent {
    address: u64,
    size: u64,
}

#[derive(Debug, Serialize)]
struct Instruction {
    /// In the input.
    address: u64,
    text: String,
    /// The function that it calls or refers to.
    #[serde(skip_serializing_if = "Option::is_none")]
    symbol: Option<String>,
    /// Indexes [`Code::lines`].
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

#[derive(Debug, Serialize)]
struct Jump {
    to: Destination,
    count: u64,
    count_source: Option<CountSource>,
    /// The mnemonic that makes it, or `None` where it falls through.
    before: Option<&'static str>,
    after: Option<&'static str>,
    /// Whether `after` is that of a plain jump.
    #[serde(skip)]
    is_unconditional: bool,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Destination {
    Block(u32),
    /// A symbol, or an address in hex.
    Elsewhere(String),
}

#[derive(Debug, Serialize)]
struct SourceLine {
    file: String,
    line: u64,
    text: Option<String>,
}

#[derive(Debug, Serialize)]
struct LeftAlone {
    name: String,
    address: u64,
    size: u64,
    parts: Vec<Extent>,
    profile_share: f64,
    execution_share: f64,
    reason: Reason,
    explanation: &'static str,
    #[serde(skip)]
    is_requested: bool,
}

#[derive(Debug, Serialize)]
struct ReasonTotal {
    reason: Reason,
    functions: usize,
    profile_share: f64,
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

    /// The functions that `--report-function` names, hottest first.
    fn requested(&self) -> impl Iterator<Item = (&FunctionReport, &Code)> {
        self.functions
            .iter()
            .filter(|function| function.is_requested)
            .filter_map(|function| Some((function, function.code.as_ref()?)))
    }

    fn profile_is(&self, kind: ProfileKind) -> bool {
        self.profile.is_some_and(|profile| profile.kind == kind)
    }

    /// Whether a count is so many runs. From samples, only the ratios between counts have a meaning.
    fn counts_have_unit(&self) -> bool {
        self.profile_is(ProfileKind::Counts)
    }

    /// A function's part of the timer samples is its time. Its part of the counts leaves out what was not counted.
    fn ranks_by_execution(&self) -> bool {
        !self.profile_is(ProfileKind::TimerSamples)
    }

    /// The share of the profile that fits the program.
    pub(crate) fn matched(&self) -> f64 {
        1.0 - self.summary.profile_stale
    }

    pub(crate) fn set_phases(&mut self, watch: Stopwatch) {
        self.phases = watch.into_laps();
    }
}

impl FunctionReport {
    fn is_guessed(&self) -> bool {
        self.count_source == Some(CountSource::Guessed)
    }

    fn bytes(&self, kind: Temperature) -> u64 {
        self.fragments
            .iter()
            .filter(|fragment| fragment.kind == kind)
            .map(|fragment| fragment.size)
            .sum()
    }

    fn kind_of(&self, block: &BlockReport) -> Option<Temperature> {
        Some(self.fragments[block.fragment? as usize].kind)
    }
}

impl Candidate {
    /// What it adds to LocalScore, CoverCallScore and their sum, against leaving the function `whole`.
    fn gains(&self, whole: &Self) -> [f64; 3] {
        let noise = cdsplit::TIE * (whole.local_score + whole.cover_call_score);
        let gain = |difference: f64| {
            if difference.abs() <= noise {
                0.0
            } else {
                difference
            }
        };
        let local = gain(self.local_score - whole.local_score);
        let cover = gain(self.cover_call_score - whole.cover_call_score);
        [local, cover, local + cover]
    }
}

impl Extent {
    fn end(self) -> u64 {
        self.address + self.size
    }
}
