//! Decides whether the labels whose addresses are taken move with the code. They all do, in their own tables, or none
//! does, so that each keeps a single value. A jump to a label that stayed runs on in the old body.

use rustc_hash::FxHashSet;

use super::evidence::{Mention, Use};
use super::listing::Listing;
use super::reason::Reason;
use super::skeleton::Destinations;
use super::tables::Resolution;
use crate::x86::Flow;

/// A pointer this close to the entry is more likely the function's own, with a tag in its low bits.
const TAG_LIMIT: u64 = 4;

#[derive(Default)]
pub struct Labels {
    /// Ascending.
    pub addresses: Vec<u64>,
    /// Where the words that hold them are.
    words: FxHashSet<u64>,
}

/// The mentions of addresses inside the function, other than its entry.
pub fn inner_mentions<'l>(listing: &'l Listing) -> impl Iterator<Item = &'l Mention> {
    let mentions = listing
        .parts
        .iter()
        .flat_map(|(addresses, _)| listing.program.mentions(addresses.clone()));
    mentions.filter(|mention| mention.target != listing.entry())
}

impl Labels {
    /// The labels that relocations and decoding prove, if they can move.
    pub fn proven(listing: &Listing) -> Result<Self, Reason> {
        let has_indirect_jump = listing.instructions().iter().any(|instruction| {
            instruction.flow == Flow::IndirectJump && instruction.slot().is_none()
        });
        for mention in inner_mentions(listing)
            .filter(|mention| mention.usage.is_movable() || mention.usage == Use::Fixed)
        {
            let is_from_outside =
                matches!(mention.usage, Use::Code(_)) && !listing.holds(mention.place);
            // Another function's table marks an unreachable case by its own end, where a fragment of ours may start.
            let is_fragment_start = listing
                .parts
                .iter()
                .any(|(addresses, _)| addresses.start == mention.target);
            if (is_from_outside || !has_indirect_jump) && !is_fragment_start {
                return Err(Reason::AddressInUse);
            }
        }
        let words = inner_mentions(listing)
            .filter(|mention| matches!(mention.usage, Use::Word | Use::Relocated(_)));
        Ok(Self::from_words(
            listing,
            words
                .filter(|_| has_indirect_jump)
                .map(|mention| (mention.place, mention.target)),
        ))
    }

    /// Without relocations, a word is proven to be a label by lying within the bound of a table of nothing else.
    pub fn in_bounded_tables(listing: &Listing, resolution: &Resolution) -> Self {
        let tables = resolution
            .label_tables
            .iter()
            .map(|&table| &resolution.tables[table]);
        Self::from_words(
            listing,
            tables.flat_map(|table| {
                (table.address..)
                    .step_by(8)
                    .zip(table.targets.iter().copied())
            }),
        )
    }

    /// `words` are places and their targets. The result is empty unless every other use of these labels can move too.
    fn from_words(listing: &Listing, words: impl Iterator<Item = (u64, u64)>) -> Self {
        let (words, mut addresses): (FxHashSet<_>, Vec<_>) = words.unzip();
        addresses.sort_unstable();
        addresses.dedup();
        let is_label = |&address: &u64| {
            listing.arrival(address).is_some() && address.wrapping_sub(listing.entry()) >= TAG_LIMIT
        };
        let can_follow = |mention: &Mention| match (
            mention.usage,
            addresses.binary_search(&mention.target).is_ok(),
        ) {
            (Use::Code(_), is_listed) => is_listed && listing.holds(mention.place),
            (Use::Suspect | Use::Number { .. }, is_listed) => {
                !is_listed || words.contains(&mention.place)
            }
            (usage, _) => usage.is_movable(),
        };
        if addresses.iter().all(is_label) && inner_mentions(listing).all(can_follow) {
            Self { addresses, words }
        } else {
            Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty()
    }

    pub fn moves_word(&self, place: u64) -> bool {
        self.words.contains(&place)
    }

    /// What is known of indirect jumps before any table is.
    pub fn destinations(&self, listing: &Listing) -> Destinations {
        if self.is_empty() {
            return Destinations::default();
        }
        let mut set: Vec<_> = self
            .addresses
            .iter()
            .filter_map(|&label| listing.arrival(label))
            .collect();
        set.dedup();
        Destinations {
            sets: vec![set],
            labels: Some(0),
            ..Destinations::default()
        }
    }
}
