//! Where a function's counts came from, so that no report passes a guess for a fact.

use fixedbitset::FixedBitSet;

use super::BlockId;

/// From the surest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CountSource {
    /// The profile has it, or it follows by addition from what the profile has.
    #[default]
    Counted,
    /// Fitted to samples, or to the counts around it.
    Inferred,
    /// From the function's calls and the shape of its code alone.
    Guessed,
}

#[derive(Default)]
pub struct Provenance {
    /// Of the function's counts as a whole.
    pub source: CountSource,
    /// Of its entry count.
    pub calls: CountSource,
    /// How much more often its entry ran than the recorded calls explain.
    pub unrecorded_calls: u64,
    /// The blocks that kept the profile's own count, though others did not.
    pub counted_blocks: FixedBitSet,
}

impl Provenance {
    /// Every count has this source.
    pub fn all(source: CountSource) -> Self {
        Self {
            source,
            calls: source,
            ..Self::default()
        }
    }

    pub fn of_block(&self, block: BlockId) -> CountSource {
        match self.counted_blocks.contains(block.index()) {
            true => CountSource::Counted,
            false => self.source,
        }
    }
}
