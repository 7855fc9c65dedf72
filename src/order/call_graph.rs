//! The calls that ran between the functions that move, and the function order that follows from them.

use rayon::prelude::*;
use rbolt_passes::layout::{Call, Node, order_functions};

use super::BlockOrder;
use crate::ir::{BlockId, Cfg, Target};
use crate::lift::Program;

/// A call or tail call, at an offset in its block, to the graph at index `callee`.
pub struct Site {
    pub block: BlockId,
    pub offset: u32,
    pub callee: u32,
    pub count: u64,
}

pub struct CallGraph {
    /// By graph, and then by block.
    pub sites: Vec<Vec<Site>>,
}

impl CallGraph {
    pub fn new(program: &Program, cfgs: &[Cfg], orders: &[BlockOrder]) -> Self {
        let mut indexes = vec![None; program.function_count()];
        for (index, cfg) in cfgs.iter().enumerate() {
            indexes[cfg.function.index()] = cfg.shares_copy_of.or(Some(index as u32));
        }
        let index_of = |address: u64| {
            indexes[program
                .function_entered_at(program.past_linkage_table(address))?
                .index()]
        };
        let sites_of = |(cfg, order): (&Cfg, &BlockOrder)| {
            let mut sites = Vec::new();
            let mut add = |block, offset, callee, count| {
                sites.extend(index_of(callee).filter(|_| count != 0).map(|callee| Site {
                    block,
                    offset,
                    callee,
                    count,
                }))
            };
            for &id in &order.blocks[..order.executed] {
                let mut offset = 0;
                for piece in &cfg[id].pieces {
                    piece
                        .callee()
                        .into_iter()
                        .for_each(|callee| add(id, offset, callee, cfg[id].count));
                    offset += piece.size;
                }
                for edge in cfg[id].exit.edges() {
                    if let Target::Code(callee) = edge.to {
                        add(id, offset, callee, edge.count);
                    }
                }
            }
            for call in &cfg.indirect_calls {
                add(
                    call.block,
                    call.site.saturating_sub(cfg[call.block].start()) as u32,
                    call.callee,
                    call.count,
                );
            }
            sites.sort_by_key(|site| site.block);
            sites
        };
        Self {
            sites: cfgs.par_iter().zip(orders).map(sites_of).collect(),
        }
    }

    pub fn function_order(&self, cfgs: &[Cfg], orders: &[BlockOrder]) -> Vec<u32> {
        let describe = |(caller, (cfg, order)): (usize, (&Cfg, &BlockOrder))| {
            let mut offsets = vec![0; cfg.blocks.len()];
            let mut size = 0;
            for &id in &order.blocks[..order.executed] {
                offsets[id.index()] = size;
                size += order.likely_size(cfg, id);
            }
            let calls = self.sites[caller].iter().map(|site| Call {
                caller: caller as u32,
                callee: site.callee,
                offset: offsets[site.block.index()] + site.offset,
                count: site.count,
            });
            (
                Node {
                    size: size.max(1),
                    count: cfg.entry_count.max(1),
                },
                calls.collect::<Vec<_>>(),
            )
        };
        let (nodes, calls): (Vec<_>, Vec<_>) = cfgs
            .par_iter()
            .zip(orders)
            .enumerate()
            .map(describe)
            .unzip();
        order_functions(&nodes, &calls.into_iter().flatten().collect::<Vec<_>>())
    }
}
