//! Decides how far each function's counts can be trusted. Nothing here changes a count.

use rustc_hash::FxHashSet;

use crate::ir::provenance::{CountSource, Provenance};
use crate::ir::{Block, BlockId, Cfg, Exit, Role};
use crate::lift::Program;

fn branches(block: &Block) -> bool {
    matches!(block.exit, Exit::Branch { .. })
}

/// For counts that are as the records gave them, with the `inflow` of each block.
///
/// Records that don't add up lack something. llvm-bolt's lack both ways on from a branch to another fragment, and the
/// counts around that are off too, so none of such a function's passes for counted.
pub fn of_records(cfg: &Cfg, inflow: &[u64]) -> Provenance {
    let adds_up = |id: BlockId| {
        let block = &cfg[id];
        let counts = block.exit.edges().map(|edge| edge.count);
        // A call need not come back.
        let may_stop = !branches(block) || block.pieces.iter().any(|it| it.role != Role::Plain);
        let outflow = counts.fold(0, u64::saturating_add);
        (id == BlockId::ENTRY || inflow[id.index()] == block.count)
            && (may_stop || outflow == block.count)
    };
    let unrecorded_calls = cfg[BlockId::ENTRY].count.saturating_sub(inflow[0]);
    let counted_if = |is_counted| match is_counted {
        true => CountSource::Counted,
        false => CountSource::Inferred,
    };
    let is_whole = cfg.ids().all(adds_up);
    Provenance {
        source: counted_if(is_whole),
        calls: counted_if(is_whole && unrecorded_calls == 0),
        unrecorded_calls,
        ..Provenance::default()
    }
}

/// `known` and `calls` are what the records said of each block, and of the entry, before counts were inferred.
pub fn after_inference(
    cfg: &Cfg,
    known: &[Option<u64>],
    calls: u64,
    is_opaque: bool,
) -> Provenance {
    let inside = &known[1..];
    let lacks_evidence = inside.contains(&None) && inside.iter().flatten().all(|&count| count == 0);
    let is_kept = |&index: &usize| known[index] == Some(cfg.blocks[index].count);
    Provenance {
        source: match is_opaque || lacks_evidence {
            true => CountSource::Guessed,
            false => CountSource::Inferred,
        },
        calls: match calls != 0 && calls == cfg.entry_count {
            true => CountSource::Counted,
            false => CountSource::Inferred,
        },
        unrecorded_calls: 0,
        counted_blocks: (0..known.len()).filter(is_kept).collect(),
    }
}

/// llvm-bolt counts a call where it is made, and so may miss those from a function that it can't instrument.
pub fn doubt_callees_of_unrecorded(program: &Program, cfgs: &mut [Cfg]) {
    let (mut callees, mut has_indirect_call) = (FxHashSet::default(), false);
    for block in (cfgs.iter().filter(|cfg| cfg.keeps_order)).flat_map(|cfg| &cfg.blocks) {
        callees.extend((block.direct_calls()).map(|(to, _)| program.past_linkage_table(to)));
        has_indirect_call |= (block.pieces.iter()).any(|piece| piece.role == Role::IndirectCall);
    }
    for cfg in cfgs {
        let entry = program.entry(cfg.function);
        let is_pointed_to = || !program.references(entry..entry + 1).is_empty();
        // The records of a function's own branches bear out its calls, if they add up.
        let is_borne_out = || {
            cfg.provenance.source == CountSource::Counted
                && (cfg.blocks.iter()).any(|block| block.count != 0 && branches(block))
        };
        if (callees.contains(&entry) || (has_indirect_call && is_pointed_to())) && !is_borne_out() {
            let provenance = &mut cfg.provenance;
            provenance.calls = provenance.calls.max(CountSource::Inferred);
            provenance.source = provenance.source.max(CountSource::Inferred);
            provenance.counted_blocks.clear();
        }
    }
}
