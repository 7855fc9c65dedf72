//! The ratio of paired times, with an interval that assumes no distribution.
//!
//! Timings have long tails, so this is the Hodges-Lehmann estimate of the logarithms of the ratios,
//! with the interval of Wilcoxon's signed-rank test.

/// The chance that the truth is beyond one end of the interval.
const TAIL: f64 = 0.025;
/// The normal distribution's quantile for that.
const TAIL_QUANTILE: f64 = 1.959_964;
/// With fewer, even a program that wins every pair may be lucky.
pub const FEWEST_PAIRS: u32 = 6;
const MOST_PAIRS_COUNTED_EXACTLY: usize = 100;

/// A value with its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Of `numerators[i] / denominators[i]`, for at least [`FEWEST_PAIRS`] pairs.
    pub fn of_ratio(numerators: &[f64], denominators: &[f64]) -> Self {
        let pairs = numerators.iter().zip(denominators);
        let logarithms: Vec<f64> = pairs.map(|(a, b)| libm::log(a / b)).collect();
        let mut averages = Vec::new();
        for (index, first) in logarithms.iter().enumerate() {
            averages.extend(
                logarithms[index..]
                    .iter()
                    .map(|second| (first + second) / 2.0),
            );
        }
        averages.sort_unstable_by(f64::total_cmp);
        let outside = critical_rank_sum(logarithms.len());
        Self {
            value: libm::exp(median(&averages)),
            low: libm::exp(averages[outside]),
            high: libm::exp(averages[averages.len() - 1 - outside]),
        }
    }
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// The largest sum such that a random subset of the ranks from 1 to `pairs` has it, or less, with a
/// chance of at most [`TAIL`].
fn critical_rank_sum(pairs: usize) -> usize {
    let total = pairs * (pairs + 1) / 2;
    if pairs > MOST_PAIRS_COUNTED_EXACTLY {
        let deviation = ((total * (2 * pairs + 1)) as f64 / 12.0).sqrt();
        return (total as f64 / 2.0 - 0.5 - TAIL_QUANTILE * deviation) as usize;
    }
    let mut chances = vec![0.0; total + 1];
    chances[0] = 1.0;
    for rank in 1..=pairs {
        for sum in (0..=total).rev() {
            let with_rank = sum.checked_sub(rank).map_or(0.0, |rest| chances[rest]);
            chances[sum] = (chances[sum] + with_rank) / 2.0;
        }
    }
    let mut so_far = 0.0;
    let within_tail = chances.iter().take_while(|&&chance| {
        so_far += chance;
        so_far <= TAIL
    });
    within_tail.count().saturating_sub(1)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn critical_sums_are_those_of_the_published_table() {
        assert_eq!([6, 10, 20, 30].map(critical_rank_sum), [0, 8, 52, 137]);
        let step = critical_rank_sum(101) - critical_rank_sum(100);
        assert!(step.abs_diff(critical_rank_sum(100) - critical_rank_sum(99)) <= 1);
    }

    #[test]
    fn the_interval_holds_the_truth_19_times_in_20_despite_outliers() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let mut times = |typical: f64| -> Vec<f64> {
            let noise = |chance: f64| 1.0 + 0.02 / chance;
            (0..20).map(|_| typical * noise(random.random())).collect()
        };
        let estimates = (0..2000).map(|_| Estimate::of_ratio(&times(1.1), &times(1.0)));
        let hits = estimates.filter(|e| (e.low..e.high).contains(&1.1)).count();
        assert!((1870..1940).contains(&hits), "{hits}");
    }
}
