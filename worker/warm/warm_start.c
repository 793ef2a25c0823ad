#include "worker/warm/warm_start.h"

#include "common/text.h"
#include "os/log.h"
#include "worker/core/job/events.h"
#include "worker/machine/gpus.h"
#include "worker/machine/limits.h"
#include "worker/rank/environment.h"
#include "worker/warm/preloader.h"

/* A spare can only guess, and forks no more than this many processes on a guess. */
#define SPARE_FORKS 8

static struct subprocess_spec cold_spec(const struct job_runner *runner) {
    const Wire__JobSpec *spec = runner->prepare->spec;
    return (struct subprocess_spec){runner->argv, runner->env, null_if_empty(spec->dir),
                                    spec->dir_is_optional, .is_leased = true};
}

static int likely_slots(const struct job_runner *runner) {
    if (runner->job->wanted > 0)
        return runner->job->wanted;
    const struct agent_services *services = runner->services;
    const Wire__JobSpec *spec = runner->prepare->spec;
    int cpus = services->options->slots >= 0 ? services->options->slots : limits_cpu_count("/");
    int slots = MIN(cpus / MAX(spec->cpus_per_rank, 1), spec->whole_hosts ? cpus : spec->max);
    int gpus = (int)gpus_count(services->gpus);
    if (gpus > 0 && spec->gpus_per_rank != 0)
        slots = MIN(slots, gpus / MAX(spec->gpus_per_rank, 1));
    return MIN(slots, SPARE_FORKS);
}

static void on_change(void *self) {
    struct job_runner *runner = self;
    struct fork_server_state state = {
        .exists = !preloader_has_ended(runner->preloader),
        .is_importing = preloader_is_importing(runner->preloader),
        .forks_ahead = preloader_is_ready(runner->preloader) ? likely_slots(runner) : 0,
    };
    local_job_fork_server_changed(runner->job, state);
    services_wake(runner->services);
}

static void on_trouble(void *self, const char *message) {
    struct job_runner *runner = self;
    g_autofree char *text = text_one_line(message);
    log_line("job %u: %s", runner->prepare->job_id, text);
    job_runner_send_remark(runner, MAX(runner->job->generation, 0), WIRE__OUTPUT__SPEAKER__AGENT,
                           text);
}

static void on_elsewhere(void *self, int cause) {
    job_runner_tell_folder(self, cause);
}

void warm_start_prepare(struct job_runner *runner) {
    static const struct preloader_observer observer = {on_change, on_trouble, on_elsewhere};
    const Wire__JobSpec *spec = runner->prepare->spec;
    if (!*spec->preload)
        return;
    bool is_first = !runner->preloader;
    struct preloader_spec server = {runner->prepare->job_id, spec->preload, runner->dir,
                                    cold_spec(runner)};
    if (is_first)
        runner->preloader = preloader_new(runner->services->base, runner->services->supervisor,
                                          &server, &observer, runner);
    g_auto(GStrv) guess = environment_for_newcomer(&(struct rank_setting){spec, runner->env}, 0, 1,
                                                   likely_slots(runner));
    if ((is_first || runner->job->wanted > 0) &&
        preloader_start(runner->preloader, g_environ_getenv(guess, "OMP_NUM_THREADS")))
        local_job_discard_held(runner->job);
    on_change(runner);
}

struct subprocess_spec warm_start_claim(struct job_runner *runner) {
    struct subprocess_spec spec = cold_spec(runner);
    if (runner->preloader)
        spec.fork_server_fd = preloader_claim_fork(runner->preloader);
    return spec;
}

void warm_start_stop(struct job_runner *runner) {
    if (!runner->preloader)
        return;
    preloader_stop(runner->preloader);
    on_change(runner);
}
