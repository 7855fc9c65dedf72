//! The branches that a thread was about to pass, which rbolt's recorder puts in a sample's raw field.
//! `docs/formats.md` describes it.

use super::bytes::Bytes;

/// It ends in the format's version.
const MAGIC: &[u8; 4] = b"rbf1";
/// Keeps a record well within the 64 KB that it may have.
const MOST_BRANCHES: usize = 2048;

/// The whole field, for the sources and targets of branches after a sample at `address`.
pub fn encode(mut address: u64, branches: &[(u64, u64)]) -> Vec<u8> {
    let branches = &branches[..branches.len().min(MOST_BRANCHES)];
    let mut field = [&[0; 4], &MAGIC[..], &(branches.len() as u16).to_le_bytes()].concat();
    for next in branches.iter().flat_map(|&(from, to)| [from, to]) {
        let distance = next.wrapping_sub(std::mem::replace(&mut address, next)) as i64;
        // Writing to a vector can't fail.
        let _ = leb128::write::signed(&mut field, distance);
    }
    field.resize(field.len().next_multiple_of(8), 0);
    let size = field.len() as u32 - 4;
    field[..4].copy_from_slice(&size.to_le_bytes());
    field
}

/// `raw` follows the field's size. Another recorder's data has no branches.
pub fn decode(mut address: u64, raw: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let mut rest = Bytes(raw.strip_prefix(MAGIC).unwrap_or_default());
    let count = rest.u16().unwrap_or(0);
    let mut next = move || {
        address = address.wrapping_add_signed(leb128::read::signed(&mut rest.0).ok()?);
        Some(address)
    };
    (0..count).map_while(move |_| Some((next()?, next()?)))
}
