//! Puts right what a cloned jump table leaves in registers.
//!
//! After the jump, a register holds the address of the case's copy, where the input had that of the case. Unless that
//! register is proved dead there, the clone leads to a stub that loads the old value.

use rustc_hash::FxHashMap;

use crate::arch::Subject;
use crate::base::rules::Rule;
use crate::ir::{Block, BlockId, Cfg, Edge, Exit, Piece, Role, Source, Target};
use crate::ir::{Leftover, Leftovers};
use crate::lift::Program;

/// Gives each stub that it added, with its case.
pub fn add_restoring_stubs(program: &Program, cfg: &mut Cfg) -> Vec<(BlockId, BlockId)> {
    let (mut added, block_count) = (Vec::new(), cfg.blocks.len());
    let mut stubs: FxHashMap<(u64, Leftovers), Option<BlockId>> = FxHashMap::default();
    // By table and case.
    let mut detours = FxHashMap::default();
    for number in (0..cfg.tables.len()).filter(|_| Rule::TableLeftovers.is_on()) {
        let leftovers = cfg.tables[number].leftovers.clone();
        for index in (0..cfg.tables[number].entries.len()).filter(|_| !leftovers.is_empty()) {
            let (address, Target::Block(case)) = cfg.tables[number].entries[index] else {
                continue;
            };
            let stub = *stubs
                .entry((address, leftovers.clone()))
                .or_insert_with(|| {
                    let stub = add_stub(program, cfg, &leftovers, address, case);
                    added.extend(stub.map(|stub| (stub, case)));
                    stub
                });
            if let Some(stub) = stub {
                cfg.tables[number].entries[index].1 = Target::Block(stub);
                detours.insert((number as u32, case), stub);
            }
        }
    }
    for from in (0..block_count).filter(|_| !added.is_empty()) {
        let mut targets = cfg.blocks[from]
            .pieces
            .iter()
            .filter_map(|piece| piece.fixup);
        let Some(table) = targets.find_map(|fixup| match fixup.target {
            Target::Table(table) => Some(table),
            _ => None,
        }) else {
            continue;
        };
        let mut exit = std::mem::replace(&mut cfg.blocks[from].exit, Exit::Stop);
        for edge in exit.edges_mut() {
            if let Some(&stub) = edge.block().and_then(|case| detours.get(&(table, case))) {
                edge.to = Target::Block(stub);
                add_runs(&mut cfg[stub], edge.count);
            }
        }
        cfg.blocks[from].exit = exit;
    }
    count_unexplained_runs(cfg, &added);
    added
}

fn add_runs(stub: &mut Block, count: u64) {
    stub.count = stub.count.saturating_add(count);
    let total = stub.count;
    stub.exit.edges_mut().for_each(|edge| edge.count = total);
}

/// Counts that were inferred have no edges from jumps that share a table.
fn count_unexplained_runs(cfg: &mut Cfg, stubs: &[(BlockId, BlockId)]) {
    if stubs.is_empty() {
        return;
    }
    let mut unexplained: Vec<_> = cfg.blocks.iter().map(|block| block.count).collect();
    for edge in cfg.blocks.iter().flat_map(|block| block.exit.edges()) {
        if let Some(to) = edge.block() {
            unexplained[to.index()] = unexplained[to.index()].saturating_sub(edge.count);
        }
    }
    for &(stub, case) in stubs {
        add_runs(&mut cfg[stub], unexplained[case.index()]);
    }
}

/// `address` is the old table's entry for `case`.
fn add_stub(
    program: &Program,
    cfg: &mut Cfg,
    leftovers: &Leftovers,
    address: u64,
    case: BlockId,
) -> Option<BlockId> {
    let origin = cfg[case].start();
    let like = Piece {
        origin,
        size: 0,
        source: Source::Input,
        role: Role::Plain,
        row: (cfg[case].pieces.first()).map_or(cfg[case].exit_row, |first| first.row),
        handler: cfg.handler_at(origin),
        fixup: None,
    };
    let (arch, mut pieces) = (program.arch, Vec::new());
    for &(register, leftover) in leftovers {
        if arch.is_dead(program.binary, Subject::Register(register), origin) {
            continue;
        }
        let mut load =
            |value| cfg.add_snippet(&arch.load_address(register), Target::Old(value), &like);
        pieces.push(match leftover {
            Leftover::Case => load(address),
            Leftover::Base(base) => load(base),
            Leftover::Distance(base) => {
                let distance = address.wrapping_sub(base) as i32;
                cfg.add_code(&arch.load_number(register, distance).bytes, &like)
            }
        });
    }
    pieces.first()?;
    if let Some(mark) = arch.branch_mark(program.binary.cursor(origin)?.rest()) {
        pieces.insert(0, cfg.add_code(mark, &like));
    }
    cfg.blocks.push(Block {
        origin: origin..origin,
        pieces,
        exit: Exit::Goto(Edge::new(Target::Block(case))),
        exit_origin: origin,
        exit_row: like.row,
        has_room_for_jump: false,
        count: 0,
    });
    Some(BlockId::new(cfg.blocks.len() - 1))
}
