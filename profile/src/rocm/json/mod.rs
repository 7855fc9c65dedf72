//! Reads rocprofv3's `*_results.json`, one record at a time.

mod process;
mod records;

use std::fmt;
use std::io::{self, BufReader, Read};
use std::marker::PhantomData;
use std::path::Path;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{Builder, Problem};
use process::ProcessReader;

/// `folder` is where the file's code object snapshots lie.
pub(super) fn read(input: impl Read, folder: &Path, builder: &mut Builder) -> Result<(), Problem> {
    let input = BufReader::with_capacity(1 << 16, QuoteNonFinite::new(input));
    let mut json = serde_json::Deserializer::from_reader(input);
    let found = json
        .deserialize_map(Document { folder, builder })
        .and_then(|found| json.end().map(|()| found))
        .map_err(Problem::Json)?;
    if !found {
        return Err(Problem::Unrecognized(
            "the JSON has no \"rocprofiler-sdk-tool\" key",
        ));
    }
    Ok(())
}

/// Lets a visitor stand where serde wants a seed.
struct Seed<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Seed<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<V::Value, D::Error> {
        input.deserialize_any(self.0)
    }
}

/// The top-level object, and the list of processes in it.
struct Document<'a> {
    folder: &'a Path,
    builder: &'a mut Builder,
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = bool;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of processes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let mut found = false;
        while let Some(key) = map.next_key::<String>()? {
            if key == "rocprofiler-sdk-tool" {
                let (folder, builder) = (self.folder, &mut *self.builder);
                found = map.next_value_seed(Seed(Document { folder, builder }))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut processes: A) -> Result<bool, A::Error> {
        loop {
            let mut reader = ProcessReader::new(self.builder, self.folder);
            let fields = Fields {
                reader: &mut reader,
                in_records: false,
            };
            if processes.next_element_seed(Seed(fields))?.is_none() {
                return Ok(true);
            }
            reader.finish();
        }
    }
}

/// A process, or one of its two objects of record lists. The keys may come in any order.
struct Fields<'a, 'b> {
    reader: &'a mut ProcessReader<'b>,
    in_records: bool,
}

impl<'de> Visitor<'de> for Fields<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let reader = self.reader;
        reader.begin();
        let map = &mut map;
        while let Some(key) = map.next_key::<String>()? {
            match (self.in_records, key.as_str()) {
                (false, "metadata") => reader.metadata(map.next_value()?),
                (false, "strings") => reader.strings(map.next_value()?),
                (false, "agents") => each(map, |agent| reader.agent(agent))?,
                (false, "counters") => each(map, |counter| reader.counter(counter))?,
                (false, "code_objects") => each(map, |object| reader.code_object(object))?,
                (false, "kernel_symbols") => each(map, |symbol| reader.kernel(symbol))?,
                (false, "buffer_records" | "callback_records") => {
                    map.next_value_seed(Seed(Fields {
                        reader,
                        in_records: true,
                    }))?;
                }
                (false, _) => drop(map.next_value::<IgnoredAny>()?),
                (true, "kernel_dispatch") => each(map, |record| reader.traced(record))?,
                (true, "memory_copy") => each(map, |record| reader.copied(record))?,
                (true, "marker_api") => each(map, |record| reader.marked(record))?,
                (true, "counter_collection") => each(map, |record| reader.counted(record))?,
                (true, "spm_counter_collection") => each(map, |record| reader.streamed(record))?,
                (true, "pc_sample_host_trap" | "pc_sample_stochastic") => {
                    each(map, |record| reader.sampled(record))?;
                }
                // A vector of a type without size takes no memory.
                (true, other) => reader.unread(other, map.next_value::<Vec<IgnoredAny>>()?.len()),
            }
        }
        Ok(())
    }
}

/// Hands each element of the map's next value, a list, to `take`.
fn each<'de, A: MapAccess<'de>, T: Deserialize<'de>>(
    map: &mut A,
    take: impl FnMut(T) -> Result<(), Problem>,
) -> Result<(), A::Error> {
    struct Elements<T, F>(F, PhantomData<T>);

    impl<'de, T: Deserialize<'de>, F: FnMut(T) -> Result<(), Problem>> Visitor<'de> for Elements<T, F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
            while let Some(element) = list.next_element()? {
                self.0(element).map_err(de::Error::custom)?;
            }
            Ok(())
        }
    }

    map.next_value_seed(Seed(Elements(take, PhantomData)))
}

/// A derived counter that divides by zero may be written as a bare `NaN` or `Infinity`, which JSON
/// forbids. This turns the first and last letters into quotes, so that the word reads as a string.
struct QuoteNonFinite<R> {
    input: R,
    state: Lexeme,
}

#[derive(Clone, Copy)]
enum Lexeme {
    Outside,
    String,
    Escape,
    /// With this many letters to come.
    Word(u8),
}

impl<R> QuoteNonFinite<R> {
    fn new(input: R) -> Self {
        let state = Lexeme::Outside;
        Self { input, state }
    }
}

impl<R: Read> Read for QuoteNonFinite<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        for byte in &mut buffer[..length] {
            (self.state, *byte) = match (self.state, *byte) {
                (Lexeme::Outside, b'"') | (Lexeme::Escape, _) => (Lexeme::String, *byte),
                (Lexeme::Outside, b'N') => (Lexeme::Word(2), b'"'),
                (Lexeme::Outside, b'I') => (Lexeme::Word(7), b'"'),
                (Lexeme::String, b'\\') => (Lexeme::Escape, *byte),
                (Lexeme::String, b'"') | (Lexeme::Word(1), _) => (Lexeme::Outside, b'"'),
                (Lexeme::Word(left), _) => (Lexeme::Word(left - 1), *byte),
                _ => continue,
            };
        }
        Ok(length)
    }
}
