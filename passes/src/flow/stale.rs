//! Matches the blocks of a function to those of an older build of it, so that the old counts can
//! be used (after Ayupov, Panchenko and Pupyrev, "Stale Profile Matching").
//!
//! The surest evidence goes first: hashes that only one block has on each side. Each match then
//! spreads along the edges, which tells look-alikes apart. Offsets settle what is still ambiguous,
//! and an edited block is recognized last, as the only one left beside a matched neighbour.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub offset: u32,
    /// Of the instructions with their operands, apart from addresses.
    pub strict_hash: u64,
    /// Of something that survives small edits, such as the set of opcodes.
    pub loose_hash: u64,
    /// Indexes of blocks, in an order that is the same in both builds if the block is.
    pub successors: Vec<u32>,
}

/// What two matched blocks have in common, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Strict,
    Loose,
    /// Only their place in the graph.
    Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    /// An index into the new blocks.
    pub block: u32,
    pub likeness: Likeness,
}

/// For each of the `old` blocks, its counterpart. No new block is used twice. Block 0 is the
/// entry, and the two entries always match. Successors that are out of range are ignored.
pub fn match_blocks(old: &[Block], new: &[Block]) -> Vec<Option<Match>> {
    if old.is_empty() || new.is_empty() {
        return vec![None; old.len()];
    }
    let sides = [Side::new(old), Side::new(new)];
    let mut matcher = Matcher {
        sides: &sides,
        partners: [vec![None; old.len()], vec![None; new.len()]],
        pairs: Vec::new(),
        spread: 0,
    };
    let all = sides.each_ref().map(|side| &side.by_offset[..]);
    matcher.pair([0, 0]);
    for key in [STRICT_IN_CONTEXT, STRICT, LOOSE_IN_CONTEXT, LOOSE] {
        matcher.pair_unique(all, key);
        matcher.spread(&[STRICT, LOOSE]);
    }
    for key in [STRICT_IN_CONTEXT, STRICT, LOOSE_IN_CONTEXT] {
        matcher.pair_by_offset(key);
        matcher.spread(&[STRICT, LOOSE]);
    }
    matcher.pair_edited();

    let describe = |(old, partner): (&Block, &Option<u32>)| {
        let block = (*partner)?;
        let likeness = match &new[block as usize] {
            new if new.strict_hash == old.strict_hash => Likeness::Strict,
            new if new.loose_hash == old.loose_hash => Likeness::Loose,
            _ => Likeness::Place,
        };
        Some(Match { block, likeness })
    };
    old.iter().zip(&matcher.partners[0]).map(describe).collect()
}

/// What blocks are compared by.
type Key = fn(&Side, usize) -> [u64; 2];

const STRICT_IN_CONTEXT: Key = |side, index| [side.blocks[index].strict_hash, side.contexts[index]];
const STRICT: Key = |side, index| [side.blocks[index].strict_hash, 0];
const LOOSE_IN_CONTEXT: Key = |side, index| [side.blocks[index].loose_hash, side.contexts[index]];
const LOOSE: Key = |side, index| [side.blocks[index].loose_hash, 0];
const DEGREES: Key = |side, index| side.neighbours.each_ref().map(|n| n[index].len() as u64);

struct Side<'a> {
    blocks: &'a [Block],
    by_offset: Vec<u32>,
    /// Successors, then predecessors.
    neighbours: [Vec<Vec<u32>>; 2],
    /// A hash of the neighbours' loose hashes.
    contexts: Vec<u64>,
}

impl<'a> Side<'a> {
    fn new(blocks: &'a [Block]) -> Self {
        let mut neighbours = [0; 2].map(|_| vec![Vec::new(); blocks.len()]);
        let mut contexts = vec![0u64; blocks.len()];
        for (from, block) in blocks.iter().enumerate() {
            for to in block.successors.iter().map(|&to| to as usize) {
                if to >= blocks.len() || neighbours[1][to].last() == Some(&(from as u32)) {
                    continue;
                }
                for (direction, near, far) in [(0, from, to), (1, to, from)] {
                    neighbours[direction][near].push(far as u32);
                    let hash = FxBuildHasher.hash_one((direction as u64, blocks[far].loose_hash));
                    contexts[near] = contexts[near].wrapping_add(hash.wrapping_mul(hash | 1));
                }
            }
        }
        let mut by_offset: Vec<u32> = (0..blocks.len() as u32).collect();
        by_offset.sort_by_key(|&index| blocks[index as usize].offset);
        Self {
            blocks,
            by_offset,
            neighbours,
            contexts,
        }
    }

    fn offset(&self, block: u32) -> i64 {
        self.blocks[block as usize].offset.into()
    }
}

/// Arrays of two hold the old side, then the new.
struct Matcher<'a> {
    sides: &'a [Side<'a>; 2],
    partners: [Vec<Option<u32>>; 2],
    pairs: Vec<[u32; 2]>,
    /// How many of the pairs have been spread from.
    spread: usize,
}

impl Matcher<'_> {
    fn pair(&mut self, [old, new]: [u32; 2]) {
        self.partners[0][old as usize] = Some(new);
        self.partners[1][new as usize] = Some(old);
        self.pairs.push([old, new]);
    }

    /// The unmatched blocks of both lists that share a key, in the order of the lists.
    fn groups(&self, lists: [&[u32]; 2], key: Key) -> Vec<[Vec<u32>; 2]> {
        let mut keyed = Vec::new();
        for (side, list) in lists.into_iter().enumerate() {
            for &block in list {
                if self.partners[side][block as usize].is_none() {
                    keyed.push((key(&self.sides[side], block as usize), side, block));
                }
            }
        }
        keyed.sort_by_key(|&(key, ..)| key);
        (keyed.chunk_by(|a, b| a.0 == b.0))
            .filter(|group| group[0].1 != group[group.len() - 1].1)
            .map(|group| {
                let of_side = |side| group.iter().filter(move |entry| entry.1 == side);
                [0, 1].map(|side| of_side(side).map(|entry| entry.2).collect())
            })
            .collect()
    }

    fn pair_unique(&mut self, lists: [&[u32]; 2], key: Key) {
        for [old, new] in self.groups(lists, key) {
            if let ([old], [new]) = (&old[..], &new[..]) {
                self.pair([*old, *new]);
            }
        }
    }

    /// Matches the neighbours of new pairs, and theirs in turn.
    fn spread(&mut self, keys: &[Key]) {
        let sides = self.sides;
        while let Some(&pair) = self.pairs.get(self.spread) {
            self.spread += 1;
            for direction in 0..2 {
                let lists = [0, 1].map(|s| &sides[s].neighbours[direction][pair[s] as usize][..]);
                for &key in keys {
                    self.pair_unique(lists, key);
                }
            }
        }
    }

    /// Matches again from every pair, now by shape too. The entries alone are no evidence.
    fn pair_edited(&mut self) {
        if self.pairs.len() > 1 || LOOSE(&self.sides[0], 0) == LOOSE(&self.sides[1], 0) {
            self.spread = 0;
            self.spread(&[STRICT, LOOSE, DEGREES]);
        }
    }

    /// Groups of one size match in order. In others, a block takes the nearest to where it would
    /// be if it had moved as the last matched block before it did.
    fn pair_by_offset(&mut self, key: Key) {
        let [old_side, new_side] = self.sides;
        let mut expected = vec![0; old_side.blocks.len()];
        let mut shift = 0;
        for &old in &old_side.by_offset {
            if let Some(new) = self.partners[0][old as usize] {
                shift = new_side.offset(new) - old_side.offset(old);
            }
            expected[old as usize] = old_side.offset(old) + shift;
        }
        for [olds, news] in self.groups([&old_side.by_offset, &new_side.by_offset], key) {
            if olds.len() == news.len() {
                (olds.into_iter().zip(news)).for_each(|(old, new)| self.pair([old, new]));
                continue;
            }
            let mut free: BTreeSet<_> = news.iter().map(|&n| (new_side.offset(n), n)).collect();
            for old in olds {
                let place = (expected[old as usize], 0);
                let around = [free.range(place..).next(), free.range(..place).next_back()];
                let distance = |found: &(i64, u32)| found.0.abs_diff(place.0);
                if let Some(found) = around.into_iter().flatten().copied().min_by_key(distance) {
                    free.remove(&found);
                    self.pair([old, found.1]);
                }
            }
        }
    }
}
