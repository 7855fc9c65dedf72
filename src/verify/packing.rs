//! Proves that packed relative relocations do what the input's did, on every loader that takes the input.
//!
//! It unpacks them again. The result is then compared with the input like any other output's tables and data.

use std::ops::Range;

use goblin::elf::dynamic::{
    DT_RELA, DT_RELACOUNT, DT_RELASZ, DT_STRSZ, DT_STRTAB, DT_VERDEFNUM, DT_VERNEED,
};

use super::Checked;
use super::form::require;
use super::image::Image;
use super::relocations::RelocationKind;

pub const DT_RELR: u64 = 36;
const DT_RELRSZ: u64 = 35;
const DT_RELRENT: u64 = 37;
const WORD_SIZE: u64 = 8;
const MARKER: &[u8] = b"GLIBC_ABI_DT_RELR";
/// The ELF hash of that name.
const MARKER_HASH: u32 = 0x00fd_0e42;

/// The dynamic entries that [`check`] judges.
pub const TAGS: [u64; 7] = [
    DT_RELR,
    DT_RELRSZ,
    DT_RELRENT,
    DT_RELASZ,
    DT_RELACOUNT,
    DT_STRSZ,
    DT_VERNEED,
];

/// What the output would hold if it were not packed.
pub struct Unpacked {
    pub relocations: Vec<u8>,
    /// Each place with its word, ascending.
    words: Vec<(u64, u64)>,
}

#[derive(PartialEq)]
struct Need<'a> {
    file: &'a [u8],
    name: &'a [u8],
    hash: u32,
    flags: u16,
    number: u16,
}

/// `None` unless the output has packed relocations and the input has none.
pub fn check(old: &Image, new: &Image) -> Checked<Option<Unpacked>> {
    let values = |image: &Image, wanted| -> Vec<u64> {
        let entries = image.dynamic().into_iter();
        entries.filter(|it| it.0 == wanted).map(|it| it.1).collect()
    };
    if !values(old, DT_RELR).is_empty() || values(new, DT_RELR).is_empty() {
        return Ok(None);
    }
    let is_sound = TAGS.map(|tag| values(new, tag).len())
        == TAGS.map(|it| usize::from(it != DT_RELACOUNT))
        && values(new, DT_RELRENT) == [WORD_SIZE]
        && values(new, DT_STRSZ) >= values(old, DT_STRSZ);
    require(
        is_sound,
        "the dynamic entries for packed relocations are wrong",
    )?;
    let defined = values(old, DT_VERDEFNUM).pop().unwrap_or(0);
    check_needs(old, new, defined)?;
    let unpacked = unpack(old, new).ok_or("the packed relocations are not the input's")?;
    Ok(Some(unpacked))
}

/// `defined` is the number of the file's own versions.
fn check_needs(old: &Image, new: &Image, defined: u64) -> Checked {
    const CHANGED: &str = "the needed versions changed";
    let (before, mut after) = needs(old).zip(needs(new)).ok_or(CHANGED)?;
    let marker = after.iter().position(|it| it.name == MARKER);
    let marker = after.remove(marker.ok_or(CHANGED)?);
    let is_free = before.iter().all(|it| it.number != marker.number)
        && u64::from(marker.number) > defined.max(1);
    require(
        before == after && is_free && marker.hash == MARKER_HASH,
        CHANGED,
    )?;
    let reads_them = |need: &Need| {
        let minor = str::from_utf8(need.name.strip_prefix(b"GLIBC_2.")?).ok()?;
        let is_binding = need.flags == 0 && need.file == marker.file && need.file == b"libc.so.6";
        Some(is_binding && minor.parse::<u32>().ok()? >= 36)
    };
    require(
        before.iter().any(|need| reads_them(need) == Some(true)),
        "relocations are packed, though the input runs on a loader that can't read them",
    )
}

/// As the loader finds them.
fn needs<'a>(image: &Image<'a>) -> Option<Vec<Need<'a>>> {
    let strings = image.range(image.table(DT_STRTAB, DT_STRSZ))?;
    let name = |offset: u32| strings.get(offset as usize..)?.split(|&it| it == 0).next();
    // Both kinds of record are four words, of which the last leads to the next record.
    let chain = |first: u64| {
        let record = |address: u64| {
            let words = image.from(address).as_chunks().0.first_chunk::<4>()?;
            Some((address, words.map(u32::from_le_bytes)))
        };
        std::iter::successors(record(first), move |&(address, [.., next])| {
            record(address + u64::from(next)).filter(|_| next != 0)
        })
    };
    let mut needs = Vec::new();
    let (_, first) = image.dynamic().into_iter().find(|it| it.0 == DT_VERNEED)?;
    for (address, [_, file, versions, _]) in chain(first) {
        for (_, [hash, flags, version, _]) in chain(address + u64::from(versions)) {
            // Each has a number of its own, of 15 bits.
            (needs.len() < 1 << 15).then_some(())?;
            needs.push(Need {
                file: name(file)?,
                name: name(version)?,
                hash,
                flags: flags as u16,
                number: (flags >> 16) as u16,
            });
        }
    }
    Some(needs)
}

/// The output must have each of the input's relocations once: packed, or in its table and in the old order.
fn unpack(old: &Image, new: &Image) -> Option<Unpacked> {
    let mut packed = Vec::new();
    new.add_packed(new.range(new.table(DT_RELR, DT_RELRSZ))?, &mut packed);
    let entries = |image: &Image| -> Option<Vec<[u8; 24]>> {
        let (entries, rest) = image.range(image.table(DT_RELA, DT_RELASZ))?.as_chunks();
        rest.is_empty().then(|| entries.to_vec())
    };
    let mut rest = entries(new)?.into_iter();
    let (mut relocations, mut words) = (Vec::new(), Vec::new());
    for entry in entries(old)? {
        let [place, info, addend] = [0, 1, 2].map(|it| u64::from_le_bytes(entry.as_chunks().0[it]));
        let Ok(found) = packed.binary_search_by_key(&place, |it| it.place) else {
            relocations.extend(rest.next()?);
            continue;
        };
        let kind = (old.abi.relocation_kind)(info.try_into().ok()?);
        (kind == RelocationKind::Relative).then_some(())?;
        let (stored, new_addend) = (old.u64_at(place)?, packed[found].addend);
        relocations.extend(
            [place, info, new_addend]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        // Some linkers also store the addend in its place.
        words.push((place, if stored == addend { new_addend } else { stored }));
    }
    words.sort_unstable();
    // Packed ones are applied first and read their places, so no other relocation may touch those.
    let mut places = Vec::from_iter(old.loader_relocations().iter().map(|it| it.place));
    places.sort_unstable();
    let is_packed = |place: &u64| words.binary_search_by_key(place, |it| it.0).is_ok();
    let clashes = |pair: &[u64]| pair[1] - pair[0] < WORD_SIZE && pair.iter().any(is_packed);
    let is_exact = rest.next().is_none()
        && (packed.iter().map(|it| it.place)).eq(words.iter().map(|it| it.0))
        && packed.len() == new.packed_count(new.table(DT_RELR, DT_RELRSZ))
        && !places.windows(2).any(clashes);
    is_exact.then_some(Unpacked { relocations, words })
}

impl Image<'_> {
    /// How many places a packed table names, whether or not they are loaded.
    fn packed_count(&self, table: Range<u64>) -> usize {
        let entries = self.range(table).unwrap_or_default().as_chunks().0;
        let places = |&entry| match u64::from_le_bytes(entry) {
            bitmap if bitmap & 1 != 0 => bitmap.count_ones() as usize - 1,
            _ => 1,
        };
        entries.iter().map(places).sum()
    }
}

impl Unpacked {
    /// The output's bytes at `addresses`. `None` if they are as the file has them.
    pub fn bytes(&self, new: &Image, addresses: Range<u64>) -> Option<Vec<u8>> {
        let before = |end| self.words.partition_point(|it| it.0 < end);
        let words = &self.words[before(addresses.start)..before(addresses.end)];
        let mut bytes = new
            .range(addresses.clone())
            .filter(|_| !words.is_empty())?
            .to_vec();
        for &(place, word) in words {
            *bytes[(place - addresses.start) as usize..].first_chunk_mut()? = word.to_le_bytes();
        }
        Some(bytes)
    }
}
