// What the parts of the stand-in, and the workload, agree on.
#pragma once
#include <amd_hsa_signal.h>
#include <hsa.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// No kernel runs, so a dispatch's grid tells the stand-in what to do:
//   x  its duration in nanoseconds, a multiple of NANOSECONDS_PER_TICK
//   y  its serial number, which must rise within a queue
//   z  GATED to keep it running until the int at its kernarg address is set, or else 1
// The workgroup's width tells these from the runtime's own dispatches, which finish at once.
enum { NANOSECONDS_PER_TICK = 10, GATED = 2, WORKGROUP_WIDTH = 10 };

// The compute units that a queue from a descriptor asks for, along with a high priority.
enum { CU_MASK = 0xa };

// The file $STAND_IN_LOG is an array of these, indexed by serial number.
struct logged_dispatch {
  uint64_t start, end;
};

static inline uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static inline long setting(const char *name, long fallback) {
  const char *value = getenv(name);
  return value ? atol(value) : fallback;
}

static inline void require(bool condition, const char *what) {
  if (!condition) {
    fprintf(stderr, "FAILED: %s\n", what);
    _Exit(99);
  }
}

// processor.c
uint32_t start_processor(void *ring, uint64_t bytes, uint64_t *write_index, uint64_t *read_index);
void stop_processor(uint32_t id);
void set_priority(uint32_t id, uint32_t priority);
void set_cu_mask(uint32_t id, uint32_t first_word);

// driver.c
void raise_event(uint32_t id);

// device_signals.c, if it is linked in. Returns false for a signal that is not a device signal.
__attribute__((weak)) bool lower_device_signal(amd_signal_t *signal);
