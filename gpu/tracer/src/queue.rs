//! One intercepted queue: packets go out with the tracer's signals, and are collected when done.
//!
//! An application's own signal is lowered only after the records of all that finished before it
//! are in the journal. So whatever a program has waited for is safe, however it then ends.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, TryLockError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::agent::{Agent, Kind, Pooled};
use super::hsa::{self, Packet, Signal, Snapshot};
use super::{Tracer, journal, lock, system};

/// After this many packets the submitter collects too, which keeps the pools small.
const COLLECT_EVERY: u64 = 256;
pub const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// How long a packet waits for room before it is taken to be waiting for its own submitter.
const FULL_RING_PATIENCE: Duration = Duration::from_secs(1);

pub struct Queue {
    pub tracer: &'static Tracer,
    pub agent: &'static Agent,
    pub id: u64,
    /// The address of the application's `hsa_queue_t`.
    pub address: usize,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// In order of submission.
    pending: VecDeque<Pending>,
    /// How many of those have a signal to forward.
    pub awaited: usize,
    submitted: u64,
    /// What `submitted` was at the last collection.
    collected_at: u64,
    /// Device signals since the last host signal.
    batch_length: usize,
}

struct Pending {
    /// Its number among the queue's packets that got a signal.
    sequence: u64,
    /// As the application wrote it.
    packet: Packet,
    pooled: Pooled,
    /// `None` for a barrier.
    dispatch: Option<Submission>,
}

struct Submission {
    id: u64,
    kernel: u64,
    thread: u64,
}

impl Queue {
    /// Passes packets on to `write`, with the tracer's signals. `index` is that of the first.
    ///
    /// The runtime holds back packets that don't fit in the hardware's ring. ROCr 5 may then reorder
    /// or strand them, and ROCr 7.2 overruns a buffer, so it never gets more than fit.
    ///
    /// # Safety
    /// Only the runtime's intercept handler calls this, so the queue is live.
    pub unsafe fn submit(
        &self,
        mut packets: &mut [Packet],
        mut index: u64,
        write: impl Fn(&[Packet]),
    ) {
        // SAFETY: the queue is live.
        let size = unsafe { (*(self.address as *const hsa::Queue)).size as usize };
        while !packets.is_empty() {
            let room = self.wait_for_room(size).min(packets.len());
            let (fitting, rest) = packets.split_at_mut(room);
            index += room as u64;
            // SAFETY: as above.
            unsafe { self.give_signals(fitting, index, size) };
            write(fitting);
            packets = rest;
        }
    }

    /// `next_index` is that of the packet after these.
    unsafe fn give_signals(&self, packets: &mut [Packet], next_index: u64, size: usize) {
        let tracer = self.tracer;
        let last_dispatch = packets.iter().rposition(Packet::is_dispatch);
        // SAFETY: the queue is live.
        let batch_goes_on =
            self.agent.has_device_signals && unsafe { self.has_dispatch_at(next_index) };
        let mut state = lock(&self.state);
        let is_due = state.submitted - state.collected_at >= COLLECT_EVERY;
        if is_due {
            self.collect(&mut state);
        }
        let mut wake = false;
        for (position, packet) in packets.iter_mut().enumerate() {
            let is_awaited = packet.completion.is_some();
            // A barrier gets one too: it takes room, and its own could overtake a forwarded one.
            if !packet.is_dispatch() && !packet.is_barrier() {
                continue;
            }
            let is_inside_batch = packet.is_dispatch()
                && (batch_goes_on || Some(position) < last_dispatch)
                && state.batch_length < size / 2;
            let kind = match self.agent.has_device_signals && is_inside_batch && !is_awaited {
                true => Kind::Device,
                false => Kind::Host,
            };
            let dispatch = packet.is_dispatch().then(|| Submission {
                id: tracer.dispatches.fetch_add(1, Ordering::Relaxed) + 1,
                kernel: tracer.code.kernel_id(packet.kernel_object, &tracer.journal),
                thread: system::thread_id(),
            });
            // Without a signal the packet runs untraced, and shows as missing.
            let Some(pooled) = self.agent.take(tracer, kind) else {
                continue;
            };
            state.batch_length = if pooled.kind == Kind::Device {
                state.batch_length + 1
            } else {
                0
            };
            state.awaited += usize::from(is_awaited);
            state.submitted += 1;
            let sequence = state.submitted;
            state.pending.push_back(Pending {
                sequence,
                packet: *packet,
                pooled,
                dispatch,
            });
            packet.completion = Some(pooled.signal);
            wake |= is_awaited;
        }
        drop(state);
        if wake {
            tracer.wake_collector();
        }
    }

    /// Whether the application has already written a dispatch at `index`. Older runtimes hand over
    /// a batch one packet at a time, so only the ring shows where it ends.
    unsafe fn has_dispatch_at(&self, index: u64) -> bool {
        let queue = self.address as *const hsa::Queue;
        // SAFETY: the queue is live, its ring has `size` packets, and headers are written atomically.
        unsafe {
            let packet = (*queue)
                .ring
                .add((index % u64::from((*queue).size)) as usize);
            index < (self.tracer.api.queue_load_write_index)(queue)
                && Packet::starts_dispatch((*packet.cast::<AtomicU32>()).load(Ordering::Acquire))
        }
    }

    /// An intercepted queue always looks empty to the application, so this restores the wait that a
    /// full ring would have caused. The runtime keeps one slot, so the last packets that an
    /// untraced ring would have taken wait only for a while. Returns how many may go.
    fn wait_for_room(&self, size: usize) -> usize {
        let mut since = None;
        loop {
            let mut state = lock(&self.state);
            if state.pending.len() + 2 > size {
                self.collect(&mut state);
            }
            if let room @ 1.. = size.saturating_sub(state.pending.len() + 1) {
                return room;
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if state.pending.len() < size && waited > FULL_RING_PATIENCE {
                return usize::MAX;
            }
            drop(state);
            sleep(POLL_INTERVAL);
        }
    }

    /// Records the packets that have finished. Returns whether it forwarded a signal.
    pub fn collect(&self, state: &mut State) -> bool {
        state.collected_at = state.submitted;
        let progress = Progress::of(&state.pending);
        let mut records = Vec::new();
        let mut forwards: Vec<(Signal, Snapshot)> = Vec::new();
        let mut running = Vec::new();
        for position in 0..progress.started {
            let Some(entry) = state.pending.pop_front() else {
                break;
            };
            let snapshot = entry.pooled.signal.snapshot();
            if snapshot.value == entry.pooled.idle && position >= progress.finished {
                running.push(entry);
                if position >= progress.seen {
                    break;
                }
                continue;
            }
            if let Some(dispatch) = &entry.dispatch {
                let times = self.agent.times(self.tracer, entry.pooled, snapshot);
                self.encode(&mut records, dispatch, &entry.packet, times);
            }
            forwards.extend(entry.packet.completion.map(|signal| (signal, snapshot)));
            self.agent
                .give_back(&self.tracer.api, entry.pooled, snapshot.value);
        }
        for entry in running.into_iter().rev() {
            state.pending.push_front(entry);
        }
        if !records.is_empty() {
            self.tracer.journal.append(&records);
        }
        state.awaited -= forwards.len();
        for &(signal, snapshot) in &forwards {
            // The application may read the times too, as HIP's events do.
            signal.set_times(snapshot);
            // SAFETY: a completion signal must outlive its packet, which to the application ends here.
            unsafe { (self.tracer.api.signal_subtract)(signal, 1) };
        }
        !forwards.is_empty()
    }

    fn encode(
        &self,
        records: &mut Vec<u8>,
        dispatch: &Submission,
        packet: &Packet,
        [start, end]: [u64; 2],
    ) {
        let ([wide, high, deep], [x, y, z]) = (packet.workgroup.map(u64::from), packet.grid());
        let (private, group) = (
            packet.private_segment_size.into(),
            packet.group_segment_size.into(),
        );
        #[rustfmt::skip]
        let numbers = [
            dispatch.id, self.agent.handle, self.id, dispatch.thread, start, end, dispatch.kernel,
            private, group, wide, high, deep, x, y, z,
        ];
        journal::encode(records, journal::DISPATCH, &numbers, &[]);
    }

    /// Collects, and counts the packets still pending among those that were there at the first
    /// call, which sets `last`. `None` while another thread is at work on the queue.
    pub fn flush_step(&self, last: &mut Option<u64>) -> Option<usize> {
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(state)) => state.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        let last = *last.get_or_insert(state.submitted);
        self.collect(&mut state);
        Some(
            state
                .pending
                .partition_point(|entry| entry.sequence <= last),
        )
    }
}

impl State {
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }
}

/// What the host signals show of a queue, as counts from the front of its pending packets.
/// Device signals are slow to read, and are not relied on to change.
struct Progress {
    /// These have finished whatever their signals say, since a packet that waited for them has.
    finished: usize,
    /// Up to the last host signal that has changed.
    seen: usize,
    /// The rest wait for a packet that has not finished.
    started: usize,
}

impl Progress {
    fn of(pending: &VecDeque<Pending>) -> Self {
        let mut progress = Self {
            finished: 0,
            seen: 0,
            started: 0,
        };
        let (mut last_barrier, mut is_running) = (0, false);
        for (position, entry) in pending.iter().enumerate() {
            if entry.packet.waits_for_earlier() {
                if is_running {
                    break;
                }
                last_barrier = position;
            }
            progress.started = position + 1;
            if entry.pooled.kind == Kind::Device {
                continue;
            }
            if entry.pooled.signal.value() == entry.pooled.idle {
                is_running = true;
            } else {
                (progress.finished, progress.seen) = (last_barrier, position + 1);
            }
        }
        progress
    }
}
