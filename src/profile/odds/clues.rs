//! What a function's code says about each of its conditional branches, as a list of numbers that the network can weigh.
//!
//! A clue's kind is only a label. After a change to any general clue, run `bench-binaries/train-odds`.

use super::survey::{Source, Survey};
use crate::cfg::{BlockId, Edge, Exit, Piece, Role, Target};
use crate::x86::sketch::Base;

/// How many instructions of a block are looked at.
const LOOK_AHEAD: usize = 10;

/// A kind of fact and its value, hashed.
pub type Clue = u32;

#[derive(Default)]
pub struct Clues {
    /// Those that mean the same in every program.
    pub general: Vec<Clue>,
    /// Those with addresses and offsets, which recur only within one program.
    pub local: Vec<Clue>,
}

fn clue(kind: u32, values: &[u64]) -> Clue {
    let mix = |hash: u64, &value: &u64| {
        (hash.rotate_left(26) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    kind << 24 | (values.iter().fold(0x1234_5678_9abc, mix) >> 40) as u32
}

macro_rules! note {
    ($list:expr, $kind:expr $(, $value:expr)*) => { $list.push(clue($kind, &[$($value as u64),*])) };
}

fn magnitude(value: impl Into<u64>) -> u32 {
    u64::BITS - value.into().leading_zeros()
}

/// Small numbers are themselves, and others fall into a few classes.
fn constant_class(value: Option<i64>) -> i64 {
    match value {
        None => 99,
        Some(value @ -2..=4) => value,
        Some(..0) => -3,
        Some(value) if value.count_ones() == 1 => 10 + i64::from(value > 64),
        Some(value) if (value.wrapping_add(1)).count_ones() == 1 => 12,
        Some(value) => 20 + i64::from(magnitude(value as u64).min(20) / 3),
    }
}

impl Survey<'_> {
    /// A class for what a call reaches, and a number for the callee itself.
    fn callee(&self, piece: &Piece) -> [u64; 2] {
        let program = self.program;
        let (address, slot) = match piece.fixup.map(|fixup| fixup.target) {
            Some(Target::Code(address)) => (Some(address), program.imports.slot_of_stub(address)),
            Some(Target::Value(slot) | Target::Old(slot)) => {
                (program.constant_callee(slot), Some(slot))
            }
            _ => return [0; 2],
        };
        let function = address
            .and_then(|address| program.function_entered_at(program.past_linkage_table(address)));
        let class = match (
            function,
            slot.and_then(|slot| program.imports.symbol_of_slot(slot)),
        ) {
            (Some(function), _) => {
                let sites = magnitude(program.site_count(function)).min(10).div_ceil(2);
                u64::from(2 + 8 * magnitude(program.size(function)).clamp(4, 13) + sites)
            }
            (None, Some(symbol)) => xxhash_rust::xxh3::xxh3_64(symbol.name()),
            (None, None) => 1,
        };
        [class, address.or(slot).unwrap_or(0)]
    }

    fn calls(&self, id: BlockId) -> impl DoubleEndedIterator<Item = [u64; 2]> {
        let is_call = |piece: &&Piece| matches!(piece.role, Role::Call | Role::IndirectCall);
        (self.cfg[id].pieces.iter().filter(is_call)).map(|piece| self.callee(piece))
    }

    /// As for a callee.
    fn describe(&self, source: Source) -> [u64; 2] {
        match source {
            Source::Instruction(sketch, block) if sketch.is_call => {
                [1000, self.calls(block).next_back().unwrap_or_default()[1]]
            }
            Source::Instruction(sketch, _) => [
                u64::from(sketch.operation) << 16 | sketch.base as u64,
                sketch.displacement << 16 ^ sketch.immediate.unwrap_or(0) as u64,
            ],
            Source::Argument(register) => [1001, register.into()],
            Source::Earlier(has_call) => [1002 + u64::from(has_call), 0],
        }
    }

    /// The clues for the branch that ends a block, if one does.
    pub fn branch(&self, id: BlockId, clues: &mut Clues) -> bool {
        let Exit::Branch {
            condition,
            taken,
            not_taken,
        } = &self.cfg[id].exit
        else {
            return false;
        };
        clues.general.clear();
        clues.local.clear();
        let condition = condition.number();
        let test = self.test(id, condition, clues);
        self.place(id, condition, taken, clues);
        let [first, second] = [(1, taken, not_taken), (2, not_taken, taken)]
            .map(|(side, own, other)| self.way(id, 64 * side, own, other.block(), test, clues));
        note!(clues.general, 30, first, second);
        let distance = |edge: &Edge| {
            edge.block()
                .map_or(Some(0), |to| self.distances[to.index()])
        };
        if let (Some(taken), Some(not_taken)) = (distance(taken), distance(not_taken)) {
            note!(
                clues.general,
                31,
                taken < not_taken,
                magnitude(taken.abs_diff(not_taken)).min(9)
            );
        }
        true
    }

    /// What is compared. Gives a general and a local clue that sum it up.
    fn test(&self, id: BlockId, condition: u8, clues: &mut Clues) -> [Clue; 2] {
        let Clues { general, local } = clues;
        note!(general, 1, condition);
        let found = self
            .history(id)
            .enumerate()
            .find(|(_, (sketch, _))| sketch.sets_flags);
        let Some((position, (test, block))) = found else {
            return [0; 2];
        };
        let is_zero_test = test.registers[0] == test.registers[1] && test.base == Base::None;
        let constant = constant_class(test.immediate.or(is_zero_test.then_some(0)));
        let operation = test.operation;
        note!(general, 2, condition, operation, test.size, test.base);
        note!(general, 3, condition, operation, constant);
        note!(
            general,
            4,
            condition,
            constant,
            test.size,
            test.base != Base::None
        );
        note!(general, 5, block == id, position.min(3), operation);
        let mut summary = [condition.into(), operation.into(), test.size.into(), 0, 0];
        let mut exact = [test.displacement, test.immediate.unwrap_or(0) as u64, 0, 0];
        for (operand, register) in test
            .registers
            .into_iter()
            .enumerate()
            .take(2 - usize::from(is_zero_test))
        {
            let Some(register) = register else { continue };
            let source = self.source(id, position + 1, register);
            let [class, number] = self.describe(source);
            (summary[3 + operand], exact[2 + operand]) = (class, number);
            note!(
                general,
                6,
                condition,
                operand,
                class,
                test.base != Base::None
            );
            note!(general, 7, condition, class, test.size, constant == 0);
            match source {
                Source::Instruction(sketch, block) if sketch.is_call => {
                    let callee = self.calls(block).next_back().unwrap_or_default()[0];
                    note!(general, 8, condition, callee);
                }
                Source::Instruction(sketch, block) => {
                    note!(
                        general,
                        9,
                        condition,
                        sketch.base,
                        sketch.displacement == 0,
                        block == id
                    );
                    note!(
                        general,
                        10,
                        condition,
                        sketch.operation,
                        constant_class(sketch.immediate)
                    );
                }
                _ => note!(general, 11, condition, register),
            }
        }
        let summary = clue(12, &summary);
        general.push(summary);
        note!(general, 13, condition, operation, test.size, exact[1]);
        let recent = self
            .history(id)
            .take(8)
            .map(|(sketch, _)| u64::from(sketch.operation));
        let recent: smallvec::SmallVec<[u64; 8]> = recent.collect();
        for &operation in &recent {
            note!(general, 14, operation);
        }
        note!(
            general,
            15,
            condition,
            clue(0, &recent[..recent.len().min(3)])
        );
        let exact = clue(0, &exact);
        note!(local, 200, summary, exact);
        note!(
            local,
            201,
            summary,
            exact,
            clue(0, &recent[..recent.len().min(4)])
        );
        note!(local, 202, summary, constant);
        note!(local, 203, condition, clue(0, &recent));
        [summary, exact]
    }

    /// Where the branch stands, and how far it leads.
    fn place(&self, id: BlockId, condition: u8, taken: &Edge, clues: &mut Clues) {
        let (cfg, general) = (self.cfg, &mut clues.general);
        let here = cfg[id].exit_origin;
        let there = taken.block().map(|to| cfg[to].start());
        let is_forward = there.map_or(2, |there| u8::from(there > here));
        let is_aside = |address: u64| address > self.first_return;
        note!(
            general,
            16,
            is_forward,
            magnitude(there.unwrap_or(here).abs_diff(here)).min(13)
        );
        note!(
            general,
            17,
            is_forward,
            is_aside(here),
            there.is_some_and(is_aside)
        );
        note!(general, 18, is_forward, condition);
        note!(
            general,
            19,
            self.loops.depth(id).min(3),
            self.loops.headed_by(id).is_some(),
            id == BlockId::ENTRY
        );
        note!(
            general,
            20,
            magnitude(self.code(id).len() as u64).min(5),
            self.calls(id).take(2).count()
        );
        note!(general, 21, magnitude(cfg.blocks.len() as u64).min(10));
        note!(
            general,
            22,
            self.predecessors[id].len().min(4),
            self.distances[id.index()].is_some()
        );
        let skipped = taken.block().map_or(0, |to| to.0.abs_diff(id.0));
        note!(general, 23, is_forward, magnitude(skipped).min(8));
        if let Some(before) = self.only_predecessor(id)
            && let Exit::Branch {
                condition: earlier,
                taken: way,
                ..
            } = &cfg[before].exit
        {
            let is_bare = self.code(id).len() <= 1;
            note!(
                general,
                24,
                way.block() == Some(id),
                way.to == taken.to,
                is_bare
            );
            note!(
                general,
                25,
                way.block() == Some(id),
                earlier.number(),
                condition,
                is_bare
            );
        }
    }

    /// Where one of the branch's edges leads. Its clues' kinds start at `side`. Gives the shape of the graph there.
    fn way(
        &self,
        from: BlockId,
        side: u32,
        edge: &Edge,
        other: Option<BlockId>,
        test: [Clue; 2],
        clues: &mut Clues,
    ) -> u32 {
        let (cfg, general) = (self.cfg, &mut clues.general);
        let Some(to) = edge.block() else {
            return u32::MAX;
        };
        let is_own = self.is_own(from, to);
        let stays = (self.loops.innermost(from)).is_none_or(|id| self.loops.contains(id, to));
        let is_header = self.loops.headed_by(to).is_some();
        let shape = [
            is_own,
            self.post_dominators.dominates(to, from),
            stays,
            is_header,
            is_header && self.dominators.dominates(to, from),
            self.distances[to.index()].is_some(),
        ];
        let shape = shape
            .into_iter()
            .fold(0, |bits, bit| bits << 1 | u32::from(bit));
        note!(general, side, shape);
        note!(
            general,
            side + 1,
            magnitude(self.predecessors[to].len() as u64).min(5)
        );
        if is_own {
            let (span, [length, calls]) = (self.dominators.span(to), self.dominated(to));
            note!(general, side + 2, magnitude(length).min(11));
            note!(
                general,
                side + 3,
                magnitude(calls).min(5),
                magnitude(span.len() as u64).min(5)
            );
            note!(general, side + 4, 8 * span.len() / self.distances.len());
        }
        note!(
            general,
            side + 5,
            self.distances[to.index()].map_or(0, magnitude).min(9)
        );
        let own_part = self
            .program
            .part_at(self.program.entry(cfg.function))
            .unwrap_or_default();
        let is_cold = |id: BlockId| !own_part.contains(&cfg[id].start());
        note!(
            general,
            side + 6,
            cfg[to].origin.start < cfg[to].start(),
            cfg[to].start() % 8 == 0,
            is_cold(from),
            is_cold(to)
        );

        let opening = self.path(to, side, other, is_own, clues);
        note!(clues.local, 207 + side / 64, test[0], opening);
        note!(clues.local, 209 + side / 64, test[0], test[1], shape);
        shape
    }

    /// What the first two blocks from `id` on do, unless they reach the `other` way. Gives a hash of how they start.
    fn path(
        &self,
        mut id: BlockId,
        side: u32,
        other: Option<BlockId>,
        is_own: bool,
        clues: &mut Clues,
    ) -> u64 {
        let (cfg, Clues { general, local }) = (self.cfg, clues);
        let mut opening = 0;
        for step in 0..2 {
            let (side, code) = (side + 16 + 16 * step, self.code(id));
            let next = cfg[id].exit.edges().last().and_then(Edge::block);
            let ending = match &cfg[id].exit {
                Exit::Stop => 0,
                Exit::Indirect { targets, .. } => 1 + u32::from(targets.is_some()),
                Exit::Goto(_) if next.is_none() => 3,
                Exit::Goto(_) => {
                    4 + u32::from(next > Some(id)) + u32::from(next == Some(BlockId(id.0 + 1)))
                }
                Exit::Branch { taken, .. } => 7 + u32::from(taken.block() > Some(id)),
            };
            let joins = cfg[id].exit.edges().position(|edge| edge.block() == other);
            note!(general, side, ending, joins.unwrap_or(2), is_own);
            note!(
                general,
                side + 1,
                magnitude(code.len() as u64).min(6),
                is_own
            );
            let stores = code.iter().filter(|sketch| sketch.writes_memory);
            note!(
                general,
                side + 2,
                magnitude(stores.count() as u64).min(3),
                self.calls(id).take(3).count()
            );
            for sketch in code.iter().take(LOOK_AHEAD >> step) {
                note!(general, side + 3, sketch.operation, sketch.base);
            }
            if let Some([class, callee]) = self.calls(id).next() {
                note!(general, side + 4, class);
                note!(local, 204 + side / 64, callee, step, is_own);
            }
            let is_text = |piece: &Piece| matches!(piece.fixup.map(|fixup| fixup.target), Some(Target::Value(address)) if self.is_text(address));
            note!(
                general,
                side + 5,
                cfg[id].pieces.iter().take(LOOK_AHEAD).any(is_text)
            );
            if step == 0 {
                let start = |count: usize| {
                    code.iter().take(count).fold(0u64, |hash, sketch| {
                        hash.rotate_left(11) ^ u64::from(sketch.operation)
                    })
                };
                note!(general, side + 6, start(2), ending);
                let constant = code
                    .iter()
                    .take(3)
                    .find_map(|sketch| sketch.immediate.map(|value| (sketch, value)));
                if let Some((sketch, value)) = constant {
                    note!(
                        general,
                        side + 7,
                        sketch.operation,
                        sketch.base,
                        constant_class(Some(value))
                    );
                }
                opening = start(5);
            }
            match next {
                Some(next) if Some(next) != other => id = next,
                _ => break,
            }
        }
        opening
    }

    fn is_text(&self, address: u64) -> bool {
        let binary = self.program.binary;
        binary
            .read(address, 4)
            .is_some_and(|bytes| bytes.iter().all(|byte| (b' '..=b'~').contains(byte)))
    }
}
