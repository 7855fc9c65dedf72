//! The ways to build and treat a case, and a choice among them that covers every pair of settings.

use std::collections::HashSet;
use std::fmt;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::architecture::{Architecture, with_bti};
use crate::case::Case;

/// Each axis and its values. A case's header may narrow them, and gives the values of `each`.
pub const AXES: [(&str, &[&str]); 9] = [
    ("compiler", &["gcc", "clang"]),
    ("linker", &["bfd", "gold", "lld", "mold"]),
    ("link", &["pie", "no-pie", "static", "static-pie", "shared"]),
    ("evidence", &["relocs", "symbols", "stripped"]),
    (
        "code",
        &["O2", "O0", "Os", "lto", "no-plt", "cet", "relr", "crel"],
    ),
    (
        "after",
        &["as-is", "strip", "llvm-strip", "eu-strip", "objcopy"],
    ),
    ("layout", &["shuffled", "trained"]),
    ("each", &[""]),
    (
        "form",
        &["usual", "rosegment", "patchelf", "2mib", "rebased"],
    ),
];

/// How many random rows compete for each place.
const CANDIDATES: usize = 60;
const LEAST_ROWS: usize = 3;
/// Programs are slow under QEMU, so a case that also runs natively gets no more rows there.
const EMULATED_ROWS: usize = 3;

/// One value for each axis.
pub struct Row {
    pub architecture: Architecture,
    values: Vec<String>,
    pub seed: u64,
}

impl Row {
    pub fn get(&self, axis: &str) -> &str {
        &self.values[AXES.iter().position(|&(name, _)| name == axis).unwrap()]
    }

    /// Whether the tools can build it.
    fn is_possible(&self) -> bool {
        let (compiler, linker, link) = (self.get("compiler"), self.get("linker"), self.get("link"));
        let is_static = link.starts_with("static");
        let has_code = match self.get("code") {
            "lto" if compiler == "gcc" => linker != "lld",
            "lto" => linker == "lld",
            "relr" => matches!(linker, "bfd" | "lld") && !matches!(link, "no-pie" | "static"),
            "crel" => (compiler, linker, self.get("evidence")) == ("clang", "lld", "relocs"),
            _ => true,
        };
        let keeps_relocations = !(linker == "gold" && is_static) && linker != "mold";
        let has_form = match self.get("form") {
            "rosegment" => linker == "bfd",
            // GNU strip and eu-strip break what patchelf has written.
            "patchelf" => {
                !is_static
                    && matches!(self.get("after"), "as-is" | "llvm-strip")
                    && self.get("evidence") != "stripped"
            }
            // glibc's start-up code takes its own base for 0.
            "rebased" => link != "static-pie",
            _ => true,
        };
        let suits_architecture = self.architecture == Architecture::X86_64
            || match self.get("code") {
                _ if self.get("form") == "rosegment"
                    || (compiler == "gcc" && !matches!(linker, "bfd" | "gold")) =>
                {
                    false
                }
                // The static C library has no marks, and the other forms break the input itself.
                "cet" => {
                    !is_static
                        && matches!(linker, "bfd" | "lld")
                        && matches!(self.get("form"), "usual" | "2mib")
                }
                "relr" => linker == "lld" && !is_static,
                _ => true,
            };
        has_code
            && suits_architecture
            && has_form
            && (linker, link) != ("gold", "static-pie")
            && (self.get("evidence") != "relocs" || keeps_relocations)
    }

    /// Every pair of its settings, each with itself included.
    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let after = |index| self.values[index..].iter().map(String::as_str);
        (0..AXES.len()).flat_map(move |index| {
            after(index).map(move |second| (self.values[index].as_str(), second))
        })
    }

    /// The flags for compiling and linking, but for the kind of link.
    pub fn flags(&self) -> String {
        let code = match self.get("code") {
            "O0" => "-O0",
            "Os" => "-Os",
            "lto" => "-O3 -flto",
            "no-plt" => "-O2 -fno-plt -Wl,-z,now",
            "cet" if self.architecture == Architecture::AArch64 => &format!("-O2 {}", with_bti()),
            "cet" => "-O2 -fcf-protection=full",
            "relr" => "-O2 -Wl,-z,pack-relative-relocs",
            "crel" => "-O2 -Wa,--crel,--allow-experimental-crel",
            _ => "-O2",
        };
        let evidence = if self.get("evidence") == "relocs" {
            "-Wl,--emit-relocs"
        } else {
            ""
        };
        let linker = self.get("linker");
        let form = match (self.get("form"), linker) {
            ("rosegment", _) => &format!("-B{} -Wl,--rosegment", crate::common::new_binutils()),
            ("2mib", _) => "-Wl,-z,max-page-size=0x200000",
            ("rebased", "bfd" | "gold") => "-Wl,-Ttext-segment=0x12340000",
            ("rebased", _) => "-Wl,--image-base=0x12340000",
            _ => "",
        };
        format!("{code} -fuse-ld={linker} {evidence} {form}")
    }

    pub fn link_flags(&self) -> &'static str {
        match self.get("link") {
            "pie" => "-fPIE -pie",
            "no-pie" => "-fno-pic -no-pie",
            "static" => "-fno-pic -static",
            "static-pie" => "-fPIE -static-pie",
            _ => "-fPIC -shared",
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let values = self.values.join(",").replace(",,", ",");
        write!(out, "{},{values}", self.architecture.name())
    }
}

/// Gives each case a few rows, preferring pairs of settings that no case has had yet. With `$RBOLT_MATRIX` set to a
/// seed, every case gets every pair.
pub struct Selector {
    architecture: Architecture,
    random: Xoshiro256PlusPlus,
    is_exhaustive: bool,
    covered: HashSet<(String, String)>,
}

impl Selector {
    pub fn new(architecture: Architecture) -> Self {
        let seed = std::env::var("RBOLT_MATRIX").ok();
        Self {
            architecture,
            is_exhaustive: seed.is_some(),
            random: Xoshiro256PlusPlus::seed_from_u64(
                seed.map_or(0, |seed| seed.parse().expect("a seed")),
            ),
            covered: HashSet::new(),
        }
    }

    pub fn rows(&mut self, case: &Case) -> Vec<Row> {
        let architectures = case.values("architecture");
        if (architectures.as_ref()).is_some_and(|it| !it.contains(&self.architecture.name())) {
            return Vec::new();
        }
        let is_capped = self.architecture == Architecture::AArch64
            && architectures.is_none()
            && !self.is_exhaustive;
        if self.is_exhaustive {
            self.covered.clear();
        }
        let axes = AXES.map(|(axis, values)| case.values(axis).unwrap_or(values.to_vec()));
        let axes = axes.map(|values| case.possible_on(self.architecture, values));
        // These change the code most, so each case sees all their values.
        let mut wanted: HashSet<&str> = [0, 2, 3, 6, 7]
            .iter()
            .flat_map(|&axis| axes[axis].clone())
            .collect();
        let mut rows: Vec<Row> = Vec::new();
        loop {
            let candidates = std::iter::repeat_with(|| Row {
                architecture: self.architecture,
                values: axes
                    .iter()
                    .map(|values| values.choose(&mut self.random).unwrap().to_string())
                    .collect(),
                seed: self.random.random_range(0..1000),
            });
            let candidates: Vec<_> = candidates
                .take(50 * CANDIDATES)
                .filter(Row::is_possible)
                .take(CANDIDATES)
                .collect();
            let gain = |row: &Row| {
                let is_new = |&(first, second): &(&str, &str)| {
                    !self.covered.contains(&(first.into(), second.into()))
                };
                let values = row
                    .values
                    .iter()
                    .filter(|value| wanted.contains(value.as_str()));
                (values.count(), row.pairs().filter(is_new).count())
            };
            let best = candidates
                .into_iter()
                .max_by_key(gain)
                .expect("a way to build it");
            let (values, pairs) = gain(&best);
            let is_repeat = rows.iter().any(|row| row.values == best.values);
            let wants_more =
                values > 0 || rows.len() < LEAST_ROWS || (self.is_exhaustive && pairs > 0);
            if is_repeat || !wants_more || (is_capped && rows.len() == EMULATED_ROWS) {
                return rows;
            }
            wanted.retain(|value| !best.values.iter().any(|chosen| chosen == value));
            self.covered.extend(
                best.pairs()
                    .map(|(first, second)| (first.into(), second.into())),
            );
            rows.push(best);
        }
    }
}
