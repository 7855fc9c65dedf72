//! Writes CSV with the columns of AMD's `rocpd convert`: text quoted, numbers bare.
//!
//! Rows are put together by hand, since most of a row repeats for thousands of values and can be
//! formatted once.

use std::cmp::Reverse;
use std::fmt::{self, Display};
use std::io::{self, Write};

use super::is_formula;
use crate::rocm::measurements::{INSTRUCTION_TYPE_PREFIX, STALL_REASON_PREFIX, name};
use crate::rocm::*;

/// The kinds of record, of which a CSV file holds one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Kernels,
    Counters,
    Spm,
    PcSamples,
    Statistics,
    Copies,
    Markers,
    Agents,
}

impl Table {
    /// The name under which a folder's file is found again.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Kernels => "run_kernel_trace.csv",
            Self::Counters => "run_counter_collection.csv",
            Self::Spm => "run_spm_counter_collection_trace.csv",
            Self::PcSamples => "run_pc_sampling_stochastic.csv",
            // Beside a trace of the same name, it would be taken to repeat that.
            Self::Statistics => "other_kernel_stats.csv",
            Self::Copies => "run_memory_copy_trace.csv",
            Self::Markers => "run_marker_api_trace.csv",
            Self::Agents => "run_agent_info.csv",
        }
    }
}

const KERNEL_COLUMNS: &str = "Guid Kind Agent_Id Queue_Id Stream_Id Graph_Exec_Id Graph_Node_Id \
    Thread_Id Dispatch_Id Kernel_Id Kernel_Name Correlation_Id Start_Timestamp End_Timestamp \
    Duration Lds_Block_Size Scratch_Size Vgpr_Count Accum_Vgpr_Count Sgpr_Count Workgroup_Size_X \
    Workgroup_Size_Y Workgroup_Size_Z Grid_Size_X Grid_Size_Y Grid_Size_Z";
const COUNTER_COLUMNS: &str = "Guid Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id \
    Thread_Id Grid_Size Kernel_Id Kernel_Name Workgroup_Size Lds_Block_Size Scratch_Size \
    Vgpr_Count Accum_Vgpr_Count Sgpr_Count Counter_Name Counter_Value";
const SAMPLE_COLUMNS: &str = "Guid Sample_Timestamp Exec_Mask Dispatch_Id Instruction \
    Instruction_Comment Correlation_Id Wave_Issued_Instruction Instruction_Type Stall_Reason \
    Wave_Count";
const STATISTICS_COLUMNS: &str =
    "Guid Name Calls TotalDurationNs AverageNs Percentage MinNs MaxNs StdDev";
const COPY_COLUMNS: &str = "Guid Kind Direction Stream_Id Thread_Id Source_Agent_Id \
    Destination_Agent_Id Size Correlation_Id Start_Timestamp End_Timestamp";
const MARKER_COLUMNS: &str = "Guid Domain Function Process_Id Thread_Id Correlation_Id \
    Start_Timestamp End_Timestamp";
const AGENT_COLUMNS: &str = "Guid Process_Id Node_Id Logical_Node_Id Agent_Type Name Vendor_Name \
    Product_Name Model_Name";

pub fn write(profile: &Profile, table: Table, output: &mut impl Write) -> Result<(), Problem> {
    // A plain trace keeps exactly AMD's columns.
    let has_counter_run =
        !profile.is_trace_under_counters() && profile.dispatches.iter().any(|it| !it.traced);
    let (columns, more) = match table {
        Table::Kernels if has_counter_run => (KERNEL_COLUMNS, "Counter_Run"),
        Table::Kernels => (KERNEL_COLUMNS, ""),
        Table::Counters => (COUNTER_COLUMNS, "Start_Timestamp End_Timestamp"),
        Table::Spm => (COUNTER_COLUMNS, "Timestamp"),
        Table::PcSamples => (SAMPLE_COLUMNS, ""),
        Table::Statistics => (STATISTICS_COLUMNS, ""),
        Table::Copies => (COPY_COLUMNS, ""),
        Table::Markers => (MARKER_COLUMNS, ""),
        Table::Agents => (AGENT_COLUMNS, ""),
    };
    let names: Vec<_> = columns
        .split(' ')
        .chain(more.split_terminator(' '))
        .collect();
    writeln!(output, "\"{}\"", names.join("\",\""))?;
    match table {
        Table::Kernels => Ok(write_kernels(profile, has_counter_run, output)?),
        Table::Counters => write_counters(profile, output),
        Table::Spm => write_spm(profile, output),
        Table::PcSamples => write_samples(profile, output),
        Table::Statistics => Ok(write_statistics(profile, output)?),
        Table::Copies => Ok(write_copies(profile, output)?),
        Table::Markers => Ok(write_markers(profile, output)?),
        Table::Agents => Ok(write_agents(profile, output)?),
    }
}

struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        let guard = if is_formula(self.0) { "'" } else { "" };
        write!(output, "\"{guard}{}\"", self.0.replace('"', "\"\""))
    }
}

fn or_empty(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Vgpr_Count, Accum_Vgpr_Count and Sgpr_Count, each empty if unknown.
fn registers(kernel: &Kernel) -> String {
    [kernel.vgprs, kernel.accumulation_vgprs, kernel.sgprs]
        .map(or_empty)
        .join(",")
}

fn write_value(value: f64, output: &mut impl Write) -> io::Result<()> {
    // Nearly all are counts, and integers format several times faster.
    match value as i64 {
        whole if whole as f64 == value && whole != i64::MAX => write!(output, "{whole}"),
        _ => write!(output, "{value}"),
    }
}

fn write_kernels(
    profile: &Profile,
    has_counter_run: bool,
    output: &mut impl Write,
) -> io::Result<()> {
    let mut order: Vec<DispatchId> = profile.dispatch_ids().collect();
    order.sort_by_key(|&id| {
        (
            profile.launch_of(id).process,
            profile[id].start,
            Reverse(profile[id].end),
        )
    });
    for dispatch in order.into_iter().map(|id| &profile[id]) {
        let launch = &profile[dispatch.launch];
        let kernel = &profile[launch.kernel];
        let ([wide, high, deep], [x, y, z]) = (launch.workgroup, launch.grid);
        writeln!(
            output,
            "{},\"KERNEL_DISPATCH\",\"Agent {}\",{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},\
             {wide},{high},{deep},{x},{y},{z}{}",
            Text(&profile[launch.process].guid),
            profile[launch.agent].logical_index,
            launch.queue,
            launch.stream,
            launch.graph_execution,
            launch.graph_node,
            launch.thread,
            dispatch.id,
            kernel.id,
            Text(&kernel.name),
            dispatch.correlation,
            dispatch.start,
            dispatch.end,
            dispatch.duration(),
            launch.group_segment_size,
            launch.private_segment_size,
            registers(kernel),
            match (has_counter_run, dispatch.traced) {
                (false, _) => "",
                (true, true) => ",0",
                (true, false) => ",1",
            },
        )?;
    }
    Ok(())
}

/// The cells before Counter_Name, kept for as long as the dispatch stays the same.
#[derive(Default)]
struct RowStart {
    dispatch: Option<DispatchId>,
    text: String,
}

impl RowStart {
    fn of(&mut self, profile: &Profile, id: DispatchId) -> &[u8] {
        if self.dispatch.replace(id) != Some(id) {
            let (dispatch, launch) = (&profile[id], profile.launch_of(id));
            let (process, kernel) = (&profile[launch.process], &profile[launch.kernel]);
            let product = |size: [u64; 3]| size.into_iter().fold(1, u64::saturating_mul);
            self.text = format!(
                "{},{},{},\"Agent {}\",{},{},{},{},{},{},{},{},{},{},",
                Text(&process.guid),
                dispatch.correlation,
                dispatch.id,
                profile[launch.agent].logical_index,
                launch.queue,
                process.pid,
                launch.thread,
                product(launch.grid),
                kernel.id,
                Text(&kernel.name),
                product(launch.workgroup),
                launch.group_segment_size,
                launch.private_segment_size,
                registers(kernel),
            );
        }
        self.text.as_bytes()
    }
}

fn write_counters(profile: &Profile, output: &mut impl Write) -> Result<(), Problem> {
    let names: Vec<_> = (profile.counters.iter())
        .map(|counter| format!("{},", Text(&counter.name)))
        .collect();
    let mut row_start = RowStart::default();
    for values in profile.counter_values() {
        let values = values?;
        let dispatch = &profile[values.dispatch];
        output.write_all(row_start.of(profile, values.dispatch))?;
        output.write_all(names[values.counter.index()].as_bytes())?;
        write_value(values.sum(), output)?;
        writeln!(output, ",{},{}", dispatch.start, dispatch.end)?;
    }
    Ok(())
}

fn write_spm(profile: &Profile, output: &mut impl Write) -> Result<(), Problem> {
    let label = |series: &Series| {
        let counter = &profile[series.counter];
        let short = profile[counter.process].short_locations;
        format!("{},", Text(&series.location.label(&counter.name, short)))
    };
    let labels: Vec<_> = profile.series.iter().map(label).collect();
    let mut row_start = RowStart::default();
    for value in profile.spm_values() {
        let value = value?;
        match value.dispatch {
            Some(dispatch) => output.write_all(row_start.of(profile, dispatch))?,
            None => {
                let process = &profile[value.process];
                let (guid, pid) = (Text(&process.guid), process.pid);
                let agent = profile[profile[value.series].agent].logical_index;
                write!(output, "{guid},,,\"Agent {agent}\",,{pid},,,,,,,,,,,")?;
            }
        }
        output.write_all(labels[value.series.index()].as_bytes())?;
        write_value(value.value, output)?;
        writeln!(output, ",{}", value.timestamp)?;
    }
    Ok(())
}

fn write_samples(profile: &Profile, output: &mut impl Write) -> Result<(), Problem> {
    let unknown = Instruction::default();
    for sample in profile.pc_samples() {
        let sample = sample?;
        let instruction = sample.instruction.map_or(&unknown, |id| &profile[id]);
        write!(
            output,
            "{},{},{},{},{},{},{},",
            Text(&profile[sample.process].guid),
            sample.timestamp,
            sample.execution_mask,
            sample.dispatch_id,
            Text(&instruction.text),
            Text(&instruction.comment),
            sample.correlation,
        )?;
        match sample.wave {
            Some(wave) => writeln!(
                output,
                "{},\"{INSTRUCTION_TYPE_PREFIX}{}\",\"{STALL_REASON_PREFIX}{}\",{}",
                u8::from(wave.issued),
                name(&INSTRUCTION_TYPES, wave.instruction_type),
                name(&STALL_REASONS, wave.stall_reason),
                wave.wave_count,
            )?,
            None => writeln!(output, ",,,")?,
        }
    }
    Ok(())
}

fn write_statistics(profile: &Profile, output: &mut impl Write) -> io::Result<()> {
    let all: f64 = profile.statistics.iter().map(|it| it.total_ns as f64).sum();
    for row in &profile.statistics {
        let kernel = &profile[row.kernel];
        writeln!(
            output,
            "{},{},{},{},{:.6},{:.2},{},{},{}",
            Text(&profile[kernel.process].guid),
            Text(&kernel.name),
            row.calls,
            row.total_ns,
            row.total_ns as f64 / row.calls.max(1) as f64,
            100.0 * row.total_ns as f64 / all.max(1.0),
            or_empty(row.min_ns),
            or_empty(row.max_ns),
            or_empty(row.deviation_ns),
        )?;
    }
    Ok(())
}

fn write_copies(profile: &Profile, output: &mut impl Write) -> io::Result<()> {
    for copy in &profile.copies {
        let [source, destination] = [copy.source, copy.destination].map(|agent| {
            or_empty(agent.map(|id| format!("\"Agent {}\"", profile[id].logical_index)))
        });
        writeln!(
            output,
            "{},\"MEMORY_COPY\",\"{}\",{},{},{source},{destination},{},{},{},{}",
            Text(&profile[copy.process].guid),
            copy.direction(profile),
            copy.stream,
            copy.thread,
            copy.bytes,
            copy.correlation,
            copy.start,
            copy.end,
        )?;
    }
    Ok(())
}

fn write_markers(profile: &Profile, output: &mut impl Write) -> io::Result<()> {
    for marker in &profile.markers {
        let process = &profile[marker.process];
        writeln!(
            output,
            "{},\"{}\",{},{},{},{},{},{}",
            Text(&process.guid),
            Marker::DOMAIN,
            Text(&marker.name),
            process.pid,
            marker.thread,
            marker.correlation,
            marker.start,
            marker.end,
        )?;
    }
    Ok(())
}

fn write_agents(profile: &Profile, output: &mut impl Write) -> io::Result<()> {
    for agent in profile.agents.iter().filter(|it| it.kind != AgentKind::Nic) {
        let process = &profile[agent.process];
        writeln!(
            output,
            "{},{},{},{},\"{}\",{},{},{},{}",
            Text(&process.guid),
            process.pid,
            agent.node,
            agent.logical_index,
            if agent.kind == AgentKind::Cpu {
                "CPU"
            } else {
                "GPU"
            },
            Text(&agent.name),
            Text(&agent.vendor_name),
            Text(&agent.product_name),
            Text(&agent.model_name),
        )?;
    }
    Ok(())
}
