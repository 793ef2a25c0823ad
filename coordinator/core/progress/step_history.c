#include "coordinator/core/progress/step_history.h"

#include <string.h>

/* It starts over if the job has grown so much that rows stand for other ranks. */
static struct step_history *make_room(struct step_history *history, int ranks, int64_t origin) {
    if (history && ranks <= history->ranks)
        return history;
    int ranks_per_row = (ranks + HISTORY_ROWS - 1) / HISTORY_ROWS;
    int rows = (ranks + ranks_per_row - 1) / ranks_per_row;
    struct step_history *grown = g_malloc0(sizeof *grown + rows * sizeof *grown->cells);
    *grown = (struct step_history){origin, 1, .ranks_per_row = ranks_per_row};
    if (history && history->ranks_per_row == ranks_per_row)
        memcpy(grown, history, sizeof *history + history->rows * sizeof *history->cells);
    grown->ranks = ranks;
    grown->rows = rows;
    g_free(history);
    return grown;
}

static void add_to_cell(struct history_cell *cell, struct history_cell more) {
    cell->steps += more.steps;
    cell->seconds += more.seconds;
    cell->wait_seconds += more.wait_seconds;
}

static void double_width(struct step_history *history) {
    for (int row = 0; row < history->rows; row++) {
        struct history_cell *cells = history->cells[row];
        for (int i = 1; i < HISTORY_COLUMNS; i++) {
            add_to_cell(&cells[i / 2], cells[i]);
            cells[i] = (struct history_cell){0};
        }
    }
    history->width *= 2;
    history->columns = (history->columns + 1) / 2;
}

/* A sample of several steps is shared out among the columns of steps `first` to `last`. */
static void add_sample(struct step_history *history, int rank, int64_t first, int64_t last,
                       const struct step_sample *sample) {
    if (last <= history->origin)
        return;
    while (last - history->origin > HISTORY_COLUMNS * history->width)
        double_width(history);
    int from = (int)(MAX(MIN(first, last) - history->origin - 1, 0) / history->width);
    int to = (int)((last - history->origin - 1) / history->width);
    float share = 1 / (float)(to - from + 1);
    struct history_cell part = {share * (float)sample->steps, share * (float)sample->took_us / 1e6F,
                                share * (float)sample->waited_us / 1e6F};
    for (int i = from; i <= to; i++)
        add_to_cell(&history->cells[rank / history->ranks_per_row][i], part);
    history->columns = MAX(history->columns, to + 1);
}

/* Steps without numbers go on from those of earlier generations. */
static int64_t number_of(const struct job *job, const struct pace *pace, int64_t count) {
    if (!pace->is_numbered)
        return job->goodput.past.reached / 1000 + count;
    double share = (double)count / (double)pace->steps;
    double passed = pace->to_step - pace->from_step + (double)pace->fallen_steps;
    return (int64_t)(pace->from_step + share * passed + 0.5);
}

void step_history_add(struct job *job, int rank, const struct rank_pace_report *report) {
    const struct pace *pace = &report->pace;
    if (report->sample_count == 0)
        return;
    job->step_history =
        make_room(job->step_history, job->generation.world_size, number_of(job, pace, 0));
    for (size_t i = 0; i < report->sample_count; i++) {
        const struct step_sample *sample = &report->samples[i];
        add_sample(job->step_history, rank, number_of(job, pace, sample->last - sample->steps + 1),
                   number_of(job, pace, sample->last), sample);
    }
}
