//! Emits the functions that are being optimized.

use rayon::prelude::*;

use super::phases::runs_of_hot_blocks;
use super::start_up::{StartUp, Wishes};
use super::{Linked, Place, Setting, assemble, link};
use crate::base::error::Result;
use crate::counts::select::Selection;
use crate::ir::Cfg;
use crate::ir::address_map::Temperature;
use crate::ir::origin::Origin;
use crate::lift::Program;
use crate::order::{FunctionLayout, Layout, add_cold_ways_out};

/// What a report says of one function's copy.
pub struct Emitted {
    /// By block.
    pub places: Vec<Place>,
    pub taken_branches: u64,
    pub bytes_run: f64,
}

pub struct Choices {
    pub start_up: Wishes,
    /// Unless a report will list them, each graph loses its blocks, so that their memory serves what follows.
    pub keeps_blocks: bool,
    pub origin: Origin,
    pub is_compact: bool,
}

pub fn optimized<'a>(
    program: &'a Program<'a>,
    selection: &mut Selection<'a>,
    layout: &mut Layout,
    choices: &Choices,
) -> Result<(Linked, Vec<Emitted>)> {
    // Short branches between fragments keep veneers out of the hot lines. Only linking shows whether they all reach.
    if may_have_near_fragments(program, &selection.cfgs, layout) {
        let is_shuffle = matches!(choices.origin, Origin::Shuffled { .. });
        for cfg in &mut selection.cfgs {
            cfg.has_near_fragments = !is_shuffle || cfg.function.0 % 2 == 0;
        }
        if !choices.is_compact {
            add_cold_ways_out(program, &mut selection.cfgs, layout, is_shuffle);
        }
        let keeping = Choices {
            keeps_blocks: true,
            ..*choices
        };
        if let Ok(done) = emit(program, selection, layout, &keeping) {
            return Ok(done);
        }
        log::trace!("the fragments lie too far apart for short branches");
        (selection.cfgs.iter_mut()).for_each(|cfg| cfg.has_near_fragments = false);
    }
    emit(program, selection, layout, choices)
}

/// A function's hot and cold fragments lie about as far apart as the hot and warm sections are long.
fn may_have_near_fragments(program: &Program, cfgs: &[Cfg], layout: &Layout) -> bool {
    let mut sizes = layout.order.iter().flat_map(|&(index, number)| {
        let plan = &layout.functions[index as usize].fragments[number as usize];
        let blocks = plan.blocks.iter();
        let counted = blocks.filter(|_| plan.temperature != Temperature::Cold);
        counted.map(move |&id| u64::from(cfgs[index as usize][id].size()))
    });
    let reach = program.arch.reach_between_fragments();
    reach != 0 && sizes.try_fold(reach, u64::checked_sub).is_some()
}

fn emit<'a>(
    program: &'a Program<'a>,
    selection: &mut Selection<'a>,
    layout: &Layout,
    choices: &Choices,
) -> Result<(Linked, Vec<Emitted>)> {
    let price = layout.padding_price;
    let cfgs = &mut selection.cfgs;
    let follow = |(cfg, function): (&Cfg<'a>, &FunctionLayout)| {
        let leader = &cfgs[cfg.shares_copy_of? as usize];
        Some(assemble(program, cfg, leader, &function.fragments, price))
    };
    let followers: Vec<_> = cfgs.par_iter().zip(&layout.functions).map(follow).collect();
    let (mut objects, figures): (Vec<_>, Vec<_>) = (cfgs, &layout.functions, followers)
        .into_par_iter()
        .map(|(cfg, function, follower)| {
            let mut object = follower
                .unwrap_or_else(|| assemble(program, cfg, cfg, &function.fragments, price))
                .with_trampolines(
                    cfg,
                    function.trampolines.iter().chain(&cfg.trampolines).copied(),
                );
            object.phase_runs = runs_of_hot_blocks(cfg, &object, &selection.phases);
            let figures = (function.taken_branches(cfg), cfg.bytes_run());
            if !choices.keeps_blocks {
                (cfg.blocks, cfg.rows) = (Vec::new(), None);
            }
            (object, figures)
        })
        .unzip();

    let start_up = StartUp::plan(program, &objects, choices.start_up);
    let (start, margin) = start_up.start_and_margin(program);
    let setting = Setting {
        start,
        margin,
        order: &layout.order,
        frozen: &selection.frozen(),
        padding_price: price,
        runtime_frame: None,
        origin: choices.origin,
        is_compact: choices.is_compact,
    };
    let mut linked = link(program, &mut objects, &setting)?;
    start_up.add(program, &mut linked)?;
    let emitted = (objects, &linked.map.functions, figures)
        .into_par_iter()
        .map(|(object, mapped, (taken_branches, bytes_run))| Emitted {
            places: object.into_places(mapped),
            taken_branches,
            bytes_run,
        })
        .collect();
    Ok((linked, emitted))
}
