//! Proves that a hash table of dynamic symbols finds what the old one did, though it may count more symbols.

use goblin::elf::dynamic::{DT_HASH, DT_STRSZ, DT_STRTAB, DT_SYMTAB};

use super::image::Image;

const SYMBOL_SIZE: u64 = 24;
/// The words before a GNU table's filter.
const GNU_HEADER: usize = 4;
const ENDS_CHAIN: u32 = 1;

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
}

/// `old` is the input's table of the kind `tag`, and `new` all that is loaded from the output's on.
pub fn is_equivalent(tag: u64, old: &[u8], new: &[u8], output: &Image) -> bool {
    let old_words = Vec::from_iter(words(old));
    new.starts_with(old)
        || match tag {
            DT_HASH => has_longer_list(&old_words, new, output),
            _ => has_longer_chain(&old_words, new, output),
        }
        .is_some()
}

/// The name of the output's symbol, if that and the symbol are loaded.
fn name_of<'a>(output: &Image<'a>, tables: (u64, &'a [u8]), index: u64) -> Option<&'a [u8]> {
    let start = tables.0.checked_add(index * SYMBOL_SIZE)?;
    let offset = words(output.range(start..start + SYMBOL_SIZE)?).next()?;
    let name = std::ffi::CStr::from_bytes_until_nul(tables.1.get(offset as usize..)?);
    Some(name.ok()?.to_bytes())
}

fn tables<'a>(output: &Image<'a>) -> Option<(u64, &'a [u8])> {
    let symbols = output.table(DT_SYMTAB, DT_SYMTAB).start;
    Some((symbols, output.range(output.table(DT_STRTAB, DT_STRSZ))?))
}

/// Only the count of symbols is greater. No bucket or link leads to the new ones.
fn has_longer_list(old: &[u32], new: &[u8], output: &Image) -> Option<()> {
    let (&[buckets, count], links) = old.split_first_chunk()?;
    let links = links.get(..buckets as usize + count as usize)?;
    let (mut new, tables) = (words(new), tables(output)?);
    let (new_buckets, new_count) = (new.next()?, new.next()?);
    (count..new_count).try_for_each(|index| name_of(output, tables, index.into()).map(drop))?;
    let is_same = new_buckets == buckets && new.take(links.len()).eq(links.iter().copied());
    (is_same && new_count >= count).then_some(())
}

/// The last chain goes on. A search compares the name only where the hash matches, and no new word is its name's hash.
fn has_longer_chain(old: &[u32], new: &[u8], output: &Image) -> Option<()> {
    let &[buckets, first, filter] = old.first_chunk()?;
    let start = GNU_HEADER + 2 * filter as usize;
    let chains = start + buckets as usize;
    let last_chain = old.get(start..chains)?.iter().max()?.checked_sub(first)? as usize;
    let rest = old.get(chains + last_chain..)?;
    let last = chains + last_chain + rest.iter().position(|word| word & ENDS_CHAIN != 0)?;
    let (mut new, tables) = (words(new), tables(output)?);
    let is_same = new.by_ref().take(last).eq(old[..last].iter().copied());
    if !is_same || new.next()? != old[last] & !ENDS_CHAIN {
        return None;
    }
    for (index, word) in (u64::from(first) + (last + 1 - chains) as u64..).zip(new) {
        let add = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
        let hash = name_of(output, tables, index)?.iter().fold(5381, add);
        if hash >> 1 == word >> 1 {
            return None;
        } else if word & ENDS_CHAIN != 0 {
            return Some(());
        }
    }
    None
}
