//! A graph's structure, checked.

use std::time::{Duration, Instant};

use rbolt_passes::graph::Adjacency;
use rbolt_passes::structurize::{
    DEFAULT_MAX_DEPTH, Hints, Statement, Structure, Violation, check, outline, structurize,
};

/// The checker refused the structurizer's result.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the structured graph failed its check, which is a bug in rbolt: {0}")]
pub struct CheckError(Violation);

#[derive(Clone, Debug)]
pub struct Structured {
    pub structure: Structure,
    /// How deep its constructs nest.
    pub depth: u32,
    /// How long the structurizer took, without the check.
    pub time: Duration,
}

impl Structured {
    pub fn new(graph: &Adjacency) -> Result<Self, CheckError> {
        Self::with(graph, &Hints::default(), DEFAULT_MAX_DEPTH)
    }

    pub fn with(graph: &Adjacency, hints: &Hints, max_depth: u32) -> Result<Self, CheckError> {
        let start = Instant::now();
        let structure = structurize(graph, hints, max_depth);
        let time = start.elapsed();
        let depth = check(graph, &structure).map_err(CheckError)?.depth;
        Ok(Self {
            structure,
            depth,
            time,
        })
    }

    /// The tree of loops and branches, in preorder. Each statement names its parent, and each
    /// reachable block is in exactly one statement.
    pub fn statements(&self) -> Vec<Statement> {
        outline(&self.structure)
    }
}
