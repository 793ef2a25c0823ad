#include "coordinator/http/metrics.h"

#include <inttypes.h>
#include <math.h>

#include "common/text.h"
#include "coordinator/api/demand_json.h"
#include "coordinator/api/progress_json.h"
#include "coordinator/api/status.h"
#include "coordinator/autoscale.h"
#include "coordinator/core/core.h"
#include "coordinator/core/progress/goodput.h"
#include "coordinator/discovery_sync.h"
#include "coordinator/http/totals.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/server/session.h"
#include "os/clock.h"
#include "os/log/queue.h"

#define JOBS_MAX 500
#define HOSTS_MAX 1000
/* So that a scrape sees how a job ended. */
#define ENDED_JOBS_STAY_MS (10 * MINUTE_MS)

static void begin_family(struct evbuffer *out, const char *name, const char *help) {
    evbuffer_add_printf(out, "# HELP muster_%s %s.\n# TYPE muster_%s %s\n", name, help, name,
                        g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

static char *label_escape(const char *text) {
    g_autofree char *line = text_one_line(text);
    GString *escaped = g_string_new(line);
    g_string_replace(escaped, "\\", "\\\\", 0);
    g_string_replace(escaped, "\"", "\\\"", 0);
    return g_string_free(escaped, FALSE);
}

static void write_value(struct evbuffer *out, const char *name, const char *help, int64_t value) {
    begin_family(out, name, help);
    evbuffer_add_printf(out, "muster_%s %" PRId64 "\n", name, value);
}

static void write_counts(struct evbuffer *out, const char *name, const char *help,
                         const char *label, GTree *counts) {
    begin_family(out, name, help);
    for (GTreeNode *at = g_tree_node_first(counts); at; at = g_tree_node_next(at))
        evbuffer_add_printf(out, "muster_%s{%s=\"%s\"} %zu\n", name, label,
                            (char *)g_tree_node_key(at), *(size_t *)g_tree_node_value(at));
}

static void write_pool(const struct pool *pool, struct evbuffer *out) {
    struct totals totals = totals_count(pool->core);
    write_counts(out, "hosts", "Hosts in each state", "state", totals.hosts);
    write_counts(out, "jobs", "Remembered jobs in each state", "state", totals.jobs);
    write_value(out, "slots", "Slots that are in use or could be", totals.slots);
    write_value(out, "slots_used", "Slots that have a rank", totals.slots_used);
    g_auto(Demand) demand = demand_of_pool(pool);
    write_value(out, "slots_wanted", "Slots that jobs lack", demand.slots);
    write_value(out, "gpus_wanted", "The GPUs of those", demand.gpus);
    write_value(out, "hosts_idle", "Hosts without work for --idle-timeout", demand.idle_hosts->len);
    write_value(out, "autoscale_failing", "1 while the --autoscale command fails",
                autoscale_failure(pool->autoscale) != NULL);
    write_value(out, "gpus", "GPUs of connected hosts", totals.gpus);
    write_value(out, "gpus_faulty", "GPUs that are out of use", totals.faulty_gpus);
    write_value(out, "gpu_memory_bytes", "Memory of all GPUs", totals.gpu_memory_total);
    write_value(out, "gpu_memory_free_bytes", "Free memory of all GPUs", totals.gpu_memory_free);
    write_value(out, "discovery_failing", "1 while discovery fails",
                discovery_sync_failure(pool->discovery_sync) != NULL);
    write_value(out, "journal_failing", "1 while the journal cannot be written",
                pool->core->commit_failure != NULL);
    totals_clear(&totals);
}

static void write_seconds(struct evbuffer *out, const char *name, const char *help, int64_t ms) {
    begin_family(out, name, help);
    evbuffer_add_printf(out, "muster_%s %.3f\n", name, (double)ms / SECOND_MS);
}

static void write_storage(const struct pool *pool, struct evbuffer *out) {
    const struct state_space *space = pool->records->space;
    write_value(out, "state_bytes", "Size of the state directory", state_space_used(space));
    write_value(out, "state_limit_bytes", "Its --max-state-size", space->limit);
    write_value(out, "logs_removed_bytes_total", "Logs removed for room", space->removed_bytes);
    write_seconds(out, "disk_wait_seconds", "Longest wait for the disk in the last minute",
                  status_disk_wait_ms(pool));
    write_seconds(out, "stderr_wait_seconds", "Longest wait for stderr in the last minute",
                  log_queue_wait_ms());
    write_value(out, "stderr_dropped_lines_total", "Lines that stderr did not take in time",
                (int64_t)log_queue_dropped_lines());
}

static void write_slow_hosts(const struct core *core, bool is_of_disk, struct evbuffer *out) {
    const char *family = is_of_disk ? "host_disk_wait_seconds" : "host_stderr_wait_seconds";
    begin_family(out, family,
                 "An agent's longest such wait in the last minute, if a second or more");
    int written = 0;
    FOR_EACH_HOST (host, core) {
        const struct session *agent = host->connection ? host->connection->context : NULL;
        int64_t wait_ms = !agent ? 0 : is_of_disk ? agent->disk_wait_ms : agent->stderr_wait_ms;
        if (wait_ms <= 0 || written++ >= HOSTS_MAX)
            continue;
        g_autofree char *name = label_escape(host->name);
        evbuffer_add_printf(out, "muster_%s{host=\"%s\"} %.3f\n", family, name,
                            (double)wait_ms / SECOND_MS);
    }
}

static void write_idle_hosts(const struct core *core, struct evbuffer *out) {
    begin_family(out, "host_not_ready", "1 for each host that has joined and is not ready");
    int written = 0;
    FOR_EACH_HOST (host, core) {
        const char *state = host_state_name(host);
        if (g_str_equal(state, "ready") || written++ >= HOSTS_MAX)
            continue;
        g_autofree char *name = label_escape(host->name);
        evbuffer_add_printf(out, "muster_host_not_ready{host=\"%s\",state=\"%s\"} 1\n", name,
                            state);
    }
}

static double world_size(const struct job *job) {
    return job->phase == PHASE_RUNNING ? job->generation.world_size : 0;
}

static double resets(const struct job *job) {
    return job->resets;
}

static double failures(const struct job *job) {
    return job->failures;
}

static double blacklisted_hosts(const struct job *job) {
    int count = 0;
    FOR_EACH (struct allocation, allocation, job->allocations)
        count += allocation->cooldown_until_ms != 0;
    return count;
}

static double step(const struct job *job) {
    return job->goodput.has_steps ? (double)job->goodput.step : NAN;
}

static double goodput(const struct job *job) {
    return goodput_share(job, clock_now_ms());
}

static double last_reset_seconds(const struct job *job) {
    return job->last_reset_ms ? (double)job->last_reset_ms / SECOND_MS : NAN;
}

static double stalled(const struct job *job) {
    return job->phase == PHASE_RUNNING && job->generation.stall.is_announced;
}

static const struct job_family {
    const char *name, *help;
    double (*read)(const struct job *job); /* NaN for no value. */
} job_families[] = {
    {"job_world_size", "Ranks that are running", world_size},
    {"job_resets_total", "Resets", resets},
    {"job_failures", "Failures that count against --max-failures", failures},
    {"job_blacklisted_hosts", "Hosts that are excluded for a cooldown", blacklisted_hosts},
    {"job_step", "A job's latest step", step},
    {"job_steps_per_second", "A job's recent steps per second", progress_steps_per_second},
    {"job_goodput_ratio", "Share of a job's time spent on steps that were kept", goodput},
    {"job_last_reset_seconds", "Time from a job's last fault to its next step", last_reset_seconds},
    {"job_stalled", "1 while a job is stalled", stalled},
    {"job_straggler_cost_ratio", "Share of a job's time that a straggler costs it now",
     stragglers_cost},
    {"job_waited_seconds", "Time from submission to start", status_waited_seconds},
};

static GPtrArray *jobs_to_show(const struct core *core) {
    GPtrArray *jobs = g_ptr_array_new();
    FOR_EACH (struct job, job, core->active)
        if (job->started_ms < NEVER)
            g_ptr_array_add(jobs, job);
    for (const GList *at = core->history.tail; at; at = at->prev)
        if (clock_now_ms() - ((struct job *)at->data)->ended_ms < ENDED_JOBS_STAY_MS)
            g_ptr_array_add(jobs, at->data);
    FOR_EACH (struct job, job, core->active)
        if (job->started_ms >= NEVER)
            g_ptr_array_add(jobs, job);
    g_ptr_array_set_size(jobs, MIN((int)jobs->len, JOBS_MAX));
    return jobs;
}

static void write_losses(const GPtrArray *jobs, struct evbuffer *out) {
    begin_family(out, "job_lost_seconds", "Time not spent on steps that were kept, by cause");
    FOR_EACH (struct job, job, jobs) {
        if (!job->goodput.has_steps)
            continue;
        struct time_split split = goodput_split(job, clock_now_ms());
        for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
            evbuffer_add_printf(out, "muster_job_lost_seconds{job_id=\"%u\",cause=\"%s\"} %.3f\n",
                                job->id, loss_name(loss), (double)split.lost_ms[loss] / SECOND_MS);
    }
}

static void write_jobs(const struct pool *pool, struct evbuffer *out) {
    g_autoptr(GPtrArray) jobs = jobs_to_show(pool->core);
    begin_family(out, "job_info", "1 for each job, with its name, owner and state");
    FOR_EACH (struct job, job, jobs) {
        const Wire__JobSpec *spec = job_records_find(pool->records, job->key)->spec;
        g_autofree char *name = label_escape(spec->name), *owner = label_escape(spec->owner);
        evbuffer_add_printf(
            out, "muster_job_info{job_id=\"%u\",name=\"%s\",owner=\"%s\",state=\"%s\"} 1\n",
            job->id, name, owner, job_state_name(job));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(job_families); i++) {
        const struct job_family *family = &job_families[i];
        begin_family(out, family->name, family->help);
        FOR_EACH (struct job, job, jobs) {
            double value = family->read(job);
            if (!isnan(value))
                evbuffer_add_printf(out, "muster_%s{job_id=\"%u\"} %.12g\n", family->name, job->id,
                                    value);
        }
    }
    write_losses(jobs, out);
}

static void write_role(const struct pool *pool, const struct standby_status *standby,
                       struct evbuffer *out) {
    write_value(out, "leader", "1 while this coordinator leads, and 0 while it stands by",
                pool != NULL);
    write_value(out, "etcd_failing", "1 while a standby cannot use etcd", standby->etcd_is_failing);
    if (pool)
        write_value(out, "standbys", "Standbys that copy the leader's logs",
                    pool->log_feeds.length);
}

void metrics_write(const struct pool *pool, const struct standby_status *standby,
                   GTree *event_counts, struct evbuffer *out) {
    begin_family(out, "build_info", "1, with the coordinator's version");
    evbuffer_add_printf(out, "muster_build_info{version=\"%s\"} 1\n", MUSTER_VERSION);
    if (standby)
        write_role(pool, standby, out);
    if (!pool)
        return;
    write_pool(pool, out);
    write_storage(pool, out);
    write_counts(out, "events_total", "Events since the coordinator started", "kind", event_counts);
    write_idle_hosts(pool->core, out);
    write_slow_hosts(pool->core, true, out);
    write_slow_hosts(pool->core, false, out);
    write_jobs(pool, out);
}
