//! Fits the network to exact counts, by stochastic gradient descent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::clues::{Clue, Clues};
use super::logistic;
use super::network::{BIAS, Network, OUTPUT, OUTPUT_UNIT, ROW_UNIT, WIDTH};
use super::survey::Survey;
use crate::cfg::Exit;
use crate::error::Result;
use crate::input::with_input;
use crate::{profile, select};

/// A clue gets a row if this many programs have it, and this many branches.
const FEWEST_PROGRAMS: usize = 10;
const FEWEST_BRANCHES: usize = 400;
const STEPS: usize = 6_000_000;
const FIRST_RATE: f64 = 0.01;
/// The output's weights take part in every step.
const OUTPUT_RATE: f64 = 0.3;
/// Against learning the programs by heart, each step ignores some clues, and all weights shrink at intervals.
const IGNORED_SHARE: f64 = 0.3;
const SHRINKING: f64 = 3.0;
const SHRINKING_INTERVAL: usize = 2048;
/// A branch weighs by this power of its runs. The hottest stay in the cache, so runs count only up to those of the
/// branch of this rank, and up to this many for each call.
const WEIGHT_POWER: f64 = 0.35;
const HOTTEST_RANK: usize = 1000;
const MOST_ROUNDS: u64 = 4;

struct Example {
    clues: Vec<Clue>,
    share_taken: f64,
    weight: f64,
}

fn examples(binary: &Path, counts: &PathBuf) -> Result<Vec<Example>> {
    with_input(binary, |input| {
        let profiles = std::slice::from_ref(counts);
        let loaded = profile::load(profiles, &[], input)?;
        let (mut examples, mut clues) = (Vec::new(), Clues::default());
        for cfg in &select::executed(input, loaded, profiles, &[])?.cfgs {
            let survey = Survey::new(input.program, cfg);
            for id in cfg
                .ids()
                .filter(|&id| cfg[id].count != 0 && !cfg.keeps_order)
            {
                if let Exit::Branch { taken, .. } = cfg[id].exit {
                    survey.branch(id, &mut clues);
                    examples.push(Example {
                        clues: clues.general.clone(),
                        share_taken: taken.count as f64 / cfg[id].count as f64,
                        weight: cfg[id].count.min(MOST_ROUNDS * cfg.entry_count.max(1)) as f64,
                    });
                }
            }
        }
        weigh(&mut examples);
        Ok(examples)
    })
}

/// Turns one program's runs into weights. A program with more branches weighs more, but less than in proportion.
fn weigh(examples: &mut [Example]) {
    examples.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    let most = (examples.get(HOTTEST_RANK.min(examples.len() / 4))).map_or(0.0, |hot| hot.weight);
    let (mut sum, mut squares) = (0.0, 0.0);
    for Example { weight, .. } in &mut *examples {
        *weight = libm::pow(weight.min(most), WEIGHT_POWER);
        (sum, squares) = (sum + *weight, squares + *weight * *weight);
    }
    let scale = libm::pow(sum * sum / squares, 0.75) / sum;
    (examples.iter_mut()).for_each(|example| example.weight *= scale);
}

/// Ascending, and so after [`BIAS`] and [`OUTPUT`].
fn common_clues(programs: &[Vec<Example>]) -> Vec<Clue> {
    let mut holders: BTreeMap<Clue, Vec<usize>> = BTreeMap::new();
    for (program, examples) in programs.iter().enumerate() {
        for &clue in examples.iter().flat_map(|example| &example.clues) {
            holders.entry(clue).or_default().push(program);
        }
    }
    holders.retain(|_, all| {
        all.len() >= FEWEST_BRANCHES && all.chunk_by(usize::eq).count() >= FEWEST_PROGRAMS
    });
    (([BIAS, OUTPUT].into_iter()).chain(holders.into_keys())).collect()
}

/// The contents of a weights file.
fn fit(programs: &[Vec<Example>], steps: usize) -> Vec<u8> {
    let (known, mut random) = (common_clues(programs), Xoshiro256PlusPlus::seed_from_u64(0));
    let examples = || programs.iter().flatten();
    let row_of = |clue: &Clue| known.binary_search(clue).ok();
    let rows_of =
        |example: &Example| -> Vec<_> { example.clues.iter().filter_map(row_of).collect() };
    let lessons: Vec<_> =
        (examples().map(|example| (rows_of(example), example.share_taken))).collect();

    // Each example comes up in proportion to its weight.
    let total: f64 = examples().map(|example| example.weight).sum();
    let (mut order, mut due) = (Vec::new(), 0.0);
    for (lesson, example) in lessons.iter().zip(examples()) {
        due += example.weight / total * steps as f64;
        order.resize(due as usize, lesson);
    }
    order.shuffle(&mut random);

    let mut draw = |range: f64| [(); WIDTH].map(|()| random.random_range(-range..range));
    let mut rows: Vec<_> = (known.iter())
        .map(|&clue| draw(if clue == OUTPUT { 0.35 } else { 0.02 }))
        .collect();
    let mut used = Vec::new();
    for (step, (own, share_taken)) in order.into_iter().enumerate() {
        let rate = FIRST_RATE * (1.0 - step as f64 / steps as f64);
        used.clear();
        used.push(BIAS as usize);
        used.extend(own.iter().filter(|_| !random.random_bool(IGNORED_SHARE)));
        descend(&mut rows, &used, *share_taken, rate);
        if step % SHRINKING_INTERVAL == 0 {
            (rows.iter_mut().flatten()).for_each(|weight| *weight *= 1.0 - SHRINKING * rate);
        }
    }

    let encode = |(clue, row): (Clue, [f64; WIDTH])| {
        let unit = if clue == OUTPUT {
            OUTPUT_UNIT
        } else {
            ROW_UNIT
        };
        let row = row.map(|weight| ((weight / unit).round() as i8).cast_unsigned());
        clue.to_le_bytes().into_iter().chain(row)
    };
    known.iter().copied().zip(rows).flat_map(encode).collect()
}

/// One step, on the cross-entropy of a branch that has the `used` rows.
fn descend(rows: &mut [[f64; WIDTH]], used: &[usize], share_taken: f64, rate: f64) {
    let mut sums = [0.0; WIDTH];
    for &row in used {
        (sums.iter_mut().zip(rows[row])).for_each(|(sum, weight)| *sum += weight);
    }
    let (sums, output) = (sums.map(|sum| sum.max(0.0)), &mut rows[OUTPUT as usize]);
    let log_odds = sums.iter().zip(&*output).map(|(sum, weight)| sum * weight);
    let error = rate * (logistic(log_odds.sum()) - share_taken);
    let changes: [f64; WIDTH] = std::array::from_fn(|unit| {
        let change = if sums[unit] > 0.0 {
            error * output[unit]
        } else {
            0.0
        };
        output[unit] -= OUTPUT_RATE * error * sums[unit];
        change
    });
    for &row in used {
        (rows[row].iter_mut().zip(changes)).for_each(|(weight, change)| *weight -= change);
    }
}

/// The weighted share of runs that go against a guess.
fn miss_rate(examples: &[Example], is_taken: impl Fn(&Example) -> bool) -> f64 {
    let misses = |example: &Example| (example.share_taken - f64::from(is_taken(example))).abs();
    let total: f64 = examples.iter().map(|example| example.weight).sum();
    (examples
        .iter()
        .map(|example| example.weight * misses(example) / total))
    .sum()
}

/// Takes programs with their exact profiles, and learns from the first `taught` of them. Gives the contents of
/// `weights.bin`, and for each program the share of its branches' runs that go against the guess, and that are taken.
///
/// # Errors
///
/// If a program or its profile can't be read.
pub fn train_odds(programs: &[[PathBuf; 2]], taught: usize) -> Result<(Vec<u8>, Vec<[f64; 2]>)> {
    let programs = programs
        .iter()
        .map(|[binary, counts]| examples(binary, counts));
    let programs = programs.collect::<Result<Vec<_>>>()?;
    let weights = fit(&programs[..taught], STEPS);
    let network = Network::read(&weights);
    let is_taken = |example: &Example| network.log_odds(&example.clues) > 0.0;
    let rates = |own: &Vec<Example>| [miss_rate(own, is_taken), miss_rate(own, |_| false)];
    let rates = programs.iter().map(rates).collect();
    Ok((weights, rates))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_network_learns_what_no_sum_of_clues_can() {
        let example = |number: u32| {
            let [first, second] = [number & 1, number >> 1 & 1];
            Example {
                clues: vec![10 + first, 20 + second],
                share_taken: f64::from(first ^ second),
                weight: 1.0,
            }
        };
        let programs: Vec<Vec<_>> = (0..FEWEST_PROGRAMS)
            .map(|_| (0..100).map(example).collect())
            .collect();
        let network = Network::read(&fit(&programs, 200_000));
        let is_taken = |example: &Example| network.log_odds(&example.clues) > 0.0;
        assert_eq!(miss_rate(&programs[0], is_taken), 0.0);
    }
}
