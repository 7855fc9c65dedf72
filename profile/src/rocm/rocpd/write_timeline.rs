//! Writes a process's memory copies and markers.

use rusqlite::params;
use serde_json::json;

use super::write::{Bits, EMPTY_STRING, ProcessWriter, Strings};
use crate::rocm::*;

impl<'a> ProcessWriter<'a> {
    pub fn copies(&self) -> impl Iterator<Item = &'a MemoryCopy> {
        (self.members.copies.iter()).map(|&position| &self.profile.copies[position])
    }

    pub fn markers(&self) -> impl Iterator<Item = &'a Marker> {
        (self.members.markers.iter()).map(|&position| &self.profile.markers[position])
    }

    /// After the dispatches, whose events have the first ids.
    pub fn timeline(&self, strings: &mut Strings) -> Result<(), Problem> {
        let mut insert_string = self.statement("string", "string")?;
        let mut string = |text: &str| -> rusqlite::Result<i64> {
            if !strings.contains_key(text) {
                strings.insert(text.to_owned(), insert_string.insert([text])?);
            }
            Ok(strings[text])
        };
        let columns = "category_id stack_id parent_stack_id correlation_id extdata";
        let mut insert_event = self.statement("event", columns)?;
        let mut event = |category: i64, correlation: u64, details: &str| {
            insert_event.insert(params![
                category,
                Bits(correlation),
                Bits(correlation),
                0,
                details
            ])
        };

        let columns = "nid pid tid start end name_id src_agent_id dst_agent_id size stream_id \
                       region_name_id event_id";
        let mut insert = self.statement("memory_copy", columns)?;
        for copy in self.copies() {
            insert.execute(params![
                Bits(copy.thread),
                Bits(copy.start),
                Bits(copy.end),
                string(&copy.direction(self.profile))?,
                copy.source.map(|agent| self.agent_id(agent)),
                copy.destination.map(|agent| self.agent_id(agent)),
                Bits(copy.bytes),
                Bits(copy.stream),
                EMPTY_STRING,
                event(string("MEMORY_COPY")?, copy.correlation, "{}")?,
            ])?;
        }
        let mut insert = self.statement("region", "nid pid tid start end name_id event_id")?;
        for marker in self.markers() {
            let details = json!({"message": marker.name}).to_string();
            insert.execute(params![
                Bits(marker.thread),
                Bits(marker.start),
                Bits(marker.end),
                string(&marker.name)?,
                event(string(Marker::DOMAIN)?, marker.correlation, &details)?,
            ])?;
        }
        Ok(())
    }
}
