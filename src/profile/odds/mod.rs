//! Guesses which way each conditional branch goes, for where a profile is silent.
//!
//! A small network weighs clues in the code (after Calder and others, "Evidence-Based Static Branch Prediction Using
//! Machine Learning"). Then what the samples show of some branches corrects the guesses for those that resemble them.

mod clues;
mod network;
mod pool;
mod survey;
pub mod train;

use smallvec::SmallVec;

pub use pool::{Pool, Vote};

use crate::cfg::{BlockId, Cfg};
use crate::lift::Program;
use clues::{Clue, Clues};
use network::Network;
use survey::Survey;

/// The network is too sure of programs that it was not trained on.
const TRUST: f64 = 0.85;

/// For the branch that ends `block`.
pub struct Guess {
    pub block: BlockId,
    /// That it is taken.
    pub chance: f64,
    /// What it shares with branches that came from the same source, by a macro, a template or inlining.
    patterns: SmallVec<[Clue; 10]>,
}

fn logistic(log_odds: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-log_odds))
}

/// Ascending.
pub fn guesses(program: &Program, cfg: &Cfg) -> Vec<Guess> {
    let (survey, mut clues) = (Survey::new(program, cfg), Clues::default());
    let guess = |block| {
        survey.branch(block, &mut clues).then(|| Guess {
            block,
            chance: logistic(TRUST * Network::trained().log_odds(&clues.general)),
            patterns: SmallVec::from_slice(&clues.local),
        })
    };
    cfg.ids().filter_map(guess).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cfg::Exit;
    use crate::input::with_input;
    use crate::lift::{FunctionId, lift_function};

    /// It fails if the clues change and the weights don't.
    #[test]
    fn the_weights_fit_the_clues_of_a_real_program() {
        let (mut known, mut to_panic, mut to_repeat) = (Vec::new(), Vec::new(), Vec::new());
        let look = |input: &crate::input::Input| {
            let (program, mut clues) = (input.program, Clues::default());
            let functions = (0..program.function_count() as u32).step_by(16);
            for cfg in functions.filter_map(|id| lift_function(program, FunctionId(id)).ok()) {
                let survey = Survey::new(program, &cfg);
                for Guess { block, chance, .. } in guesses(program, &cfg) {
                    survey.branch(block, &mut clues);
                    let is_known = |clue| f64::from(Network::trained().rows.contains_key(clue));
                    known.extend(clues.general.iter().map(is_known));
                    let returns = |id: BlockId| survey.distances[id.index()].is_some();
                    if let Exit::Branch { taken, .. } = cfg[block].exit {
                        let to = taken.block();
                        to_panic.extend(
                            to.filter(|&to| returns(block) && !returns(to))
                                .map(|_| chance),
                        );
                        to_repeat.extend((to == Some(block)).then_some(chance));
                    }
                }
            }
            Ok(())
        };
        with_input(&std::env::current_exe().unwrap(), look).unwrap();
        let means =
            [known, to_panic, to_repeat].map(|all| all.iter().sum::<f64>() / all.len() as f64);
        assert!(
            means[0] > 0.85 && means[1] < 0.1 && means[2] > 0.5,
            "{means:?}"
        );
    }
}
