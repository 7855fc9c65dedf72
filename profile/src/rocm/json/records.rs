//! The parts of rocprofv3's JSON that rbolt uses, under its own names.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::rocm::Machine;

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Handle {
    pub handle: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub node: Machine,
    pub pid: u64,
    pub init_time: Option<u64>,
    pub fini_time: Option<u64>,
    pub command: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Strings {
    pub pc_sample_instructions: Vec<String>,
    pub pc_sample_comments: Vec<String>,
    pub code_object_snapshot_filenames: Vec<String>,
    pub marker_api: Vec<Message>,
}

/// A marker's text, by its internal correlation id.
#[derive(Deserialize)]
pub struct Message {
    pub key: u64,
    pub value: String,
}

/// A memory copy, or with fewer fields a marker.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Span {
    pub thread_id: u64,
    pub stream_id: Handle,
    pub correlation_id: Correlation,
    pub start_timestamp: u64,
    pub end_timestamp: u64,
    pub src_agent_id: Option<Handle>,
    pub dst_agent_id: Option<Handle>,
    pub bytes: u64,
}

#[derive(Deserialize)]
pub struct Counter {
    pub id: Handle,
    pub agent_id: Option<Handle>,
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub block: String,
    #[serde(default)]
    pub expression: String,
    #[serde(default, deserialize_with = "flag")]
    pub is_constant: bool,
    #[serde(default, deserialize_with = "flag")]
    pub is_derived: bool,
    #[serde(default)]
    pub dimensions: Vec<Dimension>,
    #[serde(default)]
    pub instances: Vec<Instance>,
}

#[derive(Deserialize)]
pub struct Dimension {
    #[serde(alias = "dimension_name")]
    pub name: String,
    #[serde(default)]
    pub index: i128,
}

#[derive(Deserialize)]
pub struct Instance {
    pub instance_id: u64,
    #[serde(default)]
    pub dimensions: Vec<Dimension>,
}

#[derive(Deserialize)]
pub struct Dispatch {
    pub dispatch_info: DispatchInfo,
    #[serde(default)]
    pub thread_id: u64,
    #[serde(default)]
    pub stream_id: Handle,
    #[serde(default)]
    pub correlation_id: Correlation,
    #[serde(default)]
    pub start_timestamp: u64,
    #[serde(default)]
    pub end_timestamp: u64,
    #[serde(default, deserialize_with = "id")]
    pub graph_exec_id: u64,
    #[serde(default, deserialize_with = "id")]
    pub graph_node_id: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Correlation {
    pub internal: u64,
    pub external: u64,
}

#[derive(Deserialize)]
pub struct DispatchInfo {
    pub agent_id: Handle,
    pub kernel_id: u64,
    pub dispatch_id: u64,
    #[serde(default)]
    pub queue_id: Handle,
    #[serde(default)]
    pub private_segment_size: u64,
    #[serde(default)]
    pub group_segment_size: u64,
    #[serde(default)]
    pub workgroup_size: Size,
    #[serde(default)]
    pub grid_size: Size,
}

#[derive(Default, Deserialize)]
pub struct Size {
    pub x: u64,
    pub y: u64,
    pub z: u64,
}

/// The counter values, ordinary or SPM, of one dispatch.
#[derive(Deserialize)]
pub struct Collection<T> {
    pub dispatch_data: Dispatch,
    pub thread_id: Option<u64>,
    pub stream_id: Option<Handle>,
    pub records: Vec<T>,
}

#[derive(Deserialize)]
pub struct CounterValue {
    pub counter_id: Handle,
    #[serde(deserialize_with = "number")]
    pub value: f64,
}

#[derive(Deserialize)]
pub struct SpmValue {
    pub counter_id: Option<Handle>,
    pub instance_id: u64,
    pub timestamp: u64,
    #[serde(deserialize_with = "number")]
    pub value: f64,
}

#[derive(Deserialize)]
pub struct Sample {
    pub record: SampleRecord,
    /// -1 where the instruction was not decoded.
    pub inst_index: Option<i128>,
}

#[derive(Deserialize)]
pub struct SampleRecord {
    pub pc: ProgramCounter,
    #[serde(default)]
    pub timestamp: u64,
    #[serde(default)]
    pub exec_mask: u64,
    #[serde(default)]
    pub dispatch_id: u64,
    #[serde(default)]
    pub corr_id: Correlation,
    #[serde(default, deserialize_with = "flag")]
    pub wave_issued: bool,
    #[serde(default, deserialize_with = "word")]
    pub inst_type: String,
    #[serde(default)]
    pub wave_cnt: u32,
    pub snapshot: Option<Snapshot>,
}

#[derive(Deserialize)]
pub struct ProgramCounter {
    pub code_object_id: u64,
    pub code_object_offset: u64,
}

#[derive(Deserialize)]
pub struct Snapshot {
    #[serde(default, deserialize_with = "word")]
    pub stall_reason: String,
}

/// Versions differ on whether a flag is a number or a boolean.
fn flag<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    let value = Value::deserialize(input)?;
    Ok(value == true || value == 1)
}

/// A number, bare or as a handle.
fn id<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    let value = Value::deserialize(input)?;
    Ok(value.as_u64().or(value["handle"].as_u64()).unwrap_or(0))
}

/// An enumeration's name or number.
fn word<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(input)? {
        Value::String(name) => name,
        other => other.to_string(),
    })
}

fn number<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    Ok(Value::deserialize(input)?.as_f64().unwrap_or(f64::NAN))
}
