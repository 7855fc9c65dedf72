//! What a caller can choose.

use std::path::PathBuf;

use crate::counts::{Leniency, Sources};
use crate::order::{Scoring, SplitStrategy};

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
    pub(crate) leniency: Leniency,
    pub(crate) scoring: Scoring,
    pub(crate) debug: crate::dwarf::DebugOptions,
    pub(crate) detail: crate::report::Detail,
}

impl Options {
    pub(crate) fn sources(&self) -> Sources<'_> {
        Sources {
            paths: &self.profiles,
            copies: &self.sampled_binaries,
            leniency: self.leniency,
        }
    }
}
