//! Shares what the samples show among a program's branches that look alike.
//!
//! An inlined test may have a thousand copies with a fraction of a sample each. Together they tell its way.

use rustc_hash::FxHashMap;

use super::clues::Clue;
use super::{Guess, logistic};

/// The weight of the votes at which a pattern is trusted by half.
const HALF_TRUSTED: f64 = 1.0;
/// And at which it is so common that it joins unrelated branches.
const TOO_COMMON: f64 = 100.0;
/// What the log-odds must move by, for each unit that the average guess is to move.
const OVERALL_SLOPE: f64 = 8.0;

/// What one branch's counts say of its guess.
#[derive(Clone, Copy, Default)]
pub struct Vote {
    weight: f64,
    /// How much more often it was taken than was guessed, times the weight.
    surprise: f64,
}

impl Vote {
    /// `samples` is how many the code around the branch should have got.
    pub fn new(guess: &Guess, share_taken: f64, samples: f64) -> Self {
        let weight = samples / (1.0 + samples);
        Self {
            weight,
            surprise: weight * (share_taken - guess.chance),
        }
    }
}

#[derive(Default)]
pub struct Pool {
    by_pattern: FxHashMap<Clue, Vote>,
    /// Of all branches. A compiler that had a profile leaves far fewer taken than the network expects.
    overall: Vote,
}

impl Pool {
    pub fn add(&mut self, guess: &Guess, vote: Vote) {
        // Weak votes mostly repeat the guess.
        self.overall.weight += vote.weight * vote.weight;
        self.overall.surprise += vote.weight * vote.surprise;
        for &pattern in guess.patterns.iter().filter(|_| vote.weight > 0.0) {
            let sum = self.by_pattern.entry(pattern).or_default();
            sum.weight += vote.weight;
            sum.surprise += vote.surprise;
        }
    }

    /// The chance that a branch is taken. Its `own` vote is left out, as its samples will speak for themselves.
    pub fn chance(&self, guess: &Guess, own: Vote) -> f64 {
        let shift = |sum: &Vote| {
            let weight = sum.weight - own.weight;
            (sum.surprise - own.surprise) / (weight + HALF_TRUSTED) / (1.0 + weight / TOO_COMMON)
        };
        let sums = guess
            .patterns
            .iter()
            .filter_map(|key| self.by_pattern.get(key));
        let log_odds = libm::log(guess.chance / (1.0 - guess.chance));
        let overall = OVERALL_SLOPE * self.overall.surprise / (self.overall.weight + TOO_COMMON);
        logistic(log_odds + overall + sums.map(shift).sum::<f64>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cfg::BlockId;

    #[test]
    fn a_branch_learns_from_its_likes_and_not_from_itself() {
        let guess = |patterns: &[Clue]| Guess {
            block: BlockId::ENTRY,
            chance: 0.4,
            patterns: patterns.into(),
        };
        let (seen, mut pool) = (guess(&[7, 8]), Pool::default());
        let vote = Vote::new(&seen, 1.0, 9.0);
        pool.add(&seen, vote);
        let unseen = |patterns| pool.chance(&guess(patterns), Vote::default());
        let stranger = unseen(&[9, 10]);
        assert!((pool.chance(&seen, vote) - stranger).abs() < 1e-9);
        assert!((0.4..0.42).contains(&stranger));
        assert!(0.45 < unseen(&[7, 9]) && unseen(&[7, 9]) < unseen(&[7, 8]));
    }

    #[test]
    fn a_program_that_falls_through_lowers_every_guess() {
        let guess = |pattern| Guess {
            block: BlockId::ENTRY,
            chance: 0.3,
            patterns: [pattern][..].into(),
        };
        let mut pool = Pool::default();
        for seen in (1..1000).map(guess) {
            pool.add(&seen, Vote::new(&seen, 0.1, 9.0));
        }
        assert!((0.05..0.15).contains(&pool.chance(&guess(0), Vote::default())));
    }
}
