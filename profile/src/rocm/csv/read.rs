//! Reads kernel traces, counters, SPM values and PC samples. The header tells which a file is.

use std::io::BufRead;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::sheet::{Column, Sheet};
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
    let content = Content::of(sheet)?;
    let (guid, pid) = (sheet.column("Guid"), sheet.column("Process_Id"));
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
        match &content {
            Content::Trace(columns) => {
                columns.read(sheet, process, Some(row_number), builder)?;
            }
            Content::Counters(columns) => columns.read(sheet, process, builder)?,
            Content::Samples(columns) => columns.read(sheet, process, builder)?,
        }
    }
    Ok(())
}

enum Content {
    Trace(Box<DispatchColumns>),
    Counters(Box<CounterColumns>),
    Samples(Box<SampleColumns>),
}

impl Content {
    fn of(sheet: &Sheet) -> Result<Self, Problem> {
        if sheet.column("Sample_Timestamp").exists() {
            return Ok(Self::Samples(Box::new(SampleColumns::new(sheet))));
        }
        if sheet
            .column("Counter_Name")
            .or(sheet.column("Counter_Value"))
            .exists()
        {
            return Ok(Self::Counters(Box::new(CounterColumns::new(sheet)?)));
        }
        sheet.required_column("Start_Timestamp")?;
        sheet.required_column("End_Timestamp")?;
        Ok(Self::Trace(Box::new(DispatchColumns::new(sheet))))
    }
}

struct DispatchColumns {
    agent: Column,
    queue: Column,
    stream: Column,
    thread: Column,
    dispatch: Column,
    correlation: Column,
    kernel: Column,
    kernel_name: Column,
    start: Column,
    end: Column,
    group_segment_size: Column,
    private_segment_size: Column,
    vgprs: Column,
    accumulation_vgprs: Column,
    sgprs: Column,
    workgroup: [Column; 3],
    grid: [Column; 3],
    graph_execution: Column,
    graph_node: Column,
}

impl DispatchColumns {
    fn new(sheet: &Sheet) -> Self {
        let column = |name: &str| sheet.column(name);
        // Counter files have only the product of the three.
        let size = |name: &str| {
            let [x, y, z] = ["X", "Y", "Z"].map(|axis| column(&format!("{name}_{axis}")));
            [x.or(column(name)), y, z]
        };
        Self {
            agent: column("Agent_Id"),
            queue: column("Queue_Id"),
            stream: column("Stream_Id"),
            thread: column("Thread_Id"),
            dispatch: column("Dispatch_Id"),
            correlation: column("Correlation_Id"),
            kernel: column("Kernel_Id"),
            kernel_name: column("Kernel_Name"),
            start: column("Start_Timestamp"),
            end: column("End_Timestamp"),
            group_segment_size: column("LDS_Block_Size").or(column("Group_Segment_Size")),
            private_segment_size: column("Scratch_Size").or(column("Private_Segment_Size")),
            vgprs: column("VGPR_Count"),
            accumulation_vgprs: column("Accum_VGPR_Count"),
            sgprs: column("SGPR_Count"),
            workgroup: size("Workgroup_Size"),
            grid: size("Grid_Size"),
            graph_execution: column("Graph_Exec_Id"),
            graph_node: column("Graph_Node_Id"),
        }
    }

    /// `3`, `Agent 3` or `GPU 3`.
    fn agent(
        &self,
        sheet: &mut Sheet,
        process: ProcessId,
        builder: &mut Builder,
    ) -> Result<AgentId, Problem> {
        let text = sheet.text(self.agent);
        if text.is_empty() && self.agent.exists() {
            return Err(sheet.cell_fault(self.agent, "is empty, so this row is not a record"));
        }
        let Some((kind, number)) = text.split_once(char::is_whitespace) else {
            return Ok(builder.agent(process, sheet.whole(self.agent)?));
        };
        let number = number.trim().parse();
        let number = number.map_err(|_| sheet.cell_fault(self.agent, "has no agent number"))?;
        let agent = builder.agent(process, number);
        if kind.eq_ignore_ascii_case("GPU") {
            builder[agent].type_index = Some(number);
        }
        Ok(agent)
    }

    fn kernel(
        &self,
        sheet: &mut Sheet,
        process: ProcessId,
        builder: &mut Builder,
    ) -> Result<KernelId, Problem> {
        let id = sheet.whole(self.kernel)?;
        let id = builder.named_kernel(process, id, &sheet.text(self.kernel_name));
        let kernel = &mut builder[id];
        kernel.vgprs = sheet.optional(self.vgprs)?.or(kernel.vgprs);
        kernel.sgprs = sheet.optional(self.sgprs)?.or(kernel.sgprs);
        kernel.accumulation_vgprs = sheet
            .optional(self.accumulation_vgprs)?
            .or(kernel.accumulation_vgprs);
        Ok(id)
    }

    /// `trace_row` is the row's number in a kernel trace, whose earliest form has no dispatch ids.
    fn read(
        &self,
        sheet: &mut Sheet,
        process: ProcessId,
        trace_row: Option<u64>,
        builder: &mut Builder,
    ) -> Result<DispatchId, Problem> {
        let mut size = |[x, y, z]: [Column; 3]| -> Result<_, Problem> {
            Ok([sheet.optional(x)?, sheet.optional(y)?, sheet.optional(z)?]
                .map(|size| size.unwrap_or(1)))
        };
        let launch = Launch {
            process,
            workgroup: size(self.workgroup)?,
            grid: size(self.grid)?,
            agent: self.agent(sheet, process, builder)?,
            kernel: self.kernel(sheet, process, builder)?,
            queue: sheet.whole(self.queue)?,
            stream: sheet.whole(self.stream)?,
            thread: sheet.whole(self.thread)?,
            private_segment_size: sheet.whole(self.private_segment_size)?,
            group_segment_size: sheet.whole(self.group_segment_size)?,
            graph_execution: sheet.whole(self.graph_execution)?,
            graph_node: sheet.whole(self.graph_node)?,
            region: None,
        };
        let correlation = sheet.whole(self.correlation)?;
        let dispatch = Dispatch {
            id: sheet
                .optional(self.dispatch)?
                .or(trace_row)
                .unwrap_or(correlation),
            correlation,
            external_correlation: 0,
            start: sheet.timestamp(self.start)?,
            end: sheet.timestamp(self.end)?,
            launch: builder.launch(launch),
            traced: trace_row.is_some(),
        };
        Ok(builder.merge_dispatch(dispatch))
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
        if !sheet.column("Correlation_Id").exists() {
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
            let dispatch = self.dispatch.read(sheet, process, None, builder)?;
            let counter = builder.counter(process, 0, &sheet.text(self.name));
            return builder
                .measurements
                .add_counter(dispatch, counter, 0, value);
        }
        let dispatch = match sheet.text(self.dispatch.kernel_name).is_empty() {
            true => None,
            false => Some(self.dispatch.read(sheet, process, None, builder)?),
        };
        let agent = self.dispatch.agent(sheet, process, builder)?;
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
