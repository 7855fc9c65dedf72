// What newer runtimes declare in hsa_ext_amd.h, and those that can be installed don't.
#pragma once
#include <hsa_ext_amd.h>

enum { EXTENDED_DISPATCH_FORMAT = 3, COMPUTE_ENGINE = 0, COPY_ENGINE = 1, RING_IN_DEVICE_MEMORY = 1 };

// hsa_amd_ext_kernel_dispatch_packet_t
struct extended_dispatch {
  uint16_t header;
  uint8_t format, setup;
  uint16_t workgroup[3], reserved;
  uint32_t clusters_x;
  uint16_t clusters_y, clusters_z;
  uint8_t cluster_size[3], hints;
  uint32_t private_size, group_size;
  uint64_t kernel_object;
  void *arguments;
  hsa_signal_t dependency, completion;
};

// hsa_amd_queue_create_desc_t
struct queue_descriptor {
  uint16_t version, flags;
  uint8_t engine, reserved_header[3];
  uint32_t ring_bytes;
  hsa_amd_queue_priority_t priority;
  void (*callback)(hsa_status_t, hsa_queue_t *, void *);
  void *callback_data;
  hsa_queue_t *queue;
  struct {
    const uint32_t *cu_mask;
    uint32_t type, private_size, cu_mask_bits, reserved[3];
  } compute;
  uint32_t traffic_class;
  uint8_t reserved[20];
};

// newer_calls.c, if it is preloaded.
__attribute__((weak)) hsa_status_t hsa_amd_queue_create(hsa_agent_t agent, struct queue_descriptor *descriptors,
                                                        uint32_t count);
__attribute__((weak)) hsa_status_t hsa_amd_counted_queue_acquire(hsa_agent_t agent, uint32_t type, uint32_t priority,
                                                                 void *callback, void *data, uint64_t flags,
                                                                 hsa_queue_t **queue);
// Stands for a call that is yet to come: it goes through no table.
__attribute__((weak)) hsa_queue_t *create_hidden_queue(hsa_agent_t agent);
