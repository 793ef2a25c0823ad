#include "coordinator/core/snapshot.h"

#include "common/each.h"
#include "common/error.h"
#include "common/json_text.h"
#include "coordinator/core/fields.h"
#include "coordinator/core/health/blame.h"
#include "coordinator/core/lifecycle/jobs.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/reclaim.h"
#include "coordinator/core/schedule/listing.h"

// clang-format off
#define FIELD(name, type, in, field) {name, FIELD_##type, offsetof(struct in, field)}

static const struct field host_fields[] = {
    FIELD("name", TEXT, host, name),
    FIELD("address", TEXT, host, address),
    FIELD("peer_address", TEXT, host, peer_address),
    FIELD("coordinator_address", TEXT, host, coordinator_address),
    FIELD("incarnation", INT64, host, incarnation),
    FIELD("keeps_history", BOOL, host, keeps_history),
    FIELD("labels", TEXTS, host, labels),
    FIELD("dedicated_job", INT64, host, dedicated.job),
    FIELD("node_rank", INT, host, dedicated.node_rank),
    FIELD("role", TEXT, host, dedicated.role),
    FIELD("cpus", INT, host, cpus),
    FIELD("lease", INT64, host, lease_ms),
    FIELD("loss", TEXT, host, loss),
    FIELD("drain", INT, host, drain),
    FIELD("drain_deadline", MOMENT, host, drain_deadline_ms),
    FIELD("drain_is_rehearsal", BOOL, host, drain_is_chaos),
    FIELD("is_offered", BOOL, host, is_offered),
    FIELD("offered", MOMENT, host, offered_ms),
    FIELD("is_listed", BOOL, host, is_listed),
    FIELD("slot_cap", INT, host, slot_cap),
    {0},
};

static const struct field gpu_fields[] = {
    FIELD("id", ID, host_gpu, id),
    FIELD("model", ID, host_gpu, model),
    {0},
};

static const struct field job_fields[] = {
    FIELD("min", INT, job, policy.min),
    FIELD("max", INT, job, policy.max),
    FIELD("gpus_per_rank", INT, job, policy.gpus_per_rank),
    FIELD("phase", INT, job, phase),
    FIELD("is_in_doubt", BOOL, job, recovery.is_in_doubt),
    FIELD("known_position", INT64, job, recovery.position),
    FIELD("least_generation", INT, job, least_generation),
    FIELD("has_run", BOOL, job, has_run),
    FIELD("is_in_place", BOOL, job, is_in_place),
    FIELD("keeps_home_ranks", BOOL, job, keeps_home_ranks),
    FIELD("kept_ranks", INT, job, kept_ranks),
    FIELD("kept_units", INT, job, kept_units),
    FIELD("uses_cache", BOOL, job, cache.is_used),
    FIELD("commit_floor", INT64, job, cache.floor),
    FIELD("commit_ceiling", INT64, job, cache.ceiling),
    FIELD("offered_to", INT, job, cache.offered_to),
    FIELD("why_no_offer", TEXT, job, cache.why_no_offer),
    FIELD("has_resumed", BOOL, job, cache.has_resumed),
    FIELD("shard_was_refused", BOOL, job, cache.was_refused),
    FIELD("has_failed_to_copy", BOOL, job, cache.has_failed_to_copy),
    FIELD("reset_reason", TEXT, job, reset_reason),
    FIELD("reset_began", MOMENT, job, reset_began_ms),
    FIELD("previous_size", INT, job, previous_size),
    FIELD("is_owed_growth", BOOL, job, is_owed_growth),
    FIELD("owed_size", INT, job, owed_size),
    FIELD("resets", INT, job, resets),
    FIELD("failures", INT, job, failures),
    FIELD("failed_after", INT64, job, failed_after_ms),
    FIELD("failed_size", INT, job, failed_size),
    FIELD("forgiven", INT, job, forgiven),
    FIELD("backoff_streak", INT, job, backoff.streak),
    FIELD("backoff_until", MOMENT, job, backoff.until_ms),
    FIELD("has_grown", BOOL, job, damping.has_grown),
    FIELD("grown", MOMENT, job, damping.grown_ms),
    FIELD("growths_undone", INT, job, damping.undone),
    FIELD("growth_hold", INT64, job, damping.hold_ms),
    FIELD("slow_ranks", INTS, job, slow_ranks),
    FIELD("starved", INT64, job, below_minimum.elapsed_ms),
    FIELD("steady", INT64, job, steady.elapsed_ms),
    FIELD("has_steps", BOOL, job, goodput.has_steps),
    FIELD("goodput_is_bound", BOOL, job, goodput.is_upper_bound),
    FIELD("has_counted_anew", BOOL, job, goodput.has_counted_anew),
    FIELD("step", INT64, job, goodput.step),
    FIELD("fault", MOMENT, job, goodput.fault_ms),
    FIELD("fault_generation", INT, job, goodput.fault_generation),
    FIELD("last_reset", INT64, job, last_reset_ms),
    FIELD("kept", INT64, job, goodput.past.kept_ms),
    FIELD("lost_reset", INT64, job, goodput.past.lost_ms[LOSS_RESET]),
    FIELD("lost_startup", INT64, job, goodput.past.lost_ms[LOSS_STARTUP]),
    FIELD("lost_imports", INT64, job, goodput.past.lost_ms[LOSS_IMPORTS]),
    FIELD("lost_loading", INT64, job, goodput.past.lost_ms[LOSS_LOADING]),
    FIELD("lost_saving", INT64, job, goodput.past.lost_ms[LOSS_SAVING]),
    FIELD("lost_pauses", INT64, job, goodput.past.lost_ms[LOSS_PAUSES]),
    FIELD("lost_repeated", INT64, job, goodput.past.lost_ms[LOSS_REPEATED]),
    FIELD("lost_shutdown", INT64, job, goodput.past.lost_ms[LOSS_SHUTDOWN]),
    FIELD("reached", INT64, job, goodput.past.reached),
    FIELD("step_time", INT64, job, goodput.past.step_us),
    FIELD("rest", INT64, job, goodput.past.rest_ms),
    FIELD("rest_loss", INT, job, goodput.past.rest_loss),
    FIELD("run_heard", MOMENT, job, goodput.run.heard_ms),
    FIELD("run_exit", MOMENT, job, goodput.run.exit_ms),
    FIELD("run_fallen", INT64, job, goodput.run.fallen),
    FIELD("run_counts_anew", BOOL, job, goodput.run.counts_anew),
    FIELD("run_first", MOMENT, job, goodput.run.first_ms),
    FIELD("run_last", MOMENT, job, goodput.run.last_ms),
    FIELD("run_steps", INT64, job, goodput.run.steps),
    FIELD("run_usual", INT64, job, goodput.run.usual_us),
    FIELD("run_is_numbered", BOOL, job, goodput.run.is_numbered),
    FIELD("run_from", INT64, job, goodput.run.from),
    FIELD("run_to", INT64, job, goodput.run.to),
    FIELD("run_imports", INT64, job, goodput.run.imports_ms),
    FIELD("run_loading", INT64, job, goodput.run.loading_ms),
    FIELD("run_saving", INT64, job, goodput.run.saving_ms),
    FIELD("run_final_saving", INT64, job, goodput.run.final_saving_ms),
    FIELD("run_idle", INT64, job, goodput.run.idle_ms),
    FIELD("outcome", INT, job, outcome),
    FIELD("exit_code", INT, job, exit_code),
    FIELD("outcome_detail", TEXT, job, outcome_detail),
    FIELD("commander", TEXT, job, commander),
    FIELD("limit_code", INT, job, limit.code),
    FIELD("limit_allowed", INT64, job, limit.allowed),
    FIELD("limit_reached", INT64, job, limit.reached),
    FIELD("limit_cause", TEXT, job, limit.cause),
    FIELD("submitted", MOMENT, job, submitted_ms),
    FIELD("started", MOMENT, job, started_ms),
    FIELD("ended", MOMENT, job, ended_ms),
    {0},
};

static const struct field commit_fields[] = {
    FIELD("id", INT64, memory_commit, id),
    FIELD("step", INT64, memory_commit, step),
    FIELD("world_size", INT, memory_commit, world_size),
    FIELD("is_suspect", BOOL, memory_commit, is_suspect),
    {0},
};

static const struct field failure_fields[] = {
    FIELD("kind", INT, failure, kind),
    FIELD("generation", INT, failure, generation),
    FIELD("at", MOMENT, failure, at_ms),
    FIELD("rank", INT, failure, rank),
    FIELD("host", TEXT, failure, host),
    FIELD("exit_code", INT, failure, exit_code),
    FIELD("signal", INT, failure, signo),
    FIELD("blames_host", BOOL, failure, blames_host),
    FIELD("summary", TEXT, failure, summary),
    FIELD("message", TEXT, failure, message),
    FIELD("victims", INTS, failure, victims),
    {0},
};

static const struct field allocation_fields[] = {
    FIELD("is_engaged", BOOL, allocation, is_known_to_agent),
    FIELD("warm", INT, allocation, warm),
    FIELD("home_ranks", INTS, allocation, home_ranks),
    FIELD("blames", INT, allocation, blames),
    FIELD("cooldowns", INT, allocation, cooldowns),
    FIELD("cooldown_until", MOMENT, allocation, cooldown_until_ms),
    FIELD("failures", INT, allocation, failures),
    FIELD("refunded", INT, allocation, refunded),
    FIELD("is_refundable", BOOL, allocation, is_refundable),
    FIELD("unreachable", TEXT, allocation, unreachable),
    FIELD("unreachable_peer", TEXT, allocation, unreachable_peer),
    FIELD("slow_link", TEXT, allocation, slow_link),
    FIELD("slowness", TEXT, allocation, slowness),
    FIELD("had_straggler", BOOL, allocation, had_straggler),
    FIELD("straggler_rank", INT, allocation, straggler_rank),
    {0},
};

static const struct field generation_fields[] = {
    FIELD("number", INT, generation, number),
    FIELD("is_announced", BOOL, generation, is_announced),
    FIELD("is_in_home_order", BOOL, generation, is_in_home_order),
    FIELD("is_wrong_size", BOOL, generation, is_wrong_size),
    FIELD("started", MOMENT, generation, started_ms),
    FIELD("stop_began", MOMENT, generation, stop_began_ms),
    FIELD("reset", INT64, generation, reset_ms),
    FIELD("kill", MOMENT, generation, kill_ms),
    FIELD("write_kill", MOMENT, generation, write_kill_ms),
    FIELD("stop_is_planned", BOOL, generation, stop_is_planned),
    FIELD("stop_is_free", BOOL, generation, stop_is_free),
    FIELD("stop_reason", TEXT, generation, stop_reason),
    FIELD("invitation", TEXT, generation, invitation),
    FIELD("invitation_ends", MOMENT, generation, invitation_ends_ms),
    {0},
};

static const struct field node_fields[] = {
    FIELD("host", TEXT, node, host),
    FIELD("address", TEXT, node, address),
    FIELD("incarnation", INT64, node, incarnation),
    FIELD("size", INT, node, size),
    FIELD("gpus", IDS, node, gpus),
    FIELD("state", INT, node, state),
    FIELD("is_unknown", BOOL, node, is_unknown),
    FIELD("is_survivor", BOOL, node, is_survivor),
    FIELD("loss", TEXT, node, loss),
    FIELD("is_excused", BOOL, node, is_blameless),
    FIELD("hardware_fault", TEXT, node, hardware_fault),
    FIELD("hang", TEXT, node, hang),
    FIELD("hung_rank", INT, node, hung_rank),
    {0},
};

static const struct field rank_fields[] = {
    FIELD("state", INT, rank, state),
    FIELD("pid", INT, rank, pid),
    FIELD("exit_code", INT, rank, exit_code),
    FIELD("signal", INT, rank, signo),
    FIELD("after_notice", BOOL, rank, after_notice),
    FIELD("by_our_signal", BOOL, rank, by_our_signal),
    FIELD("had_raised", BOOL, rank, had_raised),
    FIELD("out_of_memory", BOOL, rank, out_of_memory),
    FIELD("is_alive", BOOL, rank, is_alive),
    FIELD("lost_peer", BOOL, rank, lost_peer),
    FIELD("message", TEXT, rank, message),
    FIELD("exit_order", INT64, rank, exit_order),
    {0},
};
// clang-format on

static void open_object(GString *out, const char *name, const struct field *fields,
                        const void *from, int64_t epoch_ms) {
    put_open(out, name, '{');
    fields_save(out, fields, from, epoch_ms);
}

static void save_object(GString *out, const char *name, const struct field *fields,
                        const void *from, int64_t epoch_ms) {
    open_object(out, name, fields, from, epoch_ms);
    put_close(out, '}');
}

char *host_save(const struct host *host, int64_t epoch_ms) {
    GString *out = g_string_new(NULL);
    open_object(out, NULL, host_fields, host, epoch_ms);
    put_number(out, "link", host->link);
    put_open(out, "gpus", '[');
    for (size_t i = 0; i < host->gpu_count; i++)
        save_object(out, NULL, gpu_fields, &host->gpus[i], epoch_ms);
    put_close(out, ']');
    put_close(out, '}');
    return g_string_free(out, FALSE);
}

static bool has_first_gpus(const struct node *node) {
    const struct host *host = node->allocation->host;
    for (size_t i = 0; node->gpus[i]; i++)
        if (i == host->gpu_count || node->gpus[i] != host->gpus[i].id)
            return false;
    return host->incarnation == node->incarnation;
}

/* GPU ids would be most of the snapshot that a start waits for, and the host's has them too. */
static void save_node(GString *out, const struct node *node, int64_t epoch_ms) {
    bool has_news = node->summary.starting < node->size;
    struct node saved = *node;
    if (!has_news && node->state != NODE_STOPPED && node->allocation && has_first_gpus(node))
        saved.gpus = NULL;
    open_object(out, NULL, node_fields, &saved, epoch_ms);
    put_open(out, "ranks", '[');
    for (int i = 0; has_news && i < node->size; i++)
        save_object(out, NULL, rank_fields, &node->ranks[i], epoch_ms);
    put_close(out, ']');
    put_close(out, '}');
}

static void save_generation(GString *out, const struct generation *generation, int64_t epoch_ms) {
    open_object(out, "generation", generation_fields, generation, epoch_ms);
    put_open(out, "members", '[');
    FOR_EACH (struct node, node, generation->nodes)
        save_node(out, node, epoch_ms);
    put_close(out, ']');
    put_close(out, '}');
}

void job_save(GString *out, const struct job *job, int64_t epoch_ms) {
    fields_save(out, job_fields, job, epoch_ms);
    put_open(out, "seats", '{');
    FOR_EACH (struct allocation, allocation, job->allocations)
        save_object(out, allocation->host->key, allocation_fields, allocation, epoch_ms);
    put_close(out, '}');
    save_generation(out, &job->generation, epoch_ms);
    put_open(out, "offered", '[');
    for (int i = 0; i < OFFERED_MAX && job->cache.offered[i].id; i++)
        save_object(out, NULL, commit_fields, &job->cache.offered[i], epoch_ms);
    put_close(out, ']');
    save_object(out, "last_failure", failure_fields, &job->last_failure, epoch_ms);
    if (job_had_room(job)) {
        guint count;
        g_autofree char **keys = (char **)g_hash_table_get_keys_as_array(job->comers, &count);
        put_texts(out, "comers", keys, count);
    }
}

char *past_generation_save(const struct generation *past, int64_t epoch_ms) {
    GString *out = g_string_new(NULL);
    open_object(out, NULL, generation_fields, past, epoch_ms);
    put_number(out, "world_size", past->world_size);
    put_close(out, '}');
    return g_string_free(out, FALSE);
}

char *past_nodes_save(const struct generation *past) {
    GString *out = g_string_new("[");
    FOR_EACH (struct node, node, past->nodes) {
        open_object(out, NULL, node_fields, node, 0);
        put_open(out, "ranks", '[');
        for (int i = 0; i < node->size; i++) {
            struct rank saved = node->ranks[i];
            saved.message = NULL; /* It may be long, and the job's log has it. */
            save_object(out, NULL, rank_fields, &saved, 0);
        }
        put_close(out, ']');
        put_close(out, '}');
    }
    put_close(out, ']');
    return g_string_free(out, FALSE);
}

/* Whether it is still there is not known, so it gets the time to dial again, and a whole lease. */
bool core_restore_host(struct core *core, const json_t *saved, int64_t epoch_ms) {
    const char *name = json_string_value(json_object_get(saved, "name"));
    const json_t *gpus = json_object_get(saved, "gpus");
    json_int_t link = json_integer_value(json_object_get(saved, "link"));
    if (!name || core_find_host(core, name) || link < LINK_UP || link > LINK_LEFT)
        return false;
    struct host *host = host_add(core, name);
    fields_restore(host_fields, host, saved, epoch_ms);
    host->gpu_count = json_array_size(gpus);
    host->gpus = g_new0(struct host_gpu, host->gpu_count);
    bool is_whole = host->address && host->peer_address && host->coordinator_address &&
                    (host->loss || link <= LINK_CLOSED);
    for (size_t i = 0; i < host->gpu_count; i++) {
        fields_restore(gpu_fields, &host->gpus[i], json_array_get(gpus, i), epoch_ms);
        is_whole &= host->gpus[i].id != NULL;
    }
    host->heard_ms = core->now_ms;
    host->awaits_reconnect = link <= LINK_CLOSED;
    host_set_link(core, host, link == LINK_UP ? LINK_CLOSED : (enum link_state)link);
    host_match_listing(core, host);
    core->timeouts_resume_ms = core->now_ms + core->settings.host_timeout_ms;
    core->wake_ms = core->now_ms; /* A stall before the first round is one too. */
    return is_whole;
}

static void restore_allocation(struct core *core, struct job *job, struct node *node) {
    struct host *host = core_find_host(core, node->host);
    node->allocation = host ? allocation_find(job, host) : NULL;
    if (node->allocation) {
        node->allocation->node = node;
        node->allocation->has_had_ranks = true;
    }
    /* Its start may have gone out after the snapshot was taken. */
    if (node->state == NODE_PLACED)
        node->state = NODE_RUNNING;
    if (node->allocation && host->incarnation == node->incarnation && host->link <= LINK_LOST) {
        allocation_reclaim(node->allocation);
        return;
    }
    if (node->state != NODE_STOPPED && !node->loss)
        node->loss = g_strdup("was lost while the coordinator was away");
    node->state = NODE_STOPPED;
    node->is_survivor = false;
}

/* They are unknown only if its agent has been replaced since, and then its ranks are gone. */
static void restore_first_gpus(struct core *core, struct node *node, size_t count) {
    const struct host *host = core_find_host(core, node->host);
    bool is_known = host && host->incarnation == node->incarnation && host->gpu_count >= count;
    node->gpus = g_renew(char *, node->gpus, count + 1);
    for (size_t i = 0; i < count; i++)
        node->gpus[i] = (char *)(is_known ? host->gpus[i].id : g_intern_static_string(""));
    node->gpus[count] = NULL;
}

/* Returns NULL, having appended one without ranks, if it makes no sense. */
static struct node *append_node(struct generation *generation, const json_t *saved,
                                int64_t epoch_ms) {
    struct node *node = g_new0(struct node, 1);
    node->node_rank = (int)generation->nodes->len;
    node->first_rank = generation->world_size;
    g_ptr_array_add(generation->nodes, node);
    fields_restore(node_fields, node, saved, epoch_ms);
    if (!node->host || !node->address || node->size < 1 || node->size > HOST_CPUS_MAX ||
        (unsigned)node->hung_rank >= (unsigned)node->size) {
        node->size = 0;
        return NULL;
    }
    generation->world_size += node->size;
    node->ranks = g_new0(struct rank, node->size);
    for (int i = 0; i < node->size; i++)
        fields_restore(rank_fields, &node->ranks[i],
                       json_array_get(json_object_get(saved, "ranks"), i), epoch_ms);
    return node;
}

static bool restore_node(struct core *core, struct job *job, const json_t *saved,
                         int64_t epoch_ms) {
    struct node *node = append_node(&job->generation, saved, epoch_ms);
    if (!node)
        return false;
    size_t gpu_count = (size_t)node->size * job->policy.gpus_per_rank;
    if (!*node->gpus && gpu_count <= HOST_CPUS_MAX)
        restore_first_gpus(core, node, gpu_count);
    if (g_strv_length(node->gpus) != gpu_count)
        return false;
    for (int i = 0; i < node->size; i++)
        core->exits_heard = MAX(core->exits_heard, node->ranks[i].exit_order);
    node_sum_up(node);
    if (job->phase != PHASE_DONE)
        restore_allocation(core, job, node);
    return true;
}

struct generation *past_generation_restore(const json_t *saved, const char *nodes) {
    struct generation past = generation_new(0);
    fields_restore(generation_fields, &past, saved, 0);
    /* One node at a time: a tree of them all would double the memory of a large pool. */
    const char *end = nodes ? nodes + strlen(nodes) : NULL;
    json_error_t parsed;
    for (const char *at = nodes; at && (*at == '[' || *at == ','); at += 1 + parsed.position) {
        json_auto_t *item = json_loadb(at + 1, end - at - 1, JSON_DISABLE_EOF_CHECK, &parsed);
        if (!item || !append_node(&past, item, 0))
            break;
    }
    past.world_size = (int)json_integer_value(json_object_get(saved, "world_size"));
    return g_memdup2(&past, sizeof past);
}

static bool makes_sense(const struct job *job) {
    struct muster_error err;
    bool needs_nodes = job->phase == PHASE_RUNNING || job->phase == PHASE_STOPPING;
    return job_policy_check(&job->policy, &err) == 0 && (unsigned)job->phase <= PHASE_DONE &&
           (!job->kept_units || policy_allows_size(&job->policy, job->kept_units)) &&
           (unsigned)job->outcome <= OUTCOME_CANCELLED &&
           (unsigned)job->limit.code <= JOB_LIMIT_ELASTIC_TIMEOUT &&
           (unsigned)job->last_failure.kind <= FAILURE_SPAWN &&
           (job->outcome || job->phase < PHASE_RELEASING) &&
           (job->generation.nodes->len > 0 || !needs_nodes);
}

static int compare_ends(const void *a, const void *b, void *unused) {
    return ((const struct job *)a)->ended_ms > ((const struct job *)b)->ended_ms ? 1 : -1;
}

const struct job *core_restore_job(struct core *core, struct job_name name,
                                   const struct job_policy *policy, const json_t *saved,
                                   int64_t epoch_ms) {
    if (core_find_job(core, name.key))
        return NULL;
    struct job *job = job_add(core, name, policy);
    job_activate(core, job);
    fields_restore(job_fields, job, saved, epoch_ms);
    for (int i = 0; i < OFFERED_MAX; i++)
        fields_restore(commit_fields, &job->cache.offered[i],
                       json_array_get(json_object_get(saved, "offered"), i), epoch_ms);
    fields_restore(failure_fields, &job->last_failure, json_object_get(saved, "last_failure"),
                   epoch_ms);
    const char *key;
    const json_t *item;
    json_object_foreach (json_object_get(saved, "seats"), key, item) {
        struct host *host = core_find_host(core, key);
        if (!host)
            continue;
        struct allocation *allocation = allocation_obtain(job, host);
        fields_restore(allocation_fields, allocation, item, epoch_ms);
        if (host->link > LINK_LOST)
            allocation_clear_agent_state(allocation);
    }
    const json_t *generation = json_object_get(saved, "generation");
    fields_restore(generation_fields, &job->generation, generation, epoch_ms);
    size_t i;
    json_array_foreach (json_object_get(generation, "members"), i, item)
        if (!restore_node(core, job, item, epoch_ms))
            return NULL;
    json_array_foreach (json_object_get(saved, "comers"), i, item)
        if (json_is_string(item))
            job_add_comer(job, json_string_value(item));
    job->saved = job_stage(job);
    job->has_unsaved_spec = false;
    if (!job->outcome)
        g_clear_pointer(&job->commander, g_free);
    job->generation.last_output_ms = core->now_ms;
    job->shortage_is_reported = job->phase == PHASE_WAITING;
    if (job->phase == PHASE_DONE) {
        g_ptr_array_remove(core->active, job);
        g_queue_insert_sorted(&core->history, job, compare_ends, NULL);
    }
    return makes_sense(job) ? job : NULL;
}

void core_shift_restored(struct core *core, int64_t by_ms) {
    FOR_EACH_HOST (host, core)
        fields_shift(host_fields, host, by_ms);
    FOR_EACH (struct job, job, core->active) {
        if (!job->recovery.has_unchecked_moments || job->outcome)
            continue;
        fields_shift(job_fields, job, by_ms);
        fields_shift(failure_fields, &job->last_failure, by_ms);
        fields_shift(generation_fields, &job->generation, by_ms);
        FOR_EACH (struct allocation, allocation, job->allocations)
            fields_shift(allocation_fields, allocation, by_ms);
    }
}
