#include "worker/progress/report.h"

#include "common/arena.h"
#include "common/each.h"
#include "os/clock.h"
#include "worker/core/job/pacing.h"
#include "worker/core/job/watchdog.h"
#include "worker/machine/gpus.h"
#include "worker/rank_session.h"
#include "worker/uplink.h"

static uint64_t age_ms(int64_t moment_us, int64_t now_ms) {
    return MAX(now_ms - moment_us / 1000, 0);
}

static void describe_steps(Wire__RankPace *said, const struct local_pace *pace, int64_t now_ms,
                           GPtrArray *arena) {
    const struct step_times *times = &pace->times;
    struct step_numbers numbers = pace_numbers(pace);
    said->steps = times->last.steps;
    said->step = numbers.step;
    said->is_numbered = numbers.is_numbered;
    said->from_step = numbers.from;
    said->to_step = numbers.to;
    said->fallen_steps = numbers.fallen;
    said->has_new_optimizer = numbers.has_new_optimizer;
    said->first_step_age = age_ms(times->first_us, now_ms);
    said->last_step_age = age_ms(times->last.at_us, now_ms);
    said->quiet_for = age_ms(MAX(times->last.at_us, pace->beat.beat_ms * 1000), now_ms);
    said->usual_step_us = times->usual_us;
    said->longest_step_us = times->longest_us;
    said->steps_per_second = (float)times->steps_per_second;
    said->saving = times->saving_us / 1000;
    said->paused = times->paused_us / 1000;
    if (pace->is_timed_by_hooks)
        said->final_saving = MAX(pace->hooks.saving_us - times->last.saving_us, 0) / 1000;
    said->samples = arena_alloc(arena, 3 * times->sample_count, sizeof *said->samples);
    for (size_t i = 0; i < times->sample_count; i++) {
        said->samples[said->n_samples++] = times->samples[i].steps;
        said->samples[said->n_samples++] = times->samples[i].took_us;
        said->samples[said->n_samples++] = times->samples[i].waited_us;
    }
}

static Wire__RankPace *describe_pace(const struct local_pace *pace, int64_t now_ms,
                                     GPtrArray *arena) {
    const struct hook_reading *hooks = &pace->hooks;
    Wire__RankPace *said = arena_alloc(arena, 1, sizeof *said);
    wire__rank_pace__init(said);
    if (pace->times.last.steps > 0)
        describe_steps(said, pace, now_ms, arena);
    said->has_hooks = hooks->pid;
    said->collectives = pace->collectives;
    said->is_waiting = hooks->waiting_since_us != 0;
    said->waiting_for = said->is_waiting ? age_ms(hooks->waiting_since_us, now_ms) : 0;
    said->waited_us = pace->waited_us;
    said->wait_share = (float)pace->times.wait_share;
    said->imports = pace->imports_us / 1000;
    said->loading = pace->loading_us / 1000;
    said->is_saving = hooks->saving_since_us != 0;
    said->has_ended = true;
    said->cpu_percent = said->gpu_percent = -1;
    return said;
}

static void describe_process(Wire__RankPace *said, const struct process *process, int64_t now_ms) {
    struct process_io *io = process->io;
    usage_measure(&io->usage, process_io_trainer(io), now_ms);
    said->has_ended = process->vitals.hooks.has_ended;
    said->is_paused = watchdog_pause_end(process) > now_ms;
    said->is_stopped = io->usage.is_stopped;
    said->cpu_percent = io->usage.cpu_percent;
    said->memory = io->usage.memory_bytes;
    said->gpu_percent = gpus_busy_percent(io->runner->services->gpus, process->gpus);
}

void report_pace(struct agent_services *services, struct local_job *job) {
    g_autoptr(GPtrArray) arena = arena_new();
    rank_session_read_pulses(job);
    int64_t now_ms = clock_now_ms();
    Wire__PaceReport report = WIRE__PACE_REPORT__INIT;
    report.job = job->settings.key;
    report.generation = job->generation;
    report.n_ranks = job->size;
    report.ranks = arena_alloc(arena, report.n_ranks, sizeof(void *));
    for (int i = 0; i < job->size; i++) {
        struct local_pace *pace = &job->ranks[i].pace;
        pace_prepare_report(pace, now_ms, pacing_samples_most(services->host.pace_period_ms));
        report.ranks[i] = describe_pace(pace, now_ms, arena);
        pace_reported(pace);
    }
    FOR_EACH (struct process, process, job->processes)
        if (process_is_running_rank(process))
            describe_process(report.ranks[process->local_rank], process, now_ms);
    uplink_send(services->uplink, &report.base);
}
