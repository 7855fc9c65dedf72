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
    /// Whether the file asks for 2 MiB pages for its hot code as it is loaded.
    pub hugify: bool,
    /// Whether an executable asks for 2 MiB pages for its heap as it starts.
    pub huge_heap: bool,
    /// Whether to make the smallest file that keeps the gain.
    pub compact: bool,
    /// Whether to leave out the check that the output does what the input does.
    pub skip_verification: bool,
    pub(crate) leniency: Leniency,
    pub(crate) scoring: Scoring,
    pub(crate) debug: crate::dwarf::DebugOptions,
    pub(crate) detail: crate::report::Detail,
    /// What a training run showed, besides the profile.
    pub(crate) workload: Option<crate::report::Workload>,
    /// Whether the file is optimized with the rest of its application. It then needs no profile.
    pub(crate) is_member: bool,
    /// Where the output is to look for libraries.
    pub(crate) search_path: Option<Vec<u8>>,
    /// The words of the command, for advice to repeat.
    pub(crate) command_line: Option<String>,
    /// Hears of the phases of a long run.
    pub(crate) progress: Option<fn(&str)>,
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
