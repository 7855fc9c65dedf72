//! The kernel-dispatch tracer: a library that the HSA runtime loads into the traced program.
//!
//! It replaces each queue with one that shows it the packets, gives every dispatch a completion
//! signal from a pool, and later reads the times from that signal. Whatever goes wrong, the
//! application's call goes on as if there were no tracer.
//!
//! `build.rs` compiles this crate a second time, into [`LIBRARY`], so it can have no dependencies.

mod agent;
mod code;
pub mod hsa;
pub mod journal;
mod queue;
mod system;

use std::ffi::c_char;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError, RwLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use agent::{Agent, Kind};
use hsa::{Api, Handle, Packet, Pointer, SUCCESS, Signal, Status, Tables};
use journal::Journal;
use queue::Queue;

/// This crate as a shared library.
#[cfg(not(tracer_library))]
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librbolt_tracer.so"));

/// How often the collector looks at dispatches that nobody is waiting for.
const COLLECTION_INTERVAL: Duration = Duration::from_millis(10);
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
    /// Is 1, until the collector has new packets to wait for.
    alarm: Signal,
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
        hsa::entry(tables.core, hsa::CORE_QUEUE_CREATE).replace(create_queue as *const ());
        hsa::entry(tables.core, hsa::CORE_QUEUE_DESTROY).replace(destroy_queue as *const ());
        hsa::entry(tables.core, hsa::CORE_EXECUTABLE_FREEZE)
            .replace(freeze_executable as *const ());
        hsa::entry(tables.amd, hsa::AMD_SET_PROFILER_ENABLED)
            .replace(set_profiler_enabled as *const ());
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
            (tracer.api.signal_destroy)(tracer.alarm);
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
        let (Some(alarm), 1..) = (
            agent::create_signal(&api, Kind::Interrupt),
            ticks_per_second,
        ) else {
            journal.add(
                journal::REFUSAL,
                &[],
                &["the HSA runtime gave the tracer no clock or no signal"],
            );
            return None;
        };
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
            alarm,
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
        fence(Ordering::SeqCst);
        if self.alarm.value() == 1 {
            // SAFETY: the signal is the tracer's own.
            unsafe { (self.api.signal_store)(self.alarm, 0) };
        }
        self.collector.get().inspect(|collector| collector.unpark());
    }

    /// The tracer has a thread of its own, and doesn't use the runtime's asynchronous handlers: an
    /// application's handler may block that one thread while it waits for a forwarded signal.
    fn collect_until_stopped(&self) {
        while !self.stopping.load(Ordering::SeqCst) {
            if self.alarm.value() != 1 {
                // SAFETY: the signal is the tracer's own.
                unsafe { (self.api.signal_silent_store)(self.alarm, 1) };
            }
            fence(Ordering::SeqCst);
            let mut signals = vec![self.alarm];
            let queues = lock(&self.queues).clone();
            for queue in queues {
                let mut state = lock(&queue.state);
                queue.collect(&mut state);
                state.add_awaited(&mut signals);
            }
            let count = signals.len();
            if count == 1 {
                thread::park_timeout(COLLECTION_INTERVAL);
                continue;
            }
            let (conditions, idle) = (vec![hsa::CONDITION_NOT_EQUAL; count], vec![1; count]);
            let timeout = self.ticks_per_second * COLLECTION_INTERVAL.as_millis() as u64 / 1000;
            // SAFETY: the three lists have the count's length, and the signals are the tracer's own.
            unsafe {
                let (signals, conditions, idle) =
                    (signals.as_ptr(), conditions.as_ptr(), idle.as_ptr());
                (self.api.signal_wait_any)(
                    count as u32,
                    signals,
                    conditions,
                    idle,
                    timeout,
                    hsa::WAIT_BLOCKED,
                    &mut 0,
                )
            };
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

unsafe extern "C" fn create_queue(
    agent: Handle,
    size: u32,
    kind: u32,
    on_error: Pointer,
    error_data: Pointer,
    private_size: u32,
    group_size: u32,
    result: *mut *mut hsa::Queue,
) -> Status {
    let tracer = hooked();
    let api = &tracer.api;
    let gpu = tracer.agents.iter().find(|gpu| gpu.handle == agent);
    // SAFETY: the application's arguments go to functions of the same type. The handler's data is
    // kept alive by the list of queues until the queue has been destroyed.
    unsafe {
        let create = |function: hsa::CreateQueue| {
            function(
                agent,
                size,
                kind,
                on_error,
                error_data,
                private_size,
                group_size,
                result,
            )
        };
        // All cooperative queues of an agent are one shared queue, which can't be wrapped.
        if let Some(agent) = gpu
            && kind != hsa::QUEUE_COOPERATIVE
            && !result.is_null()
            && create(api.intercept_create) == SUCCESS
        {
            let id = tracer.queues_created.fetch_add(1, Ordering::Relaxed) + 1;
            let queue = Arc::new(Queue {
                tracer,
                agent,
                id,
                address: *result as usize,
                state: Mutex::default(),
            });
            if (api.set_profiler_enabled)(*result, 1) == SUCCESS
                && (api.intercept_register)(*result, intercept, Arc::as_ptr(&queue) as Pointer)
                    == SUCCESS
            {
                lock(&tracer.queues).push(queue);
                return SUCCESS;
            }
            (api.queue_destroy)(*result);
        }
        let status = create(api.queue_create);
        if status == SUCCESS && gpu.is_some() {
            tracer.journal.note(
                "a queue is cooperative or can't be intercepted, so its dispatches are not traced",
            );
        }
        status
    }
}

unsafe extern "C" fn intercept(
    packets: *const Packet,
    count: u64,
    first_index: u64,
    queue: Pointer,
    write: hsa::WritePackets,
) {
    // SAFETY: the runtime passes `count` packets, and the data that `create_queue` registered.
    unsafe {
        let mut packets = std::slice::from_raw_parts(packets, count as usize).to_vec();
        (*queue.cast::<Queue>()).submit(&mut packets, first_index + count);
        write(packets.as_ptr(), count);
    }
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
