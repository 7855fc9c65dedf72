//! Writes the file form, for one event, from the records that the kernel gives.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::bytes::Bytes;
use super::event::{Attributes, Sample};
use super::header::{FEATURE_BUILD_IDS, FILE_HEADER_SIZE, MISC_BUILD_ID_SIZE, SECTION_SIZE};
use super::mappings::MISC_MMAP_BUILD_ID;
use super::records::{BUILD_ID, FINISHED_ROUND, HEADER_SIZE, MMAP2, Record, SAMPLE};
use super::snapshots::STACK_SIZE;
use super::{BUILD_ID_SIZE, MAGIC, Object, forecast};
use crate::cpu::counts::Snapshot;

/// Without it, perf does not show the stacks by default. Its section is empty.
const FEATURE_BRANCH_STACK: u64 = 1 << 15;
const MISC_USER: u16 = 2;
/// In place of a process id: the machine itself, not a guest.
const HOST: i32 = -1;
/// The address, the thread, the time and the period, which come before a sample's raw field.
const LEADING_SIZE: usize = 32;
/// A mapping's protection, `PROT_READ | PROT_EXEC`, and its flags, `MAP_PRIVATE`.
const PRIVATE_CODE: u64 = 5 | 2 << 32;

/// A file that a process has mapped as code.
pub struct Mapping {
    pub process: u32,
    pub addresses: Range<u64>,
    pub offset: u64,
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
}

/// Until [`Writer::finish`], the file reads as one that was cut short.
pub struct Writer<W: Write + Seek> {
    out: BufWriter<W>,
    attributes: Attributes,
    data_size: u64,
}

fn write_words(out: &mut impl Write, words: &[u64]) -> io::Result<()> {
    (words.iter()).try_for_each(|word| out.write_all(&word.to_le_bytes()))
}

fn record_header(kind: u32, misc: u16, size: u16) -> u64 {
    u64::from(kind) | u64::from(misc) << 32 | u64::from(size) << 48
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(out: W, attributes: Attributes) -> io::Result<Self> {
        let mut writer = Self {
            out: BufWriter::new(out),
            attributes,
            data_size: 0,
        };
        writer.write_header(0)?;
        Ok(writer)
    }

    fn entry_size(&self) -> u64 {
        size_of_val(&self.attributes.to_words()) as u64 + SECTION_SIZE
    }

    fn write_header(&mut self, features: u64) -> io::Result<()> {
        let entry_size = self.entry_size();
        let data_start = FILE_HEADER_SIZE + entry_size;
        let out = &mut self.out;
        out.rewind()?;
        out.write_all(MAGIC)?;
        write_words(out, &[FILE_HEADER_SIZE, entry_size])?;
        // The sections of the attributes, of the records, and of event types, which is obsolete.
        write_words(out, &[FILE_HEADER_SIZE, entry_size])?;
        write_words(out, &[data_start, self.data_size, 0, 0])?;
        write_words(out, &[features, 0, 0, 0])?;
        write_words(out, &self.attributes.as_stored().to_words())?;
        // The only event needs no ids.
        write_words(out, &[0, 0])?;
        out.flush()
    }

    /// Appends whole records. For a sample with registers, `forecast` gets the process and its state, and gives
    /// the source and target of each branch and call that is about to run.
    pub fn append(
        &mut self,
        records: &[u8],
        mut forecast: impl FnMut(u32, &Snapshot) -> Vec<(u64, u64)>,
    ) -> io::Result<()> {
        let mut rest = Bytes(records);
        while let Some(record) = Record::take(&mut rest) {
            let has_stack = record.kind == SAMPLE && self.attributes.has_stack();
            let body = match has_stack
                .then(|| self.attributes.sample(record.body))
                .flatten()
            {
                Some(sample) => &stored_sample(record.body.0, &sample, &mut forecast),
                None => record.body.0,
            };
            self.append_record(record.kind, record.misc, body)?;
        }
        Ok(())
    }

    /// Appends the record that the kernel would have given, as of before all others.
    pub fn append_mapping(&mut self, mapping: &Mapping) -> io::Result<()> {
        let ids = u64::from(mapping.process) * (1 << 32 | 1);
        let Range { start, end } = mapping.addresses;
        let mut body = Vec::new();
        write_words(&mut body, &[ids, start, end - start, mapping.offset])?;
        let id = mapping.build_id.as_deref().unwrap_or_default();
        let id = &id[..id.len().min(BUILD_ID_SIZE)];
        body.extend((id.len() as u32).to_le_bytes());
        body.extend(id.iter().chain(&[0; BUILD_ID_SIZE]).take(BUILD_ID_SIZE));
        write_words(&mut body, &[PRIVATE_CODE])?;
        body.extend(mapping.path.as_os_str().as_bytes());
        body.resize((body.len() + 1).next_multiple_of(8), 0);
        write_words(&mut body, &[ids, 0])?;
        let misc = if id.is_empty() { 0 } else { MISC_MMAP_BUILD_ID };
        self.append_record(MMAP2, MISC_USER | misc, &body)
    }

    fn append_record(&mut self, kind: u32, misc: u16, body: &[u8]) -> io::Result<()> {
        let size = HEADER_SIZE + body.len();
        self.data_size += size as u64;
        write_words(&mut self.out, &[record_header(kind, misc, size as u16)])?;
        self.out.write_all(body)
    }

    /// Marks that every processor's buffer has been emptied once.
    pub fn end_round(&mut self) -> io::Result<()> {
        self.append_record(FINISHED_ROUND, 0, &[])?;
        self.out.flush()
    }

    /// Completes the file, with the build ids of `objects`. It may be called again with others.
    pub fn finish(&mut self, objects: &[Object]) -> io::Result<()> {
        let records: Vec<u8> = objects
            .iter()
            .filter_map(build_id_record)
            .flatten()
            .collect();
        let has_stacks = self.attributes.has_branch_stacks();
        let table = FILE_HEADER_SIZE + self.entry_size() + self.data_size;
        let start = table + SECTION_SIZE * (1 + u64::from(has_stacks));
        self.out.seek(SeekFrom::Start(table))?;
        write_words(&mut self.out, &[start, records.len() as u64])?;
        if has_stacks {
            write_words(&mut self.out, &[start, 0])?;
        }
        self.out.write_all(&records)?;
        self.write_header(FEATURE_BUILD_IDS | if has_stacks { FEATURE_BRANCH_STACK } else { 0 })
    }
}

/// The kernel's sample with a forecast, and less of the stack.
fn stored_sample(
    body: &[u8],
    sample: &Sample,
    forecast: impl FnOnce(u32, &Snapshot) -> Vec<(u64, u64)>,
) -> Vec<u8> {
    let (leading, rest) = body.split_at(body.len().min(LEADING_SIZE));
    let branches = (sample.state)
        .map(|state| forecast(sample.process, &state.snapshot(0, usize::MAX)))
        .unwrap_or_default();
    let mut stored = [
        leading,
        &forecast::encode(sample.address.unwrap_or(0), &branches),
    ]
    .concat();
    let Some(state) = sample.state else {
        // A 32-bit process: no registers, and no room for the stack.
        return [&stored[..], &[0; 16]].concat();
    };
    let stack = &state.stack[..state.stack.len().min(STACK_SIZE)];
    stored.extend(rest.iter().take(8 + state.registers.0.len()));
    stored.extend((STACK_SIZE as u64).to_le_bytes());
    stored.extend(stack.iter().chain(&[0; STACK_SIZE]).take(STACK_SIZE));
    stored.extend((stack.len() as u64).to_le_bytes());
    stored
}

fn build_id_record(object: &Object) -> Option<Vec<u8>> {
    let id = object.build_id.as_ref()?;
    let id = &id[..id.len().min(BUILD_ID_SIZE)];
    let mut body = HOST.to_le_bytes().to_vec();
    body.extend(id);
    body.resize(size_of_val(&HOST) + BUILD_ID_SIZE, 0);
    body.extend((id.len() as u32).to_le_bytes());
    body.extend(object.path.as_os_str().as_bytes());
    body.resize((body.len() + 1).next_multiple_of(8), 0);
    let size = u16::try_from(HEADER_SIZE + body.len()).ok()?;
    let header = record_header(BUILD_ID, MISC_USER | MISC_BUILD_ID_SIZE, size);
    Some([&header.to_le_bytes(), &body[..]].concat())
}
