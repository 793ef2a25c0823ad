/* What grows with the pool is written straight out; the rest is built as trees. */
#include "coordinator/api/status.h"

#include <inttypes.h>

#include "common/json_text.h"
#include "common/secrets/secrets.h"
#include "coordinator/access/permissions.h"
#include "coordinator/api/demand_json.h"
#include "coordinator/api/event_json.h"
#include "coordinator/api/progress_json.h"
#include "coordinator/autoscale.h"
#include "coordinator/core/core.h"
#include "coordinator/core/schedule/topology/domains.h"
#include "coordinator/discovery_sync.h"
#include "coordinator/journal/journal.h"
#include "coordinator/logs/job_records.h"
#include "os/clock.h"

/* Users see a dedicated job and its hosts as tied together by this label. */
#define JOB_LABEL_FORMAT "muster.rendezvous=%016" PRIx64

static json_t *text(const char *bytes) {
    return json_of_bytes(bytes, -1);
}

static json_t *texts(char *const *items, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, text(items[i]));
    return list;
}

json_t *status_moment(int64_t moment_ms, int64_t epoch_ms) {
    return moment_ms >= NEVER ? json_null()
                              : json_string(timestamp_format(moment_ms + epoch_ms).text);
}

static json_t *number_if(bool exists, int number) {
    return exists ? json_integer(number) : json_null();
}

/* Takes over the tree. */
static char *dump(json_t *tree) {
    json_auto_t *owned = tree;
    return json_dumps(owned, JSON_COMPACT | JSON_REAL_PRECISION(12));
}

/* Leaves the object open for more. */
static void open_tree(GString *out, json_t *object) {
    g_autofree char *nodes = dump(object);
    put_open(out, NULL, '{');
    put_members(out, nodes);
}

static void put_gpu(GString *out, const struct host_gpu *gpu) {
    put_open(out, NULL, '{');
    put_text(out, "id", gpu->id);
    put_text(out, "model", gpu->model);
    put_number(out, "memory_total", (int64_t)gpu->memory_total);
    put_number(out, "memory_free", (int64_t)gpu->memory_free);
    put_text(out, "fault", gpu->fault);
    put_close(out, '}');
}

char **status_host_labels(const struct host *host) {
    const struct dedication *dedicated = &host->dedicated;
    if (!dedicated->job)
        return g_strdupv(host->labels);
    char **labels = g_new0(char *, 4);
    labels[0] = g_strdup_printf(JOB_LABEL_FORMAT, dedicated->job);
    labels[1] = g_strconcat("muster.role=", dedicated->role, NULL);
    if (dedicated->node_rank >= 0)
        labels[2] = g_strdup_printf("muster.node-rank=%d", dedicated->node_rank);
    return labels;
}

void status_put_host(GString *out, const struct host *host) {
    g_auto(GStrv) labels = status_host_labels(host);
    g_autofree char *reason = explain_host(host);
    put_open(out, NULL, '{');
    put_text(out, "name", host->name);
    put_text(out, "address", host->address);
    put_text(out, "state", host_state_name(host));
    put_text(out, "reason", reason);
    put_number(out, "slots", host_slots(host));
    put_number(out, "slots_used", host_slots_used(host));
    put_number(out, "cpus", host->cpus);
    put_open(out, "gpus", '[');
    for (size_t i = 0; i < host->gpu_count; i++)
        put_gpu(out, &host->gpus[i]);
    put_close(out, ']');
    put_texts(out, "labels", labels, g_strv_length(labels));
    put_close(out, '}');
}

json_t *status_describe_absent_host(const struct pool *pool, const char *name) {
    const char *failure = discovery_sync_launch_failure(pool->discovery_sync, name);
    const char *reason = failure ?: "discovery lists it, but no agent has joined";
    return json_pack("{s:o, s:s, s:s, s:o, s:i, s:i, s:i, s:[], s:[], s:o*}", "name", text(name),
                     "address", "", "state", "absent", "reason", text(reason), "slots", 0,
                     "slots_used", 0, "cpus", 0, "gpus", "labels", "launch_failure",
                     failure ? text(failure) : NULL);
}

static void put_hosts(GString *out, const struct pool *pool, struct deflater *deflater) {
    put_open(out, "hosts", '[');
    FOR_EACH_HOST (host, pool->core) {
        status_put_host(out, host);
        deflater_take(deflater, out);
    }
    g_autoptr(GPtrArray) absent = listing_without_agents(pool->core, false);
    FOR_EACH (char, name, absent) {
        open_tree(out, status_describe_absent_host(pool, name));
        put_close(out, '}');
    }
    put_close(out, ']');
}

static const char *rank_state_name(const struct node *node, const struct rank *rank) {
    if (rank->state == RANK_EXITED)
        return rank->is_alive ? "left" : "exited";
    if (rank->state == RANK_NOT_SPAWNED || node->state == NODE_STOPPED)
        return rank->state == RANK_RUNNING ? "lost" : "not_started";
    return rank->state == RANK_RUNNING ? "running" : "starting";
}

/* Leaves the object open for more. */
static void open_rank(GString *out, const struct node *node, int local_rank) {
    const struct rank *rank = &node->ranks[local_rank];
    size_t gpus_each = g_strv_length(node->gpus) / node->size;
    bool has_exited = rank->state == RANK_EXITED && !rank->is_alive;
    put_open(out, NULL, '{');
    put_number(out, "rank", node->first_rank + local_rank);
    put_number(out, "local_rank", local_rank);
    put_number(out, "node_rank", node->node_rank);
    put_text(out, "host", node->host);
    put_text(out, "address", node->address);
    put_number_if(out, "pid", rank->pid, rank->pid);
    put_texts(out, "gpus", node->gpus + local_rank * gpus_each, gpus_each);
    put_text(out, "state", rank_state_name(node, rank));
    put_number_if(out, "exit_code", has_exited && !rank->signo, rank->exit_code);
    put_number_if(out, "signal", rank->signo, rank->signo);
}

void status_put_rank(GString *out, const struct node *node, int local_rank) {
    open_rank(out, node, local_rank);
    progress_put_rank(out, node, local_rank);
    put_close(out, '}');
}

/* In the list of generations, ranks have only what the journal keeps. */
static void put_stored_rank(GString *out, const struct node *node, int local_rank) {
    open_rank(out, node, local_rank);
    put_close(out, '}');
}

static void put_ranks(GString *out, const struct generation *generation,
                      void (*put_rank)(GString *, const struct node *, int),
                      struct deflater *deflater) {
    put_open(out, "ranks", '[');
    FOR_EACH (struct node, node, generation->nodes) {
        for (int i = 0; i < node->size; i++)
            put_rank(out, node, i);
        deflater_take(deflater, out);
    }
    put_close(out, ']');
}

struct generation_list {
    GString *out;
    bool with_ranks;
    struct deflater *deflater;
};

static void put_generation(const struct generation *generation, int64_t epoch_ms, void *self) {
    const struct generation_list *list = self;
    int64_t ended_ms = generation->stop_reason ? generation->stop_began_ms : NEVER;
    open_tree(list->out,
              json_pack("{s:i, s:o, s:o, s:o, s:i, s:o}", "generation", generation->number, "cause",
                        text(generation->stop_reason), "started_at",
                        status_moment(generation->started_ms, epoch_ms), "ended_at",
                        status_moment(ended_ms, epoch_ms), "world_size", generation->world_size,
                        "reset_seconds", progress_describe_reset(generation->reset_ms)));
    if (list->with_ranks)
        put_ranks(list->out, generation, put_stored_rank, list->deflater);
    put_close(list->out, '}');
}

void status_put_generations(GString *out, const struct pool *pool, const struct job *job,
                            bool with_ranks, struct deflater *deflater) {
    struct generation_list list = {out, with_ranks, deflater};
    put_open(out, "generations", '[');
    journal_visit_past_generations(pool->journal, job->id, with_ranks, put_generation, &list);
    if (job->generation.number >= 0)
        put_generation(&job->generation, pool->epoch_ms, &list);
    put_close(out, ']');
}

double status_waited_seconds(const struct job *job) {
    int64_t until_ms = MIN(MIN(job->started_ms, job->ended_ms), clock_now_ms());
    return (double)(until_ms - job->submitted_ms) / SECOND_MS;
}

static json_t *describe_command(const Wire__JobSpec *spec) {
    g_autoptr(Secrets) secrets = secrets_new(spec->env, spec->n_env);
    secrets_add_command(secrets, spec->argv, spec->n_argv);
    if (spec->no_mask)
        secrets_turn_off(secrets);
    g_auto(GStrv) words = secrets_mask_command(secrets, spec->argv, spec->n_argv);
    return texts(words, spec->n_argv);
}

static json_t *describe_resources(const struct job *job) {
    const struct job_policy *policy = &job->policy;
    json_t *required = texts(policy->required_labels, g_strv_length(policy->required_labels));
    if (policy->rendezvous)
        json_array_append_new(required, json_sprintf(JOB_LABEL_FORMAT, job->key));
    g_autoptr(GPtrArray) domains = domains_name(job);
    return json_pack("{s:i, s:o, s:o, s:o, s:o, s:o}", "cpus_per_rank", policy->cpus_per_rank,
                     "gpus_per_rank", number_if(policy->gpus_per_rank >= 0, policy->gpus_per_rank),
                     "require", required, "same",
                     texts(policy->same_labels, g_strv_length(policy->same_labels)), "topology",
                     texts(policy->topology_labels, g_strv_length(policy->topology_labels)),
                     "placed_in", texts((char **)domains->pdata, domains->len));
}

static json_t *describe_blacklist(const struct job *job, int64_t epoch_ms) {
    json_t *blacklist = json_array();
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->cooldown_until_ms)
            json_array_append_new(
                blacklist, json_pack("{s:s, s:o, s:i}", "host", allocation->host->name, "until",
                                     status_moment(allocation->cooldown_until_ms, epoch_ms),
                                     "blames", allocation->blames));
    return blacklist;
}

static json_t *describe_failure(const struct failure *failure, int64_t epoch_ms) {
    if (failure->kind == FAILURE_NONE)
        return json_null();
    json_t *victims = json_array();
    for (guint i = 0; failure->victims && i < failure->victims->len; i++)
        json_array_append_new(victims, json_integer(g_array_index(failure->victims, int, i)));
    return json_pack("{s:s, s:o, s:s, s:o, s:o, s:o, s:o, s:i, s:o, s:b, s:o}", "kind",
                     failure_kind_name(failure->kind), "rank",
                     number_if(failure->rank >= 0, failure->rank), "host", failure->host,
                     "exit_code", number_if(failure->exit_code, failure->exit_code), "signal",
                     number_if(failure->signo, failure->signo), "message", text(failure->message),
                     "summary", text(failure->summary), "generation", failure->generation, "at",
                     status_moment(failure->at_ms, epoch_ms), "blames_host", failure->blames_host,
                     "victims", victims);
}

static json_t *describe_stall(const struct job *job, int64_t epoch_ms) {
    const struct stall *stall = &job->generation.stall;
    const struct awaited *awaited = &job->generation.awaited;
    if (job->phase != PHASE_RUNNING || !stall->is_announced)
        return json_null();
    return json_pack("{s:o, s:o, s:s?}", "since", status_moment(stall->since_ms, epoch_ms), "rank",
                     number_if(awaited->node != NULL, awaited->rank), "host",
                     awaited->node ? awaited->node->host : NULL);
}

static json_t *describe_stragglers(const struct job *job) {
    json_t *stragglers = json_array();
    FOR_EACH (struct node, node, job->generation.nodes)
        if (job->phase == PHASE_RUNNING && node->straggler.is_named)
            json_array_append_new(stragglers,
                                  json_pack("{s:i, s:s, s:f}", "rank", node->straggler.rank, "host",
                                            node->host, "cost", node->straggler.cost));
    return stragglers;
}

static json_t *describe_cache(const struct job *job) {
    if (!job->cache.is_used || job->phase >= PHASE_RELEASING)
        return json_null();
    struct cache_summary summary = holdings_sum_up(job);
    double age = (double)(clock_now_ms() - summary.safe_ms) / SECOND_MS;
    return json_pack("{s:o, s:o, s:o, s:I, s:o}", "step",
                     summary.newest.id ? json_integer(summary.newest.step) : json_null(),
                     "safe_step", summary.safe.id ? json_integer(summary.safe.step) : json_null(),
                     "safe_age_seconds", summary.safe.id ? json_real(age) : json_null(), "bytes",
                     (json_int_t)summary.bytes, "problem",
                     summary.problem ? text(summary.problem) : json_null());
}

json_t *status_describe_job(const struct pool *pool, const struct job *job, int queue_position) {
    const struct job_record *record = job_records_find(pool->records, job->key);
    const struct generation *generation = &job->generation;
    g_autofree char *id = g_strdup_printf("%u", job->id);
    g_autofree char *detail = explain_job(pool->core, job);
    const struct {
        const char *name;
        json_t *value;
    } fields[] = {
        {"id", text(id)},
        {"name", text(record->spec->name)},
        {"state", text(job_state_name(job))},
        {"detail", text(detail)},
        {"command", describe_command(record->spec)},
        {"min", json_integer(job->policy.min)},
        {"max", number_if(job->policy.max != UNLIMITED, job->policy.max)},
        {"unit", text(job->policy.whole_hosts ? "hosts" : "ranks")},
        {"owner", text(record->spec->owner)},
        {"priority", json_integer(job->policy.priority)},
        {"preemptible", json_boolean(job->policy.is_preemptible)},
        {"resources", describe_resources(job)},
        {"waited_seconds", json_real(status_waited_seconds(job))},
        {"queue_position", number_if(queue_position, queue_position)},
        {"exit_code", number_if(job->phase >= PHASE_RELEASING, job->exit_code)},
        {"generation", json_integer(MAX(generation->number, 0))},
        {"world_size", json_integer(job->phase == PHASE_WAITING ? 0 : generation->world_size)},
        {"in_place", json_boolean(job->is_in_place)},
        {"resets", json_integer(job->resets)},
        {"failures", json_integer(job->failures)},
        {"submitted_at", status_moment(job->submitted_ms, pool->epoch_ms)},
        {"started_at", status_moment(job->started_ms, pool->epoch_ms)},
        {"ended_at", status_moment(job->ended_ms, pool->epoch_ms)},
        {"memory_checkpoint", describe_cache(job)},
        {"datasets", json_incref(record->datasets)},
        {"blacklist", describe_blacklist(job, pool->epoch_ms)},
        {"stall", describe_stall(job, pool->epoch_ms)},
        {"stragglers", describe_stragglers(job)},
        {"last_failure", describe_failure(&job->last_failure, pool->epoch_ms)},
    };
    json_t *described = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
        json_object_set_new(described, fields[i].name, fields[i].value);
    json_object_update_new(described, progress_describe_job(job));
    return described;
}

static int compare_ids(const void *a, const void *b) {
    unsigned first = ((const struct job *)a)->id, second = ((const struct job *)b)->id;
    return (first > second) - (first < second);
}

static GList *list_jobs(const struct core *core) {
    GList *jobs = g_list_copy(core->history.head);
    FOR_EACH (struct job, job, core->active)
        jobs = g_list_prepend(jobs, job);
    return g_list_sort(jobs, compare_ids);
}

static json_t *withhold_private(json_t *described) {
    json_object_update_new(described,
                           json_pack("{s:s, s:[], s:[], s:n, s:n}", "detail", "", "command",
                                     "datasets", "last_failure", "memory_checkpoint"));
    return described;
}

static void put_jobs(GString *out, const struct pool *pool, const struct job *only,
                     const struct identity *reader, struct deflater *deflater) {
    g_autoptr(GHashTable) positions = g_hash_table_new(NULL, NULL);
    FOR_EACH (struct job, job, pool->core->active)
        if (g_str_equal(job_state_name(job), "queued"))
            g_hash_table_insert(positions, job, GUINT_TO_POINTER(g_hash_table_size(positions) + 1));
    put_open(out, "jobs", '[');
    g_autoptr(GList) jobs = only ? g_list_append(NULL, (void *)only) : list_jobs(pool->core);
    for (GList *at = jobs; at; at = at->next) {
        const struct job *job = at->data;
        int position = GPOINTER_TO_INT(g_hash_table_lookup(positions, job));
        bool is_own =
            permissions_cover_job(reader, job_records_find(pool->records, job->key)->spec);
        json_t *described = status_describe_job(pool, job, position);
        open_tree(out, is_own ? described : withhold_private(described));
        if (job->phase == PHASE_WAITING)
            put_json(out, "ranks", "[]");
        else
            put_ranks(out, &job->generation, status_put_rank, deflater);
        if (only && is_own)
            status_put_generations(out, pool, job, true, deflater);
        else if (only)
            put_json(out, "generations", "[]");
        put_close(out, '}');
        deflater_take(deflater, out);
    }
    put_close(out, ']');
}

int64_t status_disk_wait_ms(const struct pool *pool) {
    int64_t logs_ms = disk_queue_wait_ms(pool->records->disk);
    int64_t journal_ms = wait_meter_read(&pool->commits, clock_now_ms());
    return MAX(logs_ms, journal_ms);
}

char *status_describe(const struct pool *pool, const struct job *only,
                      const struct identity *reader, struct deflater *deflater) {
    GString *out = g_string_new("{");
    put_text(out, "version", MUSTER_VERSION);
    put_text(out, "journal_failure", pool->core->commit_failure);
    put_text(out, "discovery_failure", discovery_sync_failure(pool->discovery_sync));
    put_text(out, "autoscale_failure", autoscale_failure(pool->autoscale));
    g_auto(Demand) demand = demand_of_pool(pool);
    g_autofree char *members = dump(demand_describe(&demand));
    put_members(out, members);
    put_hosts(out, pool, deflater);
    put_jobs(out, pool, only, reader, deflater);
    put_close(out, '}');
    return g_string_free(out, FALSE);
}
