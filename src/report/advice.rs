//! What held the run back, and what to do about it.

use super::coverage::ENOUGH_SAMPLES;
use super::heat::CACHE_LINE;
use super::wording::bytes;
use super::{Advice, Culprit, Outcome, Report};
use crate::counts::FEW_SAMPLES;
use crate::lift::Reason;
use rbolt_common::page::number::{count, counted, percent};

/// A smaller share of the profile, of execution or of all calls is not worth acting on.
pub(super) const NOTABLE_SHARE: f64 = 0.01;
const NOTABLE_MODULE_SHARE: f64 = 0.1;
/// The first-level instruction cache of most processors.
const INSTRUCTION_CACHE: u64 = 32 * 1024;
/// How many functions a piece of advice names.
const MOST_CULPRITS: usize = 5;

pub(super) fn advise(outcome: &Outcome, report: &Report) -> Vec<Advice> {
    if report.shuffle_seed.is_some() {
        return Vec::new();
    }
    [
        guessed_counts(outcome, report),
        few_samples(outcome),
        stale_profile(outcome, report),
    ]
    .into_iter()
    .flatten()
    .chain(other_modules(outcome))
    .chain(left_alone(report))
    .chain(relocations(outcome))
    .chain(small_footprint(report))
    .collect()
}

fn guessed_counts(outcome: &Outcome, report: &Report) -> Option<Advice> {
    let share = report.notable_guesses()?;
    let mut guessed: Vec<_> = (report.functions.iter())
        .filter(|function| function.is_guessed())
        .collect();
    guessed.sort_by(|a, b| b.execution_share.total_cmp(&a.execution_share));
    let selection = outcome.selection;
    let (cause, remedy) = if !report.counts_have_unit() {
        (
            "No sample shows how control flows there",
            "Record for longer, or count exactly with --train.",
        )
    } else if selection.fit.is_from_other_build {
        (
            "The profile has no record that fits any branch there",
            "Record a new profile from this build.",
        )
    } else {
        (
            "The profile has no record of any branch there, as llvm-bolt's has none for a function that it can't \
             instrument, such as an interpreter's loop",
            "Count with rbolt itself, by --train or its instrument command.",
        )
    };
    Some(Advice {
        kind: "guessed_counts",
        title: format!(
            "About {} of execution is in {} laid out from guesses",
            percent(share),
            counted(guessed.len() as u64, "function", "functions")
        ),
        text: format!(
            "{cause}. So the counts, and that share, come from the shape of the code, and may be far off. {remedy}"
        ),
        functions: (guessed.iter().take(MOST_CULPRITS))
            .map(|function| Culprit {
                name: function.name.clone(),
                address: function.address,
                share: function.execution_share,
            })
            .collect(),
    })
}

impl Report {
    /// The share of execution whose counts are guessed, if that is worth telling.
    pub(super) fn notable_guesses(&self) -> Option<f64> {
        Some(self.summary.execution_guessed).filter(|&share| share >= NOTABLE_SHARE)
    }
}

fn few_samples(outcome: &Outcome) -> Option<Advice> {
    let samples = outcome.selection.sample_count;
    (1..FEW_SAMPLES).contains(&samples).then(|| Advice {
        kind: "few_samples",
        functions: Vec::new(),
        title: format!(
            "The profile has only {}",
            counted(samples, "sample", "samples")
        ),
        text: format!(
            "With fewer than {}, much of what runs is never seen, and is laid out by guesses. \
             Record for longer, or count exactly with --train.",
            count(FEW_SAMPLES)
        ),
    })
}

fn stale_profile(outcome: &Outcome, report: &Report) -> Option<Advice> {
    let (stale, fit) = (report.summary.profile_stale, outcome.selection.fit);
    let cause = match fit.is_from_other_build {
        true => "It is from another build, and was matched by names and hashes.",
        false => "That part doesn't fit this program's code, and was left out.",
    };
    (stale >= NOTABLE_SHARE).then(|| Advice {
        kind: "stale_profile",
        functions: Vec::new(),
        title: format!("{} of the profile is stale", percent(stale)),
        text: format!("{cause} Record a new profile from this build."),
    })
}

fn other_modules(outcome: &Outcome) -> impl Iterator<Item = Advice> {
    let selection = outcome.selection;
    let own = selection.own_samples.unwrap_or(selection.sample_count);
    let total = (selection.elsewhere.iter()).fold(own as f64, |sum, &(_, more)| sum + more as f64);
    selection
        .elsewhere
        .iter()
        .filter_map(move |(path, samples)| {
            let share = *samples as f64 / total;
            let name = path.file_name().unwrap_or(path.as_os_str()).display();
            // The kernel, the vDSO and generated code have names such as `[vdso]` and `//anon`.
            let text = match path.is_absolute()
                && !path.as_os_str().as_encoded_bytes().starts_with(b"//")
            {
                true => format!(
                    "This run can't speed up that part. Optimize {} too, by --with-libraries or by giving a folder that holds both.",
                    path.display()
                ),
                false => "That code is in no file that rbolt could optimize.".to_owned(),
            };
            (share >= NOTABLE_MODULE_SHARE && total >= ENOUGH_SAMPLES as f64).then(|| Advice {
                kind: "other_module",
 functions: Vec::new(),
                title: format!("{} of the samples fell in {name}", percent(share)),
                text,
            })
        })
}

fn left_alone(report: &Report) -> impl Iterator<Item = Advice> {
    let notable = (report.reasons.iter())
        .filter(|total| total.profile_share >= NOTABLE_SHARE && total.reason != Reason::SeldomRun);
    notable.map(|total| Advice {
        kind: "left_alone",
        title: format!(
            "{} of the profile is in {} left alone",
            percent(total.profile_share),
            counted(total.functions as u64, "function", "functions")
        ),
        text: format!(
            "That code runs where it did, and gains nothing. The reason: {}.",
            total.reason.describe()
        ),
        functions: (report.left_alone.iter())
            .filter(|left| left.reason == total.reason)
            .take(MOST_CULPRITS)
            .map(|left| Culprit {
                name: left.name.clone(),
                address: left.address,
                share: left.profile_share,
            })
            .collect(),
    })
}

fn relocations(outcome: &Outcome) -> Option<Advice> {
    let (program, selection) = (outcome.input.program, outcome.selection);
    if program.has_static_relocations || !program.binary.abi.moves_pointers {
        return None;
    }
    let is_pointed_to = |entry: u64| !program.references(entry..entry + 1).is_empty();
    let (mut calls, mut through_pointers, mut functions) = (0.0, 0.0, 0);
    for cfg in &selection.cfgs {
        calls += cfg.entry_count as f64;
        functions += u64::from(cfg.entry_count > 1 && is_pointed_to(program.entry(cfg.function)));
        through_pointers += (cfg.indirect_calls.iter())
            .filter(|call| outcome.map.function_entered_at(call.callee).is_some())
            .map(|call| call.count as f64)
            .sum::<f64>();
    }
    let share = (through_pointers / calls.max(1.0)).min(1.0);
    let extent = if share >= NOTABLE_SHARE {
        format!(
            "{} of the calls in the profile still go through pointers.",
            percent(share)
        )
    } else if selection.sample_count != 0 && functions != 0 {
        // Samples don't show how a function was reached.
        let functions = counted(functions, "optimized function", "optimized functions");
        format!("The program holds pointers to {functions}.")
    } else {
        return None;
    };
    Some(Advice {
        kind: "emit_relocs",
        functions: Vec::new(),
        title: "Relinking with --emit-relocs would shorten calls through pointers".to_owned(),
        text: format!(
            "{extent} Such a call may land on the old entry, and jump from there to the new code. \
             With -Wl,--emit-relocs, rbolt can move the pointers themselves."
        ),
    })
}

fn small_footprint(report: &Report) -> Option<Advice> {
    let size = report.summary.cache_lines.before * CACHE_LINE;
    (1..=INSTRUCTION_CACHE).contains(&size).then(|| Advice {
        kind: "small_footprint",
        functions: Vec::new(),
        title: "The hot code already fitted in the instruction cache".to_owned(),
        text: format!(
            "99% of execution was in {}, so expect a small gain, from fewer taken branches. \
             If real work runs more of the program than this, profile that work.",
            bytes(size)
        ),
    })
}
