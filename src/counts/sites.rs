//! A function's calls, as its code and the observed branches show them.

use super::records::{Transfer, transfers_from};
use crate::ir::FunctionId;
use crate::ir::{BlockId, Cfg, Edge, Exit, IndirectCall, Piece, Role, Target};
use crate::lift::Program;

/// A call or tail call that runs as often as its block, and one function that it reaches.
pub struct Site {
    pub block: BlockId,
    pub address: u64,
    pub callee: FunctionId,
    pub is_direct: bool,
    pub observed_branches: f64,
}

/// Those of one instruction are neighbours.
pub fn sites(program: &Program, cfg: &Cfg, observed_branches: &[Transfer]) -> Vec<Site> {
    let function = |address| program.function_entered_at(program.past_linkage_table(address));
    let mut sites = Vec::new();
    for block in cfg.ids() {
        let mut add = |address, callee, is_direct, seen: &[Transfer]| {
            sites.extend(function(callee).map(|callee| {
                Site {
                    block,
                    address,
                    callee,
                    is_direct,
                    observed_branches: seen
                        .iter()
                        .map(|observed_branch| observed_branch.count as f64)
                        .sum(),
                }
            }))
        };
        let is_call = |piece: &&Piece| {
            matches!(
                piece.role,
                Role::Call | Role::IndirectCall | Role::IndirectJump
            )
        };
        for piece in cfg[block].pieces.iter().filter(is_call) {
            let seen = transfers_from(
                observed_branches,
                piece.origin..piece.origin + u64::from(piece.size),
            );
            if let Some(callee) = piece.callee() {
                add(piece.origin, callee, true, seen);
                continue;
            }
            let mut seen = seen.to_vec();
            seen.sort_by_key(|observed_branch| observed_branch.to);
            for same in seen.chunk_by(|a, b| a.to == b.to) {
                add(piece.origin, same[0].to, false, same);
            }
        }
        if let Exit::Goto(Edge {
            to: Target::Code(callee),
            ..
        }) = cfg[block].exit
        {
            add(cfg[block].exit_origin, callee, true, &[]);
        }
    }
    sites
}

/// Divides the `runs` of each indirect call among the functions that it was seen to reach, by their `weight`.
pub fn add_indirect_calls(
    program: &Program,
    cfg: &mut Cfg,
    sites: &[Site],
    runs: impl Fn(BlockId) -> f64,
    weight: impl Fn(&Site) -> f64,
) {
    let calls = sites.chunk_by(|a, b| a.address == b.address);
    for targets in calls.filter(|targets| !targets[0].is_direct) {
        let total: f64 = targets.iter().map(&weight).sum();
        for site in targets {
            let call = IndirectCall {
                block: site.block,
                site: site.address,
                callee: program.entry(site.callee),
                count: (runs(site.block) * weight(site) / total).ceil() as u64,
            };
            cfg.indirect_calls
                .extend(Some(call).filter(|call| call.count != 0));
        }
    }
}
