//! Little-endian fields, read in turn. Each is `None` past the end.

#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    pub fn skip_words(&mut self, count: u64) -> Option<()> {
        self.take(count.checked_mul(8)?).map(drop)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N as u64)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// The 64-bit word that is `index` words ahead.
    pub fn word(mut self, index: u64) -> Option<u64> {
        self.skip_words(index)?;
        self.u64()
    }

    /// The 64-bit word that has `index` words after it.
    pub fn word_from_end(self, index: u64) -> Option<u64> {
        let start = self.0.len().checked_sub(8 * (index as usize + 1))?;
        Bytes(&self.0[start..]).u64()
    }

    /// The text up to the next zero byte.
    pub fn text(self) -> Option<&'a [u8]> {
        Some(&self.0[..self.0.iter().position(|&byte| byte == 0)?])
    }
}
