//! What the line-based formats share: lines, fields and numbers.

use std::io::{BufRead, Read};
use std::path::Path;

use super::{Error, Problem};

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
pub const UTF_16: &str = "the text is UTF-16; save it as UTF-8";
/// Far beyond any mangled name. It keeps a file without line breaks from filling the memory.
const LONGEST_LINE: u64 = 1 << 24;
const LONGEST_QUOTATION: usize = 40;
const ENDS_EARLY: &str = "the line ends where";

/// Runs `parse` on the content of `path`, which is plain, gzip or zstd.
pub fn parse_file<T>(
    path: &Path,
    parse: impl FnOnce(Box<dyn BufRead + Send>) -> Result<T, Problem>,
) -> Result<T, Error> {
    (crate::input::open(path).map_err(Problem::Io))
        .and_then(parse)
        .map_err(|problem| problem.in_file(path))
}

/// How a text ends.
#[derive(Default)]
pub struct Ending {
    /// The number of the last line, if that has no line break and is not the only one.
    pub open_line: Option<u64>,
    /// What that line lacks, as when its writer was killed or the disk was full.
    pub cut: Option<Problem>,
}

impl Ending {
    pub fn require_whole<T>(self, parsed: T) -> Result<T, Problem> {
        self.cut.map_or(Ok(parsed), Err)
    }
}

/// Calls `visit` with the number and the fields of each line that is not blank.
pub fn for_each_line(
    mut input: impl BufRead,
    mut visit: impl FnMut(u64, Fields) -> Result<(), String>,
) -> Result<Ending, Problem> {
    let (mut buffer, mut ending) = (Vec::new(), Ending::default());
    for line in 1.. {
        buffer.clear();
        let length = (input.by_ref().take(LONGEST_LINE)).read_until(b'\n', &mut buffer)?;
        let text = buffer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&buffer);
        let outcome = match text.trim_ascii() {
            _ if length == 0 => break,
            _ if length as u64 == LONGEST_LINE => Err("the line is over 16 MiB long".to_owned()),
            [] => Ok(()),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(UTF_16.to_owned()),
            text if text.contains(&b'\r') => {
                Err("lines end with a bare CR; save the file with LF or CRLF".to_owned())
            }
            text => visit(line, Fields(text)),
        };
        ending.open_line = (line > 1 && !buffer.ends_with(b"\n")).then_some(line);
        match outcome {
            Err(message) if ending.open_line.is_some() && message.starts_with(ENDS_EARLY) => {
                ending.cut = Some(Problem::Line { line, message })
            }
            _ => outcome.map_err(|message| Problem::Line { line, message })?,
        }
    }
    Ok(ending)
}

/// The start of `text`, in quotes and safe to print.
pub fn quoted(text: &[u8]) -> String {
    let shown = &text[..text.len().min(LONGEST_QUOTATION)];
    let more = if shown.len() < text.len() { "..." } else { "" };
    format!("\"{}{more}\"", shown.escape_ascii())
}

/// `digits` in base 10, or in base 16 with an optional `0x`. `what` names it in the error.
pub fn number(digits: &[u8], radix: u32, what: &str) -> Result<u64, String> {
    let bare = match digits {
        [b'0', b'x' | b'X', rest @ ..] if radix == 16 => rest,
        _ => digits,
    };
    let append = |value: u64, &digit: &u8| {
        let digit = char::from(digit).to_digit(radix)?;
        value.checked_mul(radix.into())?.checked_add(digit.into())
    };
    let value = bare.iter().try_fold(0, append).filter(|_| !bare.is_empty());
    value.ok_or_else(|| {
        let kind = if radix == 16 { "hex" } else { "decimal" };
        let digits = quoted(digits);
        format!("{what} is {digits}, which is not an unsigned 64-bit {kind} number")
    })
}

/// The rest of a line. Fields are separated by blanks, and a backslash protects the next byte.
pub struct Fields<'a>(&'a [u8]);

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

impl<'a> Fields<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let (field, rest) = self.0.split_at(length);
        self.0 = rest.trim_ascii_start();
        field
    }

    /// Consumes the next field if it is `expected`. This is much faster than finding its end.
    pub fn skip(&mut self, expected: &[u8]) -> bool {
        let found = self.0.get(expected.len()).is_none_or(is_blank) && self.0.starts_with(expected);
        if found {
            self.take(expected.len());
        }
        found
    }

    /// The next field, with its backslashes. `what` names it in the error.
    pub fn field(&mut self, what: &str) -> Result<&'a [u8], String> {
        if self.is_empty() {
            return Err(format!("{ENDS_EARLY} {what} should be"));
        }
        let is_special = |byte: &u8| is_blank(byte) | (*byte == b'\\');
        let mut length = 0;
        // Without a branch for each byte, the compiler tests a whole chunk at once.
        for chunk in self.0.as_chunks::<16>().0 {
            if chunk.iter().fold(false, |any, byte| any | is_special(byte)) {
                break;
            }
            length += chunk.len();
        }
        while let Some(&byte) = self.0.get(length).filter(|byte| !is_blank(byte)) {
            length += if byte == b'\\' { 2 } else { 1 };
        }
        Ok(self.take(length.min(self.0.len())))
    }

    pub fn number(&mut self, radix: u32, what: &str) -> Result<u64, String> {
        number(self.field(what)?, radix, what)
    }

    pub fn end(self) -> Result<(), String> {
        match self.0 {
            [] => Ok(()),
            rest => Err(format!("{} follows the end of the record", quoted(rest))),
        }
    }
}
