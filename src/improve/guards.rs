//! Takes the way out of a table's guard off the path that runs.
//!
//! Where a conditional branch doesn't reach the old body, a guard branches over a jump to it. That is a taken branch in
//! every dispatch. As a block's exit, the guard gets a veneer instead.

use crate::ir::{Block, Cfg, Edge, Exit, Piece, Role, Target};
use crate::lift::Program;

pub fn make_exits(program: &Program, cfg: &mut Cfg, is_wanted: impl Fn(&Block) -> bool) {
    if cfg.tables.is_empty() {
        return;
    }
    for mut id in cfg.ids() {
        while is_wanted(&cfg[id]) {
            let guard = |(position, [branch, jump]): (usize, &[Piece; 2])| {
                (jump.role == Role::Guard && branch.origin == jump.origin).then_some(())?;
                let code = cfg.bytes_of(program.binary, branch);
                Some((
                    position,
                    program.arch.skipping_condition(code)?,
                    *jump,
                    jump.fixup?,
                ))
            };
            let found = cfg[id].pieces.array_windows().enumerate().find_map(guard);
            let Some((position, condition, jump, way_out)) = found else {
                break;
            };
            let (count, pieces) = (cfg[id].count, cfg[id].pieces.split_off(position + 2));
            cfg[id].pieces.truncate(position);
            let rest = cfg.add_block(Block {
                exit_origin: cfg[id].exit_origin,
                exit_row: cfg[id].exit_row,
                ..Block::added(&jump, pieces, cfg[id].exit.clone(), count)
            });
            cfg[id].exit = Exit::Branch {
                condition,
                taken: Edge {
                    to: Target::Block(rest),
                    count,
                },
                not_taken: Edge::new(way_out.target),
            };
            (cfg[id].exit_origin, cfg[id].exit_row) = (jump.origin, jump.row);
            id = rest;
        }
    }
}
