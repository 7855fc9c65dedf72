//! Tells a profile's format from its content. Names mean nothing: Clang's build keeps YAML in files
//! called `.fdata`.

use std::io::{BufRead, Cursor, Read};
use std::path::Path;

use super::lines::{self, BYTE_ORDER_MARK, Ending};
use super::{Error, Problem, fdata, perf, pre_aggregated, yaml};

const HEAD_SIZE: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Nothing but white space, which an instrumented process that ran no code may leave.
    Empty,
    Fdata,
    PreAggregated,
    Yaml,
    Perf,
    /// rbolt's own profile.
    Native,
    /// The counters of a program that rbolt instrumented.
    Counters,
}

/// A profile in any format. rbolt's own are left as bytes, without their compression.
#[derive(Debug)]
pub enum Content {
    Empty,
    Fdata(fdata::Fdata),
    PreAggregated(Vec<pre_aggregated::Object>),
    Yaml(yaml::Yaml),
    Perf(perf::Recording),
    Native(Vec<u8>),
    Counters(Vec<u8>),
}

/// The format of a plain, gzip or zstd file. This uses up the start of a pipe; [`read`] does not.
pub fn detect(path: &Path) -> Result<Format, Error> {
    lines::parse_file(path, |mut input| detect_bytes(&head(&mut input)?))
}

/// Reads a file or a pipe in whichever format it has.
pub fn read(path: &Path) -> Result<Content, Error> {
    let (content, cut) = read_usable(path, None)?;
    cut.map_or(Ok(content), Err)
}

/// Like [`read`], but a last line that was cut short is left out, and its error given beside the rest. Of a recording,
/// only the first `most_samples` count.
pub fn read_usable(
    path: &Path,
    most_samples: Option<u64>,
) -> Result<(Content, Option<Error>), Error> {
    lines::parse_file(path, |mut input| {
        let head = head(&mut input)?;
        let format = detect_bytes(&head)?;
        let (input, mut ending) = (Cursor::new(head).chain(input), Ending::default());
        let content = match format {
            Format::Empty => Content::Empty,
            Format::Fdata => {
                let data;
                (data, ending) = fdata::parse_whole_lines(input)?;
                Content::Fdata(data)
            }
            Format::PreAggregated => {
                let objects;
                (objects, ending) = pre_aggregated::parse_whole_lines(input)?;
                Content::PreAggregated(objects)
            }
            Format::Yaml => Content::Yaml(yaml::parse(input)?),
            Format::Perf => Content::Perf(perf::parse_opened(path, input, most_samples)?),
            Format::Native => Content::Native(all(input)?),
            Format::Counters => Content::Counters(all(input)?),
        };
        Ok((content, ending.cut.map(|cut| cut.in_file(path))))
    })
}

fn all(mut input: impl Read) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A fault after the first bytes is left for the format's own reader, which may get by.
fn head(input: &mut impl BufRead) -> Result<Vec<u8>, Problem> {
    let mut head = Vec::new();
    match input.take(HEAD_SIZE).read_to_end(&mut head) {
        Err(error) if !head.starts_with(perf::MAGIC) => Err(error.into()),
        _ => Ok(head),
    }
}

/// The format of a profile that begins with `head`.
pub fn detect_bytes(head: &[u8]) -> Result<Format, Problem> {
    let refuse = |reason: &str| Err(Problem::Content(reason.to_owned()));
    let compiler_profile = "it is a compiler's PGO profile, which has no machine addresses; \
        make one with `rbolt instrument` or `rbolt record`";
    match head.get(..8).unwrap_or(head) {
        b"RBOLTPRF" => return Ok(Format::Native),
        b"RBOLTCNT" => return Ok(Format::Counters),
        b"PERFILE2" | b"2ELIFREP" | b"PERFFILE" => return Ok(Format::Perf),
        [0x7f, b'E', b'L', b'F', ..] => return refuse("it is an ELF file, not a profile"),
        b"\x81rforpl\xff" | b"\xfflprofi\x81" | [b'a', b'd', b'c', b'g', ..] => {
            return refuse(compiler_profile);
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return refuse(lines::UTF_16),
        _ => {}
    }
    let text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let mut numbered = (1..).zip(lines).filter(|(_, text)| !text.is_empty());
    let Some((line, text)) = numbered.next() else {
        return match (head.len() as u64) < HEAD_SIZE {
            true => Ok(Format::Empty),
            false => Ok(Format::Fdata),
        };
    };
    match text.split(u8::is_ascii_whitespace).next().unwrap_or(text) {
        [b'0'..=b'5'] | b"no_lbr" | b"boltedcollection" => Ok(Format::Fdata),
        [b'E' | b'S' | b'B' | b'F' | b'f' | b'r' | b'T' | b'R'] => Ok(Format::PreAggregated),
        b"---" | b"%YAML" | b"header:" | b"functions:" => Ok(Format::Yaml),
        [b'#', ..] if numbered.any(|(_, text)| text.starts_with(b"header:")) => Ok(Format::Yaml),
        _ => Err(Problem::Line {
            line,
            message: format!(
                "{} does not begin a profile: rbolt reads its own, perf.data, and BOLT's fdata, \
                 YAML and pre-aggregated forms",
                lines::quoted(text)
            ),
        }),
    }
}
