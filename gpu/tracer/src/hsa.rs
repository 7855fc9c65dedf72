//! The parts of the HSA runtime's binary interface that the tracer uses, from ROCr's headers.

use std::ffi::c_void;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

pub type Status = u32;
pub const SUCCESS: Status = 0;
/// A CU mask was set, less the units that the process may not use.
pub const CU_MASK_REDUCED: Status = 44;
/// An agent, executable, symbol, memory pool or loaded code object.
pub type Handle = u64;
pub type Pointer = *mut c_void;
pub type GetInfo = unsafe extern "C" fn(Handle, u32, Pointer) -> Status;
pub type Visit = unsafe extern "C" fn(Handle, Pointer) -> Status;
pub type VisitInExecutable = unsafe extern "C" fn(Handle, Handle, Pointer) -> Status;
pub type CreateQueue =
    unsafe extern "C" fn(Handle, u32, u32, Pointer, Pointer, u32, u32, *mut *mut Queue) -> Status;
pub type CreateQueues = unsafe extern "C" fn(Handle, *mut QueueDescriptor, u32) -> Status;
pub type AcquireQueue =
    unsafe extern "C" fn(Handle, u32, u32, Pointer, Pointer, u64, *mut *mut Queue) -> Status;
pub type WritePackets = unsafe extern "C" fn(*const Packet, u64);
pub type Intercept = unsafe extern "C" fn(*const Packet, u64, u64, Pointer, WritePackets);

pub const SYSTEM_TIMESTAMP_FREQUENCY: u32 = 3;
pub const AGENT_NAME: u32 = 0;
pub const AGENT_NODE: u32 = 16;
pub const AGENT_DEVICE_TYPE: u32 = 17;
pub const AGENT_PRODUCT_NAME: u32 = 0xa009;
pub const DEVICE_GPU: u32 = 1;
pub const QUEUE_COOPERATIVE: u32 = 2;
pub const SIGNAL_GPU_ONLY: u64 = 1;

/// The start of `hsa_queue_t`.
#[repr(C)]
pub struct Queue {
    kind: u32,
    features: u32,
    pub ring: *const Packet,
    doorbell: u64,
    pub size: u32,
}

/// `hsa_amd_queue_create_desc_t`, with the parameters of a compute queue.
#[repr(C)]
pub struct QueueDescriptor {
    pub version: u16,
    placement: u16,
    pub engine: u8,
    reserved: [u8; 3],
    pub ring_bytes: u32,
    pub priority: u32,
    pub on_error: Pointer,
    pub error_data: Pointer,
    pub queue: *mut Queue,
    pub cu_mask: *const u32,
    pub kind: u32,
    pub private_size: u32,
    pub cu_mask_bits: u32,
    rest: [u32; 9],
}

const _: () = assert!(size_of::<QueueDescriptor>() == 96 && size_of::<Packet>() == 64);

impl QueueDescriptor {
    pub const VERSION: u16 = 1;
    pub const COMPUTE_ENGINE: u8 = 0;
    pub const NORMAL_PRIORITY: u32 = 1;
}

/// An AQL packet, laid out as a dispatch. Every kind has its header and completion signal here.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Packet {
    pub header: u16,
    /// In a vendor's packet, the low byte is its format.
    setup: u16,
    pub workgroup: [u16; 3],
    reserved: u16,
    /// In an extended dispatch, the counts and sizes of its clusters.
    grid: [u32; 3],
    pub private_segment_size: u32,
    pub group_segment_size: u32,
    pub kernel_object: u64,
    arguments: [u64; 2],
    pub completion: Option<Signal>,
}

impl Packet {
    const VENDOR: u8 = 0;
    const DISPATCH: u8 = 2;
    const BARRIER_AND: u8 = 3;
    const BARRIER_OR: u8 = 5;
    const VENDOR_BARRIER_VALUE: u8 = 2;
    /// `HSA_AMD_PACKET_TYPE_EXT_KERNEL_DISPATCH`, which gfx1250 uses for every kernel.
    const VENDOR_EXTENDED_DISPATCH: u8 = 3;

    /// `word` is a packet's first four bytes, which its writer stores last.
    pub fn starts_dispatch(word: u32) -> bool {
        matches!(
            (word as u8, (word >> 16) as u8),
            (Self::DISPATCH, _) | (Self::VENDOR, Self::VENDOR_EXTENDED_DISPATCH)
        )
    }

    pub fn is_dispatch(&self) -> bool {
        Self::starts_dispatch(u32::from(self.header) | u32::from(self.setup) << 16)
    }

    /// A dispatch's size in work-items.
    pub fn grid(&self) -> [u64; 3] {
        if self.header as u8 == Self::DISPATCH {
            return self.grid.map(u64::from);
        }
        let [x, y_and_z, sizes] = self.grid;
        let (clusters, sizes) = ([x, y_and_z & 0xffff, y_and_z >> 16], sizes.to_le_bytes());
        std::array::from_fn(|axis| {
            u64::from(clusters[axis]) * u64::from(sizes[axis]) * u64::from(self.workgroup[axis])
        })
    }

    pub fn is_barrier(&self) -> bool {
        matches!(
            (self.header as u8, self.setup as u8),
            (Self::BARRIER_AND | Self::BARRIER_OR, _) | (Self::VENDOR, Self::VENDOR_BARRIER_VALUE)
        )
    }

    /// Whether it starts only when all earlier packets of its queue have finished.
    pub fn waits_for_earlier(&self) -> bool {
        self.header & 1 << 8 != 0
    }
}

/// `amd_signal_t`, whose address is a signal's handle.
#[repr(C, align(64))]
pub struct SignalMemory {
    kind: AtomicI64,
    value: AtomicI64,
    event: [AtomicU64; 2],
    start: AtomicU64,
    end: AtomicU64,
    rest: [AtomicU64; 2],
}

/// The tracer's own signals last until the runtime shuts down, and it is done with an application's
/// once it has lowered it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Signal(&'static SignalMemory);

/// A signal's value, and the times, in GPU ticks, of the packet that last lowered it.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub value: i64,
    pub start: u64,
    pub end: u64,
}

impl Signal {
    pub fn value(self) -> i64 {
        self.0.value.load(Ordering::Acquire)
    }

    /// The GPU writes the times before it lowers the value, so they are read after it.
    pub fn snapshot(self) -> Snapshot {
        Snapshot {
            value: self.value(),
            start: self.0.start.load(Ordering::Relaxed),
            end: self.0.end.load(Ordering::Relaxed),
        }
    }

    pub fn set_times(self, from: Snapshot) {
        self.0.start.store(from.start, Ordering::Relaxed);
        self.0.end.store(from.end, Ordering::Relaxed);
    }
}

/// How each of the runtime's tables begins.
#[repr(C)]
pub struct Table {
    major: u32,
    /// The header calls this the minor version.
    size: u32,
    step: u32,
    reserved: u32,
}

#[repr(C)]
pub struct RootTable {
    version: Table,
    core: *mut Table,
    amd: *mut Table,
}

// The byte offsets of the entries that the tracer replaces.
pub const CORE_SHUT_DOWN: usize = 24;
pub const CORE_QUEUE_CREATE: usize = 72;
pub const CORE_QUEUE_DESTROY: usize = 88;
pub const CORE_EXECUTABLE_FREEZE: usize = 704;
pub const AMD_SET_PROFILER_ENABLED: usize = 32;
// Only newer runtimes have these.
pub const AMD_COUNTED_QUEUE_ACQUIRE: usize = 624;
pub const AMD_QUEUE_CREATE: usize = 704;

/// The runtime's own functions.
pub struct Api {
    pub shut_down: unsafe extern "C" fn() -> Status,
    pub system_get_info: unsafe extern "C" fn(u32, Pointer) -> Status,
    pub iterate_agents: unsafe extern "C" fn(Visit, Pointer) -> Status,
    pub agent_get_info: GetInfo,
    pub queue_create: CreateQueue,
    pub queue_destroy: unsafe extern "C" fn(*mut Queue) -> Status,
    pub queue_load_write_index: unsafe extern "C" fn(*const Queue) -> u64,
    pub signal_destroy: unsafe extern "C" fn(Signal) -> Status,
    pub signal_silent_store: unsafe extern "C" fn(Signal, i64),
    pub signal_subtract: unsafe extern "C" fn(Signal, i64),
    pub executable_freeze: unsafe extern "C" fn(Handle, Pointer) -> Status,
    pub iterate_symbols: unsafe extern "C" fn(Handle, VisitInExecutable, Pointer) -> Status,
    pub symbol_get_info: GetInfo,
    pub get_extension_table: unsafe extern "C" fn(u16, u16, usize, Pointer) -> Status,
    pub set_profiler_enabled: unsafe extern "C" fn(*mut Queue, i32) -> Status,
    pub get_dispatch_time: unsafe extern "C" fn(Handle, Signal, *mut [u64; 2]) -> Status,
    pub convert_tick: unsafe extern "C" fn(Handle, u64, *mut u64) -> Status,
    pub iterate_memory_pools: unsafe extern "C" fn(Handle, Visit, Pointer) -> Status,
    pub signal_create:
        unsafe extern "C" fn(i64, u32, *const Handle, u64, *mut Option<Signal>) -> Status,
    pub intercept_create: CreateQueue,
    pub intercept_register: unsafe extern "C" fn(*mut Queue, Intercept, Pointer) -> Status,
    pub set_priority: unsafe extern "C" fn(*mut Queue, u32) -> Status,
    pub set_cu_mask: unsafe extern "C" fn(*const Queue, u32, *const u32) -> Status,
    pub acquire_counted_queue: Option<AcquireQueue>,
    pub create_queues: Option<CreateQueues>,
}

/// The core and AMD tables, once their layout is known.
pub struct Tables {
    pub core: *mut Table,
    pub amd: *mut Table,
    /// Version 2 has two more entries before `hsa_amd_signal_create`.
    shift: usize,
}

impl Tables {
    /// # Safety
    /// `root` is what the runtime passed to `OnLoad`.
    pub unsafe fn recognize(root: *const RootTable) -> Result<Self, String> {
        let unknown = |name: &str, table: &Table| {
            format!(
                "the HSA runtime's {name} table has an unknown layout (version {}, {} bytes); rbolt \
                 knows those of ROCr 5.2 and of 6.0 on",
                table.major, table.size
            )
        };
        // SAFETY: every version of every table starts with its version and size.
        unsafe {
            let version = &(*root).version;
            if !(1..=3).contains(&version.major) || (version.size as usize) < size_of::<RootTable>()
            {
                return Err(unknown("root", version));
            }
            let (core, amd) = ((*root).core, (*root).amd);
            if !matches!(((*core).major, (*core).size), (1 | 2, 1016..)) {
                return Err(unknown("core", &*core));
            }
            // Within version 1 entries were inserted in the middle; version 2 only appends.
            let shift = match ((*amd).major, (*amd).size) {
                (1, 400) => 0,
                (2, 416..) => 16,
                _ => return Err(unknown("AMD extension", &*amd)),
            };
            Ok(Self { core, amd, shift })
        }
    }

    /// An entry of the AMD table, if this runtime's is long enough to have it.
    fn newer(&self, offset: usize) -> Option<Entry> {
        // SAFETY: `recognize` has read the same field.
        let size = unsafe { (*self.amd).size } as usize;
        (offset < size).then(|| entry(self.amd, offset))
    }

    pub fn api(&self) -> Api {
        // SAFETY: `recognize` accepted the layout, in which each offset holds a function of the
        // field's type.
        unsafe {
            Api {
                shut_down: entry(self.core, CORE_SHUT_DOWN).read(),
                system_get_info: entry(self.core, 32).read(),
                iterate_agents: entry(self.core, 56).read(),
                agent_get_info: entry(self.core, 64).read(),
                queue_create: entry(self.core, CORE_QUEUE_CREATE).read(),
                queue_destroy: entry(self.core, CORE_QUEUE_DESTROY).read(),
                queue_load_write_index: entry(self.core, 128).read(),
                signal_destroy: entry(self.core, 320).read(),
                signal_subtract: entry(self.core, 552).read(),
                executable_freeze: entry(self.core, CORE_EXECUTABLE_FREEZE).read(),
                symbol_get_info: entry(self.core, 760).read(),
                iterate_symbols: entry(self.core, 768).read(),
                get_extension_table: entry(self.core, 800).read(),
                signal_silent_store: entry(self.core, 832).read(),
                set_profiler_enabled: entry(self.amd, AMD_SET_PROFILER_ENABLED).read(),
                get_dispatch_time: entry(self.amd, 48).read(),
                convert_tick: entry(self.amd, 64).read(),
                iterate_memory_pools: entry(self.amd, 112).read(),
                signal_create: entry(self.amd, 264 + self.shift).read(),
                intercept_create: entry(self.amd, 296 + self.shift).read(),
                intercept_register: entry(self.amd, 304 + self.shift).read(),
                set_priority: entry(self.amd, 312 + self.shift).read(),
                set_cu_mask: entry(self.amd, 96).read(),
                acquire_counted_queue: self
                    .newer(AMD_COUNTED_QUEUE_ACQUIRE)
                    .and_then(|it| it.read()),
                create_queues: self.newer(AMD_QUEUE_CREATE).and_then(|it| it.read()),
            }
        }
    }
}

pub struct Entry(*mut u8);

pub fn entry(table: *mut Table, offset: usize) -> Entry {
    Entry(table.cast::<u8>().wrapping_add(offset))
}

impl Entry {
    /// # Safety
    /// The entry is in its table, and has the type `F`.
    unsafe fn read<F>(self) -> F {
        unsafe { self.0.cast::<F>().read() }
    }

    /// # Safety
    /// As for reading; and no other thread uses the table yet.
    pub unsafe fn replace(self, function: *const ()) {
        unsafe { self.0.cast::<*const ()>().write(function) }
    }
}

/// One attribute of an object, or the default if the runtime doesn't know it.
///
/// # Safety
/// `object` is live, and the attribute fits in a `T`, which is plain data.
pub unsafe fn info<T: Default>(get: GetInfo, object: Handle, attribute: u32) -> T {
    let mut value = T::default();
    match unsafe { get(object, attribute, (&raw mut value).cast()) } {
        SUCCESS => value,
        _ => T::default(),
    }
}

/// # Safety
/// `object` is live, and the attribute is a string of at most `length` bytes.
pub unsafe fn text_info(get: GetInfo, object: Handle, attribute: u32, length: u32) -> String {
    let mut bytes = vec![0u8; length as usize + 1];
    unsafe { get(object, attribute, bytes.as_mut_ptr().cast()) };
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

/// Lists what one of the runtime's iterating functions visits. `iterate` must hand it the pointer,
/// with [`push`] or [`push_second`] as the callback.
pub fn list(iterate: impl FnOnce(Pointer) -> Status) -> Vec<Handle> {
    let mut handles = Vec::new();
    iterate((&raw mut handles).cast());
    handles
}

/// # Safety
/// `handles` comes from [`list`].
pub unsafe extern "C" fn push(handle: Handle, handles: Pointer) -> Status {
    unsafe { (*handles.cast::<Vec<Handle>>()).push(handle) };
    SUCCESS
}

/// # Safety
/// As for [`push`].
pub unsafe extern "C" fn push_second(_: Handle, handle: Handle, handles: Pointer) -> Status {
    unsafe { push(handle, handles) }
}
