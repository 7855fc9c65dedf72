//! What the code that was run has written over the memory that it started with.

use rustc_hash::FxHashMap;

/// Eight aligned bytes. The masks have all the bits of a byte, or none.
#[derive(Clone, Copy, Default)]
struct Word {
    bits: u64,
    written: u64,
    unknown: u64,
}

#[derive(Default)]
pub struct Stores(FxHashMap<u64, Word>);

/// The words that up to eight bytes lie in: for each its number, its place in a pair of words, and the bytes' mask.
fn parts(address: u64, size: usize) -> impl Iterator<Item = (u64, u32, u64)> {
    let mask = u128::from(super::cut(!0, size)) << (address % 8 * 8);
    [(0, 0), (1, 64)]
        .map(|(next, shift)| (address / 8 + next, shift, (mask >> shift) as u64))
        .into_iter()
        .filter(|&(_, _, mask)| mask != 0)
}

impl Stores {
    /// `size` is from 1 to 8.
    pub fn store(&mut self, address: u64, size: usize, value: Option<u64>) {
        let bits = u128::from(value.unwrap_or(0)) << (address % 8 * 8);
        for (number, shift, mask) in parts(address, size) {
            let word = self.0.entry(number).or_default();
            word.bits = word.bits & !mask | (bits >> shift) as u64 & mask;
            word.written |= mask;
            word.unknown = word.unknown & !mask | value.map_or(mask, |_| 0);
        }
    }

    /// `before` gives what the bytes held at the start.
    pub fn load(
        &self,
        address: u64,
        size: usize,
        before: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        let (mut bits, mut written) = (0u128, 0u128);
        for (number, shift, mask) in parts(address, size) {
            let word = self.0.get(&number).copied().unwrap_or_default();
            if word.unknown & mask != 0 {
                return None;
            }
            bits |= u128::from(word.bits & mask) << shift;
            written |= u128::from(word.written & mask) << shift;
        }
        let [bits, written] = [bits, written].map(|both| (both >> (address % 8 * 8)) as u64);
        match super::cut(!written, size) {
            0 => Some(bits),
            rest => Some(bits | before()? & rest),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn loads_agree_with_an_array_of_bytes() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..200 {
            let (mut stores, mut bytes) = (Stores::default(), [Some(0xaa); 32]);
            for _ in 0..20 {
                let (start, size) = (random.random_range(0..24), random.random_range(1..=8));
                let place = &mut bytes[start..start + size];
                let expected = (place.iter().rev())
                    .try_fold(0, |number, &byte| Some(number << 8 | u64::from(byte?)));
                let before = || Some(0xaaaa_aaaa_aaaa_aaaa);
                assert_eq!(stores.load(start as u64, size, before), expected);
                if random.random() {
                    let value = random.random_bool(0.8).then(|| random.random::<u64>());
                    stores.store(start as u64, size, value);
                    for (index, byte) in place.iter_mut().enumerate() {
                        *byte = value.map(|value| value.to_le_bytes()[index]);
                    }
                }
            }
        }
    }
}
