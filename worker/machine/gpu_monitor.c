#include "worker/machine/gpu_monitor.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "os/cleanup.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"
#include "worker/machine/xid.h"

#define SAMPLE_EVERY_MS (5 * SECOND_MS)
#define RETRY_AFTER_MS SECOND_MS
/* Free memory is news once it has moved by this fraction of the total. */
#define MEMORY_NEWS_DIVISOR 50
#define XID_THROTTLES 256

struct gpu_monitor {
    struct nvml *nvml;
    GArray *devices;
    int news_fd;
    atomic_bool is_stopped;
    atomic_int *busy_percents; /* By device. */

    GMutex lock;
    struct gpu_reading *readings; /* Under the lock. */

    /* The loop's. */
    struct event *news;
    gpu_report_fn *on_report;
    void *context;

    /* The thread's. One bad kernel can raise the same XID thousands of times. */
    struct log_throttle xid_throttles[XID_THROTTLES];
    const char **last_recoveries; /* By device. */
};

static struct gpu_device *device_at(const struct gpu_monitor *monitor, unsigned index) {
    return &g_array_index(monitor->devices, struct gpu_device, index);
}

static void post_fault(struct gpu_monitor *monitor, const struct nvml_device *board,
                       const char *fault) {
    g_mutex_lock(&monitor->lock);
    for (unsigned i = 0; i < monitor->devices->len; i++) {
        struct gpu_reading *reading = &monitor->readings[i];
        if (device_at(monitor, i)->board == board && !reading->fault[0])
            g_strlcpy(reading->fault, fault, sizeof reading->fault);
    }
    g_mutex_unlock(&monitor->lock);
    eventfd_write(monitor->news_fd, 1);
}

static void post_memory(struct gpu_monitor *monitor, unsigned index,
                        const struct nvml_memory *memory) {
    g_mutex_lock(&monitor->lock);
    uint64_t *known = &monitor->readings[index].memory_free;
    uint64_t moved = MAX(*known, memory->free) - MIN(*known, memory->free);
    if (moved > memory->total / MEMORY_NEWS_DIVISOR) {
        *known = memory->free;
        eventfd_write(monitor->news_fd, 1);
    }
    g_mutex_unlock(&monitor->lock);
}

/* The first of our devices on that physical GPU, or NULL. */
static const struct gpu_device *find_board(const struct gpu_monitor *monitor,
                                           const struct nvml_device *board) {
    for (unsigned i = 0; board && i < monitor->devices->len; i++)
        if (device_at(monitor, i)->board == board)
            return device_at(monitor, i);
    return NULL;
}

static void sample_recovery(struct gpu_monitor *monitor, unsigned index) {
    const struct gpu_device *device = device_at(monitor, index);
    struct nvml_recovery recovery = nvml_recovery_needed(monitor->nvml, device->board);
    if (recovery.fault && !recovery.can_wait)
        post_fault(monitor, device->board, recovery.fault);
    else if (recovery.fault && recovery.fault != monitor->last_recoveries[index])
        log_line("%s stays in use, but %s", device->board_uuid, recovery.fault);
    monitor->last_recoveries[index] = recovery.fault;
}

static void sample_use(struct gpu_monitor *monitor, unsigned index) {
    const struct nvml *nvml = monitor->nvml;
    struct nvml_utilization use;
    bool is_known =
        nvml->utilization && nvml->utilization(device_at(monitor, index)->handle, &use) == NVML_OK;
    monitor->busy_percents[index] = is_known ? (int)MIN(use.gpu, 100) : -1;
}

/* This also finds a GPU that was lost without an event, or whose fault was cleared too soon. */
static void sample(struct gpu_monitor *monitor) {
    for (unsigned i = 0; i < monitor->devices->len; i++) {
        const struct gpu_device *device = device_at(monitor, i);
        if (!device->handle)
            continue;
        struct nvml_memory memory;
        int status = monitor->nvml->memory(device->handle, &memory);
        if (status == NVML_OK)
            post_memory(monitor, i, &memory);
        else if (nvml_status_fault(status))
            post_fault(monitor, device->board, nvml_status_fault(status));
        if (find_board(monitor, device->board) == device)
            sample_recovery(monitor, i);
        sample_use(monitor, i);
    }
}

static void handle_event(struct gpu_monitor *monitor, const struct nvml_event *event) {
    const struct gpu_device *device = find_board(monitor, event->device);
    if (!device)
        return;
    if (event->type == NVML_EVENT_DOUBLE_BIT_ECC) {
        post_fault(monitor, device->board, "double-bit ECC error");
        return;
    }
    struct xid_meaning meaning = xid_look_up(event->xid);
    g_autofree char *text = g_strdup_printf("XID %llu: %s", event->xid, meaning.description);
    if (meaning.class == XID_HARDWARE) {
        post_fault(monitor, device->board, text);
        return;
    }
    log_throttled(&monitor->xid_throttles[event->xid % XID_THROTTLES], "%s stays in use after %s%s",
                  device->board_uuid, text,
                  meaning.class == XID_APPLICATION ? " (caused by a program)" : "");
}

static int subscribe_board(const struct nvml *nvml, struct nvml_device *board,
                           struct nvml_event_set *set) {
    unsigned long long supported;
    int status = nvml->supported_events(board, &supported);
    if (status != NVML_OK)
        return status;
    return nvml->subscribe(board, supported & (NVML_EVENT_XID | NVML_EVENT_DOUBLE_BIT_ECC), set);
}

/* Returns NULL if no GPU will send events. */
static struct nvml_event_set *subscribe(const struct gpu_monitor *monitor) {
    const struct nvml *nvml = monitor->nvml;
    struct nvml_event_set *set;
    int status = nvml->event_set_new(&set);
    if (status != NVML_OK) {
        log_line("XID errors will go unnoticed: %s", nvml->describe(status));
        return NULL;
    }
    bool has_any = false;
    for (unsigned i = 0; i < monitor->devices->len; i++) {
        const struct gpu_device *device = device_at(monitor, i);
        if (find_board(monitor, device->board) != device)
            continue;
        status = subscribe_board(nvml, device->board, set);
        if (status == NVML_OK)
            has_any = true;
        else
            log_line("XID errors of %s will go unnoticed: %s", device->board_uuid,
                     nvml->describe(status));
    }
    if (has_any)
        return set;
    nvml->event_set_free(set);
    return NULL;
}

static void listen_for_events(struct gpu_monitor *monitor, struct nvml_event_set *set) {
    int64_t sample_at_ms = clock_now_ms() + SAMPLE_EVERY_MS;
    while (!monitor->is_stopped) {
        struct nvml_event event;
        int status = monitor->nvml->event_set_wait(set, &event, SAMPLE_EVERY_MS);
        if (status == NVML_OK)
            handle_event(monitor, &event);
        if (status != NVML_OK || clock_now_ms() >= sample_at_ms) {
            sample(monitor);
            sample_at_ms = clock_now_ms() + SAMPLE_EVERY_MS;
        }
        /* With a GPU lost, every wait may fail at once. */
        if (status != NVML_OK && status != NVML_TIMEOUT)
            g_usleep(RETRY_AFTER_MS * 1000);
    }
}

static void monitor_clear(void *self) {
    struct gpu_monitor *monitor = self;
    nvml_unref(monitor->nvml);
    g_array_unref(monitor->devices);
    muster_close(&monitor->news_fd);
    g_mutex_clear(&monitor->lock);
    g_free(monitor->readings);
    g_free(monitor->busy_percents);
    g_free(monitor->last_recoveries);
}

static void *run_thread(void *self) {
    struct gpu_monitor *monitor = self;
    struct nvml_event_set *set = subscribe(monitor);
    if (set) {
        listen_for_events(monitor, set);
        monitor->nvml->event_set_free(set);
    }
    while (!monitor->is_stopped) {
        sample(monitor);
        g_usleep(SAMPLE_EVERY_MS * 1000);
    }
    g_atomic_rc_box_release_full(monitor, monitor_clear);
    return NULL;
}

static void on_news(evutil_socket_t fd, short what, void *self) {
    struct gpu_monitor *monitor = self;
    eventfd_t count;
    eventfd_read(fd, &count);
    g_mutex_lock(&monitor->lock);
    g_autofree struct gpu_reading *readings =
        g_memdup2(monitor->readings, monitor->devices->len * sizeof(struct gpu_reading));
    for (unsigned i = 0; i < monitor->devices->len; i++)
        monitor->readings[i].fault[0] = '\0';
    g_mutex_unlock(&monitor->lock);
    monitor->on_report(readings, monitor->context);
}

static int start_thread(struct gpu_monitor *monitor, struct muster_error *err) {
    sigset_t before = signals_block_all();
    g_autoptr(GError) error = NULL;
    g_autoptr(GThread) thread =
        g_thread_try_new("gpu-monitor", run_thread, g_atomic_rc_box_acquire(monitor), &error);
    signals_restore(&before);
    if (thread)
        return 0;
    g_atomic_rc_box_release(monitor);
    return muster_error_set(err, -EAGAIN, "cannot start a thread: %s", error->message);
}

struct gpu_monitor *gpu_monitor_start(struct event_base *base, struct nvml *nvml, GArray *devices,
                                      gpu_report_fn *on_report, void *context,
                                      struct muster_error *err) {
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) {
        muster_error_errno(err, errno, "cannot start a thread");
        return NULL;
    }
    struct gpu_monitor *monitor = g_atomic_rc_box_new0(struct gpu_monitor);
    monitor->nvml = nvml_ref(nvml);
    monitor->devices = g_array_copy(devices);
    monitor->news_fd = fd;
    g_mutex_init(&monitor->lock);
    monitor->readings = g_new0(struct gpu_reading, devices->len);
    monitor->last_recoveries = g_new0(const char *, devices->len);
    monitor->busy_percents = g_new(atomic_int, devices->len);
    for (unsigned i = 0; i < devices->len; i++) {
        monitor->last_recoveries[i] = device_at(monitor, i)->fault;
        monitor->readings[i].memory_free = device_at(monitor, i)->memory.free;
        atomic_init(&monitor->busy_percents[i], -1);
    }
    monitor->news = event_new(base, fd, EV_READ | EV_PERSIST, on_news, monitor);
    monitor->on_report = on_report;
    monitor->context = context;
    event_add(monitor->news, NULL);
    if (start_thread(monitor, err) < 0)
        g_clear_pointer(&monitor, gpu_monitor_stop);
    return monitor;
}

int gpu_monitor_busy_percent(const struct gpu_monitor *monitor, unsigned index) {
    return monitor->busy_percents[index];
}

void gpu_monitor_stop(struct gpu_monitor *monitor) {
    if (!monitor)
        return;
    event_free(monitor->news);
    monitor->is_stopped = true;
    g_atomic_rc_box_release_full(monitor, monitor_clear);
}
