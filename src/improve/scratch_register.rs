//! Whether a call may use `r11`. The ABI says so, but TLS descriptors, `no_caller_saved_registers` and hand-written
//! code have conventions of their own, so the code must show that it neither passes nor expects a value there.

use crate::cfg::{BlockId, Cfg, Edge, Exit};
use crate::elf::Binary;
use crate::x86::promotion::{ScratchUse, first_scratch_use};

/// The sites among `cfg`'s indirect calls where the register is free, ascending.
pub fn free_sites(binary: &Binary, cfg: &Cfg) -> Vec<u64> {
    let first_use = |start: u64, end: u64| {
        first_scratch_use(binary.read(start, end - start).unwrap_or_default())
    };
    let uses: Vec<_> = cfg
        .blocks
        .iter()
        .map(|block| first_use(block.start(), block.origin.end))
        .collect();
    let mut predecessors = vec![Vec::new(); cfg.blocks.len() + cfg.target_sets.len()];
    let set_node = |set: usize| cfg.blocks.len() + set;
    for (index, block) in cfg.blocks.iter().enumerate() {
        match block.exit {
            Exit::Indirect {
                targets: Some(set), ..
            } => predecessors[set_node(set as usize)].push(index),
            _ => block
                .exit
                .edges()
                .filter_map(Edge::block)
                .for_each(|to| predecessors[to.index()].push(index)),
        }
    }
    for (set, targets) in cfg.target_sets.iter().enumerate() {
        targets
            .iter()
            .for_each(|to| predecessors[to.index()].push(set_node(set)));
    }

    // Calls don't end a value's life here: whether they do is the question.
    let mut is_live_out = vec![false; predecessors.len()];
    let mut live_in: Vec<_> = (0..uses.len())
        .filter(|&index| uses[index] == Some(ScratchUse::Read))
        .collect();
    while let Some(node) = live_in.pop() {
        for &from in &predecessors[node] {
            if !std::mem::replace(&mut is_live_out[from], true)
                && uses.get(from).is_none_or(Option::is_none)
            {
                live_in.push(from);
            }
        }
    }
    let is_free = |block: BlockId, site: u64| {
        let is_read_after = first_use(site, cfg[block].origin.end)
            .map_or(is_live_out[block.index()], |first| {
                first == ScratchUse::Read
            });
        !is_read_after && first_use(cfg[block].start(), site).is_none()
    };
    let mut sites: Vec<_> = cfg
        .indirect_calls
        .iter()
        .map(|call| (call.site, call.block))
        .filter(|&(site, block)| (cfg[block].start()..cfg[block].origin.end).contains(&site))
        .collect();
    sites.sort_unstable();
    sites.dedup();
    sites
        .into_iter()
        .filter(|&(site, block)| is_free(block, site))
        .map(|(site, _)| site)
        .collect()
}
