#include "coordinator/core/health/steps/stalls.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/health/steps/holdup.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/rank.h"

#define LEAST_PATIENCE_MS (30 * SECOND_MS)
/* With the query and the stack, the event then comes within a minute. */
#define PEERS_PATIENCE_MS (50 * SECOND_MS)
/* A debugger or a profiler may stop a process for a moment. */
#define STOPPED_PATIENCE_MS (10 * SECOND_MS)
#define USUAL_STEPS 10
#define LONGEST_PAUSES 3
#define STACK_WAIT_MS (3 * SECOND_MS)

static int64_t quiet_ms(const struct core *core, const struct stall *stall) {
    return stall->moved_ms ? core->now_ms - MAX(stall->moved_ms, stall->excused_ms) : 0;
}

static bool is_stopped_for_long(const struct core *core, const struct stall *stall) {
    return stall->stopped_ranks > 0 && core->now_ms >= stall->stopped_ms + STOPPED_PATIENCE_MS;
}

static bool has_stall_ended(const struct stall *stall) {
    return stall->is_of_stop ? stall->stopped_ranks == 0 : stall->moved_ms > stall->found_ms;
}

static void note_move(struct job *job, int64_t at_ms) {
    struct stall *stall = &job->generation.stall;
    bool was_stopped = stall->stopped_ranks > 0 || (stall->found_ms && stall->is_of_stop);
    if (stall->has_stepped && !was_stopped)
        job->longest_pause_ms = MAX(job->longest_pause_ms, at_ms - stall->moved_ms);
    stall->moved_ms = MAX(stall->moved_ms, at_ms);
}

/* Reports come all the time, so this asks for a round only where one may be needed. */
void stalls_take_pace(struct core *core, struct job *job, int rank, const struct pace *before,
                      const struct pace *pace) {
    struct generation *generation = &job->generation;
    struct stall *stall = &generation->stall;
    if (!stall->busy_ms)
        stall->busy_ms = g_new0(int64_t, generation->world_size);
    int64_t moved_ms = pace->collectives != before->collectives ? core->now_ms
                       : pace->active_ms < NEVER                ? MIN(pace->active_ms, core->now_ms)
                                                                : 0;
    if (moved_ms)
        note_move(job, moved_ms);
    stall->has_stepped |= pace->steps > 0;
    if (pace->is_paused)
        stall->excused_ms = core->now_ms;
    stall->busy_ms[rank] =
        pace->waiting_since_ms < NEVER ? core->now_ms : MAX(stall->busy_ms[rank], moved_ms);
    if (stall->stopped_ranks == 0)
        stall->stopped_ms = core->now_ms;
    stall->stopped_ranks += pace->is_stopped - before->is_stopped;
    bool is_suspect =
        is_stopped_for_long(core, stall) || quiet_ms(core, stall) >= LEAST_PATIENCE_MS;
    if (stall->found_ms ? has_stall_ended(stall) : is_suspect && core->now_ms >= stall->look_ms) {
        stall->look_ms = core->now_ms + SECOND_MS;
        stall->must_look = true;
        core_request_round(core);
    }
}

/* What the latest reports show, taken together. */
struct picture {
    int running, waiting, ended;
    bool is_partial;
    int64_t least_collectives, most_collectives;
    int64_t usual_step_ms, first_step_ms;
};

static void add_pace(struct picture *picture, const struct pace *pace) {
    picture->running++;
    picture->waiting += pace->waiting_since_ms < NEVER;
    picture->least_collectives = MIN(picture->least_collectives, pace->collectives);
    picture->most_collectives = MAX(picture->most_collectives, pace->collectives);
    picture->usual_step_ms = MAX(picture->usual_step_ms, pace->usual_step_us / 1000);
    picture->first_step_ms = MIN(picture->first_step_ms, pace->first_step_ms);
}

static struct picture take_picture(const struct generation *generation) {
    struct picture picture = {.least_collectives = INT64_MAX, .first_step_ms = NEVER};
    FOR_EACH (struct node, node, generation->nodes) {
        for (int i = 0; i < node->size; i++) {
            if (node->ranks[i].state != RANK_RUNNING || (node->paces && node->paces[i].has_ended))
                picture.ended++;
            else if (node->paces)
                add_pace(&picture, &node->paces[i]);
            else
                picture.is_partial = true;
        }
    }
    return picture;
}

/* Before the first step and after the last, ranks do other work, for any length of time. */
static int64_t patience(const struct job *job, const struct picture *picture) {
    const struct generation *generation = &job->generation;
    /* On NCCL a wait returns at once, and shows only as a lead. */
    bool has_waiters =
        picture->waiting > 0 || picture->least_collectives < picture->most_collectives;
    bool is_training = picture->first_step_ms < NEVER && picture->ended == 0;
    if (picture->is_partial)
        return NEVER;
    if (!is_training)
        return picture->waiting > 0 ? PEERS_PATIENCE_MS : NEVER;
    int64_t step_ms = picture->usual_step_ms ?: picture->first_step_ms - generation->started_ms;
    int64_t own_ms = MAX(USUAL_STEPS * step_ms, LONGEST_PAUSES * job->longest_pause_ms);
    return CLAMP(own_ms, LEAST_PATIENCE_MS, has_waiters ? PEERS_PATIENCE_MS : NEVER);
}

static void announce(struct core *core, struct job *job) {
    struct stall *stall = &job->generation.stall;
    const struct awaited *awaited = &job->generation.awaited;
    g_autofree char *frame =
        awaited->stack ? g_strndup(awaited->stack, strcspn(awaited->stack, "\n")) : NULL;
    stall->is_announced = true;
    struct action *event = core_add_event(core, job, EVENT_STALLED, "stalled for %s: %s%s%s",
                                          duration_format(core->now_ms - stall->since_ms).text,
                                          stall->cause, frame ? "; it is at " : "", frame ?: "");
    if (awaited->node)
        event->culprit = (struct culprit){g_strdup(awaited->node->host), awaited->rank,
                                          g_strdup(awaited->stack)};
}

static void end_stall(struct core *core, struct job *job) {
    struct stall *stall = &job->generation.stall;
    if (!stall->is_announced)
        announce(core, job);
    core_add_event(core, job, EVENT_STALL_ENDED, "the stall ended after %s",
                   duration_format(core->now_ms - stall->since_ms).text);
    if (stall->moved_ms)
        stall->moved_ms = core->now_ms;
    stall->found_ms = 0;
    stall->is_announced = false;
    g_clear_pointer(&stall->cause, g_free);
    awaited_clear(&job->generation.awaited);
}

bool stalls_advance(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    struct stall *stall = &generation->stall;
    if (stall->found_ms && has_stall_ended(stall))
        end_stall(core, job);
    if (stall->found_ms && !stall->is_announced &&
        (!generation->awaited.serial || core_due(core, stall->found_ms + STACK_WAIT_MS)))
        announce(core, job);
    if (stall->found_ms || !stall->must_look || core->now_ms < core->timeouts_resume_ms)
        return false;
    struct picture picture = take_picture(generation);
    return stall->must_look =
               is_stopped_for_long(core, stall) || quiet_ms(core, stall) >= patience(job, &picture);
}

static char *name_cause(struct core *core, struct job *job, const struct holdup *holdup) {
    struct picture picture = take_picture(&job->generation);
    if (!job->generation.stall.is_of_stop && picture.waiting == picture.running)
        return g_strdup_printf("all ranks wait in a collective, so they disagree on it or cannot "
                               "reach each other; 'muster stack %u' shows where",
                               job->id);
    if (!holdup->sign && holdup->alike > 1)
        return g_strdup_printf("no rank stands out; 'muster stack %u' shows where they are",
                               job->id);
    stalls_await(core, job, holdup->node, holdup->local_rank);
    job->generation.awaited.is_guess = holdup->spans_hosts;
    GString *cause = g_string_new(NULL);
    g_string_printf(cause, "rank %d on %s holds up the job", job->generation.awaited.rank,
                    holdup->node->host);
    if (holdup->sign)
        g_string_append_printf(cause, ", since %s", holdup->sign);
    if (holdup->alike > 1)
        g_string_append_printf(cause, " (%u ranks look alike)", holdup->alike);
    return g_string_free(cause, FALSE);
}

/* The answers are newer than the reports, whose agent may have been held up itself. */
void stalls_take_answers(struct core *core, struct job *job) {
    struct stall *stall = &job->generation.stall;
    struct holdup holdup = holdup_find(core, &job->generation, LEAST_PATIENCE_MS);
    stall->must_look = false;
    if (!holdup.node)
        return;
    const struct rank_progress *progress = holdup.node->ranks[holdup.local_rank].progress;
    stall->is_of_stop = stall->stopped_ranks > 0 && progress->activity == RANK_IS_STOPPED;
    if (!stall->is_of_stop &&
        (is_stopped_for_long(core, stall) ||
         (progress->has_heartbeat && progress->quiet_for_ms < LEAST_PATIENCE_MS / 2)))
        return;
    stall->found_ms = core->now_ms;
    stall->since_ms = stall->is_of_stop ? stall->stopped_ms : stall->moved_ms;
    stall->cause = name_cause(core, job, &holdup);
}

void stalls_await(struct core *core, struct job *job, const struct node *node, int local_rank) {
    struct awaited *awaited = &job->generation.awaited;
    awaited_clear(awaited);
    *awaited = (struct awaited){node, node->first_rank + local_rank, ++core->serial};
    const struct pace *pace = node->paces ? &node->paces[local_rank] : NULL;
    awaited->is_at_work = pace && !pace->is_stopped && (pace->is_saving || pace->is_paused);
    struct action *action = core_add_action(core, ACTION_ASK_STACK, node->allocation->host, job);
    action->serial = awaited->serial;
    action->rank = awaited->rank;
}

void core_rank_stack(struct core *core, uint64_t key, uint64_t serial, const char *stack) {
    struct job *job = core_find_job(core, key);
    struct awaited *awaited = job ? &job->generation.awaited : NULL;
    if (!awaited || !serial || awaited->serial != serial)
        return;
    awaited->serial = 0;
    text_replace(&awaited->stack, stack);
    core_request_round(core);
}
