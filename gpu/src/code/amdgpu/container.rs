//! Finds code objects: bare, in Clang's offload bundles, or in a host file's `.hip_fatbin`.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use object::{Object, ObjectSection};
use rayon::prelude::*;

use super::object::{CodeObject, Elf, is_code_object};

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// Whether `bytes` start like something that [`code_objects`] reads.
pub fn is_container(bytes: &[u8]) -> bool {
    let magics = [b"\x7fELF", BUNDLE_MAGIC, COMPRESSED_MAGIC];
    magics.iter().any(|magic| bytes.starts_with(magic))
}

/// Every code object in a file, in its order. One that is damaged doesn't hide the others.
pub fn code_objects(file: &[u8]) -> Result<Vec<Result<CodeObject<'_>>>> {
    if is_code_object(file) {
        let whole = Some(0..file.len() as u64);
        return Ok(vec![Ok(CodeObject::parse(file.into(), whole)?)]);
    }
    ensure!(
        is_container(file),
        "it is not an AMDGPU code object, an offload bundle or a HIP program; raw machine code needs --target"
    );
    let region = match file.starts_with(b"\x7fELF") {
        true => fat_binary(file)?,
        false => 0..file.len(),
    };
    let unpack = |piece: Result<Piece>| match piece.and_then(|piece| piece.unpack(file)) {
        Ok(objects) => objects,
        Err(error) => vec![Err(error)],
    };
    let objects: Vec<_> = (split(file, region).into_par_iter().flat_map_iter(unpack)).collect();
    ensure!(!objects.is_empty(), "it holds no AMDGPU code object");
    Ok(objects)
}

fn fat_binary(file: &[u8]) -> Result<Range<usize>> {
    let elf = Elf::parse(file).context("it is not a whole 64-bit ELF file")?;
    let section = elf.section_by_name(".hip_fatbin");
    let range = section.and_then(|section| section.file_range());
    let (start, size) = range.context("it has no GPU code: there is no .hip_fatbin section")?;
    within(file, start, size).context("its .hip_fatbin section is cut off")
}

fn within(bytes: &[u8], start: u64, size: u64) -> Option<Range<usize>> {
    let end = start
        .checked_add(size)
        .filter(|&end| end <= bytes.len() as u64)?;
    Some(start as usize..end as usize)
}

/// A part of the file that can be read apart from the others.
enum Piece {
    Object(Range<usize>),
    Compressed {
        data: Range<usize>,
        method: u64,
        size: u64,
    },
}

impl Piece {
    fn unpack(self, file: &[u8]) -> Result<Vec<Result<CodeObject<'_>>>> {
        match self {
            Self::Object(range) => {
                let place = Some(range.start as u64..range.end as u64);
                let object = CodeObject::parse(file[range.clone()].into(), place);
                let name = || format!("the code object at offset {:#x}", range.start);
                Ok(vec![object.with_context(name)])
            }
            Self::Compressed { data, method, size } => {
                let name = || format!("the compressed bundle at offset {:#x}", data.start);
                let (bundle, _) =
                    decompress(&file[data.clone()], method, size).with_context(name)?;
                let (entries, _) = bundle_entries(&bundle).with_context(name)?;
                let parse = |range: Range<usize>| {
                    CodeObject::parse(Cow::Owned(bundle[range].to_vec()), None).with_context(name)
                };
                Ok(entries.into_iter().map(parse).collect())
            }
        }
    }
}

/// Cuts a run of bundles, with zeros between them, into pieces.
fn split(file: &[u8], region: Range<usize>) -> Vec<Result<Piece>> {
    let mut pieces = Vec::new();
    let mut start = region.start;
    while let Some(gap) = file[start..region.end].iter().position(|&byte| byte != 0) {
        start += gap;
        let bytes = &file[start..region.end];
        let shift = |range: Range<usize>| start + range.start..start + range.end;
        let length = if bytes.starts_with(COMPRESSED_MAGIC) {
            compressed_header(bytes).map(|(data, method, size)| {
                let (length, data) = (data.end, shift(data));
                pieces.push(Ok(Piece::Compressed { data, method, size }));
                length
            })
        } else {
            bundle_entries(bytes).map(|(entries, length)| {
                pieces.extend(entries.into_iter().map(|it| Ok(Piece::Object(shift(it)))));
                length
            })
        };
        match length {
            Ok(length) => start += length,
            Err(error) => {
                pieces.push(Err(
                    error.context(format!("the bundle at offset {start:#x}"))
                ));
                break;
            }
        }
    }
    pieces
}

/// Reads little-endian numbers from a header.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: u64) -> Result<&'a [u8]> {
        let bytes = self.0.split_off(..usize::try_from(count)?);
        bytes.context("its header is cut off")
    }

    fn number(&mut self, size: u64) -> Result<u64> {
        let bytes = self.bytes(size)?.iter().rev();
        Ok(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}

/// Where a bundle's AMDGPU entries lie, and its length.
fn bundle_entries(bundle: &[u8]) -> Result<(Vec<Range<usize>>, usize)> {
    let header = bundle.strip_prefix(BUNDLE_MAGIC);
    let mut header = Fields(header.context("it is not an offload bundle")?);
    let (mut entries, mut length) = (Vec::new(), 0);
    for _ in 0..header.number(8)? {
        let (start, size, id_length) = (header.number(8)?, header.number(8)?, header.number(8)?);
        let id = String::from_utf8_lossy(header.bytes(id_length)?);
        let range =
            within(bundle, start, size).ok_or_else(|| anyhow!("its entry {id} is cut off"))?;
        length = length.max(range.end);
        if size > 0 && id.contains("amdgcn-") {
            entries.push(range);
        }
    }
    Ok((entries, length.max(bundle.len() - header.0.len())))
}

/// Where the compressed data lies, its method, and its size when unpacked.
fn compressed_header(bytes: &[u8]) -> Result<(Range<usize>, u64, u64)> {
    let mut header = Fields(&bytes[COMPRESSED_MAGIC.len()..]);
    let (version, method) = (header.number(2)?, header.number(2)?);
    let (total, size) = match version {
        1 => (None, header.number(4)?),
        2 => (Some(header.number(4)?), header.number(4)?),
        3 => (Some(header.number(8)?), header.number(8)?),
        _ => bail!("its compressed format has version {version}; rbolt reads 1 to 3"),
    };
    let _hash = header.number(8)?;
    let start = bytes.len() - header.0.len();
    let end = match total {
        Some(total) => within(bytes, 0, total).context("it is cut off")?.end,
        None => start + decompress(header.0, method, size)?.1,
    };
    ensure!(start <= end, "its header gives an impossible size");
    Ok((start..end, method, size))
}

/// Returns the content, and how much of `data` held it. The claimed size reserves no memory.
fn decompress(data: &[u8], method: u64, size: u64) -> Result<(Vec<u8>, usize)> {
    let mut rest = data;
    let reader: Box<dyn Read> = match method {
        0 => Box::new(flate2::bufread::ZlibDecoder::new(&mut rest)),
        1 => {
            let mut decoder = zstd::Decoder::with_buffer(&mut rest)?.single_frame();
            // Clang's long-distance mode uses windows beyond the default limit.
            decoder.window_log_max(31)?;
            Box::new(decoder)
        }
        _ => bail!("its compression method {method} is unknown"),
    };
    let mut content = Vec::new();
    let outcome = reader
        .take(size.saturating_add(1))
        .read_to_end(&mut content);
    outcome.context("its compressed data is damaged")?;
    ensure!(
        content.len() as u64 == size,
        "it does not unpack to the size that its header gives"
    );
    Ok((content, data.len() - rest.len()))
}
