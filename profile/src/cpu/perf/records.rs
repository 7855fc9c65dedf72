//! Cuts a stream into records, and unpacks those that `perf record -z` compressed.

use std::io::{self, Read};
use std::ops::Range;

use zstd::stream::raw::{Decoder, Operation};

use super::bytes::Bytes;

pub const MMAP: u32 = 1;
pub const LOST: u32 = 2;
pub const COMM: u32 = 3;
pub const FORK: u32 = 7;
pub const SAMPLE: u32 = 9;
pub const MMAP2: u32 = 10;
pub const ATTRIBUTES: u32 = 64;
const TRACING_DATA: u32 = 66;
pub const BUILD_ID: u32 = 67;
pub const FINISHED_ROUND: u32 = 68;
pub const HARDWARE_TRACE: u32 = 71;
pub const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED_ALIGNED: u32 = 83;

pub const HEADER_SIZE: usize = 8;
/// Several times the largest record.
const BUFFER_SIZE: usize = 1 << 18;

pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: Bytes<'a>,
}

impl<'a> Record<'a> {
    pub fn take(bytes: &mut Bytes<'a>) -> Option<Self> {
        let (kind, misc, size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?);
        let body = Bytes(bytes.take(u64::from(size).checked_sub(HEADER_SIZE as u64)?)?);
        Some(Self { kind, misc, body })
    }
}

/// Why the records stopped early.
pub enum Fault {
    CutShort,
    Damaged,
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutShort,
            _ => Self::Io(error),
        }
    }
}

struct Buffer {
    bytes: Vec<u8>,
    unread: Range<usize>,
}

impl Buffer {
    fn new() -> Self {
        Self {
            bytes: vec![0; BUFFER_SIZE],
            unread: 0..0,
        }
    }

    /// Consumes the next record, if all of it is here.
    fn take_record(&mut self) -> Result<Option<Range<usize>>, Fault> {
        let Some(header) = Bytes(&self.bytes[self.unread.clone()]).u64() else {
            return Ok(None);
        };
        let (start, size) = (self.unread.start, (header >> 48) as usize);
        if size < HEADER_SIZE {
            return Err(Fault::Damaged);
        }
        Ok((size <= self.unread.len()).then(|| {
            self.unread.start += size;
            start..start + size
        }))
    }

    fn record(&self, range: Range<usize>) -> Result<Record<'_>, Fault> {
        Record::take(&mut Bytes(&self.bytes[range])).ok_or(Fault::Damaged)
    }

    /// Moves the unread bytes to the front, and returns the space after them.
    fn space(&mut self) -> &mut [u8] {
        self.bytes.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        &mut self.bytes[self.unread.end..]
    }
}

pub struct Records<R> {
    input: R,
    /// In the file, of the end of the last record.
    pub offset: u64,
    outer: Buffer,
    /// All compressed records form one zstd stream, in which a record may span two of them.
    decoder: Option<Decoder<'static>>,
    /// What the decoder has yet to get of the last outer record, while it may have more to give.
    packed: Option<Range<usize>>,
    unpacked: Buffer,
    /// Bytes that follow the last record and belong to it.
    payload: u64,
}

impl<R: Read> Records<R> {
    pub fn new(input: R, offset: u64) -> Self {
        Self {
            input,
            offset,
            outer: Buffer::new(),
            decoder: None,
            packed: None,
            unpacked: Buffer::new(),
            payload: 0,
        }
    }

    pub fn next(&mut self) -> Result<Option<Record<'_>>, Fault> {
        loop {
            if let Some(range) = self.unpacked.take_record()? {
                return self.unpacked.record(range).map(Some);
            }
            if let Some(packed) = self.packed.take() {
                self.unpack(packed)?;
                continue;
            }
            let Some(range) = self.next_outer()? else {
                return Ok(None);
            };
            let Record { kind, mut body, .. } = self.outer.record(range.clone())?;
            match kind {
                COMPRESSED => self.packed = Some(range.start + HEADER_SIZE..range.end),
                COMPRESSED_ALIGNED => {
                    let size = body.u64().filter(|&size| size <= body.0.len() as u64);
                    let start = range.end - body.0.len();
                    self.packed = Some(start..start + size.ok_or(Fault::Damaged)? as usize);
                }
                TRACING_DATA => self.payload = body.u32().ok_or(Fault::Damaged)?.into(),
                HARDWARE_TRACE => self.payload = body.u64().ok_or(Fault::Damaged)?,
                _ => {}
            }
            if self.packed.is_none() {
                return self.outer.record(range).map(Some);
            }
        }
    }

    fn next_outer(&mut self) -> Result<Option<Range<usize>>, Fault> {
        loop {
            let skipped = self.payload.min(self.outer.unread.len() as u64);
            self.outer.unread.start += skipped as usize;
            self.payload -= skipped;
            self.offset += skipped;
            if let Some(range) = self.outer.take_record()? {
                self.offset += range.len() as u64;
                return Ok(Some(range));
            }
            let is_whole = || self.outer.unread.is_empty() && self.unpacked.unread.is_empty();
            let may_end = self.payload == 0 && is_whole();
            match self.input.read(self.outer.space()) {
                Ok(0) if may_end => return Ok(None),
                Ok(0) => return Err(Fault::CutShort),
                Ok(length) => self.outer.unread.end += length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn unpack(&mut self, packed: Range<usize>) -> Result<(), Fault> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            absent => absent.insert(Decoder::new()?),
        };
        let status = decoder
            .run_on_buffers(&self.outer.bytes[packed.clone()], self.unpacked.space())
            .map_err(|_| Fault::Damaged)?;
        self.unpacked.unread.end += status.bytes_written;
        let rest = packed.start + status.bytes_read..packed.end;
        if !rest.is_empty() || self.unpacked.unread.end == BUFFER_SIZE {
            self.packed = Some(rest);
        }
        Ok(())
    }
}
