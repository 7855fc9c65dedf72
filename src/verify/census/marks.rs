//! A set of places in the input's code, which several threads can add to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::verify::image::Image;

/// One bit for each byte of the executable segments, by its offset in the file. Other bytes are never marked.
pub struct Marks {
    first_word: u64,
    words: Vec<AtomicU64>,
}

impl Marks {
    pub fn new(image: &Image) -> Self {
        let code = || image.loads.iter().filter(|load| load.is_executable());
        let first_word = code().map(|load| load.p_offset / 64).min().unwrap_or(0);
        let ends = code().map(|load| (load.p_offset + load.p_filesz) / 64 + 1);
        let words = (first_word..ends.max().unwrap_or(0)).map(|_| 0.into());
        Self {
            first_word,
            words: words.collect(),
        }
    }

    #[inline]
    fn word(&self, word: u64) -> Option<&AtomicU64> {
        self.words.get(word.wrapping_sub(self.first_word) as usize)
    }

    #[inline]
    fn bits(&self, word: u64) -> u64 {
        self.word(word).map_or(0, |bits| bits.load(Relaxed))
    }

    pub fn set(&self, offset: u64) {
        // Reading is much cheaper than an atomic step, and most calls' targets are marked already.
        if !self.has(offset) {
            self.set_in_word(offset / 64, 1 << (offset % 64));
        }
    }

    #[inline]
    pub fn set_in_word(&self, word: u64, bits: u64) {
        self.word(word).map(|word| word.fetch_or(bits, Relaxed));
    }

    pub fn has(&self, offset: u64) -> bool {
        self.bits(offset / 64) >> (offset % 64) & 1 != 0
    }

    /// Those of the 64 bytes from `offset` on.
    #[inline]
    pub fn window(&self, offset: u64) -> u64 {
        let [low, high] = [0, 1].map(|step| u128::from(self.bits(offset / 64 + step)));
        ((high << 64 | low) >> (offset % 64)) as u64
    }
}
