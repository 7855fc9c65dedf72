//! Chooses the functions to rewrite, and builds their graphs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::iter::Either;
use rayon::prelude::*;

use super::{Calibration, FEW_SAMPLES, Fit, Loaded, Phase, Transfer};
use crate::base::FUNCTIONS_PER_JOB;
use crate::base::error::{Error, Result};
use crate::ir::FunctionId;
use crate::ir::origin::ProfileFacts;
use crate::ir::provenance::{CountSource, Provenance};
use crate::ir::{Block, Cfg, Piece};
use crate::lift::Input;
use crate::lift::{Program, Purpose, Reason, lift_for, lift_function};
use rbolt_common::page::number::counted;

/// How many calls deep the functions that no sample saw are followed.
const UNSEEN_DEPTH: usize = 4;
/// And how often they must seem to be called. It takes some thousand calls of a small function to earn a sample.
const FEWEST_UNSEEN_CALLS: u64 = 30;

#[derive(Default)]
pub struct Selection<'a> {
    /// By function.
    pub cfgs: Vec<Cfg<'a>>,
    /// The functions that were wanted but can't move, by function.
    pub left_alone: Vec<LeftAlone>,
    /// Each graph's share of the profile, in the units of `fit`.
    pub weights: Vec<u64>,
    pub fit: Fit,
    pub facts: ProfileFacts,
    pub phases: Vec<Phase>,
    /// How many timer samples the profile has of this program.
    pub sample_count: u64,
    pub has_branch_samples: bool,
    /// Whether code that has no counts may well run, as the profile is sampled or from another build.
    pub is_partial: bool,
    /// The samples of this program in recordings, and of each other module in them.
    pub own_samples: Option<u64>,
    pub elsewhere: Vec<(PathBuf, u64)>,
    pub warnings: Vec<String>,
    skipped: Vec<FunctionId>,
}

pub struct LeftAlone {
    pub function: FunctionId,
    pub reason: Reason,
    pub weight: u64,
}

impl Selection<'_> {
    /// Gives up the graphs for which there is a `reason`.
    pub fn leave_alone(&mut self, reason: impl Fn(FunctionId) -> Option<Reason>) {
        let weights = std::mem::take(&mut self.weights);
        for (cfg, weight) in std::mem::take(&mut self.cfgs).into_iter().zip(weights) {
            match reason(cfg.function) {
                Some(reason) => self.left_alone.push(LeftAlone {
                    function: cfg.function,
                    reason,
                    weight,
                }),
                None => {
                    self.cfgs.push(cfg);
                    self.weights.push(weight);
                }
            }
        }
        self.left_alone.sort_by_key(|left| left.function);
    }

    /// The functions of which no byte may change.
    pub fn frozen(&self) -> Vec<FunctionId> {
        self.left_alone
            .iter()
            .filter(|left| left.reason != Reason::SeldomRun)
            .map(|left| left.function)
            .chain(self.skipped.iter().copied())
            .collect()
    }
}

/// `skipped` is sorted.
pub fn lift_unless_skipped<'a>(
    purpose: Purpose,
    program: &'a Program<'a>,
    function: FunctionId,
    skipped: &[FunctionId],
) -> Result<Cfg<'a>, Reason> {
    match skipped.binary_search(&function) {
        Ok(_) => {
            log::trace!(
                "{:#x}: left alone: {}",
                program.entry(function),
                Reason::Skipped.describe()
            );
            Err(Reason::Skipped)
        }
        Err(_) => lift_for(purpose, program, function),
    }
}

pub fn everything<'a>(program: &'a Program<'a>, skipped: &[FunctionId]) -> Result<Selection<'a>> {
    let (cfgs, left_alone): (Vec<_>, Vec<_>) = program.functions().partition_map(|function| {
        match lift_unless_skipped(Purpose::Optimizing, program, function, skipped) {
            Ok(cfg) => Either::Left(cfg),
            Err(reason) => Either::Right(LeftAlone {
                function,
                reason,
                weight: 0,
            }),
        }
    });
    if program.function_count() == 0 {
        return Err(no_functions());
    }
    Ok(Selection {
        weights: vec![0; cfgs.len()],
        cfgs,
        left_alone,
        skipped: skipped.to_vec(),
        ..Selection::default()
    })
}

pub fn no_functions() -> Error {
    Error::unsupported(
        "it has neither unwind tables nor symbols that show where its functions are; give it before it is stripped",
    )
}

/// The functions that the profiles saw run, with their counts.
pub fn executed<'a>(
    input: &Input<'a>,
    loaded: Loaded,
    profiles: &[PathBuf],
    skipped: &[FunctionId],
) -> Result<Selection<'a>> {
    let program = input.program;
    let mut profile = loaded.profile;
    let (by_function, facts) = rayon::join(|| profile.by_function(program), || profile.facts());
    // The graphs can use their memory.
    (profile.jumps, profile.calls) = Default::default();
    let mut results: Vec<Result<_, LeftAlone>> = by_function
        .par_iter()
        .with_max_len(FUNCTIONS_PER_JOB)
        .map(|records| {
            let mut cfg =
                lift_unless_skipped(Purpose::Optimizing, program, records.function, skipped)
                    .map_err(|reason| LeftAlone {
                        function: records.function,
                        reason,
                        weight: records.weight(),
                    })?;
            let misfit = super::attach(program, &mut cfg, records);
            log::trace!(
                "{:#x}: profile weight {}, of which {misfit} fits no edge",
                program.entry(cfg.function),
                records.weight()
            );
            Ok((cfg, records.weight() - misfit, misfit))
        })
        .collect();
    let mut sampled: Vec<_> = (results.iter_mut().zip(&by_function))
        .filter(|(_, records)| records.profile.is_sampled())
        .filter_map(|(result, records)| Some((&mut result.as_mut().ok()?.0, &records.profile)))
        .collect();
    let calibration = super::add_samples(program, &mut sampled, &profile.observed_branches);

    let sample_count = facts.samples;
    let mut selection = Selection {
        fit: loaded.fit,
        facts,
        phases: profile.phases,
        sample_count,
        has_branch_samples: loaded.has_branch_samples,
        is_partial: sample_count != 0 || profile.is_carried_over,
        own_samples: loaded.own_samples,
        elsewhere: loaded.elsewhere,
        warnings: loaded.warnings,
        skipped: skipped.to_vec(),
        ..Selection::default()
    };
    for result in results {
        match result {
            Ok((cfg, weight, misfit)) => {
                selection.cfgs.push(cfg);
                selection.weights.push(weight);
                selection.fit.matched += weight as f64;
                selection.fit.stale += misfit as f64;
            }
            Err(left) => {
                selection.fit.matched += left.weight as f64;
                selection.left_alone.push(left);
            }
        }
    }
    selection
        .warnings
        .extend(selection.fit.check(profiles, input.path)?);
    if (1..FEW_SAMPLES).contains(&selection.sample_count) {
        selection.warnings.push(format!(
            "the profile has only {}; record for longer, or count exactly with `rbolt instrument`",
            counted(selection.sample_count, "sample", "samples")
        ));
    }
    if selection.is_partial || selection.cfgs.iter().any(|cfg| cfg.keeps_order) {
        selection.add_unseen_callees(program, &profile.observed_branches, &calibration);
        super::provenance::doubt_callees_of_unrecorded(program, &mut selection.cfgs);
    }
    Ok(selection)
}

impl<'a> Selection<'a> {
    /// No sample is not the same as never run: what running code calls runs too.
    fn add_unseen_callees(
        &mut self,
        program: &'a Program<'a>,
        observed_branches: &[Transfer],
        calibration: &Calibration,
    ) {
        let mut is_known = self.known(program);
        let is_partial = self.is_partial;
        let mut callers = 0..self.cfgs.len();
        for _ in 0..UNSEEN_DEPTH {
            let mut calls: BTreeMap<FunctionId, u64> = BTreeMap::new();
            for (callee, count) in self.cfgs[callers]
                .iter()
                .filter(|cfg| is_partial || cfg.keeps_order)
                .flat_map(|cfg| {
                    let indirect = cfg
                        .indirect_calls
                        .iter()
                        .map(|call| (call.callee, call.count));
                    cfg.blocks
                        .iter()
                        .flat_map(Block::direct_calls)
                        .chain(indirect)
                })
            {
                if let Some(function) = program
                    .function_entered_at(program.past_linkage_table(callee))
                    .filter(|function| count != 0 && !is_known[function.index()])
                {
                    let total = calls.entry(function).or_default();
                    *total = total.saturating_add(count);
                }
            }
            calls.retain(|_, &mut count| self.sample_count == 0 || count >= FEWEST_UNSEEN_CALLS);
            calls
                .keys()
                .for_each(|function| is_known[function.index()] = true);
            let start = self.cfgs.len();
            let calls = Vec::from_iter(calls).into_par_iter();
            self.cfgs
                .par_extend(calls.with_max_len(FUNCTIONS_PER_JOB).filter_map(
                    |(function, count)| {
                        let mut cfg = lift_function(program, function).ok()?;
                        super::infer_from_calls(
                            program,
                            &mut cfg,
                            count,
                            observed_branches,
                            calibration,
                        );
                        cfg.keeps_order = !is_partial;
                        cfg.provenance = Provenance::all(CountSource::Guessed);
                        Some(cfg)
                    },
                ));
            callers = start..self.cfgs.len();
        }
        self.sort();
    }

    /// Adds the direct callees that are `wanted`, though they never ran, and theirs. It is asked with an address, and
    /// whether that is jumped to.
    pub fn add_callees(&mut self, program: &'a Program<'a>, is_wanted: impl Fn(u64, bool) -> bool) {
        let (mut is_known, mut next) = (self.known(program), 0);
        while let Some(cfg) = self.cfgs.get(next) {
            let mut callees = Vec::new();
            for block in &cfg.blocks {
                let call_count = block.pieces.iter().filter_map(Piece::callee).count();
                for (number, (callee, _)) in block.direct_calls().enumerate() {
                    if let Some(function) = program.function_entered_at(callee)
                        && !is_known[function.index()]
                        && is_wanted(callee, number >= call_count)
                    {
                        is_known[function.index()] = true;
                        callees.extend(lift_function(program, function));
                    }
                }
            }
            self.cfgs.append(&mut callees);
            next += 1;
        }
        (self.left_alone)
            .retain(|it| it.reason != Reason::SeldomRun || !is_known[it.function.index()]);
        self.sort();
    }

    /// By function: whether it has a graph, or must get none.
    fn known(&self, program: &Program) -> Vec<bool> {
        let mut is_known = vec![false; program.function_count()];
        self.cfgs
            .iter()
            .map(|cfg| cfg.function)
            .chain(self.frozen())
            .for_each(|function| is_known[function.index()] = true);
        is_known
    }

    /// Puts the graphs that were added in their places.
    fn sort(&mut self) {
        let mut weighted: Vec<_> = self
            .cfgs
            .drain(..)
            .zip(self.weights.drain(..).chain(std::iter::repeat(0)))
            .collect();
        weighted.sort_by_key(|(cfg, _)| cfg.function);
        (self.cfgs, self.weights) = weighted.into_iter().unzip();
    }
}
