#include "worker/machine/nvml.h"

#include <dlfcn.h>
#include <errno.h>
#include <glib.h>

#include "os/process.h"

#define LIBRARY "libnvidia-ml.so.1"
#define FIELD_RECOVERY_ACTION 230 /* NVML_FI_DEV_GET_GPU_RECOVERY_ACTION */

/* Drivers have had all of these since release 450, the first with MIG. */
static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
    {"nvmlInit_v2", offsetof(struct nvml, init)},
    {"nvmlShutdown", offsetof(struct nvml, shutdown)},
    {"nvmlErrorString", offsetof(struct nvml, describe)},
    {"nvmlDeviceGetCount_v2", offsetof(struct nvml, count)},
    {"nvmlDeviceGetHandleByIndex_v2", offsetof(struct nvml, device)},
    {"nvmlDeviceGetUUID", offsetof(struct nvml, uuid)},
    {"nvmlDeviceGetName", offsetof(struct nvml, name)},
    {"nvmlDeviceGetMemoryInfo", offsetof(struct nvml, memory)},
    {"nvmlDeviceGetPciInfo_v3", offsetof(struct nvml, pci)},
    {"nvmlDeviceGetMigMode", offsetof(struct nvml, mig_mode)},
    {"nvmlDeviceGetMaxMigDeviceCount", offsetof(struct nvml, mig_capacity)},
    {"nvmlDeviceGetMigDeviceHandleByIndex", offsetof(struct nvml, mig_device)},
    {"nvmlDeviceGetGpuInstanceId", offsetof(struct nvml, gpu_instance_id)},
    {"nvmlDeviceGetComputeInstanceId", offsetof(struct nvml, compute_instance_id)},
    {"nvmlDeviceGetSupportedEventTypes", offsetof(struct nvml, supported_events)},
    {"nvmlDeviceRegisterEvents", offsetof(struct nvml, subscribe)},
    {"nvmlEventSetCreate", offsetof(struct nvml, event_set_new)},
    {"nvmlEventSetWait_v2", offsetof(struct nvml, event_set_wait)},
    {"nvmlEventSetFree", offsetof(struct nvml, event_set_free)},
};

/* Any thread that the library starts inherits the mask, and so takes none of our signals. */
static int init_without_signals(const struct nvml *nvml) {
    sigset_t before = signals_block_all();
    int status = nvml->init();
    signals_restore(&before);
    return status;
}

int nvml_open(struct nvml **ret, struct muster_error *err) {
    /* Never closed: a thread may still be inside it when the process exits. */
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return muster_error_set(err, -ENOENT, "%s", dlerror());
    struct nvml nvml;
    for (size_t i = 0; i < G_N_ELEMENTS(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            return muster_error_set(err, -ENOSYS, LIBRARY " lacks %s; update the NVIDIA driver",
                                    symbols[i].name);
        memcpy((char *)&nvml + symbols[i].offset, &function, sizeof function);
    }
    nvml.fields = dlsym(library, "nvmlDeviceGetFieldValues");
    nvml.utilization = dlsym(library, "nvmlDeviceGetUtilizationRates");
    int status = init_without_signals(&nvml);
    if (status == NVML_DRIVER_NOT_LOADED)
        return muster_error_set(err, -ENODEV, "the NVIDIA driver is installed but not loaded");
    if (status == NVML_VERSION_MISMATCH)
        return muster_error_set(err, -EPROTO,
                                "the NVIDIA driver and its library differ in version; reboot, or "
                                "reload the driver");
    if (status != NVML_OK)
        return muster_error_set(err, -EIO, "NVML does not start: %s", nvml.describe(status));
    *ret = g_atomic_rc_box_dup(sizeof nvml, &nvml);
    return 0;
}

struct nvml *nvml_ref(struct nvml *nvml) {
    return g_atomic_rc_box_acquire(nvml);
}

static void shut_down(void *self) {
    const struct nvml *nvml = self;
    nvml->shutdown();
}

void nvml_unref(struct nvml *nvml) {
    if (nvml)
        g_atomic_rc_box_release_full(nvml, shut_down);
}

const char *nvml_status_fault(int status) {
    if (status == NVML_GPU_LOST)
        return "the GPU has fallen off the bus";
    return status == NVML_RESET_REQUIRED ? "the GPU needs a reset" : NULL;
}

struct nvml_recovery nvml_recovery_needed(const struct nvml *nvml, struct nvml_device *board) {
    /* By nvmlDeviceGpuRecoveryAction_t. 5 is about the IMEX service, not about this GPU. */
    static const struct nvml_recovery actions[] = {
        [1] = {"the driver asks for a reset of the GPU (nvidia-smi -r)"},
        [2] = {"the driver asks for a reboot"},
        [3] = {"the driver asks that the GPU's peer-to-peer traffic be stopped"},
        [4] = {"the driver asks for a reset of the GPU once it is idle (nvidia-smi -r)", true},
        [6] = {"the driver asks for a reset of the GPU's PCIe bus"},
        [7] = {"the driver asks for a reboot of the whole system"},
    };
    if (!nvml->fields)
        return (struct nvml_recovery){0};
    struct nvml_field field = {.id = FIELD_RECOVERY_ACTION};
    int status = nvml->fields(board, 1, &field) ?: field.status;
    if (status != NVML_OK)
        return (struct nvml_recovery){nvml_status_fault(status)};
    unsigned action = field.value.narrow;
    return action < G_N_ELEMENTS(actions) ? actions[action] : (struct nvml_recovery){0};
}
