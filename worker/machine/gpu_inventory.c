#include "worker/machine/gpu_inventory.h"

#include <errno.h>

#include "worker/machine/gpu_list.h"

/* Only the UUID is essential. */
static int identify(const struct nvml *nvml, struct gpu_device *device) {
    int status = nvml->uuid(device->handle, device->uuid, sizeof device->uuid);
    if (status != NVML_OK)
        return status;
    if (nvml->name(device->handle, device->model, sizeof device->model) != NVML_OK)
        device->model[0] = '\0';
    status = nvml->memory(device->handle, &device->memory);
    if (status != NVML_OK)
        device->memory = (struct nvml_memory){0};
    device->fault = device->fault ?: nvml_status_fault(status);
    return NVML_OK;
}

static void add_instances(const struct nvml *nvml, const struct gpu_device *board,
                          GArray *inventory, GPtrArray *problems) {
    unsigned capacity, count_before = inventory->len;
    if (nvml->mig_capacity(board->handle, &capacity) != NVML_OK)
        capacity = 0;
    for (unsigned i = 0; i < capacity; i++) {
        struct gpu_device instance = *board;
        if (nvml->mig_device(board->handle, i, &instance.handle) != NVML_OK ||
            identify(nvml, &instance) != NVML_OK)
            continue;
        unsigned gpu_instance, compute_instance;
        if (nvml->gpu_instance_id(instance.handle, &gpu_instance) == NVML_OK &&
            nvml->compute_instance_id(instance.handle, &compute_instance) == NVML_OK)
            g_snprintf(instance.old_mig_id, sizeof instance.old_mig_id, "MIG-%s/%u/%u", board->uuid,
                       gpu_instance, compute_instance);
        g_array_append_val(inventory, instance);
    }
    if (inventory->len == count_before)
        g_ptr_array_add(problems, g_strdup_printf("GPU %d is in MIG mode but has no instances",
                                                  board->board_index));
}

static int add_board(const struct nvml *nvml, unsigned nvml_index, int board_index,
                     GArray *inventory, GPtrArray *problems) {
    struct gpu_device board = {.board_index = board_index};
    int status = nvml->device(nvml_index, &board.handle);
    if (status == NVML_OK)
        status = identify(nvml, &board);
    if (status != NVML_OK)
        return status;
    board.board = board.handle;
    board.fault = board.fault ?: nvml_recovery_needed(nvml, board.handle).fault;
    g_strlcpy(board.board_uuid, board.uuid, sizeof board.board_uuid);
    struct nvml_pci pci;
    if (nvml->pci(board.handle, &pci) == NVML_OK)
        board.pci = (struct pci_address){true, pci.domain, pci.bus, pci.device};
    unsigned is_split, will_be_split;
    if (nvml->mig_mode(board.handle, &is_split, &will_be_split) == NVML_OK && is_split)
        add_instances(nvml, &board, inventory, problems);
    else
        g_array_append_val(inventory, board);
    return NVML_OK;
}

GArray *gpu_inventory_read(const struct nvml *nvml, GPtrArray *problems) {
    GArray *inventory = g_array_new(FALSE, FALSE, sizeof(struct gpu_device));
    unsigned count;
    int status = nvml->count(&count);
    if (status != NVML_OK) {
        g_ptr_array_add(problems,
                        g_strdup_printf("cannot count the GPUs: %s", nvml->describe(status)));
        return inventory;
    }
    int board_index = 0;
    for (unsigned i = 0; i < count; i++) {
        status = add_board(nvml, i, board_index, inventory, problems);
        /* A device cgroup keeps this GPU for someone else, so CUDA gives it no index. */
        if (status == NVML_NO_PERMISSION)
            continue;
        if (status != NVML_OK)
            g_ptr_array_add(problems,
                            g_strdup_printf("GPU %d does not answer: %s", board_index,
                                            nvml_status_fault(status) ?: nvml->describe(status)));
        board_index++;
    }
    return inventory;
}

static bool starts_with(const char *uuid, const char *prefix) {
    return g_ascii_strncasecmp(uuid, prefix, strlen(prefix)) == 0;
}

/* The full UUID that `entry` stands for, if it means this device or its board; otherwise NULL. */
static const char *matched_uuid(const struct gpu_device *device, const char *entry) {
    if (gpu_entry_index(entry) == device->board_index || starts_with(device->board_uuid, entry))
        return device->board_uuid;
    if (starts_with(device->uuid, entry) || g_ascii_strcasecmp(device->old_mig_id, entry) == 0)
        return device->uuid;
    return NULL;
}

int gpu_inventory_find(const GArray *inventory, const char *entry, GPtrArray *matches,
                       struct muster_error *err) {
    const char *first = NULL;
    for (unsigned i = 0; i < inventory->len; i++) {
        struct gpu_device *device = &g_array_index(inventory, struct gpu_device, i);
        const char *uuid = matched_uuid(device, entry);
        if (!uuid)
            continue;
        if (first && !g_str_equal(first, uuid))
            return muster_error_set(err, -EINVAL, "%s could be %s or %s; give more of the UUID",
                                    entry, first, uuid);
        first = uuid;
        g_ptr_array_add(matches, device);
    }
    return 0;
}
