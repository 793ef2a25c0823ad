#include "coordinator/core/model/generation.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"

static void member_free(void *self) {
    struct member *member = self;
    if (member->allocation && member->allocation->member == member)
        member->allocation->member = NULL;
    for (int i = 0; i < member->size; i++) {
        g_free(member->ranks[i].vitals);
        g_free(member->ranks[i].message);
    }
    g_free(member->ranks);
    g_free(member->host);
    g_free(member->address);
    g_free(member->loss);
    g_free(member->hardware_fault);
    g_free(member->hang);
    g_free(member->gpus);
    g_free(member);
}

struct generation generation_new(int number) {
    return (struct generation){
        .number = number,
        .members = g_ptr_array_new_with_free_func(member_free),
        .last_output_ms = NEVER,
        .first_error_ms = NEVER,
        .in_touch_ms = NEVER,
    };
}

void generation_clear(struct generation *generation) {
    g_ptr_array_unref(generation->members);
    g_free(generation->stop_reason);
    g_free(generation->invitation);
}

void generation_free(struct generation *past) {
    generation_clear(past);
    g_free(past);
}

int64_t generation_deadline(const struct generation *generation) {
    int64_t deadline_ms = NEVER;
    FOR_EACH (struct member, member, generation->members)
        if (member->state == MEMBER_RUNNING)
            deadline_ms = MIN(deadline_ms, host_deadline(member->allocation->host));
    return deadline_ms;
}

int64_t generation_lease_end(const struct core *core, const struct generation *generation) {
    int64_t end_ms = 0;
    FOR_EACH (struct member, member, generation->members) {
        if (member->state == MEMBER_STOPPED)
            continue;
        const struct host *host = member->allocation->host;
        int64_t own_ms = host->heard_ms + MAX(host->lease_ms, core->settings.lease_ms);
        /* An agent that has announced a deadline ends its own lease then. */
        end_ms = MAX(end_ms, host->departure ? MIN(own_ms, host->shutdown_ms) : own_ms);
    }
    return end_ms + FAILURE_GRACE_MS;
}

bool member_has_living_rank(const struct member *member) {
    for (int i = 0; i < member->size; i++)
        if (rank_lives(&member->ranks[i]))
            return true;
    return false;
}

bool member_is_silent(const struct member *member) {
    return member->state != MEMBER_STOPPED && member->allocation->host->link == LINK_LOST;
}

void member_lose(struct member *member, const char *loss) {
    if (member->state == MEMBER_STOPPED)
        return;
    member->state = MEMBER_STOPPED;
    member->is_blameless |= member->allocation->host->departure != NULL;
    if (!member->loss)
        member->loss = g_strdup(loss);
}
