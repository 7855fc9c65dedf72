//! Little-endian and LEB128 numbers, read with bounds checks and written to vectors.

/// No user address is higher, so sums of addresses and sizes can't overflow.
pub const ADDRESS_LIMIT: u64 = 1 << 47;

/// The value of up to eight bytes.
pub fn number(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Reads forward through bytes that are loaded at a known address. `None` means that they ran out.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    address: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], address: u64) -> Self {
        Self {
            rest: bytes,
            address,
        }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(usize::try_from(count).ok()?)?;
        self.rest = rest;
        self.address += count;
        Some(taken)
    }

    /// The next `count` bytes, as a cursor of their own.
    pub fn split(&mut self, count: u64) -> Option<Self> {
        let address = self.address;
        Some(Self::new(self.take(count)?, address))
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N as u64)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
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

    /// The value's bits, and how many were given.
    fn leb(&mut self) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    pub fn uleb(&mut self) -> Option<u64> {
        Some(self.leb()?.0)
    }

    pub fn uleb32(&mut self) -> Option<u32> {
        self.uleb()?.try_into().ok()
    }

    pub fn sleb(&mut self) -> Option<i64> {
        let (value, bits) = self.leb()?;
        let unused = 64u32.saturating_sub(bits);
        Some((value << unused) as i64 >> unused)
    }

    /// An address, low enough that adding sizes to it can't overflow.
    pub fn address_number(&mut self) -> Option<u64> {
        self.uleb().filter(|&address| address < ADDRESS_LIMIT)
    }

    /// An address, stored as its signed distance from `base`.
    pub fn address_from(&mut self, base: u64) -> Option<u64> {
        base.checked_add_signed(self.sleb()?)
            .filter(|&address| address < ADDRESS_LIMIT)
    }

    /// A count, and then as many items. Each takes at least a byte, which bounds what is allocated.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = usize::try_from(self.uleb()?)
            .ok()
            .filter(|&count| count <= self.rest.len())?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Some(items)
    }

    /// Bytes preceded by their number.
    pub fn counted_bytes(&mut self) -> Option<&'a [u8]> {
        let count = self.uleb()?;
        self.take(count)
    }

    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.rest)
            .ok()?
            .to_bytes();
        self.take(text.len() as u64 + 1)?;
        Some(text)
    }
}

/// Appends what [`Cursor`] reads.
pub trait Append {
    fn put_u32(&mut self, value: u32);
    fn put_u64(&mut self, value: u64);
    fn put_uleb(&mut self, value: u64);
    fn put_sleb(&mut self, value: i64);
    fn put_counted_bytes(&mut self, bytes: &[u8]);
    /// Adds zeros up to a multiple of `alignment`.
    fn pad_to(&mut self, alignment: usize);
}

impl Append for Vec<u8> {
    fn put_u32(&mut self, value: u32) {
        self.extend(value.to_le_bytes());
    }

    fn put_u64(&mut self, value: u64) {
        self.extend(value.to_le_bytes());
    }

    fn put_uleb(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    fn put_sleb(&mut self, mut value: i64) {
        while !(-0x40..0x40).contains(&value) {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8 & 0x7f);
    }

    fn put_counted_bytes(&mut self, bytes: &[u8]) {
        self.put_uleb(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn pad_to(&mut self, alignment: usize) {
        self.resize(self.len().next_multiple_of(alignment), 0);
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leb128_matches_the_dwarf_standard_s_examples() {
        let mut bytes = Vec::new();
        bytes.put_uleb(12857);
        bytes.put_sleb(-129);
        bytes.put_sleb(127);
        assert_eq!(bytes, [0xb9, 0x64, 0xff, 0x7e, 0xff, 0x00]);
    }

    #[test]
    fn leb128_round_trips_at_every_width() {
        for value in (0..64).flat_map(|bit| [1u64 << bit, (1 << bit) - 1, !0 << bit]) {
            let mut bytes = Vec::new();
            bytes.put_uleb(value);
            bytes.put_sleb(value as i64);
            let mut cursor = Cursor::new(&bytes, 0);
            assert_eq!(
                (cursor.uleb(), cursor.sleb()),
                (Some(value), Some(value as i64))
            );
            assert!(cursor.is_empty());
        }
    }
}
