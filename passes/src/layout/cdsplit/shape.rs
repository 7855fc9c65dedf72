//! The sizes of a function's blocks, whole and at each place where it could be split.
//!
//! A split changes only the block before it and the blocks whose short branches cross it. All of
//! those lie within a short branch's reach, so a cut is described by that window alone.

use std::ops::Range;

use smallvec::SmallVec;

use super::{BranchSizes, Edge, Exit, Function};

/// Each round lengthens the branches that the last one pushed out of reach. The sizes are
/// estimates, so a longer cascade is not followed.
const RELAXATION_ROUNDS: usize = 8;

/// A branch instruction that is still in its short form.
#[derive(Clone, Copy)]
struct ShortBranch {
    target: u32,
    /// What the long form adds.
    growth: u32,
}

/// A function before it is split.
pub struct Shape {
    /// Of each block, and then the function's end.
    pub offsets: Vec<i64>,
    short_branches: Vec<SmallVec<[ShortBranch; 2]>>,
}

/// A function split after `last_hot`.
pub struct Cut {
    pub last_hot: usize,
    pub hot_size: i64,
    /// By how much the hot part is smaller than the whole function.
    pub saved: i64,
    /// Includes `last_hot`, and every block that grows. Neither end is before the previous cut's.
    pub window: Range<usize>,
    /// The growth of the window's first n blocks.
    growth: SmallVec<[u32; 12]>,
}

impl Cut {
    /// The growth of all the blocks before `block`.
    pub fn growth_before(&self, block: usize) -> i64 {
        self.growth[block.clamp(self.window.start, self.window.end) - self.window.start].into()
    }
}

fn falls_through(exit: &Exit, next: u32) -> bool {
    !matches!(exit, Exit::Table(_)) && exit.edges().any(|edge| edge.to == Some(next))
}

/// The edges taken by a block's conditional branch and by its jump.
fn instructions(exit: &Exit, next: u32) -> [Option<&Edge>; 2] {
    let is_next = |edge: &Edge| edge.to == Some(next);
    match exit {
        Exit::Stop | Exit::Table(_) => [None, None],
        Exit::Goto(edge) => [None, Some(edge).filter(|edge| !is_next(edge))],
        Exit::Branch(other, edge) | Exit::Branch(edge, other) if is_next(other) => {
            [Some(edge), None]
        }
        Exit::Branch(first, second) if second.count > first.count => [Some(second), Some(first)],
        Exit::Branch(first, second) => [Some(first), Some(second)],
    }
}

fn is_likeliest_successor(exit: &Exit, next: u32) -> bool {
    let to_next = exit.edges().filter(|edge| edge.to == Some(next));
    (to_next.map(|edge| edge.count).max())
        .is_some_and(|count| exit.edges().all(|edge| edge.count <= count))
}

impl Shape {
    pub fn new(function: &Function, sizes: &BranchSizes) -> Self {
        let forms = [
            (sizes.short_branch, sizes.long_branch),
            (sizes.short_jump, sizes.long_jump),
        ];
        let mut shape = Self {
            offsets: Vec::with_capacity(function.blocks.len() + 1),
            short_branches: Vec::with_capacity(function.blocks.len()),
        };
        let mut offset = 0;
        for (next, block) in (1..).zip(&function.blocks) {
            shape.offsets.push(offset);
            // Only a block that falls through can be empty, which keeps the windows small.
            let least = matches!(block.exit, Exit::Stop | Exit::Table(_)).into();
            offset += i64::from(block.size.max(least));
            let mut branches = SmallVec::new();
            for (edge, (short, long)) in instructions(&block.exit, next).into_iter().zip(forms) {
                let Some(edge) = edge else { continue };
                offset += i64::from(if edge.to.is_some() { short } else { long });
                let growth = long.saturating_sub(short);
                let target = edge.to.filter(|_| growth > 0);
                branches.extend(target.map(|target| ShortBranch { target, growth }));
            }
            shape.short_branches.push(branches);
        }
        shape.offsets.push(offset);
        shape.relax(sizes.short_reach.into());
        shape
    }

    fn relax(&mut self, reach: u64) {
        for _ in 0..RELAXATION_ROUNDS {
            let before = self.offsets.clone();
            let mut growth = 0;
            for (end, branches) in (1..).zip(&mut self.short_branches) {
                branches.retain(|branch| {
                    let fits = before[end].abs_diff(before[branch.target as usize]) <= reach;
                    growth += if fits { 0 } else { i64::from(branch.growth) };
                    fits
                });
                self.offsets[end] += growth;
            }
            if growth == 0 {
                break;
            }
        }
    }

    pub fn size(&self) -> i64 {
        self.offsets[self.offsets.len() - 1]
    }

    /// For each last hot block, the blocks from the first to the last whose short branch crosses.
    fn windows(&self) -> Vec<Range<usize>> {
        let count = self.short_branches.len();
        let targets = |block: usize| self.short_branches[block].iter().map(|b| b.target as usize);
        let mut windows = vec![0..0; count];
        let mut first = 0;
        for (last_hot, window) in windows.iter_mut().enumerate() {
            while first < last_hot && targets(first).all(|target| target <= last_hot) {
                first += 1;
            }
            window.start = first;
        }
        let mut last = count - 1;
        for (last_hot, window) in windows.iter_mut().enumerate().rev() {
            while last > last_hot && targets(last).all(|target| target > last_hot) {
                last -= 1;
            }
            window.end = last + 1;
        }
        windows
    }

    /// The candidates in block order. The last one leaves the function whole.
    pub fn cuts(&self, function: &Function, sizes: &BranchSizes) -> Vec<Cut> {
        let mut cuts = Vec::new();
        for (last_hot, window) in self.windows().into_iter().enumerate() {
            let (exit, next) = (&function.blocks[last_hot].exit, last_hot as u32 + 1);
            if is_likeliest_successor(exit, next) {
                continue;
            }
            let mut growth: SmallVec<[u32; 12]> = SmallVec::from_slice(&[0]);
            let mut total = 0;
            for block in window.clone() {
                for branch in &self.short_branches[block] {
                    if (block <= last_hot) != (branch.target < next) {
                        total += branch.growth;
                    }
                }
                if block == last_hot && falls_through(exit, next) {
                    total += sizes.long_jump;
                }
                growth.push(total);
            }
            let hot_growth = growth[last_hot + 1 - window.start];
            let hot_size = self.offsets[last_hot + 1] + i64::from(hot_growth);
            if hot_size <= self.size() {
                cuts.push(Cut {
                    last_hot,
                    hot_size,
                    saved: self.size() - hot_size,
                    window,
                    growth,
                });
            }
        }
        cuts
    }
}
