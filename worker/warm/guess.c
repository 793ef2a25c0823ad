#include "worker/warm/guess.h"

#include "common/each.h"
#include "worker/adapter.h"
#include "worker/machine/gpus.h"
#include "worker/machine/limits.h"
#include "worker/rank/binding.h"
#include "worker/rank/devices.h"
#include "worker/rank/environment.h"

/* A spare has no slots yet, and holds no more processes than this on a guess. */
#define SPARE_SLOTS_MAX 8

int guess_slots(const struct job_runner *runner) {
    if (runner->job->wanted > 0)
        return runner->job->wanted;
    const struct agent_services *services = runner->services;
    const Wire__JobSpec *spec = runner->prepare->spec;
    int cpus = services->options->slots >= 0 ? services->options->slots : limits_cpu_count("/");
    int slots = MIN(cpus / MAX(spec->cpus_per_rank, 1), spec->whole_hosts ? cpus : spec->max);
    int gpus = (int)gpus_count(services->gpus);
    if (gpus > 0 && spec->gpus_per_rank != 0)
        slots = MIN(slots, gpus / MAX(spec->gpus_per_rank, 1));
    return MIN(slots, SPARE_SLOTS_MAX);
}

static char **likely_gpus(const struct job_runner *runner, int slots) {
    if (runner->job->wanted > 0)
        return g_strdupv(runner->job->granted_gpus);
    const struct gpus *gpus = runner->services->gpus;
    int each = runner->prepare->spec->gpus_per_rank;
    size_t count = MIN(gpus_count(gpus), (size_t)slots * (each < 0 ? 1 : each));
    char **ids = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        ids[i] = g_strdup(gpus_at(gpus, i)->id);
    return ids;
}

/* The one that a replacement would stand in for, or NULL. */
static const struct process *survivor_in(const struct local_job *job, int slot) {
    FOR_EACH (struct process, process, job->processes)
        if (job->is_in_place && process->has_begun && process->slot == slot &&
            process_has_granted_gpus(process))
            return process;
    return NULL;
}

char **guess_variables(const struct job_runner *runner, struct likely_place place, int slot) {
    const struct local_job *job = runner->job;
    const Wire__JobSpec *spec = runner->prepare->spec;
    const struct process *survivor = survivor_in(job, slot);
    Wire__Start start = runner->start ? *runner->start : (Wire__Start)WIRE__START__INIT;
    start.generation = job->generation + 1;
    start.slots = MAX(guess_slots(runner), slot + 1);
    start.first_rank = survivor ? survivor->home_rank - slot : place.first_rank;
    start.world_size = MAX(place.world_size, start.first_rank + start.slots);
    char **variables = environment_for_rank(
        &(struct rank_setting){spec, runner->env, &start, 0, runner->interface, slot});

    g_auto(GStrv) all = likely_gpus(runner, start.slots);
    guint each = g_strv_length(all) / start.slots;
    g_autofree char **own = g_new0(char *, each + 1);
    memcpy(own, all + (size_t)slot * each, each * sizeof *own);
    bool has_own = survivor && each > 0 && g_strv_length(survivor->gpus) == each;
    /* A rank that still runs may be on GPUs that the job is no longer granted. */
    for (guint i = 0; has_own && i < each; i++)
        has_own = g_strv_contains((const char *const *)all, survivor->gpus[i]);
    char **gpus = has_own ? survivor->gpus : own;
    devices_add_variables(&variables, spec, all, gpus, job->is_in_place);
    /* The rank says why, if it has none. */
    binding_add_variable(&variables, runner->services->gpus, runner->prepare, gpus, slot,
                         &(struct muster_error){0});
    if (runner->adapter_context && runner->services->adapter->amend_guess)
        runner->services->adapter->amend_guess(runner->adapter_context, slot, &variables);
    return variables;
}
