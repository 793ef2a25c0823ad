#include "coordinator/core/model/host.h"

#include "common/address.h"
#include "common/duration.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

struct host *host_add(struct core *core, const char *name) {
    struct host *host = g_new0(struct host, 1);
    host->key = g_ascii_strdown(name, -1);
    host->allocations = g_ptr_array_new();
    host->evictions = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    host->drain_deadline_ms = NEVER;
    host->slot_cap = UNLIMITED;
    host->link = LINK_LEFT;
    host->link_node.data = host;
    g_queue_push_tail_link(&core->disconnected, &host->link_node);
    host->tree_node = g_tree_insert_node(core->hosts, host->key, host);
    return host;
}

void host_clear_gpus(struct host *host) {
    for (size_t i = 0; i < host->gpu_count; i++)
        g_free(host->gpus[i].fault);
    g_clear_pointer(&host->gpus, g_free);
    host->gpu_count = 0;
}

void host_free(void *self) {
    struct host *host = self;
    host_clear_gpus(host);
    g_free(host->name);
    g_free(host->key);
    g_free(host->address);
    g_free(host->peer_address);
    g_free(host->coordinator_address);
    g_free(host->transfer_address);
    g_free(host->other_ipv4.bytes);
    g_free(host->other_ipv6.bytes);
    g_free(host->loss);
    g_free(host->health_fault);
    g_free(host->shutdown_reason);
    g_strfreev(host->labels);
    g_ptr_array_unref(host->allocations);
    g_array_unref(host->evictions);
    g_free(host->dedicated.role);
    g_free(host);
}

static GQueue *queue_for(struct core *core, enum link_state link) {
    return link == LINK_UP ? &core->up : link == LINK_CLOSED ? &core->closed : &core->disconnected;
}

void host_remove(struct core *core, struct host *host) {
    g_queue_unlink(queue_for(core, host->link), &host->link_node);
    g_tree_remove(core->hosts, host->key);
}

void host_set_link(struct core *core, struct host *host, enum link_state link) {
    g_queue_unlink(queue_for(core, host->link), &host->link_node);
    host->link = link;
    host->link_changed_ms = core->now_ms;
    g_queue_push_tail_link(queue_for(core, link), &host->link_node);
}

bool host_is_connected(const struct host *host) {
    return host->link == LINK_UP || host->link == LINK_CLOSED;
}

bool host_has_outlived_job(const struct core *core, const struct host *host) {
    const struct job *job = core_find_job(core, host->dedicated.job);
    return host->dedicated.job && (!job || job->phase == PHASE_DONE);
}

/* Agents beat four times per time-out, so this one has missed at most one beat. */
bool host_is_in_touch(const struct core *core, const struct host *host) {
    return host->link == LINK_UP &&
           core->now_ms - host->heard_ms <= core->settings.host_timeout_ms / 2;
}

bool host_is_evicting(const struct host *host, uint64_t job) {
    for (guint i = 0; i < host->evictions->len; i++)
        if (g_array_index(host->evictions, uint64_t, i) == job)
            return true;
    return false;
}

bool host_end_eviction(struct host *host, uint64_t job) {
    guint before = host->evictions->len;
    for (guint i = before; i-- > 0;)
        if (g_array_index(host->evictions, uint64_t, i) == job)
            g_array_remove_index_fast(host->evictions, i);
    return host->evictions->len < before;
}

bool host_is_being_checked(const struct host *host) {
    return host->checks_health && host->health_answered < host->health_asked;
}

bool host_keeps_work(const struct host *host) {
    return host->is_listed && host->drain < DRAIN_NOW && !host->shutdown_reason &&
           !host->health_fault;
}

bool host_takes_work(const struct host *host) {
    return host->link == LINK_UP && host_keeps_work(host) && host->drain == DRAIN_NONE &&
           !host->is_offered && host->evictions->len == 0 &&
           !(host->checks_health && host->health_answered == 0);
}

int64_t host_deadline(const struct host *host) {
    return MIN(host->drain_deadline_ms, host->shutdown_reason ? host->shutdown_ms : NEVER);
}

int host_healthy_gpus(const struct host *host) {
    int count = 0;
    for (size_t i = 0; i < host->gpu_count; i++)
        count += !host->gpus[i].fault;
    return count;
}

int host_slots(const struct host *host) {
    int slots = MIN(host->cpus, host->slot_cap);
    return host->gpu_count > 0 ? MIN(slots, host_healthy_gpus(host)) : slots;
}

const char *host_head_address(const struct host *host) {
    return address_is_loopback(host->coordinator_address) ? NULL : host->coordinator_address;
}

const char *host_reachable_address(const struct host *host, const char *head) {
    return head && address_is_loopback(host->address) ? head : host->address;
}
