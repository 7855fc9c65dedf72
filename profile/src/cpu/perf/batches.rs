//! Sorts the records into samples and the rest, and holds samples back until the mappings that
//! they need must have come.
//!
//! The recorder empties each processor's buffer in turn, and then marks the end of a round.
//! Whatever happened before a sample is in the file by the end of the next round.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;

use super::bytes::Bytes;
use super::event::{Attributes, Events};
use super::mappings::{Change, Objects};
use super::records::{self, Fault, Record, Records};
use super::tally::{self, Tally};
use super::{Problem, Recording, header};

const CHUNK_SIZE: usize = 1 << 19;
const BATCH_CHUNKS: usize = 16;
/// For files without rounds, or with huge ones.
const MOST_WAITING_CHUNKS: usize = 256;

/// Sample records, one after another.
#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    /// Each one's end, and its number in the file, which serves as its time if it has none.
    ends: Vec<(usize, u64)>,
    /// How many rounds had ended before its last sample.
    round: u64,
}

impl Chunk {
    pub fn samples(&self) -> impl Iterator<Item = (Bytes<'_>, u64)> {
        let starts = [0].into_iter().chain(self.ends.iter().map(|end| end.0));
        (starts.zip(&self.ends)).map(|(start, end)| (Bytes(&self.bytes[start..end.0]), end.1))
    }
}

#[derive(Default)]
pub struct Batch {
    pub events: Arc<Events>,
    /// Process ids, times and changes. They apply before the samples are looked at.
    pub changes: Vec<(u32, u64, Change)>,
    pub chunks: Vec<Chunk>,
}

pub struct Batches<R> {
    /// `None` once they have ended.
    records: Option<Records<R>>,
    fault: Option<(Fault, u64)>,
    events: Arc<Events>,
    pub objects: Objects,
    changes: Vec<(u32, u64, Change)>,
    filling: Chunk,
    waiting: VecDeque<Chunk>,
    /// Chunks to fill again, which saves the kernel clearing new pages.
    pub spare: Vec<Chunk>,
    record_count: u64,
    samples_wanted: u64,
    round: u64,
    lost_samples: u64,
    damaged_records: u64,
    has_hardware_trace: bool,
    pub architecture: Option<String>,
}

impl<R: Read> Batches<R> {
    pub fn new(records: Records<R>, events: Events, most_samples: Option<u64>) -> Self {
        Self {
            records: Some(records),
            fault: None,
            events: Arc::new(events),
            objects: Objects::default(),
            changes: Vec::new(),
            filling: Chunk::default(),
            waiting: VecDeque::new(),
            spare: Vec::new(),
            record_count: 0,
            samples_wanted: most_samples.unwrap_or(u64::MAX),
            round: 0,
            lost_samples: 0,
            damaged_records: 0,
            has_hardware_trace: false,
            architecture: None,
        }
    }

    /// A batch without chunks is the last.
    pub fn next(&mut self) -> Result<Batch, Problem> {
        if let Some(records) = self.records.take() {
            self.records = self.read_until_ready(records)?;
        }
        let count = self.waiting.len().min(BATCH_CHUNKS);
        Ok(Batch {
            events: Arc::clone(&self.events),
            changes: std::mem::take(&mut self.changes),
            chunks: self.waiting.drain(..count).collect(),
        })
    }

    fn is_ready(&self) -> bool {
        let last = self.waiting.get(BATCH_CHUNKS - 1);
        last.is_some_and(|chunk| chunk.round + 2 <= self.round)
            || self.waiting.len() >= MOST_WAITING_CHUNKS
    }

    /// Gives `records` back unless they ended.
    fn read_until_ready(&mut self, mut records: Records<R>) -> Result<Option<Records<R>>, Problem> {
        while !self.is_ready() {
            match records.next() {
                Ok(Some(record)) => {
                    self.damaged_records += u64::from(self.accept(&record).is_none());
                    continue;
                }
                Ok(None) => {}
                Err(Fault::Io(error)) => return Err(error.into()),
                Err(fault) => self.fault = Some((fault, records.offset)),
            }
            self.waiting.push_back(std::mem::take(&mut self.filling));
            return Ok(None);
        }
        Ok(Some(records))
    }

    /// `None` if the record is too short.
    fn accept(&mut self, record: &Record) -> Option<()> {
        self.record_count += 1;
        let mut body = record.body;
        match record.kind {
            records::SAMPLE if self.samples_wanted > 0 => self.add_sample(body),
            records::MMAP | records::MMAP2 | records::COMM | records::FORK => {
                let (process, change) = self.objects.change(record)?;
                let time = self.events.time_of(body).unwrap_or(self.record_count);
                self.changes.extend(change.map(|c| (process, time, c)));
            }
            records::FINISHED_ROUND => self.round += 1,
            records::LOST => self.lost_samples = self.lost_samples.saturating_add(body.word(1)?),
            records::ATTRIBUTES => {
                let attributes = Attributes::take(&mut body)?;
                Arc::make_mut(&mut self.events).add(attributes, body);
            }
            records::BUILD_ID => header::add_build_id(record, &mut self.objects.recorded_ids)?,
            records::FEATURE if { record.body }.u64() == Some(header::ARCHITECTURE.into()) => {
                self.architecture = header::text(&record.body.0[8..])
            }
            records::HARDWARE_TRACE => self.has_hardware_trace = true,
            _ => {}
        }
        Some(())
    }

    fn add_sample(&mut self, body: Bytes) {
        self.samples_wanted -= 1;
        let chunk = &mut self.filling;
        if chunk.bytes.len() + body.0.len() + size_of_val(&chunk.ends[..]) > CHUNK_SIZE {
            let empty = self.spare.pop().unwrap_or_default();
            self.waiting.push_back(std::mem::replace(chunk, empty));
            chunk.bytes.clear();
            chunk.bytes.reserve(CHUNK_SIZE);
            chunk.ends.clear();
        }
        chunk.bytes.extend_from_slice(body.0);
        chunk.ends.push((chunk.bytes.len(), self.record_count));
        chunk.round = self.round;
    }

    /// Faults are warnings as long as some samples could be read.
    pub fn finish(self, tallies: Vec<Tally>, is_cut_short: bool) -> Result<Recording, Problem> {
        let sample_count: u64 = tallies.iter().map(|tally| tally.sample_count).sum();
        let damaged = self.damaged_records + tallies.iter().map(|t| t.damaged).sum::<u64>();
        let mut faults = Vec::new();
        if let Some((Fault::Damaged, offset)) = self.fault {
            faults.push(format!("the recording is damaged near offset {offset:#x}"));
        } else if is_cut_short || self.fault.is_some() {
            faults.push("the recording is cut short, as when the recorder is killed".to_owned());
        }
        if damaged > 0 {
            faults.push(format!("{damaged} records are too short for their kind"));
        }
        if self.has_hardware_trace {
            faults.push(
                "rbolt does not decode the hardware trace in it \
                 (`perf inject --itrace=i100usle` turns one into branch stacks; for Arm's SPE, `--itrace=bl`)"
                    .to_owned(),
            );
        }
        if sample_count == 0 && !faults.is_empty() {
            let message = format!("it has no usable samples: {}", faults.join("; "));
            return Err(Problem::Content(message));
        }
        let mut warnings: Vec<String> = (faults.iter())
            .map(|fault| format!("{fault}; using the {sample_count} samples that could be read"))
            .collect();
        if self.lost_samples > 0 {
            let lost = self.lost_samples;
            warnings.push(format!(
                "the recorder fell behind and lost {lost} records; a lower frequency avoids that"
            ));
        }
        if self.events.all.iter().any(Attributes::filters_branches) {
            warnings.push(
                "branch stacks that hold only some kinds of branch are ignored; \
                 record with `-j any,u`"
                    .to_owned(),
            );
        }
        let counts = tally::merge(tallies, self.objects.count());
        Ok(Recording {
            architecture: self.architecture,
            objects: self.objects.with_counts(counts),
            sample_count,
            warnings,
        })
    }
}
