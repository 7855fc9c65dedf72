//! Makes the report's model from what the pipeline produced.

use std::path::Path;

use rayon::prelude::*;

use super::{Candidate, Change, Fragment, Function, LeftAlone, Report, SCHEMA_VERSION, Summary};
use crate::address_map::{AddressMap, Temperature};
use crate::cfg::{Cfg, Exit};
use crate::input::Input;
use crate::layout::{FunctionLayout, Layout};
use crate::options::Options;
use crate::select::Selection;

pub struct Outcome<'o, 'a> {
    pub input: &'o Input<'a>,
    pub output: Option<&'o Path>,
    pub options: &'o Options,
    pub selection: &'o Selection<'a>,
    pub layout: &'o Layout,
    pub map: &'o AddressMap,
    pub output_size: u64,
}

impl Report {
    pub(crate) fn new(outcome: &Outcome, warnings: Vec<String>) -> Self {
        let (selection, program) = (outcome.selection, outcome.input.program);
        let mut functions: Vec<_> = (0..selection.cfgs.len())
            .into_par_iter()
            .map(|index| outcome.function(index))
            .collect();
        functions.sort_by(|a, b| b.profile_share.total_cmp(&a.profile_share));
        let mut left_alone: Vec<_> = selection
            .left_alone
            .iter()
            .map(|left| LeftAlone {
                name: outcome.input.names.name(left.function).into_owned(),
                address: program.entry(left.function),
                size: program.size(left.function),
                profile_share: outcome.share(left.weight as f64),
                reason: left.reason,
                explanation: left.reason.describe(),
            })
            .collect();
        left_alone.sort_by(|a, b| b.profile_share.total_cmp(&a.profile_share));

        let bytes = |kind| functions.iter().map(|function| function.bytes(kind)).sum();
        let total = |count: fn(&Change) -> u64| {
            functions
                .iter()
                .map(|function| count(&function.taken_branches))
                .fold(0, u64::saturating_add)
        };
        let summary = Summary {
            functions_total: program.function_count(),
            functions_optimized: functions.len(),
            functions_left_alone: left_alone.len(),
            profile_optimized: outcome.share(
                selection
                    .weights
                    .iter()
                    .fold(0.0, |sum, &weight| sum + weight as f64),
            ),
            profile_stale: outcome.share(selection.fit.stale),
            hot_bytes: bytes(Temperature::Hot),
            warm_bytes: bytes(Temperature::Warm),
            cold_bytes: bytes(Temperature::Cold),
            taken_branches: Change {
                before: total(|change| change.before),
                after: total(|change| change.after),
            },
            file_bytes: Change {
                before: program.binary.data.len() as u64,
                after: outcome.output_size,
            },
        };
        let nothing_done = functions
            .is_empty()
            .then(|| "no function could be moved, so the output runs as the input does".to_owned());
        Self {
            schema_version: SCHEMA_VERSION,
            input: outcome.input.path.display().to_string(),
            output: outcome.output.map(|path| path.display().to_string()),
            split_strategy: outcome.options.split_strategy,
            shuffle_seed: outcome.options.shuffle,
            summary,
            warnings: selection
                .warnings
                .iter()
                .cloned()
                .chain(nothing_done)
                .chain(warnings)
                .collect(),
            functions,
            left_alone,
            phases: Vec::new(),
        }
    }
}

impl Outcome<'_, '_> {
    fn share(&self, weight: f64) -> f64 {
        weight / self.selection.fit.total().max(1.0)
    }

    fn function(&self, index: usize) -> Function {
        let (cfg, layout, mapped) = (
            &self.selection.cfgs[index],
            &self.layout.functions[index],
            &self.map.functions[index],
        );
        let fragments = mapped.fragments.iter().zip(&layout.fragments);
        let candidates = layout.split.iter().flat_map(|split| &split.candidates);
        Function {
            name: self.input.names.name(cfg.function).into_owned(),
            address: mapped.old_entry,
            size: self.input.program.size(cfg.function),
            calls: cfg.entry_count,
            profile_share: self.share(self.selection.weights[index] as f64),
            taken_branches: Change {
                before: taken_before(cfg),
                after: taken_after(cfg, layout),
            },
            fragments: fragments
                .map(|(fragment, plan)| Fragment {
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
        }
    }
}

fn taken_before(cfg: &Cfg) -> u64 {
    let taken = cfg.blocks.iter().map(|block| match &block.exit {
        Exit::Stop => 0,
        Exit::Indirect { .. } => block.count,
        Exit::Branch { taken, .. } => taken.count,
        Exit::Goto(edge)
            if edge
                .block()
                .is_some_and(|to| cfg[to].origin.start == block.origin.end) =>
        {
            0
        }
        Exit::Goto(edge) => edge.count,
    });
    taken.fold(0, u64::saturating_add)
}

fn taken_after(cfg: &Cfg, layout: &FunctionLayout) -> u64 {
    let neighbours = layout.fragments.iter().flat_map(|plan| {
        plan.blocks
            .iter()
            .enumerate()
            .map(|(position, &id)| (id, plan.blocks.get(position + 1).copied()))
    });
    let taken = neighbours.map(|(id, next)| match &cfg[id].exit {
        Exit::Indirect { .. } => cfg[id].count,
        exit => exit
            .edges()
            .filter(|edge| next.is_none() || edge.block() != next)
            .map(|edge| edge.count)
            .fold(0, u64::saturating_add),
    });
    taken.fold(0, u64::saturating_add)
}
