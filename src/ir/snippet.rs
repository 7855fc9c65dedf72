//! Code that rbolt makes itself, before it has a place.

use smallvec::SmallVec;

use super::{Field, Fixup, Target};

/// A few instructions, with at most one address left blank.
#[derive(Clone, Default)]
pub struct Snippet {
    pub bytes: SmallVec<[u8; 16]>,
    pub blank: Option<Blank>,
    /// How far the snippets before it have lowered the stack pointer when it runs.
    pub depth: i32,
    /// How far above the stack pointer they have saved the link register, if they have.
    pub link_height: Option<u8>,
}

/// Where a run of code holds an address.
#[derive(Clone, Copy)]
pub struct Blank {
    pub field: Field,
    /// How far before the run's end the field starts.
    pub from_end: u8,
}

impl Blank {
    pub fn with(self, target: Target) -> Fixup {
        Fixup {
            target,
            field: self.field,
            from_end: self.from_end,
        }
    }
}

impl Snippet {
    pub fn plain(bytes: &[u8]) -> Self {
        Self {
            bytes: bytes.into(),
            ..Self::default()
        }
    }

    /// For `bytes` whose last are the field.
    pub fn ending_in(field: Field, bytes: &[u8]) -> Self {
        Self {
            blank: Some(Blank {
                field,
                from_end: field.size(),
            }),
            ..Self::plain(bytes)
        }
    }

    pub fn at_depth(self, depth: i32) -> Self {
        Self { depth, ..self }
    }

    /// Its bytes when it stands at `address` and refers to `target`. `None` if that is out of reach.
    pub fn placed(mut self, address: u64, target: u64) -> Option<SmallVec<[u8; 16]>> {
        if let Some(Blank { field, from_end }) = self.blank {
            let offset = self.bytes.len() - usize::from(from_end);
            field.write(&mut self.bytes[offset..], address + offset as u64, target)?;
        }
        Some(self.bytes)
    }
}
