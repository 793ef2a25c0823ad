#include "coordinator/journal/journal.h"

#include "common/arena.h"
#include "coordinator/api/job_spec.h"
#include "coordinator/core/durability.h"
#include "coordinator/core/restart.h"
#include "coordinator/core/snapshot.h"
#include "coordinator/journal/commit.h"
#include "coordinator/journal/database.h"
#include "coordinator/journal/schema.h"
#include "os/background.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"

/* Long enough for a reset to be over, so that it pays for one commit only. */
#define LAZY_MS 500
#define HOSTS_PER_LAZY_MS 4
/* A past generation with more ranks than this takes too long to write for a start to wait. */
#define RANKS_WRITTEN_AT_ONCE 256

struct journal {
    struct event_base *base;
    struct rounds *rounds;
    struct job_records *records;
    struct tokens *tokens;
    const struct leadership *leadership;
    char *path;
    struct sql *reader;      /* For the loop. In memory it is the writer. */
    GQueue past_generations; /* That no commit has taken yet. */
    struct event *lazy;
    bool is_lazy_due;
    struct log_throttle complaints;

    /* While a commit is in the background, only its thread touches these two, except that the
     * loop may read the commit's past generations. */
    struct sql *writer;
    struct commit *commit;
    struct background *background;
};

static void drop_excess_generations(struct journal *journal) {
    while (journal->past_generations.length > GENERATIONS_KEPT)
        past_generation_free(g_queue_pop_head(&journal->past_generations));
}

void journal_add_past_generation(struct journal *journal, unsigned job_id, struct generation *past,
                                 int64_t epoch_ms) {
    struct past_generation entry = {job_id, past, epoch_ms};
    g_queue_push_tail(&journal->past_generations, g_memdup2(&entry, sizeof entry));
    drop_excess_generations(journal);
}

static void collect_generations(const GQueue *from, unsigned job_id, GPtrArray *to) {
    for (GList *at = from->head; at; at = at->next)
        if (((struct past_generation *)at->data)->job_id == job_id)
            g_ptr_array_add(to, at->data);
}

void journal_visit_past_generations(struct journal *journal, unsigned job_id, bool with_ranks,
                                    past_generation_visitor *visit, void *context) {
    g_autoptr(GPtrArray) unsaved = g_ptr_array_new();
    collect_generations(&journal->commit->past_generations, job_id, unsaved);
    collect_generations(&journal->past_generations, job_id, unsaved);
    past_generations_visit(journal->reader, job_id, unsaved, with_ranks, visit, context);
}

static bool has_large_generation(const struct journal *journal) {
    for (GList *at = journal->past_generations.head; at; at = at->next)
        if (((struct past_generation *)at->data)->generation->world_size > RANKS_WRITTEN_AT_ONCE)
            return true;
    return false;
}

static void begin_commit(struct journal *journal, bool is_in_haste) {
    struct core *core = journal->rounds->core;
    commit_add_changes(journal->commit, core, core_begin_commit(core), journal->records);
    commit_add_tokens(journal->commit, journal->tokens);
    journal->commit->is_in_haste = is_in_haste;
    if (is_in_haste)
        return;
    journal->commit->past_generations = journal->past_generations;
    g_queue_init(&journal->past_generations);
    journal->is_lazy_due = false;
    evtimer_del(journal->lazy);
}

static void write_commit(void *self) {
    struct journal *journal = self;
    commit_write(journal->commit, journal->writer);
}

static void end_commit(void *self) {
    struct journal *journal = self;
    struct commit *commit = journal->commit;
    struct core *core = rounds_urgent_input(journal->rounds);
    g_autofree char *failure = NULL;
    journal->background = NULL;
    if (commit->error) {
        failure =
            g_strdup_printf("the coordinator cannot write to %s: %s", journal->path, commit->error);
        log_throttled(&journal->complaints, "%s; jobs go on, but no new one is taken", failure);
        for (void *past; (past = g_queue_pop_tail(&commit->past_generations));)
            g_queue_push_head(&journal->past_generations, past);
        drop_excess_generations(journal);
    } else if (core->commit_failure) {
        log_line("%s can be written again", journal->path);
    }
    if (!failure)
        journal->tokens->saved_version = commit->tokens_version;
    g_queue_clear_full(&commit->past_generations, past_generation_free);
    commit_reset(commit);
    core_end_commit(core, failure);
}

/* The journal outlives its commits. */
static void release_nothing(void *self) {
}

static void commit_on_loop(struct journal *journal) {
    write_commit(journal);
    end_commit(journal);
}

/* With standbys nothing may happen unrecorded, so a commit that fails never ends. */
static void publish_commit(struct journal *journal) {
    const struct leadership *leadership = journal->leadership;
    write_commit(journal);
    if (journal->commit->error)
        leadership->resign(leadership->context, journal->commit->error);
    else
        leadership->publish(leadership->context, end_commit, journal);
}

/* Memory is written at once. So is the disk if no thread is to be had: that beats not writing. */
static void run_commit(struct journal *journal) {
    static const struct background_task task = {write_commit, end_commit, release_nothing};
    struct muster_error unused;
    if (journal->leadership)
        publish_commit(journal);
    else if (journal->reader == journal->writer ||
             !(journal->background = background_start(journal->base, &task, journal, &unused)))
        commit_on_loop(journal);
}

static bool has_changes(const struct journal *journal) {
    return core_commit_need(journal->rounds->core) != COMMIT_NOT_NEEDED ||
           journal->past_generations.length > 0 ||
           journal->tokens->version > journal->tokens->saved_version;
}

void journal_write_changes(struct journal *journal) {
    const struct core *core = journal->rounds->core;
    if (core->commits_begun > core->commits_ended || !has_changes(journal))
        return;
    bool is_urgent = core_commit_need(core) == COMMIT_NOW;
    if (is_urgent || journal->is_lazy_due) {
        begin_commit(journal, is_urgent && has_large_generation(journal));
        run_commit(journal);
    } else if (!evtimer_pending(journal->lazy, NULL)) {
        timer_after(journal->lazy, LAZY_MS + core->up.length / HOSTS_PER_LAZY_MS);
    }
}

static void on_lazy(evutil_socket_t fd, short what, void *self) {
    struct journal *journal = self;
    journal->is_lazy_due = true;
    rounds_urgent_input(journal->rounds);
}

static bool restore_host(sqlite3_stmt *row, void *self) {
    struct journal *journal = self;
    json_auto_t *state = sql_column_json(row, 0);
    return core_restore_host(journal->rounds->core, state, clock_to_wall_ms(0));
}

static bool restore_job(sqlite3_stmt *row, void *self) {
    struct journal *journal = self;
    struct core *core = rounds_input(journal->rounds);
    struct job_name name = {sqlite3_column_int64(row, 1), sqlite3_column_int(row, 0)};
    const void *packed = sqlite3_column_blob(row, 2);
    g_autoptr(Wire__JobSpec) spec =
        wire__job_spec__unpack(NULL, sqlite3_column_bytes(row, 2), packed);
    json_auto_t *state = sql_column_json(row, 3);
    struct muster_error unused;
    if (!state || job_spec_check(spec, &unused) < 0)
        return false;
    g_autoptr(GPtrArray) arena = arena_new();
    struct job_policy policy = job_spec_policy(spec, arena);
    const struct job *job = core_restore_job(core, name, &policy, state, clock_to_wall_ms(0));
    if (!job)
        return false;
    struct job_record *record =
        job_records_restore(journal->records, core, job, g_steal_pointer(&spec));
    json_array_extend(record->datasets, json_object_get(state, "datasets"));
    return true;
}

static bool restore_position(sqlite3_stmt *row, void *self) {
    struct journal *journal = self;
    core_restore_position(journal->rounds->core, sqlite3_column_int64(row, 0),
                          sqlite3_column_int64(row, 1), sqlite3_column_int(row, 2),
                          clock_to_wall_ms(0) - sqlite3_column_int64(row, 3));
    return true;
}

static const char *text_in(sqlite3_stmt *row, int column) {
    return (const char *)sqlite3_column_text(row, column) ?: "";
}

static bool restore_token(sqlite3_stmt *row, void *self) {
    struct journal *journal = self;
    struct token token = {.created_ms = sqlite3_column_int64(row, 4),
                          .revoked_ms = sqlite3_column_int64(row, 5)};
    g_strlcpy(token.creator, text_in(row, 3), sizeof token.creator);
    if (identity_make(text_in(row, 1), text_in(row, 2), sqlite3_column_int64(row, 0), &token.holder,
                      &(struct muster_error){0}) < 0)
        return false;
    tokens_restore(journal->tokens, &token);
    return true;
}

static bool restore(struct journal *journal, struct muster_error *err) {
    if (sql_for_each_row(journal->writer, "SELECT state FROM hosts", restore_host, journal) &&
        sql_for_each_row(journal->writer,
                         "SELECT id, name, role, creator, created, revoked FROM tokens "
                         "ORDER BY revoked",
                         restore_token, journal) &&
        sql_for_each_row(journal->writer,
                         "SELECT id, key, spec, state FROM jobs LEFT JOIN job_states USING (id) "
                         "ORDER BY id",
                         restore_job, journal) &&
        sql_for_each_row(journal->writer,
                         "SELECT max(journal), max(position), max(last_job_id), max(wall_lead) "
                         "FROM mark",
                         restore_position, journal))
        return true;
    return muster_error_set(err, false,
                            "%s is damaged (a row makes no sense); put a backup in its place, or "
                            "move it away to start with no jobs",
                            journal->path);
}

static bool connect_to(struct journal *journal, const char *path, struct muster_error *err) {
    if (journal->leadership)
        return (journal->reader = journal->writer = journal->leadership->journal);
    if (journal->records->last_id_found > 0 && file_size(journal->path) == 0)
        return muster_error_set(err, false,
                                "%s is damaged (it is empty); put a backup in its place, or remove "
                                "it to start with no jobs",
                                journal->path);
    if (!(journal->writer = sql_new(database_open(path, schema_steps, err))))
        return false;
    if (!schema_convert_rows(journal->writer))
        return muster_error_set(err, false, "cannot upgrade %s: %s", journal->path,
                                sqlite3_errmsg(journal->writer->db));
    journal->reader = path ? sql_new(database_open(path, schema_steps, err)) : journal->writer;
    return journal->reader;
}

static void journal_free(struct journal *journal) {
    if (journal->reader != journal->writer)
        sql_free(journal->reader);
    if (!journal->leadership)
        sql_free(journal->writer);
    g_queue_clear_full(&journal->commit->past_generations, past_generation_free);
    commit_reset(journal->commit);
    commit_free(journal->commit);
    event_free(journal->lazy);
    g_queue_clear_full(&journal->past_generations, past_generation_free);
    g_free(journal->path);
    g_free(journal);
}

struct journal *journal_open(struct event_base *base, const char *state_dir, bool is_in_memory,
                             const struct leadership *leadership, struct rounds *rounds,
                             struct job_records *records, struct tokens *tokens,
                             struct muster_error *err) {
    struct journal *journal = g_new(struct journal, 1);
    *journal = (struct journal){
        base,
        rounds,
        records,
        tokens,
        leadership,
        leadership ? g_strdup("the journal in etcd")
                   : g_build_filename(state_dir, "journal.db", NULL),
        .lazy = evtimer_new(base, on_lazy, journal),
        .commit = commit_new(),
    };
    if (connect_to(journal, is_in_memory ? NULL : journal->path, err) && restore(journal, err))
        return journal;
    journal_free(journal);
    return NULL;
}

void journal_close(struct journal *journal) {
    if (!journal)
        return;
    background_finish(journal->background);
    if (!journal->leadership && has_changes(journal)) {
        begin_commit(journal, false);
        commit_on_loop(journal);
    }
    journal_free(journal);
}
