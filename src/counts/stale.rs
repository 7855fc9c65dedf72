//! Carries a profile over from another build: functions by name, or by their hashes where they have none, and then
//! blocks by their hashes and places. Blocks that find no counterpart are marked, and their counts inferred later.

use std::hash::BuildHasher;

use rayon::prelude::*;
use rbolt_passes::flow::stale::{self, Likeness, Match, match_blocks};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::native::Native;
use super::records::{OUTSIDE, Profile, Transfer, sample_weight};
use super::shape::{Shape, ShapeBlock, ShapeIndex};
use crate::ir::FunctionId;
use crate::lift::Input;
use crate::lift::lift_function;

/// A function as it is now, and each old block's counterpart in it.
struct Counterpart {
    shape: Shape,
    blocks: Vec<Option<Match>>,
    /// The direct calls in the new blocks that have no counterpart, by callee.
    new_calls: Vec<NewCall>,
    /// Whether so little is alike that only the entries are matched.
    is_rewritten: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NewCall {
    callee: u64,
    site: u64,
    block: usize,
}

impl Counterpart {
    /// By new block.
    fn matched_blocks(&self) -> Vec<bool> {
        let mut is_matched = vec![false; self.shape.blocks.len()];
        for matched in self.blocks.iter().flatten() {
            is_matched[matched.block as usize] = true;
        }
        is_matched
    }

    fn only_new_call_to(&self, callee: u64) -> Option<NewCall> {
        let from = self.new_calls.partition_point(|call| call.callee < callee);
        let mut calls = self.new_calls[from..]
            .iter()
            .take_while(|call| call.callee == callee);
        calls.next().copied().filter(|_| calls.next().is_none())
    }
}

struct Translator<'t> {
    old: &'t [Shape],
    index: ShapeIndex,
    counterparts: Vec<Option<Counterpart>>,
}

/// A block of the old build, and its counterpart.
struct Place<'t> {
    function: usize,
    old: &'t ShapeBlock,
    new: &'t ShapeBlock,
    matched: Match,
}

impl Place<'_> {
    /// The address that is as far through the new block as `address` is through the old.
    fn as_far_in(&self, address: u64) -> u64 {
        let [old, new] =
            [self.old, self.new].map(|block| u128::from(block.code.end - block.start()));
        let offset = u128::from(address.saturating_sub(self.old.start()));
        self.new.start() + (offset * new / old.max(1)) as u64
    }
}

fn shape_of(input: &Input, function: FunctionId) -> Option<Shape> {
    Some(Shape::of(
        input.program,
        &lift_function(input.program, function).ok()?,
        &input.names,
    ))
}

fn whole_hash(shape: &Shape) -> u64 {
    FxBuildHasher.hash_one(
        shape
            .blocks
            .iter()
            .map(|block| block.strict_hash)
            .collect::<Vec<_>>(),
    )
}

fn match_functions(shapes: &[Shape], input: &Input) -> Vec<Option<FunctionId>> {
    let program = input.program;
    let renumbered = input.names.resolve_renumbered(
        &shapes
            .iter()
            .map(|shape| shape.name.as_slice())
            .collect::<Vec<_>>(),
    );
    let by_name = |(shape, renumbered): (&Shape, Option<u64>)| {
        program.function_entered_at(
            input
                .names
                .resolve_bolt_name(&shape.name)
                .filter(|_| !shape.name.is_empty())
                .or(renumbered)?,
        )
    };
    let mut found: Vec<_> = shapes.iter().zip(renumbered).map(by_name).collect();
    let lacks_names =
        shapes.iter().any(|shape| shape.name.is_empty()) || program.binary.symbols().is_empty();
    if !lacks_names {
        return found;
    }
    let mut by_hash: FxHashMap<u64, Vec<FunctionId>> = FxHashMap::default();
    for (hash, function) in program
        .functions()
        .filter_map(|function| Some((whole_hash(&shape_of(input, function)?), function)))
        .collect::<Vec<_>>()
    {
        by_hash.entry(hash).or_default().push(function);
    }
    // Functions keep their order, so among look-alikes the one that moved as its neighbour did is the one. An edited
    // function is known only by standing where that neighbour says.
    let mut drift = None;
    for (shape, found) in shapes.iter().zip(&mut found) {
        let expected = shape.entry().wrapping_add(drift.unwrap_or(0));
        let alike = by_hash
            .get(&whole_hash(shape))
            .map_or(&[][..], Vec::as_slice);
        let next = alike.partition_point(|&function| program.entry(function) < expected);
        let nearest = alike[next.saturating_sub(1)..]
            .iter()
            .take(2)
            .copied()
            .min_by_key(|&function| program.entry(function).abs_diff(expected));
        let is_sure = found.is_some() || alike.len() == 1;
        *found = found
            .or(nearest)
            .or_else(|| drift.and_then(|_| program.function_entered_at(expected)));
        if let (true, Some(function)) = (is_sure, *found) {
            drift = Some(program.entry(function).wrapping_sub(shape.entry()));
        }
    }
    found
}

fn counterpart(old: &Shape, input: &Input, function: FunctionId) -> Option<Counterpart> {
    let cfg = lift_function(input.program, function).ok()?;
    let shape = Shape::of(input.program, &cfg, &input.names);
    let describe = |shape: &Shape| -> Vec<_> {
        let block = |block: &ShapeBlock| stale::Block {
            offset: block.code.start.wrapping_sub(shape.entry()) as u32,
            strict_hash: block.strict_hash.into(),
            loose_hash: block.loose_hash.into(),
            successors: block.successors.to_vec(),
        };
        shape.blocks.iter().map(block).collect()
    };
    let mut blocks = match_blocks(&describe(old), &describe(&shape));
    // When nearly all of the code is new, the matches that remain are mostly chance.
    let alike = blocks
        .iter()
        .flatten()
        .filter(|matched| matched.likeness != Likeness::Place);
    let is_rewritten = 4 * alike.count() < shape.blocks.len().min(old.blocks.len());
    if is_rewritten {
        blocks[1..].fill(None);
    }
    let mut counterpart = Counterpart {
        shape,
        blocks,
        new_calls: Vec::new(),
        is_rewritten,
    };
    let is_matched = counterpart.matched_blocks();
    for (index, block) in cfg
        .blocks
        .iter()
        .enumerate()
        .filter(|&(index, _)| !is_matched[index])
    {
        counterpart
            .new_calls
            .extend(block.pieces.iter().filter_map(|piece| {
                Some(NewCall {
                    callee: piece
                        .callee()
                        .filter(|&callee| input.program.function_at(callee).is_some())?,
                    site: piece.origin,
                    block: index,
                })
            }));
    }
    counterpart.new_calls.sort_unstable();
    Some(counterpart)
}

/// The profile at this build's addresses, and the weight that found no place.
pub fn translate(native: &Native, input: &Input) -> (Profile, f64) {
    let functions = match_functions(&native.shapes, input);
    let counterparts = native
        .shapes
        .par_iter()
        .zip(functions)
        .map(|(old, function)| counterpart(old, input, function?))
        .collect();
    let translator = Translator {
        old: &native.shapes,
        index: ShapeIndex::new(&native.shapes),
        counterparts,
    };
    let (mut profile, stale) = translator.translate(&native.profile);
    for transfer in profile.jumps.iter_mut().chain(&mut profile.calls) {
        transfer.find_stub(input.program);
    }
    profile.is_carried_over = true;
    (profile, stale)
}

impl Translator<'_> {
    fn place(&self, address: u64) -> Option<Place<'_>> {
        let (function, block) = self.index.find(address)?;
        let counterpart = self.counterparts[function].as_ref()?;
        let matched = counterpart.blocks[block]?;
        Some(Place {
            function,
            old: &self.old[function].blocks[block],
            new: &counterpart.shape.blocks[matched.block as usize],
            matched,
        })
    }

    /// The new address for control that arrives at `address`.
    fn arrival(&self, address: u64) -> Option<(Place<'_>, u64)> {
        let place = self
            .place(address)
            .filter(|place| address <= place.old.start())?;
        let new = if place.matched.block == 0 {
            place.new.code.start
        } else {
            place.new.start()
        };
        Some((place, new))
    }

    /// The new address for one in a block that has not changed.
    fn same_instruction(&self, address: u64) -> Option<u64> {
        let Place {
            old, new, matched, ..
        } = self.place(address)?;
        let is_same = matched.likeness == Likeness::Strict
            && old.code.end - old.start() == new.code.end - new.start();
        is_same.then(|| (address + new.start()).wrapping_sub(old.start()))
    }

    fn translate(&self, old: &Profile) -> (Profile, f64) {
        let (mut new, mut stale) = (Profile::default(), 0.0);
        let mut is_changed = vec![false; self.old.len()];
        for &Transfer { from, to, count } in &old.jumps {
            let (source, target) = (self.place(from), self.arrival(to));
            let is_edge = match (&source, &target) {
                (Some(source), Some((target, _))) => {
                    source.function != target.function
                        || source.new.successors.contains(&target.matched.block)
                        || source.new.successors.len() > 2
                }
                _ => false,
            };
            let ends = (
                source.as_ref().map(|source| source.new.last_instruction()),
                target.map(|(_, address)| address),
            );
            if let (true, (Some(from), Some(to))) = (is_edge, ends) {
                new.jumps.push(Transfer { from, to, count });
                continue;
            }
            // Each end that is known still tells how often its block ran.
            new.jumps.extend(ends.0.map(|from| Transfer {
                from,
                to: OUTSIDE,
                count,
            }));
            new.jumps.extend(ends.1.map(|to| Transfer {
                from: OUTSIDE,
                to,
                count,
            }));
            let function_of = |address| self.index.find(address).map(|(function, _)| function);
            if let Some(function) =
                function_of(from).filter(|&function| function_of(to) == Some(function))
            {
                is_changed[function] = true;
                stale += if ends == (None, None) {
                    count as f64
                } else {
                    0.0
                };
            }
        }
        let mut anchored: FxHashSet<(usize, usize)> = FxHashSet::default();
        for &Transfer { from, to, count } in &old.calls {
            // A direct call's count follows from its block's, so only a site that surely is the same matters.
            let site = self.same_instruction(from);
            let callee = self.arrival(to).map(|(_, address)| address);
            // An edited block is still known by what it calls.
            let anchor = || {
                let (function, _) = self
                    .index
                    .find(from)
                    .filter(|_| self.place(from).is_none())?;
                let call = self.counterparts[function]
                    .as_ref()?
                    .only_new_call_to(callee?)?;
                anchored.insert((function, call.block));
                Some(call.site)
            };
            let site = site.or_else(anchor);
            if site.is_some() || callee.is_some() {
                new.calls.push(Transfer {
                    from: site.unwrap_or(OUTSIDE),
                    to: callee.unwrap_or(OUTSIDE),
                    count,
                });
            } else if self.place(from).is_none() {
                stale += count as f64;
            }
        }
        for &(address, count) in &old.samples {
            match self.place(address) {
                Some(place) => new.samples.push((place.as_far_in(address), count)),
                None => stale += sample_weight(count) as f64,
            }
        }
        new.observed_branches
            .extend(old.observed_branches.iter().filter_map(|observed_branch| {
                let from = self.same_instruction(observed_branch.from)?;
                let (_, to) = self.arrival(observed_branch.to)?;
                Some(Transfer {
                    from,
                    to,
                    ..*observed_branch
                })
            }));
        new.unmatched_blocks.extend(
            old.unmatched_blocks
                .iter()
                .filter_map(|&unmatched| Some(self.place(unmatched)?.new.start())),
        );
        self.add_unmatched_blocks(is_changed, &anchored, &mut new);
        (new, stale)
    }

    /// `anchored` are the new blocks, each after its function, that a call's count tells of.
    fn add_unmatched_blocks(
        &self,
        is_changed: Vec<bool>,
        anchored: &FxHashSet<(usize, usize)>,
        new: &mut Profile,
    ) {
        let ran: FxHashSet<u64> = self
            .counterparts
            .iter()
            .flatten()
            .map(|counterpart| counterpart.shape.entry())
            .collect();
        for (function, is_changed) in is_changed.into_iter().enumerate() {
            let Some(counterpart) = &self.counterparts[function] else {
                continue;
            };
            let blocks = &counterpart.shape.blocks;
            let mut is_matched = counterpart.matched_blocks();
            // With nothing else to go by, a call to what never ran is taken not to run.
            for call in &counterpart.new_calls {
                is_matched[call.block] |= anchored.contains(&(function, call.block))
                    || (counterpart.is_rewritten && !ran.contains(&call.callee));
            }
            // A unmatched about the entry costs nothing, as its calls are counted, and has the edges inferred.
            is_matched[0] &= !is_changed;
            new.unmatched_blocks.extend(
                blocks
                    .iter()
                    .zip(is_matched)
                    .filter(|&(_, is_matched)| !is_matched)
                    .map(|(block, _)| block.start()),
            );
        }
    }
}
