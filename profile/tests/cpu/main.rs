//! The readers and writers of CPU profiles.

mod fdata;
mod perf;
mod text_formats;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// Feeds damaged copies of `sample` to `accepts`, which must return, and must refuse some.
fn mutate(sample: &[u8], rounds: usize, accepts: impl Fn(&[u8]) -> bool) {
    assert!(accepts(sample));
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut refusals = 0;
    for _ in 0..rounds {
        let mut bytes = sample.to_vec();
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..bytes.len());
            let end = bytes.len().min(at + random.random_range(1..9));
            match random.random_range(0..8) {
                0 => bytes.truncate(at + 1),
                1 => bytes[at..end].fill(0xff),
                2 => bytes[at..end].fill(0),
                3 => drop(bytes.drain(at + 1..end)),
                4 => drop(bytes.splice(at..at, *b"99999999999999999999")),
                5 => bytes[at] = sample[random.random_range(0..sample.len())],
                _ => bytes[at] = random.random(),
            }
        }
        refusals += usize::from(!accepts(&bytes));
    }
    assert!(refusals > 0);
}
