//! Sends branches past blocks that do nothing but jump.

use crate::ir::{Block, BlockId, Cfg, Edge, Exit, Target};

/// Compilers leave chains of one or two. The limit ends a loop of jumps.
const HOP_LIMIT: usize = 8;

pub fn bypass_lone_jumps(cfg: &mut Cfg) {
    let onward = |cfg: &Cfg, to: Target| match to {
        Target::Block(via) if via != BlockId::ENTRY => match &cfg[via] {
            Block {
                pieces,
                exit:
                    Exit::Goto(Edge {
                        to: next @ (Target::Block(_) | Target::Code(_)),
                        ..
                    }),
                ..
            } if pieces.is_empty() => Some((via, *next)),
            _ => None,
        },
        _ => None,
    };
    for id in cfg.ids() {
        if matches!(cfg[id].exit, Exit::Indirect { .. }) {
            continue;
        }
        for number in 0..cfg[id].exit.edges().count() {
            let Some(&Edge { mut to, count }) = cfg[id].exit.edges().nth(number) else {
                continue;
            };
            for _ in 0..HOP_LIMIT {
                let Some((via, next)) = onward(cfg, to).filter(|&(via, _)| via != id) else {
                    break;
                };
                let via = &mut cfg[via];
                via.count = via.count.saturating_sub(count);
                via.exit
                    .edges_mut()
                    .for_each(|edge| edge.count = edge.count.saturating_sub(count));
                to = next;
            }
            cfg[id]
                .exit
                .edges_mut()
                .skip(number)
                .take(1)
                .for_each(|edge| edge.to = to);
        }
    }
}
