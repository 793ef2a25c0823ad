#include "coordinator/server/memories.h"

#include "common/arena.h"
#include "coordinator/api/job_spec.h"
#include "os/clock.h"

#define WORLD_SIZE_MAX 10000000
#define JOB_ID_MAX (G_MAXINT / 2)
#define POSITION_MAX (G_MAXINT64 / 2)
#define AGE_MAX_MS (10000 * DAY_MS)

static bool makes_sense(const Wire__Start *start) {
    return start->slots >= 1 && start->slots <= HOST_CPUS_MAX && start->first_rank >= 0 &&
           start->world_size >= 1 && start->world_size <= WORLD_SIZE_MAX &&
           start->first_rank <= start->world_size - start->slots && start->node_rank >= 0 &&
           start->node_rank < start->node_count && start->n_gpus % start->slots == 0 &&
           start->n_gpus / start->slots * start->world_size <= WORLD_SIZE_MAX &&
           start->generation < G_MAXINT / 2;
}

static struct job_progress *read_progress(const Wire__Progress *said, GPtrArray *arena) {
    struct job_progress *progress = arena_alloc(arena, 1, sizeof *progress);
    *progress = (struct job_progress){
        said->min,
        said->max,
        CLAMP(said->resets, 0, G_MAXINT / 2),
        CLAMP(said->failures, 0, G_MAXINT / 2),
        CLAMP(said->age, 0, AGE_MAX_MS),
    };
    return progress;
}

static struct node_memory *read_node(const Wire__JobMemory *said, GPtrArray *arena) {
    const Wire__Start *start = said->start;
    struct node_memory *node = arena_alloc(arena, 1, sizeof *node);
    *node = (struct node_memory){
        .size = start->slots,
        .first_rank = start->first_rank,
        .node_rank = start->node_rank,
        .node_count = start->node_count,
        .world_size = start->world_size,
        .address = start->address,
        .gpus = start->gpus,
        .gpu_count = start->n_gpus,
        .is_in_home_order = start->is_in_home_order,
        .age_ms = CLAMP(said->start_age, 0, AGE_MAX_MS),
        .progress = start->progress ? read_progress(start->progress, arena) : NULL,
    };
    return node;
}

static struct job_memory *read_job(const struct core *core, const Wire__JobReport *report,
                                   GPtrArray *arena) {
    const Wire__JobMemory *said = report->memory;
    struct job_memory *memory = arena_alloc(arena, 1, sizeof *memory);
    *memory = (struct job_memory){{report->job, said->job_id}};
    struct muster_error unused;
    if (said->spec && report->job && said->job_id >= 1 && said->job_id <= JOB_ID_MAX &&
        !core_find_job(core, report->job) && job_spec_check(said->spec, &unused) == 0) {
        memory->policy = job_spec_policy(said->spec, arena);
        memory->spec = job_spec_pack(said->spec);
    }
    if (said->start && said->start->generation == report->generation && makes_sense(said->start))
        memory->node = read_node(said, arena);
    return memory;
}

static void read_outcomes(const Wire__History *history, struct host_hello *hello,
                          GPtrArray *arena) {
    struct job_end *ends = arena_alloc(arena, history->n_outcomes, sizeof *ends);
    for (size_t i = 0; i < history->n_outcomes; i++) {
        const Wire__Outcome *said = history->outcomes[i];
        if (said->job_id <= JOB_ID_MAX && said->kind <= OUTCOME_CANCELLED)
            ends[hello->end_count++] = (struct job_end){{said->job, said->job_id},
                                                        said->kind,
                                                        CLAMP(said->exit_code, 0, 255),
                                                        said->detail,
                                                        CLAMP(said->generation, 0, INT_MAX / 2)};
    }
    hello->ends = ends;
}

static int64_t read_journal_clock(const struct core *core) {
    return core->recovery.epoch_ms + clock_now_ms();
}

void memories_read(const struct core *core, const Wire__Hello *said, struct host_hello *hello,
                   struct job_report *jobs, GPtrArray *arena) {
    for (size_t i = 0; i < said->n_jobs; i++)
        if (said->jobs[i]->memory)
            jobs[i].memory = read_job(core, said->jobs[i], arena);
    const Wire__History *history = said->history;
    if (!history)
        return;
    hello->incarnations = history->incarnations;
    hello->incarnation_count = history->n_incarnations;
    read_outcomes(history, hello, arena);
    const Wire__Mark *mark = history->mark;
    if (mark)
        hello->mark =
            (struct journal_mark){mark->term, MIN(mark->position, POSITION_MAX), mark->journal};
    hello->clock_is_rough = mark && mark->clock_is_rough;
    if (mark && mark->clock > 0 && mark->journal == core_mark(core).journal)
        hello->clock_lead_ms =
            CLAMP(read_journal_clock(core) - mark->clock, -10 * AGE_MAX_MS, 10 * AGE_MAX_MS);
}

void memories_clear(const struct host_hello *hello) {
    for (size_t i = 0; i < hello->job_count; i++)
        if (hello->jobs[i].memory)
            g_bytes_unref(hello->jobs[i].memory->spec);
}

Wire__Mark *memories_mark(const struct core *core, Wire__Mark *mark) {
    wire__mark__init(mark);
    mark->term = core_mark(core).term;
    mark->journal = core_mark(core).journal;
    mark->position = core_mark(core).position;
    mark->clock = read_journal_clock(core);
    return mark->term ? mark : NULL;
}

Wire__Outcome *memories_outcome(const struct core *core, uint64_t key, Wire__Outcome *outcome) {
    const struct job *job = core_find_job(core, key);
    if (!job || !job->outcome || !core->settings.term)
        return NULL;
    wire__outcome__init(outcome);
    outcome->job = key;
    outcome->job_id = job->id;
    outcome->kind = job->outcome;
    outcome->exit_code = job->exit_code;
    outcome->detail = empty_if_null(job->outcome_detail);
    return outcome;
}

Wire__Progress *memories_progress(const struct core *core, uint64_t key, Wire__Progress *progress) {
    const struct job *job = core_find_job(core, key);
    if (!job)
        return NULL;
    wire__progress__init(progress);
    progress->min = job->policy.min;
    progress->max = job->policy.max;
    progress->resets = job->resets;
    progress->failures = job->failures;
    progress->age = core->now_ms - job->started_ms;
    return progress;
}
