//! CDSplit straight from its definition: for each candidate, lay the whole program out again and
//! score every edge.

use rbolt_passes::layout::cdsplit::*;

pub const X86: BranchSizes = BranchSizes {
    short_jump: 2,
    long_jump: 5,
    short_branch: 2,
    long_branch: 6,
    short_reach: 127,
};

pub fn edges(exit: &Exit) -> Vec<Edge> {
    match exit {
        Exit::Stop => vec![],
        Exit::Goto(edge) => vec![*edge],
        Exit::Branch(first, second) => vec![*first, *second],
        Exit::Table(edges) => edges.clone(),
    }
}

/// The size of block `index`, if it reaches the blocks for which `is_near` holds by short branches.
fn size(block: &Block, index: u32, is_last_hot: bool, is_near: impl Fn(u32) -> bool) -> i64 {
    let falls = |edge: Edge| edge.to == Some(index + 1);
    let jump = |edge: Edge| match edge.to {
        _ if falls(edge) && !is_last_hot => 0,
        Some(to) if is_near(to) => X86.short_jump,
        _ => X86.long_jump,
    };
    let branch = |edge: Edge| match edge.to {
        Some(to) if is_near(to) => X86.short_branch,
        _ => X86.long_branch,
    };
    i64::from(match block.exit {
        Exit::Stop | Exit::Table(_) => block.size.max(1),
        Exit::Goto(edge) => block.size + jump(edge),
        Exit::Branch(a, b) if falls(a) || (!falls(b) && b.count > a.count) => {
            block.size + branch(b) + jump(a)
        }
        Exit::Branch(a, b) => block.size + branch(a) + jump(b),
    })
}

fn offsets(sizes: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut offsets = vec![0];
    for size in sizes {
        offsets.push(offsets.last().unwrap() + size);
    }
    offsets
}

/// A whole function, and the layout by which its branches were chosen.
struct Whole {
    offsets: Vec<i64>,
    chosen_by: Vec<i64>,
}

fn reaches(offsets: &[i64], from: u32, to: u32) -> bool {
    (offsets[to as usize] - offsets[from as usize + 1]).abs() <= X86.short_reach.into()
}

fn relax(function: &Function) -> Whole {
    let lay_out = |by: &[i64]| {
        let blocks = (0..).zip(&function.blocks);
        offsets(blocks.map(|(from, block)| size(block, from, false, |to| reaches(by, from, to))))
    };
    let mut chosen_by = vec![0; function.blocks.len() + 1];
    for _ in 0..8 {
        chosen_by = lay_out(&chosen_by);
    }
    let offsets = lay_out(&chosen_by);
    Whole { offsets, chosen_by }
}

pub struct Scorer<'a> {
    functions: &'a [Function],
    wholes: Vec<Whole>,
    starts: Vec<i64>,
    parameters: Parameters,
}

impl<'a> Scorer<'a> {
    pub fn new(functions: &'a [Function], parameters: Parameters) -> Self {
        let wholes: Vec<Whole> = functions.iter().map(relax).collect();
        let starts = offsets(wholes.iter().map(|whole| *whole.offsets.last().unwrap()));
        Self {
            functions,
            wholes,
            starts,
            parameters,
        }
    }

    pub fn candidates(&self, index: usize) -> Vec<Candidate> {
        match self.functions[index].blocks.len() as u32 {
            0..3 => Vec::new(),
            count => (0..count)
                .filter_map(|last_hot| self.candidate(index, last_hot))
                .collect(),
        }
    }

    pub fn candidate(&self, index: usize, last_hot: u32) -> Option<Candidate> {
        let (blocks, whole) = (&self.functions[index].blocks, &self.wholes[index]);
        let exits = edges(&blocks[last_hot as usize].exit);
        let most = exits.iter().map(|edge| edge.count).max();
        if (exits.iter()).any(|edge| edge.to == Some(last_hot + 1) && Some(edge.count) == most) {
            return None;
        }
        let offsets = offsets((0..).zip(blocks).map(|(from, block)| {
            size(block, from, from == last_hot, |to| {
                (from <= last_hot) == (to <= last_hot) && reaches(&whole.chosen_by, from, to)
            })
        }));
        let hot_size = offsets[last_hot as usize + 1];
        let saved = whole.offsets[blocks.len()] - hot_size;
        if saved < 0 {
            return None;
        }
        let entry = |other: usize| self.starts[other] - if other > index { saved } else { 0 };
        let start = |block: usize| match block <= last_hot as usize {
            true => entry(index) + offsets[block],
            false => entry(self.functions.len()) + offsets[block] - hot_size,
        };
        let decay = |length: i64, power: f64| ((length.abs() + 1) as f64).powf(-power);
        let call_score = |block: &Block, start: i64, call: &CallSite| {
            let site = start + i64::from(call.offset.min(block.size));
            let length = entry(call.callee as usize) - site;
            self.parameters.call_scale
                * call.count as f64
                * decay(length, self.parameters.call_power)
        };

        let mut local_score = 0.0;
        for (from, block) in blocks.iter().enumerate() {
            let end = start(from) + offsets[from + 1] - offsets[from];
            for edge in edges(&block.exit) {
                let Some(to) = edge.to else { continue };
                let length = start(to as usize) - end;
                local_score += edge.count as f64 * decay(length, self.parameters.jump_power);
            }
            for call in &block.calls {
                local_score += call_score(block, start(from), call);
            }
        }
        let mut cover_call_score = 0.0;
        for (caller, function) in self.functions.iter().enumerate() {
            for (block, offset) in function.blocks.iter().zip(&self.wholes[caller].offsets) {
                for call in &block.calls {
                    let callee = call.callee as usize;
                    if caller.min(callee) < index && index < caller.max(callee) {
                        cover_call_score += call_score(block, entry(caller) + offset, call);
                    }
                }
            }
        }
        Some(Candidate {
            last_hot,
            hot_size: hot_size as u32,
            local_score,
            cover_call_score,
        })
    }
}
