//! How much a report holds, and of which functions.

use rayon::prelude::*;
use regex::Regex;

use super::Outcome;
use super::wording::shown_name;
use crate::ir::FunctionId;
use crate::lift::regex_problem;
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
    pub pattern: Option<Pattern>,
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

/// A function's name as a report shows it, an address, or a regular expression.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    text: String,
    /// Names such as `operator[]` are no regular expressions, and this says why.
    regex: Result<Regex, String>,
}

impl std::str::FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Regex::new(text).map_err(|error| regex_problem(&error)) {
            Err(problem) if !text.contains(char::is_alphanumeric) => Err(problem),
            regex => Ok(Self {
                text: text.to_owned(),
                regex,
            }),
        }
    }
}

impl Pattern {
    pub(super) fn no_match_warning(&self) -> String {
        let problem = self.regex.as_ref().err();
        format!(
            "no function in the profile matches `{}`{}; --report lists them",
            self.text,
            problem.map_or(String::new(), |problem| format!(", which is {problem}"))
        )
    }

    fn address(&self) -> Option<u64> {
        u64::from_str_radix(self.text.trim().strip_prefix("0x")?, 16).ok()
    }
}

impl Detail {
    /// The functions that the pattern names by the strictest reading that finds any, so that `read` is not `pread` too,
    /// nor `f()` every name with an `f`. Ascending.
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
        let any = |found: Vec<FunctionId>| (!found.is_empty()).then_some(found);
        let named = |is_match: &(dyn Fn(&str) -> bool + Sync)| {
            let is_named = |&function: &FunctionId| is_match(&input.names.name(function));
            any(known.par_iter().copied().filter(is_named).collect())
        };
        let in_part = |is_match: &(dyn Fn(&str) -> bool + Sync)| {
            named(&|symbol| is_match(symbol) || is_match(&demangle(symbol)))
        };
        let text = pattern.text.trim();
        // A report cuts a long name short.
        let start = text.trim_end_matches('…');
        let found = named(&|symbol| symbol == text)
            .or_else(|| named(&|symbol| demangle(symbol) == text || shown_name(symbol) == text))
            .or_else(|| Some(vec![input.program.function_at(pattern.address()?)?]))
            .or_else(|| {
                any(input
                    .names
                    .matching(&[pattern.regex.as_ref().ok()?.to_string()])
                    .ok()?)
            })
            .or_else(|| {
                let regex = pattern.regex.as_ref().ok()?;
                in_part(&|name| regex.is_match(name))
            })
            .or_else(|| in_part(&|name| name.contains(start)));
        let mut found = found.unwrap_or_default();
        found.retain(|function| known.binary_search(function).is_ok());
        found
    }
}
