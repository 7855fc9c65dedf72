//! Tells from its header what a file lists, and reads its rows.

use std::io::BufRead;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::agents::{self, AgentColumns};
use super::dispatches::{self, DispatchColumns, Row};
use super::sheet::{Column, Sheet};
use super::statistics::StatisticsColumns;
use super::timeline::{CopyColumns, MarkerColumns};
use super::wide::WideColumns;
use crate::rocm::*;

/// The processes seen in CSV so far. One process writes several files, which share a guid, or
/// failing that the start of their names.
#[derive(Default)]
pub(in crate::rocm) struct Processes(FxHashMap<PathBuf, Vec<ProcessId>>);

impl Processes {
    fn find(&mut self, run: PathBuf, guid: &str, pid: u64, builder: &mut Builder) -> ProcessId {
        let key = if guid.is_empty() { run } else { guid.into() };
        let known = self.0.entry(key).or_default();
        let fits = |process: &ProcessId| pid == 0 || [0, pid].contains(&builder[*process].pid);
        let process = known.iter().copied().find(fits).unwrap_or_else(|| {
            known.push(builder.add_process(Process {
                guid: guid.to_owned(),
                ..Process::default()
            }));
            known[known.len() - 1]
        });
        builder[process].pid = builder[process].pid.max(pid);
        process
    }
}

/// `run` is the same for all the files of one process.
pub(in crate::rocm) fn read(
    input: impl BufRead,
    run: PathBuf,
    processes: &mut Processes,
    builder: &mut Builder,
) -> Result<(), Problem> {
    let sheet = &mut Sheet::open(input)?;
    let (guid, pid) = (sheet.column("Guid"), sheet.column("Process_Id PID"));
    let mut content = Content::of(sheet)?;
    let mut empty_so_far = sheet.columns(false);
    let mut current: Option<(String, u64, ProcessId)> = None;
    let mut row_number = 0;
    while sheet.advance()? {
        row_number += 1;
        let pid = sheet.whole(pid)?;
        let guid = sheet.text(guid);
        let process = match &current {
            Some((same, same_pid, process)) if *same == guid && *same_pid == pid => *process,
            _ => {
                let process = processes.find(run.clone(), &guid, pid, builder);
                current.insert((guid.into_owned(), pid, process)).2
            }
        };
        match &mut content {
            Content::Trace(columns) => {
                columns.read(sheet, process, Row::Trace(row_number), builder)?;
            }
            Content::Counters(columns) => columns.read(sheet, process, builder)?,
            Content::Wide(columns) => columns.read(sheet, process, row_number, builder)?,
            Content::Samples(columns) => columns.read(sheet, process, builder)?,
            Content::Statistics(columns) => columns.read(sheet, process, builder)?,
            Content::Copies(columns) => columns.read(sheet, process, builder)?,
            Content::Markers(columns) => columns.read(sheet, process, builder)?,
            Content::Agents(columns) => columns.read(sheet, process, builder)?,
        }
        empty_so_far.retain(|&column| {
            let is_empty = sheet.text(column).is_empty();
            if !is_empty {
                builder.note_unread_column(sheet.describe(column));
            }
            is_empty
        });
    }
    Ok(())
}

enum Content {
    Trace(Box<DispatchColumns>),
    Counters(Box<CounterColumns>),
    Wide(Box<WideColumns>),
    Samples(Box<SampleColumns>),
    Statistics(StatisticsColumns),
    Copies(CopyColumns),
    Markers(MarkerColumns),
    Agents(AgentColumns),
}

impl Content {
    fn of(sheet: &Sheet) -> Result<Self, Problem> {
        if sheet.has("Sample_Timestamp") {
            return Ok(Self::Samples(Box::new(SampleColumns::new(sheet))));
        }
        if sheet.has("Counter_Name Counter_Value") {
            return Ok(Self::Counters(Box::new(CounterColumns::new(sheet)?)));
        }
        if sheet.has("TotalDurationNs") {
            return Ok(Self::Statistics(StatisticsColumns::new(sheet)?));
        }
        if !sheet.has("Kernel_Name") {
            return Ok(match () {
                () if sheet.has("Destination_Agent_Id") => Self::Copies(CopyColumns::new(sheet)?),
                () if sheet.has("Function") => Self::Markers(MarkerColumns::new(sheet)?),
                () => Self::Agents(AgentColumns::new(sheet)?),
            });
        }
        let columns = Box::new(DispatchColumns::new(sheet));
        if let Some(counters) = WideColumns::find_counters(sheet) {
            return Ok(Self::Wide(Box::new(WideColumns::new(*columns, counters))));
        }
        sheet.required_column(dispatches::START)?;
        sheet.required_column(dispatches::END)?;
        Ok(Self::Trace(columns))
    }
}

struct CounterColumns {
    dispatch: DispatchColumns,
    name: Column,
    value: Column,
    /// Only in SPM files.
    timestamp: Column,
}

impl CounterColumns {
    fn new(sheet: &Sheet) -> Result<Self, Problem> {
        if !sheet.has("Correlation_Id") {
            sheet.required_column("Dispatch_Id")?;
        }
        Ok(Self {
            dispatch: DispatchColumns::new(sheet),
            name: sheet.required_column("Counter_Name")?,
            value: sheet.required_column("Counter_Value")?,
            timestamp: sheet.column("Timestamp"),
        })
    }

    fn read(
        &self,
        sheet: &mut Sheet,
        process: ProcessId,
        builder: &mut Builder,
    ) -> Result<(), Problem> {
        let value = sheet.real(self.value)?;
        if !self.timestamp.exists() {
            let dispatch = self.dispatch.read(sheet, process, Row::Value, builder)?;
            let counter = builder.counter(process, 0, &sheet.text(self.name));
            return builder.add_counter_value(dispatch, counter, 0, value);
        }
        let dispatch = match sheet.text(self.dispatch.kernel_name).is_empty() {
            true => None,
            false => Some(self.dispatch.read(sheet, process, Row::Value, builder)?),
        };
        let agent = agents::of_row(sheet, self.dispatch.agent, process, builder)?;
        let timestamp = sheet.timestamp(self.timestamp)?;
        let label = sheet.text(self.name);
        let (name, location, short) =
            Location::parse_label(&label).unwrap_or((&label, Location::default(), false));
        builder[process].short_locations |= short;
        let counter = builder.counter(process, 0, name);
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
}

struct SampleColumns {
    timestamp: Column,
    execution_mask: Column,
    dispatch: Column,
    correlation: Column,
    instruction: Column,
    comment: Column,
    issued: Column,
    instruction_type: Column,
    stall_reason: Column,
    wave_count: Column,
}

impl SampleColumns {
    fn new(sheet: &Sheet) -> Self {
        Self {
            timestamp: sheet.column("Sample_Timestamp"),
            execution_mask: sheet.column("Exec_Mask"),
            dispatch: sheet.column("Dispatch_Id"),
            correlation: sheet.column("Correlation_Id"),
            instruction: sheet.column("Instruction"),
            comment: sheet.column("Instruction_Comment"),
            issued: sheet.column("Wave_Issued_Instruction"),
            instruction_type: sheet.column("Instruction_Type"),
            stall_reason: sheet.column("Stall_Reason"),
            wave_count: sheet.column("Wave_Count"),
        }
    }

    fn read(
        &self,
        sheet: &mut Sheet,
        process: ProcessId,
        builder: &mut Builder,
    ) -> Result<(), Problem> {
        let wave_count = sheet.whole(self.wave_count)? as u32;
        let wave = sheet.optional(self.issued)?.map(|issued| {
            let (kind, reason) = (
                sheet.text(self.instruction_type),
                sheet.text(self.stall_reason),
            );
            WaveState::from_names(issued != 0, &kind, &reason, wave_count)
        });
        // No result depends on the mask, so one that a spreadsheet rounded may pass.
        let execution_mask = match sheet.whole(self.execution_mask) {
            Ok(mask) => mask,
            Err(_) => sheet.real(self.execution_mask)? as u64,
        };
        let sample = PcSample {
            process,
            timestamp: sheet.timestamp(self.timestamp)?,
            dispatch_id: sheet.whole(self.dispatch)?,
            correlation: sheet.whole(self.correlation)?,
            execution_mask,
            code_object: None,
            offset: 0,
            instruction: Some(builder.instruction(Instruction {
                text: sheet.text(self.instruction).into_owned(),
                comment: sheet.text(self.comment).into_owned(),
            })),
            wave,
        };
        builder.measurements.add_sample(sample)
    }
}
