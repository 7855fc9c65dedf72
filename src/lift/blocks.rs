//! Turns the reachable part of a function's skeleton into blocks of pieces.

use std::collections::BTreeMap;

use super::clones::{ClonedLoad, Clones};
use super::function::Purpose;
use super::labels::{is_marked_call, referenced_instructions};
use super::listing::Listing;
use super::references::Use;
use super::skeleton::Skeleton;
use super::tables::Resolution;
use crate::arch::{CloneRequest, Filling, Node, Replacement};
use crate::ir::{
    Block, BlockId, Cfg, Edge, Exceptions, Exit, Fixup, Handler, Piece, Role, Source, Table, Target,
};
use crate::ir::{Field, Flow, Instruction, Leftovers, Operand, Snippet};
use crate::unwind::RowId;

struct Builder<'l, 'a> {
    /// How many pieces each block has room to gain.
    spare: usize,
    listing: &'l Listing<'a>,
    resolution: &'l Resolution,
    skeleton: &'l Skeleton,
    cloned: &'l Clones,
    /// By node of the skeleton.
    ids: Vec<Option<BlockId>>,
    /// The clones so far, by found table, base register's value, base, and what their loads leave.
    clones: BTreeMap<(usize, u64, Option<u64>, Leftovers), u32>,
    /// How many loads there are, by found table and what they leave.
    readers: BTreeMap<(usize, &'l Leftovers), usize>,
    cfg: Cfg<'a>,
}

/// `trampolines` are instructions that start blocks of `skeleton`.
pub fn build_cfg<'a>(
    purpose: Purpose,
    listing: &Listing<'a>,
    resolution: &Resolution,
    skeleton: &Skeleton,
    cloned: &Clones,
    trampolines: &[usize],
) -> Option<Cfg<'a>> {
    let reached = skeleton.reached();
    let mut reachable = Vec::with_capacity(skeleton.order.len());
    reachable.extend(
        reached
            .ones()
            .take_while(|&node| node < skeleton.block_count),
    );
    let spare = usize::from(purpose == Purpose::Counting);
    let mut ids = vec![None; skeleton.block_count];
    for (id, &node) in reachable.iter().enumerate() {
        ids[node] = Some(BlockId(id as u32));
    }
    let cfg = Cfg {
        function: listing.function,
        blocks: Vec::with_capacity(reachable.len() + spare * (1 + reachable.len() / 2)),
        target_sets: resolution
            .destinations
            .sets
            .iter()
            .map(|set| {
                set.iter()
                    .filter_map(|&target| ids[skeleton.node_of[target] as usize])
                    .collect()
            })
            .collect(),
        rows: listing.rows.clone().filter(|_| !cloned.loads.is_empty()),
        personality: listing.personality,
        has_labels: listing.has_inner_references,
        labels: match cloned.loads.is_empty() {
            true => Vec::new(),
            false => referenced_instructions(listing).collect(),
        },
        ..Cfg::default()
    };
    let mut readers = BTreeMap::new();
    for load in cloned.loads.values() {
        *readers.entry((load.table, &load.leftovers)).or_default() += 1;
    }
    let mut builder = Builder {
        spare,
        readers,
        listing,
        resolution,
        skeleton,
        cloned,
        ids,
        clones: BTreeMap::new(),
        cfg,
    };
    builder.cfg.exceptions = listing.actions.clone().map(|actions| {
        // The unwinder may enter the old body as well as the copy.
        let landing = |pad: u64| {
            builder
                .block_at(pad)
                .map_or(Target::Old(pad), Target::Block)
        };
        Exceptions {
            handlers: listing
                .handlers
                .iter()
                .map(|&(pad, action)| Handler {
                    landing_pad: pad.map(landing),
                    action,
                })
                .collect(),
            covered: listing.covered(),
            actions,
        }
    });
    let mut pieces = Vec::with_capacity(16);
    for node in reachable {
        let block = builder.block(&skeleton.nodes[node], &mut pieces)?;
        builder.cfg.blocks.push(block);
    }
    builder.cfg.trampolines = (trampolines.iter())
        .map(|&index| builder.block_starting_with(index))
        .collect::<Option<_>>()?;
    Some(builder.cfg)
}

impl Builder<'_, '_> {
    fn block_at(&self, address: u64) -> Option<BlockId> {
        self.block_starting_with(self.listing.arrival(address)?)
    }

    fn block_starting_with(&self, index: usize) -> Option<BlockId> {
        let skeleton = self.skeleton;
        let node = skeleton.node_of[index] as usize;
        self.ids[node].filter(|_| skeleton.nodes[node].instructions.start == index)
    }

    fn edge(&self, address: u64) -> Edge {
        Edge::new(
            self.block_at(address)
                .map_or(Target::Code(address), Target::Block),
        )
    }

    /// To what follows the instruction, which at the end of a part is some other code.
    fn fall_through(&self, index: usize) -> Edge {
        let next = self
            .listing
            .following(index)
            .and_then(|next| self.block_starting_with(next));
        Edge::new(next.map_or(
            Target::Code(self.listing.instructions()[index].end()),
            Target::Block,
        ))
    }

    /// The function that a call or jump through the GOT always reaches.
    fn constant_callee(&self, instruction: &Instruction) -> Option<u64> {
        self.listing.program.constant_callee(instruction.slot()?)
    }

    /// `pieces` is scratch space, so that the block's own list is allocated once and has no slack.
    fn block(&mut self, node: &Node, pieces: &mut Vec<Piece>) -> Option<Block> {
        let listing = self.listing;
        let (first, last) = (node.instructions.start, node.instructions.end - 1);
        let instruction = &listing.instructions()[last];
        let (mut exit_origin, mut exit_row) = (instruction.address, listing.row_of[last]);
        let (exit, has_branch) = match instruction.flow {
            Flow::Jump(target) => (Exit::Goto(self.edge(target)), true),
            Flow::Branch(condition, target) => (
                Exit::Branch {
                    condition,
                    taken: self.edge(target),
                    not_taken: self.fall_through(last),
                },
                true,
            ),
            Flow::IndirectJump => match self.constant_callee(instruction) {
                Some(callee) => (Exit::Goto(Edge::new(Target::Code(callee))), true),
                None => {
                    let destinations = &self.resolution.destinations;
                    (
                        Exit::Indirect {
                            targets: destinations
                                .jumps
                                .get(&last)
                                .copied()
                                .or(destinations.labels),
                            edges: Vec::new(),
                        },
                        false,
                    )
                }
            },
            Flow::Return => (Exit::Stop, false),
            // If we were wrong to think so, or a signal handler steps over the trap, the old body carries on.
            _ if listing.is_dead_end(last) => {
                (Exit::Goto(Edge::new(Target::Old(instruction.end()))), false)
            }
            _ => {
                if let Some(next) = listing.following(last) {
                    (exit_origin, exit_row) =
                        (listing.instructions()[next].address, listing.row_of[next]);
                }
                (Exit::Goto(self.fall_through(last)), false)
            }
        };
        pieces.clear();
        let mut next = first;
        while next < last + usize::from(!has_branch) {
            next += match self.lengthen_last(pieces, next) {
                true => 1,
                false => self.add_instruction(pieces, next)?,
            };
        }
        if let (Flow::Call(_) | Flow::IndirectCall, Some(call)) = (instruction.flow, pieces.last())
            && let Some(after) = listing.program.binary.cursor(instruction.end())
            && let Some(mark) = listing.program.arch.return_mark(after.rest())
        {
            pieces.push(self.cfg.add_code(mark, call));
        }
        // Leading padding goes with the block, as that is where branches to it may point.
        let part = listing.part_around(first);
        let padded = (part.start..first)
            .rev()
            .take_while(|&index| listing.instructions()[index].flow == Flow::Padding)
            .last()
            .unwrap_or(first);
        let origin = listing.instructions()[padded].address..instruction.end();
        let mut own = Vec::with_capacity(pieces.len() + self.spare);
        own.extend_from_slice(pieces);
        Some(Block {
            origin,
            pieces: own,
            exit,
            exit_origin,
            exit_row,
            has_room_for_jump: false,
            count: 0,
        })
    }

    /// The usual case of [`Self::add_instruction`]: one that names no address is more of the piece before it.
    #[inline]
    fn lengthen_last(&self, pieces: &mut [Piece], index: usize) -> bool {
        let (listing, instruction) = (self.listing, &self.listing.instructions()[index]);
        let Some(last) = pieces.last_mut() else {
            return false;
        };
        let (row, handler) = (listing.row_of[index], listing.handler_of(index));
        let is_more = matches!(
            (instruction.flow, &instruction.operands),
            (Flow::Next, [None, None])
        ) && goes_on_at(last, instruction.address, row, handler)
            && !self.cloned.loads.contains_key(&index)
            && (listing.body)
                .spacer(index, listing.instructions()[index - 1].flow == Flow::Next)
                .is_none();
        last.size += u32::from(is_more) * u32::from(instruction.size);
        is_more
    }

    /// Gives how many instructions it took.
    #[inline]
    fn add_instruction(&mut self, pieces: &mut Vec<Piece>, index: usize) -> Option<usize> {
        let instruction = &self.listing.instructions()[index];
        let role = match instruction.flow {
            Flow::Padding => return Some(1),
            Flow::Call(_) => Role::Call,
            Flow::IndirectCall => Role::IndirectCall,
            Flow::IndirectJump => Role::IndirectJump,
            Flow::SystemCall => Role::SystemCall,
            _ => Role::Plain,
        };
        let mut piece = Piece {
            origin: instruction.address,
            size: instruction.size.into(),
            source: Source::Input,
            role,
            row: self.listing.row_of[index],
            handler: self.listing.handler_of(index),
            fixup: None,
        };
        let arch = self.listing.program.arch;
        let is_in_line = pieces
            .last()
            .is_some_and(|last| last.source == Source::Input)
            && self.listing.instructions()[index - 1].flow == Flow::Next;
        if let Some(spacer) = self.listing.body.spacer(index, is_in_line) {
            pieces.push(self.cfg.add_code(&spacer.bytes, &piece));
        }
        if is_marked_call(self.listing, index) {
            self.add_guard(pieces, &arch.jump(), &piece);
        } else if let Flow::Call(callee) = instruction.flow {
            pieces.push(Piece {
                fixup: Some(arch.far_field().with(Target::Code(callee))),
                ..piece
            });
        } else if let Some(callee) = self.constant_callee(instruction) {
            pieces.push(Piece {
                role: Role::Call,
                ..self
                    .cfg
                    .add_snippet(&arch.call(), Target::Code(callee), &piece)
            });
        } else if let Some(jump) = self.cloned.loads.get(&index) {
            return self.add_table_load(pieces, jump, &piece);
        } else if let Some(near) = instruction.operands[0].filter(|it| it.field == Field::Near) {
            let wide = arch.widened(self.cfg.bytes_of(self.listing.program.binary, &piece))?;
            pieces.push(
                self.cfg
                    .add_snippet(&wide, Target::Old(near.target), &piece),
            );
        } else {
            for operand in instruction
                .operands
                .iter()
                .flatten()
                .filter(|operand| self.may_change(instruction, operand))
            {
                let field_start = instruction.address + u64::from(operand.offset);
                if let Some(earlier) = piece.fixup {
                    // A piece has one fixup, so an instruction with two is cut before the second.
                    let rest = (instruction.end() - field_start) as u8;
                    append(
                        pieces,
                        Piece {
                            size: piece.size - u32::from(rest),
                            fixup: Some(Fixup {
                                from_end: earlier.from_end - rest,
                                ..earlier
                            }),
                            ..piece
                        },
                    );
                    (piece.origin, piece.size) = (field_start, rest.into());
                }
                let target = if operand.is_access {
                    Target::Old(operand.target)
                } else {
                    Target::Value(operand.target)
                };
                piece.fixup = Some(Fixup {
                    target,
                    field: operand.field,
                    from_end: (instruction.end() - field_start) as u8,
                });
            }
            append(pieces, piece);
        }
        Some(1)
    }

    /// An absolute operand changes only if it is proven to be an address of code.
    fn may_change(&self, instruction: &Instruction, operand: &Operand) -> bool {
        let is_proven = || {
            let references = self
                .listing
                .program
                .references(operand.target..operand.target + 1);
            let place = instruction.address + u64::from(operand.offset);
            references
                .binary_search_by_key(&(place, Use::Code(operand.field)), |reference| {
                    (reference.place, reference.usage)
                })
                .is_ok()
        };
        operand.field.is_relative() || is_proven()
    }

    /// `branch` leads to the old instruction.
    fn add_guard(&mut self, pieces: &mut Vec<Piece>, branch: &Snippet, old: &Piece) {
        pieces.push(Piece {
            role: Role::Guard,
            ..self.cfg.add_snippet(branch, Target::Old(old.origin), old)
        });
    }

    /// The number of the clone that `cloned` reads.
    fn clone_for(&mut self, cloned: &ClonedLoad, replacement: &Replacement) -> u32 {
        let (found, next) = (&self.resolution.tables[cloned.table], self.cfg.tables.len());
        let Replacement {
            register_value,
            base,
            entry_size,
            alignment,
            ..
        } = *replacement;
        let key = (cloned.table, register_value, base, cloned.leftovers.clone());
        let number = *self.clones.entry(key).or_insert(next as u32);
        if number as usize == next {
            let entry = |&old: &u64| {
                (
                    old,
                    self.block_at(old).map_or(Target::Old(old), Target::Block),
                )
            };
            self.cfg.tables.push(Table {
                address: found.address,
                register_value,
                base,
                entry_size,
                alignment,
                entries: found.targets.iter().map(entry).collect(),
                leftovers: cloned.leftovers.clone(),
            });
        }
        number
    }

    fn add_table_load(
        &mut self,
        pieces: &mut Vec<Piece>,
        cloned: &ClonedLoad,
        old: &Piece,
    ) -> Option<usize> {
        let found = &self.resolution.tables[cloned.table];
        // Another function's address might move.
        let can_compare_with = |&entry: &u64| {
            cloned.is_relocated
                && self.listing.holds(entry)
                && (self.listing.rows.as_ref()).is_none_or(|rows| rows.is_ordinary(old.row))
        };
        let replacement = self.listing.body.cloned_load(&CloneRequest {
            load: &cloned.load,
            readers: self.readers[&(cloned.table, &cloned.leftovers)],
            has_fixed_address: !self.listing.program.binary.is_position_independent(),
            base: found.base,
            is_relocated: cloned.is_relocated,
            guards: &cloned.guards,
            first_entry: found.targets.first().copied().filter(can_compare_with),
            count: cloned
                .needs_range_guard
                .then_some(found.targets.len() as u32),
        })?;
        let table = self.clone_for(cloned, &replacement);
        for (snippet, filling) in &replacement.code {
            match *filling {
                Filling::OldLoad => self.add_guard(pieces, snippet, old),
                Filling::Clone => {
                    pieces.push(self.cfg.add_snippet(snippet, Target::Table(table), old))
                }
                Filling::Address(it) => {
                    pieces.push(self.cfg.add_snippet(snippet, Target::Old(it), old))
                }
            }
        }
        pieces.last_mut()?.role = old.role;
        Some(replacement.length)
    }
}

/// Whether an ordinary instruction at `origin` can be more of `piece`.
#[inline]
fn goes_on_at(piece: &Piece, origin: u64, row: RowId, handler: Option<u32>) -> bool {
    piece.fixup.is_none()
        && (piece.role, piece.source) == (Role::Plain, Source::Input)
        && (
            piece.origin + u64::from(piece.size),
            piece.row,
            piece.handler,
        ) == (origin, row, handler)
}

/// Adds `piece`, as more of the last one if that can be.
fn append(pieces: &mut Vec<Piece>, piece: Piece) {
    match pieces.last_mut() {
        Some(last)
            if piece.role == Role::Plain
                && goes_on_at(last, piece.origin, piece.row, piece.handler) =>
        {
            last.size += piece.size;
            last.fixup = piece.fixup;
        }
        _ => pieces.push(piece),
    }
}
