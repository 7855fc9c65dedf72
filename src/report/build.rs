//! Makes the report's model from what the pipeline produced.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;

use super::Detail;
use super::{
    Candidate, Change, FragmentReport, FunctionReport, HeatMap, LeftAlone, ReasonTotal, Report,
    SCHEMA_VERSION, Summary, advice, source,
};
use crate::counts::select::Selection;
use crate::emit::Emitted;
use crate::ir::address_map::{AddressMap, Temperature};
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
    pub workload: Option<&'o super::Workload>,
    /// Whether the rest of its application is optimized too.
    pub is_member: bool,
    pub command_line: Option<&'o str>,
}

impl Report {
    pub(crate) fn new(outcome: &Outcome, warnings: Vec<String>) -> Self {
        let selection = outcome.selection;
        let (elsewhere, workload_share) = outcome.coverage().unzip();
        let nothing_done = (selection.cfgs.is_empty() && !outcome.is_member)
            .then(|| "no function could be moved, so the output runs as the input does".to_owned());
        let mut report = Self {
            schema_version: SCHEMA_VERSION,
            input: outcome.input.path.display().to_string(),
            output: outcome.output.map(|path| path.display().to_string()),
            split_strategy: outcome.split_strategy,
            shuffle_seed: outcome.shuffle_seed,
            summary: outcome.summary(),
            workload_share: workload_share.flatten(),
            warnings: (elsewhere.into_iter())
                .chain(selection.warnings.iter().cloned())
                .chain(nothing_done)
                .chain(warnings)
                .collect(),
            is_inferred: selection.sample_count != 0,
            advice: Vec::new(),
            heat_map: HeatMap::default(),
            functions: Vec::new(),
            left_alone: Vec::new(),
            reasons: outcome.reasons(),
            phases: Vec::new(),
        };
        if !outcome.detail.is_summary_only {
            report.add_functions(outcome);
            report.add_heat(outcome);
            report.advice = advice::advise(outcome, &report);
        }
        report
    }

    fn add_functions(&mut self, outcome: &Outcome) {
        let (selection, program) = (outcome.selection, outcome.input.program);
        let detail = outcome.detail;
        let requested = detail.requested_functions(outcome);
        let is_requested = |function| requested.binary_search(&function).is_ok();
        if let Some(pattern) = detail
            .pattern
            .as_ref()
            .filter(|_| requested.is_empty() && !outcome.is_member)
        {
            self.warnings.push(format!(
                "no function in the profile matches `{pattern}`; --report lists them"
            ));
        }

        let mut ranking: Vec<_> = (0..selection.cfgs.len()).collect();
        ranking.sort_by_key(|&index| Reverse(selection.weights[index]));
        let sizes = ranking
            .iter()
            .map(|&index| program.size(selection.cfgs[index].function));
        let hottest = detail.limit.count(sizes);
        // A folded function's counts went to the one whose copy it shares, so its taken branches go there too.
        let mut taken_before = vec![0u64; selection.cfgs.len()];
        for (index, cfg) in selection.cfgs.iter().enumerate() {
            let total = &mut taken_before[cfg.shares_copy_of.map_or(index, |owner| owner as usize)];
            *total = total.saturating_add(cfg.taken_before);
        }
        self.functions = ranking
            .par_iter()
            .enumerate()
            .map(|(rank, &index)| {
                let is_requested = is_requested(selection.cfgs[index].function);
                FunctionReport {
                    code: (is_requested || rank < hottest).then(|| outcome.code(index)),
                    is_requested,
                    ..outcome.function(index, taken_before[index])
                }
            })
            .collect();
        let functions = self.functions.iter_mut();
        let codes = functions.filter_map(|function| function.code.as_mut());
        source::add_lines(outcome.input, codes.collect());

        self.left_alone = selection
            .left_alone
            .iter()
            .map(|left| LeftAlone {
                name: outcome.input.names.name(left.function).into_owned(),
                address: program.entry(left.function),
                size: program.size(left.function),
                profile_share: outcome.share(left.weight as f64),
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

    fn summary(&self) -> Summary {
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
        let taken_branches = (0..selection.cfgs.len())
            .into_par_iter()
            .map(|index| self.taken_branches(index))
            .reduce(Change::default, |a, b| Change {
                before: a.before.saturating_add(b.before),
                after: a.after.saturating_add(b.after),
            });
        Summary {
            functions_total: program.function_count(),
            functions_optimized: selection.cfgs.len(),
            functions_left_alone: selection.left_alone.len(),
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

    fn taken_branches(&self, index: usize) -> Change {
        let cfg = &self.selection.cfgs[index];
        Change {
            before: cfg.taken_before,
            after: self.emitted[index].taken_branches,
        }
    }

    fn function(&self, index: usize, taken_before: u64) -> FunctionReport {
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
            calls: cfg.entry_count,
            profile_share: self.share(self.selection.weights[index] as f64),
            taken_branches: Change {
                before: taken_before,
                after: self.emitted[index].taken_branches,
            },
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
