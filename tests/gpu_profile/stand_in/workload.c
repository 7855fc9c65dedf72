// Usage: workload CODE_OBJECT. Dispatches kernels on several queues, each from its own thread.
//
// $QUEUES      how many (4), $QUEUE_SIZE their size (256), and $DISPATCHES the total (1000)
// $BURST       packets for each ring of the doorbell (16)
// $WAIT_EVERY  every so many dispatches (500), one has the program's own signal, and is waited for
// $GATED       if 1, each queue starts with a kernel that runs until a later one has finished
// $UNTRACED    if 1, it hides its tools from the runtime
// $EXTENDED    if 1, two dispatches in three are the extended packets of gfx1250
// $QUEUE_CALL  what makes the queues: classic (the default) or descriptors; or counted or hidden,
//              for all but the first $CLASSIC_QUEUES (0)
// $ENDING      after the last wait: shutdown (the default), exit, _exit, kill, or restart, which
//              runs everything a second time; or, without any wait, abandon, which exits, or
//              leave, which shuts the runtime down with its queues still there
#include <fcntl.h>
#include <hsa_ext_amd.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "newer.h"
#include "stand_in.h"

#define CHECK(call) require((call) == HSA_STATUS_SUCCESS, #call)
#define HEADER(type, waits) ((type) << HSA_PACKET_HEADER_TYPE | (waits) << HSA_PACKET_HEADER_BARRIER)

enum { MOST_QUEUES = 16 };

static hsa_agent_t gpu;
// `increment` loaded from the file, and `iterate` from memory.
static uint64_t kernels[2];
static const char *ending;
static bool extends;

struct worker {
  pthread_t thread;
  hsa_queue_t *queue;
  hsa_signal_t signal;
  uint32_t first_serial, count;
};

static hsa_status_t find_gpu(hsa_agent_t agent, void *unused) {
  hsa_device_type_t type;
  CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  if (type == HSA_DEVICE_TYPE_GPU)
    gpu = agent;
  return HSA_STATUS_SUCCESS;
}

static uint64_t load_kernel(hsa_code_object_reader_t reader, const char *name) {
  hsa_executable_t executable;
  hsa_executable_symbol_t symbol;
  uint64_t kernel;
  CHECK(hsa_executable_create_alt(HSA_PROFILE_BASE, 0, NULL, &executable));
  CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  CHECK(hsa_executable_freeze(executable, NULL));
  CHECK(hsa_executable_get_symbol_by_name(executable, name, &gpu, &symbol));
  CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel));
  return kernel;
}

static void load_kernels(const char *path) {
  int file = open(path, O_RDONLY);
  require(file >= 0, "the code object opens");
  size_t size = lseek(file, 0, SEEK_END);
  void *bytes = malloc(size);
  require(pread(file, bytes, size, 0) == size, "the code object is read");
  hsa_code_object_reader_t from_file, from_memory;
  CHECK(hsa_code_object_reader_create_from_file(file, &from_file));
  CHECK(hsa_code_object_reader_create_from_memory(bytes, size, &from_memory));
  kernels[0] = load_kernel(from_file, "increment.kd");
  kernels[1] = load_kernel(from_memory, "iterate.kd");
}

static hsa_kernel_dispatch_packet_t dispatch(uint32_t serial) {
  return (hsa_kernel_dispatch_packet_t){
      .header = HEADER(HSA_PACKET_TYPE_KERNEL_DISPATCH, 1),
      .setup = 3,
      .workgroup_size_x = WORKGROUP_WIDTH,
      .workgroup_size_y = 1,
      .workgroup_size_z = 1,
      .grid_size_x = (1 + serial % 97) * NANOSECONDS_PER_TICK,
      .grid_size_y = serial,
      .grid_size_z = 1,
      .kernel_object = kernels[serial % 2],
  };
}

// The same dispatch, with its grid in clusters.
static hsa_kernel_dispatch_packet_t extended(hsa_kernel_dispatch_packet_t packet) {
  uint32_t workgroups = packet.grid_size_x / WORKGROUP_WIDTH;
  uint8_t width = workgroups % 5 ? 1 : 5, height = packet.grid_size_y % 2 ? 1 : 2;
  struct extended_dispatch result = {
      .header = packet.header & ~0xff,
      .format = EXTENDED_DISPATCH_FORMAT,
      .setup = packet.setup,
      .workgroup = {WORKGROUP_WIDTH, 1, 1},
      .clusters_x = workgroups / width,
      .clusters_y = packet.grid_size_y / height,
      .clusters_z = 1,
      .cluster_size = {width, height, packet.grid_size_z},
      .hints = 0x85,
      .kernel_object = packet.kernel_object,
      .arguments = packet.kernarg_address,
      .completion = packet.completion_signal,
  };
  memcpy(&packet, &result, sizeof packet);
  return packet;
}

static void submit(hsa_queue_t *queue, hsa_kernel_dispatch_packet_t packet, bool ring_doorbell) {
  if (extends && packet.grid_size_y % 3)
    packet = extended(packet);
  uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
  while (index - hsa_queue_load_read_index_scacquire(queue) >= queue->size)
    sched_yield();
  hsa_kernel_dispatch_packet_t *slot = (hsa_kernel_dispatch_packet_t *)queue->base_address + index % queue->size;
  memcpy((char *)slot + sizeof packet.header, (char *)&packet + sizeof packet.header,
         sizeof packet - sizeof packet.header);
  __atomic_store_n(&slot->header, packet.header, __ATOMIC_RELEASE);
  if (ring_doorbell)
    hsa_signal_store_screlease(queue->doorbell_signal, index);
}

static void submit_and_wait(struct worker *worker, hsa_kernel_dispatch_packet_t packet) {
  hsa_signal_store_relaxed(worker->signal, 1);
  packet.completion_signal = worker->signal;
  submit(worker->queue, packet, true);
  const uint64_t a_minute = 60000000000;
  hsa_signal_value_t value =
      hsa_signal_wait_scacquire(worker->signal, HSA_SIGNAL_CONDITION_LT, 1, a_minute, HSA_WAIT_STATE_BLOCKED);
  require(value == 0, "the program's own signal is lowered, once");
}

// If the second's signal had to wait for the first, this would never return.
static void run_gated_pair(struct worker *worker, uint32_t serial) {
  static __thread int gate;
  hsa_kernel_dispatch_packet_t first = dispatch(serial), second = dispatch(serial + 1);
  first.grid_size_z = GATED;
  first.kernarg_address = &gate;
  second.header = HEADER(HSA_PACKET_TYPE_KERNEL_DISPATCH, 0);
  submit(worker->queue, first, false);
  submit_and_wait(worker, second);
  __atomic_store_n(&gate, 1, __ATOMIC_RELEASE);
}

static void *work(void *argument) {
  struct worker *worker = argument;
  long burst = setting("BURST", 16), wait_every = setting("WAIT_EVERY", 500);
  bool waits = strcmp(ending, "abandon") != 0 && strcmp(ending, "leave") != 0;
  uint32_t done = 0;
  if (setting("GATED", 0)) {
    run_gated_pair(worker, worker->first_serial);
    done = 2;
  }
  while (done < worker->count) {
    hsa_kernel_dispatch_packet_t packet = dispatch(worker->first_serial + done++);
    if (waits && done % wait_every == 0) {
      submit_and_wait(worker, packet);
      hsa_amd_profiling_dispatch_time_t time;
      CHECK(hsa_amd_profiling_get_dispatch_time(gpu, worker->signal, &time));
      require(time.end - time.start == packet.grid_size_x, "the program's own signal has the times");
    } else {
      submit(worker->queue, packet, done % burst == 0 || done == worker->count);
    }
  }
  if (waits)
    submit_and_wait(worker, (hsa_kernel_dispatch_packet_t){.header = HEADER(HSA_PACKET_TYPE_BARRIER_AND, 1)});
  return NULL;
}

// One call makes all the queues. It also asks for a copy queue, and for one that is refused.
static void create_from_descriptors(struct worker *workers, long queues, uint32_t size) {
  static const uint32_t cu_mask[] = {CU_MASK};
  struct queue_descriptor descriptors[MOST_QUEUES + 2];
  for (int i = 0; i < queues + 2; i++)
    descriptors[i] = (struct queue_descriptor){
        .version = 1,
        .flags = RING_IN_DEVICE_MEMORY,
        .ring_bytes = 64 * size,
        .priority = HSA_AMD_QUEUE_PRIORITY_HIGH,
        .compute = {cu_mask, HSA_QUEUE_TYPE_MULTI, UINT32_MAX, 32},
    };
  descriptors[0].traffic_class = 1;
  descriptors[1].engine = COPY_ENGINE;
  require(hsa_amd_queue_create(gpu, descriptors, queues + 2) == HSA_STATUS_ERROR_INVALID_ARGUMENT &&
              !descriptors[0].queue, "a bad descriptor is refused");
  CHECK(hsa_queue_destroy(descriptors[1].queue));
  for (int i = 0; i < queues; i++) {
    workers[i].queue = descriptors[i + 2].queue;
    require(workers[i].queue->size == size, "a queue has the size that was asked for");
  }
}

static void create_queues(struct worker *workers, long queues) {
  const char *call = getenv("QUEUE_CALL") ?: "classic";
  uint32_t size = setting("QUEUE_SIZE", 256);
  if (strcmp(call, "descriptors") == 0)
    return create_from_descriptors(workers, queues, size);
  for (int i = 0; i < queues; i++) {
    hsa_queue_t **queue = &workers[i].queue;
    if (strcmp(call, "classic") == 0 || i < setting("CLASSIC_QUEUES", 0))
      CHECK(hsa_queue_create(gpu, size, HSA_QUEUE_TYPE_MULTI, NULL, NULL, UINT32_MAX, UINT32_MAX, queue));
    else if (strcmp(call, "counted") == 0)
      CHECK(hsa_amd_counted_queue_acquire(gpu, HSA_QUEUE_TYPE_MULTI, 1, NULL, NULL, 0, queue));
    else
      *queue = create_hidden_queue(gpu);
  }
}

// Returns the next serial number.
static uint32_t run(const char *code_object, uint32_t serial) {
  long queues = setting("QUEUES", 4), dispatches = setting("DISPATCHES", 1000);
  struct worker workers[MOST_QUEUES];
  require(queues <= MOST_QUEUES, "there are not too many queues");
  CHECK(hsa_init());
  CHECK(hsa_iterate_agents(find_gpu, NULL));
  load_kernels(code_object);
  create_queues(workers, queues);
  for (struct worker *worker = workers; worker < workers + queues; worker++) {
    worker->first_serial = serial;
    worker->count = dispatches / queues;
    serial += worker->count;
    CHECK(hsa_amd_profiling_set_profiler_enabled(worker->queue, 1));
    CHECK(hsa_signal_create(1, 0, NULL, &worker->signal));
  }

  // A forked child that exits runs the tracer's exit handler too.
  if (fork() == 0)
    exit(0);
  wait(NULL);

  uint64_t start = now();
  for (int i = 0; i < queues; i++)
    pthread_create(&workers[i].thread, NULL, work, &workers[i]);
  for (int i = 0; i < queues; i++)
    pthread_join(workers[i].thread, NULL);
  dprintf(STDOUT_FILENO, "%.0f ns for each dispatch\n", (double)(now() - start) / dispatches);

  if (strcmp(ending, "exit") == 0 || strcmp(ending, "abandon") == 0)
    exit(0);
  if (strcmp(ending, "_exit") == 0)
    _exit(0);
  if (strcmp(ending, "kill") == 0)
    raise(SIGKILL);
  for (int i = 0; i < queues && strcmp(ending, "leave") != 0; i++) {
    CHECK(hsa_queue_destroy(workers[i].queue));
    CHECK(hsa_signal_destroy(workers[i].signal));
  }
  CHECK(hsa_shut_down());
  return serial;
}

int main(int count, char **arguments) {
  require(count == 2, "the code object is named");
  ending = getenv("ENDING") ?: "shutdown";
  if (setting("UNTRACED", 0))
    unsetenv("HSA_TOOLS_LIB");
  extends = setting("EXTENDED", 0);
  uint32_t serial = run(arguments[1], 1);
  if (strcmp(ending, "restart") == 0)
    run(arguments[1], serial);
}
