#include "worker/core/job/writes.h"

#include "common/each.h"

/* Between looks, while a stop or a survey depends on them. */
#define PAUSE_MS 50
/* However many files are open, looking takes no more than a third of the time. */
#define PAUSE_PER_LOOK_TIME 2
/* For the next file of the same checkpoint to be opened. */
#define NEXT_FILE_MS 300
/* No signal waits longer for a look that a file system holds up. */
#define LOOK_WAIT_MS SECOND_MS
/* While nothing depends on them, looks only find out how long files have been open. */
#define LOOKS_PER_LONG_OPEN 4

int64_t writes_long_open_ms(const struct job_settings *settings) {
    return 2 * CLAMP(settings->grace_ms, FAILURE_GRACE_MS, DAY_MS);
}

static int64_t idle_pause(const struct local_job *job) {
    return writes_long_open_ms(&job->settings) / LOOKS_PER_LONG_OPEN;
}

void writes_start(struct local_job *job, int64_t now_ms) {
    job->writes.asked = job->writes.answered = 0;
    job->writes.is_writing = false;
    job->writes.next_look_ms = now_ms + idle_pause(job);
}

static void call_for_look(struct local_job *job, int64_t now_ms) {
    job->writes.wanted_ms = job->writes.next_look_ms = now_ms;
    job->writes.is_fresh = job->writes.will_be_fresh = false;
}

void writes_stop(struct local_job *job, int64_t now_ms) {
    writes_start(job, now_ms);
    call_for_look(job, now_ms);
}

void writes_survey(struct local_job *job, int64_t now_ms, uint32_t serial) {
    if (job->is_stopping)
        return;
    job->writes.asked = serial;
    call_for_look(job, now_ms);
}

bool writes_may_come_from(const struct process *process) {
    return process->local_rank >= 0 && !process->is_killed &&
           (process->state == PROCESS_RUNNING || process->state == PROCESS_EXITED);
}

void writes_found(struct process *process, int64_t now_ms, bool survives_signal) {
    process->wrote_ms = now_ms;
    process->writer_survives_signal = survives_signal;
}

/* As of the last look that has ended, and `gap_ms` before. */
static bool has_written(const struct process *process, int64_t gap_ms) {
    return process->wrote_ms && process->wrote_ms + gap_ms >= process->job->writes.looked_ms;
}

static bool depends_on_looks(const struct local_job *job) {
    FOR_EACH (struct process, process, job->processes)
        if (job->is_stopping && writes_may_come_from(process) && !process_stays(process) &&
            (process->is_owed_signal || job->write_kill_ms > job->kill_ms))
            return true;
    return job->writes.asked;
}

void writes_looked(struct local_job *job, int64_t now_ms) {
    struct writes *writes = &job->writes;
    writes->is_looking = false;
    writes->looked_ms = now_ms;
    writes->is_fresh = writes->will_be_fresh;
    if (!writes->is_fresh)
        return;
    /* A coordinator that has restarted may never send the stop. */
    if (now_ms > writes->wanted_ms + job->settings.grace_ms + LOOK_WAIT_MS)
        writes->asked = 0;
    int64_t pause_ms = depends_on_looks(job) ? PAUSE_MS : idle_pause(job);
    writes->next_look_ms =
        now_ms + MAX(pause_ms, (now_ms - writes->look_began_ms) * PAUSE_PER_LOOK_TIME);
    bool is_writing = false;
    FOR_EACH (struct process, process, job->processes)
        is_writing |= writes->asked && has_written(process, NEXT_FILE_MS);
    job->needs_report |= writes->answered != writes->asked || is_writing != writes->is_writing;
    writes->answered = writes->asked;
    writes->is_writing = is_writing;
}

/* A rank that never stops writing must still have time to act on its signal, if it can. */
int64_t writes_signal_time(const struct process *process) {
    const struct local_job *job = process->job;
    const struct writes *writes = &job->writes;
    if (!writes_may_come_from(process) || !job->is_stopping)
        return 0;
    int64_t half_ms = writes->wanted_ms + (job->write_kill_ms - writes->wanted_ms) / 2;
    if (has_written(process, 0))
        return process->writer_survives_signal ? half_ms : NEVER;
    if (!writes->is_fresh)
        return MIN(writes->wanted_ms + LOOK_WAIT_MS, half_ms);
    return has_written(process, NEXT_FILE_MS) ? half_ms : 0;
}

int64_t writes_kill_time(const struct process *process) {
    const struct local_job *job = process->job;
    int64_t spared_ms = process->wrote_ms ? process->wrote_ms + FAILURE_GRACE_MS : 0;
    return MAX(job->kill_ms, MIN(spared_ms, job->write_kill_ms));
}

struct agent_action writes_next(struct local_job *job, int64_t now_ms) {
    struct writes *writes = &job->writes;
    bool has_ranks = false;
    FOR_EACH (struct process, process, job->processes)
        has_ranks |= writes_may_come_from(process);
    if (writes->is_looking || !(depends_on_looks(job) || (has_ranks && !job->is_stopping)))
        return agent_wait(NEVER);
    if (now_ms < writes->next_look_ms)
        return agent_wait(writes->next_look_ms);
    writes->is_looking = writes->will_be_fresh = true;
    writes->look_began_ms = now_ms;
    return (struct agent_action){AGENT_LOOK_FOR_WRITES};
}
