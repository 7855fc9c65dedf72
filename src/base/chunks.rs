//! A long list of records as separately compressed chunks, so that all cores can write and read it.

use rayon::prelude::*;

use crate::base::bytes::{Append, Cursor};

const RECORDS_PER_CHUNK: usize = 1024;
/// Real chunks shrink by less than ten times. The limit keeps a damaged file from claiming the machine's memory.
const RATIO_LIMIT: u64 = 1024;

pub fn pack<T: Sync>(records: &[T], encode: impl Fn(&mut Vec<u8>, &T) + Sync) -> Vec<u8> {
    let pack_chunk = |chunk: &[T]| {
        let mut plain = Vec::new();
        chunk.iter().for_each(|record| encode(&mut plain, record));
        let mut out = Vec::new();
        match zstd::bulk::compress(&plain, 1) {
            Ok(packed)
                if packed.len() < plain.len()
                    && plain.len() as u64 <= RATIO_LIMIT * packed.len() as u64 =>
            {
                out.put_uleb(plain.len() as u64);
                out.put_counted_bytes(&packed);
            }
            _ => {
                out.put_uleb(0);
                out.put_counted_bytes(&plain);
            }
        }
        out
    };
    let chunks: Vec<_> = records
        .par_chunks(RECORDS_PER_CHUNK)
        .map(pack_chunk)
        .collect();
    let mut out = Vec::new();
    out.put_uleb(chunks.len() as u64);
    chunks.iter().for_each(|chunk| out.extend(chunk));
    out
}

/// `decode` reads one record, and gives `Some(None)` to leave it out.
pub fn unpack<T: Send>(
    cursor: &mut Cursor,
    decode: impl Fn(&mut Cursor) -> Option<Option<T>> + Sync,
) -> Option<Vec<T>> {
    let chunks = cursor.list(|cursor| Some((cursor.uleb()?, cursor.counted_bytes()?)))?;
    let unpack_chunk = |&(plain_size, bytes): &(u64, &[u8])| {
        let plain;
        let mut cursor = match plain_size {
            0 => Cursor::new(bytes, 0),
            size if size > RATIO_LIMIT * bytes.len() as u64 => return None,
            size => {
                plain = zstd::bulk::decompress(bytes, size as usize).ok()?;
                Cursor::new(&plain, 0)
            }
        };
        let mut records = Vec::new();
        while !cursor.is_empty() {
            records.extend(decode(&mut cursor)?);
        }
        Some(records)
    };
    let chunks: Vec<_> = chunks.par_iter().map(unpack_chunk).collect::<Option<_>>()?;
    Some(chunks.into_iter().flatten().collect())
}
