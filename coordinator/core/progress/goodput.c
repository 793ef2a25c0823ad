#include "coordinator/core/progress/goodput.h"

#include <math.h>

#include "common/pause.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/state.h"

const char *loss_name(enum loss loss) {
    static const char *const names[LOSS_COUNT] = {
        [LOSS_RESET] = "reset",       [LOSS_STARTUP] = "startup",   [LOSS_IMPORTS] = "imports",
        [LOSS_LOADING] = "loading",   [LOSS_SAVING] = "saving",     [LOSS_PAUSES] = "pauses",
        [LOSS_REPEATED] = "repeated", [LOSS_SHUTDOWN] = "shutdown",
    };
    return names[loss];
}

/* Takes at most `wanted_ms` out of what is left. */
static int64_t take(int64_t *left_ms, int64_t wanted_ms) {
    int64_t taken_ms = CLAMP(wanted_ms, 0, *left_ms);
    *left_ms -= taken_ms;
    return taken_ms;
}

static void add_startup(struct time_split *split, const struct step_run *run, int64_t left_ms) {
    split->lost_ms[LOSS_IMPORTS] += take(&left_ms, run->imports_ms);
    split->lost_ms[LOSS_LOADING] += take(&left_ms, run->loading_ms);
    split->lost_ms[LOSS_STARTUP] += left_ms;
}

/* The step at which a run begins shows how much of the one before was kept. That may be more than
 * had been reported, if its host was lost. */
static void settle_earlier_run(struct time_split *split, const struct step_run *run) {
    if (!run->is_numbered || run->counts_anew)
        return;
    double undone_ms = (double)(split->reached - run->from) * (double)split->step_us / 1e6;
    int64_t moved_ms = (int64_t)CLAMP(undone_ms, (double)-split->rest_ms, (double)split->kept_ms);
    split->lost_ms[moved_ms > 0 ? LOSS_REPEATED : split->rest_loss] += moved_ms;
    split->kept_ms -= moved_ms;
}

static void add_steps(struct time_split *split, const struct step_run *run, int64_t left_ms) {
    settle_earlier_run(split, run);
    split->lost_ms[LOSS_SAVING] += take(&left_ms, run->saving_ms);
    split->lost_ms[LOSS_PAUSES] += take(&left_ms, run->idle_ms - run->saving_ms);
    split->kept_ms += left_ms;
    split->reached = run->is_numbered ? run->to : split->reached + run->to;
    int64_t passed = run->to - run->from + run->fallen;
    if (run->is_numbered && passed > 0)
        split->step_us = (int64_t)((double)left_ms * 1e6 / (double)passed);
}

/* From the last step to the stop, or to the present. Python may take seconds to exit. */
static void add_rest(struct time_split *split, const struct job *job, int64_t left_ms,
                     int64_t exiting_ms) {
    const struct step_run *run = &job->goodput.run;
    split->lost_ms[LOSS_SAVING] += take(&left_ms, run->final_saving_ms);
    bool is_reset = job->phase != PHASE_RUNNING && !job->outcome;
    split->lost_ms[is_reset ? LOSS_RESET : LOSS_SHUTDOWN] += take(&left_ms, exiting_ms);
    bool is_long = is_pause(left_ms * 1000 - run->usual_us, run->usual_us);
    if (job->phase == PHASE_RUNNING && !is_long) {
        split->kept_ms += left_ms;
        return;
    }
    bool is_shutdown = job->outcome == OUTCOME_SUCCEEDED || (job->outcome && !is_long);
    split->rest_loss = is_shutdown ? LOSS_SHUTDOWN : is_long ? LOSS_PAUSES : LOSS_REPEATED;
    split->rest_ms = left_ms;
    split->lost_ms[split->rest_loss] += left_ms;
}

struct time_split goodput_split(const struct job *job, int64_t now_ms) {
    const struct generation *generation = &job->generation;
    const struct step_run *run = &job->goodput.run;
    struct time_split split = job->goodput.past;
    int64_t start_ms = generation->started_ms, end_ms = MAX(MIN(now_ms, job->ended_ms), start_ms);
    int64_t stop_ms = job->phase == PHASE_RUNNING ? run->heard_ms : generation->stop_began_ms;
    stop_ms = CLAMP(MAX(stop_ms, run->last_ms), start_ms, end_ms);
    if (run->last_ms) {
        int64_t last_ms = CLAMP(run->last_ms, start_ms, stop_ms);
        int64_t first_ms = CLAMP(run->first_ms - run->usual_us / 1000, start_ms, last_ms);
        add_startup(&split, run, first_ms - start_ms);
        add_steps(&split, run, last_ms - first_ms);
        add_rest(&split, job, stop_ms - last_ms, run->exit_ms ? stop_ms - run->exit_ms : 0);
    } else if (run->heard_ms) { /* Older agents say nothing, and then the time counts nowhere. */
        add_startup(&split, run, stop_ms - start_ms);
    }
    if (job->phase != PHASE_RUNNING)
        split.lost_ms[job->outcome == OUTCOME_SUCCEEDED ? LOSS_SHUTDOWN : LOSS_RESET] +=
            end_ms - stop_ms;
    return split;
}

double goodput_share(const struct job *job, int64_t now_ms) {
    if (!job->goodput.has_steps)
        return NAN;
    struct time_split split = goodput_split(job, now_ms);
    int64_t all_ms = split.kept_ms;
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        all_ms += split.lost_ms[loss];
    return all_ms ? (double)split.kept_ms / (double)all_ms : 0;
}

static void end_reset(struct core *core, struct job *job, const struct pace *pace) {
    struct goodput *goodput = &job->goodput;
    job->last_reset_ms = job->generation.reset_ms = MAX(pace->first_step_ms - goodput->fault_ms, 1);
    goodput->fault_ms = 0;
    core_mark_job_unsaved(core, job);
    core_add_event(core, job, EVENT_RESUMED, "reset %d took %s, up to the next step",
                   job->generation.number, duration_format(job->last_reset_ms).text);
}

/* The rank with the latest step speaks for the job. What one rank spends on a save, or before its
 * first step, the others spend waiting, so there the longest counts. */
void goodput_take_pace(struct core *core, struct job *job, const struct pace *before,
                       const struct pace *pace) {
    struct goodput *goodput = &job->goodput;
    struct step_run *run = &goodput->run;
    if (pace->steps > run->steps)
        run->exit_ms = 0;
    if (pace->has_ended && !run->exit_ms)
        run->exit_ms = MAX(before->heard_ms, pace->steps ? pace->last_step_ms : pace->heard_ms);
    run->heard_ms = pace->heard_ms;
    run->imports_ms = MAX(run->imports_ms, pace->imports_ms);
    run->loading_ms = MAX(run->loading_ms, pace->loading_ms);
    run->saving_ms = MAX(run->saving_ms, pace->saving_ms);
    if (pace->steps == 0)
        return;
    if (pace->steps != run->steps && pace->last_step_ms < run->last_ms)
        return;
    if (pace->steps != run->steps)
        run->final_saving_ms = 0;
    run->final_saving_ms = MAX(run->final_saving_ms, pace->final_saving_ms);
    run->steps = pace->steps;
    run->first_ms = pace->first_step_ms;
    run->last_ms = pace->last_step_ms;
    run->usual_us = pace->usual_step_us;
    run->idle_ms = pace->saving_ms + pace->paused_ms;
    run->is_numbered = pace->is_numbered;
    run->from = (int64_t)(pace->from_step * 1000);
    run->to = (int64_t)(pace->to_step * 1000);
    run->fallen = pace->fallen_steps * 1000;
    /* A script that has saved may have loaded its weights into that one. */
    run->counts_anew = pace->has_new_optimizer && goodput->past.lost_ms[LOSS_SAVING] > 0;
    goodput->has_steps = true;
    goodput->is_upper_bound = !pace->is_numbered || goodput->has_counted_anew || run->counts_anew;
    goodput->step = pace->step;
    goodput->steps_per_second = pace->steps_per_second;
    if (goodput->fault_ms && job->generation.is_announced &&
        job->generation.number > goodput->fault_generation)
        end_reset(core, job, pace);
}

void goodput_note_reset(struct job *job, const struct failure *failure) {
    struct goodput *goodput = &job->goodput;
    const struct step_run *run = &goodput->run;
    goodput->fault_generation = job->generation.number;
    if (!goodput->has_steps || goodput->fault_ms)
        return;
    goodput->fault_ms = job->generation.stop_began_ms;
    /* These are found out only after a time-out. */
    if (run->last_ms && (failure->kind == FAILURE_HANG || failure->kind == FAILURE_HOST_LOST))
        goodput->fault_ms = MIN(goodput->fault_ms, run->last_ms);
}

void goodput_close_generation(struct job *job, int64_t at_ms) {
    job->goodput.has_counted_anew |= job->goodput.run.counts_anew;
    if (job->generation.number >= 0)
        job->goodput.past = goodput_split(job, at_ms);
    job->goodput.run = (struct step_run){0};
    job->goodput.steps_per_second = 0;
}

void goodput_skip_generations(struct job *job) {
    goodput_close_generation(job, MAX(job->goodput.run.heard_ms, job->generation.stop_began_ms));
    job->goodput.past.step_us = job->goodput.fault_ms = 0;
}
