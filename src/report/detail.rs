//! How much a report holds, and of which functions.

use rayon::prelude::*;
use regex::Regex;

use super::Outcome;
use crate::ir::FunctionId;
use rbolt_common::text::demangle;

/// A page takes about 10 bytes for each byte of code that it shows.
const USUAL_CODE_BYTES: u64 = 250_000;
const USUAL_FUNCTIONS: usize = 200;

/// The default is every figure and every function, but no code.
#[derive(Clone, Debug, Default)]
pub(crate) struct Detail {
    /// Whether nothing but the summary will be read.
    pub is_summary_only: bool,
    pub limit: Limit,
    /// Names functions whose code is wanted, however cold they are.
    pub pattern: Option<Regex>,
}

/// How many of the hottest functions come with their code.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Limit {
    /// As many as keep the file small.
    Usual,
    Functions(usize),
}

impl Default for Limit {
    fn default() -> Self {
        Self::Functions(0)
    }
}

impl Limit {
    /// `sizes` are the functions', hottest first.
    pub(super) fn count(self, sizes: impl Iterator<Item = u64>) -> usize {
        let mut total = 0;
        let has_room = |&size: &u64| {
            let before = total;
            total += size;
            before < USUAL_CODE_BYTES
        };
        match self {
            Self::Usual => sizes.take(USUAL_FUNCTIONS).take_while(has_room).count(),
            Self::Functions(count) => count,
        }
    }
}

impl Detail {
    /// Those with a symbol that the pattern matches whole, so that `read` is not `pread` too. If there are none, those
    /// with a match anywhere in their plain or demangled name. Ascending.
    pub(super) fn requested_functions(&self, outcome: &Outcome) -> Vec<FunctionId> {
        let Some(pattern) = &self.pattern else {
            return Vec::new();
        };
        let (input, selection) = (outcome.input, outcome.selection);
        let moved = selection.cfgs.iter().map(|cfg| cfg.function);
        let mut known: Vec<_> = moved
            .chain(selection.left_alone.iter().map(|left| left.function))
            .collect();
        known.sort_unstable();
        let mut whole = input
            .names
            .matching(&[pattern.to_string()])
            .unwrap_or_default();
        if !whole.is_empty() {
            whole.retain(|function| known.binary_search(function).is_ok());
            return whole;
        }
        let is_match = |&function: &FunctionId| {
            let name = input.names.name(function);
            pattern.is_match(&name) || pattern.is_match(&demangle(&name))
        };
        known.into_par_iter().filter(is_match).collect()
    }
}
