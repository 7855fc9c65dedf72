// Plays the GPU's packet processor: one thread for each queue.
//
// $STAND_IN_LOG       a file, large enough already, that gets each dispatch's times
// $STAND_IN_STALL_AT  the serial number of a dispatch that never finishes
// $STAND_IN_RESERVED  if 1, dispatches must come on queues with a high priority and CU_MASK
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "newer.h"
#include "stand_in.h"

enum { MOST_QUEUES = 256, IDLE_MICROSECONDS = 20, NORMAL_PRIORITY = 7 };

struct processor {
  hsa_kernel_dispatch_packet_t *ring;
  uint64_t size, *write_index, *read_index;
  bool is_stopping;
  pthread_t thread;
  uint32_t last_serial, priority, cu_mask;
  // A gated dispatch that is still running, and when it started.
  bool is_gated;
  hsa_kernel_dispatch_packet_t gated;
  uint64_t gated_start;
};

static struct processor processors[MOST_QUEUES];
static struct logged_dispatch *dispatch_log;

__attribute__((constructor)) static void open_log(void) {
  const char *path = getenv("STAND_IN_LOG");
  if (!path)
    return;
  int file = open(path, O_RDWR);
  dispatch_log = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  require(dispatch_log != MAP_FAILED, "the log can be mapped");
  close(file);
}

static uint64_t ticks(void) { return now() / NANOSECONDS_PER_TICK; }

static uint8_t type_of(uint16_t header) { return header >> HSA_PACKET_HEADER_TYPE; }

static bool is_from_workload(const hsa_kernel_dispatch_packet_t *packet) {
  return type_of(packet->header) == HSA_PACKET_TYPE_KERNEL_DISPATCH &&
         packet->workgroup_size_x == WORKGROUP_WIDTH;
}

// An extended dispatch as a plain one; any other packet as it is.
static hsa_kernel_dispatch_packet_t plain(hsa_kernel_dispatch_packet_t packet) {
  struct extended_dispatch it;
  memcpy(&it, &packet, sizeof it);
  if (type_of(it.header) == HSA_PACKET_TYPE_VENDOR_SPECIFIC && it.format == EXTENDED_DISPATCH_FORMAT) {
    packet.header |= HSA_PACKET_TYPE_KERNEL_DISPATCH;
    packet.grid_size_x = it.clusters_x * it.cluster_size[0] * it.workgroup[0];
    packet.grid_size_y = it.clusters_y * it.cluster_size[1] * it.workgroup[1];
    packet.grid_size_z = it.clusters_z * it.cluster_size[2] * it.workgroup[2];
  }
  return packet;
}

// Does what the hardware does: the times first, then the value, then the interrupt.
static void finish(const hsa_kernel_dispatch_packet_t *packet, uint64_t start) {
  uint64_t end = start;
  if (is_from_workload(packet)) {
    end += packet->grid_size_x / NANOSECONDS_PER_TICK;
    while (ticks() < end)
      continue;
    if (dispatch_log) {
      struct logged_dispatch *logged = &dispatch_log[packet->grid_size_y];
      require(logged->end == 0, "a dispatch runs once");
      *logged = (struct logged_dispatch){start * NANOSECONDS_PER_TICK, end * NANOSECONDS_PER_TICK};
    }
  }
  amd_signal_t *signal = (amd_signal_t *)packet->completion_signal.handle;
  if (!signal)
    return;
  signal->start_ts = start;
  signal->end_ts = end;
  if (lower_device_signal && lower_device_signal(signal))
    return;
  uint32_t event = signal->event_mailbox_ptr ? signal->event_id : 0;
  __atomic_fetch_sub(&signal->value, 1, __ATOMIC_RELEASE);
  if (event)
    raise_event(event);
}

static bool can_start(const struct processor *processor, const hsa_kernel_dispatch_packet_t *packet) {
  uint16_t header = __atomic_load_n(&packet->header, __ATOMIC_ACQUIRE);
  if (processor->is_gated && header & 1 << HSA_PACKET_HEADER_BARRIER)
    return false;
  if (type_of(header) == HSA_PACKET_TYPE_BARRIER_AND)
    for (int i = 0; i < 5; i++) {
      amd_signal_t *needed = (void *)((const hsa_barrier_and_packet_t *)packet)->dep_signal[i].handle;
      if (needed && __atomic_load_n(&needed->value, __ATOMIC_ACQUIRE) != 0)
        return false;
    }
  return type_of(header) != HSA_PACKET_TYPE_INVALID;
}

static void *process(void *argument) {
  struct processor *processor = argument;
  long stall_at = setting("STAND_IN_STALL_AT", -1);
  bool is_stalled = false, is_reserved = setting("STAND_IN_RESERVED", 0);
  while (!__atomic_load_n(&processor->is_stopping, __ATOMIC_ACQUIRE)) {
    if (processor->is_gated && __atomic_load_n((int *)processor->gated.kernarg_address, __ATOMIC_ACQUIRE)) {
      processor->is_gated = false;
      finish(&processor->gated, processor->gated_start);
    }
    uint64_t index = *processor->read_index;
    hsa_kernel_dispatch_packet_t *slot = &processor->ring[index % processor->size];
    if (is_stalled || index >= __atomic_load_n(processor->write_index, __ATOMIC_ACQUIRE) ||
        !can_start(processor, slot)) {
      usleep(IDLE_MICROSECONDS);
      continue;
    }
    hsa_kernel_dispatch_packet_t packet = plain(*slot);
    __atomic_store_n(&slot->header, HSA_PACKET_TYPE_INVALID, __ATOMIC_RELEASE);
    __atomic_store_n(processor->read_index, index + 1, __ATOMIC_RELEASE);

    bool is_dispatch = is_from_workload(&packet);
    if (is_dispatch) {
      require(packet.grid_size_y > processor->last_serial, "dispatches arrive in order");
      require(!is_reserved || (processor->priority > NORMAL_PRIORITY && processor->cu_mask == CU_MASK),
              "the queue has the priority and the compute units that were asked for");
      processor->last_serial = packet.grid_size_y;
    }
    if (is_dispatch && packet.grid_size_y == stall_at) {
      is_stalled = true;
    } else if (is_dispatch && packet.grid_size_z == GATED) {
      processor->is_gated = true;
      processor->gated = packet;
      processor->gated_start = ticks();
    } else {
      finish(&packet, ticks());
    }
  }
  return NULL;
}

uint32_t start_processor(void *ring, uint64_t bytes, uint64_t *write_index, uint64_t *read_index) {
  static uint32_t count;
  uint32_t id = __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED);
  require(id < MOST_QUEUES, "there are queues left");
  struct processor *processor = &processors[id];
  *processor = (struct processor){ring, bytes / sizeof *processor->ring, write_index, read_index};
  pthread_create(&processor->thread, NULL, process, processor);
  return id;
}

void stop_processor(uint32_t id) {
  __atomic_store_n(&processors[id].is_stopping, true, __ATOMIC_RELEASE);
  pthread_join(processors[id].thread, NULL);
}

void set_priority(uint32_t id, uint32_t priority) { processors[id].priority = priority; }
void set_cu_mask(uint32_t id, uint32_t first_word) { processors[id].cu_mask = first_word; }
