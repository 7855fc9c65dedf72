//! The columns that describe a dispatch, under the names of each profiler.

use super::agents;
use super::sheet::{Column, Sheet};
use crate::rocm::builder::Record;
use crate::rocm::*;

pub const START: &str = "Start_Timestamp BeginNs";
pub const END: &str = "End_Timestamp EndNs";

/// What a row is.
#[derive(Clone, Copy, PartialEq)]
pub enum Row {
    /// A dispatch of a kernel trace, whose earliest form has no ids; and the row's number.
    Trace(u64),
    /// The same, with counters beside it. Its times may be the mean of several passes.
    Wide(u64),
    /// One of a dispatch's values.
    Value,
}

pub struct DispatchColumns {
    pub agent: Column,
    queue: Column,
    stream: Column,
    thread: Column,
    dispatch: Column,
    correlation: Column,
    kernel: Column,
    pub kernel_name: Column,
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
    /// Only in what rbolt writes.
    counter_run: Column,
}

impl DispatchColumns {
    pub fn new(sheet: &Sheet) -> Self {
        let column = |names: &str| sheet.column(names);
        // Counter files have only the product of the three.
        let size = |name: &str, old_name: &str| {
            let [y, z] = ["Y", "Z"].map(|axis| column(&format!("{name}_{axis}")));
            [column(&format!("{name}_X {name} {old_name}")), y, z]
        };
        // These say nothing that the others don't.
        column("Kind");
        column("Duration DurationNs");
        Self {
            agent: column("Agent_Id GPU_ID"),
            queue: column("Queue_Id"),
            stream: column("Stream_Id"),
            thread: column("Thread_Id TID"),
            dispatch: column("Dispatch_Id Index"),
            correlation: column("Correlation_Id"),
            kernel: column("Kernel_Id"),
            kernel_name: column("Kernel_Name"),
            start: column(START),
            end: column(END),
            group_segment_size: column("LDS_Block_Size Group_Segment_Size LDS_Per_Workgroup lds"),
            private_segment_size: column(
                "Scratch_Size Private_Segment_Size Scratch_Per_Workitem scr",
            ),
            vgprs: column("VGPR_Count Arch_VGPR vgpr"),
            accumulation_vgprs: column("Accum_VGPR_Count Accum_VGPR"),
            sgprs: column("SGPR_Count SGPR"),
            workgroup: size("Workgroup_Size", "wgr"),
            grid: size("Grid_Size", "grd"),
            graph_execution: column("Graph_Exec_Id"),
            graph_node: column("Graph_Node_Id"),
            counter_run: column("Counter_Run"),
        }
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

    pub fn read(
        &self,
        sheet: &mut Sheet,
        process: ProcessId,
        row: Row,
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
            agent: agents::of_row(sheet, self.agent, process, builder)?,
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
        let (number, record) = match row {
            Row::Trace(number) | Row::Wide(number) => (number, Record::Own),
            Row::Value => (correlation, Record::Value),
        };
        let timestamp = match row {
            Row::Wide(_) => Sheet::mean_timestamp,
            _ => Sheet::timestamp,
        };
        let dispatch = Dispatch {
            id: sheet.optional(self.dispatch)?.unwrap_or(number),
            correlation,
            external_correlation: 0,
            has_counters: false,
            start: timestamp(sheet, self.start)?,
            end: timestamp(sheet, self.end)?,
            launch: builder.launch(launch),
            traced: matches!(row, Row::Trace(_)) && sheet.whole(self.counter_run)? == 0,
        };
        Ok(builder.merge_dispatch(dispatch, record))
    }
}
