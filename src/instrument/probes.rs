//! Adds the probes to one function. Each keeps every register, the red zone and any flag that may be live, and
//! can be unwound from as the place that it stands for can.

use xxhash_rust::xxh3::xxh3_64;

use super::edges::{self, Probe, Spot};
use crate::arch::{FarJumps, Keeping, Probes, Sharing};
use crate::base::rules::Rule;
use crate::counts::plan::{FunctionPlan, PackedFunction, PlannedCall};
use crate::counts::{OUTSIDE, Shape};
use crate::emit::{self, CounterUses, Object};
use crate::improve::{add_restoring_stubs, bridge};
use crate::ir::Snippet;
use crate::ir::address_map::Temperature;
use crate::ir::{Block, BlockId, Cfg, Edge, Exit, Piece, Role, Source, Target};
use crate::lift::{Names, Program, Reason, fit_far_patches};
use crate::order::FragmentPlan;

/// How many targets an indirect call is expected to have, for sizing their table.
const TARGETS_PER_CALL: u64 = 4;
/// One in this many indirect calls and jumps keeps the clock for snapshots. All would cost an interpreter too much.
const SITES_PER_CLOCK: u64 = 4;
/// About, for sizing a block's list of pieces.
const SNIPPETS_PER_PROBE: usize = 6;

pub struct Probing<'a> {
    pub program: &'a Program<'a>,
    pub code: &'static dyn Probes,
    pub sharing: Sharing,
    /// For a place where the flags are dead, and no register is free.
    pub usual_increment: Vec<Snippet>,
    /// The address of the run-time code.
    pub runtime: u64,
    /// Whether a forked child needs counters other than its parent's.
    pub watches_forks: bool,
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

    fn put(&mut self, snippet: &Snippet, target: Target) {
        let mut piece = self.cfg.add_snippet(snippet, target, &self.like);
        if Rule::ProbeRows.is_off() {
            piece.row = self.like.row;
        }
        self.pieces.push(piece);
    }

    fn put_all(&mut self, snippets: &[Snippet], target: Target) {
        snippets
            .iter()
            .for_each(|snippet| self.put(snippet, target));
    }

    fn check(&mut self, probing: &Probing) {
        self.put_all(
            &probing.code.check(),
            Target::Old(probing.runtime + probing.code.layout().check),
        );
    }

    fn keeping(&self, code: &dyn Probes, keeps_flags: bool) -> Keeping {
        match &self.cfg.rows {
            _ if !keeps_flags => Keeping::Nothing,
            Some(rows)
                if rows.reads(&rows[self.like.row], code.borrowed_register())
                    && !Rule::UnwindersRegisters.is_off() =>
            {
                Keeping::OnStack
            }
            _ => Keeping::InRegister,
        }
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
        handler: cfg
            .handler_at(block.exit_origin)
            .filter(|_| !Rule::ProbeHandlers.is_off()),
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
    pub fn instrument(
        &self,
        mut cfg: Cfg<'a>,
        names: &Names,
        far: Option<&dyn FarJumps>,
        has_copy: &dyn Fn(u64) -> bool,
    ) -> Result<(Object<'a>, CounterUses, PackedFunction), Reason> {
        let program = self.program;
        if (cfg.rows.as_ref()).is_some_and(|rows| !self.code.can_describe(rows)) {
            return Err(Reason::UnwindTable);
        }
        if let Some(far) = far {
            fit_far_patches(program, far, &mut cfg);
        }
        let counting = edges::choose(self, &cfg).ok_or(Reason::Exclusive)?;
        let (shape, calls) = (Shape::of(program, &cfg, names), known_calls(program, &cfg));
        let mut expected_transfers = 0;
        for id in cfg.ids() {
            expected_transfers += self.watch_transfers(&mut cfg, id);
        }

        // A detour on a branch's untaken side follows the branch, and the others go last.
        let (mut followers, mut last) = (vec![None; cfg.blocks.len()], Vec::new());
        let mut scratch = Vec::new();
        for (counter, &(_, probe)) in (0..).zip(&counting.probes) {
            match (
                self.add_probe(&mut cfg, probe, counter, &mut scratch),
                probe.spot,
            ) {
                (Some(detour), Spot::Detour(from, 1)) => followers[from.index()] = Some(detour),
                (detour, _) => last.extend(detour),
            }
        }
        let body = followers
            .into_iter()
            .enumerate()
            .flat_map(|(index, follower)| [Some(BlockId::new(index)), follower])
            .flatten();
        let check = cfg
            .entry_patch
            .is_some()
            .then(|| self.add_check(&mut cfg, BlockId::ENTRY));
        // The old body may be reached without passing an entry.
        let mut trampolines = cfg.trampolines.clone();
        for block in &mut trampolines {
            *block = self.add_check(&mut cfg, *block);
        }
        let stubs = add_restoring_stubs(program, &mut cfg);
        last.extend(trampolines.iter().chain(stubs.iter().map(|(stub, _)| stub)));
        if let Some(far) = far {
            let (count, entry) = (cfg.blocks.len(), check.unwrap_or(BlockId::ENTRY));
            cfg.trampolines = trampolines;
            bridge(program, far, &mut cfg, has_copy, entry).ok_or(Reason::OutOfReach)?;
            trampolines = cfg.trampolines.clone();
            last.extend(cfg.ids().skip(count));
        }
        let mut blocks = Vec::with_capacity(cfg.blocks.len());
        (check.into_iter().chain(body).chain(last)).for_each(|block| blocks.push(block));
        let layout = FragmentPlan {
            temperature: Temperature::Hot,
            blocks,
        };
        let mut object = emit::assemble(program, &cfg, &cfg, &[layout], f32::INFINITY)
            .with_trampolines(&cfg, trampolines);

        let mut landings: Vec<_> = cfg
            .target_sets
            .iter()
            .flatten()
            .map(|&block| (block, block))
            .chain(stubs)
            .map(|(landing, block)| (u64::from(object.places[landing.index()].offset), block.0))
            .collect();
        landings.sort_unstable();
        landings.dedup();
        let probes = counting.probes.iter().map(|&(edge, _)| edge).collect();
        let uses = object.split_off_counter_uses();
        Ok((
            object,
            uses,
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
            }
            .pack(expected_transfers),
        ))
    }

    /// Adds a block that sets the counters up, if they aren't yet, and goes on to `to`.
    fn add_check(&self, cfg: &mut Cfg, to: BlockId) -> BlockId {
        let like = at_start(cfg, &cfg[to]);
        let mut writer = Writer::new(cfg, like);
        writer.check(self);
        let pieces = writer.pieces;
        add_block(cfg, pieces, like, Target::Block(to))
    }

    /// Gives the block that it made, if it needed one.
    fn add_probe(
        &self,
        cfg: &mut Cfg,
        probe: Probe,
        counter: u32,
        scratch: &mut Vec<Piece>,
    ) -> Option<BlockId> {
        let (id, (like, position)) = match probe.spot {
            Spot::Start(id) => (id, self.after_branch_mark(cfg, id)),
            Spot::End(id) | Spot::Detour(id, _) => {
                (id, (at_exit(cfg, &cfg[id]), cfg[id].pieces.len()))
            }
        };
        let mut free = self.code.free_registers(self.program.binary, probe.before);
        if let Some(rows) = cfg.rows.as_ref().filter(|_| free != 0) {
            let is_read =
                |&number: &u8| free >> number & 1 != 0 && rows.reads(&rows[like.row], number);
            free = (0..32)
                .filter(is_read)
                .fold(free, |free, number| free & !(1 << number));
        }
        let mut writer = Writer::new(cfg, like);
        writer.pieces = std::mem::take(scratch);
        writer.pieces.clear();
        let increment = match (writer.keeping(self.code, probe.keeps_flags), free) {
            (Keeping::Nothing, 0) => &self.usual_increment,
            (keeping, _) => &self.code.increment(self.sharing, keeping, free),
        };
        let routine = increment.len() - usize::from(self.sharing == Sharing::Striped);
        writer.put_all(&increment[..routine], Target::Counter(counter));
        writer.put_all(
            &increment[routine..],
            Target::Old(self.runtime + self.code.layout().count),
        );
        *scratch = writer.pieces;
        let Spot::Detour(_, number) = probe.spot else {
            cfg[id].pieces.extend_from_slice(scratch);
            cfg[id].pieces[position..].rotate_right(scratch.len());
            return None;
        };
        let to = cfg[id].exit.edges().nth(number as usize)?.to;
        let detour = add_block(cfg, scratch.clone(), like, to);
        cfg[id].exit.edges_mut().nth(number as usize)?.to = Target::Block(detour);
        Some(detour)
    }

    fn branch_mark_size(&self, cfg: &Cfg, piece: &Piece) -> Option<u32> {
        let bytes = cfg.bytes_of(self.program.binary, piece);
        Some(self.program.arch.branch_mark(bytes)?.len() as u32)
    }

    /// Indirect branches must land on the branch mark, so it becomes a piece of its own that probes follow. Gives
    /// what a probe at the block's start stands for, and how many pieces precede it.
    fn after_branch_mark(&self, cfg: &mut Cfg, id: BlockId) -> (Piece, usize) {
        let first = at_start(cfg, &cfg[id]);
        let Some(size) = self.branch_mark_size(cfg, &first) else {
            return (first, 0);
        };
        if first.size == size {
            let next = cfg[id].pieces.get(1).copied();
            return (next.unwrap_or_else(|| at_exit(cfg, &cfg[id])), 1);
        }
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
        (rest, 1)
    }

    /// Adds the probe for the indirect call or jump `piece`, if it can.
    fn record_target(&self, writer: &mut Writer, piece: &Piece) -> bool {
        let binary = self.program.binary;
        // A jump through a cloned table may follow guards. The probe goes before those, and reads the old table.
        let fixup = piece.fixup.filter(|_| piece.source == Source::Input);
        let (code, site) = (
            binary.cursor(piece.origin),
            (piece.origin - binary.image().start) as u32,
        );
        let Some(probe) = code.and_then(|code| self.code.record(code.rest(), site)) else {
            return false;
        };
        let earlier = (writer.pieces.iter()).rposition(|earlier| earlier.origin != piece.origin);
        let guards = writer.pieces.split_off(earlier.map_or(0, |last| last + 1));
        let layout = self.code.layout();
        let keeps_clock = xxh3_64(&site.to_le_bytes()).is_multiple_of(SITES_PER_CLOCK);
        let offset = layout.record_with_clock.filter(|_| keeps_clock);
        let routine = Target::Old(self.runtime + offset.unwrap_or(layout.record));
        writer.put_all(&probe.setup, routine);
        writer.put(&probe.load, routine);
        writer
            .pieces
            .last_mut()
            .into_iter()
            .for_each(|load| load.fixup = fixup);
        writer.put_all(&probe.call, routine);
        writer.pieces.extend(guards);
        true
    }

    /// Records the targets of the block's indirect calls and jumps, and checks for a fork after what may have made
    /// one. Gives the number of targets to expect.
    fn watch_transfers(&self, cfg: &mut Cfg, id: BlockId) -> u64 {
        let (program, mut expected) = (self.program, 0);
        let calls_stub = |piece: &Piece| {
            (piece.callee()).is_some_and(|callee| program.imports.slot_of_stub(callee).is_some())
        };
        let needs_nothing =
            |piece: &Piece| matches!(piece.role, Role::Plain | Role::Call) && !calls_stub(piece);
        if cfg[id].pieces.iter().all(needs_nothing) {
            return 0;
        }
        let target_count = match cfg[id].exit {
            Exit::Indirect {
                targets: Some(set), ..
            } => cfg.target_sets[set as usize].len() as u64,
            _ => TARGETS_PER_CALL,
        };
        let old = std::mem::take(&mut cfg[id].pieces);
        let mut writer = Writer::new(cfg, old[0]);
        writer.pieces.reserve(old.len() + SNIPPETS_PER_PROBE);
        for piece in old {
            writer.like = piece;
            let reads_import = reads_import(program, &piece);
            let is_indirect = matches!(piece.role, Role::IndirectCall | Role::IndirectJump);
            if is_indirect && !reads_import && self.record_target(&mut writer, &piece) {
                let is_jump = piece.role == Role::IndirectJump;
                expected += if is_jump {
                    target_count
                } else {
                    TARGETS_PER_CALL
                };
            }
            // Other system calls get no check, as one may have unmapped the stack.
            let clones = piece.role == Role::SystemCall
                && writer.pieces.last().is_none_or(|last| {
                    last.role != Role::Plain
                        || self
                            .code
                            .may_clone(writer.cfg.bytes_of(program.binary, last))
                });
            writer.pieces.push(piece);
            let calls_import =
                calls_stub(&piece) || (reads_import && piece.role == Role::IndirectCall);
            if self.watches_forks && (calls_import || clones) {
                let after = program.binary.cursor(piece.origin + u64::from(piece.size));
                if let Some(mark) = after.and_then(|it| program.arch.return_mark(it.rest())) {
                    writer.put(&Snippet::plain(mark), Target::Old(piece.origin));
                }
                writer.check(self);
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
    let mut calls = Vec::with_capacity(cfg.blocks.len());
    cfg.ids()
        .flat_map(calls_of)
        .for_each(|call| calls.push(call));
    calls
}
