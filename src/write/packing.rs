//! `--compact`: relative relocations as a bitmap (RELR), which takes about a bit for each where RELA takes 24 bytes.
//!
//! Only glibc 2.36 and later read that form, so the input must already need such a version. That loader also asks the
//! file to name a version for the purpose. So the tables of strings and versions grow, and all of these move to the new
//! read-only segment, while their old place is cut out of the file.

use std::ops::Range;

use object::{elf, pod};

use super::holes::SMALLEST_CUT;
use super::{Patch, dynamic};
use crate::base::bytes::{Append, Cursor};
use crate::elf::{Binary, Endian, LE, Relocation, RelocationKind, Section};

pub const PACKED_SECTION: &str = ".relr.dyn";
const C_LIBRARY: &[u8] = b"libc.so.6";
const MARKER: &[u8] = b"GLIBC_ABI_DT_RELR";
const FIRST_MINOR_VERSION: u32 = 36;
const WORD: u64 = 8;
/// The words that one bitmap covers.
const BITMAP_WORDS: u64 = 63;

type Rela = elf::Rela64<Endian>;

pub struct Packing {
    /// The sections that move, by index, each with its new bytes if they change.
    pub tables: Vec<(usize, Option<Vec<u8>>)>,
    pub packed: Vec<u8>,
    /// The dynamic entries that change, by index. That of `DT_RELR` lacks its address.
    entries: Vec<(usize, elf::DynamicTag, u64)>,
}

impl Packing {
    /// The bytes that relative relocations take, if they are enough to be worth packing.
    pub fn bytes_at_stake(binary: &Binary, all: &[Relocation]) -> Option<u64> {
        let unpacked = (all.iter())
            .filter(|it| it.kind == RelocationKind::Relative && it.addend_address != it.place);
        let size = (unpacked.count() * size_of::<Rela>()) as u64;
        (size >= least_saving(binary)).then_some(size)
    }

    /// Adds the addends, which now lie in their places, to `patches`. `None` if the file can't be packed, or that would
    /// save little.
    pub fn plan(
        binary: &Binary,
        all: &[Relocation],
        patches: &mut Vec<Patch>,
        is_referenced: &dyn Fn(Range<u64>) -> bool,
    ) -> Option<Self> {
        let index_of = |tag| {
            let (address, mut sections) = (binary.tag(tag)?, binary.sections.iter());
            sections.position(|it| it.is_loaded() && it.size != 0 && it.address == address)
        };
        let [relocations, strings, needs] = [elf::DT_RELA, elf::DT_STRTAB, elf::DT_VERNEED];
        let changed = [index_of(relocations)?, index_of(strings)?, index_of(needs)?];
        let [relocations, strings, needs] = changed.map(|index| &binary.sections[index]);
        let (first, end) = (
            strings.address.min(needs.address),
            relocations.addresses().end,
        );
        let between = [elf::DT_VERSYM, elf::DT_VERDEF]
            .into_iter()
            .filter_map(index_of);
        let between = between.filter(|&it| (first..end).contains(&binary.sections[it].address));
        let slots = dynamic::free_slots(binary);
        let hint = dynamic::slots_of(binary, elf::DT_RELACOUNT).next();
        // The count of relative relocations would be wrong, so its slot is taken first.
        let slots: [usize; 3] = *Vec::from_iter(hint.into_iter().chain(slots)).first_chunk()?;
        if binary.tag(elf::DT_RELR).is_some()
            || binary.tag(elf::DT_RELASZ) != Some(relocations.size)
            || binary.tag(elf::DT_STRSZ) != Some(strings.size)
            || (binary.tag(elf::DT_JMPREL)).is_some_and(|it| relocations.addresses().contains(&it))
            || first > relocations.address
            || is_referenced(first..end)
        {
            return None;
        }
        let needs = with_marker(binary, needs, strings)?;
        let (words, rest) = part(binary, relocations, all, patches)?;
        let saving = relocations.size - rest.len() as u64;
        if saving < least_saving(binary) || rest.is_empty() {
            return None;
        }

        let packed = bitmaps(words.iter().map(|word| word.address));
        patches.extend(words);
        let strings = [strings.data, MARKER, b"\0"].concat();
        let resized = |tag, bytes: &[u8]| {
            Some((
                dynamic::slots_of(binary, tag).next()?,
                tag,
                bytes.len() as u64,
            ))
        };
        let entries = vec![
            resized(elf::DT_RELASZ, &rest)?,
            resized(elf::DT_STRSZ, &strings)?,
            (slots[0], elf::DT_RELR, 0),
            (slots[1], elf::DT_RELRSZ, packed.len() as u64),
            (slots[2], elf::DT_RELRENT, WORD),
        ];
        let changed = changed.into_iter().zip([rest, strings, needs].map(Some));
        let mut tables = Vec::from_iter(changed.chain(between.map(|index| (index, None))));
        tables.sort_by_key(|&(index, _)| binary.sections[index].address);
        Some(Self {
            tables,
            packed,
            entries,
        })
    }

    /// The dynamic entries that change, once the packed table is at `address`.
    pub fn entries(&self, address: u64) -> impl Iterator<Item = (usize, elf::DynamicTag, u64)> {
        (self.entries.iter()).map(move |&(slot, tag, value)| {
            (slot, tag, if tag == elf::DT_RELR { address } else { value })
        })
    }
}

/// Only whole pages leave the file.
fn least_saving(binary: &Binary) -> u64 {
    SMALLEST_CUT.max(binary.load_alignment().saturating_mul(2))
}

/// Parts the patched table into the words that can be packed, ascending, and the entries that stay.
fn part(
    binary: &Binary,
    table: &Section,
    all: &[Relocation],
    patches: &[Patch],
) -> Option<(Vec<Patch>, Vec<u8>)> {
    let mut bytes = table.data.to_vec();
    for patch in patches
        .iter()
        .filter(|it| table.addresses().contains(&it.address))
    {
        let (start, size) = ((patch.address - table.address) as usize, patch.size.into());
        (bytes.get_mut(start..start + size)?).copy_from_slice(&patch.bytes[..size]);
    }
    // A packed relocation reads its place and comes first, so no other may write there.
    let is_alone = |place: u64| {
        let before = |end: u64| all.partition_point(|it| it.place < end);
        before(place + WORD) - before(place.saturating_sub(WORD - 1)) == 1
    };
    let (mut words, mut rest) = (Vec::new(), Vec::new());
    for entry in pod::slice_from_all_bytes::<Rela>(&bytes).ok()? {
        let (place, info) = (entry.r_offset.get(LE), entry.r_info.get(LE));
        let kind =
            u32::try_from(info).map(|it| (binary.abi.relocation_kind)(elf::RelocationType(it)));
        let is_in_file = binary.read(place, WORD).is_some()
            && (binary.section_at(place)).is_some_and(|it| it.kind != elf::SHT_DYNAMIC);
        match kind == Ok(RelocationKind::Relative)
            && place % WORD == 0
            && is_in_file
            && is_alone(place)
        {
            true => words.push(Patch {
                address: place,
                size: WORD as u8,
                bytes: entry.r_addend.get(LE).to_le_bytes(),
            }),
            false => rest.extend(pod::bytes_of(entry)),
        }
    }
    words.sort_unstable_by_key(|word| word.address);
    Some((words, rest))
}

/// An even word is a place. An odd one has a bit for each of the next 63 words.
fn bitmaps(places: impl Iterator<Item = u64>) -> Vec<u8> {
    let (mut places, mut out) = (places.peekable(), Vec::new());
    while let Some(first) = places.next() {
        out.put_u64(first);
        for start in (first + WORD..).step_by((BITMAP_WORDS * WORD) as usize) {
            let covered =
                std::iter::from_fn(|| places.next_if(|&it| it < start + BITMAP_WORDS * WORD));
            match covered.fold(0, |bits, place| bits | 2 << ((place - start) / WORD)) {
                0 => break,
                bits => out.put_u64(bits | 1),
            }
        }
    }
    out
}

/// The table of needed versions, with the marker among those of the C library. Its name follows the old `strings`.
/// `None` unless one of those is new enough.
fn with_marker(binary: &Binary, table: &Section, strings: &Section) -> Option<Vec<u8>> {
    let name = |offset: u32| Cursor::new(strings.data.get(offset as usize..)?, 0).c_string();
    let is_new_enough = |name: &[u8]| {
        let minor = str::from_utf8(name.strip_prefix(b"GLIBC_2.")?).ok()?;
        Some(minor.parse::<u32>().ok()? >= FIRST_MINOR_VERSION)
    };
    let (mut bytes, mut hook, mut highest) = (table.data.to_vec(), None, 1);
    for offset in chain(table.data, 0, |need: &elf::Verneed<Endian>| {
        need.vn_next.get(LE)
    }) {
        let need: &elf::Verneed<Endian> = pod::from_bytes(&table.data[offset..]).ok()?.0;
        let first = offset + need.vn_aux.get(LE) as usize;
        let (mut allows, mut last) = (false, None);
        for offset in chain(table.data, first, |it: &elf::Vernaux<Endian>| {
            it.vna_next.get(LE)
        }) {
            let version: &elf::Vernaux<Endian> = pod::from_bytes(&table.data[offset..]).ok()?.0;
            highest = highest.max(version.vna_other.get(LE).0 & 0x7fff);
            allows |= version.vna_flags.get(LE).0 == 0
                && is_new_enough(name(version.vna_name.get(LE))?) == Some(true);
            last = Some(offset);
        }
        if allows && name(need.vn_file.get(LE))? == C_LIBRARY {
            hook = Some((offset, last?));
        }
    }
    let ((need, last), end) = (hook?, bytes.len());
    let need: &mut elf::Verneed<Endian> = pod::from_bytes_mut(&mut bytes[need..]).ok()?.0;
    need.vn_cnt.set(LE, need.vn_cnt.get(LE).checked_add(1)?);
    let last_version: &mut elf::Vernaux<Endian> = pod::from_bytes_mut(&mut bytes[last..]).ok()?.0;
    last_version.vna_next.set(LE, (end - last) as u32);
    // The file's own versions are numbered from 1.
    let defined = u16::try_from(binary.tag(elf::DT_VERDEFNUM).unwrap_or(0)).ok()?;
    let number = Some(highest.max(defined).checked_add(1)?).filter(|&it| it < 0x8000)?;
    bytes.put_u32(elf::hash(MARKER));
    bytes.extend([0, number].map(u16::to_le_bytes).as_flattened());
    bytes.put_u32(u32::try_from(strings.size).ok()?);
    bytes.put_u32(0);
    Some(bytes)
}

/// The offsets of the records that follow one another from `first`, each at the distance that `next` gives.
fn chain<T: pod::Pod>(
    table: &[u8],
    first: usize,
    next: impl Fn(&T) -> u32,
) -> impl Iterator<Item = usize> {
    let record = |offset: usize| Some(pod::from_bytes::<T>(table.get(offset..)?).ok()?.0);
    let onward = move |&offset: &usize| {
        let distance = Some(next(record(offset)?) as usize);
        Some(offset + distance.filter(|&it| it >= size_of::<T>())?)
    };
    std::iter::successors(Some(first), onward).take_while(move |&offset| record(offset).is_some())
}

#[cfg(test)]
mod tests {
    use object::read::elf::RelrIterator;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn another_reader_finds_the_packed_places() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        for widest in [1, 3, 62, 63, 64, 65, 127, 300] {
            let gaps = (0..500).map(|_| WORD * random.random_range(1..=widest));
            let places = Vec::from_iter(gaps.scan(0x1000, |place, gap| {
                *place += gap;
                Some(*place)
            }));
            let packed = bitmaps(places.iter().copied());
            let words = pod::slice_from_all_bytes(&packed).unwrap();
            let read = RelrIterator::<elf::FileHeader64<Endian>>::new(LE, words);
            assert_eq!(Vec::from_iter(read), places);
        }
    }
}
