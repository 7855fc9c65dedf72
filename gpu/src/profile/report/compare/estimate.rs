//! How a kernel's time per call changed, and how far that figure can be trusted.
//!
//! Three things make a plain comparison of means wrong. One kernel runs on grids of very different
//! sizes, so a call is paired with one of the same grid. A run has phases, such as its warm-up, so it
//! is paired with the one at the same point of the other run. And neighbouring calls are alike, since
//! they share a clock rate and a cache, so a thousand calls are not a thousand measurements: the pairs
//! are summed in a few long batches, and the spread is that between the batches.

use std::collections::BTreeMap;
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

const MOST_BATCHES: usize = 20;
const FEWEST_BATCHES: usize = 3;
/// One in so many batches at each extreme is set aside, so that a single stall hides no change.
const TRIMMED_ONE_IN: usize = 10;

/// The work-items of a grid and of a workgroup.
pub type Shape = [u64; 2];

#[derive(Clone, Copy)]
pub struct Call {
    pub shape: Shape,
    pub start: u64,
    pub duration: f64,
}

/// The logarithm of B's time over A's.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub change: f64,
    standard_error: f64,
    freedom: usize,
}

/// What kernel statistics tell of a kernel's calls.
#[derive(Clone, Copy)]
pub struct Moments {
    pub calls: f64,
    pub mean: f64,
    pub variance: f64,
}

/// The time of a part of A's calls and of the same part of B's, per call.
struct Pair {
    start: u64,
    times: [f64; 2],
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// Cuts `items` into `count` runs of nearly equal length.
fn parts<T>(items: &[T], count: usize) -> impl Iterator<Item = &[T]> {
    (0..count).map(move |part| &items[part * items.len() / count..(part + 1) * items.len() / count])
}

fn pair_up(a: &[Call], b: &[Call]) -> Vec<Pair> {
    let count = a.len().min(b.len());
    let pair = |(a, b): (&[Call], &[Call])| Pair {
        start: a[0].start,
        times: [a, b].map(|calls| mean(calls.iter().map(|call| call.duration))),
    };
    parts(a, count).zip(parts(b, count)).map(pair).collect()
}

impl Estimate {
    /// The calls are in order of time. Also returns whether they were paired by their shapes, which
    /// is given up if most have no partner, as when the workgroup's size was the thing changed.
    pub fn of_calls(a: &[Call], b: &[Call]) -> (Option<Self>, bool) {
        let mut by_shape: BTreeMap<Shape, [Vec<Call>; 2]> = BTreeMap::new();
        for (side, calls) in [a, b].into_iter().enumerate() {
            for call in calls {
                by_shape.entry(call.shape).or_default()[side].push(*call);
            }
        }
        let mut pairs: Vec<_> = by_shape.values().flat_map(|[a, b]| pair_up(a, b)).collect();
        let shared = by_shape
            .values()
            .filter(|sides| sides.iter().all(|it| !it.is_empty()));
        let with_partner: usize = shared.map(|[a, b]| a.len() + b.len()).sum();
        let has_same_shapes = 2 * with_partner >= a.len() + b.len();
        if !has_same_shapes {
            pairs = pair_up(a, b);
        }
        pairs.sort_by_key(|pair| pair.start);
        let change = |batch: &[Pair]| {
            let [a, b] = [0, 1].map(|side| batch.iter().map(|pair| pair.times[side]).sum::<f64>());
            (b / a).ln()
        };
        let changes = parts(&pairs, pairs.len().min(MOST_BATCHES))
            .map(change)
            .collect();
        (Self::of_batches(changes), has_same_shapes)
    }

    /// The trimmed mean, with Tukey and McLaughlin's standard error.
    fn of_batches(mut changes: Vec<f64>) -> Option<Self> {
        let count = changes.len();
        if count < FEWEST_BATCHES {
            return None;
        }
        changes.sort_by(f64::total_cmp);
        let kept = &changes[count / TRIMMED_ONE_IN..count - count / TRIMMED_ONE_IN];
        let clamped = || {
            changes
                .iter()
                .map(|it| it.clamp(kept[0], kept[kept.len() - 1]))
        };
        let centre = mean(clamped());
        let squares: f64 = clamped().map(|it| (it - centre).powi(2)).sum();
        Some(Self {
            change: mean(kept.iter().copied()),
            standard_error: (squares / (kept.len() * (kept.len() - 1)) as f64).sqrt(),
            freedom: kept.len() - 1,
        })
    }

    /// Without the single calls, all that can be done is to take them as independent.
    pub fn of_moments(a: Moments, b: Moments) -> Option<Self> {
        let relative_error = |it: Moments| (it.variance / it.calls).sqrt() / it.mean;
        let (calls, standard_error) = (
            a.calls.min(b.calls) as usize,
            relative_error(a).hypot(relative_error(b)),
        );
        (calls >= FEWEST_BATCHES && standard_error.is_finite()).then(|| Self {
            change: (b.mean / a.mean).ln(),
            standard_error,
            freedom: calls.min(100) - 1,
        })
    }

    /// The interval that misses the true change with probability `risk`.
    pub fn interval(self, risk: f64) -> [f64; 2] {
        let margin = self.standard_error * student_quantile(risk, self.freedom);
        [self.change - margin, self.change + margin]
    }
}

/// The t that Student's distribution exceeds, to either side, with probability `risk`.
fn student_quantile(risk: f64, freedom: usize) -> f64 {
    // The probability within t = tan(angle) √freedom: Abramowitz and Stegun, 26.7.3 and 26.7.4.
    let within = |angle: f64| {
        let (sine, cosine) = angle.sin_cos();
        let is_odd = freedom % 2 == 1;
        let (mut sum, mut term) = (0.0, if is_odd { cosine } else { 1.0 });
        for power in (usize::from(is_odd)..freedom - 1).step_by(2) {
            sum += term;
            term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
        }
        if is_odd {
            FRAC_2_PI * (angle + sine * sum)
        } else {
            sine * sum
        }
    };
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..50 {
        let middle = f64::midpoint(low, high);
        *(if within(middle) < 1.0 - risk {
            &mut low
        } else {
            &mut high
        }) = middle;
    }
    high.tan() * (freedom as f64).sqrt()
}

#[cfg(test)]
mod tests {
    #[test]
    fn student_quantiles_are_those_of_the_tables() {
        for (risk, freedom, t) in [
            (0.05, 2, 4.303),
            (0.05, 3, 3.182),
            (0.001, 2, 31.599),
            (0.001, 15, 4.073),
            (0.01, 60, 2.660),
        ] {
            assert!(
                (super::student_quantile(risk, freedom) - t).abs() < 1e-3,
                "{risk} {freedom}"
            );
        }
    }
}
