#include "tests/fuzz/rank_host.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/each.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "os/socket.h"
#include "worker/adapter.h"
#include "worker/core/job/writes.h"
#include "worker/exec/supervisor.h"
#include "worker/machine/limits.h"
#include "worker/rank/checkpoint_probe.h"
#include "worker/rank/outbox.h"
#include "worker/services.h"
#include "worker/uplink.h"

/* Declares and begins the stand-in for a function, with that function's type. */
#define STAND_IN(result, name, ...)                                                                \
    __typeof__(name) __wrap_##name;                                                                \
    result __wrap_##name(__VA_ARGS__)

struct subprocess {
    const struct subprocess_observer *observer;
    void *context;
    char *socket; /* Once it is released. */
    bool is_held, is_running, is_ending, is_gone;
    int exit_code, signo;
};

static struct agent_services *agent;
static GPtrArray *processes;
static void (*tell)(const ProtobufCMessage *body);
static int64_t now_ms = DAY_MS;

__typeof__(clock_gettime) __real_clock_gettime;

STAND_IN(int, clock_gettime, clockid_t clock, struct timespec *ret) {
    if (clock != CLOCK_BOOTTIME)
        return __real_clock_gettime(clock, ret);
    *ret = (struct timespec){now_ms / SECOND_MS, now_ms % SECOND_MS * 1000000};
    return 0;
}

STAND_IN(struct subprocess *, subprocess_spawn, struct supervisor *supervisor,
         const struct subprocess_spec *spec, const struct subprocess_observer *observer,
         void *context, struct muster_error *err) {
    struct subprocess *process = g_new(struct subprocess, 1);
    *process = (struct subprocess){observer, context};
    g_ptr_array_add(processes, process);
    return process;
}

STAND_IN(void, subprocess_release, struct subprocess *process, char *const *variables) {
    process->socket = g_strdup(g_environ_getenv((char **)variables, "MUSTER_SOCKET"));
}

STAND_IN(void, subprocess_read_output, struct subprocess *process) {
}

STAND_IN(bool, subprocess_is_exiting, const struct subprocess *process) {
    return process->is_ending;
}

STAND_IN(void, subprocess_notice, struct subprocess *process, int signo) {
}

STAND_IN(bool, subprocess_may_write, const struct subprocess *process) {
    return false;
}

STAND_IN(bool, subprocess_may_have_noticed, const struct subprocess *process) {
    return true;
}

STAND_IN(bool, subprocess_has_untraced_end, const struct subprocess *process, uint64_t pipe) {
    return false;
}

STAND_IN(pid_t, subprocess_keeper, const struct subprocess *process) {
    return 0;
}

/* A thread would make runs differ. */
STAND_IN(void, checkpoint_probe_look, struct checkpoint_probe *probe, const pid_t *keepers,
         size_t count, int signo) {
    FOR_EACH (struct local_job, job, agent->host.jobs)
        writes_looked(job, now_ms);
}

STAND_IN(void, subprocess_kill, struct subprocess *process) {
    process->is_ending = true;
    process->signo = SIGKILL;
}

STAND_IN(void, subprocess_free, struct subprocess *process) {
    g_ptr_array_remove(processes, process);
    g_free(process->socket);
    g_free(process);
}

STAND_IN(int, supervisor_check_room, const struct supervisor *supervisor,
         struct muster_error *err) {
    return 0;
}

STAND_IN(void, supervisor_pause_output, struct supervisor *supervisor, enum output_reader reader,
         bool is_paused) {
}

STAND_IN(struct supervisor *, supervisor_new, struct event_base *base, const char *state_dir,
         int presence_fd, struct muster_error *err) {
    return (struct supervisor *)processes;
}

STAND_IN(int, state_dir_lock, const char *dir, const char *role, struct muster_error *err) {
    return STDIN_FILENO;
}

STAND_IN(struct uplink *, uplink_new, struct event_base *base,
         const struct endpoint_list *coordinators, const char *token, link_remedy_fn *remedy,
         const struct uplink_observer *observer, void *context) {
    return NULL;
}

STAND_IN(void, uplink_send, struct uplink *uplink, const ProtobufCMessage *body) {
    tell(body);
}

/* It gives no sequence number, so the output counts as delivered. */
STAND_IN(void, outbox_add, struct outbox *outbox, Wire__Output *output) {
    tell(&output->base);
}

STAND_IN(char *, address_interface, const char *address) {
    return NULL;
}

STAND_IN(uint64_t, limits_oom_kills, const char *root) {
    return 0;
}

static void *on_open(struct agent_services *services) {
    return agent = services;
}

const struct local_host *rank_host_init(void (*on_told)(const ProtobufCMessage *body)) {
    static const struct adapter adapter = {.open = on_open};
    static const struct agent_options options = {
        .token = "",
        .name = "host",
        .state_dir = "/dev/null", /* Jobs then do without files, which is much faster. */
        .slots = 1,
        .gpus = "none",
        .adapter = &adapter,
        .is_embedded = true,
    };
    log_set_style(LOG_SILENT);
    tell = on_told;
    processes = g_ptr_array_new();
    clearenv(); /* Jobs inherit it. */
    g_setenv("PATH", "/bin", TRUE);
    struct muster_error err;
    if (!agent_new(event_base_new(), &options, &err))
        g_error("%s", err.message);
    return adapter_host(agent);
}

void rank_host_order(const ProtobufCMessage *body) {
    Wire__Message message = message_wrap(body);
    adapter_obey(agent, &message);
}

/* False if the process has no news. */
static bool bring_news(struct subprocess *process) {
    if (process->is_gone)
        return false;
    if (process->is_ending) {
        process->is_gone = true;
        if (process->is_running)
            process->observer->on_exit(process->context, process->exit_code, process->signo);
        process->observer->on_gone(process->context);
    } else if (!process->is_held) {
        process->is_held = true;
        process->observer->on_held(process->context, getpid());
    } else if (process->socket && !process->is_running) {
        process->is_running = true;
        process->observer->on_running(process->context);
    } else {
        return false;
    }
    return true;
}

void rank_host_settle(void) {
    for (bool has_news = true; has_news;) {
        event_base_loop(adapter_base(agent), EVLOOP_NONBLOCK);
        has_news = false;
        FOR_EACH (struct subprocess, process, processes)
            has_news |= bring_news(process);
    }
}

void rank_host_wait(int64_t ms) {
    now_ms += ms;
    adapter_wake(agent);
}

static struct subprocess *oldest_running(void) {
    FOR_EACH (struct subprocess, process, processes)
        if (process->is_running && !process->is_ending)
            return process;
    return NULL;
}

const char *rank_host_socket(void) {
    return oldest_running() ? oldest_running()->socket : NULL;
}

void rank_host_exit(int exit_code) {
    struct subprocess *process = oldest_running();
    if (!process)
        return;
    process->is_ending = true;
    process->exit_code = exit_code;
}
