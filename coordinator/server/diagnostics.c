#include "coordinator/server/diagnostics.h"

#include <jansson.h>
#include <sys/resource.h>

#include "common/duration.h"
#include "common/text.h"
#include "coordinator/api/status.h"
#include "coordinator/core/addresses.h"
#include "coordinator/core/core.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/rounds.h"
#include "coordinator/server/orders.h"
#include "os/log/queue.h"

/* What an agent has said, beyond what the core needs. */
struct target {
    Wire__Findings *own, *dialled; /* NULL until they come. */
};

struct diagnostics {
    GQueue *running;
    struct session *asker;
    struct link_test *test;
    GHashTable *targets; /* By the test's members. */
};

static void target_free(void *self) {
    struct target *target = self;
    message_free(target->own);
    message_free(target->dialled);
    g_free(target);
}

void diagnostics_cancel(struct session *asker) {
    struct diagnostics *diagnostics = g_steal_pointer(&asker->diagnostics);
    if (!diagnostics)
        return;
    link_test_drop(rounds_input(asker->pool->rounds), diagnostics->test);
    g_queue_remove(diagnostics->running, diagnostics);
    g_hash_table_unref(diagnostics->targets);
    g_free(diagnostics);
}

static json_t *line(const char *bytes) {
    g_autofree char *text = text_one_line(bytes);
    return json_string(text);
}

static json_t *count(uint64_t limit) {
    return json_integer((json_int_t)MIN(limit, INT32_MAX));
}

static json_t *describe_probes(const struct host *host, const struct link_member *member,
                               const struct target *target) {
    json_t *probes = json_array();
    for (size_t i = 0; target->dialled && i < target->dialled->n_probes; i++) {
        const Wire__Probe *probe = target->dialled->probes[i];
        /* The same addresses as a generation's store lets in. */
        bool is_known = probe->source_is_allowed || g_str_equal(probe->source, member->address) ||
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

/* NULL for a host that has left meanwhile. */
static json_t *describe_transfers(const struct host *host, const struct link_member *member) {
    if (!host)
        return NULL;
    struct endpoint port = {.port = host->transfer_port};
    g_strlcpy(port.host, transfer_peer_of(host, member->address).address, sizeof port.host);
    return json_pack(
        "{s:s, s:o, s:o, s:I}", "endpoint", port.port ? endpoint_format(&port).text : "", "error",
        line(member->transfer_error ?: ""), "slowness",
        line(member->rate == LINK_SLOW ? member->fault : ""), "bytes_per_second",
        (json_int_t)MIN(member->sent.bytes_per_second, (double)INT64_C(1000000000000)));
}

static json_t *describe_target(const struct core *core, const struct link_member *member,
                               const struct target *target) {
    const struct host *host = core_find_host(core, member->name);
    const Wire__Findings *own = target->own;
    if (!own)
        return json_pack("{s:s, s:b}", "name", member->name, "is_silent", true);
    return json_pack(
        "{s:s, s:b, s:o, s:o, s:o, s:o, s:o, s:o*, s:o*}", "name", member->name, "is_silent",
        member->is_silent, "version", line(own->version), "rank_descriptors",
        count(own->rank_descriptors), "gpu_problem", line(own->gpu_problem), "listen_error",
        line(own->listen_error), "probes", describe_probes(host, member, target), "resources",
        describe_resources(own->resources), "transfers", describe_transfers(host, member));
}

static void conclude(struct diagnostics *diagnostics) {
    json_t *agents = json_array();
    FOR_EACH (struct link_member, member, diagnostics->test->members)
        json_array_append_new(agents,
                              describe_target(diagnostics->asker->pool->core, member,
                                              g_hash_table_lookup(diagnostics->targets, member)));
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

static struct diagnostics *find(const GQueue *running, uint64_t key) {
    for (GList *at = running->head; at; at = at->next)
        if (((struct diagnostics *)at->data)->test->key == key)
            return at->data;
    return NULL;
}

void diagnostics_conclude(const GQueue *running, uint64_t key) {
    struct diagnostics *diagnostics = find(running, key);
    if (diagnostics)
        conclude(diagnostics);
}

void diagnostics_take_findings(const GQueue *running, const struct host *host,
                               const Wire__Findings *findings) {
    const struct diagnostics *diagnostics = find(running, findings->id);
    const struct link_member *member =
        diagnostics ? link_test_member(diagnostics->test, host) : NULL;
    if (!member || member->is_silent)
        return;
    struct target *target = g_hash_table_lookup(diagnostics->targets, member);
    Wire__Findings **kept =
        findings->step == WIRE__EXAMINE__STEP__LISTEN ? &target->own : &target->dialled;
    *kept = *kept ?: message_copy(&findings->base);
}

void diagnostics_start(GQueue *running, struct session *asker, const Wire__Examine *request) {
    diagnostics_cancel(asker);
    struct diagnostics *diagnostics = asker->diagnostics = g_new(struct diagnostics, 1);
    *diagnostics = (struct diagnostics){
        running,
        asker,
        core_test_links(rounds_input(asker->pool->rounds), CLAMP(request->timeout, 0, MINUTE_MS)),
        g_hash_table_new_full(NULL, NULL, NULL, target_free),
    };
    g_queue_push_head(running, diagnostics);
    FOR_EACH (struct link_member, member, diagnostics->test->members)
        g_hash_table_insert(diagnostics->targets, member, g_new0(struct target, 1));
}
