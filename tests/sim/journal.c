/* Stands in for coordinator/journal/journal.c: the real snapshots, taken at the same moments. */
#include "coordinator/core/snapshot.h"
#include "tests/sim/world.h"

#define LAZY_MS 500
#define EPOCH_MS INT64_C(1700000000000)

static struct journal {
    struct timer lazy;
    struct row {
        bool is_noted;
        char *saved;
        json_t *parsed; /* By the first restart that needs it. */
        enum job_phase phase;
        int generation;
        enum job_outcome outcome;
        int64_t banned_until_ms[MACHINES_MAX]; /* That a restart must not lift. */
    } hosts[MACHINES_MAX], jobs[JOBS_MAX];
} journal;

static void replace(struct row *row, char *saved) {
    g_free(row->saved);
    g_clear_pointer(&row->parsed, json_decref);
    row->saved = saved;
    row->is_noted = false;
}

static const json_t *read_row(struct row *row) {
    row->parsed = row->parsed ?: json_loads(row->saved, 0, NULL);
    return row->parsed;
}

static char *job_text(const struct job *job) {
    GString *text = g_string_new("{");
    job_save(text, job, EPOCH_MS);
    return g_string_free(g_string_append_c(text, '}'), FALSE);
}

static void write_job(const struct workload *workload) {
    struct row *row = &journal.jobs[workload->id - 1];
    const struct job *job = workload_job(workload);
    bool is_in_motion = job_is_stopping(job) || job->phase != row->phase ||
                        job->generation.number != row->generation;
    if (!row->is_noted && (!is_in_motion || job->phase == PHASE_DONE))
        return;
    replace(row, faults_may_crash_coordinator() ? job_text(job) : NULL);
    row->phase = job->phase;
    row->generation = job->generation.number;
    row->outcome = job->outcome;
    memcpy(row->banned_until_ms, workload->banned_until_ms, sizeof row->banned_until_ms);
}

void journal_commit(const struct workload *noted) {
    if (noted)
        journal.jobs[noted->id - 1].is_noted = true;
    FOR_EACH_MACHINE (machine) {
        struct row *row = &journal.hosts[machine_index(machine)];
        const struct host *host = core_find_host(world.coordinator.core, machine->name);
        if (row->is_noted)
            replace(row, host && faults_may_crash_coordinator() ? host_save(host, EPOCH_MS) : NULL);
    }
    FOR_EACH (struct workload, workload, world.workloads)
        write_job(workload);
    timer_stop(&journal.lazy);
}

static void on_lazy(void *unused) {
    journal_commit(NULL);
}

static void note(struct row *row) {
    row->is_noted = true;
    if (!journal.lazy.is_set)
        timer_after(&journal.lazy, LAZY_MS);
}

void journal_keep(const struct action *action) {
    enum action_kind kind = action->kind;
    if (kind == ACTION_HOST_CHANGED)
        note(&journal.hosts[machine_index(machine_named(action->host->key))]);
    if (!action->job)
        return;
    const struct workload *workload = workload_of(action->job);
    const struct job *job = workload_job(workload);
    struct row *row = &journal.jobs[action->job - 1];
    bool has_stopped = row->phase == PHASE_RUNNING && job->phase != PHASE_RUNNING;
    if ((kind == ACTION_START || kind == ACTION_RELEASE || kind == ACTION_JOB_DONE) &&
        (has_stopped || job->generation.number != row->generation || job->outcome != row->outcome))
        journal_commit(workload);
    if (kind == ACTION_EVENT || kind == ACTION_STOP || kind == ACTION_INVITE ||
        kind == ACTION_JOB_DONE)
        note(row);
}

void journal_abandon(void) {
    timer_stop(&journal.lazy);
    for (int i = 0; i < MACHINES_MAX; i++)
        journal.hosts[i].is_noted = false;
    for (int i = 0; i < JOBS_MAX; i++)
        journal.jobs[i].is_noted = false;
}

void journal_restore(struct core *core) {
    for (int i = 0; i < MACHINES_MAX; i++)
        REQUIRE(!journal.hosts[i].saved ||
                    core_restore_host(core, read_row(&journal.hosts[i]), EPOCH_MS),
                "host %s cannot be restored", world.machines[i].name);
    FOR_EACH (struct workload, workload, world.workloads) {
        struct row *row = &journal.jobs[workload->id - 1];
        struct job *job = core_submit(core, workload->id, workload->id, &workload->submitted);
        const json_t *saved = read_row(row);
        REQUIRE(saved && core_restore_job(core, job, saved, EPOCH_MS), "job %u cannot be restored",
                workload->id);
        /* The orders that a lost cooldown led to may be on their way still. */
        FOR_EACH_MACHINE (machine) {
            int i = machine_index(machine);
            if (workload->banned_until_ms[i] > row->banned_until_ms[i])
                machine_trouble(machine, 0);
        }
        memcpy(workload->banned_until_ms, row->banned_until_ms, sizeof row->banned_until_ms);
        workload->is_done &= job->phase == PHASE_DONE;
    }
}

static void journal_clear(void *unused) {
    for (int i = 0; i < MACHINES_MAX; i++)
        replace(&journal.hosts[i], NULL);
    for (int i = 0; i < JOBS_MAX; i++)
        replace(&journal.jobs[i], NULL);
}

void journal_begin(void) {
    journal = (struct journal){{on_lazy, NULL, &world.coordinator.actor}};
    engine_defer(journal_clear, NULL);
}
