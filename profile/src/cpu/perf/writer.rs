//! Writes the file form, for one event, from the records that the kernel gives.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;

use super::event::Attributes;
use super::header::{FEATURE_BUILD_IDS, FILE_HEADER_SIZE, MISC_BUILD_ID_SIZE, SECTION_SIZE};
use super::records::{BUILD_ID, FINISHED_ROUND, HEADER_SIZE};
use super::{BUILD_ID_SIZE, MAGIC, Object};

/// Without it, perf does not show the stacks by default. Its section is empty.
const FEATURE_BRANCH_STACK: u64 = 1 << 15;
const MISC_USER: u16 = 2;
/// In place of a process id: the machine itself, not a guest.
const HOST: i32 = -1;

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
        write_words(out, &self.attributes.to_words())?;
        // The only event needs no ids.
        write_words(out, &[0, 0])?;
        out.flush()
    }

    /// Appends whole records, or a part of one that the next call completes.
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        self.data_size += records.len() as u64;
        self.out.write_all(records)
    }

    /// Marks that every processor's buffer has been emptied once.
    pub fn end_round(&mut self) -> io::Result<()> {
        self.append(&record_header(FINISHED_ROUND, 0, HEADER_SIZE as u16).to_le_bytes())?;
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
