//! Compressed sections. One that changes is compressed again as it was, a piece on each thread.

use std::borrow::Cow;
use std::io::Read;

use flate2::{Compress, Compression, FlushCompress};
use object::elf;
use rayon::prelude::*;

use super::edits::Outcome;
use crate::base::bytes::Cursor;
use crate::elf::Section;

const PIECE_SIZE: usize = 1 << 20;
const ZLIB: u32 = 1;
const ZSTD: u32 = 2;
/// zlib can't shrink anything more, and zstd shrinks no real debug information as much.
const GREATEST_RATIO: u64 = 1032;
const ADLER_MODULUS: u64 = 65521;

/// What a compressed section starts with.
#[derive(Clone, Copy)]
pub struct Header {
    method: u32,
    size: u64,
    /// `None` in the older form of `.zdebug_` sections.
    alignment: Option<u64>,
}

fn split_header<'a>(section: &Section<'a>) -> Option<(Header, &'a [u8])> {
    let mut cursor = Cursor::new(section.data, 0);
    let (method, size, alignment) = if section.flags & elf::SHF_COMPRESSED.0 != 0 {
        (cursor.u64()? as u32, cursor.u64()?, Some(cursor.u64()?))
    } else if section.name.starts_with(b".zdebug_") && cursor.take(4)? == b"ZLIB" {
        (ZLIB, u64::from_be_bytes(cursor.array()?), None)
    } else {
        return None;
    };
    let header = Header {
        method,
        size,
        alignment,
    };
    Some((header, cursor.rest()))
}

/// A section's content, and how it was compressed.
pub fn expand<'a>(section: &Section<'a>) -> Outcome<(Cow<'a, [u8]>, Option<Header>)> {
    let Some((header, packed)) = split_header(section) else {
        return Ok((section.data.into(), None));
    };
    let name = section.shown_name();
    let reader: Option<Box<dyn Read>> = match header.method {
        ZLIB => Some(Box::new(flate2::bufread::ZlibDecoder::new(packed))),
        ZSTD => zstd::Decoder::with_buffer(packed)
            .ok()
            .map(|reader| Box::new(reader) as _),
        other => return Err(format!("compression method {other} in {name}").into()),
    };
    let is_credible = header.size / GREATEST_RATIO <= packed.len() as u64 + 1024;
    let read = reader.filter(|_| is_credible).and_then(|mut reader| {
        let mut bytes = vec![0; header.size as usize];
        reader.read_exact(&mut bytes).ok()?;
        (reader.read(&mut [0]).ok()? == 0).then_some(bytes)
    });
    let bytes = read.ok_or_else(|| format!("damaged compression in {name}"))?;
    Ok((bytes.into(), Some(header)))
}

/// The content is `parts`, one after the other.
pub fn compress(header: Header, parts: [&[u8]; 2]) -> std::io::Result<Vec<u8>> {
    let size = parts.iter().map(|part| part.len() as u64).sum::<u64>();
    let mut out = match header.alignment {
        Some(alignment) => [header.method.into(), size, alignment]
            .map(u64::to_le_bytes)
            .concat(),
        None => [&b"ZLIB"[..], &size.to_be_bytes()].concat(),
    };
    let pieces: Vec<_> = parts
        .iter()
        .flat_map(|part| part.chunks(PIECE_SIZE))
        .collect();
    if header.method == ZSTD {
        let frames = pieces
            .par_iter()
            .map(|piece| zstd::bulk::compress(piece, 3));
        frames
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .for_each(|frame| out.extend(frame));
        return Ok(out);
    }
    let deflated = pieces.par_iter().map(|piece| deflate(piece));
    out.extend([0x78, 0x01]);
    let (mut low, mut high) = (1, 0);
    for (piece, (blocks, sum)) in pieces.iter().zip(deflated.collect::<Result<Vec<_>, _>>()?) {
        out.extend(blocks);
        // Each piece's Adler-32 sums started from 1 and 0, in place of the sums so far.
        let carried = low + ADLER_MODULUS - 1;
        high = (high + u64::from(sum >> 16) + piece.len() as u64 * carried) % ADLER_MODULUS;
        low = (carried + u64::from(sum & 0xffff)) % ADLER_MODULUS;
    }
    // An empty last block.
    out.extend([0x03, 0x00]);
    out.extend(((high << 16 | low) as u32).to_be_bytes());
    Ok(out)
}

/// Blocks that end on a byte and that others may follow, and the piece's checksum.
fn deflate(piece: &[u8]) -> std::io::Result<(Vec<u8>, u32)> {
    let mut stream = Compress::new(Compression::new(2), true);
    let mut out = Vec::with_capacity(piece.len() + piece.len() / 4 + 128);
    stream.compress_vec(piece, &mut out, FlushCompress::Sync)?;
    let end = out.len();
    stream.compress_vec(&[], &mut out, FlushCompress::Finish)?;
    let sum = out.last_chunk().map_or(0, |sum| u32::from_be_bytes(*sum));
    Ok((out[2..end].to_vec(), sum))
}
