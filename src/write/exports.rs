//! Lets `dladdr`, and so `backtrace_symbols`, name the copies of exported functions.
//!
//! It looks through the dynamic symbols for one that covers an address. A function's own symbol can cover only one
//! range, and mostly has to keep its value. So each other range gets a second symbol of the same name, after the old
//! ones. `dladdr` finds their number from a hash table, which is extended so that no search by name finds them.
//!
//! The additions have sections of their own, so that linkers see only the old symbols. A tool that sets the dynamic
//! tags from the sections, as patchelf does, goes back to the old hash tables.

use object::{elf, pod};

use super::Changes;
use crate::base::bytes::{Append, Cursor};
use crate::elf::{Binary, Endian, LE, Section};

pub const SYMBOL_SECTION: &str = ".rbolt.dynsym";
/// Each tag, and the section of its extended table.
pub const HASH_SECTIONS: [(elf::DynamicTag, &str); 2] = [
    (elf::DT_GNU_HASH, ".rbolt.gnu.hash"),
    (elf::DT_HASH, ".rbolt.hash"),
];
/// In a chain of the GNU table, this bit marks the last word; the others are those of the name's hash.
const LAST: u32 = 1;

pub struct CopyNames {
    /// The index of `.dynsym`, which must move to where it has room.
    pub symbol_table: usize,
    /// To follow it, in this order.
    pub sections: Vec<(&'static str, Vec<u8>)>,
}

impl CopyNames {
    /// `None` if no copy needs a name, or the tables are of an unusual form.
    pub fn plan(binary: &Binary, changes: &Changes) -> Option<Self> {
        let at = |address: u64| {
            binary
                .section_at(address)
                .filter(|it| it.address == address)
        };
        let table = at(binary.tag(elf::DT_SYMTAB)?).filter(|it| it.kind == elf::SHT_DYNSYM)?;
        let (added, hashes) = second_symbols(binary, changes);
        if added.is_empty() || (changes.is_referenced)(table.addresses()) {
            return None;
        }
        let count = binary.dynamic_symbols().entries.len() as u64;
        let mut sections = vec![(SYMBOL_SECTION, pod::bytes_of_slice(&added).to_vec())];
        // glibc reads only the GNU table if there is one, and other readers count the symbols by the classic one.
        let mut tables = HASH_SECTIONS.iter();
        let (tag, name, address) =
            tables.find_map(|&(tag, name)| Some((tag, name, binary.tag(tag)?)))?;
        let extend = match tag {
            elf::DT_HASH => extend_classic,
            _ => extend_gnu,
        };
        sections.push((name, extend(at(address)?, count, &hashes)?));
        let mut all = binary.sections.iter();
        Some(Self {
            symbol_table: all.position(|section| section.kind == elf::SHT_DYNSYM)?,
            sections,
        })
    }
}

/// With the hashes of their names.
fn second_symbols(binary: &Binary, changes: &Changes) -> (Vec<elf::Sym64<Endian>>, Vec<u32>) {
    let (symbols, functions) = (binary.dynamic_symbols(), &changes.map.functions);
    let (mut added, mut hashes) = (Vec::new(), Vec::new());
    // Of aliases, `dladdr` gives the first.
    let mut is_named = vec![false; functions.len()];
    for (raw, symbol) in symbols.entries.iter().zip(symbols.iter()) {
        let found = functions.binary_search_by_key(&symbol.address, |it| it.old_entry);
        let Ok(index) = found else { continue };
        if !symbol.is_function() || symbol.is_local || std::mem::replace(&mut is_named[index], true)
        {
            continue;
        }
        let fragments = functions[index].fragments.iter();
        let mut ranges = Vec::from_iter(fragments.map(|it| (it.address, it.size())));
        if changes.pointer_moves[index] {
            ranges[0] = (symbol.address, symbol.size);
        }
        for (address, size) in ranges {
            let mut second = *raw;
            // glibc and musl go by the value. To a program that lists its own exports, it is none.
            second.st_info = elf::SymbolInfo::new(elf::STB_WEAK, elf::STT_NOTYPE);
            second.st_shndx.set(LE, elf::SymbolSection(0));
            second.st_value.set(LE, address);
            second.st_size.set(LE, size);
            added.push(second);
            hashes.push(elf::gnu_hash(symbol.name()));
        }
    }
    (added, hashes)
}

/// The last chain goes on, with words that differ from the names' hashes.
fn extend_gnu(old: &Section, count: u64, hashes: &[u32]) -> Option<Vec<u8>> {
    let mut cursor = Cursor::new(old.data, 0);
    let [buckets, first, filter] = [cursor.u32()?, cursor.u32()?, cursor.u32()?].map(u64::from);
    cursor.take(4 + 8 * filter + 4 * buckets)?;
    let chains = cursor.take(4 * count.checked_sub(first)?)?;
    let last = u32::from_le_bytes(*chains.last_chunk()?);
    let mut bytes = old.data[..cursor.address() as usize - 4].to_vec();
    bytes.put_u32(last & !LAST);
    for (number, hash) in (1..).zip(hashes) {
        bytes.put_u32(!hash & !LAST | u32::from(number == hashes.len()));
    }
    (last & LAST != 0).then_some(bytes)
}

/// The new symbols are counted, but are in no chain.
fn extend_classic(old: &Section, count: u64, hashes: &[u32]) -> Option<Vec<u8>> {
    let mut cursor = Cursor::new(old.data, 0);
    let (buckets, chains) = (cursor.u32()?, cursor.u32()?);
    let mut bytes = Vec::new();
    bytes.put_u32(buckets);
    bytes.put_u32(chains.checked_add(hashes.len() as u32)?);
    bytes.extend(cursor.take(4 * (u64::from(buckets) + count))?);
    bytes.resize(bytes.len() + 4 * hashes.len(), 0);
    (u64::from(chains) == count).then_some(bytes)
}
