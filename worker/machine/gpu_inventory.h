/* Every device that NVML shows, and which of them an entry of a GPU list means. */
#pragma once

#include <glib.h>

#include "worker/machine/gpus.h"
#include "worker/machine/nvml.h"

/* What one rank can be given: a whole GPU, or one MIG instance. */
struct gpu_device {
    struct nvml_device *handle;
    struct nvml_device *board; /* The physical GPU; `handle` again, except for an instance. */
    int board_index;
    char board_uuid[NVML_TEXT_SIZE];
    char uuid[NVML_TEXT_SIZE];
    char old_mig_id[2 * NVML_TEXT_SIZE]; /* MIG-GPU-<uuid>/<gi>/<ci>, or "". */
    char model[NVML_TEXT_SIZE];
    struct nvml_memory memory;
    struct pci_address pci;
    const char *fault; /* Static text, or NULL. */
};

/* Returns an array of struct gpu_device in NVML's order. Adds a string to `problems` for each GPU
 * that had to be left out. */
GArray *gpu_inventory_read(const struct nvml *nvml, GPtrArray *problems);

/* Adds to `matches` the devices that `entry` names: none if it is missing, several if it names a
 * GPU that is split into instances. Fails if it is a prefix of more than one UUID. */
int gpu_inventory_find(const GArray *inventory, const char *entry, GPtrArray *matches,
                       struct muster_error *err);
