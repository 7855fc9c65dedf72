//! A random layout, with which any program's own tests become tests of rbolt.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::{FunctionLayout, Layout};
use crate::cfg::Cfg;

pub fn shuffled(cfgs: &[Cfg], seed: u64) -> Layout {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let seeds: Vec<u64> = cfgs.iter().map(|_| random.random()).collect();
    let shuffle_function = |(cfg, seed): (&Cfg, u64)| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut blocks: Vec<_> = cfg.live_ids().collect();
        blocks[1..].shuffle(&mut random);
        let mut cuts = [(); 2].map(|()| random.random_range(1..=blocks.len() as u32) as usize);
        cuts.sort_unstable();
        FunctionLayout::cut(&blocks, cuts[0], cuts[1], None)
    };
    let mut order: Vec<_> = (0..cfgs.len() as u32).collect();
    order.shuffle(&mut random);
    Layout::in_function_order(
        cfgs,
        cfgs.par_iter().zip(seeds).map(shuffle_function).collect(),
        &order,
    )
}
