//! The kernel-dispatch tracer: a library that the HSA runtime loads into the traced program.
//!
//! It replaces each queue with one that shows it the packets, gives every dispatch a completion
//! signal from a pool, and later reads the times from that signal. Whatever goes wrong, the
//! application's call goes on as if there were no tracer.
//!
//! `build.rs` compiles this crate a second time, into [`LIBRARY`], so it can have no dependencies.

mod agent;
mod code;
mod creation;
pub mod hsa;
pub mod journal;
mod queue;
mod system;

use std::ffi::c_char;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError, RwLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use agent::Agent;
use hsa::{Api, Handle, Pointer, SUCCESS, Status, Tables};
use journal::Journal;
use queue::Queue;

/// This crate as a shared library.
#[cfg(not(tracer_library))]
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librbolt_tracer.so"));

/// How often the collector looks at dispatches that nobody is waiting for.
const COLLECTION_INTERVAL: Duration = Duration::from_millis(10);
/// While the application waits for a signal, the collector spins for this long,
const SPIN_TIME: Duration = Duration::from_micros(100);
/// and then sleeps between looks for this fraction of the wait so far.
const LOOKS_PER_WAIT: u32 = 64;
/// A flush gives up when the device has finished nothing for this long,
const FLUSH_PATIENCE: Duration = Duration::from_millis(100);
/// and in any case after this long.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// Replaced each time that the runtime starts. Old ones are leaked, so references never dangle.
static CURRENT: RwLock<Option<&'static Tracer>> = RwLock::new(None);

struct Tracer {
    api: Api,
    journal: Journal,
    /// A forked child inherits the tracer, but none of its queues or threads.
    pid: u32,
    ticks_per_second: u64,
    /// Never changes, so finding an agent takes no lock.
    agents: Vec<Agent>,
    code: code::Code,
    queues: Mutex<Vec<Arc<Queue>>>,
    queues_created: AtomicU64,
    dispatches: AtomicU64,
    collector: OnceLock<Thread>,
    collector_handle: Mutex<Option<JoinHandle<()>>>,
    stopping: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn current() -> Option<&'static Tracer> {
    *CURRENT.read().unwrap_or_else(PoisonError::into_inner)
}

fn hooked() -> &'static Tracer {
    current().expect("hooks are installed only after the tracer is")
}

/// Called by the runtime during `hsa_init`.
///
/// # Safety
/// `table` is the runtime's table of functions.
#[cfg_attr(tracer_library, unsafe(export_name = "OnLoad"))]
pub unsafe extern "C" fn on_load(
    table: *const hsa::RootTable,
    _: u64,
    _: u64,
    _: *const *const c_char,
) -> bool {
    let Some(folder) = std::env::var_os(journal::FOLDER_VARIABLE) else {
        return false;
    };
    let Ok(journal) = Journal::create(Path::new(&folder)) else {
        return false;
    };
    let command = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let command = String::from_utf8_lossy(&command)
        .trim_end_matches('\0')
        .replace('\0', " ");
    let (pid, parent) = (std::process::id(), std::os::unix::process::parent_id());
    journal.add(
        journal::PROCESS,
        &[journal::VERSION, pid.into(), parent.into()],
        &[&command],
    );
    // SAFETY: the caller's promise.
    let tables = match unsafe { Tables::recognize(table) } {
        Ok(tables) => tables,
        Err(reason) => {
            journal.add(journal::REFUSAL, &[], &[&reason]);
            return false;
        }
    };
    let Some(tracer) = Tracer::start(tables.api(), journal) else {
        return false;
    };
    *CURRENT.write().unwrap_or_else(PoisonError::into_inner) = Some(tracer);
    static EXIT_HANDLER: Once = Once::new();
    EXIT_HANDLER.call_once(|| _ = system::atexit(on_exit));
    // SAFETY: each hook has the type of the entry that it replaces, and `hsa_init` has not returned.
    unsafe {
        hsa::entry(tables.core, hsa::CORE_QUEUE_CREATE)
            .replace(creation::create_queue as *const ());
        hsa::entry(tables.core, hsa::CORE_SHUT_DOWN).replace(shut_down as *const ());
        hsa::entry(tables.core, hsa::CORE_QUEUE_DESTROY).replace(destroy_queue as *const ());
        hsa::entry(tables.core, hsa::CORE_EXECUTABLE_FREEZE)
            .replace(freeze_executable as *const ());
        hsa::entry(tables.amd, hsa::AMD_SET_PROFILER_ENABLED)
            .replace(set_profiler_enabled as *const ());
        if tracer.api.create_queues.is_some() {
            hsa::entry(tables.amd, hsa::AMD_QUEUE_CREATE)
                .replace(creation::create_queues as *const ());
        }
        if tracer.api.acquire_counted_queue.is_some() {
            hsa::entry(tables.amd, hsa::AMD_COUNTED_QUEUE_ACQUIRE)
                .replace(creation::acquire_counted_queue as *const ());
        }
    }
    true
}

/// Called by the runtime during the last `hsa_shut_down`.
#[cfg_attr(tracer_library, unsafe(export_name = "OnUnload"))]
pub extern "C" fn on_unload() {
    let Some(tracer) = current().filter(|tracer| tracer.finish()) else {
        return;
    };
    tracer.stopping.store(true, Ordering::SeqCst);
    tracer.wake_collector();
    if let Some(collector) = lock(&tracer.collector_handle).take() {
        let _ = collector.join();
    }
    if lock(&tracer.queues)
        .iter()
        .all(|queue| lock(&queue.state).is_idle())
    {
        // SAFETY: nothing is pending, the collector has ended, and the runtime takes no more work.
        unsafe {
            tracer
                .agents
                .iter()
                .for_each(|agent| agent.destroy_signals(&tracer.api));
        }
    }
}

/// The collector keeps running, since later exit handlers may still wait for the GPU.
extern "C" fn on_exit() {
    if let Some(tracer) = current() {
        tracer.finish();
    }
}

impl Tracer {
    fn start(api: Api, journal: Journal) -> Option<&'static Self> {
        let mut ticks_per_second = 0u64;
        // SAFETY: the attribute is a 64-bit number.
        unsafe {
            (api.system_get_info)(
                hsa::SYSTEM_TIMESTAMP_FREQUENCY,
                (&raw mut ticks_per_second).cast(),
            )
        };
        if ticks_per_second == 0 {
            journal.add(
                journal::REFUSAL,
                &[],
                &["the HSA runtime gave the tracer no clock"],
            );
            return None;
        }
        let tracer: &'static Self = Box::leak(Box::new(Self {
            agents: find_agents(&api, &journal),
            api,
            journal,
            pid: std::process::id(),
            ticks_per_second,
            code: code::Code::default(),
            queues: Mutex::default(),
            queues_created: AtomicU64::new(0),
            dispatches: AtomicU64::new(0),
            collector: OnceLock::new(),
            collector_handle: Mutex::default(),
            stopping: AtomicBool::new(false),
        }));
        let builder = thread::Builder::new().name("rbolt-collector".to_owned());
        let Ok(collector) =
            system::with_signals_blocked(|| builder.spawn(|| tracer.collect_until_stopped()))
        else {
            tracer.journal.add(
                journal::REFUSAL,
                &[],
                &["the tracer can't start its thread"],
            );
            return None;
        };
        tracer.collector.get_or_init(|| collector.thread().clone());
        *lock(&tracer.collector_handle) = Some(collector);
        Some(tracer)
    }

    fn nanoseconds(&self, ticks: u64) -> u64 {
        (u128::from(ticks) * 1_000_000_000 / u128::from(self.ticks_per_second)) as u64
    }

    fn queue_at(&self, address: *mut hsa::Queue) -> Option<Arc<Queue>> {
        lock(&self.queues)
            .iter()
            .find(|queue| queue.address == address as usize)
            .cloned()
    }

    fn wake_collector(&self) {
        self.collector.get().inspect(|collector| collector.unpark());
    }

    /// The tracer has a thread of its own, and doesn't use the runtime's asynchronous handlers: an
    /// application's handler may block that one thread while it waits for a forwarded signal.
    ///
    /// It polls, since the only call that sleeps on several signals, `hsa_amd_signal_wait_any`,
    /// writes past a heap block in ROCr 7.2.
    fn collect_until_stopped(&self) {
        let (mut last_awaited, mut last_change) = (0, Instant::now());
        while !self.stopping.load(Ordering::SeqCst) {
            let (mut awaited, mut has_forwarded) = (0, false);
            let queues = lock(&self.queues).clone();
            for queue in queues {
                let mut state = lock(&queue.state);
                has_forwarded |= queue.collect(&mut state);
                awaited += state.awaited;
            }
            if std::mem::replace(&mut last_awaited, awaited) != awaited || has_forwarded {
                last_change = Instant::now();
            }
            match last_change.elapsed() {
                _ if awaited == 0 => thread::park_timeout(COLLECTION_INTERVAL),
                waited if waited < SPIN_TIME => thread::yield_now(),
                waited => thread::park_timeout((waited / LOOKS_PER_WAIT).min(COLLECTION_INTERVAL)),
            }
        }
    }

    /// Flushes every queue and closes the books. False if this tracer is not at work here.
    fn finish(&self) -> bool {
        if self.pid != std::process::id() || self.stopping.load(Ordering::SeqCst) {
            return false;
        }
        let queues = lock(&self.queues).clone();
        flush(&queues);
        let total = |counter: fn(&Agent) -> &AtomicU64| {
            self.agents
                .iter()
                .map(|agent| counter(agent).load(Ordering::Relaxed))
                .sum()
        };
        let totals = [
            self.dispatches.load(Ordering::Relaxed),
            total(|agent| &agent.device_signals_used),
            total(|agent| &agent.device_signals_set_aside),
        ];
        self.journal.add(journal::END, &totals, &[]);
        true
    }
}

/// Records every agent, and returns the GPUs.
fn find_agents(api: &Api, journal: &Journal) -> Vec<Agent> {
    let mut wants_device_signals = std::env::var_os(journal::DEVICE_SIGNALS_VARIABLE).is_some();
    if wants_device_signals
        && std::env::var_os("ROCPROFILER_DEVICE_SIGNALS").is_some_and(|value| value == "0")
    {
        agent::note_host_signals(journal, "ROCPROFILER_DEVICE_SIGNALS is 0");
        wants_device_signals = false;
    }
    let mut gpus = Vec::new();
    // SAFETY: the agents are live, the numbers have 32 bits, and the names at most 64 bytes.
    unsafe {
        for handle in hsa::list(|list| (api.iterate_agents)(hsa::push, list)) {
            let get = api.agent_get_info;
            let [node, kind] = [hsa::AGENT_NODE, hsa::AGENT_DEVICE_TYPE]
                .map(|key| hsa::info::<u32>(get, handle, key));
            let [name, product] = [hsa::AGENT_NAME, hsa::AGENT_PRODUCT_NAME]
                .map(|key| hsa::text_info(get, handle, key, 64));
            journal.add(
                journal::AGENT,
                &[handle, node.into(), kind.into()],
                &[&name, &product],
            );
            if kind == hsa::DEVICE_GPU {
                gpus.push(Agent::new(api, handle, wants_device_signals, journal));
            }
        }
    }
    gpus
}

/// Waits, within bounds, for the packets that were submitted before the call.
fn flush(queues: &[Arc<Queue>]) {
    let start = Instant::now();
    let mut last_packets = vec![None; queues.len()];
    let (mut fewest, mut last_progress) = (usize::MAX, start);
    while start.elapsed() < FLUSH_LIMIT {
        let steps = queues
            .iter()
            .zip(&mut last_packets)
            .map(|(queue, last)| queue.flush_step(last));
        match steps.sum::<Option<usize>>() {
            Some(0) => return,
            Some(left) if left < fewest => (fewest, last_progress) = (left, Instant::now()),
            Some(_) if last_progress.elapsed() > FLUSH_PATIENCE => return,
            _ => {}
        }
        thread::sleep(queue::POLL_INTERVAL);
    }
}

/// By the time that ROCr 7 unloads its tools, it no longer answers their questions about times.
unsafe extern "C" fn shut_down() -> Status {
    let tracer = hooked();
    if tracer.pid == std::process::id() {
        let queues = lock(&tracer.queues).clone();
        flush(&queues);
    }
    // SAFETY: the application's own call.
    unsafe { (tracer.api.shut_down)() }
}

unsafe extern "C" fn destroy_queue(address: *mut hsa::Queue) -> Status {
    let tracer = hooked();
    let traced = tracer.queue_at(address);
    flush(traced.as_slice());
    // SAFETY: the application's own call.
    let status = unsafe { (tracer.api.queue_destroy)(address) };
    if let (Some(traced), SUCCESS) = (traced, status) {
        lock(&tracer.queues).retain(|queue| !Arc::ptr_eq(queue, &traced));
        let mut state = lock(&traced.state);
        traced.collect(&mut state);
        // What is left will never run, and the application may now destroy its signals.
        *state = queue::State::default();
    }
    status
}

unsafe extern "C" fn freeze_executable(executable: Handle, options: Pointer) -> Status {
    let tracer = hooked();
    // SAFETY: the application's own call, whose success shows the executable to be live.
    unsafe {
        let status = (tracer.api.executable_freeze)(executable, options);
        if status == SUCCESS {
            tracer.code.record(&tracer.api, executable, &tracer.journal);
        }
        status
    }
}

/// A traced queue goes on taking times when the application no longer wants them.
unsafe extern "C" fn set_profiler_enabled(address: *mut hsa::Queue, enable: i32) -> Status {
    let tracer = hooked();
    let enable = if tracer.queue_at(address).is_some() {
        1
    } else {
        enable
    };
    // SAFETY: the application's own call.
    unsafe { (tracer.api.set_profiler_enabled)(address, enable) }
}
