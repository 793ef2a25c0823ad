#include "coordinator/api/progress_json.h"

#include <math.h>

#include "common/json_text.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/progress/goodput.h"
#include "coordinator/core/progress/step_history.h"
#include "os/clock.h"

static json_t *real_if(bool exists, double number) {
    return (exists ? json_real(number) : NULL) ?: json_null();
}

static json_t *describe_losses(const struct job *job, int64_t now_ms) {
    if (!job->goodput.has_steps)
        return json_null();
    struct time_split split = goodput_split(job, now_ms);
    json_t *losses = json_object();
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        json_object_set_new(losses, loss_name(loss),
                            json_real((double)split.lost_ms[loss] / SECOND_MS));
    return losses;
}

double progress_steps_per_second(const struct job *job) {
    if (!job->goodput.has_steps)
        return NAN;
    return job->phase == PHASE_RUNNING ? job->goodput.steps_per_second : 0;
}

json_t *progress_describe_reset(int64_t took_ms) {
    return real_if(took_ms, (double)took_ms / SECOND_MS);
}

json_t *progress_describe_job(const struct job *job) {
    const struct goodput *goodput = &job->goodput;
    int64_t now_ms = clock_now_ms();
    return json_pack("{s:o, s:o, s:o, s:b, s:o, s:o}", "step",
                     goodput->has_steps ? json_integer(goodput->step) : json_null(),
                     "steps_per_second", real_if(true, progress_steps_per_second(job)), "goodput",
                     real_if(true, goodput_share(job, now_ms)), "goodput_is_upper_bound",
                     goodput->is_upper_bound, "lost_seconds", describe_losses(job, now_ms),
                     "last_reset_seconds", progress_describe_reset(job->last_reset_ms));
}

static void put_real_if(GString *out, const char *key, bool exists, double number) {
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    put_json(out, key, exists ? g_ascii_formatd(text, sizeof text, "%.4g", number) : "null");
}

void progress_put_rank(GString *out, const struct node *node, int local_rank) {
    static const struct pace unknown = {.has_ended = true};
    const struct pace *pace = node->paces ? &node->paces[local_rank] : &unknown;
    bool runs =
        node->paces && node->state == NODE_RUNNING && node->ranks[local_rank].state == RANK_RUNNING;
    bool has_waits = runs && pace->has_hooks;
    put_number_if(out, "step", pace->steps, pace->step);
    put_real_if(out, "steps_per_second", runs && pace->steps, pace->steps_per_second);
    put_number_if(out, "collectives", pace->has_hooks, pace->collectives);
    put_real_if(out, "wait", has_waits, pace->wait_share);
    put_real_if(out, "waiting_seconds", has_waits && pace->waiting_since_ms < NEVER,
                (double)(pace->heard_ms - pace->waiting_since_ms) / SECOND_MS);
    put_json(out, "is_stopped", !runs ? "null" : pace->is_stopped ? "true" : "false");
    put_number_if(out, "cpu_percent", runs && pace->cpu_percent >= 0, pace->cpu_percent);
    put_number_if(out, "memory_bytes", runs && pace->memory_bytes, pace->memory_bytes);
    put_number_if(out, "gpu_percent", runs && pace->gpu_percent >= 0, pace->gpu_percent);
}

/* To the microsecond, or a float's noise would double the size of the answer. */
static json_t *describe_mean(float seconds, float steps) {
    return steps > 0 ? json_real((double)(int64_t)(1e6 * MIN(seconds / steps, 1e9) + 0.5) / 1e6)
                     : json_null();
}

static json_t *describe_row(const struct step_history *history, int row) {
    json_t *seconds = json_array(), *waits = json_array();
    for (int i = 0; i < history->columns; i++) {
        const struct history_cell *cell = &history->cells[row][i];
        json_array_append_new(seconds, describe_mean(cell->seconds, cell->steps));
        json_array_append_new(waits, describe_mean(cell->wait_seconds, cell->steps));
    }
    int first = row * history->ranks_per_row;
    return json_pack("{s:i, s:i, s:o, s:o}", "first_rank", first, "ranks",
                     MIN(history->ranks_per_row, history->ranks - first), "step_seconds", seconds,
                     "wait_seconds", waits);
}

json_t *progress_describe_history(const struct job *job) {
    const struct step_history *history = job->step_history;
    json_t *steps = json_array(), *rows = json_array();
    for (int i = 0; history && i < history->columns; i++)
        json_array_append_new(steps, json_integer(history->origin + (i + 1) * history->width));
    for (int row = 0; history && row < history->rows; row++)
        json_array_append_new(rows, describe_row(history, row));
    return json_pack("{s:o, s:o}", "steps", steps, "rows", rows);
}
