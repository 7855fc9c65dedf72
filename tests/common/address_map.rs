//! Reads an output's address map, by the description in `docs/formats.md`.

use std::collections::HashSet;

use gimli::{EndianSlice, LittleEndian, Reader};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct Origin {
    pub new: u64,
    pub old: u64,
    pub temperature: u8,
    pub is_copied: bool,
}

#[derive(Default)]
pub struct AddressMap {
    /// For every byte that was copied, and the first of each run of new bytes.
    pub origins: Vec<Origin>,
    pub trampolines: Vec<u64>,
}

fn number(bytes: &mut Bytes) -> u64 {
    bytes.read_uleb128().unwrap()
}

fn counted<'a>(bytes: &mut Bytes<'a>) -> Bytes<'a> {
    let size = number(bytes);
    bytes.split(size as usize).unwrap()
}

pub fn read(note: &[u8]) -> AddressMap {
    // The note's header and owner take 20 bytes.
    let mut note = Bytes::new(&note[20..], LittleEndian);
    assert_eq!(number(&mut note), 2);
    let (_maker, _identity) = (counted(&mut note), counted(&mut note));
    let (mut map, mut entries) = (AddressMap::default(), HashSet::new());
    for _ in 0..number(&mut note) {
        let plain = match (number(&mut note), counted(&mut note)) {
            (0, plain) => plain.to_vec(),
            (size, packed) => zstd::bulk::decompress(&packed, size as usize).unwrap(),
        };
        let mut functions = Bytes::new(&plain, LittleEndian);
        while !functions.is_empty() {
            read_function(&mut functions, &mut map, &mut entries);
        }
    }
    map
}

fn read_function(bytes: &mut Bytes, map: &mut AddressMap, starts: &mut HashSet<u64>) {
    let entry = number(bytes);
    let mut old = entry;
    for _ in 0..number(bytes) {
        let (temperature, mut new) = (bytes.read_u8().unwrap(), number(bytes));
        // Code that folded functions share is described as the first of them.
        let is_shared = !starts.insert(new);
        for _ in 0..number(bytes) {
            old = old.wrapping_add_signed(bytes.read_sleb128().unwrap());
            let (copied, made) = (number(bytes), number(bytes));
            map.origins.extend(
                (0..copied + made.min(1))
                    .filter(|_| !is_shared)
                    .map(|offset| Origin {
                        new: new + offset,
                        old: old + offset,
                        temperature,
                        is_copied: offset < copied,
                    }),
            );
            (old, new) = (old + copied, new + copied + made);
        }
    }
    for _ in 0..5 * number(bytes) {
        number(bytes);
    }
    old = entry;
    for _ in 0..number(bytes) {
        old = old.wrapping_add_signed(bytes.read_sleb128().unwrap());
        map.trampolines.push(old);
    }
}
