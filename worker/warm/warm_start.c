#include "worker/warm/warm_start.h"

#include "common/text.h"
#include "worker/machine/gpus.h"
#include "worker/machine/limits.h"
#include "worker/rank/environment.h"
#include "worker/warm/preloader.h"

/* A spare can only guess, and forks no more than this many processes on a guess. */
#define SPARE_FORKS 8

static struct subprocess_spec cold_spec(const struct tenant *tenant) {
    const Wire__JobSpec *job = tenant->job->spec;
    return (struct subprocess_spec){tenant->argv, tenant->env, null_if_empty(job->dir),
                                    job->dir_is_optional, .is_leased = true};
}

static int likely_slots(const struct tenant *tenant) {
    if (tenant->tenancy.wanted > 0)
        return tenant->tenancy.wanted;
    const struct agent *agent = tenant->agent;
    const Wire__JobSpec *job = tenant->job->spec;
    int cpus = agent->options->slots >= 0 ? agent->options->slots : limits_cpu_count("/");
    int slots = MIN(cpus / MAX(job->cpus_per_rank, 1), job->whole_hosts ? cpus : job->max);
    int gpus = (int)gpus_count(agent->gpus);
    if (gpus > 0 && job->gpus_per_rank != 0)
        slots = MIN(slots, gpus / MAX(job->gpus_per_rank, 1));
    return MIN(slots, SPARE_FORKS);
}

static void on_change(void *self) {
    struct tenant *tenant = self;
    tenant->tenancy.is_preloading = preloader_is_importing(tenant->preloader);
    tenant->tenancy.forks_ahead = preloader_is_ready(tenant->preloader) ? likely_slots(tenant) : 0;
    tenant_wake(tenant);
}

static void on_trouble(void *self, const char *message) {
    struct tenant *tenant = self;
    g_autofree char *text = text_one_line(message);
    g_autofree char *line = g_strdup_printf("[muster: %s]\n", text);
    log_line("job %u: %s", tenant->job->job_id, text);
    Wire__Output output = WIRE__OUTPUT__INIT;
    output.job = tenant->job->job;
    output.generation = MAX(tenant->tenancy.generation, 0);
    output.rank = WIRE__OUTPUT__SPEAKER__AGENT;
    output.is_stderr = true;
    output.lines = (ProtobufCBinaryData){strlen(line), (uint8_t *)line};
    outbox_add(tenant->agent->outbox, &output);
    tenant->last_output = output.sequence;
}

void warm_start_prepare(struct tenant *tenant) {
    static const struct preloader_observer observer = {on_change, on_trouble};
    const Wire__JobSpec *job = tenant->job->spec;
    if (!*job->preload)
        return;
    bool is_first = !tenant->preloader;
    struct preloader_spec spec = {tenant->job->job_id, job->preload, tenant->dir,
                                  cold_spec(tenant)};
    if (is_first)
        tenant->preloader =
            preloader_new(tenant->agent->base, tenant->agent->supervisor, &spec, &observer, tenant);
    g_auto(GStrv) guess = environment_for_newcomer(&(struct rank_setting){job, tenant->env}, 0, 1,
                                                   likely_slots(tenant));
    if ((is_first || tenant->tenancy.wanted > 0) &&
        preloader_start(tenant->preloader, g_environ_getenv(guess, "OMP_NUM_THREADS")))
        tenancy_discard_held(&tenant->tenancy);
    on_change(tenant);
}

struct subprocess_spec warm_start_claim(struct tenant *tenant) {
    struct subprocess_spec spec = cold_spec(tenant);
    if (tenant->preloader)
        spec.fork_server_fd = preloader_claim_fork(tenant->preloader);
    return spec;
}

bool warm_start_end(struct tenant *tenant) {
    return !tenant->preloader || preloader_stop(tenant->preloader);
}
