//! A random layout, with which any program's own tests become tests of rbolt.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::{FunctionLayout, Layout, cold};
use crate::ir::Cfg;

/// One function in this many leaves its cold blocks in the old body.
const PARTIAL_ONE_IN: u32 = 4;

pub fn shuffled(cfgs: &[Cfg], may_be_partial: Vec<bool>, seed: u64) -> Layout {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let seeds: Vec<u64> = cfgs.iter().map(|_| random.random()).collect();
    let shuffle_function = |(cfg, seed, may_be_partial): (&Cfg, u64, bool)| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut blocks: Vec<_> = cfg.live_ids().collect();
        blocks[1..].shuffle(&mut random);
        let mut cuts = [(); 2].map(|()| random.random_range(1..=blocks.len() as u32) as usize);
        cuts.sort_unstable();
        let trampolines = match may_be_partial && random.random_ratio(1, PARTIAL_ONE_IN) {
            true => cold::leave_behind(cfg, &mut blocks, cuts[1]),
            false => Vec::new(),
        };
        FunctionLayout::cut(&blocks, cuts[0], cuts[1], None, trampolines)
    };
    let mut order: Vec<_> = (0..cfgs.len() as u32).collect();
    order.shuffle(&mut random);
    Layout::in_function_order(
        cfgs,
        (cfgs, seeds, may_be_partial)
            .into_par_iter()
            .map(shuffle_function)
            .collect(),
        &order,
        0.0,
        0.0,
    )
}
