/* Listens to the driver on a thread, because any call into a sick driver may never return. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

#include "worker/machine/gpu_inventory.h"

struct gpu_reading {
    uint64_t memory_free;
    char fault[128]; /* The first one since the last report, or "". */
};

struct gpu_monitor;

/* Called on the loop, with one reading for each device. */
typedef void gpu_report_fn(const struct gpu_reading *readings, void *context);

/* Copies `devices`, an array of struct gpu_device. Those without a handle are not watched. */
struct gpu_monitor *gpu_monitor_start(struct event_base *base, struct nvml *nvml, GArray *devices,
                                      gpu_report_fn *on_report, void *context,
                                      struct muster_error *err);
/* As last sampled, or -1: a MIG instance has no such figure. */
int gpu_monitor_busy_percent(const struct gpu_monitor *monitor, unsigned index);
/* Returns at once; the thread ends when the driver lets it. Accepts NULL. */
void gpu_monitor_stop(struct gpu_monitor *monitor);
