/* A stand-in for NVIDIA's libnvidia-ml.so.1. Put this folder of the build on an agent's
 * LD_LIBRARY_PATH, and describe its machine in the environment:
 *
 *   NVML_STANDIN_GPUS        A comma list of UUIDs, each with any of these after it:
 *                              :model=TEXT   its name (default "Stand-in GPU")
 *                              :mib=N        its memory (default 81920), all free at first
 *                              :mig=N        in MIG mode with N instances: GPU-a has MIG-a-0 and
 *                                            so on, also known as MIG-GPU-a/1/0, MIG-GPU-a/2/0...
 *                              :bus=N        its PCI bus, in domain 0; without it, NVML knows none
 *                              :error=N      asking for its handle fails with this NVML status
 *                              :action=N     its recovery action; without it, as on an older
 *                                            driver, that field is not supported
 *                              :no-events    it cannot be subscribed to
 *                            For example "GPU-a,GPU-b:model=H100:mib=1024,GPU-c:error=15".
 *   NVML_STANDIN_INIT_ERROR  nvmlInit_v2 fails with this status (9 no driver, 18 mismatch).
 *   NVML_STANDIN_FIFO        A FIFO, one for each agent, made if it is missing. Lines written to
 *                            it take effect in order, while the agent waits for events:
 *                              xid UUID N    raises XID N
 *                              ecc UUID      raises a double-bit ECC error
 *                              action UUID N sets the recovery action
 *                              free UUID N   sets the free memory to N MiB
 *                              lost UUID     queries of it fail, and so does every idle wait
 *                              back UUID     undoes that
 *                              hang          the wait does not return until the next line
 *                              wake          the wait times out early
 *
 * The copy in without_fields/ lacks nvmlDeviceGetFieldValues.
 *
 * A mistake in any of these aborts the process. The types are declared afresh, not shared with
 * the code under test, so that a slip in either shows. */
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    OK = 0,
    INVALID = 2,
    UNSUPPORTED = 3,
    NOT_FOUND = 6,
    TOO_SMALL = 7,
    TIMEOUT = 10,
    LOST = 15
};
enum { EVENT_SINGLE_BIT = 1, EVENT_DOUBLE_BIT = 2, EVENT_XID = 8 };
enum { MAX_GPUS = 32, MAX_INSTANCES = 7, MIB = 1 << 20 };

struct device {
    char uuid[96], model[96];
    unsigned long long total, free, subscribed;
    struct device *parent; /* Of a MIG instance. */
    unsigned instance_id, instance_count, action, bus;
    int handle_error;
    bool is_split, lacks_events, is_lost, has_action;
};

struct memory {
    unsigned long long total, free, used;
};

struct event {
    struct device *device;
    unsigned long long type, data;
    unsigned gpu_instance, compute_instance;
};

static struct device gpus[MAX_GPUS], instances[MAX_GPUS][MAX_INSTANCES];
static unsigned gpu_count;
static int fifo = -1;

static _Noreturn void refuse(const char *text) {
    fprintf(stderr, "stand-in NVML: cannot use \"%s\"\n", text);
    abort();
}

static unsigned number(const char *text) {
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    if (end == text || *end)
        refuse(text);
    return (unsigned)value;
}

static void set_option(struct device *gpu, char *value) {
    const char *name = strsep(&value, "=");
    if (strcmp(name, "no-events") == 0) {
        gpu->lacks_events = true;
    } else if (value && strcmp(name, "model") == 0) {
        snprintf(gpu->model, sizeof gpu->model, "%s", value);
    } else if (value && strcmp(name, "mib") == 0) {
        gpu->total = (unsigned long long)number(value) * MIB;
    } else if (value && strcmp(name, "bus") == 0) {
        gpu->bus = number(value);
    } else if (value && strcmp(name, "action") == 0) {
        gpu->has_action = true;
        gpu->action = number(value);
    } else if (value && strcmp(name, "error") == 0) {
        gpu->handle_error = (int)number(value);
    } else if (value && strcmp(name, "mig") == 0 && number(value) <= MAX_INSTANCES) {
        gpu->is_split = true;
        gpu->instance_count = number(value);
    } else {
        refuse(name);
    }
}

static void add_gpu(char *description) {
    if (gpu_count == MAX_GPUS || strncmp(description, "GPU-", 4) != 0)
        refuse(description);
    struct device *gpu = &gpus[gpu_count];
    *gpu = (struct device){.model = "Stand-in GPU", .total = 81920ULL * MIB};
    const char *uuid = strsep(&description, ":");
    snprintf(gpu->uuid, sizeof gpu->uuid, "%s", uuid);
    while (description)
        set_option(gpu, strsep(&description, ":"));
    gpu->free = gpu->total;
    for (unsigned i = 0; i < gpu->instance_count; i++) {
        struct device *instance = &instances[gpu_count][i];
        unsigned long long share = gpu->total / gpu->instance_count;
        *instance =
            (struct device){.total = share, .free = share, .parent = gpu, .instance_id = i + 1};
        snprintf(instance->uuid, sizeof instance->uuid, "MIG-%.80s-%u", uuid + 4, i);
        snprintf(instance->model, sizeof instance->model, "%.80s MIG", gpu->model);
    }
    gpu_count++;
}

int nvmlInit_v2(void) {
    const char *error = getenv("NVML_STANDIN_INIT_ERROR");
    if (error)
        return (int)number(error);
    char list[8192], *rest = list;
    snprintf(list, sizeof list, "%s", getenv("NVML_STANDIN_GPUS") ?: "");
    gpu_count = 0;
    while (rest && *rest)
        add_gpu(strsep(&rest, ","));
    const char *path = getenv("NVML_STANDIN_FIFO");
    if (path) {
        mkfifo(path, 0600);
        /* Also for writing, so that there is no end of file between one writer and the next. */
        fifo = open(path, O_RDWR | O_CLOEXEC);
        if (fifo < 0)
            refuse(path);
    }
    return OK;
}

int nvmlShutdown(void) {
    if (fifo >= 0)
        close(fifo);
    fifo = -1;
    return OK;
}

const char *nvmlErrorString(int status) {
    return status == UNSUPPORTED ? "Not Supported" : "Unknown Error";
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = gpu_count;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device) {
    if (index >= gpu_count)
        return INVALID;
    if (gpus[index].handle_error == OK)
        *device = &gpus[index];
    return gpus[index].handle_error;
}

static int copy_text(const char *text, char *buffer, unsigned size) {
    return (unsigned)snprintf(buffer, size, "%s", text) < size ? OK : TOO_SMALL;
}

int nvmlDeviceGetUUID(struct device *device, char *uuid, unsigned size) {
    return copy_text(device->uuid, uuid, size);
}

int nvmlDeviceGetName(struct device *device, char *name, unsigned size) {
    return copy_text(device->model, name, size);
}

int nvmlDeviceGetMemoryInfo(struct device *device, struct memory *memory) {
    if ((device->parent ?: device)->is_lost)
        return LOST;
    *memory = (struct memory){device->total, device->free, device->total - device->free};
    return OK;
}

struct pci {
    char legacy_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

int nvmlDeviceGetPciInfo_v3(struct device *device, struct pci *pci) {
    *pci = (struct pci){.bus = device->bus};
    return device->bus ? OK : UNSUPPORTED;
}

int nvmlDeviceGetUtilizationRates(struct device *device, unsigned gpu_and_memory[2]) {
    gpu_and_memory[0] = 87;
    gpu_and_memory[1] = 12;
    return device->parent ? UNSUPPORTED : OK;
}

#ifndef WITHOUT_FIELDS
enum { RECOVERY_ACTION = 230, TYPE_UNSIGNED = 1 };

struct field {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    unsigned value, rest_of_value;
};

int nvmlDeviceGetFieldValues(struct device *device, int count, struct field *fields) {
    for (struct field *field = fields; field < fields + count; field++) {
        bool is_known = field->id == RECOVERY_ACTION && device->has_action;
        field->type = TYPE_UNSIGNED;
        field->status = is_known ? OK : UNSUPPORTED;
        /* What NVML leaves undefined is made to look like a fault. */
        field->value = is_known ? device->action : 1;
        field->rest_of_value = 1;
    }
    return OK;
}
#endif

int nvmlDeviceGetMigMode(struct device *device, unsigned *current, unsigned *pending) {
    if (!device->is_split)
        return UNSUPPORTED;
    *current = *pending = 1;
    return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(struct device *device, unsigned *count) {
    *count = device->is_split ? MAX_INSTANCES : 0;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(struct device *device, unsigned index,
                                        struct device **instance) {
    if (index >= device->instance_count)
        return NOT_FOUND;
    *instance = &instances[device - gpus][index];
    return OK;
}

int nvmlDeviceGetGpuInstanceId(struct device *device, unsigned *id) {
    *id = device->instance_id;
    return device->parent ? OK : UNSUPPORTED;
}

int nvmlDeviceGetComputeInstanceId(struct device *device, unsigned *id) {
    *id = 0;
    return device->parent ? OK : UNSUPPORTED;
}

int nvmlDeviceGetSupportedEventTypes(struct device *device, unsigned long long *types) {
    *types = EVENT_SINGLE_BIT | EVENT_DOUBLE_BIT | EVENT_XID;
    return OK;
}

int nvmlDeviceRegisterEvents(struct device *device, unsigned long long types, void *set) {
    if (device->parent || device->lacks_events)
        return UNSUPPORTED;
    device->subscribed |= types;
    return OK;
}

int nvmlEventSetCreate(void **set) {
    *set = gpus;
    return OK;
}

int nvmlEventSetFree(void *set) {
    return OK;
}

static bool has_line(int timeout_ms) {
    return poll(&(struct pollfd){.fd = fifo, .events = POLLIN}, 1, timeout_ms) == 1;
}

/* A byte at a time, so that later lines stay in the FIFO for poll to see. */
static void read_line(char *line, size_t size) {
    size_t length = 0;
    while (length < size - 1 && read(fifo, &line[length], 1) == 1 && line[length] != '\n')
        length++;
    line[length] = '\0';
}

static struct device *find_gpu(const char *uuid) {
    for (unsigned i = 0; i < gpu_count; i++)
        if (strcmp(gpus[i].uuid, uuid) == 0)
            return &gpus[i];
    refuse(uuid);
}

static int raise_event(struct device *gpu, unsigned type, unsigned data, struct event *event) {
    if (!(gpu->subscribed & type))
        return TIMEOUT;
    *event = (struct event){gpu, type, data, ~0U, ~0U};
    return OK;
}

static int obey(char *line, struct event *event) {
    const char *verb = strsep(&line, " "), *uuid = strsep(&line, " ") ?: "", *value = line ?: "";
    if (strcmp(verb, "xid") == 0)
        return raise_event(find_gpu(uuid), EVENT_XID, number(value), event);
    if (strcmp(verb, "ecc") == 0)
        return raise_event(find_gpu(uuid), EVENT_DOUBLE_BIT, 0, event);
    if (strcmp(verb, "free") == 0)
        find_gpu(uuid)->free = (unsigned long long)number(value) * MIB;
    else if (strcmp(verb, "action") == 0)
        find_gpu(uuid)->action = number(value);
    else if (strcmp(verb, "lost") == 0)
        find_gpu(uuid)->is_lost = true;
    else if (strcmp(verb, "back") == 0)
        find_gpu(uuid)->is_lost = false;
    else if (strcmp(verb, "hang") == 0)
        has_line(-1);
    else if (strcmp(verb, "wake") != 0)
        refuse(verb);
    return TIMEOUT;
}

int nvmlEventSetWait_v2(void *set, struct event *event, unsigned timeout_ms) {
    bool is_any_lost = false;
    for (unsigned i = 0; i < gpu_count; i++)
        is_any_lost |= gpus[i].is_lost;
    if (!has_line(is_any_lost ? 0 : (int)timeout_ms))
        return is_any_lost ? LOST : TIMEOUT;
    char line[256];
    read_line(line, sizeof line);
    return obey(line, event);
}
