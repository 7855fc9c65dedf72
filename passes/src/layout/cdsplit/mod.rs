//! CDSplit: where in each function the executed blocks stop being hot and become warm.
//!
//! Moving a function's last blocks to the end of the hot section lengthens its own jumps to them,
//! and shortens every call that passes over the function. Each function is decided as if all the
//! others stayed whole. `docs/splitting.md` defines the scores.

mod cover;
mod decay;
mod local;
mod shape;
mod term_sum;

use rayon::prelude::*;

use cover::Cover;
use decay::Decay;
use shape::Shape;

/// Smaller functions are left whole.
const FEWEST_BLOCKS: usize = 3;
/// Scores within this share of each other differ by rounding, and the later split wins.
pub const TIE: f64 = 1e-13;

/// The sizes of an instruction set's direct jumps and conditional branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchSizes {
    pub short_jump: u32,
    pub long_jump: u32,
    pub short_branch: u32,
    pub long_branch: u32,
    /// How many bytes the short forms can span.
    pub short_reach: u32,
}

/// A jump scores `count / (length + 1)^jump_power`, and a call
/// `call_scale * count / (length + 1)^call_power`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parameters {
    pub jump_power: f64,
    pub call_power: f64,
    pub call_scale: f64,
}

impl Default for Parameters {
    fn default() -> Self {
        Self {
            jump_power: 0.15,
            call_power: 0.05,
            call_scale: 0.95,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// An index into the function's blocks. `None` is a cold block or another function: the branch
    /// is always long, and is not scored.
    pub to: Option<u32>,
    pub count: u64,
}

/// How a block ends. `Stop` and `Table` add no bytes to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    Stop,
    Goto(Edge),
    Branch(Edge, Edge),
    Table(Vec<Edge>),
}

impl Exit {
    fn edges(&self) -> impl Iterator<Item = &Edge> {
        let (pair, table): ([Option<&Edge>; 2], &[Edge]) = match self {
            Exit::Stop => ([None, None], &[]),
            Exit::Goto(edge) => ([Some(edge), None], &[]),
            Exit::Branch(first, second) => ([Some(first), Some(second)], &[]),
            Exit::Table(edges) => ([None, None], edges),
        };
        pair.into_iter().flatten().chain(table)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSite {
    /// An index into the functions.
    pub callee: u32,
    /// Within the block.
    pub offset: u32,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// Without the branches of its exit.
    pub size: u32,
    pub count: u64,
    pub exit: Exit,
    pub calls: Vec<CallSite>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Function {
    /// The executed blocks, in their new order.
    pub blocks: Vec<Block>,
}

/// A place where a function could be split.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub last_hot: u32,
    pub hot_size: u32,
    pub local_score: f64,
    pub cover_call_score: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Split {
    /// The function's last block, if it gets no warm part.
    pub last_hot: u32,
    /// In block order, ending with the whole function. Empty if it has under three blocks.
    pub candidates: Vec<Candidate>,
}

/// The hot section before any split.
struct Section<'a> {
    functions: &'a [Function],
    shapes: Vec<Shape>,
    /// Of each function, and then the section's end.
    starts: Vec<i64>,
    jump_decay: Decay,
    call_decay: Decay,
    call_scale: f64,
}

impl Section<'_> {
    fn call_weight(&self, call: &CallSite) -> f64 {
        self.call_scale * call.count as f64
    }
}

/// Splits each of `functions`, which are given in their new order.
pub fn split_functions(
    functions: &[Function],
    sizes: &BranchSizes,
    parameters: &Parameters,
) -> Vec<Split> {
    let shapes: Vec<Shape> = (functions.par_iter())
        .map(|function| Shape::new(function, sizes))
        .collect();
    let mut starts = vec![0];
    for shape in &shapes {
        starts.push(starts[starts.len() - 1] + shape.size());
    }
    let section = Section {
        functions,
        shapes,
        starts,
        jump_decay: Decay::new(parameters.jump_power),
        call_decay: Decay::new(parameters.call_power),
        call_scale: parameters.call_scale,
    };
    let covers = cover::find(&section);
    (covers.into_par_iter().enumerate())
        .map(|(index, cover)| split_function(&section, index, &cover, sizes))
        .collect()
}

fn split_function(section: &Section, index: usize, cover: &Cover, sizes: &BranchSizes) -> Split {
    let function = &section.functions[index];
    if function.blocks.len() < FEWEST_BLOCKS {
        return Split {
            last_hot: function.blocks.len().saturating_sub(1) as u32,
            candidates: Vec::new(),
        };
    }
    let cuts = section.shapes[index].cuts(function, sizes);
    let local_scores = local::scores(section, index, &cuts);
    let cover_scores = cover.scores(&cuts, &section.call_decay);
    let candidates: Vec<Candidate> = (cuts.iter().zip(local_scores).zip(cover_scores))
        .map(|((cut, local_score), cover_call_score)| Candidate {
            last_hot: cut.last_hot as u32,
            hot_size: cut.hot_size.try_into().unwrap_or(u32::MAX),
            local_score,
            cover_call_score,
        })
        .collect();
    let score = |candidate: &Candidate| candidate.local_score + candidate.cover_call_score;
    let mut best = &candidates[candidates.len() - 1];
    for candidate in candidates.iter().rev() {
        if score(candidate) > score(best) * (1.0 + TIE) {
            best = candidate;
        }
    }
    Split {
        last_hot: best.last_hot,
        candidates,
    }
}
