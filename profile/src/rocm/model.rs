//! What a profile holds, whichever format it came in.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use super::Location;
use super::measurements::Measurements;

/// The records of one or more processes. An `id` field holds the number that the file gave, which
/// is unique within a process at best; the `...Id` types index this structure.
#[derive(Default)]
pub struct Profile {
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// Those that were given, and hold statistics of something other than kernels.
    pub skipped_files: Vec<PathBuf>,
    pub processes: Vec<Process>,
    pub agents: Vec<Agent>,
    pub code_objects: Vec<CodeObject>,
    pub kernels: Vec<Kernel>,
    pub counters: Vec<Counter>,
    pub series: Vec<Series>,
    pub launches: Vec<Launch>,
    pub dispatches: Vec<Dispatch>,
    pub instructions: Vec<Instruction>,
    pub copies: Vec<MemoryCopy>,
    pub markers: Vec<Marker>,
    /// Of runs whose single dispatches were not given.
    pub statistics: Vec<KernelStatistics>,
    /// How many records of each other kind (API calls, allocations) the files hold.
    pub unread: BTreeMap<String, u64>,
    /// The CSV columns that hold something, and that a profile has no place for.
    pub unread_columns: Vec<String>,
    pub(super) measurements: Measurements,
}

macro_rules! index_types {
    ($($id:ident => $table:ident: $item:ty,)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub u32);

        impl $id {
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$id> for Profile {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }

        impl IndexMut<$id> for Profile {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$table[id.index()]
            }
        }
    )*};
}

index_types! {
    ProcessId => processes: Process,
    AgentId => agents: Agent,
    CodeObjectId => code_objects: CodeObject,
    KernelId => kernels: Kernel,
    CounterId => counters: Counter,
    SeriesId => series: Series,
    LaunchId => launches: Launch,
    DispatchId => dispatches: Dispatch,
    InstructionId => instructions: Instruction,
}

impl Profile {
    pub fn launch_of(&self, dispatch: DispatchId) -> &Launch {
        &self[self[dispatch].launch]
    }

    pub fn dispatch_ids(&self) -> impl Iterator<Item = DispatchId> + use<> {
        (0..self.dispatches.len()).map(DispatchId::new)
    }

    /// Whether some times were taken without counters.
    pub fn has_trace(&self) -> bool {
        !self.statistics.is_empty() || self.dispatches.iter().any(|dispatch| dispatch.traced)
    }

    /// Whether its only trace was taken while counters were collected. Some dispatches then have
    /// none; if all have, a database can't be told from that of a run without a trace.
    pub fn is_trace_under_counters(&self) -> bool {
        let with_counters = self.dispatches.iter().filter(|it| it.has_counters).count();
        !self.has_trace() && (1..self.dispatches.len()).contains(&with_counters)
    }

    /// The dispatches whose times count. Collecting counters slows kernels down and runs them one
    /// at a time, so the times of such a run count only where there are no others.
    pub fn timing_dispatches(&self) -> Vec<&Dispatch> {
        let traced = self.has_trace();
        (self.dispatches.iter().filter(|it| it.traced == traced)).collect()
    }
}

/// A profiled process. Its environment is never read, since it may hold secrets.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// Unique in the profile; only letters, digits and dashes.
    pub guid: String,
    /// 0 where the file doesn't say.
    pub pid: u64,
    pub parent_pid: Option<u64>,
    pub command: String,
    pub start: Option<u64>,
    pub end: Option<u64>,
    pub machine: Machine,
    /// Its SPM locations are those of rocpd 3.0.3 and 3.0.4, which have no shader array or WGP.
    pub short_locations: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub machine_id: String,
    pub system_name: String,
    pub hostname: String,
    pub release: String,
    pub version: String,
    pub hardware_name: String,
    pub domain_name: String,
}

#[derive(Clone, Debug, Default)]
pub struct Agent {
    pub process: ProcessId,
    pub kind: AgentKind,
    /// The driver's node number.
    pub node: u64,
    /// The N of "Agent N".
    pub logical_index: u64,
    /// The N of "GPU N".
    pub type_index: Option<u64>,
    pub device_id: Option<u64>,
    /// The target, such as `gfx942`.
    pub name: String,
    pub model_name: String,
    pub vendor_name: String,
    pub product_name: String,
    /// rocprofv3's own description, as JSON text, or nothing. AMD's tools read it back.
    pub details: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AgentKind {
    Cpu,
    #[default]
    Gpu,
    Nic,
}

#[derive(Clone, Debug, Default)]
pub struct CodeObject {
    pub process: ProcessId,
    pub id: u64,
    pub agent: Option<AgentId>,
    pub uri: String,
    pub load_base: u64,
    pub load_size: u64,
    pub load_delta: u64,
    /// Where the profiler put a copy.
    pub snapshot: Option<PathBuf>,
    /// As [`Agent::details`].
    pub details: String,
}

impl CodeObject {
    /// The ELF address of a PC sample's offset.
    pub fn elf_address(&self, offset: u64) -> u64 {
        offset
            .wrapping_add(self.load_base)
            .wrapping_sub(self.load_delta)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Kernel {
    pub process: ProcessId,
    pub id: u64,
    pub code_object: Option<CodeObjectId>,
    /// The descriptor's symbol, which ends in `.kd`. Empty where the file has only the name.
    pub symbol: String,
    /// The name to show.
    pub name: String,
    /// The descriptor's address at run time.
    pub descriptor: Option<u64>,
    /// The first instruction's address at run time.
    pub entry: Option<u64>,
    pub argument_size: Option<u64>,
    pub argument_alignment: Option<u64>,
    pub group_segment_size: Option<u64>,
    pub private_segment_size: Option<u64>,
    pub sgprs: Option<u64>,
    pub vgprs: Option<u64>,
    pub accumulation_vgprs: Option<u64>,
    /// As [`Agent::details`].
    pub details: String,
}

#[derive(Clone, Debug, Default)]
pub struct Counter {
    pub process: ProcessId,
    pub id: u64,
    pub agent: Option<AgentId>,
    pub name: String,
    pub description: String,
    pub block: String,
    pub expression: String,
    pub is_constant: bool,
    pub is_derived: bool,
}

/// One streamed (SPM) counter at one place on one agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Series {
    pub counter: CounterId,
    pub agent: AgentId,
    pub location: Location,
}

/// What many dispatches have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Launch {
    pub process: ProcessId,
    pub agent: AgentId,
    pub kernel: KernelId,
    pub queue: u64,
    pub stream: u64,
    pub thread: u64,
    pub private_segment_size: u64,
    pub group_segment_size: u64,
    pub workgroup: [u64; 3],
    /// In work-items.
    pub grid: [u64; 3],
    pub graph_execution: u64,
    pub graph_node: u64,
    /// The name that the application gave the dispatch.
    pub region: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dispatch {
    pub id: u64,
    pub correlation: u64,
    pub external_correlation: u64,
    /// Nanoseconds, as is `end`. Both are 0 where the run took no times.
    pub start: u64,
    pub end: u64,
    pub launch: LaunchId,
    /// From a kernel trace, taken in a run that collected no counters.
    pub traced: bool,
    pub has_counters: bool,
}

impl Dispatch {
    pub fn is_timed(&self) -> bool {
        (self.start, self.end) != (0, 0)
    }

    /// Negative in a damaged trace.
    pub fn duration(&self) -> i64 {
        self.end.wrapping_sub(self.start) as i64
    }
}

/// A copy between the host and a GPU, or within or between GPUs. Times are as a dispatch's.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryCopy {
    pub process: ProcessId,
    pub source: Option<AgentId>,
    pub destination: Option<AgentId>,
    /// 0 where the file doesn't say.
    pub bytes: u64,
    pub stream: u64,
    pub thread: u64,
    pub correlation: u64,
    pub start: u64,
    pub end: u64,
}

impl MemoryCopy {
    /// As rocprofv3 names it.
    pub fn direction(&self, profile: &Profile) -> String {
        let side = |agent: Option<AgentId>| match agent.map(|id| profile[id].kind) {
            None | Some(AgentKind::Cpu) => "HOST",
            Some(_) => "DEVICE",
        };
        format!(
            "MEMORY_COPY_{}_TO_{}",
            side(self.source),
            side(self.destination)
        )
    }
}

/// A stretch of time on the host that the application named, with ROCTx.
#[derive(Clone, Debug, Default)]
pub struct Marker {
    pub process: ProcessId,
    pub name: String,
    pub thread: u64,
    pub correlation: u64,
    pub start: u64,
    pub end: u64,
}

impl Marker {
    pub(super) const DOMAIN: &str = "MARKER_CORE_RANGE_API";

    /// Whether calls of this kind are ranges. Others pause the profiler, or name threads.
    pub(super) fn is_domain(name: &str) -> bool {
        let name = name.to_ascii_uppercase();
        name.starts_with("MARKER_CORE") || name.ends_with("MARKER_API")
    }
}

/// What `rocprofv3 --stats` keeps of one kernel's dispatches.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelStatistics {
    pub kernel: KernelId,
    pub calls: u64,
    pub total_ns: u64,
    pub min_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// The standard deviation of one call's time.
    pub deviation_ns: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub text: String,
    /// The source file and line, if known.
    pub comment: String,
}
