//! A long list of records as separately compressed chunks, so that all cores can write and read it.
//!
//! A chunk may have several columns. Each holds one kind of field, and so compresses better than a mix would.

use rayon::prelude::*;

use crate::base::bytes::{Append, Cursor};

const RECORDS_PER_CHUNK: usize = 1024;
/// Real chunks shrink by less than ten times. The limit keeps a damaged file from claiming the machine's memory.
const RATIO_LIMIT: u64 = 1024;

pub fn pack<T: Sync>(records: &[T], encode: impl Fn(&mut Vec<u8>, &T) + Sync) -> Vec<u8> {
    pack_columns(records, |[out], (), record| encode(out, record))
}

/// `decode` reads one record, and gives `Some(None)` to leave it out.
pub fn unpack<T: Send>(
    cursor: &mut Cursor,
    decode: impl Fn(&mut Cursor) -> Option<Option<T>> + Sync,
) -> Option<Vec<T>> {
    unpack_columns(cursor, |[cursor], ()| decode(cursor))
}

/// Every record must add to the first column. `S` carries what one record leaves for the next of its chunk.
pub fn pack_columns<T: Sync, S: Default, const N: usize>(
    records: &[T],
    encode: impl Fn(&mut [Vec<u8>; N], &mut S, &T) + Sync,
) -> Vec<u8> {
    let pack_chunk = |chunk: &[T]| {
        let (mut columns, mut state) = ([const { Vec::new() }; N], S::default());
        (chunk.iter()).for_each(|record| encode(&mut columns, &mut state, record));
        let mut out = Vec::new();
        columns.iter().for_each(|plain| put_column(&mut out, plain));
        out
    };
    let chunks: Vec<_> = records
        .par_chunks(RECORDS_PER_CHUNK)
        .map(pack_chunk)
        .collect();
    let mut out = Vec::new();
    out.put_uleb(chunks.len() as u64);
    out.reserve(chunks.iter().map(Vec::len).sum());
    chunks.iter().for_each(|chunk| out.extend(chunk));
    out
}

fn put_column(out: &mut Vec<u8>, plain: &[u8]) {
    match zstd::bulk::compress(plain, 1) {
        Ok(packed)
            if packed.len() < plain.len()
                && plain.len() as u64 <= RATIO_LIMIT * packed.len() as u64 =>
        {
            out.put_uleb(plain.len() as u64);
            out.put_counted_bytes(&packed);
        }
        _ => {
            out.put_uleb(0);
            out.put_counted_bytes(plain);
        }
    }
}

/// Reads what [`pack_columns`] wrote.
pub fn unpack_columns<T: Send, S: Default, const N: usize>(
    cursor: &mut Cursor,
    decode: impl Fn(&mut [Cursor; N], &mut S) -> Option<Option<T>> + Sync,
) -> Option<Vec<T>> {
    let chunks = cursor.list(|cursor| {
        let columns = (0..N).map(|_| Some((cursor.uleb()?, cursor.counted_bytes()?)));
        columns.collect::<Option<Vec<_>>>()
    })?;
    let expand = |&(plain_size, bytes): &(u64, &[u8])| match plain_size {
        0 => Some(bytes.to_vec()),
        size if size > RATIO_LIMIT * bytes.len() as u64 => None,
        size => zstd::bulk::decompress(bytes, size as usize).ok(),
    };
    let unpack_chunk = |columns: &Vec<_>| {
        let plain: Vec<_> = columns.iter().map(expand).collect::<Option<_>>()?;
        let mut cursors = std::array::from_fn(|number| Cursor::new(&plain[number], 0));
        let (mut records, mut state) = (Vec::new(), S::default());
        while !cursors[0].is_empty() {
            records.extend(decode(&mut cursors, &mut state)?);
        }
        cursors.iter().all(Cursor::is_empty).then_some(records)
    };
    let chunks: Vec<_> = chunks.par_iter().map(unpack_chunk).collect::<Option<_>>()?;
    Some(chunks.into_iter().flatten().collect())
}
