// Plays hsa_amd_signal_batch_create, which no released runtime has, and checks how its signals are
// used. They are ordinary signals of the real runtime, marked in their reserved words.
//
// $STAND_IN_WRONG_EVERY   every so many uses, a signal is lowered by 2, or not at all
// $STAND_IN_NO_POOL       if 1, no memory pool can hold signals
// $STAND_IN_FAIL_BATCHES  if 1, every batch fails
#include <dlfcn.h>
#include <hsa_ext_amd.h>
#include <string.h>

#include "stand_in.h"

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

enum { POOL_INFO_LOCATION = 17, POOL_INFO_SIGNAL_CAPABLE = 19, LOCATION_GPU = 1 };
// The marks in `reserved1`. `reserved3` holds the value that the device last left.
enum { HEALTHY = 0x600d, SPOILED = 0xbad };

typedef struct {
  uint64_t handle;
} hsa_amd_signal_batch_t;

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool,
                                          hsa_amd_memory_pool_info_t attribute, void *value) {
  switch ((int)attribute) {
  case POOL_INFO_SIGNAL_CAPABLE:
    *(bool *)value = !setting("STAND_IN_NO_POOL", 0);
    return HSA_STATUS_SUCCESS;
  case POOL_INFO_LOCATION:
    *(uint32_t *)value = LOCATION_GPU;
    return HSA_STATUS_SUCCESS;
  default:
    return NEXT(hsa_amd_memory_pool_get_info)(pool, attribute, value);
  }
}

hsa_status_t hsa_amd_signal_batch_create(uint32_t count, const hsa_signal_value_t *initial_values,
                                         uint32_t consumer_count, const hsa_agent_t *consumers,
                                         uint64_t attributes, hsa_amd_memory_pool_t pool,
                                         hsa_amd_signal_batch_t *batch, hsa_signal_t *signals) {
  require(count == 256, "signals are made 256 at a time");
  require(consumer_count == 1 && attributes == HSA_AMD_SIGNAL_AMD_GPU_ONLY && pool.handle,
          "signals are for one GPU, from a pool");
  if (setting("STAND_IN_FAIL_BATCHES", 0))
    return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  for (uint32_t i = 0; i < count; i++) {
    require(initial_values[i] == INT64_MAX, "signals start at INT64_MAX");
    hsa_status_t status = NEXT(hsa_amd_signal_create)(initial_values[i], 1, consumers, attributes, &signals[i]);
    require(status == HSA_STATUS_SUCCESS, "the runtime makes a signal");
    amd_signal_t *signal = (amd_signal_t *)signals[i].handle;
    signal->reserved1 = HEALTHY;
    memcpy(signal->reserved3, &initial_values[i], sizeof(int64_t));
  }
  batch->handle = signals[0].handle;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_signal_batch_destroy(hsa_amd_signal_batch_t batch) {
  require(batch.handle, "the batch is one that was made");
  return HSA_STATUS_SUCCESS;
}

bool lower_device_signal(amd_signal_t *signal) {
  static uint64_t uses;
  require(signal->reserved1 != SPOILED, "a signal with a wrong value is not used again");
  if (signal->reserved1 != HEALTHY)
    return false;
  int64_t value;
  memcpy(&value, signal->reserved3, sizeof value);
  require(signal->value == value, "the host never writes a device signal");

  uint64_t use = __atomic_add_fetch(&uses, 1, __ATOMIC_RELAXED);
  long wrong_every = setting("STAND_IN_WRONG_EVERY", 0);
  if (wrong_every && use % wrong_every == 0) {
    signal->reserved1 = SPOILED;
    value -= use / wrong_every % 2 * 2;
  } else {
    value -= 1;
  }
  memcpy(signal->reserved3, &value, sizeof value);
  __atomic_store_n(&signal->value, value, __ATOMIC_RELEASE);
  return true;
}
