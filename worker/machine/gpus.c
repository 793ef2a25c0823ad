#include "worker/machine/gpus.h"

#include <errno.h>

#include "common/text.h"
#include "os/log.h"
#include "worker/machine/gpu_list.h"
#include "worker/machine/gpu_monitor.h"
#include "worker/machine/locality.h"

struct gpus {
    GArray *list;    /* struct gpu */
    GArray *devices; /* struct gpu_device, in step with `list`; zeroed where NVML knows nothing. */
    GPtrArray *problems;
    char *problem; /* All of them in one line. */
    struct nvml *nvml;
    struct gpu_monitor *monitor;
    struct locality *locality; /* NULL until it is asked for. */
    void (*on_change)(void *context);
    void *context;
};

static const struct gpu_device unknown_device;

static struct gpu *gpu_at(const struct gpus *gpus, size_t index) {
    return &g_array_index(gpus->list, struct gpu, index);
}

static void gpu_clear(void *self) {
    struct gpu *gpu = self;
    g_free(gpu->id);
    g_free(gpu->model);
    g_free(gpu->fault);
}

/* Fails if the device is there already under another spelling. */
static int add_gpu(struct gpus *gpus, const char *id, const struct gpu_device *device,
                   struct muster_error *err) {
    for (unsigned i = 0; device->handle && i < gpus->devices->len; i++)
        if (g_str_equal(g_array_index(gpus->devices, struct gpu_device, i).uuid, device->uuid))
            return muster_error_set(err, -EINVAL, "%s is listed twice", device->uuid);
    struct gpu gpu = {
        .id = g_strdup(id),
        .model = text_one_line(device->model),
        .memory_total = device->memory.total,
        .memory_free = device->memory.free,
        .fault = g_strdup(device->fault),
        .pci = device->pci,
    };
    g_array_append_val(gpus->list, gpu);
    g_array_append_vals(gpus->devices, device, 1);
    return 0;
}

/* CUDA numbers the fastest GPU first and NVML goes by the bus, so an index that a rank gets as it
 * stands is known to mean the same to both only when the GPUs are alike and none is missing. */
static bool indices_agree(const GArray *inventory) {
    for (unsigned i = 0; i < inventory->len; i++) {
        const struct gpu_device *device = &g_array_index(inventory, struct gpu_device, i);
        if (device->board_index != (int)i ||
            !g_str_equal(device->model, g_array_index(inventory, struct gpu_device, 0).model))
            return false;
    }
    return true;
}

/* The entry is kept as it is spelled, and watched if it is certain which device it means. */
static int add_trusted(struct gpus *gpus, const GArray *inventory, const char *entry,
                       struct muster_error *err) {
    g_autoptr(GPtrArray) matches = g_ptr_array_new();
    bool is_known = inventory && (gpu_entry_index(entry) < 0 || indices_agree(inventory)) &&
                    gpu_inventory_find(inventory, entry, matches, err) == 0 && matches->len == 1;
    return add_gpu(gpus, entry, is_known ? matches->pdata[0] : &unknown_device, err);
}

static int add_visible(struct gpus *gpus, const GArray *inventory, const char *entry,
                       struct muster_error *err) {
    g_autoptr(GPtrArray) matches = g_ptr_array_new();
    int r = gpu_inventory_find(inventory, entry, matches, err);
    if (matches->len == 0)
        g_ptr_array_add(gpus->problems,
                        g_strdup_printf("CUDA_VISIBLE_DEVICES lists %s, which is missing", entry));
    for (unsigned i = 0; r == 0 && i < matches->len; i++) {
        const struct gpu_device *device = matches->pdata[i];
        r = add_gpu(gpus, g_str_equal(entry, device->old_mig_id) ? entry : device->uuid, device,
                    err);
    }
    return r;
}

/* NULL if there is no working NVML. */
static GArray *read_inventory(struct gpus *gpus) {
    struct muster_error why;
    int r = nvml_open(&gpus->nvml, &why);
    if (r == 0)
        return gpu_inventory_read(gpus->nvml, gpus->problems);
    if (r != -ENOENT)
        g_ptr_array_add(gpus->problems, g_strdup(why.message));
    return NULL;
}

static int add_all(struct gpus *gpus, struct muster_error *err) {
    g_autoptr(GArray) inventory = read_inventory(gpus);
    int r = 0;
    for (unsigned i = 0; r == 0 && inventory && i < inventory->len; i++) {
        const struct gpu_device *device = &g_array_index(inventory, struct gpu_device, i);
        r = add_gpu(gpus, device->uuid, device, err);
    }
    return r;
}

static int add_listed(struct gpus *gpus, const char *text, bool is_given,
                      struct muster_error *err) {
    g_auto(GStrv) entries = NULL;
    int r = gpu_list_parse(text, is_given, &entries, err);
    /* An empty list leaves the driver alone, which is the way round one that hangs. */
    g_autoptr(GArray) inventory = r == 0 && entries[0] ? read_inventory(gpus) : NULL;
    for (size_t i = 0; r == 0 && entries[i]; i++)
        r = is_given || !inventory ? add_trusted(gpus, inventory, entries[i], err)
                                   : add_visible(gpus, inventory, entries[i], err);
    if (r < 0)
        return muster_error_prefix(err, r, "%s", is_given ? "--gpus" : "CUDA_VISIBLE_DEVICES");
    return 0;
}

struct gpus *gpus_probe(const char *given, const char *visible, struct muster_error *err) {
    struct gpus *gpus = g_new0(struct gpus, 1);
    gpus->list = g_array_new(FALSE, FALSE, sizeof(struct gpu));
    g_array_set_clear_func(gpus->list, gpu_clear);
    gpus->devices = g_array_new(FALSE, FALSE, sizeof(struct gpu_device));
    gpus->problems = g_ptr_array_new_with_free_func(g_free);

    const char *text = given ?: visible;
    if ((text ? add_listed(gpus, text, given != NULL, err) : add_all(gpus, err)) < 0) {
        gpus_free(gpus);
        return NULL;
    }
    if (gpus->problems->len > 0) {
        g_ptr_array_add(gpus->problems, NULL);
        gpus->problem = g_strjoinv("; ", (char **)gpus->problems->pdata);
    }
    return gpus;
}

void gpus_free(struct gpus *gpus) {
    if (!gpus)
        return;
    /* In this order a running monitor is left to shut NVML down, on its own thread. */
    nvml_unref(gpus->nvml);
    gpu_monitor_stop(gpus->monitor);
    locality_free(gpus->locality);
    g_array_unref(gpus->list);
    g_array_unref(gpus->devices);
    g_ptr_array_unref(gpus->problems);
    g_free(gpus->problem);
    g_free(gpus);
}

size_t gpus_count(const struct gpus *gpus) {
    return gpus->list->len;
}

const struct gpu *gpus_at(const struct gpus *gpus, size_t index) {
    g_assert(index < gpus_count(gpus));
    return gpu_at(gpus, index);
}

const char *gpus_problem(const struct gpus *gpus) {
    return gpus->problem;
}

struct locality *gpus_locality(struct gpus *gpus) {
    return gpus->locality = gpus->locality ?: locality_new(gpus);
}

static void on_report(const struct gpu_reading *readings, void *self) {
    struct gpus *gpus = self;
    bool has_changed = false;
    for (size_t i = 0; i < gpus_count(gpus); i++) {
        struct gpu *gpu = gpu_at(gpus, i);
        has_changed |= gpu->memory_free != readings[i].memory_free;
        gpu->memory_free = readings[i].memory_free;
        /* The first fault is the cause, and later ones follow from it. */
        if (readings[i].fault[0] && !gpu->fault) {
            gpu->fault = g_strdup(readings[i].fault);
            log_line("GPU %s is out of use: %s", gpu->id, gpu->fault);
            has_changed = true;
        }
    }
    if (has_changed)
        gpus->on_change(gpus->context);
}

void gpus_watch(struct gpus *gpus, struct event_base *base, void (*on_change)(void *context),
                void *context) {
    g_assert(!gpus->monitor);
    if (!gpus->nvml || gpus_count(gpus) == 0)
        return;
    gpus->on_change = on_change;
    gpus->context = context;
    struct muster_error err;
    gpus->monitor = gpu_monitor_start(base, gpus->nvml, gpus->devices, on_report, gpus, &err);
    if (!gpus->monitor)
        log_line("GPU faults will go unnoticed: %s", err.message);
}

int gpus_busy_percent(const struct gpus *gpus, char *const *ids) {
    int sum = 0, count = 0;
    for (size_t i = 0; gpus->monitor && i < gpus_count(gpus); i++) {
        int percent = gpu_monitor_busy_percent(gpus->monitor, i);
        if (percent >= 0 && g_strv_contains((const char *const *)ids, gpu_at(gpus, i)->id)) {
            sum += percent;
            count++;
        }
    }
    return count ? sum / count : -1;
}

void gpus_clear_faults(struct gpus *gpus) {
    for (size_t i = 0; i < gpus_count(gpus); i++)
        text_replace(&gpu_at(gpus, i)->fault, NULL);
}
