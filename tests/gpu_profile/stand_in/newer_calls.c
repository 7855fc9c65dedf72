// Makes ROCr 6 or 7 look like a runtime with hsa_amd_queue_create. It is preloaded, and is also an HSA
// tool that loads before the tracer and lengthens the table of AMD's extensions. As in the real
// runtime, the calls go through that table, and their queues bypass the entry of hsa_queue_create.
#include <string.h>

#include "newer.h"
#include "stand_in.h"

// Each entry's place in hsa_api_trace.h, counted from 0.
enum { CORE_QUEUE_CREATE = 7, COUNTED_QUEUE_ACQUIRE = 76, QUEUE_CREATE = 86, ENTRIES };

struct table {
  uint32_t major, size, step, reserved;
  void *entries[ENTRIES];
};
struct root_table {
  uint32_t major, size, step, reserved;
  struct table *core, *amd;
};

static struct table longer;
static __typeof__(&hsa_queue_create) create_plain_queue;

static hsa_status_t create_one(hsa_agent_t agent, struct queue_descriptor *wanted) {
  wanted->queue = NULL;
  if (wanted->version != 1 || wanted->traffic_class != 0)
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  // A copy queue is played by a compute queue that nothing uses.
  hsa_status_t status = create_plain_queue(agent, wanted->ring_bytes / 64, wanted->compute.type, wanted->callback,
                                           wanted->callback_data, wanted->compute.private_size, UINT32_MAX,
                                           &wanted->queue);
  status = status ?: hsa_amd_queue_set_priority(wanted->queue, wanted->priority);
  if (wanted->compute.cu_mask_bits)
    status = status ?: hsa_amd_queue_cu_set_mask(wanted->queue, wanted->compute.cu_mask_bits, wanted->compute.cu_mask);
  return status;
}

static hsa_status_t create_all(hsa_agent_t agent, struct queue_descriptor *descriptors, uint32_t count) {
  hsa_status_t first_error = HSA_STATUS_SUCCESS;
  for (uint32_t i = 0; i < count; i++) {
    hsa_status_t status = create_one(agent, &descriptors[i]);
    first_error = first_error ?: status;
  }
  return first_error;
}

hsa_queue_t *create_hidden_queue(hsa_agent_t agent) {
  hsa_queue_t *queue = NULL;
  create_plain_queue(agent, 256, HSA_QUEUE_TYPE_MULTI, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue);
  return queue;
}

static hsa_status_t acquire(hsa_agent_t agent, uint32_t type, uint32_t priority, void *callback, void *data,
                            uint64_t flags, hsa_queue_t **queue) {
  *queue = create_hidden_queue(agent);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_queue_create(hsa_agent_t agent, struct queue_descriptor *descriptors, uint32_t count) {
  return ((__typeof__(&create_all))longer.entries[QUEUE_CREATE])(agent, descriptors, count);
}

hsa_status_t hsa_amd_counted_queue_acquire(hsa_agent_t agent, uint32_t type, uint32_t priority, void *callback,
                                           void *data, uint64_t flags, hsa_queue_t **queue) {
  __typeof__(&acquire) entry = longer.entries[COUNTED_QUEUE_ACQUIRE];
  return entry(agent, type, priority, callback, data, flags, queue);
}

bool OnLoad(struct root_table *root) {
  require(root->amd->major == 2 && root->amd->size < sizeof longer, "the runtime is ROCr 6 or 7");
  memcpy(&longer, root->amd, root->amd->size);
  longer.size = sizeof longer;
  longer.step = 0x10;
  longer.entries[COUNTED_QUEUE_ACQUIRE] = acquire;
  longer.entries[QUEUE_CREATE] = create_all;
  create_plain_queue = root->core->entries[CORE_QUEUE_CREATE];
  root->amd = &longer;
  return true;
}
