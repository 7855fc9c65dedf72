//! Replaces an unwind entry of old code that a patch of several instructions covers.

use std::ops::Range;

use super::frames::{Fde, Frames};
use super::write_rows::RowWriter;

impl<'a> Frames<'a> {
    /// The rows of `fde`, but that the frame stays as it is at the start of `patch`, and that from `pushed` on the patch
    /// has lowered the stack pointer by `depth`.
    pub fn program_with_patch(
        &self,
        fde: &Fde<'a>,
        patch: Range<u64>,
        pushed: u64,
        depth: i32,
    ) -> Option<Vec<u8>> {
        let (mut rows, mut steps) = (self.new_rows(), Vec::new());
        self.for_each_row(fde, |address, row| {
            steps.push((address, rows.intern(row)));
            true
        })?;
        let [first, later] =
            [patch.start, patch.end].map(|end| steps.partition_point(|it| it.0 <= end));
        let lowered = rows.lowered(steps[..first].last()?.1, depth, false);
        let resumed = (patch.end < fde.start + fde.size).then(|| (patch.end, steps[later - 1].1));
        steps.splice(first..later, [(pushed, lowered)].into_iter().chain(resumed));
        let mut writer = RowWriter::new(&rows);
        for (address, row) in steps {
            writer.set(u32::try_from(address - fde.start).ok()?, row);
        }
        Some(writer.finish())
    }

    /// The same table, in other `bytes`.
    pub fn patched<'b>(&self, bytes: &'b [u8]) -> Option<Frames<'b>> {
        Frames::parse_section(bytes, self.address, self.abi).ok()
    }

    /// The addresses of the field with the size of an entry's code. Readers ignore the entry if it is 0.
    pub fn size_field(&self, fde: &Fde) -> Option<Range<u64>> {
        let size = self.cies[fde.cie as usize].address_encoding.size()? as u64;
        let start = self.address + u64::from(fde.offset) + 8 + size;
        Some(start..start + size)
    }
}
