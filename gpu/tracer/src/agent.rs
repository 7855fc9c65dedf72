//! One GPU: its pools of completion signals, and its clock.

use std::ptr::null;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use super::hsa::{self, Api, GetInfo, Handle, SUCCESS, Signal, Snapshot, Status, info};
use super::journal::Journal;
use super::{Tracer, lock, system};

const DEVICE_BATCH: usize = 256;
/// The runtime fits its clock again from time to time, which moves a converted time a little.
const CROSS_CHECK_TOLERANCE_NS: u64 = 10_000;

// Attributes of a memory pool.
const POOL_LOCATION: u32 = 17;
const POOL_SIGNAL_CAPABLE: u32 = 19;
const LOCATION_GPU: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// In host memory. It completes without an interrupt, and is looked at later.
    Host,
    /// In device memory. The host never writes it: each use lowers it by one.
    Device,
}

#[derive(Clone, Copy)]
pub struct Pooled {
    pub signal: Signal,
    pub kind: Kind,
    /// The value that it has until its packet finishes.
    pub idle: i64,
}

/// `hsa_amd_signal_batch_create`: count, initial values, number of consumers, consumers,
/// attributes, memory pool, and the batch and signals that it makes.
type CreateBatch = unsafe extern "C" fn(
    u32,
    *const i64,
    u32,
    *const Handle,
    u64,
    Handle,
    *mut Handle,
    *mut Option<Signal>,
) -> Status;

/// Where device signals come from.
struct DeviceSource {
    create_batch: CreateBatch,
    destroy_batch: unsafe extern "C" fn(Handle) -> Status,
    pool: Handle,
}

impl DeviceSource {
    /// The calls are found by name: no released runtime has them, so their place in the table may
    /// yet change.
    fn find(api: &Api, agent: Handle) -> Result<Self, &'static str> {
        // SAFETY: the types are those of AMD's declarations, and `agent` is live.
        unsafe {
            let (Some(create_batch), Some(destroy_batch), Some(get)) = (
                system::runtime_function(c"hsa_amd_signal_batch_create"),
                system::runtime_function(c"hsa_amd_signal_batch_destroy"),
                system::runtime_function::<GetInfo>(c"hsa_amd_memory_pool_get_info"),
            ) else {
                return Err("the runtime has no hsa_amd_signal_batch_create");
            };
            let pools = hsa::list(|list| (api.iterate_memory_pools)(agent, hsa::push, list));
            let suits = |&pool: &Handle| {
                info::<u8>(get, pool, POOL_SIGNAL_CAPABLE) != 0
                    && info::<u32>(get, pool, POOL_LOCATION) == LOCATION_GPU
            };
            let pool = pools
                .into_iter()
                .find(suits)
                .ok_or("a GPU has no memory pool that can hold signals")?;
            Ok(Self {
                create_batch,
                destroy_batch,
                pool,
            })
        }
    }

    fn create(&self, agent: Handle) -> Option<impl Iterator<Item = Pooled> + use<>> {
        let idle = i64::MAX;
        let (values, mut signals, mut batch) = ([idle; DEVICE_BATCH], [None; DEVICE_BATCH], 0);
        // SAFETY: both arrays have the count's length. The signals keep the batch's memory alive.
        unsafe {
            let (count, attributes) = (DEVICE_BATCH as u32, hsa::SIGNAL_GPU_ONLY);
            let status = (self.create_batch)(
                count,
                values.as_ptr(),
                1,
                &agent,
                attributes,
                self.pool,
                &mut batch,
                signals.as_mut_ptr(),
            );
            if status != SUCCESS {
                return None;
            }
            (self.destroy_batch)(batch);
        }
        Some(signals.into_iter().flatten().map(move |signal| Pooled {
            signal,
            kind: Kind::Device,
            idle,
        }))
    }
}

#[derive(Default)]
struct Pools {
    /// Indexed by [`Kind`].
    free: [Vec<Pooled>; 2],
    /// Whether free, in use or set aside.
    all: Vec<Signal>,
    device: Option<DeviceSource>,
}

// What the cross-check has shown of snapshots.
const UNCHECKED: u8 = 0;
const TRUSTED: u8 = 1;
const DISTRUSTED: u8 = 2;

pub struct Agent {
    pub handle: Handle,
    pub has_device_signals: bool,
    pools: Mutex<Pools>,
    /// For host signals, then for device signals.
    snapshots: [AtomicU8; 2],
    pub device_signals_used: AtomicU64,
    pub device_signals_set_aside: AtomicU64,
}

pub fn note_host_signals(journal: &Journal, reason: &str) {
    journal.note(&format!("using host signals, not device signals: {reason}"));
}

/// Makes a host signal whose value is 1.
fn create_signal(api: &Api) -> Option<Signal> {
    let mut signal = None;
    // SAFETY: no consumers are listed, and the result has a place.
    let status = unsafe { (api.signal_create)(1, 0, null(), hsa::SIGNAL_GPU_ONLY, &mut signal) };
    signal.filter(|_| status == SUCCESS)
}

impl Agent {
    pub fn new(api: &Api, handle: Handle, wants_device_signals: bool, journal: &Journal) -> Self {
        let device = wants_device_signals.then(|| DeviceSource::find(api, handle));
        let device = device.and_then(|found| {
            found
                .map_err(|reason| note_host_signals(journal, reason))
                .ok()
        });
        Self {
            handle,
            has_device_signals: device.is_some(),
            pools: Mutex::new(Pools {
                device,
                ..Pools::default()
            }),
            snapshots: Default::default(),
            device_signals_used: AtomicU64::new(0),
            device_signals_set_aside: AtomicU64::new(0),
        }
    }

    /// A signal of this kind, or failing that one in host memory.
    pub fn take(&self, tracer: &Tracer, kind: Kind) -> Option<Pooled> {
        let pools = &mut *lock(&self.pools);
        let free = &mut pools.free[kind as usize];
        if let (Kind::Device, [], Some(source)) = (kind, &free[..], &pools.device) {
            match source.create(self.handle) {
                Some(signals) => {
                    free.extend(signals);
                    pools.all.extend(free.iter().map(|pooled| pooled.signal));
                }
                None => {
                    note_host_signals(&tracer.journal, "hsa_amd_signal_batch_create failed");
                    pools.device = None;
                }
            }
        }
        let pooled = free.pop().or_else(|| pools.free[Kind::Host as usize].pop());
        pooled.or_else(|| {
            let signal = create_signal(&tracer.api)?;
            pools.all.push(signal);
            Some(Pooled {
                signal,
                kind: Kind::Host,
                idle: 1,
            })
        })
    }

    /// Takes back a finished packet's signal. One that doesn't read exactly one less than before is
    /// set aside, since something else may still write to it.
    pub fn give_back(&self, api: &Api, mut pooled: Pooled, value: i64) {
        let is_expected = value == pooled.idle - 1;
        if pooled.kind == Kind::Device {
            self.device_signals_used.fetch_add(1, Relaxed);
            self.device_signals_set_aside
                .fetch_add((!is_expected).into(), Relaxed);
            pooled.idle = value;
        } else if is_expected {
            // SAFETY: the signal is the tracer's own.
            unsafe { (api.signal_silent_store)(pooled.signal, pooled.idle) };
        }
        if is_expected {
            lock(&self.pools).free[pooled.kind as usize].push(pooled);
        }
    }

    /// # Safety
    /// No packet holds one of the signals, and the agent is not used again.
    pub unsafe fn destroy_signals(&self, api: &Api) {
        for signal in std::mem::take(&mut *lock(&self.pools)).all {
            unsafe { (api.signal_destroy)(signal) };
        }
    }

    /// A finished dispatch's start and end, in nanoseconds on the host's clock.
    pub fn times(&self, tracer: &Tracer, pooled: Pooled, snapshot: Snapshot) -> [u64; 2] {
        let from_runtime = || {
            let mut times = [0; 2];
            // SAFETY: the agent and the signal are live.
            unsafe { (tracer.api.get_dispatch_time)(self.handle, pooled.signal, &mut times) };
            times.map(|time| tracer.nanoseconds(time))
        };
        let from_snapshot = || {
            let (mut start, mut end) = (0, 0);
            // SAFETY: the agent is live. The end goes first, so that if the runtime must fit its
            // clock again, both times get the new fit.
            unsafe {
                (tracer.api.convert_tick)(self.handle, snapshot.end, &mut end);
                (tracer.api.convert_tick)(self.handle, snapshot.start, &mut start);
            }
            [start, end].map(|time| tracer.nanoseconds(time))
        };
        let state = &self.snapshots[usize::from(pooled.kind == Kind::Device)];
        if snapshot.value != pooled.idle - 1 || state.load(Relaxed) == DISTRUSTED {
            return from_runtime();
        }
        if snapshot.end == 0 {
            // The queue was not taking times.
            return [0, 0];
        }
        if state.load(Relaxed) == UNCHECKED {
            let (expected, found) = (from_runtime(), from_snapshot());
            if expected
                .iter()
                .zip(found)
                .any(|(expected, found)| expected.abs_diff(found) > CROSS_CHECK_TOLERANCE_NS)
            {
                state.store(DISTRUSTED, Relaxed);
                tracer
                    .journal
                    .note("a signal's times differ from the runtime's, so the runtime's are used");
                return expected;
            }
            state.store(TRUSTED, Relaxed);
            return found;
        }
        from_snapshot()
    }
}
