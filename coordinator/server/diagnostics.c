#include "coordinator/server/diagnostics.h"

#include <jansson.h>
#include <sys/resource.h>

#include "common/text.h"
#include "coordinator/api/status.h"
#include "coordinator/core/addresses.h"
#include "coordinator/core/core.h"
#include "coordinator/logs/job_records.h"
#include "os/clock.h"
#include "os/log/queue.h"
#include "os/random.h"

/* So every pair is tried in a pool of up to one more than this. */
#define PEERS_DIALLED 8
/* For an agent whose dialling has timed out to say so. */
#define REPORT_MS (2 * SECOND_MS)

struct target {
    char *key, *name, *address;
    bool is_awaited;
    Wire__Findings *own, *dialled; /* NULL until they come. */
};

struct diagnostics {
    GQueue *running;
    struct session *asker;
    uint64_t id;
    int64_t timeout_ms;
    Wire__Examine__Step step;
    GPtrArray *targets;
    GHashTable *by_key;
    guint awaited;
    struct event *deadline;
};

static void target_free(void *self) {
    struct target *target = self;
    g_free(target->key);
    g_free(target->name);
    g_free(target->address);
    message_free(target->own);
    message_free(target->dialled);
    g_free(target);
}

static void send_step(const struct diagnostics *diagnostics, const struct target *target,
                      Wire__Probe **probes, size_t probe_count) {
    Wire__Examine order = WIRE__EXAMINE__INIT;
    order.step = diagnostics->step;
    order.id = diagnostics->id;
    order.timeout = diagnostics->timeout_ms;
    order.address = target->address;
    order.probes = probes;
    order.n_probes = probe_count;
    const struct host *host = core_find_host(diagnostics->asker->pool->core, target->key);
    const struct session *agent = host && host->connection ? host->connection->context : NULL;
    if (agent && !agent->hello)
        link_send(agent->link, &order.base);
}

void diagnostics_cancel(struct session *asker) {
    struct diagnostics *diagnostics = g_steal_pointer(&asker->diagnostics);
    if (!diagnostics)
        return;
    diagnostics->step = WIRE__EXAMINE__STEP__END;
    FOR_EACH (struct target, target, diagnostics->targets)
        send_step(diagnostics, target, NULL, 0);
    g_queue_remove(diagnostics->running, diagnostics);
    event_free(diagnostics->deadline);
    g_hash_table_unref(diagnostics->by_key);
    g_ptr_array_unref(diagnostics->targets);
    g_free(diagnostics);
}

static json_t *line(const char *bytes) {
    g_autofree char *text = text_one_line(bytes);
    return json_string(text);
}

static json_t *count(uint64_t limit) {
    return json_integer((json_int_t)MIN(limit, INT32_MAX));
}

static json_t *describe_probes(const struct core *core, const struct target *target) {
    const struct host *host = core_find_host(core, target->key);
    json_t *probes = json_array();
    for (size_t i = 0; target->dialled && i < target->dialled->n_probes; i++) {
        const Wire__Probe *probe = target->dialled->probes[i];
        /* The same addresses as a generation's store lets in. */
        bool is_known = probe->source_is_allowed || g_str_equal(probe->source, target->address) ||
                        (host && host_has_address(host, probe->source));
        json_array_append_new(probes, json_pack("{s:o, s:o, s:o, s:o, s:b}", "host",
                                                line(probe->host), "address", line(probe->address),
                                                "error", line(probe->error), "source",
                                                line(probe->source), "source_is_known", is_known));
    }
    return probes;
}

static json_t *amount(uint64_t bytes) {
    return json_integer((json_int_t)MIN(bytes, INT64_MAX));
}

/* NULL from an agent that is too old to tell. */
static json_t *describe_resources(const Wire__Resources *found) {
    if (!found)
        return NULL;
    return json_pack("{s:o, s:o, s:o, s:b, s:I, s:I}", "shm_size", amount(found->shm_size),
                     "shm_free", amount(found->shm_free), "lockable", amount(found->lockable),
                     "has_rdma", found->has_rdma, "stderr_wait", (json_int_t)found->stderr_wait,
                     "disk_wait", (json_int_t)found->disk_wait);
}

static json_t *describe_storage(const struct pool *pool) {
    const struct state_space *space = pool->records->space;
    return json_pack("{s:o, s:o, s:b, s:I, s:I}", "used", amount(state_space_used(space)), "limit",
                     amount(space->limit), "disk_is_short", space->disk_is_short, "stderr_wait",
                     (json_int_t)log_queue_wait_ms(), "disk_wait",
                     (json_int_t)status_disk_wait_ms(pool));
}

static json_t *describe_target(const struct core *core, const struct target *target) {
    const Wire__Findings *own = target->own;
    if (!own)
        return json_pack("{s:s, s:b}", "name", target->name, "is_silent", true);
    return json_pack("{s:s, s:b, s:o, s:o, s:o, s:o, s:o, s:o*}", "name", target->name, "is_silent",
                     target->is_awaited, "version", line(own->version), "rank_descriptors",
                     count(own->rank_descriptors), "gpu_problem", line(own->gpu_problem),
                     "listen_error", line(own->listen_error), "probes",
                     describe_probes(core, target), "resources",
                     describe_resources(own->resources));
}

static void conclude(struct diagnostics *diagnostics) {
    json_t *agents = json_array();
    FOR_EACH (struct target, target, diagnostics->targets)
        json_array_append_new(agents, describe_target(diagnostics->asker->pool->core, target));
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    json_auto_t *facts = json_pack("{s:s, s:o, s:o, s:o}", "version", MUSTER_VERSION, "descriptors",
                                   count(limit.rlim_cur), "agents", agents, "storage",
                                   describe_storage(diagnostics->asker->pool));
    g_autofree char *json = json_dumps(facts, JSON_COMPACT);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.json = json;
    link_send(diagnostics->asker->link, &reply.base);
    diagnostics_cancel(diagnostics->asker);
}

static void await(struct diagnostics *diagnostics, struct target *target) {
    target->is_awaited = true;
    diagnostics->awaited++;
}

/* Its peers are spread evenly round the ring, so each probe is dialled equally often. */
static void order_dialling(struct diagnostics *diagnostics, const GPtrArray *ring, guint index) {
    Wire__Probe probes[PEERS_DIALLED], *pointers[PEERS_DIALLED];
    guint peers = MIN(ring->len - 1, PEERS_DIALLED);
    for (guint i = 0; i < peers; i++) {
        guint distance = 1 + i * (ring->len - 2) / MAX(peers - 1, 1);
        const struct target *peer = ring->pdata[(index + distance) % ring->len];
        wire__probe__init(pointers[i] = &probes[i]);
        probes[i].host = peer->name;
        probes[i].address = peer->address;
        probes[i].port = peer->own->port;
        probes[i].mark = peer->own->mark;
    }
    await(diagnostics, ring->pdata[index]);
    send_step(diagnostics, ring->pdata[index], pointers, peers);
}

static void end_step(evutil_socket_t fd, short what, void *self) {
    struct diagnostics *diagnostics = self;
    g_autoptr(GPtrArray) ring = g_ptr_array_new();
    FOR_EACH (struct target, target, diagnostics->targets)
        if (target->own && target->own->port)
            g_ptr_array_add(ring, target);
    if (diagnostics->step == WIRE__EXAMINE__STEP__DIAL || ring->len < 2) {
        conclude(diagnostics);
        return;
    }
    diagnostics->step = WIRE__EXAMINE__STEP__DIAL;
    diagnostics->awaited = 0;
    for (guint index = 0; index < ring->len; index++)
        order_dialling(diagnostics, ring, index);
    timer_after(diagnostics->deadline, diagnostics->timeout_ms + REPORT_MS);
}

void diagnostics_take_findings(const GQueue *running, const struct host *host,
                               const Wire__Findings *findings) {
    for (GList *at = running->head; at; at = at->next) {
        struct diagnostics *diagnostics = at->data;
        struct target *target = g_hash_table_lookup(diagnostics->by_key, host->key);
        bool is_dialling = diagnostics->step == WIRE__EXAMINE__STEP__DIAL;
        if (diagnostics->id != findings->id || diagnostics->step != findings->step || !target ||
            !target->is_awaited || (is_dialling && !target->own))
            continue;
        *(is_dialling ? &target->dialled : &target->own) = message_copy(&findings->base);
        target->is_awaited = false;
        if (--diagnostics->awaited == 0)
            timer_after(diagnostics->deadline, 0);
    }
}

static void list_targets(struct diagnostics *diagnostics, const struct core *core) {
    const char *head = NULL;
    FOR_EACH_HOST (host, core)
        if (!head && host->link == LINK_UP)
            head = host_head_address(host);
    FOR_EACH_HOST (host, core) {
        if (host->link != LINK_UP && host->link != LINK_CLOSED)
            continue;
        struct target *target = g_new(struct target, 1);
        *target = (struct target){
            g_strdup(host->key),
            g_strdup(host->name),
            g_strdup(host_reachable_address(host, head)),
        };
        g_ptr_array_add(diagnostics->targets, target);
        g_hash_table_insert(diagnostics->by_key, target->key, target);
    }
}

void diagnostics_start(GQueue *running, struct session *asker, const Wire__Examine *request) {
    diagnostics_cancel(asker);
    struct diagnostics *diagnostics = asker->diagnostics = g_new(struct diagnostics, 1);
    *diagnostics = (struct diagnostics){
        running,
        asker,
        random_id(),
        CLAMP(request->timeout, 0, MINUTE_MS),
        WIRE__EXAMINE__STEP__LISTEN,
        g_ptr_array_new_with_free_func(target_free),
        g_hash_table_new(g_str_hash, g_str_equal),
        .deadline = evtimer_new(asker->pool->base, end_step, diagnostics),
    };
    g_queue_push_head(running, diagnostics);
    list_targets(diagnostics, asker->pool->core);
    FOR_EACH (struct target, target, diagnostics->targets) {
        await(diagnostics, target);
        send_step(diagnostics, target, NULL, 0);
    }
    timer_after(diagnostics->deadline, diagnostics->awaited ? diagnostics->timeout_ms : 0);
}
