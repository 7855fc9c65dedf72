//! Linux perf's recordings, in the file form and the pipe form.
//!
//! One thread walks the records and keeps the history of each process's mappings. Others turn the
//! samples, a batch behind, into counts by file offset. Memory depends on the number of distinct
//! branches and mappings, not on the number of samples, of whose registers a bounded number are kept.
//!
//! The layouts are those of the kernel's `perf_event.h` and of perf's `perf.data-file-format.txt`.

mod batches;
mod bytes;
mod event;
mod forecast;
mod header;
mod mappings;
mod records;
mod snapshots;
mod tally;
mod writer;

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::counts::Counts;
use super::{Error, Problem, lines};
use batches::Batches;
use event::Events;
use header::{FileHeader, PIPE_HEADER_SIZE};
use records::Records;

pub use event::{Attributes, Trigger};
pub use writer::{Mapping, Writer};

pub(super) const MAGIC: &[u8] = b"PERFILE2";
/// perf keeps this much of a build id.
const BUILD_ID_SIZE: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recording {
    /// Every file that was mapped as code, in the order of their paths; also `[vdso]`.
    pub objects: Vec<Object>,
    /// All samples, also those in the kernel and in generated code.
    pub sample_count: u64,
    /// That of the machine that made it, as `uname -m` says it, if perf noted it.
    pub architecture: Option<String>,
    /// What was lost or left out, as sentences for the user.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    pub path: PathBuf,
    /// As recorded, which may be padded or cut: compare with [`Object::has_build_id`].
    pub build_id: Option<Vec<u8>>,
    /// By offset in the file.
    pub counts: Counts,
}

impl Object {
    /// `None` if the recording has no build id for this object.
    pub fn has_build_id(&self, build_id: &[u8]) -> Option<bool> {
        let padded = |id: &[u8]| -> [u8; BUILD_ID_SIZE] {
            std::array::from_fn(|index| id.get(index).copied().unwrap_or(0))
        };
        Some(padded(self.build_id.as_ref()?) == padded(build_id))
    }
}

/// Reads a file or a pipe, which may also be compressed as a whole with gzip or zstd.
pub fn read(path: &Path) -> Result<Recording, Error> {
    lines::parse_file(path, |input| parse_opened(path, input, None))
}

pub fn parse(bytes: &[u8]) -> Result<Recording, Problem> {
    parse_seekable(Cursor::new(bytes), None)
}

/// `content` is that of `path`, from its start and without any compression.
pub(super) fn parse_opened(
    path: &Path,
    mut content: impl Read + Send,
    most_samples: Option<u64>,
) -> Result<Recording, Problem> {
    if path.is_file() {
        let (file, mut magic) = (File::open(path)?, [0; MAGIC.len()]);
        if file.read_exact_at(&mut magic, 0).is_ok() && magic == MAGIC {
            return parse_seekable(file, most_samples);
        }
    }
    let (start, is_pipe_form) = header::read_start(&mut content)?;
    if is_pipe_form {
        return parse_pipe(content, most_samples);
    }
    // The file form has to be read out of order.
    let mut copy = tempfile::tempfile()?;
    copy.write_all(&start)?;
    match io::copy(&mut content, &mut copy) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error.into()),
        _ => copy.rewind()?,
    }
    parse_seekable(copy, most_samples)
}

fn parse_pipe(input: impl Read + Send, most_samples: Option<u64>) -> Result<Recording, Problem> {
    let records = Records::new(input, PIPE_HEADER_SIZE);
    let mut batches = Batches::new(records, Events::default(), most_samples);
    let tallies = tally::count(&mut batches)?;
    batches.finish(tallies, false)
}

fn parse_seekable(
    mut input: impl Read + Seek + Send,
    most_samples: Option<u64>,
) -> Result<Recording, Problem> {
    if header::read_start(&mut input)?.1 {
        return parse_pipe(input, most_samples);
    }
    let header = FileHeader::read(&mut input)?;
    input.seek(SeekFrom::Start(header.data.start))?;
    let data = input.take(header.data.end - header.data.start);
    let mut batches = Batches::new(
        Records::new(data, header.data.start),
        header.events,
        most_samples,
    );
    batches.objects.recorded_ids = header.build_ids;
    batches.architecture = header.architecture;
    let tallies = tally::count(&mut batches)?;
    batches.finish(tallies, header.is_cut_short)
}
