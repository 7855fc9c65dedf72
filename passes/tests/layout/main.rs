//! Block order, function order and splitting, against worked examples and plain scorers.

mod blocks;
mod functions;
mod plain_split;
mod split;

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus as Random;

fn seeded(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

fn assert_permutation(order: &[u32], length: usize) {
    let mut sorted = order.to_vec();
    sorted.sort_unstable();
    assert!(sorted.into_iter().eq(0..length as u32), "{order:?}");
}

fn nodes(sizes_and_counts: &[(u32, u64)]) -> Vec<rbolt_passes::layout::Node> {
    (sizes_and_counts.iter())
        .map(|&(size, count)| rbolt_passes::layout::Node { size, count })
        .collect()
}
