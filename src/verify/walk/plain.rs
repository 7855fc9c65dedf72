//! Passes the bulk of a copy without decoding it.
//!
//! The census has decoded the old code, and knows the instructions that mean the same at any address. Where the copy
//! has the bytes of one of those, it has that instruction.

use super::{Pair, Source, UNREACHED, Walk};
use crate::verify::Checked;

/// How many of their first bytes agree, counted in whole words and up to 64.
#[inline]
fn agreement(old: &[u8], new: &[u8]) -> usize {
    let words = old.as_chunks().0.iter().zip(new.as_chunks().0);
    let mut size = 0;
    for (&old, &new) in words.take(8) {
        let difference = u64::from_le_bytes(old) ^ u64::from_le_bytes(new);
        size += difference.trailing_zeros() as usize / 8;
        if difference != 0 {
            break;
        }
    }
    size
}

impl Walk<'_> {
    /// Checks the plain instructions from `pair` on that no path has come to yet, and moves it past them. It may stop
    /// early. `visit` gets the pair before each.
    #[inline]
    pub fn pass_plain(&mut self, pair: &mut Pair, mut visit: impl FnMut(&Pair)) -> Checked {
        let files = self.files;
        let (Some(offset), Some(position)) =
            (files.old.offset_of(pair.old), self.position(pair.new))
        else {
            return Ok(());
        };
        let mut sizes = files.census.plain_sizes(offset).peekable();
        if sizes.peek().is_none() {
            return Ok(());
        }
        let same = agreement(files.old.code_from(pair.old), files.new.code_from(pair.new));
        let (mut index, end) = (position.index, position.index + same.min(position.room));
        for size in sizes {
            if index + size > end || self.origins[index] != UNREACHED {
                break;
            }
            self.origins[index] = pair.old;
            self.findings.instructions += 1;
            visit(pair);
            let (old, new) = (pair.old + size as u64, pair.new + size as u64);
            *pair = Pair {
                new,
                old,
                row: self.check_unwinding(pair.old..old, pair.new..new, false)?,
                source: Source::after(pair.old),
            };
            index += size;
        }
        Ok(())
    }
}
