//! Adds the probes to one function. Each keeps live flags, the red zone and the unwind information.

use super::edges::{self, Probe, Spot};
use crate::address_map::Temperature;
use crate::cfg::{Block, BlockId, Cfg, Edge, Exit, Fixup, Piece, Role, Source, Target};
use crate::emit::{self, Object};
use crate::layout::FragmentPlan;
use crate::lift::{Names, Program};
use crate::profile::plan::{FunctionPlan, PlannedCall};
use crate::profile::{OUTSIDE, Shape};
use crate::x86::probe::{self, RED_ZONE, Sharing};
use crate::x86::{encode, runtime};

/// How many targets an indirect call is expected to have, for sizing their table.
const TARGETS_PER_CALL: u64 = 4;

pub struct Probing<'a> {
    pub program: &'a Program<'a>,
    pub sharing: Sharing,
    /// The address of the run-time code.
    pub runtime: u64,
}

/// Builds the pieces of probes that stand where `like` does.
struct Writer<'w, 'a> {
    cfg: &'w mut Cfg<'a>,
    like: Piece,
    pieces: Vec<Piece>,
}

impl<'w, 'a> Writer<'w, 'a> {
    fn new(cfg: &'w mut Cfg<'a>, like: Piece) -> Self {
        Self {
            cfg,
            like,
            pieces: Vec::new(),
        }
    }

    /// `depth` is how far the probe has lowered the stack pointer when `bytes` run.
    fn put(&mut self, bytes: &[u8], depth: i32, fixup: Option<Fixup>) {
        let mut piece = Piece {
            fixup,
            ..self.cfg.add_code(bytes, &self.like)
        };
        if let Some(rows) = self.cfg.rows.as_mut().filter(|_| depth != 0)
            && let Some(row) = rows[piece.row].pushed(depth)
        {
            piece.row = rows.intern(&row);
        }
        self.pieces.push(piece);
    }

    fn call(&mut self, routine: u64, depth: i32) {
        self.put(
            &encode::CALL,
            depth,
            Some(Fixup::branch(Target::Old(routine))),
        );
    }

    fn call_keeping_flags_and_red_zone(&mut self, routine: u64) {
        self.put(probe::SKIP_RED_ZONE, 0, None);
        self.put(probe::PUSH_FLAGS, RED_ZONE, None);
        self.call(routine, RED_ZONE + 8);
        self.put(probe::POP_FLAGS, RED_ZONE + 8, None);
        self.put(probe::RETURN_OVER_RED_ZONE, RED_ZONE, None);
    }
}

/// A piece of no size at a block's exit, to take an origin and a row from.
fn at_exit(cfg: &Cfg, block: &Block) -> Piece {
    Piece {
        origin: block.exit_origin,
        size: 0,
        source: Source::Input,
        role: Role::Plain,
        row: block.exit_row,
        handler: cfg.handler_at(block.exit_origin),
        fixup: None,
    }
}

fn at_start(cfg: &Cfg, block: &Block) -> Piece {
    block
        .pieces
        .first()
        .copied()
        .unwrap_or_else(|| at_exit(cfg, block))
}

/// Adds a block of `pieces` that goes on to `to`.
fn add_block(cfg: &mut Cfg, pieces: Vec<Piece>, like: Piece, to: Target) -> BlockId {
    let block = Block {
        origin: like.origin..like.origin,
        pieces,
        exit: Exit::Goto(Edge::new(to)),
        exit_origin: like.origin,
        exit_row: like.row,
        has_room_for_jump: false,
        count: 0,
    };
    cfg.blocks.push(block);
    BlockId::new(cfg.blocks.len() - 1)
}

impl<'a> Probing<'a> {
    pub fn instrument(&self, mut cfg: Cfg<'a>, names: &Names) -> (Object<'a>, FunctionPlan) {
        let program = self.program;
        let counting = edges::choose(program, &cfg);
        let (shape, calls) = (Shape::of(program, &cfg, names), known_calls(program, &cfg));
        let mut expected_transfers = 0;
        for id in cfg.ids() {
            expected_transfers +=
                self.watch_transfers(&mut cfg, id, counting.flags_live_out[id.index()]);
        }

        // A detour on a branch's untaken side follows the branch, and the others go last.
        let (mut followers, mut last) = (vec![None; cfg.blocks.len()], Vec::new());
        for (counter, &(_, probe)) in (0..).zip(&counting.probes) {
            match (self.add_probe(&mut cfg, probe, counter), probe.spot) {
                (Some(detour), Spot::Detour(from, 1)) => followers[from.index()] = Some(detour),
                (detour, _) => last.extend(detour),
            }
        }
        let body = followers
            .into_iter()
            .enumerate()
            .flat_map(|(index, follower)| [Some(BlockId::new(index)), follower])
            .flatten();
        let check = cfg.entry_patch.is_some().then(|| {
            let like = at_start(&cfg, &cfg[BlockId::ENTRY]);
            let mut writer = Writer::new(&mut cfg, like);
            writer.call(self.runtime + runtime::CHECK, 0);
            let pieces = writer.pieces;
            add_block(&mut cfg, pieces, like, Target::Block(BlockId::ENTRY))
        });
        let layout = FragmentPlan {
            temperature: Temperature::Hot,
            blocks: check.into_iter().chain(body).chain(last).collect(),
        };
        let object = emit::assemble(program.binary, &cfg, &cfg, &[layout], f32::INFINITY);

        let mut landings: Vec<_> = cfg
            .target_sets
            .iter()
            .flatten()
            .map(|block| (u64::from(object.places[block.index()].offset), block.0))
            .collect();
        landings.sort_unstable();
        landings.dedup();
        let probes = counting.probes.iter().map(|&(edge, _)| edge).collect();
        (
            object,
            FunctionPlan {
                shape,
                ends_in_jump: cfg.blocks[..counting.is_open.len()]
                    .iter()
                    .map(|block| matches!(block.exit, Exit::Indirect { .. }))
                    .collect(),
                is_open: counting.is_open,
                edges: counting.edges,
                probes,
                calls,
                landings,
                first_counter: 0,
                expected_transfers,
            },
        )
    }

    /// Gives the block that it made, if it needed one.
    fn add_probe(&self, cfg: &mut Cfg, probe: Probe, counter: u32) -> Option<BlockId> {
        let (id, like) = match probe.spot {
            Spot::Start(id) => (id, self.after_branch_mark(cfg, id)),
            Spot::End(id) | Spot::Detour(id, _) => (id, at_exit(cfg, &cfg[id])),
        };
        let mut writer = Writer::new(cfg, like);
        for step in probe::increment(self.sharing, probe.keeps_flags) {
            writer.put(
                step.bytes,
                step.depth,
                step.counter.map(|field| Fixup {
                    target: Target::Counter(counter),
                    field,
                    from_end: 4,
                }),
            );
        }
        let pieces = writer.pieces;
        match probe.spot {
            Spot::Start(_) => {
                let position = cfg[id]
                    .pieces
                    .iter()
                    .take(1)
                    .filter(|first| first.origin < like.origin)
                    .count();
                cfg[id].pieces.splice(position..position, pieces);
            }
            Spot::End(_) => cfg[id].pieces.extend(pieces),
            Spot::Detour(_, number) => {
                let to = cfg[id].exit.edges().nth(number)?.to;
                let detour = add_block(cfg, pieces, like, to);
                cfg[id].exit.edges_mut().nth(number)?.to = Target::Block(detour);
                return Some(detour);
            }
        }
        None
    }

    /// Indirect branches must land on the `endbr64`, so it becomes a piece of its own that probes follow.
    fn after_branch_mark(&self, cfg: &mut Cfg, id: BlockId) -> Piece {
        let first = at_start(cfg, &cfg[id]);
        if !cfg
            .bytes_of(self.program.binary, &first)
            .starts_with(probe::BRANCH_MARK)
        {
            return first;
        }
        let size = probe::BRANCH_MARK.len() as u32;
        let rest = Piece {
            origin: first.origin + u64::from(size),
            size: first.size - size,
            ..first
        };
        cfg[id].pieces.splice(
            ..1,
            [
                Piece {
                    size,
                    fixup: None,
                    ..first
                },
                rest,
            ],
        );
        rest
    }

    /// Records the targets of the block's indirect calls and jumps, and checks for a fork after what may have made
    /// one. Gives the number of targets to expect.
    fn watch_transfers(&self, cfg: &mut Cfg, id: BlockId, are_flags_live: bool) -> u64 {
        if cfg[id].pieces.iter().all(|piece| piece.role == Role::Plain) {
            return 0;
        }
        let (program, mut expected) = (self.program, 0);
        let target_count = match cfg[id].exit {
            Exit::Indirect {
                targets: Some(set), ..
            } => cfg.target_sets[set as usize].len() as u64,
            _ => TARGETS_PER_CALL,
        };
        let old = std::mem::take(&mut cfg[id].pieces);
        let mut writer = Writer::new(cfg, old[0]);
        for piece in old {
            writer.like = piece;
            let reads_import = reads_import(program, &piece);
            let is_indirect = matches!(piece.role, Role::IndirectCall | Role::IndirectJump);
            if let Some(push) = (is_indirect && !reads_import)
                .then(|| probe::push_target(writer.cfg.bytes_of(program.binary, &piece)))
                .flatten()
            {
                let is_jump = piece.role == Role::IndirectJump;
                writer.put(probe::SKIP_RED_ZONE, 0, None);
                writer.put(&push, RED_ZONE, piece.fixup);
                writer.put(
                    &probe::push_number((piece.origin - program.binary.image().start) as u32),
                    RED_ZONE + 8,
                    None,
                );
                writer.call(
                    self.runtime
                        + if is_jump && are_flags_live {
                            runtime::RECORD_KEEPING_FLAGS
                        } else {
                            runtime::RECORD
                        },
                    RED_ZONE + 16,
                );
                expected += if is_jump {
                    target_count
                } else {
                    TARGETS_PER_CALL
                };
            }
            writer.pieces.push(piece);
            let calls_import = piece
                .callee()
                .is_some_and(|callee| program.imports.slot_of_stub(callee).is_some())
                || (reads_import && piece.role == Role::IndirectCall);
            if calls_import {
                writer.call(self.runtime + runtime::CHECK, 0);
            } else if piece.role == Role::SystemCall {
                writer.call_keeping_flags_and_red_zone(self.runtime + runtime::CHECK);
            }
        }
        cfg[id].pieces = writer.pieces;
        expected
    }
}

fn reads_import(program: &Program, piece: &Piece) -> bool {
    let Some(Target::Old(slot)) = piece.fixup.map(|fixup| fixup.target) else {
        return false;
    };
    let symbol = program.imports.symbol_of_slot(slot);
    symbol.is_some_and(|symbol| !symbol.is_defined)
}

/// The calls whose targets need no probe.
fn known_calls(program: &Program, cfg: &Cfg) -> Vec<PlannedCall> {
    let calls_of = |id: BlockId| {
        cfg[id].pieces.iter().filter_map(move |piece| {
            let leaves = piece.role == Role::IndirectCall && reads_import(program, piece);
            Some(PlannedCall {
                block: id.0,
                site: piece.origin,
                callee: piece.callee().or(leaves.then_some(OUTSIDE))?,
            })
        })
    };
    cfg.ids().flat_map(calls_of).collect()
}
