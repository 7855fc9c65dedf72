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
    pub processes: Vec<Process>,
    pub agents: Vec<Agent>,
    pub code_objects: Vec<CodeObject>,
    pub kernels: Vec<Kernel>,
    pub counters: Vec<Counter>,
    pub series: Vec<Series>,
    pub launches: Vec<Launch>,
    pub dispatches: Vec<Dispatch>,
    pub instructions: Vec<Instruction>,
    /// How many records of each other kind (API calls, memory copies) the files hold.
    pub unread: BTreeMap<String, u64>,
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
    /// From a kernel trace, and not known only through its counters.
    pub traced: bool,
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub text: String,
    /// The source file and line, if known.
    pub comment: String,
}
