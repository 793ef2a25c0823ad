/* Which GPUs and CPUs of this machine are near each other, as hwloc sees it. */
#pragma once

#include <stdint.h>

#include "common/error.h"
#include "worker/machine/gpus.h"

/* GPUs with the same number share that part of the machine. 0 if it is unknown. */
struct gpu_location {
    uint32_t socket, numa_node, pci_switch;
};

/* As in torchrun's --numa-binding. */
enum binding {
    BINDING_NODE,         /* The GPU's NUMA node. */
    BINDING_SOCKET,       /* Its socket. */
    BINDING_EXCLUSIVE,    /* An even share of the node's cores, among the GPUs there. */
    BINDING_CORE_COMPLEX, /* Cores of the node that share a last cache, the GPUs taking turns. */
};

struct cpu_request {
    enum binding binding;
    char *const *gpus; /* The rank's ids, NULL-terminated. */
    int cpus;          /* The fewest that will do. */
    unsigned turn;     /* Ranks without a GPU take turns on the NUMA nodes, by this number. */
};

struct locality;

/* Borrows `gpus`. The machine is looked at only if there are several, or once CPUs are asked for.
 */
struct locality *locality_new(const struct gpus *gpus);
void locality_free(struct locality *locality);

struct gpu_location locality_of_gpu(const struct locality *locality, size_t index);
/* A list such as "0-15,32-47", of CPUs that this process may use. The caller frees it. */
char *locality_choose_cpus(struct locality *locality, const struct cpu_request *request,
                           struct muster_error *err);
