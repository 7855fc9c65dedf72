// Plays the kernel driver (KFD) and libdrm for the HSA runtime, from inside its own process.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stand_in.h"

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define NUMBER(request) _IOC_NR(request)

enum { GPU_ID = 4242, MOST_EVENTS = 1 << 16 };

// Files

// /dev/kfd and the render node are both one empty file in memory.
static int device;
static struct stat device_status;

__attribute__((constructor)) static void create_device(void) {
  device = memfd_create("device", MFD_CLOEXEC);
  fstat(device, &device_status);
}

static bool is_device(int file) {
  struct stat status;
  return fstat(file, &status) == 0 && status.st_dev == device_status.st_dev &&
         status.st_ino == device_status.st_ino;
}

static const char *redirect(const char *path, char buffer[PATH_MAX]) {
  static const char topology[] = "/sys/devices/virtual/kfd/kfd/topology";
  if (strncmp(path, topology, strlen(topology)) != 0)
    return path;
  snprintf(buffer, PATH_MAX, "%s%s", getenv("STAND_IN_TOPOLOGY"), path + strlen(topology));
  return buffer;
}

FILE *fopen(const char *path, const char *mode) {
  char buffer[PATH_MAX];
  return NEXT(fopen)(redirect(path, buffer), mode);
}

DIR *opendir(const char *path) {
  char buffer[PATH_MAX];
  return NEXT(opendir)(redirect(path, buffer));
}

int open(const char *path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  int mode = va_arg(arguments, int);
  va_end(arguments);
  if (strcmp(path, "/dev/kfd") == 0 || strstr(path, "/dev/dri/renderD") == path)
    return dup(device);
  char buffer[PATH_MAX];
  return syscall(SYS_openat, AT_FDCWD, redirect(path, buffer), flags, mode);
}

// Memory: all of the device's is ordinary memory.

void *mmap(void *address, size_t length, int protection, int flags, int file, off_t offset) {
  if (is_device(file)) {
    flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    file = -1;
    offset = 0;
  }
  return (void *)syscall(SYS_mmap, address, length, protection, flags, file, offset);
}

long mbind() { return 0; }

// libdrm, which newer runtimes ask for the GPU's clock rate.

int drmOpenRender(int minor) { return -1; }
int amdgpu_device_deinitialize(void *handle) { return 0; }
int amdgpu_device_get_fd(void *handle) { return device; }

int amdgpu_device_initialize(int file, uint32_t *major, uint32_t *minor, void **handle) {
  *major = 3;
  *minor = 57;
  *handle = &device;
  return 0;
}

int amdgpu_query_gpu_info(void *handle, uint32_t *words) {
  enum { COUNTER_KILOHERTZ = 19 };
  words[COUNTER_KILOHERTZ] = 1000000 / NANOSECONDS_PER_TICK;
  return 0;
}

// Events, by which a signal wakes a sleeping thread.

static pthread_mutex_t event_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t event_raised = PTHREAD_COND_INITIALIZER;
static bool is_raised[MOST_EVENTS];

void raise_event(uint32_t id) {
  pthread_mutex_lock(&event_lock);
  is_raised[id] = true;
  pthread_mutex_unlock(&event_lock);
  pthread_cond_broadcast(&event_raised);
}

static void create_event(struct kfd_ioctl_create_event_args *event) {
  static uint32_t last_id;
  uint32_t id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
  require(id < MOST_EVENTS, "there are events left");
  event->event_id = event->event_trigger_data = id;
  event->event_slot_index = id % KFD_SIGNAL_EVENT_LIMIT;
  event->event_page_offset = 2ull << 62;
}

// Returns after a millisecond at most, as if woken for nothing, which the runtime allows. A real
// driver wakes every waiter of an event; here the first takes it, and the others must poll.
static void wait_for_events(struct kfd_ioctl_wait_events_args *wait) {
  const struct kfd_event_data *events = (void *)wait->events_ptr;
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_nsec += 1000000;
  deadline.tv_sec += deadline.tv_nsec / 1000000000;
  deadline.tv_nsec %= 1000000000;
  pthread_mutex_lock(&event_lock);
  bool is_woken = false;
  do {
    for (uint32_t i = 0; i < wait->num_events; i++) {
      is_woken |= is_raised[events[i].event_id];
      is_raised[events[i].event_id] = false;
    }
  } while (!is_woken && pthread_cond_timedwait(&event_raised, &event_lock, &deadline) == 0);
  pthread_mutex_unlock(&event_lock);
  wait->wait_result = KFD_IOC_WAIT_RESULT_COMPLETE;
}

// The driver's other calls

// The two clocks keep an exact ratio, so that the runtime converts times without error.
static void read_clocks(struct kfd_ioctl_get_clock_counters_args *clocks) {
  clocks->gpu_clock_counter = now() / NANOSECONDS_PER_TICK;
  clocks->system_clock_counter = clocks->gpu_clock_counter * NANOSECONDS_PER_TICK;
  clocks->cpu_clock_counter = clocks->system_clock_counter;
  clocks->system_clock_freq = 1000000000;
}

static void describe_address_space(struct kfd_ioctl_get_process_apertures_new_args *request) {
  struct kfd_process_device_apertures *apertures = (void *)request->kfd_process_device_apertures_ptr;
  request->num_of_nodes = 1;
  if (apertures)
    *apertures = (struct kfd_process_device_apertures){
        .lds_base = 1ull << 48,
        .lds_limit = (1ull << 48) + UINT32_MAX,
        .scratch_base = 2ull << 48,
        .scratch_limit = (2ull << 48) + UINT32_MAX,
        .gpuvm_base = 1 << 16,
        .gpuvm_limit = (1ull << 47) - 1,
        .gpu_id = GPU_ID,
    };
}

static void create_queue(struct kfd_ioctl_create_queue_args *queue) {
  queue->queue_id = start_processor((void *)queue->ring_base_address, queue->ring_size,
                                    (void *)queue->write_pointer_address,
                                    (void *)queue->read_pointer_address);
  queue->doorbell_offset = 3ull << 62 | queue->queue_id * sizeof(uint64_t);
}

static void allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *allocation) {
  static uint64_t last_handle;
  allocation->handle = __atomic_add_fetch(&last_handle, 1, __ATOMIC_RELAXED);
  allocation->mmap_offset = 4096;
}

int ioctl(int file, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void *argument = va_arg(arguments, void *);
  va_end(arguments);
  if (!is_device(file))
    return syscall(SYS_ioctl, file, request, argument);

  switch (NUMBER(request)) {
  case NUMBER(AMDKFD_IOC_GET_VERSION):
    *(struct kfd_ioctl_get_version_args *)argument = (struct kfd_ioctl_get_version_args){1, 11};
    return 0;
  case NUMBER(AMDKFD_IOC_CREATE_QUEUE):
    create_queue(argument);
    return 0;
  case NUMBER(AMDKFD_IOC_DESTROY_QUEUE):
    stop_processor(((struct kfd_ioctl_destroy_queue_args *)argument)->queue_id);
    return 0;
  case NUMBER(AMDKFD_IOC_UPDATE_QUEUE): {
    const struct kfd_ioctl_update_queue_args *update = argument;
    set_priority(update->queue_id, update->queue_priority);
    return 0;
  }
  case NUMBER(AMDKFD_IOC_SET_CU_MASK): {
    const struct kfd_ioctl_set_cu_mask_args *mask = argument;
    set_cu_mask(mask->queue_id, *(uint32_t *)mask->cu_mask_ptr);
    return 0;
  }
  case NUMBER(AMDKFD_IOC_GET_CLOCK_COUNTERS):
    read_clocks(argument);
    return 0;
  case NUMBER(AMDKFD_IOC_CREATE_EVENT):
    create_event(argument);
    return 0;
  case NUMBER(AMDKFD_IOC_SET_EVENT):
    raise_event(((struct kfd_ioctl_set_event_args *)argument)->event_id);
    return 0;
  case NUMBER(AMDKFD_IOC_WAIT_EVENTS):
    wait_for_events(argument);
    return 0;
  case NUMBER(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
    describe_address_space(argument);
    return 0;
  case NUMBER(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU):
    allocate(argument);
    return 0;
  case NUMBER(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
  case NUMBER(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU): {
    struct kfd_ioctl_map_memory_to_gpu_args *mapping = argument;
    mapping->n_success = mapping->n_devices;
    return 0;
  }
  case NUMBER(AMDKFD_IOC_SVM):
    errno = EINVAL;
    return -1;
  case NUMBER(AMDKFD_IOC_SET_XNACK_MODE):
    ((struct kfd_ioctl_set_xnack_mode_args *)argument)->xnack_enabled = 0;
    return 0;
  default:
    return 0;
  }
}
