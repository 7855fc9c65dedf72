//! A set of places in the input's code, which several threads can add to.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::verify::image::Image;

/// One bit for each byte of the executable segments, by its offset in the file. Other bytes are never marked.
/// The default has room for none.
#[derive(Default)]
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

    pub fn has_room(&self) -> bool {
        !self.words.is_empty()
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
        (self.word(word).filter(|_| bits != 0)).map(|word| word.fetch_or(bits, Relaxed));
    }

    pub fn has(&self, offset: u64) -> bool {
        self.bits(offset / 64) >> (offset % 64) & 1 != 0
    }

    /// Those that are marked among `offsets`, ascending.
    pub fn within(&self, offsets: Range<u64>) -> impl Iterator<Item = u64> {
        let of_window = |start: u64| {
            let lower = |&bits: &u64| Some(bits & (bits - 1)).filter(|&rest| rest != 0);
            let first = Some(self.window(start)).filter(|&bits| bits != 0);
            std::iter::successors(first, lower)
                .map(move |bits| start + u64::from(bits.trailing_zeros()))
        };
        let end = offsets.end;
        (offsets.step_by(64).flat_map(of_window)).take_while(move |&offset| offset < end)
    }

    /// Those of the 64 bytes from `offset` on.
    #[inline]
    pub fn window(&self, offset: u64) -> u64 {
        let [low, high] = [0, 1].map(|step| u128::from(self.bits(offset / 64 + step)));
        ((high << 64 | low) >> (offset % 64)) as u64
    }
}
