#include "coordinator/core/scaling/demand.h"

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/schedule/fit.h"
#include "coordinator/core/schedule/size.h"

/* A host's free part, which a job that still waits for more may count on. */
struct vacancy {
    struct host *host;
    int counted_cpus, counted_gpus;
};

struct kind {
    struct demand_kind demand;
    guint next; /* Vacancies before it have nothing left for this kind. */
};

static int granted_slots(const struct allocation *allocation) {
    return allocation ? allocation->granted : 0;
}

/* A job with no --max would want without end, so it asks only for its minimum. */
static int lacking_units(const struct job *job) {
    if (job->outcome || job->policy.rendezvous)
        return 0;
    bool wants_more = job->policy.max != UNLIMITED && job_may_grow(job);
    int units = wants_more ? job_max_units(job) : job_min_units(job);
    FOR_EACH (struct allocation, allocation, job->allocations)
        units -= job_units_of(job, allocation->granted);
    return MAX(units, 0);
}

static int room_left(const struct job *job, const struct vacancy *vacancy) {
    const struct job_policy *policy = &job->policy;
    const struct allocation *own = allocation_find(job, vacancy->host);
    if (!job_could_use(job, vacancy->host) ||
        (own && (own->cooldown_until_ms || own->spawn_error.message)) ||
        (policy->whole_hosts && (vacancy->counted_cpus > 0 || granted_slots(own) > 0)))
        return 0;
    int taken = (vacancy->counted_cpus + policy->cpus_per_rank - 1) / policy->cpus_per_rank;
    if (policy->gpus_per_rank > 0)
        taken =
            MAX(taken, (vacancy->counted_gpus + policy->gpus_per_rank - 1) / policy->gpus_per_rank);
    return MAX(job_room_on(job, vacancy->host, OTHERS_GRANTED) - granted_slots(own) - taken, 0);
}

static char *own_group(const struct job *job) {
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->granted > 0)
            return job_label_group(job, allocation->host);
    return NULL;
}

/* Returns how many of the units no vacancy can give. */
static int count_on_vacancies(const struct job *job, int units, GArray *vacancies, guint *next) {
    g_autofree char *group = own_group(job);
    for (; units > 0 && *next < vacancies->len; ++*next) {
        struct vacancy *vacancy = &g_array_index(vacancies, struct vacancy, *next);
        int room = room_left(job, vacancy);
        g_autofree char *here = room > 0 ? job_label_group(job, vacancy->host) : NULL;
        if (!here || (group && !g_str_equal(group, here)))
            continue;
        group = group ?: g_steal_pointer(&here);
        int slots = job->policy.whole_hosts ? room : MIN(room, units);
        vacancy->counted_cpus += slots * job->policy.cpus_per_rank;
        vacancy->counted_gpus += slots * MAX(job->policy.gpus_per_rank, 0);
        units -= job_units_of(job, slots);
        if (slots < room)
            break;
    }
    return units;
}

static struct kind *kind_of(const struct job *job, GHashTable *by_name, GPtrArray *kinds) {
    const struct job_policy *policy = &job->policy;
    g_autofree char *labels = g_strjoinv("\n", policy->required_labels);
    g_autofree char *name = g_strdup_printf("%d %d %d %s", policy->whole_hosts,
                                            policy->cpus_per_rank, policy->gpus_per_rank, labels);
    struct kind *kind = g_hash_table_lookup(by_name, name);
    if (!kind) {
        g_ptr_array_add(kinds, kind = g_new0(struct kind, 1));
        kind->demand.policy = policy;
        g_hash_table_insert(by_name, g_steal_pointer(&name), kind);
    }
    return kind;
}

/* A host that is yet to come is taken to be like the job's largest. */
static int slots_in_unit(const struct job *job) {
    int slots = 1;
    FOR_EACH (struct allocation, allocation, job->allocations)
        slots = MAX(slots, allocation->granted);
    return job->policy.whole_hosts ? slots : 1;
}

static void add_demands(struct demand *demand, const struct core *core, GArray *vacancies) {
    g_autoptr(GHashTable) by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_EACH (struct job, job, core->active) {
        int units = lacking_units(job);
        if (units == 0)
            continue;
        struct kind *kind = kind_of(job, by_name, demand->kinds);
        /* What this one passes over, others of its kind may be able to use. */
        bool is_choosy = *job->policy.same_labels || job->allocations->len > 0;
        guint own_next = kind->next;
        units = count_on_vacancies(job, units, vacancies, is_choosy ? &own_next : &kind->next);
        int64_t slots = (int64_t)units * slots_in_unit(job);
        kind->demand.slots += slots;
        kind->demand.gpus += slots * MAX(job->policy.gpus_per_rank, 0);
        kind->demand.hosts += job->policy.whole_hosts ? units : 0;
    }
    for (guint i = demand->kinds->len; i-- > 0;) {
        const struct demand_kind *kind = demand->kinds->pdata[i];
        demand->slots += kind->slots;
        demand->gpus += kind->gpus;
        if (kind->slots == 0)
            g_ptr_array_remove_index(demand->kinds, i);
    }
}

/* One that an operator has drained is theirs to deal with. */
static bool is_idle(const struct vacancy *vacancy, int64_t unused_since_ms) {
    const struct host *host = vacancy->host;
    if (host->drain || host->shutdown_reason || host->dedicated.job)
        return false;
    return host->is_offered || (vacancy->counted_cpus == 0 && !host_is_in_use(host) &&
                                MAX(host->used_ms, host->joined_ms) <= unused_since_ms);
}

struct demand demand_measure(const struct core *core, int64_t now_ms, int64_t idle_timeout_ms) {
    struct demand demand = {.kinds = g_ptr_array_new_with_free_func(g_free),
                            .idle_hosts = g_ptr_array_new()};
    /* Until the pool is whole again, it would seem to lack what is about to come back. */
    if (core_awaits_reconnects(core))
        return demand;
    g_autoptr(GArray) vacancies = g_array_new(FALSE, FALSE, sizeof(struct vacancy));
    FOR_EACH_HOST (host, core)
        if (host_is_connected(host) && host_slots_used(host) < MAX(host->cpus, 1))
            g_array_append_val(vacancies, (struct vacancy){host});
    add_demands(&demand, core, vacancies);
    for (guint i = 0; i < vacancies->len; i++) {
        const struct vacancy *vacancy = &g_array_index(vacancies, struct vacancy, i);
        if (is_idle(vacancy, now_ms - idle_timeout_ms))
            g_ptr_array_add(demand.idle_hosts, vacancy->host);
    }
    return demand;
}

void demand_clear(struct demand *demand) {
    g_clear_pointer(&demand->kinds, g_ptr_array_unref);
    g_clear_pointer(&demand->idle_hosts, g_ptr_array_unref);
}
