// An HSA tool that loads before the tracer, and alters the runtime's table of AMD's extensions.
//
// $MEDDLER_VERSION  if set, the major version that the table claims
// $MEDDLER_DELAY    otherwise, nanoseconds to add to the dispatch times that the runtime reports
#include <hsa_ext_amd.h>

#include "stand_in.h"

// hsa_api_trace.h is C++, so these repeat the little that is needed of it.
struct amd_table {
  uint32_t major, size, step, reserved;
  void *earlier[4];
  __typeof__(&hsa_amd_profiling_get_dispatch_time) get_dispatch_time;
};
struct root_table {
  uint32_t major, size, step, reserved;
  void *core;
  struct amd_table *amd;
};

static struct amd_table original;

static hsa_status_t get_delayed_time(hsa_agent_t agent, hsa_signal_t signal,
                                     hsa_amd_profiling_dispatch_time_t *time) {
  hsa_status_t status = original.get_dispatch_time(agent, signal, time);
  time->start += setting("MEDDLER_DELAY", 0);
  time->end += setting("MEDDLER_DELAY", 0);
  return status;
}

bool OnLoad(struct root_table *table) {
  original = *table->amd;
  table->amd->major = setting("MEDDLER_VERSION", original.major);
  table->amd->get_dispatch_time = get_delayed_time;
  return true;
}
