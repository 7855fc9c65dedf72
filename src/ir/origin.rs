//! How an output was made. It is a second note beside the address map, and `docs/formats.md` describes it.
//!
//! It holds no name or time, so that the same input and profile give the same bytes wherever they lie.

use crate::base::bytes::{Append, Cursor};
use crate::elf::{Section, encode_note};

use super::map_note::NOTE_OWNER;

const NOTE_KIND: u32 = 0x7262_0002;
const VERSION: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Optimized(ProfileFacts),
    Shuffled { seed: u64 },
    Instrumented,
}

/// Of a profile, as it applies to one program.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ProfileFacts {
    /// A hash of its counts.
    pub fingerprint: u64,
    /// Executions of branches and calls.
    pub transfers: u64,
    pub samples: u64,
    pub is_carried_over: bool,
}

impl Origin {
    pub fn to_note(self) -> Vec<u8> {
        let mut content = Vec::new();
        content.put_uleb(VERSION);
        match self {
            Self::Optimized(facts) => {
                content.push(0);
                for number in [facts.fingerprint, facts.transfers, facts.samples] {
                    content.put_u64(number);
                }
                content.push(facts.is_carried_over.into());
            }
            Self::Shuffled { seed } => {
                content.push(1);
                content.put_u64(seed);
            }
            Self::Instrumented => content.push(2),
        }
        encode_note(NOTE_OWNER, NOTE_KIND, &content)
    }

    /// `None` if an earlier or a later rbolt wrote the section.
    pub fn from_notes(section: &Section) -> Option<Self> {
        let mut notes = section.notes();
        let note = notes.find(|note| note.owner == NOTE_OWNER && note.kind == NOTE_KIND)?;
        let mut cursor = Cursor::new(note.content, 0);
        Some(match (cursor.uleb()?, cursor.u8()?) {
            (VERSION, 0) => Self::Optimized(ProfileFacts {
                fingerprint: cursor.u64()?,
                transfers: cursor.u64()?,
                samples: cursor.u64()?,
                is_carried_over: cursor.u8()? != 0,
            }),
            (VERSION, 1) => Self::Shuffled {
                seed: cursor.u64()?,
            },
            (VERSION, 2) => Self::Instrumented,
            _ => return None,
        })
    }
}
