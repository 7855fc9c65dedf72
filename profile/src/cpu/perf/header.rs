//! The start of a recording, and the sections around the file form's records.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::event::{Attributes, Events};
use super::records::Record;
use super::{BUILD_ID_SIZE, MAGIC, Problem};

pub const PIPE_HEADER_SIZE: u64 = 16;
pub const FILE_HEADER_SIZE: u64 = 104;
/// An offset and a size.
pub const SECTION_SIZE: u64 = 16;
pub const FEATURE_BUILD_IDS: u64 = 1 << 2;
/// The number of that feature.
pub const ARCHITECTURE: u32 = 6;
const FEATURE_DIRECTORY: u64 = 1 << 24;
/// In a build-id record: the byte after the id is its size.
pub const MISC_BUILD_ID_SIZE: u16 = 1 << 15;
/// Of all the sections together that are read whole.
const LARGEST_SECTIONS: u64 = 1 << 28;

/// Build ids by path.
pub type BuildIds = FxHashMap<Vec<u8>, Vec<u8>>;

fn refuse<T>(reason: &str) -> Result<T, Problem> {
    Err(Problem::Content(reason.to_owned()))
}

fn damaged_header() -> Problem {
    Problem::Content("the perf.data header is damaged or cut short".to_owned())
}

/// The bytes that both forms begin with, and whether they are the pipe form's.
pub fn read_start(input: &mut impl Read) -> Result<(Vec<u8>, bool), Problem> {
    let mut start = Vec::new();
    input.take(PIPE_HEADER_SIZE).read_to_end(&mut start)?;
    match Bytes(&start).take(8) {
        Some(MAGIC) => {}
        Some(b"2ELIFREP") => return refuse("it was recorded on a big-endian machine"),
        Some(b"PERFFILE") => return refuse("it is in perf's first format; record it again"),
        _ => return refuse("it is not a perf.data file"),
    }
    let size = Bytes(&start).word(1).ok_or_else(damaged_header)?;
    Ok((start, size == PIPE_HEADER_SIZE))
}

/// Adds the path and the build id of a build-id record.
pub fn add_build_id(record: &Record, build_ids: &mut BuildIds) -> Option<()> {
    let mut body = record.body;
    let (_process, id) = (body.u32()?, body.take(BUILD_ID_SIZE as u64 + 4)?);
    let size = match record.misc & MISC_BUILD_ID_SIZE {
        0 => BUILD_ID_SIZE,
        _ => BUILD_ID_SIZE.min(id[BUILD_ID_SIZE].into()),
    };
    if id[..size].iter().any(|&byte| byte != 0) {
        build_ids.insert(body.text()?.to_owned(), id[..size].to_owned());
    }
    Some(())
}

/// The content of a feature that is one string, after its size.
pub fn text(feature: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(Bytes(feature.get(4..)?).text()?).into_owned())
}

pub struct FileHeader {
    pub events: Events,
    /// Where the records are. It lies within the file.
    pub data: Range<u64>,
    pub build_ids: BuildIds,
    pub architecture: Option<String>,
    pub is_cut_short: bool,
}

struct Sections<R> {
    input: R,
    length: u64,
    allowance: u64,
}

impl<R: Read + Seek> Sections<R> {
    /// `None` if the file has no such range.
    fn read(&mut self, offset: u64, size: u64) -> Option<Vec<u8>> {
        (offset.checked_add(size)? <= self.length).then_some(())?;
        self.allowance = self.allowance.checked_sub(size)?;
        let mut bytes = vec![0; size as usize];
        self.input.seek(SeekFrom::Start(offset)).ok()?;
        self.input.read_exact(&mut bytes).ok()?;
        Some(bytes)
    }

    /// Reads the section whose offset and size come next in `fields`.
    fn follow(&mut self, fields: &mut Bytes) -> Option<Vec<u8>> {
        self.read(fields.u64()?, fields.u64()?)
    }

    fn events(&mut self, fields: &mut Bytes) -> Option<Events> {
        let entry_size = fields.u64()?;
        let (table, mut events) = (self.follow(fields)?, Events::default());
        let mut table = Bytes(&table);
        while !table.0.is_empty() {
            let attributes = Attributes::take(&mut Bytes(table.0))?;
            table.take(entry_size.checked_sub(SECTION_SIZE)?)?;
            events.add(attributes, Bytes(&self.follow(&mut table)?));
        }
        Some(events)
    }

    /// The table of `features` is at `table`, and has an entry for each bit that is set.
    fn feature(&mut self, feature: u64, features: u64, table: u64) -> Option<Vec<u8>> {
        let index = (features & feature != 0).then(|| (features & (feature - 1)).count_ones())?;
        let entry = self.read(table + u64::from(index) * SECTION_SIZE, SECTION_SIZE)?;
        self.follow(&mut Bytes(&entry))
    }

    fn build_ids(&mut self, features: u64, table: u64) -> Option<BuildIds> {
        let mut build_ids = BuildIds::default();
        if features & FEATURE_BUILD_IDS != 0 {
            let section = self.feature(FEATURE_BUILD_IDS, features, table)?;
            let mut rest = Bytes(&section);
            while !rest.0.is_empty() {
                add_build_id(&Record::take(&mut rest)?, &mut build_ids)?;
            }
        }
        Some(build_ids)
    }
}

impl FileHeader {
    pub fn read(input: &mut (impl Read + Seek)) -> Result<Self, Problem> {
        let length = input.seek(SeekFrom::End(0))?;
        let mut sections = Sections {
            input,
            length,
            allowance: LARGEST_SECTIONS,
        };
        let mut parse = || {
            let header = sections.read(PIPE_HEADER_SIZE, FILE_HEADER_SIZE - PIPE_HEADER_SIZE)?;
            let mut fields = Bytes(&header);
            let events = sections.events(&mut fields)?;
            let (start, size) = (fields.u64()?, fields.u64()?);
            (start <= length).then_some((events, start, size, fields.word(2)?))
        };
        let (events, start, size, features) = parse().ok_or_else(damaged_header)?;
        if features & FEATURE_DIRECTORY != 0 {
            return refuse(
                "it is part of a recording made with `perf record --threads`; record without that",
            );
        }
        // perf writes the size last, so a recorder that was killed leaves zero.
        let end = (size > 0 && size <= length - start).then(|| start + size);
        let build_ids = end.and_then(|end| sections.build_ids(features, end));
        Ok(Self {
            events,
            data: start..end.unwrap_or(length),
            architecture: end
                .and_then(|end| text(&sections.feature(1 << ARCHITECTURE, features, end)?)),
            is_cut_short: build_ids.is_none(),
            build_ids: build_ids.unwrap_or_default(),
        })
    }
}
