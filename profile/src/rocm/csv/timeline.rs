//! `memory_copy_trace.csv` and `marker_api_trace.csv`.

use super::agents;
use super::sheet::{Column, Sheet};
use crate::rocm::*;

/// What both have.
struct SpanColumns {
    thread: Column,
    correlation: Column,
    start: Column,
    end: Column,
}

impl SpanColumns {
    fn new(sheet: &Sheet) -> Result<Self, Problem> {
        sheet.column("Duration");
        Ok(Self {
            thread: sheet.column("Thread_Id"),
            correlation: sheet.column("Correlation_Id"),
            start: sheet.required_column("Start_Timestamp")?,
            end: sheet.required_column("End_Timestamp")?,
        })
    }
}

pub struct CopyColumns {
    span: SpanColumns,
    direction: Column,
    source: Column,
    destination: Column,
    stream: Column,
    bytes: Column,
}

impl CopyColumns {
    pub fn new(sheet: &Sheet) -> Result<Self, Problem> {
        sheet.column("Kind");
        Ok(Self {
            span: SpanColumns::new(sheet)?,
            direction: sheet.required_column("Direction")?,
            source: sheet.required_column("Source_Agent_Id")?,
            destination: sheet.column("Destination_Agent_Id"),
            stream: sheet.column("Stream_Id"),
            bytes: sheet.column("Size Bytes"),
        })
    }

    pub fn read(
        &self,
        sheet: &mut Sheet,
        process: ProcessId,
        builder: &mut Builder,
    ) -> Result<(), Problem> {
        let direction = sheet
            .text(self.direction)
            .to_ascii_uppercase()
            .replace(' ', "_");
        let mut side = |column: Column, host: &str| {
            let kind = if direction.contains(host) {
                AgentKind::Cpu
            } else {
                AgentKind::Gpu
            };
            let is_named = !sheet.text(column).is_empty();
            is_named
                .then(|| agents::named(sheet, column, kind, process, builder))
                .transpose()
        };
        let copy = MemoryCopy {
            process,
            source: side(self.source, "HOST_TO")?,
            destination: side(self.destination, "TO_HOST")?,
            bytes: sheet.whole(self.bytes)?,
            stream: sheet.whole(self.stream)?,
            thread: sheet.whole(self.span.thread)?,
            correlation: sheet.whole(self.span.correlation)?,
            start: sheet.timestamp(self.span.start)?,
            end: sheet.timestamp(self.span.end)?,
        };
        builder.copies.push(copy);
        Ok(())
    }
}

/// The traces of API calls have the same columns.
pub struct MarkerColumns {
    span: SpanColumns,
    domain: Column,
    name: Column,
}

impl MarkerColumns {
    pub fn new(sheet: &Sheet) -> Result<Self, Problem> {
        Ok(Self {
            span: SpanColumns::new(sheet)?,
            domain: sheet.required_column("Domain")?,
            name: sheet.column("Function"),
        })
    }

    pub fn read(
        &self,
        sheet: &mut Sheet,
        process: ProcessId,
        builder: &mut Builder,
    ) -> Result<(), Problem> {
        if sheet.text(self.domain).is_empty() {
            return Err(sheet.cell_fault(self.domain, "is empty, so this row is not a record"));
        }
        if !Marker::is_domain(&sheet.text(self.domain)) {
            builder.count_unread("API call", 1);
            return Ok(());
        }
        builder.add_marker(Marker {
            process,
            name: sheet.text(self.name).into_owned(),
            thread: sheet.whole(self.span.thread)?,
            correlation: sheet.whole(self.span.correlation)?,
            start: sheet.timestamp(self.span.start)?,
            end: sheet.timestamp(self.span.end)?,
        });
        Ok(())
    }
}
