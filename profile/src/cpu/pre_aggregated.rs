//! BOLT's pre-aggregated form, which `perf2bolt --pa` reads: samples and traces by address.
//!
//! ```text
//! E cycles                  the event of the lines that follow
//! S 1a20 7                  samples
//! B 1a30 1b00 50 2          a taken branch: from, to, count, mispredictions
//! F 1b00 1b2c 50            a straight run; `f` if entered from outside, `r` if by a return
//! T 1a30 1b00 1b2c 50       a branch and the run after it; `R` if the branch is a return
//! ```
//!
//! Positions are virtual addresses, or for a position-independent file offsets from its first
//! segment's address. One may start with `BUILD_ID:`, or with `X:` if it is in no known object.

use std::io::BufRead;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::counts::{self, Arrival, Counts, Place, Run, Sample};
use super::lines::{self, Ending, Fields};
use super::{Error, Problem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// In lower-case hex. `None` stands for the binary that the profile is used with.
    pub build_id: Option<String>,
    /// The plain samples are those of the first event that has any.
    pub counts: Counts,
}

pub fn read(path: &Path) -> Result<Vec<Object>, Error> {
    lines::parse_file(path, parse)
}

/// The objects that have counts, in the order of their build ids.
pub fn parse(input: impl BufRead) -> Result<Vec<Object>, Problem> {
    let (objects, ending) = parse_whole_lines(input)?;
    ending.require_whole(objects)
}

pub(super) fn parse_whole_lines(input: impl BufRead) -> Result<(Vec<Object>, Ending), Problem> {
    let mut parser = Parser::default();
    let ending = lines::for_each_line(input, |_, fields| parser.record(fields))?;
    let mut objects = Vec::new();
    for (build_id, number) in parser.numbers {
        let mut counts = std::mem::take(&mut parser.counts[number as usize]);
        counts.normalize();
        objects.extend((!counts.is_empty()).then_some(Object { build_id, counts }));
    }
    objects.sort_by(|a, b| a.build_id.cmp(&b.build_id));
    Ok((objects, ending))
}

#[derive(Clone, Copy)]
enum Position {
    At(Place),
    Outside,
    /// -1, -2 or -3: there is no such end, and as a source it says how the run was entered.
    Absent(Arrival),
}

impl Position {
    fn place(self) -> Option<Place> {
        match self {
            Position::At(place) => Some(place),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Parser {
    numbers: FxHashMap<Option<String>, u32>,
    counts: Vec<Counts>,
    event: Vec<u8>,
    sampled_event: Option<Vec<u8>>,
}

impl Parser {
    fn record(&mut self, mut fields: Fields) -> Result<(), String> {
        let kind = fields.field("a record")?;
        let mut next = || self.position(&mut fields);
        let unknown = Position::Absent(Arrival::Unknown);
        let [from, to, end] = match kind {
            b"E" => {
                self.event = fields.field("the event's name")?.to_owned();
                return Ok(());
            }
            b"S" => [unknown, next()?, unknown],
            b"B" => [next()?, next()?, unknown],
            b"F" => [unknown, next()?, next()?],
            b"f" => [Position::Absent(Arrival::Outside), next()?, next()?],
            b"r" => [Position::Absent(Arrival::Return), next()?, next()?],
            b"T" | b"R" => [next()?, next()?, next()?],
            _ => {
                let kind = lines::quoted(kind);
                return Err(format!("{kind} is none of the records E S B F f r T R"));
            }
        };
        let count = fields.number(10, "the count")?;
        let mispredictions = match kind {
            b"B" => fields.number(10, "the number of mispredictions")?,
            _ => 0,
        };
        if kind == b"S" {
            self.add_sample(to, count);
        } else if !matches!(from, Position::Absent(_)) {
            let ends = [from.place(), to.place()];
            counts::add_branch(&mut self.counts, ends, count, mispredictions);
        }
        if let (Some(start), Some(end)) = (to.place(), end.place())
            && start.0 == end.0
            && start.1 <= end.1
        {
            let arrival = match from {
                Position::Absent(arrival) => arrival,
                _ if kind == b"R" => Arrival::Return,
                _ => Arrival::by_branch(from.place(), start),
            };
            self.counts[start.0 as usize].runs.push(Run {
                start: start.1,
                end: end.1,
                arrival,
                count,
            });
        }
        fields.end()
    }

    fn add_sample(&mut self, position: Position, count: u64) {
        let sampled_event = (self.sampled_event).get_or_insert_with(|| self.event.clone());
        if let Some((object, at)) = position.place().filter(|_| *sampled_event == self.event) {
            (self.counts[object as usize].samples).push(Sample { at, count });
        }
    }

    fn position(&mut self, fields: &mut Fields) -> Result<Position, String> {
        let field = fields.field("an address")?;
        let (prefix, digits) = match field.iter().position(|&byte| byte == b':') {
            Some(colon) => (Some(&field[..colon]), &field[colon + 1..]),
            None => (None, field),
        };
        let address = match digits {
            [b'-', digits @ ..] => lines::number(digits, 16, "an address")?.wrapping_neg(),
            _ => lines::number(digits, 16, "an address")?,
        };
        let build_id = match (address.wrapping_neg(), prefix) {
            (1, _) => return Ok(Position::Absent(Arrival::Unknown)),
            (2, _) => return Ok(Position::Absent(Arrival::Outside)),
            (3, _) => return Ok(Position::Absent(Arrival::Return)),
            (_, Some(b"X")) => return Ok(Position::Outside),
            (_, None | Some(b"")) => None,
            (_, Some(id)) if id.iter().all(u8::is_ascii_hexdigit) => {
                Some(String::from_utf8_lossy(id).to_ascii_lowercase())
            }
            (_, Some(id)) => return Err(format!("{} is not a build id", lines::quoted(id))),
        };
        let number = *self.numbers.entry(build_id).or_insert_with(|| {
            self.counts.push(Counts::default());
            self.counts.len() as u32 - 1
        });
        Ok(Position::At((number, address)))
    }
}
