//! Emits the functions that are being optimized.

use rayon::prelude::*;

use super::{Linked, Place, Setting, assemble, huge_pages, link};
use crate::cfg::Cfg;
use crate::elf::write::first_free_address;
use crate::error::Result;
use crate::layout::{FunctionLayout, Layout};
use crate::lift::Program;
use crate::options::Options;
use crate::select::Selection;

/// What a report says of one function's copy.
pub struct Emitted {
    /// By block.
    pub places: Vec<Place>,
    pub taken_branches: u64,
}

/// Unless a report will list them, each graph loses its blocks, so that their memory serves what follows.
pub fn optimized<'a>(
    program: &'a Program<'a>,
    selection: &mut Selection<'a>,
    layout: &Layout,
    options: &Options,
) -> Result<(Linked, Vec<Emitted>)> {
    let (binary, price) = (program.binary, layout.padding_price);
    let cfgs = &mut selection.cfgs;
    let follow = |(cfg, function): (&Cfg<'a>, &FunctionLayout)| {
        let leader = &cfgs[cfg.shares_copy_of? as usize];
        Some(assemble(binary, cfg, leader, &function.fragments, price))
    };
    let followers: Vec<_> = cfgs.par_iter().zip(&layout.functions).map(follow).collect();
    let (objects, taken): (Vec<_>, Vec<_>) = (cfgs, &layout.functions, followers)
        .into_par_iter()
        .map(|(cfg, function, follower)| {
            let object = follower
                .unwrap_or_else(|| assemble(binary, cfg, cfg, &function.fragments, price))
                .with_ways_back(
                    cfg,
                    function.ways_back.iter().chain(&cfg.ways_back).copied(),
                );
            let taken = function.taken_branches(cfg);
            if options.detail.is_summary_only {
                (cfg.blocks, cfg.rows) = (Vec::new(), None);
            }
            (object, taken)
        })
        .unzip();

    let hugify = options.hugify && binary.is_executable();
    let (start, margin) = if hugify {
        (huge_pages::code_start(binary), huge_pages::MARGIN)
    } else {
        (first_free_address(binary), 0)
    };
    let setting = Setting {
        start,
        margin,
        order: &layout.order,
        frozen: &selection.frozen(),
        padding_price: price,
        counters: None,
        runtime_frame: None,
    };
    let mut linked = link(program, &objects, &setting)?;
    if hugify {
        huge_pages::add_start_up(binary, &mut linked)?;
    }
    let emitted = (objects, &linked.map.functions, taken)
        .into_par_iter()
        .map(|(object, mapped, taken_branches)| Emitted {
            places: object.into_places(mapped),
            taken_branches,
        })
        .collect();
    Ok((linked, emitted))
}
