//! How sure each function's counts are, and how much of the execution it has.

use super::{Change, Outcome, ProfileKind, ProfileReport};
use crate::ir::provenance::CountSource;
use crate::ir::{BlockId, Cfg};

/// One function's figures, after those of the functions that share its copy have joined them.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    /// `None` if it has no counts.
    pub source: Option<CountSource>,
    pub taken_branches: Change,
    pub execution_share: f64,
    /// Whether its blocks' counts are its own alone.
    is_alone: bool,
}

impl Tally {
    pub fn is_guessed(&self) -> bool {
        self.source == Some(CountSource::Guessed)
    }
}

/// A profile may lack a caller altogether, and only the records of a function's own branches would show that.
fn surest_entry(cfg: &Cfg) -> CountSource {
    match cfg.provenance.source {
        CountSource::Guessed => CountSource::Inferred,
        _ => CountSource::Counted,
    }
}

impl Outcome<'_, '_> {
    pub(super) fn profile(&self) -> Option<ProfileReport> {
        let selection = self.selection;
        self.shuffle_seed.is_none().then_some(ProfileReport {
            kind: match (selection.sample_count, selection.has_branch_samples) {
                (0, false) => ProfileKind::Counts,
                (0, true) => ProfileKind::BranchSamples,
                _ => ProfileKind::TimerSamples,
            },
            from_other_build: selection.facts.is_carried_over,
        })
    }

    /// What the report may call a count from `source`. A count of sampled branches only stands for the true one.
    pub(super) fn qualified(&self, source: CountSource) -> Option<CountSource> {
        self.shuffle_seed.is_none().then_some(match source {
            CountSource::Counted if self.selection.has_branch_samples => CountSource::Inferred,
            source => source,
        })
    }

    /// The bytes that run in the optimized functions.
    fn bytes_run(&self) -> f64 {
        self.emitted.iter().map(|emitted| emitted.bytes_run).sum()
    }

    /// A function that was left alone has no blocks, so it is taken to run as many bytes for its `weight` as others do.
    pub(super) fn bytes_run_for(&self) -> impl Fn(f64) -> f64 + use<> {
        let scale = self.bytes_run().max(1.0) / self.optimized_weight().max(1.0);
        move |weight| scale * weight
    }

    /// The bytes that run in all functions, and never 0.
    pub(super) fn execution(&self) -> f64 {
        let weights = self.selection.left_alone.iter();
        let left_alone = self.bytes_run_for()(weights.map(|left| left.weight as f64).sum());
        (self.bytes_run() + left_alone).max(f64::MIN_POSITIVE)
    }

    /// By graph.
    pub(super) fn tallies(&self) -> Vec<Tally> {
        let (cfgs, execution) = (&self.selection.cfgs, self.execution());
        let own = cfgs.iter().zip(self.emitted).map(|(cfg, emitted)| Tally {
            source: self.qualified(cfg.provenance.source),
            taken_branches: Change {
                before: cfg.taken_before,
                after: emitted.taken_branches,
            },
            execution_share: emitted.bytes_run / execution,
            is_alone: true,
        });
        let mut tallies: Vec<_> = own.collect();
        for (index, cfg) in cfgs.iter().enumerate() {
            let Some(owner) = cfg.shares_copy_of.map(|owner| owner as usize) else {
                continue;
            };
            let source = tallies[index].source.take();
            let taken = std::mem::take(&mut tallies[index].taken_branches.before);
            let joined = &mut tallies[owner];
            joined.taken_branches.before = joined.taken_branches.before.saturating_add(taken);
            joined.is_alone = false;
            // The sum of a count and a guess is neither. A function that keeps its order makes no use of it.
            if joined.source != source && !cfgs[owner].keeps_order {
                joined.source = Some(CountSource::Inferred);
            }
        }
        tallies
    }

    pub(super) fn calls_source(&self, cfg: &Cfg) -> Option<CountSource> {
        self.qualified(cfg.provenance.calls.max(surest_entry(cfg)))
    }

    pub(super) fn block_source(&self, cfg: &Cfg, tally: Tally, id: BlockId) -> Option<CountSource> {
        match tally.source? {
            _ if tally.is_alone && id == BlockId::ENTRY => {
                self.qualified(cfg.provenance.of_block(id).max(surest_entry(cfg)))
            }
            _ if tally.is_alone => self.qualified(cfg.provenance.of_block(id)),
            source => Some(source),
        }
    }
}
