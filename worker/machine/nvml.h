/* The part of NVIDIA's management library that we use. It is loaded at run time, so that one
 * binary serves hosts with and without a driver. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

enum nvml_status {
    NVML_OK = 0,
    NVML_NO_PERMISSION = 4,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_TIMEOUT = 10,
    NVML_GPU_LOST = 15,
    NVML_RESET_REQUIRED = 16,
    NVML_VERSION_MISMATCH = 18,
};

#define NVML_EVENT_DOUBLE_BIT_ECC 0x2ULL
#define NVML_EVENT_XID 0x8ULL
#define NVML_TEXT_SIZE 96

struct nvml_device;
struct nvml_event_set;

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_utilization {
    unsigned gpu, memory;
};

struct nvml_pci {
    char short_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

struct nvml_event {
    struct nvml_device *device;
    unsigned long long type, xid;
    unsigned gpu_instance, compute_instance;
};

struct nvml_field {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    union {
        unsigned narrow;
        unsigned long long wide;
    } value;
};

/* Each call returns an nvml_status. */
struct nvml {
    int (*init)(void);
    int (*shutdown)(void);
    const char *(*describe)(int status);
    int (*count)(unsigned *ret);
    int (*device)(unsigned index, struct nvml_device **ret);
    int (*uuid)(struct nvml_device *device, char *ret, unsigned size);
    int (*name)(struct nvml_device *device, char *ret, unsigned size);
    int (*memory)(struct nvml_device *device, struct nvml_memory *ret);
    int (*pci)(struct nvml_device *device, struct nvml_pci *ret);
    int (*mig_mode)(struct nvml_device *device, unsigned *ret_current, unsigned *ret_pending);
    int (*mig_capacity)(struct nvml_device *device, unsigned *ret);
    int (*mig_device)(struct nvml_device *device, unsigned index, struct nvml_device **ret);
    int (*gpu_instance_id)(struct nvml_device *instance, unsigned *ret);
    int (*compute_instance_id)(struct nvml_device *instance, unsigned *ret);
    int (*supported_events)(struct nvml_device *device, unsigned long long *ret_mask);
    int (*subscribe)(struct nvml_device *device, unsigned long long mask,
                     struct nvml_event_set *set);
    int (*event_set_new)(struct nvml_event_set **ret);
    int (*event_set_wait)(struct nvml_event_set *set, struct nvml_event *ret, unsigned timeout_ms);
    int (*event_set_free)(struct nvml_event_set *set);
    int (*fields)(struct nvml_device *device, int count, struct nvml_field *fields); /* Or NULL. */
    int (*utilization)(struct nvml_device *device, struct nvml_utilization *ret);    /* Or NULL. */
};

/* Returns -ENOENT if the library is not installed, and another error if it does not work. */
int nvml_open(struct nvml **ret, struct muster_error *err);
struct nvml *nvml_ref(struct nvml *nvml);
/* The last reference shuts the library down. Accepts NULL. */
void nvml_unref(struct nvml *nvml);

/* What is wrong with a GPU for which a call returned `status`; NULL if the GPU is not to blame. */
const char *nvml_status_fault(int status);

struct nvml_recovery {
    const char *fault; /* Static text, or NULL if the GPU needs nothing. */
    bool can_wait;     /* Work that is running may go on. */
};

/* What the driver says must be done to a physical GPU. Unlike an XID, this lasts until it is done.
 * An older driver says nothing. */
struct nvml_recovery nvml_recovery_needed(const struct nvml *nvml, struct nvml_device *board);
