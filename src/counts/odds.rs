//! Guesses which way each conditional branch goes, for where a profile is silent.
//!
//! Most branches of a sampled function get no sample, but the shape of the code says much: loops repeat, and the way
//! to `abort` is not taken. Each such heuristic (Ball and Larus, "Branch Prediction for Free") has a chance of being
//! right, and we add up their log-odds (Wu and Larus, "Static Branch Frequency and Program Profile Analysis", whose
//! chances these mostly are). The samples then correct all guesses at once, through [`Calibration`].

use rbolt_passes::graph::{Adjacency, Dominators, LoopForest};

use crate::arch::Arch;
use crate::ir::{Block, BlockId, Cfg, Edge, Exit, Role, Target};

// The chance that control takes an edge, if only this is known of it.
const REPEATS_LOOP: f64 = 0.88;
const ENTERS_LOOP: f64 = 0.75;
const LEAVES_LOOP: f64 = 0.2;
const LEADS_TO_CALL: f64 = 0.22;
const LEADS_TO_RETURN: f64 = 0.28;
const NEVER_RETURNS: f64 = 0.02;
/// Compilers make the way that they expect fall through.
const BRANCHES_FORWARD: f64 = 0.3;
/// The heuristics overlap, so their sum is too sure.
const TRUST: f64 = 0.85;

/// For the branch that ends `block`.
pub struct Guess {
    pub block: BlockId,
    /// That it is taken.
    pub chance: f64,
}

fn log_odds(chance: f64) -> f64 {
    libm::log(chance / (1.0 - chance))
}

fn logistic(log_odds: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-log_odds))
}

/// Ascending.
pub fn guesses(arch: &dyn Arch, cfg: &Cfg) -> Vec<Guess> {
    let structure = Structure::new(cfg);
    let guess = |block: BlockId| {
        let Exit::Branch {
            condition,
            taken,
            not_taken,
        } = &cfg[block].exit
        else {
            return None;
        };
        let is_forward = (taken.block()).is_none_or(|to| cfg[to].start() > cfg[block].exit_origin);
        let sum = structure.evidence(block, taken) - structure.evidence(block, not_taken)
            + log_odds(arch.chance(*condition))
            + if is_forward {
                log_odds(BRANCHES_FORWARD)
            } else {
                0.0
            };
        Some(Guess {
            block,
            chance: logistic(TRUST * sum),
        })
    };
    cfg.ids().filter_map(guess).collect()
}

/// Its nodes are the blocks, and then one for each set of indirect targets.
struct Structure<'s> {
    cfg: &'s Cfg<'s>,
    dominators: Dominators,
    /// Paths that never return are left out.
    post_dominators: Dominators,
    loops: LoopForest,
    can_return: Vec<bool>,
}

fn leaves_function(block: &Block) -> bool {
    match &block.exit {
        Exit::Stop => true,
        Exit::Indirect { targets, .. } => targets.is_none(),
        exit => exit.edges().any(|edge| matches!(edge.to, Target::Code(_))),
    }
}

impl<'s> Structure<'s> {
    fn new(cfg: &'s Cfg) -> Self {
        let mut graph = Adjacency::default();
        for block in &cfg.blocks {
            match block.exit {
                Exit::Indirect { targets, .. } => {
                    graph.push(targets.map(|set| BlockId(cfg.blocks.len() as u32 + set)))
                }
                ref exit => graph.push(exit.edges().filter_map(Edge::block)),
            };
        }
        for targets in &cfg.target_sets {
            graph.push(targets.iter().copied());
        }
        let node_count = cfg.blocks.len() + cfg.target_sets.len();
        let predecessors = Adjacency::predecessors(&graph);
        let mut can_return = vec![false; node_count];
        let mut open: Vec<_> = cfg.ids().filter(|&id| leaves_function(&cfg[id])).collect();
        while let Some(id) = open.pop() {
            if !std::mem::replace(&mut can_return[id.index()], true) {
                open.extend(&predecessors[id]);
            }
        }
        let mut returning = Adjacency::default();
        for id in (0..node_count).map(BlockId::new) {
            returning.push(
                graph[id]
                    .iter()
                    .copied()
                    .filter(|to| can_return[to.index()]),
            );
        }
        Self {
            cfg,
            dominators: Dominators::new(&graph),
            post_dominators: Dominators::post(&returning),
            loops: LoopForest::new(&graph),
            can_return,
        }
    }

    /// The log-odds in favour of one edge of a branch.
    fn evidence(&self, from: BlockId, edge: &Edge) -> f64 {
        let Some(to) = edge.block() else {
            return log_odds(LEADS_TO_RETURN);
        };
        let is_avoidable = !self.post_dominators.dominates(to, from);
        let is_header = self.loops.headed_by(to).is_some();
        let is_back_edge = is_header && self.dominators.dominates(to, from);
        let leaves_loop =
            (self.loops.innermost(from)).is_some_and(|id| !self.loops.contains(id, to));
        let mut roles = self.cfg[to].pieces.iter().map(|piece| piece.role);
        let calls = roles.any(|role| matches!(role, Role::Call | Role::IndirectCall));
        let heuristics = [
            (is_back_edge, REPEATS_LOOP),
            (is_header && !is_back_edge && is_avoidable, ENTERS_LOOP),
            (leaves_loop, LEAVES_LOOP),
            (calls && is_avoidable, LEADS_TO_CALL),
            (matches!(self.cfg[to].exit, Exit::Stop), LEADS_TO_RETURN),
            (!self.can_return[to.index()], NEVER_RETURNS),
        ];
        let holding = heuristics.into_iter().filter(|&(holds, _)| holds);
        holding.map(|(_, chance)| log_odds(chance)).sum()
    }
}

/// How much more often a program's sampled branches are taken than was guessed. A compiler that had a profile of its
/// own leaves far fewer taken.
#[derive(Default)]
pub struct Calibration {
    weight: f64,
    surprise: f64,
}

impl Calibration {
    /// The weight of evidence at which the correction is trusted by half.
    const HALF_TRUSTED: f64 = 100.0;
    /// What the log-odds must move by, for each unit that the average guess is to move.
    const SLOPE: f64 = 8.0;

    /// `samples` is how many the code around the branch should have got.
    pub fn add(&mut self, guess: &Guess, share_taken: f64, samples: f64) {
        // Squared, as counts from few samples mostly repeat the guess.
        let weight = samples * samples / ((1.0 + samples) * (1.0 + samples));
        self.weight += weight;
        self.surprise += weight * (share_taken - guess.chance);
    }

    /// The chance that a branch is taken.
    pub fn chance(&self, guess: &Guess) -> f64 {
        let shift = Self::SLOPE * self.surprise / (self.weight + Self::HALF_TRUSTED);
        logistic(log_odds(guess.chance) + shift)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::FunctionId;
    use crate::lift::lift_function;
    use crate::lift::with_input;

    #[test]
    fn a_real_program_is_guessed_to_loop_and_not_to_panic() {
        let (mut to_panic, mut to_repeat) = (Vec::new(), Vec::new());
        let look = |input: &crate::lift::Input| {
            let functions = (0..input.program.function_count() as u32).step_by(16);
            for cfg in functions.filter_map(|id| lift_function(input.program, FunctionId(id)).ok())
            {
                let can_return = Structure::new(&cfg).can_return;
                for Guess { block, chance } in guesses(input.program.arch, &cfg) {
                    let Some(to) = cfg[block].exit.edges().next().and_then(Edge::block) else {
                        continue;
                    };
                    to_panic.extend(
                        (can_return[block.index()] && !can_return[to.index()]).then_some(chance),
                    );
                    to_repeat.extend((to == block).then_some(chance));
                }
            }
            Ok(())
        };
        with_input(&std::env::current_exe().unwrap(), look).unwrap();
        let means = [to_panic, to_repeat].map(|all| all.iter().sum::<f64>() / all.len() as f64);
        assert!(means[0] < 0.1 && means[1] > 0.8, "{means:?}");
    }

    #[test]
    fn a_program_that_falls_through_lowers_every_guess() {
        let guess = Guess {
            block: BlockId::ENTRY,
            chance: 0.3,
        };
        let mut calibration = Calibration::default();
        assert!((calibration.chance(&guess) - 0.3).abs() < 1e-9);
        (0..1000).for_each(|_| calibration.add(&guess, 0.1, 9.0));
        assert!((0.05..0.15).contains(&calibration.chance(&guess)));
    }
}
