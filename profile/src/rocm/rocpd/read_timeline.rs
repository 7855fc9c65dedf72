//! Reads a rocpd database's memory copies and markers.

use rustc_hash::{FxHashMap, FxHashSet};

use super::read::ProcessReader;
use super::tables::Row;
use crate::rocm::*;

pub(super) fn read(reader: &mut ProcessReader) -> Result<(), Problem> {
    let ProcessReader {
        tables,
        builder,
        threads,
        strings,
        ..
    } = reader;
    let process = reader.process;
    let thread = |row: &Row| {
        row.or_zero("tid")
            .map(|id| threads.get(&id).copied().unwrap_or(id))
    };

    let mut copy_of_event = FxHashMap::default();
    let columns = "tid start end src_agent_id dst_agent_id size stream_id event_id";
    tables.scan("memory_copy", columns, |row| {
        let copy = MemoryCopy {
            process,
            source: (row.optional("src_agent_id")?).map(|id| builder.agent(process, id)),
            destination: (row.optional("dst_agent_id")?).map(|id| builder.agent(process, id)),
            bytes: row.or_zero("size")?,
            stream: row.or_zero("stream_id")?,
            thread: thread(row)?,
            correlation: 0,
            start: row.required("start")?,
            end: row.required("end")?,
        };
        copy_of_event.extend(
            row.optional("event_id")?
                .map(|id| (id, builder.copies.len())),
        );
        builder.copies.push(copy);
        Ok(())
    })?;

    // Markers are regions, as API calls are, and only their events' category tells them apart.
    let categories = strings.iter().filter(|(_, name)| Marker::is_domain(name));
    let categories: FxHashSet<u64> = categories.map(|(&id, _)| id).collect();
    let mut marker_events = FxHashMap::default();
    if !categories.is_empty() || !copy_of_event.is_empty() {
        tables.scan("event", "id category_id stack_id extdata", |row| {
            let (id, correlation) = (row.required("id")?, row.or_zero("stack_id")?);
            if let Some(&copy) = copy_of_event.get(&id) {
                builder.copies[copy].correlation = correlation;
            } else if (row.optional("category_id")?).is_some_and(|it| categories.contains(&it)) {
                let message = row.json("extdata")["message"].as_str().map(str::to_owned);
                marker_events.insert(id, (correlation, message));
            }
            Ok(())
        })?;
    }
    let mut others = tables.count("region")?;
    if !marker_events.is_empty() {
        tables.scan("region", "tid start end name_id event_id", |row| {
            let event = row
                .optional("event_id")?
                .and_then(|id| marker_events.get(&id));
            if let Some((correlation, message)) = event {
                let name = strings.get(&row.or_zero("name_id")?).map(|name| &**name);
                others -= 1;
                builder.add_marker(Marker {
                    process,
                    name: message.as_deref().or(name).unwrap_or_default().to_owned(),
                    thread: thread(row)?,
                    correlation: *correlation,
                    start: row.required("start")?,
                    end: row.required("end")?,
                });
            }
            Ok(())
        })?;
    }
    builder.count_unread("region", others);
    Ok(())
}
