//! Rows and cells by column name, from a file that may have been through a spreadsheet.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::is_formula;
use super::numbers::{Numbers, ROUNDING_ADVICE};
use crate::rocm::Problem;

/// How far into the file the header may be.
const HEADER_SEARCH_BYTES: u64 = 64 << 10;
/// Every file that rbolt reads has one of these columns.
#[rustfmt::skip]
const TELLING_COLUMNS: [&str; 6] = [
    "kernelname", "sampletimestamp", "totaldurationns", "destinationagentid", "function", "agenttype",
];

/// A column's position, if the file has it.
#[derive(Clone, Copy)]
pub struct Column(Option<usize>);

impl Column {
    pub fn exists(self) -> bool {
        self.0.is_some()
    }
}

pub struct Sheet<'a> {
    reader: csv::Reader<Box<dyn Read + 'a>>,
    header: csv::ByteRecord,
    /// For each column, whether a reader has asked for it.
    is_taken: Vec<Cell<bool>>,
    row: csv::ByteRecord,
    lines_before_header: u64,
    /// The `csv` crate counts a line at its LF, which after a CR it reads with the next row.
    has_carriage_returns: bool,
    numbers: Numbers,
}

/// Ignores letter case, and spaces in place of underscores.
pub fn normalized(name: &[u8]) -> String {
    let letters = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
    letters
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect()
}

pub fn names_total(cell: &[u8]) -> bool {
    let words = ["total", "totals", "grand total", "sum"];
    (words.iter()).any(|word| cell.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

fn delimiter_of_header(line: &[u8]) -> Option<u8> {
    b",;\t|".iter().copied().find(|delimiter| {
        let names = || line.split(|byte| byte == delimiter).map(normalized);
        names().count() > 2 && names().any(|name| TELLING_COLUMNS.contains(&name.as_str()))
    })
}

impl<'a> Sheet<'a> {
    /// Skips any title and blank rows, and takes the delimiter from the header.
    pub fn open(mut input: impl BufRead + 'a) -> Result<Self, Problem> {
        let mut input: Box<dyn Read + 'a> = match input.fill_buf()? {
            [0xff, 0xfe, ..] => Box::new(Utf16::new(input, u16::from_le_bytes)),
            [0xfe, 0xff, ..] => Box::new(Utf16::new(input, u16::from_be_bytes)),
            _ => Box::new(input),
        };
        let mut start = Vec::new();
        input
            .by_ref()
            .take(HEADER_SEARCH_BYTES)
            .read_to_end(&mut start)?;
        let mut offset = 0;
        let delimiter = start
            .split_inclusive(|byte| b"\r\n".contains(byte))
            .find_map(|line| {
                delimiter_of_header(line).or_else(|| {
                    offset += line.len();
                    None
                })
            });
        let delimiter = delimiter.ok_or(Problem::Unrecognized(
            "expected a rocpd database, rocprofv3's JSON, or a CSV of kernels, counters, kernel \
             statistics, PC samples, copies or markers (with a column such as Kernel_Name)",
        ))?;
        let lines_before_header = start[..offset]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        let line_end = start[offset..].iter().find(|byte| b"\r\n".contains(byte));
        let has_carriage_returns = line_end == Some(&b'\r');
        let rest: Box<dyn Read> = Box::new(Cursor::new(start.split_off(offset)).chain(input));
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .flexible(true)
            .from_reader(rest);
        let header = reader.byte_headers().map_err(io::Error::from)?.clone();
        Ok(Self {
            is_taken: vec![Cell::new(false); header.len()],
            header,
            reader,
            row: csv::ByteRecord::new(),
            lines_before_header: lines_before_header as u64,
            has_carriage_returns,
            numbers: Numbers::new(delimiter),
        })
    }

    /// `names` are separated by spaces, and the first that the file has counts.
    fn position(&self, names: &str) -> Option<usize> {
        names.split(' ').find_map(|name| {
            let wanted = normalized(name.as_bytes());
            self.header.iter().position(|it| normalized(it) == wanted)
        })
    }

    pub fn has(&self, names: &str) -> bool {
        self.position(names).is_some()
    }

    /// The column with the first of these names, which from now on counts as read.
    pub fn column(&self, names: &str) -> Column {
        let column = Column(self.position(names));
        self.set_taken(column, true);
        column
    }

    pub fn set_taken(&self, column: Column, is_taken: bool) {
        column
            .0
            .inspect(|&position| self.is_taken[position].set(is_taken));
    }

    /// The columns that a reader has asked for, or else the others.
    pub fn columns(&self, taken: bool) -> Vec<Column> {
        let positions = (0..self.header.len()).filter(|&it| self.is_taken[it].get() == taken);
        positions.map(|position| Column(Some(position))).collect()
    }

    /// Empty where the header leaves it out.
    pub fn name(&self, column: Column) -> String {
        cell(&self.header, column)
            .trim_start_matches('\u{feff}')
            .to_owned()
    }

    pub fn describe(&self, column: Column) -> String {
        match self.name(column) {
            name if name.is_empty() => format!("column {}", column.0.map_or(0, |it| it + 1)),
            name => name,
        }
    }

    pub fn required_column(&self, names: &str) -> Result<Column, Problem> {
        let column = self.column(names);
        if !column.exists() {
            let name = names.split(' ').next().unwrap_or(names);
            return Err(Problem::Invalid(format!("the CSV has no {name} column")));
        }
        Ok(column)
    }

    /// Moves to the next row, past blank ones, totals, and the repeated headers of joined files.
    pub fn advance(&mut self) -> Result<bool, Problem> {
        let filled = |row: &csv::ByteRecord| {
            let cells = 0..row.len();
            cells
                .rev()
                .find(|&cell| !row[cell].trim_ascii().is_empty())
                .map_or(0, |last| last + 1)
        };
        while self
            .reader
            .read_byte_record(&mut self.row)
            .map_err(io::Error::from)?
        {
            let (cells, columns) = (filled(&self.row), filled(&self.header));
            if cells == 0
                || self.is_total()
                || self.row.iter().skip(1).eq(self.header.iter().skip(1))
            {
                continue;
            }
            if cells > self.header.len() || self.row.len() < columns {
                let cells = self.row.len();
                return Err(self.fault(format!(
                    "the header has {columns} cells, but this row has {cells}"
                )));
            }
            return Ok(true);
        }
        if self.numbers.timestamps_were_cut() {
            return Err(Problem::Invalid(format!(
                "the timestamps were rounded by a spreadsheet to 15 digits; {ROUNDING_ADVICE}"
            )));
        }
        Ok(false)
    }

    /// Where the first column names a kernel, it may be one that is called "sum".
    fn is_total(&self) -> bool {
        names_total(self.row.get(0).unwrap_or_default())
            && self.position("Kernel_Name Name Function") != Some(0)
    }

    fn fault(&self, cause: String) -> Problem {
        let start = self.row.position().map_or(0, csv::Position::line);
        let end = self.reader.position().line() - u64::from(!self.has_carriage_returns);
        let line = self.lines_before_header + start.max(end);
        Problem::Line { line, cause }
    }

    /// An error about the current row's cell in `column`.
    pub fn cell_fault(&self, column: Column, cause: &str) -> Problem {
        let (name, value) = (cell(&self.header, column), cell(&self.row, column));
        let value: String = value.chars().take(60).collect();
        self.fault(format!("{name} \"{value}\" {cause}"))
    }

    /// Empty where the file lacks the column.
    pub fn text(&self, column: Column) -> Cow<'_, str> {
        let text = cell(&self.row, column);
        match text.strip_prefix('\'') {
            Some(guarded) if is_formula(guarded) => guarded.to_owned().into(),
            _ => text,
        }
    }

    fn parse<T>(
        &mut self,
        column: Column,
        parse: impl FnOnce(&mut Numbers, &str) -> Result<T, String>,
    ) -> Result<T, Problem> {
        let parsed = parse(&mut self.numbers, &cell(&self.row, column));
        parsed.map_err(|cause| self.cell_fault(column, &cause))
    }

    /// `None` where the cell is empty, or the file lacks the column.
    pub fn optional(&mut self, column: Column) -> Result<Option<u64>, Problem> {
        self.parse(column, |numbers, text| match text {
            "" => Ok(None),
            _ => numbers.whole(text).map(Some),
        })
    }

    pub fn whole(&mut self, column: Column) -> Result<u64, Problem> {
        Ok(self.optional(column)?.unwrap_or(0))
    }

    /// 0 where the file lacks the column.
    pub fn timestamp(&mut self, column: Column) -> Result<u64, Problem> {
        if !column.exists() {
            return Ok(0);
        }
        self.parse(column, Numbers::timestamp)
    }

    /// As [`Sheet::timestamp`], for a mean, which may have a fraction.
    pub fn mean_timestamp(&mut self, column: Column) -> Result<u64, Problem> {
        if !column.exists() {
            return Ok(0);
        }
        self.parse(column, Numbers::mean_timestamp)
    }

    pub fn real(&mut self, column: Column) -> Result<f64, Problem> {
        self.parse(column, Numbers::real)
    }
}

fn cell(row: &csv::ByteRecord, column: Column) -> Cow<'_, str> {
    let bytes = column
        .0
        .and_then(|position| row.get(position))
        .unwrap_or_default()
        .trim_ascii();
    match str::from_utf8(bytes) {
        Ok(text) if text.contains('\u{a0}') => text.replace('\u{a0}', " ").trim().to_owned().into(),
        Ok(text) => text.into(),
        // What isn't UTF-8 was most likely saved in a Western code page.
        Err(_) => bytes.iter().map(|&byte| char::from(byte)).collect(),
    }
}

/// Reads Excel's "Unicode text" as UTF-8.
struct Utf16<R> {
    input: BufReader<R>,
    unit: fn([u8; 2]) -> u16,
    decoded: Cursor<String>,
}

impl<R: Read> Utf16<R> {
    fn new(input: R, unit: fn([u8; 2]) -> u16) -> Self {
        Self {
            input: BufReader::new(input),
            unit,
            decoded: Cursor::default(),
        }
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            let mut units = Vec::new();
            let ends_inside_pair = |units: &[u16]| matches!(units.last(), Some(0xd800..0xdc00));
            while (units.len() < 4096 || ends_inside_pair(&units))
                && !self.input.fill_buf()?.is_empty()
            {
                let mut bytes = [0; 2];
                self.input.read_exact(&mut bytes)?;
                units.push((self.unit)(bytes));
            }
            self.decoded = Cursor::new(String::from_utf16_lossy(&units).replace('\u{feff}', ""));
        }
        self.decoded.read(buffer)
    }
}
