//! The network that weighs a branch's clues. Each known clue has a row of weights. The rows are summed, and the sums
//! that are positive are weighed once more. It works in integers, so that every machine gets the same answer.
//!
//! `weights.bin` is a list of rows, each after its clue as four little-endian bytes. `bench-binaries/train-odds` makes it.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::clues::Clue;

pub const WIDTH: usize = 16;
/// What a stored 1 stands for, in a clue's row and in the last weighing.
pub const ROW_UNIT: f64 = 1.0 / 128.0;
pub const OUTPUT_UNIT: f64 = 1.0 / 32.0;
/// These are no clue's numbers. Their rows are the one that is always added, and the last weighing.
pub const BIAS: Clue = 0;
pub const OUTPUT: Clue = 1;
/// No guess is surer than this, as samples must be able to overrule it.
const SUREST: f64 = 7.0;

pub struct Network {
    pub rows: FxHashMap<Clue, [i8; WIDTH]>,
}

impl Network {
    pub fn trained() -> &'static Self {
        static NETWORK: LazyLock<Network> =
            LazyLock::new(|| Network::read(include_bytes!("weights.bin")));
        &NETWORK
    }

    pub fn read(bytes: &[u8]) -> Self {
        let row = |&[a, b, c, d, ref row @ ..]: &[u8; 4 + WIDTH]| {
            (Clue::from_le_bytes([a, b, c, d]), row.map(u8::cast_signed))
        };
        Self {
            rows: bytes.as_chunks().0.iter().map(row).collect(),
        }
    }

    /// That the branch is taken.
    pub fn log_odds(&self, clues: &[Clue]) -> f64 {
        let mut sums = self.rows[&BIAS].map(i32::from);
        for row in clues.iter().filter_map(|clue| self.rows.get(clue)) {
            (sums.iter_mut().zip(row)).for_each(|(sum, &weight)| *sum += i32::from(weight));
        }
        let terms = sums.into_iter().zip(self.rows[&OUTPUT]);
        let total: i32 = terms
            .map(|(sum, weight)| sum.max(0) * i32::from(weight))
            .sum();
        (f64::from(total) * ROW_UNIT * OUTPUT_UNIT).clamp(-SUREST, SUREST)
    }
}
