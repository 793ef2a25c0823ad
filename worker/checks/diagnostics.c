#include "worker/checks/diagnostics.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/each.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/disk/late_write.h"
#include "os/listener.h"
#include "os/log/queue.h"
#include "os/process.h"
#include "os/random.h"
#include "os/socket.h"
#include "store/allow.h"
#include "worker/machine/gpus.h"
#include "worker/uplink.h"

/* In case the coordinator never says that it is over. */
#define LIFETIME_MS MINUTE_MS
#define GREETING_BYTES 128

struct diagnostics {
    struct agent_services *services;
    GPtrArray *running; /* It is one of them. */
    uint64_t id, mark;
    struct listener *probe;
    struct event *expiry;
    Wire__Examine *order; /* To dial. Results are written into its probes. */
    GPtrArray *calls;
    size_t calls_left;
};

struct call {
    struct diagnostics *diagnostics;
    Wire__Probe *probe;
    int fd;
    struct event *answer;
};

static void call_free(void *self) {
    struct call *call = self;
    g_clear_pointer(&call->answer, event_free);
    muster_close(&call->fd);
    g_free(call);
}

void diagnostics_free(void *self) {
    struct diagnostics *diagnostics = self;
    listener_free(diagnostics->probe);
    event_free(diagnostics->expiry);
    g_ptr_array_unref(diagnostics->calls);
    message_free(diagnostics->order);
    g_free(diagnostics);
}

static void end(evutil_socket_t fd, short what, void *self) {
    struct diagnostics *diagnostics = self;
    g_ptr_array_remove(diagnostics->running, diagnostics);
}

static bool store_allows(const struct agent_services *services, const struct sockaddr *peer) {
    struct muster_error err;
    struct allow_list *list = NULL;
    char **entries = services->options->store_allow;
    struct socket_end caller = socket_end_of(peer);
    bool allows = entries && allow_list_parse(entries, &list, &err) == 0 &&
                  allow_list_admits(list, &caller.address);
    allow_list_free(list);
    return allows;
}

/* "MARK IS_ALLOWED SOURCE" */
static void greet(int fd, const struct sockaddr *peer, void *self) {
    const struct diagnostics *diagnostics = self;
    g_autofree char *line =
        g_strdup_printf("%016" PRIx64 " %d %s", diagnostics->mark,
                        store_allows(diagnostics->services, peer), address_format(peer).text);
    send(fd, line, strlen(line), MSG_NOSIGNAL);
    close(fd);
}

static Wire__Resources describe_resources(void) {
    struct resources found = resources_read();
    Wire__Resources described = WIRE__RESOURCES__INIT;
    described.shm_size = found.shm.size;
    described.shm_free = found.shm.free;
    described.lockable = found.lockable_bytes;
    described.has_rdma = found.has_rdma;
    described.disk_wait = late_write_wait_ms();
    described.stderr_wait = log_queue_wait_ms();
    return described;
}

static void begin(struct agent_services *services, GPtrArray *running, const Wire__Examine *order) {
    struct diagnostics *diagnostics = g_new(struct diagnostics, 1);
    *diagnostics = (struct diagnostics){
        services,
        running,
        order->id,
        random_id(),
        .expiry = evtimer_new(services->base, end, diagnostics),
        .calls = g_ptr_array_new_with_free_func(call_free),
    };
    timer_after(diagnostics->expiry, LIFETIME_MS);
    g_ptr_array_add(running, diagnostics);

    struct muster_error err = {""};
    struct endpoint endpoint = {0};
    struct address_text address;
    int fd = address_normalize(order->address, &address)
                 ? endpoint_listen_as(address.text, &endpoint, &err)
                 : muster_error_set(&err, -EINVAL, "its address is not numeric");
    if (fd >= 0)
        diagnostics->probe = listener_new(services->base, fd, greet, diagnostics);

    Wire__Findings findings = WIRE__FINDINGS__INIT;
    findings.id = order->id;
    findings.step = order->step;
    findings.version = MUSTER_VERSION;
    findings.rank_descriptors = descriptor_limit_inherited();
    findings.gpu_problem = empty_if_null(gpus_problem(services->gpus));
    findings.listen_error = fd < 0 ? err.message : "";
    findings.port = fd < 0 ? 0 : endpoint.port;
    findings.mark = diagnostics->mark;
    Wire__Resources resources = describe_resources();
    findings.resources = &resources;
    uplink_send(services->uplink, &findings.base);
}

static void hang_up(struct call *call, const char *error) {
    struct diagnostics *diagnostics = call->diagnostics;
    call->probe->error = strdup(error); /* It is released with the order. */
    if (--diagnostics->calls_left > 0)
        return;
    Wire__Findings findings = WIRE__FINDINGS__INIT;
    findings.id = diagnostics->id;
    findings.step = diagnostics->order->step;
    findings.probes = diagnostics->order->probes;
    findings.n_probes = diagnostics->order->n_probes;
    uplink_send(diagnostics->services->uplink, &findings.base);
}

static bool take_greeting(Wire__Probe *probe, const char *line) {
    g_autofree char *mark = g_strdup_printf("%016" PRIx64, probe->mark);
    g_auto(GStrv) words = g_strsplit(line, " ", 3);
    struct address_text source;
    if (g_strv_length(words) != 3 || !g_str_equal(words[0], mark) ||
        !address_normalize(words[2], &source))
        return false;
    probe->source_is_allowed = g_str_equal(words[1], "1");
    probe->source = strdup(source.text);
    return true;
}

/* A connection that failed is readable too, and recv gives the cause. */
static void on_answer(evutil_socket_t fd, short what, void *self) {
    struct call *call = self;
    char line[GREETING_BYTES] = "";
    if (!(what & EV_READ))
        hang_up(call, g_strerror(ETIMEDOUT));
    else if (recv(fd, line, sizeof line - 1, 0) < 0)
        hang_up(call, g_strerror(errno));
    else
        hang_up(call, take_greeting(call->probe, line) ? "" : "something else answers there");
}

/* Returns a socket that is connecting. */
static int dial(const Wire__Probe *probe) {
    struct muster_error err;
    struct address_text address;
    struct endpoint endpoint = {.port = (uint16_t)probe->port};
    struct addrinfo *found = NULL;
    if (!address_normalize(probe->address, &address))
        return -EINVAL;
    g_strlcpy(endpoint.host, address.text, sizeof endpoint.host);
    if (endpoint_resolve(&endpoint, &found, &err) < 0)
        return -EINVAL;
    MUSTER_AUTOCLOSE int fd =
        socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int cause = fd < 0 || connect(fd, found->ai_addr, found->ai_addrlen) < 0 ? errno : EINPROGRESS;
    freeaddrinfo(found);
    return cause == EINPROGRESS ? g_steal_fd(&fd) : -cause;
}

static void dial_all(struct diagnostics *diagnostics, const Wire__Examine *order) {
    diagnostics->order = message_copy(&order->base);
    diagnostics->calls_left = order->n_probes;
    for (size_t i = 0; i < order->n_probes; i++) {
        struct call *call = g_new(struct call, 1);
        *call = (struct call){diagnostics, diagnostics->order->probes[i], dial(order->probes[i])};
        g_ptr_array_add(diagnostics->calls, call);
        if (call->fd < 0) {
            hang_up(call, g_strerror(-call->fd));
            continue;
        }
        call->answer = event_new(diagnostics->services->base, call->fd, EV_READ, on_answer, call);
        timer_after(call->answer, CLAMP(order->timeout, 0, LIFETIME_MS));
    }
}

void diagnostics_obey(struct agent_services *services, GPtrArray *running,
                      const Wire__Examine *order) {
    struct diagnostics *diagnostics = NULL;
    FOR_EACH (struct diagnostics, each, running)
        if (each->id == order->id)
            diagnostics = each;
    if (!diagnostics && order->step == WIRE__EXAMINE__STEP__LISTEN)
        begin(services, running, order);
    else if (diagnostics && !diagnostics->order && order->step == WIRE__EXAMINE__STEP__DIAL)
        dial_all(diagnostics, order);
    else if (diagnostics && order->step == WIRE__EXAMINE__STEP__END)
        end(-1, 0, diagnostics);
}
