#include "worker/core/job/watchdog.h"

#include "common/each.h"

#define READINGS_PER_TIMEOUT 10
#define ANSWER_WAIT_MS SECOND_MS

void watchdog_watch(struct process *process, int64_t now_ms) {
    struct pulse_reading pulse = process->vitals.pulse;
    if (!pulse.has_page)
        pulse.beats = 0;
    process->vitals = (struct vitals){pulse, now_ms, NEVER, NEVER, process->vitals.hooks};
}

void watchdog_start(struct local_job *job, int64_t now_ms) {
    job->watchdog = (struct watchdog){
        .is_on = true,
        .tick_ms = job->settings.hang_timeout_ms ? now_ms + 1 : NEVER,
        .read_ms = NEVER,
        .answers_due_ms = NEVER,
    };
    FOR_EACH (struct process, process, job->processes)
        watchdog_watch(process, now_ms);
}

static void note_beat(struct vitals *vitals, int64_t now_ms) {
    vitals->first_beat_ms = MIN(vitals->first_beat_ms, now_ms);
    vitals->last_beat_ms = now_ms;
}

/* Collectives and saves count only after the first step, since compiling may lie between. */
void watchdog_hooks_read(struct process *process, int64_t now_ms, struct hook_reading hooks) {
    struct vitals *vitals = &process->vitals;
    const struct hook_reading *before = &vitals->hooks;
    bool is_active =
        hooks.collectives != before->collectives || hooks.saving_us != before->saving_us;
    /* A wrapper's next Python has a start-up of its own. */
    if (!vitals->has_heartbeats && vitals->last_beat_ms < NEVER && hooks.pid != before->pid) {
        vitals->since_ms = now_ms;
        vitals->first_beat_ms = vitals->last_beat_ms = NEVER;
    }
    if (!vitals->has_heartbeats &&
        (hooks.steps != before->steps || (is_active && vitals->last_beat_ms < NEVER)))
        note_beat(vitals, now_ms);
    vitals->hooks = hooks;
}

void watchdog_pulse_read(struct process *process, int64_t now_ms, struct pulse_reading pulse) {
    struct vitals *vitals = &process->vitals;
    if (!pulse.has_page)
        pulse.beats = vitals->pulse.beats;
    if (pulse.beats != vitals->pulse.beats) {
        vitals->has_heartbeats = true;
        note_beat(vitals, now_ms);
    }
    vitals->pulse = pulse;
}

void watchdog_survey(struct local_job *job, int64_t now_ms, uint32_t serial) {
    if (!job->watchdog.is_on)
        return;
    job->watchdog.asked = serial;
    job->watchdog.answers_due_ms = now_ms + ANSWER_WAIT_MS;
    FOR_EACH (struct process, process, job->processes)
        process->vitals.needs_probe = process_is_running_rank(process);
}

void watchdog_probed(struct process *process, int activity) {
    process->vitals.activity = activity;
    process->vitals.collectives = -1;
    process->vitals.owes_answer = process->vitals.pulse.has_page;
}

void watchdog_answered(struct process *process, uint32_t serial, int64_t collectives) {
    const struct watchdog *watchdog = &process->job->watchdog;
    if (serial != watchdog->asked || watchdog->answered == watchdog->asked)
        return;
    process->vitals.owes_answer = false;
    process->vitals.collectives = collectives;
}

/* A rank that has closed the library has ended its watch. So has a wrapper whose Python is done. */
int64_t watchdog_pause_end(const struct process *process) {
    const struct vitals *vitals = &process->vitals;
    bool goes_on_alone = vitals->hooks.has_ended && vitals->hooks.pid != process->pid;
    if (!vitals->pulse.has_page)
        return vitals->last_beat_ms < NEVER && (vitals->has_heartbeats || goes_on_alone) ? NEVER
                                                                                         : 0;
    return CLAMP(vitals->pulse.paused_until_ms, 0, NEVER);
}

/* A script that can send heartbeats may take steps before its first, as to warm up. */
bool watchdog_is_starting(const struct process *process, int64_t now_ms) {
    const struct job_settings *settings = &process->job->settings;
    const struct vitals *vitals = &process->vitals;
    bool may_beat_yet = settings->hang_timeout_ms && !vitals->has_heartbeats &&
                        (vitals->pulse.has_page || vitals->hooks.has_package) &&
                        now_ms < vitals->since_ms + settings->startup_timeout_ms;
    return may_beat_yet || vitals->last_beat_ms == NEVER;
}

static int64_t overdue_time(const struct process *process, int64_t now_ms) {
    const struct job_settings *settings = &process->job->settings;
    const struct vitals *vitals = &process->vitals;
    int64_t due_ms = watchdog_is_starting(process, now_ms)
                         ? vitals->since_ms + settings->startup_timeout_ms
                         : vitals->last_beat_ms + settings->hang_timeout_ms;
    return MAX(due_ms, watchdog_pause_end(process) + settings->hang_timeout_ms);
}

/* As of the reading, so that a stall of our own since then is not held against a rank. */
static void judge_pulses(struct local_job *job) {
    struct watchdog *watchdog = &job->watchdog;
    bool is_quiet = false;
    FOR_EACH (struct process, process, job->processes)
        is_quiet |= process_is_running_rank(process) &&
                    watchdog->read_ms >= overdue_time(process, watchdog->read_ms);
    job->needs_report |= is_quiet != watchdog->is_quiet;
    watchdog->is_quiet = is_quiet;
    watchdog->read_ms = NEVER;
}

/* Returns the next process to probe. Without one, it closes the survey if it is time to. */
static struct process *advance_survey(struct local_job *job, int64_t now_ms) {
    bool is_owed = false;
    FOR_EACH (struct process, process, job->processes) {
        if (!process_is_running_rank(process))
            continue;
        if (process->vitals.needs_probe) {
            process->vitals.needs_probe = false;
            return process;
        }
        is_owed |= process->vitals.owes_answer;
    }
    if (!is_owed || now_ms >= job->watchdog.answers_due_ms) {
        job->watchdog.answered = job->watchdog.asked;
        job->watchdog.answers_due_ms = NEVER;
        job->needs_report = true;
    }
    return NULL;
}

struct agent_action watchdog_next(struct local_job *job, int64_t now_ms) {
    struct watchdog *watchdog = &job->watchdog;
    if (!watchdog->is_on)
        return agent_wait(NEVER);
    if (watchdog->read_ms < NEVER)
        judge_pulses(job);
    if (now_ms >= watchdog->tick_ms) {
        int64_t period_ms =
            CLAMP(job->settings.hang_timeout_ms / READINGS_PER_TIMEOUT, 1, SECOND_MS);
        watchdog->tick_ms = local_job_is_busy(job) ? now_ms + period_ms : NEVER;
        watchdog->read_ms = now_ms;
        return (struct agent_action){AGENT_READ_PULSES};
    }
    struct process *process = watchdog->answers_due_ms < NEVER ? advance_survey(job, now_ms) : NULL;
    if (process)
        return (struct agent_action){AGENT_PROBE, .process = process};
    return agent_wait(MIN(watchdog->tick_ms, watchdog->answers_due_ms));
}
