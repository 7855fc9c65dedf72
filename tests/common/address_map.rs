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

fn step(bytes: &mut Bytes, address: &mut u64) -> u64 {
    *address = address.wrapping_add_signed(bytes.read_sleb128().unwrap());
    *address
}

pub fn read(note: &[u8]) -> AddressMap {
    // The note's header and owner take 20 bytes.
    let mut note = Bytes::new(&note[20..], LittleEndian);
    assert_eq!(number(&mut note), 3);
    let (_maker, _identity) = (counted(&mut note), counted(&mut note));
    let (mut map, mut starts) = (AddressMap::default(), HashSet::new());
    for _ in 0..number(&mut note) {
        let plain = [(); 6].map(|()| match (number(&mut note), counted(&mut note)) {
            (0, plain) => plain.to_vec(),
            (size, packed) => zstd::bulk::decompress(&packed, size as usize).unwrap(),
        });
        let columns = plain.each_ref().map(|it| Bytes::new(it, LittleEndian));
        read_chunk(columns, &mut map, &mut starts);
    }
    map
}

fn read_chunk(mut columns: [Bytes; 6], map: &mut AddressMap, starts: &mut HashSet<u64>) {
    let [counts, addresses, origins, copies, additions, trampolines] = &mut columns;
    let (mut entry, mut ends) = (0, [0; 3]);
    while !counts.is_empty() {
        let mut old = step(addresses, &mut entry);
        for _ in 0..number(counts) {
            let temperature = counts.read_u8().unwrap();
            let new = &mut ends[usize::from(temperature)];
            // Code that folded functions share is described as the first of them.
            let is_shared = !starts.insert(step(addresses, new));
            for _ in 0..number(counts) {
                step(origins, &mut old);
                let (copied, made) = (number(copies), number(additions));
                map.origins
                    .extend(
                        (0..copied + made.min(1))
                            .filter(|_| !is_shared)
                            .map(|offset| Origin {
                                new: *new + offset,
                                old: old + offset,
                                temperature,
                                is_copied: offset < copied,
                            }),
                    );
                (old, *new) = (old + copied, *new + copied + made);
            }
        }
        for _ in 0..5 * number(counts) {
            number(addresses);
        }
        old = entry;
        for _ in 0..number(counts) {
            map.trampolines.push(step(trampolines, &mut old));
        }
    }
}
