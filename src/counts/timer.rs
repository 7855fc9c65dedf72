//! Turns timer samples into counts, for the whole program at once.
//!
//! A block's samples are its runs times its time, but an instruction may take a hundred times as long as another of
//! its kind. So the counts are fitted in rounds, as in a negative binomial regression: each round takes from the last
//! how many samples an instruction should have, and lets those that have many count for little more than those with a
//! few. A function's samples are also evidence for the blocks that call it, and so are the observations of a block.

use rayon::prelude::*;
use rbolt_passes::flow::infer::{Counts, Evidence, Weight};

use super::infer::FlowGraph;
use super::odds::Calibration;
use super::records::{Profile, Transfer, transfers_from};
use super::sites::{Site, add_indirect_calls, sites};
use crate::base::FUNCTIONS_PER_JOB;
use crate::ir::{BlockId, Cfg, Exit, Piece, Role};
use crate::lift::Program;

/// How many instructions one sample is taken to stand for. Only the ratios between counts matter.
const INSTRUCTIONS_PER_SAMPLE: f64 = 65_536.0;
const ROUNDS: usize = 3;
/// The time of the code around a branch, whose samples tell its way.
const BRANCH_TIME: f64 = 8.0;
/// The time that is reported at a block's start: after a direct branch, and after a call or an indirect jump.
const NEAR_ARRIVAL_TIME: f64 = 0.3;
const FAR_ARRIVAL_TIME: f64 = 1.2;
/// How many samples a measurement can be worth, however many it has.
const MOST_WORTH: f64 = 1.5;
/// The same for a block's observations, which stalls distort much less.
const MOST_WORTH_OF_VISITS: f64 = 10.0;
/// Samples beyond this multiple of what a measurement should have are taken to be a stall.
const STALL_RATIO: f64 = 5.0;
/// The time that a callee without samples is taken to need.
const UNSAMPLED_CALLEE_TIME: f64 = 60.0;
/// What the observation of a call stands for, where its callee's samples can't speak for it.
const OBSERVED_CALL_SAMPLES: f64 = 0.2;
const OBSERVED_CALL_TIME: f64 = 0.6;
/// Each direct call may run this often without a trace, so one that has no count yet can still earn one.
const UNSEEN_RUNS: f64 = 100.0;
/// How often a function that was observed as a callee is taken to be called at least.
const FEWEST_ENTRIES: f64 = 1000.0;

/// An instruction, a callee or an observed branch, which gets samples in proportion to a block's runs.
#[derive(Clone, Copy)]
struct Measurement {
    block: BlockId,
    time: f64,
    samples: f64,
}

/// One sampled function.
struct Model {
    graph: FlowGraph,
    instructions: Vec<Measurement>,
    /// The blocks that observations can show to have run, and how often they did.
    visits: Vec<(BlockId, f64)>,
    sites: Vec<Site>,
    /// By edge.
    observed_branches: Vec<f64>,
    counts: Option<Counts>,
}

/// What is known of a function as a callee.
#[derive(Clone, Copy, Default)]
struct Callee {
    samples: f64,
    /// How often any call to it was observed.
    observed_branches: f64,
    /// By its own samples, in the last round.
    entries: f64,
    /// By those of its direct callers.
    calls: f64,
}

/// Blocks that are new since the samples were taken get none.
fn instructions(program: &Program, cfg: &Cfg, profile: &Profile) -> Vec<Measurement> {
    let mut is_far = vec![false; cfg.blocks.len()];
    for block in cfg.target_sets.iter().flatten().chain([&BlockId::ENTRY]) {
        is_far[block.index()] = true;
    }
    let mut measurements: Vec<Measurement> = Vec::new();
    for id in cfg.ids() {
        let (block, first) = (&cfg[id], measurements.len());
        let before = |end: u64| profile.samples.partition_point(|sample| sample.0 < end);
        let mut samples = &profile.samples[before(block.origin.start)..before(block.origin.end)];
        let is_unmatched = || {
            let unmatched_blocks = &profile.unmatched_blocks;
            let next = unmatched_blocks
                .get(unmatched_blocks.partition_point(|&unmatched| unmatched < block.origin.start));
            next.is_some_and(|&unmatched| unmatched < block.origin.end)
        };
        if samples.is_empty() && is_unmatched() {
            continue;
        }
        let code = (program.binary).read(block.start(), block.origin.end - block.start());
        let arrival = if is_far[id.index()] {
            FAR_ARRIVAL_TIME
        } else {
            NEAR_ARRIVAL_TIME
        };
        let total = |samples: &[(u64, u64)]| samples.iter().map(|sample| sample.1 as f64).sum();
        let mut visit = |address, time| {
            let own;
            (own, samples) = samples.split_at(samples.partition_point(|&(at, _)| at <= address));
            measurements.push(Measurement {
                block: id,
                time,
                samples: total(own),
            });
        };
        match code.filter(|code| !code.is_empty()) {
            Some(code) => program
                .arch
                .reported_times(code, block.start(), arrival, &mut visit),
            None => visit(block.start(), arrival),
        }
        // Those of another build need not be at an instruction's start.
        measurements[first].samples += total(samples);
    }
    measurements
}

/// By block. The observation of a call under way is not at its first byte, and says nothing of how often it runs.
fn visits(cfg: &Cfg, observed_branches: &[Transfer]) -> Vec<(BlockId, f64)> {
    let of_block = |id: BlockId| {
        let block = &cfg[id];
        let is_seen = |piece: &&Piece| {
            matches!(
                piece.role,
                Role::Call | Role::IndirectCall | Role::IndirectJump
            )
        };
        let branch = matches!(block.exit, Exit::Branch { .. }).then_some(block.exit_origin);
        let count = |from: u64| {
            transfers_from(observed_branches, from..from + 1)
                .iter()
                .map(|observed_branch| observed_branch.count as f64)
                .sum()
        };
        let places = block
            .pieces
            .iter()
            .filter(is_seen)
            .map(|piece| piece.origin)
            .chain(branch);
        Some((id, places.map(count).reduce(f64::max)?))
    };
    cfg.ids().filter_map(of_block).collect()
}

/// How much time the observations of an average sample cover.
fn reach(models: &[Model]) -> f64 {
    let (mut covered, mut samples) = (0.0, 1.0);
    for model in models {
        for measurement in &model.instructions {
            if let Ok(index) = model
                .visits
                .binary_search_by_key(&measurement.block, |visit| visit.0)
            {
                covered += model.visits[index].1 * measurement.time;
                samples += measurement.samples;
            }
        }
    }
    covered / samples
}

fn weight(samples: f64, time: f64) -> Option<Weight> {
    let period = (INSTRUCTIONS_PER_SAMPLE / time) as u64;
    (time > 0.0).then_some(Weight::Sampled { samples, period })
}

impl Model {
    fn runs(&self, block: BlockId) -> f64 {
        (self.counts.as_ref()).map_or(0.0, |counts| counts.blocks[block.index()] as f64)
    }

    /// The share of its callee's samples that is due to a direct call. The counts weigh as one observation.
    fn share(&self, program: &Program, site: &Site, callee: &Callee) -> f64 {
        let entry = program.entry(site.callee);
        let site_count = f64::from(program.site_count(site.callee).max(1));
        let mut calls = callee.calls + UNSEEN_RUNS * site_count;
        if !program.references(entry..entry + 1).is_empty() {
            calls = calls.max(callee.entries);
        }
        let by_counts = (self.runs(site.block) + UNSEEN_RUNS) / calls;
        (site.observed_branches + by_counts.min(1.0)) / (callee.observed_branches + 1.0)
    }

    /// What a callee says of the block that calls it, and how far that can be trusted.
    fn callee_measurement(
        &self,
        program: &Program,
        site: &Site,
        callee: &Callee,
    ) -> (Measurement, f64) {
        let (samples, time, trust) = if site.is_direct && callee.samples > 0.0 {
            let share = self.share(program, site, callee);
            let time = callee.samples * INSTRUCTIONS_PER_SAMPLE / callee.entries.max(1.0);
            // A small share is mostly the block's own count over again, unless observations bear it out.
            let observed = (callee.observed_branches / callee.samples).min(1.0);
            (callee.samples * share, time, share.max(observed))
        } else if site.observed_branches > 0.0 {
            (OBSERVED_CALL_SAMPLES, OBSERVED_CALL_TIME, 1.0)
        } else {
            (0.0, UNSAMPLED_CALLEE_TIME, 1.0)
        };
        (
            Measurement {
                block: site.block,
                time,
                samples,
            },
            trust,
        )
    }

    /// One round, where `reach` is that of the observed branches. The first has no counts to go by, and so leaves out
    /// the callees.
    fn fit(&mut self, program: &Program, block_count: usize, callees: &[Callee], reach: f64) {
        let own = (self.instructions.iter()).map(|&measurement| (measurement, 1.0, MOST_WORTH));
        let of_callees = (self.sites.iter().filter(|_| self.counts.is_some()))
            .map(|site| self.callee_measurement(program, site, &callees[site.callee.index()]))
            .map(|(measurement, trust)| (measurement, trust, MOST_WORTH));
        let visits = self.visits.iter().map(|&(block, samples)| {
            let time = reach;
            (
                Measurement {
                    block,
                    time,
                    samples,
                },
                1.0,
                MOST_WORTH_OF_VISITS,
            )
        });
        let mut sums = vec![(0.0, 0.0); block_count];
        for (measurement, trust, worth) in own.chain(of_callees).chain(visits) {
            let expected = match self.counts {
                Some(_) => {
                    self.runs(measurement.block) * measurement.time / INSTRUCTIONS_PER_SAMPLE
                }
                None => measurement.samples / 2.0,
            };
            let scale = trust / (1.0 + expected / worth);
            let (samples, time) = &mut sums[measurement.block.index()];
            *samples += scale * measurement.samples.min(STALL_RATIO * (expected + 0.5));
            *time += scale * measurement.time;
        }
        let weights = sums
            .into_iter()
            .map(|(samples, time)| weight(samples, time));
        let evidence = Evidence {
            observed_branches: &self.observed_branches,
            earlier: self.counts.as_ref(),
            ..Evidence::default()
        };
        self.counts = Some(self.graph.infer(weights.collect(), evidence));
    }
}

/// By function, before anything is known of samples.
fn callees(program: &Program, observed_branches: &[Transfer]) -> Vec<Callee> {
    let mut callees = vec![Callee::default(); program.function_count()];
    for observed_branch in observed_branches {
        if let Some(callee) = program.function_entered_at(observed_branch.to) {
            callees[callee.index()].observed_branches += observed_branch.count as f64;
        }
    }
    callees
}

/// Lets the counts so far correct the guesses.
fn calibrate(models: &mut [Model]) -> Calibration {
    let mut calibration = Calibration::default();
    // In order, so that rounding doesn't depend on the threads.
    for model in &*models {
        if let Some(counts) = &model.counts {
            (model.graph).calibrate(
                counts,
                INSTRUCTIONS_PER_SAMPLE / BRANCH_TIME,
                &mut calibration,
            );
        }
    }
    (models.par_iter_mut()).for_each(|model| model.graph.guess(&calibration));
    calibration
}

/// Adds to each graph the counts that would explain the samples in its profile. `observed_branches` are the whole program's.
/// Gives what they showed of the guesses.
pub fn add_samples(
    program: &Program,
    sampled: &mut [(&mut Cfg, &Profile)],
    observed_branches: &[Transfer],
) -> Calibration {
    let mut models: Vec<_> = (sampled.par_iter().with_max_len(FUNCTIONS_PER_JOB))
        .map(|(cfg, profile)| {
            let graph = FlowGraph::new(program, cfg, |_| false);
            Model {
                instructions: instructions(program, cfg, profile),
                visits: visits(cfg, observed_branches),
                sites: sites(program, cfg, observed_branches),
                observed_branches: graph.observed_branches(program, cfg, observed_branches),
                graph,
                counts: None,
            }
        })
        .collect();
    let mut callees = callees(program, observed_branches);
    for (model, (cfg, _)) in models.iter().zip(&*sampled) {
        callees[cfg.function.index()].samples = model
            .instructions
            .iter()
            .map(|measurement| measurement.samples)
            .sum();
    }
    let reach = reach(&models);
    let mut calibration = Calibration::default();
    for round in 1..=ROUNDS {
        if round == ROUNDS {
            calibration = calibrate(&mut models);
        }
        (models
            .par_iter_mut()
            .zip(&*sampled)
            .with_max_len(FUNCTIONS_PER_JOB))
        .for_each(|(model, (cfg, _))| model.fit(program, cfg.blocks.len(), &callees, reach));
        callees.iter_mut().for_each(|callee| callee.calls = 0.0);
        for (model, (cfg, _)) in models.iter().zip(&*sampled) {
            callees[cfg.function.index()].entries = model
                .counts
                .as_ref()
                .map_or(0.0, |counts| counts.edges[0] as f64);
            for site in model.sites.iter().filter(|site| site.is_direct) {
                callees[site.callee.index()].calls += model.runs(site.block);
            }
        }
    }
    (models.par_iter().zip(sampled)).for_each(|(model, (cfg, _))| {
        // Slow callees are observed more often than they are called.
        let calls = |site: &Site| {
            let callee = &callees[site.callee.index()];
            callee.entries.max(FEWEST_ENTRIES) * site.observed_branches / callee.observed_branches
        };
        add_indirect_calls(program, cfg, &model.sites, |block| model.runs(block), calls);
        model
            .counts
            .iter()
            .for_each(|counts| model.graph.add_counts(cfg, counts));
    });
    calibration
}

/// Gives counts to a function that was never sampled, but that sampled code calls `count` times.
pub fn infer_from_calls(
    program: &Program,
    cfg: &mut Cfg,
    count: u64,
    observed_branches: &[Transfer],
    calibration: &Calibration,
) {
    let mut times = vec![0.0; cfg.blocks.len()];
    for measurement in instructions(program, cfg, &Profile::default()) {
        times[measurement.block.index()] += measurement.time;
    }
    let mut graph = FlowGraph::new(program, cfg, |_| false);
    graph.guess(calibration);
    let evidence = Evidence {
        edge_hints: &graph.entered(count),
        observed_branches: &graph.observed_branches(program, cfg, observed_branches),
        ..Evidence::default()
    };
    let counts = graph.infer(
        times.into_iter().map(|time| weight(0.0, time)).collect(),
        evidence,
    );
    let sites = sites(program, cfg, observed_branches);
    let runs = |block: BlockId| counts.blocks[block.index()] as f64;
    add_indirect_calls(program, cfg, &sites, runs, |site| site.observed_branches);
    graph.add_counts(cfg, &counts);
}
