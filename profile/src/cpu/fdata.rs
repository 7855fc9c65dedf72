//! BOLT's `.fdata`: counts by symbol and offset, one record to a line.
//!
//! ```text
//! 1 walk 1c 1 walk 40 3 900       a branch: from, to, mispredictions, count
//! 1 walk 22 57                    a sample, in a file that has the line `no_lbr`
//! 4 walk 22 4 table 18 40         a memory access, which is checked and dropped
//! ```
//!
//! A location is a kind (0 if it is no symbol), a name and a hex offset.

use std::io::{self, BufRead, BufWriter, Write};
use std::path::Path;

use rustc_hash::FxHashMap;

use super::counts::merge;
use super::lines::{self, Ending, Fields};
use super::{Error, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// An index into [`Fdata::names`], or `None` if the place is not in a symbol.
    pub name: Option<u32>,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub from: Location,
    pub to: Location,
    pub mispredictions: u64,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub at: Location,
    pub count: u64,
}

/// A profile. As read, it is in the form that [`Fdata::normalize`] gives, and has branches or
/// samples but not both.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fdata {
    /// Without escapes, but with a local's suffix: `name/N` or `name/file.c/N`.
    pub names: Vec<Vec<u8>>,
    pub branches: Vec<Branch>,
    pub samples: Vec<Sample>,
    /// It was taken on an optimized binary and translated back (`boltedcollection`).
    pub from_optimized: bool,
}

impl Fdata {
    /// Sorts the names and the records, and adds up duplicates, so that equal profiles are equal.
    pub fn normalize(&mut self) {
        let mut sorted: Vec<_> = std::mem::take(&mut self.names)
            .into_iter()
            .zip(0..)
            .collect();
        sorted.sort_unstable();
        let mut new_indexes = vec![0; sorted.len()];
        for (name, old_index) in sorted {
            if self.names.last() != Some(&name) {
                self.names.push(name);
            }
            new_indexes[old_index] = self.names.len() as u32 - 1;
        }
        let ends = (self.branches.iter_mut()).flat_map(|branch| [&mut branch.from, &mut branch.to]);
        for location in ends.chain(self.samples.iter_mut().map(|sample| &mut sample.at)) {
            location.name = location.name.map(|name| new_indexes[name as usize]);
        }
        merge(
            &mut self.branches,
            |branch| (branch.from, branch.to),
            |sum, part| {
                sum.count = sum.count.saturating_add(part.count);
                sum.mispredictions = sum.mispredictions.saturating_add(part.mispredictions);
            },
        );
        merge(
            &mut self.samples,
            |sample| sample.at,
            |sum, part| sum.count = sum.count.saturating_add(part.count),
        );
    }
}

/// Reads a plain, gzip or zstd file. One without records is an empty profile, not an error.
pub fn read(path: &Path) -> Result<Fdata, Error> {
    lines::parse_file(path, parse)
}

/// Reads plain text, such as a byte slice.
pub fn parse(input: impl BufRead) -> Result<Fdata, Problem> {
    let (data, ending) = parse_whole_lines(input)?;
    ending.require_whole(data)
}

pub(super) fn parse_whole_lines(input: impl BufRead) -> Result<(Fdata, Ending), Problem> {
    let mut parser = Parser::default();
    let mut ending = lines::for_each_line(input, |line, fields| parser.record(line, fields))?;
    // The header is checked last, as sorting a file moves it.
    let (stray, message) = match parser.has_sample_header {
        true => (parser.first_branch, "a branch in a `no_lbr` profile"),
        false => (
            parser.first_sample,
            "a branch that is cut short, or a sample in a profile without a `no_lbr` line",
        ),
    };
    if let Some(line) = stray {
        let message = message.to_owned();
        if parser.has_sample_header || ending.open_line != Some(line) {
            return Err(Problem::Line { line, message });
        }
        ending.cut = Some(Problem::Line { line, message });
        parser.data.samples.clear();
    }
    parser.data.normalize();
    Ok((parser.data, ending))
}

#[derive(Default)]
struct Parser {
    data: Fdata,
    /// By their spelling in the file.
    names: FxHashMap<Vec<u8>, u32>,
    /// The last source's name, which most locations repeat.
    recent: (Vec<u8>, Option<u32>),
    has_sample_header: bool,
    first_branch: Option<u64>,
    first_sample: Option<u64>,
}

impl Parser {
    fn record(&mut self, line: u64, mut fields: Fields) -> Result<(), String> {
        let from = match fields.field("a record")? {
            b"no_lbr" => {
                self.has_sample_header = true;
                return Ok(());
            }
            b"boltedcollection" => {
                self.data.from_optimized = true;
                return fields.end();
            }
            b"3" | b"4" | b"5" => return check_memory_access(fields),
            kind => self.location(kind, &mut fields, true)?,
        };
        let field = fields.field("the target or the count")?;
        if fields.is_empty() {
            let count = lines::number(field, 10, "the count")?;
            self.first_sample.get_or_insert(line);
            self.data.samples.push(Sample { at: from, count });
            return Ok(());
        }
        let branch = Branch {
            from,
            to: self.location(field, &mut fields, false)?,
            mispredictions: fields.number(10, "the number of mispredictions")?,
            count: fields.number(10, "the count")?,
        };
        self.first_branch.get_or_insert(line);
        self.data.branches.push(branch);
        fields.end()
    }

    fn location(
        &mut self,
        kind: &[u8],
        fields: &mut Fields,
        is_source: bool,
    ) -> Result<Location, String> {
        let name = match kind {
            b"0" => fields.field("a name").map(|_| None)?,
            b"1" | b"2" if self.recent.1.is_some() && fields.skip(&self.recent.0) => self.recent.1,
            b"1" | b"2" => {
                let spelling = fields.field("a name")?;
                let name = Some(self.intern(spelling));
                if is_source {
                    spelling.clone_into(&mut self.recent.0);
                    self.recent.1 = name;
                }
                name
            }
            _ => {
                let kind = lines::quoted(kind);
                return Err(format!(
                    "a location in fdata starts with 0, 1 or 2, not with {kind}"
                ));
            }
        };
        let offset = fields.number(16, "an offset")?;
        Ok(Location { name, offset })
    }

    fn intern(&mut self, spelling: &[u8]) -> u32 {
        if let Some(&index) = self.names.get(spelling) {
            return index;
        }
        let mut name = Vec::with_capacity(spelling.len());
        let mut bytes = spelling.iter();
        while let Some(byte) = bytes.next() {
            name.push(*match byte {
                b'\\' => bytes.next().unwrap_or(byte),
                _ => byte,
            });
        }
        let index = self.data.names.len() as u32;
        self.data.names.push(name);
        self.names.insert(spelling.to_owned(), index);
        index
    }
}

fn check_memory_access(mut fields: Fields) -> Result<(), String> {
    fields.field("a name")?;
    fields.number(16, "an offset")?;
    fields.number(10, "the kind of the data's location")?;
    fields.field("the data's name")?;
    fields.number(16, "the data's offset")?;
    fields.number(10, "the count")?;
    fields.end()
}

/// Writes `data` merged and sorted. It is an error if it has both branches and samples, or a name
/// that is empty or has a line break: the format can't hold those.
pub fn write(data: &Fdata, out: impl Write) -> io::Result<()> {
    if !data.branches.is_empty() && !data.samples.is_empty() {
        return Err(invalid(
            "one fdata file can't hold both branches and plain samples".to_owned(),
        ));
    }
    let mut data = data.clone();
    data.normalize();
    let names = (data.names.iter().map(|name| escaped(name))).collect::<io::Result<Vec<_>>>()?;
    let write_location = |out: &mut BufWriter<_>, location: Location| {
        match location.name {
            Some(name) => {
                out.write_all(b"1 ")?;
                out.write_all(&names[name as usize])?;
            }
            None => out.write_all(b"0 [unknown]")?,
        }
        write!(out, " {:x} ", location.offset)
    };
    // llvm-bolt reads counts as signed, and takes the headers in this order only.
    let signed = |count: u64| count.min(i64::MAX as u64);
    let mut out = BufWriter::new(out);
    if !data.samples.is_empty() {
        // The event tells llvm-bolt that a long block gets more samples each time that it runs.
        out.write_all(b"no_lbr cycles\n")?;
    }
    if data.from_optimized {
        out.write_all(b"boltedcollection\n")?;
    }
    for branch in &data.branches {
        write_location(&mut out, branch.from)?;
        write_location(&mut out, branch.to)?;
        let (mispredictions, count) = (signed(branch.mispredictions), signed(branch.count));
        writeln!(out, "{mispredictions} {count}")?;
    }
    for sample in &data.samples {
        write_location(&mut out, sample.at)?;
        writeln!(out, "{}", signed(sample.count))?;
    }
    out.flush()
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

fn escaped(name: &[u8]) -> io::Result<Vec<u8>> {
    if name.is_empty() || name.contains(&b'\n') || name.contains(&b'\r') {
        let name = lines::quoted(name);
        return Err(invalid(format!("fdata can't hold the name {name}")));
    }
    let mut spelling = Vec::with_capacity(name.len());
    for &byte in name {
        if byte.is_ascii_whitespace() || byte == b'\\' {
            spelling.push(b'\\');
        }
        spelling.push(byte);
    }
    Ok(spelling)
}
