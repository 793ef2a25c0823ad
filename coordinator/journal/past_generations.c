#include "coordinator/journal/past_generations.h"

#include "common/each.h"
#include "coordinator/core/snapshot.h"

/* Older generations are kept without their ranks. */
#define RANKS_KEPT 100000

void past_generation_free(void *self) {
    struct past_generation *past = self;
    generation_free(past->generation);
    g_free(past);
}

static int64_t last_dropped(const struct generation *newest) {
    return newest->number - GENERATIONS_KEPT;
}

static int64_t last_without_ranks(const struct generation *newest) {
    return newest->number - MAX(RANKS_KEPT / MAX(newest->world_size, 1), 1);
}

bool past_generation_write(struct sql *sql, const struct past_generation *past) {
    const struct generation *generation = past->generation;
    int64_t job = past->job_id;
    g_autofree char *state = past_generation_save(generation, past->epoch_ms);
    g_autofree char *nodes = past_nodes_save(generation);
    return sql_execute(sql, "REPLACE INTO generations VALUES (?, ?, ?, ?)", "iitt", job,
                       (int64_t)generation->number, state, nodes) &&
           sql_execute(sql, "DELETE FROM generations WHERE job = ? AND number <= ?", "ii", job,
                       last_dropped(generation)) &&
           sql_execute(sql,
                       "UPDATE generations SET nodes = NULL "
                       "WHERE job = ? AND number <= ? AND nodes IS NOT NULL",
                       "ii", job, last_without_ranks(generation));
}

/* A query of its own, since an expression would copy the text, and it may be many megabytes. */
static struct generation *read_with_nodes(struct sql *sql, int64_t job, int64_t number,
                                          const json_t *state) {
    sqlite3_stmt *row = sql_query(sql, "SELECT nodes FROM generations WHERE job = ? AND number = ?",
                                  "ii", job, number);
    const char *nodes =
        sqlite3_step(row) == SQLITE_ROW ? (const char *)sqlite3_column_text(row, 0) : NULL;
    struct generation *past = past_generation_restore(state, nodes);
    sqlite3_reset(row);
    return past;
}

/* It shows the table as it will be once the unsaved ones are in it. */
void past_generations_visit(struct sql *sql, unsigned job_id, const GPtrArray *unsaved,
                            bool with_ranks, past_generation_visitor *visit, void *context) {
    const struct past_generation *first = unsaved->len ? unsaved->pdata[0] : NULL;
    const struct past_generation *last = first ? unsaved->pdata[unsaved->len - 1] : NULL;
    int64_t ranks_after = !with_ranks ? INT64_MAX
                          : last      ? last_without_ranks(last->generation)
                                      : INT64_MIN;
    sqlite3_stmt *rows =
        sql_query(sql,
                  "SELECT state, number FROM generations "
                  "WHERE job = ? AND number > ? AND number < ? ORDER BY number",
                  "iii", (int64_t)job_id, last ? last_dropped(last->generation) : INT64_MIN,
                  first ? (int64_t)first->generation->number : INT64_MAX);
    while (sqlite3_step(rows) == SQLITE_ROW) {
        json_auto_t *state = sql_column_json(rows, 0);
        int64_t number = sqlite3_column_int64(rows, 1);
        struct generation *past = number > ranks_after ? read_with_nodes(sql, job_id, number, state)
                                                       : past_generation_restore(state, NULL);
        visit(past, 0, context);
        generation_free(past);
    }
    sqlite3_reset(rows);
    FOR_EACH (struct past_generation, past, unsaved)
        visit(past->generation, past->epoch_ms, context);
}
