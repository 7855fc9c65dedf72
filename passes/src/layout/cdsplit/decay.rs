//! `(length + 1)^-power`, from tables and a short series. It is exact to rounding, gives the same
//! bits on every machine, and is many times faster than a general power function.

/// How many terms of the binomial series are kept.
pub const SERIES_TERMS: usize = 20;

const FRACTION_BITS: u32 = 52;
const EXPONENT_BIAS: u64 = 1023;
const INDEX_BITS: u32 = 8;

pub struct Decay {
    /// Of `(1 + x)^-power`, by powers of x.
    pub series: [f64; SERIES_TERMS],
    /// `(2^exponent)^-power`.
    by_exponent: [f64; 64],
    /// For each slice of the range from 1 to 2: its middle, and that to the `-power`.
    by_fraction: [(f64, f64); 1 << INDEX_BITS],
}

impl Decay {
    pub fn new(power: f64) -> Self {
        let mut series = [1.0; SERIES_TERMS];
        for term in 1..SERIES_TERMS {
            series[term] = -series[term - 1] * (power + (term - 1) as f64) / term as f64;
        }
        Self {
            series,
            by_exponent: std::array::from_fn(|exponent| {
                libm::pow((1u64 << exponent) as f64, -power)
            }),
            by_fraction: std::array::from_fn(|index| {
                let middle = 1.0 + (index as f64 + 0.5) / f64::from(1 << INDEX_BITS);
                (middle, libm::pow(middle, -power))
            }),
        }
    }

    pub fn at(&self, length: i64) -> f64 {
        debug_assert!(length >= 0);
        if length == 0 {
            return 1.0;
        }
        let bits = ((length + 1) as f64).to_bits();
        let exponent = (bits >> FRACTION_BITS) - EXPONENT_BIAS;
        let fraction = bits & ((1 << FRACTION_BITS) - 1);
        let (middle, at_middle) =
            self.by_fraction[(fraction >> (FRACTION_BITS - INDEX_BITS)) as usize];
        let x = (f64::from_bits(EXPONENT_BIAS << FRACTION_BITS | fraction) - middle) / middle;
        let [_, a, b, c, d, e, ..] = self.series;
        let correction = 1.0 + x * (a + x * (b + x * (c + x * (d + x * e))));
        self.by_exponent[exponent as usize] * at_middle * correction
    }
}
