//! Reads a rocpd database's counter values, SPM values and PC samples.

use rusqlite::{OptionalExtension, Statement};
use rustc_hash::FxHashMap;

use super::read::{ProcessReader, dispatch_of_event};
use super::tables::{Row, Tables};
use crate::rocm::*;

/// How many SPM sample times are held in memory.
const CACHED_SAMPLES: usize = 800_000;

/// A row of `rocpd_info_pmc`: a counter, or from 3.0.5 on one location of a counter.
struct Description {
    counter: CounterId,
    agent: Option<AgentId>,
    location: Location,
}

fn index(row: &Row, column: &str) -> Result<Option<u32>, Problem> {
    Ok(row
        .optional(column)?
        .and_then(|index| Location::index(index.cast_signed())))
}

fn descriptions(reader: &mut ProcessReader) -> Result<FxHashMap<u64, Description>, Problem> {
    let (builder, process) = (&mut *reader.builder, reader.process);
    let mut descriptions = FxHashMap::default();
    let columns = "id agent_id name description block expression is_constant is_derived xcc \
                   shader_engine shader_array wgp instance";
    reader.tables.scan("info_pmc", columns, |row| {
        let id = row.required("id")?;
        let agent = row
            .optional("agent_id")?
            .map(|id| builder.agent(process, id));
        let location = Location {
            xcc: index(row, "xcc")?,
            shader_engine: index(row, "shader_engine")?,
            shader_array: index(row, "shader_array")?,
            wgp: index(row, "wgp")?,
            instance: index(row, "instance")?,
        };
        // Only the name links a location to its counter's base row, whose id is the lower.
        let known = builder.counters.len();
        let counter = builder.counter(process, 0, &row.text("name"));
        if counter.index() == known || id < builder[counter].id {
            builder[counter] = Counter {
                process,
                id,
                agent,
                name: row.text("name"),
                description: row.text("description"),
                block: row.text("block"),
                expression: row.text("expression"),
                is_constant: row.or_zero("is_constant")? != 0,
                is_derived: row.or_zero("is_derived")? != 0,
            };
        }
        descriptions.insert(
            id,
            Description {
                counter,
                agent,
                location,
            },
        );
        Ok(())
    })?;
    Ok(descriptions)
}

/// The time and event of each row of `rocpd_sample`, of which there may be too many to hold.
struct Samples<'a> {
    lookup: Option<Statement<'a>>,
    cache: FxHashMap<u64, (u64, Option<u64>)>,
}

impl<'a> Samples<'a> {
    fn new(tables: &Tables<'a>) -> Result<Self, Problem> {
        Ok(Self {
            lookup: tables.select("sample", &["timestamp", "event_id"], "WHERE id = ?1")?,
            cache: FxHashMap::default(),
        })
    }

    fn get(&mut self, id: u64) -> Result<(u64, Option<u64>), Problem> {
        if let Some(&sample) = self.cache.get(&id) {
            return Ok(sample);
        }
        let columns =
            |row: &rusqlite::Row| Ok((row.get::<_, i64>(0)?, row.get::<_, Option<i64>>(1)?));
        let found = match &mut self.lookup {
            Some(lookup) => lookup.query_row([id.cast_signed()], columns).optional()?,
            None => None,
        };
        let (timestamp, event) = found.ok_or_else(|| dangling("sample", id))?;
        if self.cache.len() == CACHED_SAMPLES {
            self.cache.clear();
        }
        let sample = (timestamp.cast_unsigned(), event.map(i64::cast_unsigned));
        self.cache.insert(id, sample);
        Ok(sample)
    }
}

fn dangling(table: &str, id: u64) -> Problem {
    Problem::Invalid(format!(
        "a counter value refers to row {id} of rocpd_{table}, which doesn't exist"
    ))
}

pub(super) fn counters(reader: &mut ProcessReader) -> Result<(), Problem> {
    let descriptions = descriptions(reader)?;
    let (builder, process) = (&mut *reader.builder, reader.process);
    let located_by_value = reader
        .tables
        .columns("pmc_event")?
        .iter()
        .any(|column| column == "instance");
    builder[process].short_locations = located_by_value;
    let mut samples = Samples::new(&reader.tables)?;
    let mut unattached = 0;
    let columns = match located_by_value {
        true => "pmc_id event_id sample_id value extdata xcc shader_engine instance",
        false => "pmc_id event_id sample_id value extdata",
    };
    reader.tables.scan("pmc_event", columns, |row| {
        let id = row.required("pmc_id")?;
        let description = descriptions
            .get(&id)
            .ok_or_else(|| dangling("info_pmc", id))?;
        let counter = description.counter;
        let sample = row
            .optional("sample_id")?
            .map(|id| samples.get(id))
            .transpose()?;
        let event = row
            .optional("event_id")?
            .or(sample.and_then(|(_, event)| event));
        let dispatch = event.and_then(|event| dispatch_of_event(&reader.dispatch_events, event));
        let value = row.real("value")?;
        let agent = dispatch
            .map(|id| builder.launch_of(id).agent)
            .or(description.agent);
        match (sample, dispatch, agent) {
            (Some((timestamp, _)), _, Some(agent)) => {
                let location = if located_by_value {
                    location_of_value(row)?
                } else {
                    description.location
                };
                let series = builder.series(Series {
                    counter,
                    agent,
                    location,
                });
                builder.measurements.add_spm(SpmValue {
                    process,
                    timestamp,
                    dispatch,
                    series,
                    value,
                })
            }
            (None, Some(dispatch), _) => {
                builder.add_counter_value(dispatch, counter, replay_pass(row), value)
            }
            _ => {
                unattached += 1;
                Ok(())
            }
        }
    })?;
    builder.count_unread("pmc_event", unattached);
    Ok(())
}

fn replay_pass(row: &Row) -> u64 {
    match row.bytes("extdata") {
        b"" | b"{}" => 0,
        _ => row.json("extdata")["replay_pass"].as_u64().unwrap_or(0),
    }
}

/// 3.0.3 and 3.0.4 have these columns in each value's row.
fn location_of_value(row: &Row) -> Result<Location, Problem> {
    Ok(Location {
        xcc: index(row, "xcc")?,
        shader_engine: index(row, "shader_engine")?,
        instance: index(row, "instance")?,
        ..Location::default()
    })
}

pub(super) fn pc_samples(reader: &mut ProcessReader) -> Result<(), Problem> {
    let (builder, process) = (&mut *reader.builder, reader.process);
    let mut instructions = FxHashMap::default();
    let address = |row: &Row| {
        Ok::<_, Problem>((
            row.or_zero("code_object_id")?,
            row.or_zero("code_object_offset")?,
        ))
    };
    let columns = "code_object_id code_object_offset instruction comment";
    reader.tables.scan("disassembly_data", columns, |row| {
        let (text, comment) = (row.text("instruction"), row.text("comment"));
        instructions.insert(
            address(row)?,
            builder.instruction(Instruction { text, comment }),
        );
        Ok(())
    })?;
    let columns = "timestamp dispatch_id correlation_id exec_mask code_object_id \
                   code_object_offset wave_issued inst_type stall_reason wave_count";
    reader.tables.scan("gpu_pc_sample", columns, |row| {
        let (code_object, offset) = address(row)?;
        let wave_count = row.or_zero("wave_count")? as u32;
        let sample = PcSample {
            process,
            timestamp: row.required("timestamp")?,
            dispatch_id: row.or_zero("dispatch_id")?,
            correlation: row.or_zero("correlation_id")?,
            execution_mask: row.or_zero("exec_mask")?,
            code_object: (code_object != 0).then(|| builder.code_object(process, code_object)),
            offset,
            instruction: instructions.get(&(code_object, offset)).copied(),
            wave: row.optional("wave_issued")?.map(|issued| {
                WaveState::from_names(
                    issued != 0,
                    &row.text("inst_type"),
                    &row.text("stall_reason"),
                    wave_count,
                )
            }),
        };
        builder.measurements.add_sample(sample)
    })
}
