/* The GPUs that this agent may hand out, and their hardware faults. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

struct pci_address {
    bool is_known;
    unsigned domain, bus, device;
};

struct gpu {
    char *id;    /* An entry for a rank's CUDA_VISIBLE_DEVICES: the UUID, where NVML gives one. */
    char *model; /* "" if unknown. */
    uint64_t memory_total, memory_free; /* Bytes; 0 if unknown. */
    char *fault;                        /* Why it must not be used, or NULL. */
    struct pci_address pci;             /* For a MIG instance, its GPU's. */
};

struct gpus;

/* `given` is the text of --gpus, taken on trust, or NULL. Without it, the GPUs are those that NVML
 * finds, narrowed and ordered by `visible`, the agent's CUDA_VISIBLE_DEVICES or NULL. Without NVML,
 * `visible` is taken on trust. A machine without GPUs is no error; a malformed list is. */
struct gpus *gpus_probe(const char *given, const char *visible, struct muster_error *err);
void gpus_free(struct gpus *gpus);

size_t gpus_count(const struct gpus *gpus);
const struct gpu *gpus_at(const struct gpus *gpus, size_t index);
/* What an operator should fix (a driver mismatch, a listed GPU that is missing), or NULL. */
const char *gpus_problem(const struct gpus *gpus);

/* Where they are in the machine (locality.h). It lasts as long as they do. */
struct locality *gpus_locality(struct gpus *gpus);

/* Calls on_change, from the loop, when a GPU gets a fault or its free memory has moved much. */
void gpus_watch(struct gpus *gpus, struct event_base *base, void (*on_change)(void *context),
                void *context);
/* The mean use of those with these ids, or -1 if it is unknown. */
int gpus_busy_percent(const struct gpus *gpus, char *const *ids);
/* The operator says that the GPUs are sound. */
void gpus_clear_faults(struct gpus *gpus);
