#include "coordinator/api/states.h"

#include <stddef.h>

const char *const host_states[] = {"ready",    "draining", "drained", "unhealthy",
                                   "unlisted", "absent",   "lost",    NULL};
const char *const job_states[] = {"queued", "waiting",   "running", "succeeded",
                                  "failed", "cancelled", NULL};
