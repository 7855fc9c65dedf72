//! What a caller can choose.

use std::path::PathBuf;

use rbolt_passes::layout::cdsplit::Parameters;
use regex::bytes::RegexSet;

use crate::error::{Error, ErrorKind, Result};
use crate::lift::{FunctionId, Names, Program};

/// How functions are split.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SplitStrategy {
    /// Into hot, warm and cold parts, by CDSplit
    #[default]
    #[value(name = "cdsplit")]
    CdSplit,
    /// Into the blocks that ran and those that didn't
    Profile2,
    /// Not at all
    None,
}

/// CDSplit's constants.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "CDSplit")]
pub(crate) struct Scoring {
    /// A jump scores count / (length + 1)^POWER
    #[arg(long, value_name = "POWER", default_value_t = Self::default().jump_power, value_parser = |text: &str| number(text, 1.0))]
    pub jump_power: f64,
    /// A call scores SCALE * count / (length + 1)^POWER
    #[arg(long, value_name = "POWER", default_value_t = Self::default().call_power, value_parser = |text: &str| number(text, 1.0))]
    pub call_power: f64,
    /// What calls weigh beside jumps
    #[arg(long, value_name = "SCALE", default_value_t = Self::default().call_scale, value_parser = |text: &str| number(text, 1e6))]
    pub call_scale: f64,
}

impl Default for Scoring {
    fn default() -> Self {
        let Parameters {
            jump_power,
            call_power,
            call_scale,
        } = Parameters::default();
        Self {
            jump_power,
            call_power,
            call_scale,
        }
    }
}

fn number(text: &str, limit: f64) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number| (0.0..=limit).contains(number))
        .ok_or_else(|| format!("it must be a number from 0 to {limit}"))
}

/// The settings of [`optimize`](crate::optimize). Start from [`Options::default`], which is the best safe choice.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Profile files, or folders of them. Their counts add up.
    pub profiles: Vec<PathBuf>,
    /// Optimized files on which a recording was made, if they are no longer where they ran.
    pub sampled_binaries: Vec<PathBuf>,
    /// For testing: in place of a profile, rewrite every function in an order that this seed picks.
    pub shuffle: Option<u64>,
    /// How functions are split.
    pub split_strategy: SplitStrategy,
    /// Regular expressions. A function is left alone if one matches the whole of one of its symbols.
    pub skip_functions: Vec<String>,
    /// Whether an executable moves its hot code onto 2 MiB pages as it starts.
    pub hugify: bool,
    /// Whether to leave out the check that the output does what the input does.
    pub skip_verification: bool,
    pub(crate) scoring: Scoring,
    pub(crate) debug: crate::dwarf::DebugOptions,
    pub(crate) detail: crate::report::Detail,
}

/// The functions that any of `patterns` names, ascending.
pub(crate) fn matching_functions(
    patterns: &[String],
    program: &Program,
    names: &Names,
) -> Result<Vec<FunctionId>> {
    if patterns.is_empty() {
        return Ok(Vec::new());
    }
    let set = RegexSet::new(patterns.iter().map(|pattern| format!("^(?:{pattern})$")))
        .map_err(|error| Error::new(ErrorKind::Options, regex_problem(&error)))?;
    let named = names
        .aliases()
        .filter(|&(name, address)| set.is_match(name) || set.is_match(&names.bolt_name(address)));
    let mut functions: Vec<_> = named
        .filter_map(|(_, address)| program.function_at(address))
        .collect();
    let is_unnamed_match = |&function: &FunctionId| {
        names.symbol(function).is_none() && set.is_match(names.name(function).as_bytes())
    };
    functions.extend(
        (0..program.function_count() as u32)
            .map(FunctionId)
            .filter(is_unnamed_match),
    );
    functions.sort_unstable();
    functions.dedup();
    Ok(functions)
}

/// The regex crate explains over several lines, of which the last gives the cause.
pub(crate) fn regex_problem(error: &regex::Error) -> String {
    let text = error.to_string();
    format!(
        "not a regular expression: {}",
        text.lines()
            .last()
            .unwrap_or_default()
            .trim_start_matches("error: ")
    )
}
