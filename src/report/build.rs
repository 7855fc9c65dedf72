//! Makes the report's model from what the pipeline produced.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;

use super::Detail;
use super::provenance::Tally;
use super::{
    Candidate, Change, Extent, FragmentReport, FunctionReport, Growth, HeatMap, LeftAlone,
    ReasonTotal, Report, SCHEMA_VERSION, Summary, advice, source,
};
use crate::counts::select::Selection;
use crate::emit::Emitted;
use crate::ir::FunctionId;
use crate::ir::address_map::{AddressMap, Temperature};
use crate::ir::provenance::CountSource;
use crate::lift::Input;
use crate::order::Layout;
use crate::order::SplitStrategy;

pub struct Outcome<'o, 'a> {
    pub input: &'o Input<'a>,
    pub output: Option<&'o Path>,
    pub split_strategy: SplitStrategy,
    pub shuffle_seed: Option<u64>,
    pub detail: &'o Detail,
    pub selection: &'o Selection<'a>,
    pub layout: &'o Layout,
    /// By graph.
    pub emitted: &'o [Emitted],
    pub map: &'o AddressMap,
    pub output_size: u64,
    pub debug_growth: i64,
    /// The bytes of relative relocations that `--compact` found, and whether it packed them.
    pub packing: Option<(u64, bool)>,
    /// Whether an option has much bearing on the file's size.
    pub shows_size: bool,
    pub workload: Option<&'o super::Workload>,
    /// Whether the rest of its application is optimized too.
    pub is_member: bool,
    pub command_line: Option<&'o str>,
}

impl Report {
    pub(crate) fn new(outcome: &Outcome, warnings: Vec<String>) -> Self {
        let selection = outcome.selection;
        let tallies = outcome.tallies();
        let (elsewhere, workload_share) = outcome.coverage().unzip();
        let nothing_done = (selection.cfgs.is_empty() && !outcome.is_member)
            .then(|| "no function could be moved, so the output runs as the input does".to_owned());
        let mut report = Self {
            schema_version: SCHEMA_VERSION,
            input: outcome.input.path.display().to_string(),
            output: outcome.output.map(|path| path.display().to_string()),
            split_strategy: outcome.split_strategy,
            shuffle_seed: outcome.shuffle_seed,
            profile: outcome.profile(),
            summary: outcome.summary(&tallies),
            workload_share: workload_share.flatten(),
            warnings: (elsewhere.into_iter())
                .chain(selection.warnings.iter().cloned())
                .chain(nothing_done)
                .chain(warnings)
                .collect(),
            page_bytes: outcome.input.program.binary.abi.least_page_size,
            advice: Vec::new(),
            heat_map: HeatMap::default(),
            functions: Vec::new(),
            left_alone: Vec::new(),
            reasons: outcome.reasons(),
            phases: Vec::new(),
            packing: outcome.packing,
            shows_size: outcome.shows_size,
        };
        if !outcome.detail.is_summary_only {
            report.add_functions(outcome, &tallies);
            report.add_heat(outcome);
            report.advice = advice::advise(outcome, &report);
        }
        report
    }

    fn add_functions(&mut self, outcome: &Outcome, tallies: &[Tally]) {
        let (selection, program) = (outcome.selection, outcome.input.program);
        let detail = outcome.detail;
        let requested = detail.requested_functions(outcome);
        let is_requested = |function| requested.binary_search(&function).is_ok();
        if let Some(pattern) = detail
            .pattern
            .as_ref()
            .filter(|_| requested.is_empty() && !outcome.is_member)
        {
            self.warnings.push(pattern.no_match_warning());
        }

        let mut ranking: Vec<_> = (0..selection.cfgs.len()).collect();
        ranking.sort_by_key(|&index| Reverse(selection.weights[index]));
        let has_code = outcome.within_limit(&ranking, tallies);
        self.functions = ranking
            .par_iter()
            .map(|&index| {
                let (function, tally) = (selection.cfgs[index].function, tallies[index]);
                let is_requested = is_requested(function);
                FunctionReport {
                    code: (is_requested || has_code[index]).then(|| outcome.code(index, tally)),
                    is_requested,
                    ..outcome.function(index, tally)
                }
            })
            .collect();
        let functions = self.functions.iter_mut();
        let codes = functions.filter_map(|function| function.code.as_mut());
        source::add_lines(outcome.input, codes.collect());

        let (bytes_run_for, execution) = (outcome.bytes_run_for(), outcome.execution());
        self.left_alone = selection
            .left_alone
            .iter()
            .map(|left| LeftAlone {
                name: outcome.input.names.name(left.function).into_owned(),
                address: program.entry(left.function),
                size: program.size(left.function),
                parts: outcome.parts(left.function),
                profile_share: outcome.share(left.weight as f64),
                execution_share: bytes_run_for(left.weight as f64) / execution,
                reason: left.reason,
                explanation: left.reason.describe(),
                is_requested: is_requested(left.function),
            })
            .collect();
        self.left_alone
            .sort_by(|a, b| b.profile_share.total_cmp(&a.profile_share));
    }
}

impl Outcome<'_, '_> {
    fn share(&self, weight: f64) -> f64 {
        weight / self.selection.fit.total().max(1.0)
    }

    pub(super) fn parts(&self, function: FunctionId) -> Vec<Extent> {
        let extent = |range: std::ops::Range<u64>| Extent {
            address: range.start,
            size: range.end - range.start,
        };
        self.input.program.ranges(function).map(extent).collect()
    }

    /// By graph, whether it is hot enough to come with its code. `ranking` is by the profile.
    fn within_limit(&self, ranking: &[usize], tallies: &[Tally]) -> Vec<bool> {
        let selection = self.selection;
        // The profile has little or nothing of a function whose counts are guessed, however much it runs. Guesses are
        // often too high, so only a notable one may take the room of a function that is known to be hot.
        let heat = |index: usize| {
            let (share, tally) = (self.share(selection.weights[index] as f64), tallies[index]);
            match tally.is_guessed() && tally.execution_share >= advice::NOTABLE_SHARE {
                true => share.max(tally.execution_share),
                false => share,
            }
        };
        let mut hottest = ranking.to_vec();
        hottest.sort_by(|&a, &b| heat(b).total_cmp(&heat(a)));
        let size = |&index: &usize| self.input.program.size(selection.cfgs[index].function);
        hottest.truncate(self.detail.limit.count(hottest.iter().map(size)));
        let mut is_within = vec![false; ranking.len()];
        (hottest.into_iter()).for_each(|index| is_within[index] = true);
        is_within
    }

    /// `code_bytes` are those of the new fragments.
    fn file_growth(&self, code_bytes: u64) -> Growth {
        let binary = self.input.program.binary;
        let relocations = (binary.sections.iter()).filter(|it| it.holds_static_relocations());
        let static_relocations = relocations.map(|it| -(it.data.len() as i64)).sum();
        let growth = self.output_size as i64 - binary.data.len() as i64;
        Growth {
            code: code_bytes as i64,
            static_relocations,
            debug_information: self.debug_growth,
            other: growth - code_bytes as i64 - static_relocations - self.debug_growth,
        }
    }

    fn summary(&self, tallies: &[Tally]) -> Summary {
        let (selection, program) = (self.selection, self.input.program);
        let mut fragments: Vec<_> = (self.map.functions.par_iter())
            .flat_map_iter(|function| &function.fragments)
            .map(|fragment| (fragment.address, fragment.size(), fragment.temperature))
            .collect();
        // Folded functions share theirs.
        fragments.sort_unstable();
        fragments.dedup();
        let [hot_bytes, warm_bytes, cold_bytes] = Temperature::ALL.map(|kind| {
            let of_kind = fragments.iter().filter(|fragment| fragment.2 == kind);
            of_kind.map(|fragment| fragment.1).sum()
        });
        let taken_branches = (tallies.iter().filter(|tally| !tally.is_guessed()))
            .map(|tally| tally.taken_branches)
            .fold(Change::default(), |a, b| Change {
                before: a.before.saturating_add(b.before),
                after: a.after.saturating_add(b.after),
            });
        let [guessed, inferred] = [CountSource::Guessed, CountSource::Inferred].map(|source| {
            let those = tallies.iter().filter(|tally| tally.source == Some(source));
            those.fold((0, 0.0), |(number, share), tally| {
                (number + 1, share + tally.execution_share)
            })
        });
        let seen = (selection.cfgs.iter().map(|cfg| cfg.function))
            .chain(selection.left_alone.iter().map(|left| left.function));
        let all_bytes: u64 = program.functions().map(|it| program.size(it)).sum();
        Summary {
            functions_total: program.function_count(),
            functions_optimized: selection.cfgs.len(),
            functions_left_alone: selection.left_alone.len(),
            functions_unseen: program.function_count() - seen.clone().count(),
            unseen_bytes: all_bytes - seen.map(|it| program.size(it)).sum::<u64>(),
            functions_guessed: guessed.0,
            execution_guessed: guessed.1,
            functions_inferred: inferred.0,
            execution_inferred: inferred.1,
            profile_optimized: self.share(self.optimized_weight()),
            profile_stale: self.share(selection.fit.stale),
            hot_bytes,
            warm_bytes,
            cold_bytes,
            taken_branches,
            cache_lines: Change::default(),
            pages: Change::default(),
            file_bytes: Change {
                before: program.binary.data.len() as u64,
                after: self.output_size,
            },
            file_growth: self.file_growth(hot_bytes + warm_bytes + cold_bytes),
        }
    }

    pub(super) fn optimized_weight(&self) -> f64 {
        let weights = self.selection.weights.iter();
        weights.fold(0.0, |sum, &weight| sum + weight as f64)
    }

    fn reasons(&self) -> Vec<ReasonTotal> {
        let mut totals = BTreeMap::new();
        for left in &self.selection.left_alone {
            let total = totals.entry(left.reason).or_insert(ReasonTotal {
                reason: left.reason,
                functions: 0,
                profile_share: 0.0,
            });
            total.functions += 1;
            total.profile_share += self.share(left.weight as f64);
        }
        let mut totals: Vec<_> = totals.into_values().collect();
        totals.sort_by(|a, b| {
            let by_share = b.profile_share.total_cmp(&a.profile_share);
            by_share.then(b.functions.cmp(&a.functions))
        });
        totals
    }

    fn function(&self, index: usize, tally: Tally) -> FunctionReport {
        let (cfg, layout, mapped) = (
            &self.selection.cfgs[index],
            &self.layout.functions[index],
            &self.map.functions[index],
        );
        let fragments = mapped.fragments.iter().zip(&layout.fragments);
        let candidates = layout.split.iter().flat_map(|split| &split.candidates);
        FunctionReport {
            name: self.input.names.name(cfg.function).into_owned(),
            address: mapped.old_entry,
            size: self.input.program.size(cfg.function),
            parts: self.parts(cfg.function),
            calls: (cfg.entry_count).saturating_add(cfg.provenance.unrecorded_calls),
            calls_source: self.calls_source(cfg),
            count_source: tally.source,
            profile_share: self.share(self.selection.weights[index] as f64),
            execution_share: tally.execution_share,
            taken_branches: tally.taken_branches,
            shares_copy_of: cfg.shares_copy_of.map(|owner| {
                let owner = self.selection.cfgs[owner as usize].function;
                self.input.names.name(owner).into_owned()
            }),
            fragments: fragments
                .map(|(fragment, plan)| FragmentReport {
                    kind: fragment.temperature,
                    address: fragment.address,
                    size: fragment.size(),
                    blocks: plan.blocks.len(),
                })
                .collect(),
            split_index: layout.fragments[0].blocks.len() as u32 - 1,
            split_reason: self.split_reason(index),
            candidates: candidates
                .map(|candidate| Candidate {
                    index: candidate.last_hot,
                    hot_bytes: candidate.hot_size,
                    local_score: candidate.local_score,
                    cover_call_score: candidate.cover_call_score,
                })
                .collect(),
            code: None,
            is_requested: false,
        }
    }
}
