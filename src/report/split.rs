//! Why a function's hot part ends where it does.

use serde::Serialize;

use super::wording::{shown_name, signed};
use super::{Candidate, FunctionReport, Outcome};
use crate::order::SplitStrategy;
use rbolt_common::page::number::{count, counted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SplitReason {
    SharedCopy,
    Shuffled,
    StrategyNone,
    NoRecords,
    StrategyProfile2,
    FewBlocks,
    NoCandidate,
    WholeScoresBest,
    SplitScoresBest,
}

impl SplitReason {
    pub fn describe(self) -> &'static str {
        match self {
            Self::SharedCopy => "It has no split of its own, as it shares another function's copy.",
            Self::Shuffled => "--shuffle chose the split at random.",
            Self::StrategyNone => "--split-strategy none leaves every function whole.",
            Self::NoRecords => {
                "No split was weighed, as the profile has no record of any branch in this function. Its blocks keep \
                 the compiler's order, and only those that the compiler had set apart are cold."
            }
            Self::StrategyProfile2 => {
                "--split-strategy profile2 keeps hot every block with a count above 0."
            }
            Self::FewBlocks => {
                "No split was weighed, as under three of its blocks have a count above 0."
            }
            Self::NoCandidate => {
                "Every block with a count above 0 stays hot, as there is no place to split that both makes the hot \
                 part smaller and keeps each block with its likeliest successor."
            }
            Self::WholeScoresBest => {
                "Every block with a count above 0 stays hot, as no split gains more for the calls that pass over \
                 this function than it costs the function's own jumps and calls."
            }
            Self::SplitScoresBest => "The hot part ends where the split with the best score lies.",
        }
    }
}

impl Outcome<'_, '_> {
    pub(super) fn split_reason(&self, index: usize) -> SplitReason {
        let (cfg, split) = (
            &self.selection.cfgs[index],
            self.layout.functions[index].split.as_ref(),
        );
        let candidates = split.map_or(&[][..], |split| &split.candidates);
        match (self.split_strategy, candidates) {
            _ if cfg.shares_copy_of.is_some() => SplitReason::SharedCopy,
            _ if self.shuffle_seed.is_some() => SplitReason::Shuffled,
            (SplitStrategy::None, _) => SplitReason::StrategyNone,
            _ if cfg.keeps_order => SplitReason::NoRecords,
            (SplitStrategy::Profile2, _) => SplitReason::StrategyProfile2,
            (_, []) => SplitReason::FewBlocks,
            (_, [_]) => SplitReason::NoCandidate,
            (_, [.., whole]) if split.is_some_and(|it| it.last_hot == whole.last_hot) => {
                SplitReason::WholeScoresBest
            }
            _ => SplitReason::SplitScoresBest,
        }
    }
}

impl FunctionReport {
    fn chosen(&self) -> Option<&Candidate> {
        (self.candidates.iter()).find(|candidate| candidate.index == self.split_index)
    }

    /// The reason, with this function's own figures.
    pub(super) fn explain_split(&self) -> String {
        if let Some(owner) = &self.shares_copy_of {
            return format!(
                "It is folded: it is identical to {}, and shares that function's copy. Its counts are shown there.",
                shown_name(owner)
            );
        }
        let (SplitReason::SplitScoresBest, Some(chosen), Some(whole)) =
            (self.split_reason, self.chosen(), self.candidates.last())
        else {
            return self.split_reason.describe().to_owned();
        };
        let [local, cover, sum] = chosen.gains(whole).map(signed);
        let saved = whole.hot_bytes.saturating_sub(chosen.hot_bytes);
        format!(
            "The hot part keeps {} of the {} blocks with a count above 0, and is about {} smaller. That changes the \
             score of the function's own jumps and calls (LocalScore) by {local}, and of the calls that pass over it \
             (CoverCallScore) by {cover}. The sum, {sum}, is the best of {} weighed. One more candidate is not to split.",
            count(u64::from(chosen.index) + 1),
            count(u64::from(whole.index) + 1),
            counted(saved.into(), "byte", "bytes"),
            counted(self.candidates.len() as u64 - 1, "split", "splits"),
        )
    }

    /// Why the hot fragment is not of the size that its candidate gives. `None` if it is, or if there was no choice.
    pub(super) fn explain_hot_bytes(&self) -> Option<String> {
        let chosen = self.chosen().filter(|_| self.candidates.len() > 1)?;
        let (estimate, written) = (u64::from(chosen.hot_bytes), self.fragments[0].size);
        let blocks = self.code.as_ref()?.blocks.iter();
        let hot = blocks.filter(|block| block.fragment == Some(0));
        let in_blocks: u64 = hot.filter_map(|block| Some(block.new?.size)).sum();
        let bytes = |number| counted(number, "byte", "bytes");
        let padding = (written > in_blocks)
            .then(|| format!("padding and veneers add {}", bytes(written - in_blocks)));
        let branches = (in_blocks != estimate).then(|| {
            let way = if in_blocks > estimate { "more" } else { "less" };
            format!(
                "its branches take {} {way}",
                bytes(in_blocks.abs_diff(estimate))
            )
        });
        let causes: Vec<_> = padding.into_iter().chain(branches).collect();
        (estimate != written).then(|| {
            format!(
                "The candidates' sizes were estimated before the code was written. The chosen one's is {}, and the \
                 hot fragment has {}: {}.",
                bytes(estimate),
                count(written),
                causes.join(", and ")
            )
        })
    }
}
