//! The hooks on the calls that make queues. Each hands the application an intercepted queue in place
//! of the one that it asked for, or leaves a note that it couldn't.

use std::ptr::null_mut;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::agent::Agent;
use super::hsa::{self, Handle, Packet, Pointer, QueueDescriptor, SUCCESS, Status};
use super::queue::Queue;
use super::{Tracer, hooked, lock};

/// Asks for the runtime's own choice of a segment's size.
const DEFAULT_SIZE: u32 = u32::MAX;

impl Tracer {
    fn gpu(&'static self, agent: Handle) -> Option<&'static Agent> {
        self.agents.iter().find(|gpu| gpu.handle == agent)
    }

    /// Starts to trace a queue from `intercept_create`. If that fails, or `is_usable` is false, the
    /// queue is destroyed.
    ///
    /// # Safety
    /// The queue is live, and the application doesn't have it yet.
    unsafe fn adopt(
        &'static self,
        agent: &'static Agent,
        address: *mut hsa::Queue,
        is_usable: bool,
    ) -> bool {
        let queue = Arc::new(Queue {
            tracer: self,
            agent,
            id: self.queues_created.fetch_add(1, Ordering::Relaxed) + 1,
            address: address as usize,
            state: Mutex::default(),
        });
        // SAFETY: the list of queues keeps the handler's data alive until the queue is destroyed.
        unsafe {
            let data = Arc::as_ptr(&queue) as Pointer;
            let is_traced = is_usable
                && (self.api.set_profiler_enabled)(address, 1) == SUCCESS
                && (self.api.intercept_register)(address, intercept, data) == SUCCESS;
            match is_traced {
                true => lock(&self.queues).push(queue),
                false => _ = (self.api.queue_destroy)(address),
            }
            is_traced
        }
    }

    /// A traced queue like the one that `wanted` describes, but with its ring in host memory.
    ///
    /// # Safety
    /// The runtime has accepted the descriptor, which is that of a compute queue.
    unsafe fn replacement(
        &'static self,
        gpu: &'static Agent,
        wanted: &QueueDescriptor,
    ) -> Option<*mut hsa::Queue> {
        let (api, mut queue) = (&self.api, null_mut());
        // SAFETY: the arguments are the application's own, and the new queue is live.
        unsafe {
            let status = (api.intercept_create)(
                gpu.handle,
                wanted.ring_bytes / size_of::<Packet>() as u32,
                wanted.kind,
                wanted.on_error,
                wanted.error_data,
                wanted.private_size,
                DEFAULT_SIZE,
                &mut queue,
            );
            if status != SUCCESS {
                return None;
            }
            let has_priority = wanted.priority == QueueDescriptor::NORMAL_PRIORITY
                || (api.set_priority)(queue, wanted.priority) == SUCCESS;
            let has_mask = wanted.cu_mask_bits == 0
                || matches!(
                    (api.set_cu_mask)(queue, wanted.cu_mask_bits, wanted.cu_mask),
                    SUCCESS | hsa::CU_MASK_REDUCED
                );
            self.adopt(gpu, queue, has_priority && has_mask)
                .then_some(queue)
        }
    }

    fn note_untraced_queue(&self, reason: &str) {
        (self.journal).note(&format!(
            "a queue {reason}, so its dispatches are not traced"
        ));
    }
}

/// All cooperative queues of an agent are one shared queue, which can't be wrapped.
const CANNOT_INTERCEPT: &str = "is cooperative or can't be intercepted";

/// `hsa_queue_create`.
pub unsafe extern "C" fn create_queue(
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
    let gpu = tracer.gpu(agent);
    // SAFETY: the application's arguments go to functions of the same type.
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
        if let Some(gpu) = gpu
            && kind != hsa::QUEUE_COOPERATIVE
            && !result.is_null()
            && create(tracer.api.intercept_create) == SUCCESS
            && tracer.adopt(gpu, *result, true)
        {
            return SUCCESS;
        }
        let status = create(tracer.api.queue_create);
        if status == SUCCESS && gpu.is_some() {
            tracer.note_untraced_queue(CANNOT_INTERCEPT);
        }
        status
    }
}

/// `hsa_amd_queue_create`, which HIP uses where the runtime has it. It has no intercepting form. So
/// the runtime makes the queues first, which leaves every check and error to it, and then each is
/// replaced. Some of a batch may be made although the call fails.
pub unsafe extern "C" fn create_queues(
    agent: Handle,
    descriptors: *mut QueueDescriptor,
    count: u32,
) -> Status {
    let tracer = hooked();
    let create = tracer
        .api
        .create_queues
        .expect("only an entry that exists is hooked");
    // SAFETY: the application passes `count` descriptors. One of another version may have another
    // size, so nothing past its first field is touched.
    unsafe {
        let Some(gpu) = tracer.gpu(agent).filter(|_| !descriptors.is_null()) else {
            return create(agent, descriptors, count);
        };
        let all = (0..count as usize).map(|index| descriptors.add(index));
        let known: Vec<_> =
            (all.take_while(|&it| (*it).version == QueueDescriptor::VERSION)).collect();
        known.iter().for_each(|&it| (*it).queue = null_mut());
        let status = create(agent, descriptors, count);
        if known.len() < count as usize {
            tracer.note_untraced_queue("was asked for with a descriptor that is newer than rbolt");
        }
        for descriptor in known.into_iter().map(|it| &mut *it) {
            if descriptor.queue.is_null() || descriptor.engine != QueueDescriptor::COMPUTE_ENGINE {
                continue;
            }
            if descriptor.kind != hsa::QUEUE_COOPERATIVE
                && let Some(traced) = tracer.replacement(gpu, descriptor)
            {
                (tracer.api.queue_destroy)(std::mem::replace(&mut descriptor.queue, traced));
            } else {
                tracer.note_untraced_queue(CANNOT_INTERCEPT);
            }
        }
        status
    }
}

/// `hsa_amd_counted_queue_acquire`, which gives a share in a queue of the runtime's own.
pub unsafe extern "C" fn acquire_counted_queue(
    agent: Handle,
    kind: u32,
    priority: u32,
    on_error: Pointer,
    error_data: Pointer,
    flags: u64,
    result: *mut *mut hsa::Queue,
) -> Status {
    let tracer = hooked();
    let acquire = tracer
        .api
        .acquire_counted_queue
        .expect("only an entry that exists is hooked");
    // SAFETY: the application's own call.
    let status = unsafe { acquire(agent, kind, priority, on_error, error_data, flags, result) };
    if status == SUCCESS {
        tracer.note_untraced_queue("comes from hsa_amd_counted_queue_acquire");
    }
    status
}

unsafe extern "C" fn intercept(
    packets: *const Packet,
    count: u64,
    first_index: u64,
    queue: Pointer,
    write: hsa::WritePackets,
) {
    // SAFETY: the runtime passes `count` packets, and the data that `adopt` registered.
    unsafe {
        let mut packets = std::slice::from_raw_parts(packets, count as usize).to_vec();
        let write = |packets: &[Packet]| write(packets.as_ptr(), packets.len() as u64);
        (*queue.cast::<Queue>()).submit(&mut packets, first_index, write);
    }
}
