#include "coordinator/api/demand_json.h"

#include "coordinator/api/event_json.h"
#include "coordinator/coordinator.h"
#include "os/clock.h"

struct demand demand_of_pool(const struct pool *pool) {
    return demand_measure(pool->core, clock_now_ms(), pool->options->idle_timeout_ms ?: NEVER);
}

static json_t *describe_kind(const struct demand_kind *kind) {
    const struct job_policy *policy = kind->policy;
    json_t *labels = json_array();
    for (char **label = policy->required_labels; *label; label++)
        json_array_append_new(labels, json_of_bytes(*label, -1));
    return json_pack("{s:o, s:i, s:o?, s:I, s:I, s:o?}", "labels", labels, "cpus_per_rank",
                     policy->cpus_per_rank, "gpus_per_rank",
                     policy->gpus_per_rank >= 0 ? json_integer(policy->gpus_per_rank) : NULL,
                     "slots_wanted", (json_int_t)kind->slots, "gpus_wanted", (json_int_t)kind->gpus,
                     "hosts_wanted", policy->whole_hosts ? json_integer(kind->hosts) : NULL);
}

json_t *demand_describe(const struct demand *demand) {
    json_t *kinds = json_array(), *idle = json_array();
    FOR_EACH (struct demand_kind, kind, demand->kinds)
        json_array_append_new(kinds, describe_kind(kind));
    FOR_EACH (struct host, host, demand->idle_hosts)
        json_array_append_new(idle, json_of_bytes(host->name, -1));
    return json_pack("{s:I, s:I, s:o, s:o}", "slots_wanted", (json_int_t)demand->slots,
                     "gpus_wanted", (json_int_t)demand->gpus, "idle_hosts", idle, "demands", kinds);
}
