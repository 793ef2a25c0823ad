#include "coordinator/journal/journal.h"

#include <errno.h>

#include "common/json_text.h"
#include "common/text.h"
#include "coordinator/api/job_spec.h"
#include "coordinator/core/core.h"
#include "coordinator/journal/database.h"
#include "os/files.h"

/* Long enough for a reset to be over, so that it pays for one commit only. */
#define LAZY_MS 500
#define HOSTS_PER_LAZY_MS 4
/* A past generation with more ranks than this takes too long to write for a start to wait. */
#define RANKS_WRITTEN_AT_ONCE 256
/* SQLite copies its log into the database at this length. A large start does not wait for that. */
#define LOG_PAGES 1000
#define LOG_PAGES_IN_HASTE 16000
#define GENERATIONS_KEPT 1000
/* Older generations are kept without their ranks. */
#define RANKS_KEPT 100000

static const char *const schema[] = {
    "CREATE TABLE hosts (key TEXT PRIMARY KEY, state TEXT NOT NULL);"
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY, key INTEGER NOT NULL, spec BLOB NOT NULL);"
    "CREATE TABLE job_states (id INTEGER PRIMARY KEY, state TEXT NOT NULL);"
    "CREATE TABLE generations (job INTEGER, number INTEGER, summary TEXT NOT NULL, ranks TEXT,"
    "                          PRIMARY KEY (job, number));",
    "/* A job's state may leave out a member's GPUs, if they are its host's first. */",
    NULL,
};

struct past_generation {
    unsigned job;
    struct generation *generation;
};

struct journal {
    struct coordinator *coordinator;
    char *path;
    sqlite3 *db;
    GHashTable *statements; /* By their SQL. */
    struct event *lazy;
    GHashTable *hosts; /* Keys. */
    GHashTable *jobs;  /* Ids, by key. */
    GQueue generations;
    GString *job_text; /* Kept, since a start would wait for megabytes of fresh memory. */
    char *failure;
    struct log_throttle complaints;
};

static void past_generation_free(void *self) {
    struct past_generation *past = self;
    generation_free(past->generation);
    g_free(past);
}

static void commit_soon(struct journal *journal) {
    if (!evtimer_pending(journal->lazy, NULL))
        timer_after(journal->lazy,
                    LAZY_MS + journal->coordinator->core->up.length / HOSTS_PER_LAZY_MS);
}

void journal_note_host(struct journal *journal, const char *key) {
    g_hash_table_add(journal->hosts, g_strdup(key));
    commit_soon(journal);
}

void journal_note_job(struct journal *journal, const struct record *record) {
    g_hash_table_insert(journal->jobs, g_memdup2(&record->key, sizeof record->key),
                        GUINT_TO_POINTER(record->id));
    commit_soon(journal);
}

void journal_note_generation(struct journal *journal, const struct record *record,
                             struct generation *past) {
    struct past_generation row = {record->id, past};
    g_queue_push_tail(&journal->generations, g_memdup2(&row, sizeof row));
    if (journal->generations.length > GENERATIONS_KEPT)
        past_generation_free(g_queue_pop_head(&journal->generations));
    commit_soon(journal);
}

/* Each letter of `types` binds arguments: i an int64_t, t a string, b bytes and their size_t. */
static sqlite3_stmt *bind_list(struct journal *journal, const char *sql, const char *types,
                               va_list args) {
    sqlite3_stmt *statement = g_hash_table_lookup(journal->statements, sql);
    if (!statement && sqlite3_prepare_v2(journal->db, sql, -1, &statement, NULL) == SQLITE_OK)
        g_hash_table_insert(journal->statements, (char *)sql, statement);
    for (int i = 0; statement && types[i]; i++) {
        if (types[i] == 'i') {
            sqlite3_bind_int64(statement, i + 1, va_arg(args, int64_t));
        } else if (types[i] == 't') {
            sqlite3_bind_text(statement, i + 1, va_arg(args, const char *), -1, SQLITE_STATIC);
        } else {
            const void *bytes = va_arg(args, const void *);
            sqlite3_bind_blob64(statement, i + 1, bytes, va_arg(args, size_t), SQLITE_STATIC);
        }
    }
    return statement;
}

/* Step it to its end, or reset it. */
static sqlite3_stmt *query(struct journal *journal, const char *sql, const char *types, ...) {
    va_list args;
    va_start(args, types);
    sqlite3_stmt *statement = bind_list(journal, sql, types, args);
    va_end(args);
    return statement;
}

static bool execute(struct journal *journal, const char *sql, const char *types, ...) {
    va_list args;
    va_start(args, types);
    sqlite3_stmt *statement = bind_list(journal, sql, types, args);
    va_end(args);
    sqlite3_step(statement);
    return statement && sqlite3_reset(statement) == SQLITE_OK;
}

/* A job's spec may hold secrets. Its states do not, and a large start should not wait for that. */
static bool overwrite_deleted(struct journal *journal, bool is_on) {
    const char *sql = is_on ? "PRAGMA secure_delete = ON" : "PRAGMA secure_delete = FAST";
    return sqlite3_exec(journal->db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static bool write_host(struct journal *journal, const char *key) {
    const struct host *host = core_find_host(journal->coordinator->core, key);
    if (!host)
        return execute(journal, "DELETE FROM hosts WHERE key = ?", "t", key);
    g_autofree char *text = host_save(host, clock_to_wall_ms(0));
    return execute(journal, "REPLACE INTO hosts VALUES (?, ?)", "tt", key, text);
}

static bool write_spec(struct journal *journal, const struct record *record) {
    g_autofree uint8_t *spec = g_malloc(wire__job_spec__get_packed_size(record->spec));
    size_t size = wire__job_spec__pack(record->spec, spec);
    return execute(journal, "REPLACE INTO jobs VALUES (?, ?, ?)", "iib", (int64_t)record->id,
                   (int64_t)record->key, spec, size);
}

static bool write_job(struct journal *journal, uint64_t key, int64_t id) {
    const struct record *record = record_find(journal->coordinator, key);
    if (!record || !core_find_job(journal->coordinator->core, key))
        return overwrite_deleted(journal, true) &&
               execute(journal, "DELETE FROM jobs WHERE id = ?", "i", id) &&
               execute(journal, "DELETE FROM job_states WHERE id = ?", "i", id) &&
               execute(journal, "DELETE FROM generations WHERE job = ?", "i", id);
    g_autofree char *datasets = json_dumps(record->datasets, JSON_COMPACT);
    GString *state = g_string_assign(journal->job_text, "{");
    job_save(state, record->job, clock_to_wall_ms(0));
    put_json(state, "datasets", datasets);
    put_close(state, '}');
    return (record->written.is_known || write_spec(journal, record)) &&
           execute(journal, "REPLACE INTO job_states VALUES (?, ?)", "it", id, state->str);
}

static bool write_generation(struct journal *journal, const struct past_generation *past) {
    int64_t job = past->job, number = past->generation->number;
    g_autofree char *summary = status_describe_generation(past->generation);
    g_autofree char *ranks = status_describe_ranks(past->generation);
    return execute(journal, "REPLACE INTO generations VALUES (?, ?, ?, ?)", "iitt", job, number,
                   summary, ranks) &&
           execute(journal, "DELETE FROM generations WHERE job = ? AND number <= ?", "ii", job,
                   number - GENERATIONS_KEPT) &&
           execute(journal,
                   "UPDATE generations SET ranks = NULL "
                   "WHERE job = ? AND number <= ? AND ranks IS NOT NULL",
                   "ii", job, number - MAX(RANKS_KEPT / MAX(past->generation->world_size, 1), 1));
}

static bool write_all(struct journal *journal, bool with_past) {
    bool is_written = execute(journal, "BEGIN", "");
    for (GList *node = journal->generations.head; with_past && node && is_written;
         node = node->next)
        is_written = write_generation(journal, node->data);
    GHashTableIter noted;
    void *key, *id;
    g_hash_table_iter_init(&noted, journal->hosts);
    while (is_written && g_hash_table_iter_next(&noted, &key, NULL))
        is_written = write_host(journal, key);
    g_hash_table_iter_init(&noted, journal->jobs);
    while (is_written && g_hash_table_iter_next(&noted, &key, &id))
        is_written = write_job(journal, *(uint64_t *)key, GPOINTER_TO_UINT(id));
    return is_written && execute(journal, "COMMIT", "");
}

static void mark_written(struct record *record) {
    const struct job *job = record->job;
    record->written = (struct written){true, job->phase, job->generation.number, job->outcome};
}

/* A job that is giving up slots goes with any that takes them, or both might be found on them. */
static void note_jobs_in_motion(struct journal *journal) {
    FOR_EACH (struct job, job, journal->coordinator->core->active) {
        if (job->phase == PHASE_WAITING && job->generation.number < 0)
            continue;
        const struct record *record = record_find(journal->coordinator, job->key);
        if (job_is_stopping(job) || job->phase != record->written.phase ||
            job->generation.number != record->written.generation)
            journal_note_job(journal, record);
    }
}

static int commit(struct journal *journal, bool with_past, struct muster_error *err) {
    note_jobs_in_motion(journal);
    sqlite3_wal_autocheckpoint(journal->db, with_past ? LOG_PAGES : LOG_PAGES_IN_HASTE);
    overwrite_deleted(journal, with_past);
    if (!write_all(journal, with_past)) {
        muster_error_format(err, "the coordinator cannot write to %s: %s", journal->path,
                            sqlite3_errmsg(journal->db));
        execute(journal, "ROLLBACK", "");
        text_replace(&journal->failure, err->message);
        log_throttled(&journal->complaints, "%s; jobs go on, but no new one is taken",
                      err->message);
        commit_soon(journal);
        return -EIO;
    }
    GHashTableIter noted;
    g_hash_table_iter_init(&noted, journal->jobs);
    for (void *key; g_hash_table_iter_next(&noted, &key, NULL);)
        if (core_find_job(journal->coordinator->core, *(uint64_t *)key))
            mark_written(record_find(journal->coordinator, *(uint64_t *)key));
    g_hash_table_remove_all(journal->hosts);
    g_hash_table_remove_all(journal->jobs);
    if (with_past) {
        g_queue_clear_full(&journal->generations, past_generation_free);
        evtimer_del(journal->lazy);
    }
    if (journal->failure)
        log_line("%s can be written again", journal->path);
    g_clear_pointer(&journal->failure, g_free);
    return 0;
}

int journal_commit(struct journal *journal, struct muster_error *err) {
    return commit(journal, true, err);
}

static bool past_is_small(const struct journal *journal) {
    for (GList *node = journal->generations.head; node; node = node->next)
        if (((struct past_generation *)node->data)->generation->world_size > RANKS_WRITTEN_AT_ONCE)
            return false;
    return true;
}

void journal_secure(struct journal *journal, const struct record *record) {
    struct muster_error err;
    const struct job *job = core_find_job(journal->coordinator->core, record->key);
    if (!job || journal->failure)
        return;
    bool has_stopped = record->written.phase == PHASE_RUNNING && job->phase != PHASE_RUNNING;
    if (!has_stopped && job->generation.number == record->written.generation &&
        job->outcome == record->written.outcome)
        return;
    journal_note_job(journal, record);
    commit(journal, past_is_small(journal), &err);
}

static void on_lazy(evutil_socket_t fd, short what, void *self) {
    struct muster_error err;
    journal_commit(self, &err);
}

static const char *column_text(sqlite3_stmt *row, int column, const char *if_null) {
    return (const char *)sqlite3_column_text(row, column) ?: if_null;
}

static json_t *column_json(sqlite3_stmt *row, int column) {
    return json_loads(column_text(row, column, ""), 0, NULL);
}

void journal_put_past_generations(struct journal *journal, const struct record *record,
                                  bool with_ranks, GString *out) {
    struct muster_error err;
    if (journal->generations.length > 0 && !journal->failure)
        journal_commit(journal, &err);
    sqlite3_stmt *rows =
        query(journal,
              "SELECT summary, iif(?, ranks, NULL) FROM generations WHERE job = ? ORDER BY number",
              "ii", (int64_t)with_ranks, (int64_t)record->id);
    while (sqlite3_step(rows) == SQLITE_ROW) {
        put_open(out, NULL, '{');
        put_members(out, column_text(rows, 0, "{}"));
        if (with_ranks)
            put_json(out, "ranks", column_text(rows, 1, "[]"));
        put_close(out, '}');
    }
    sqlite3_reset(rows);
}

const char *journal_failure(const struct journal *journal) {
    return journal->failure;
}

static bool restore_host(struct journal *journal, sqlite3_stmt *row) {
    json_auto_t *state = column_json(row, 0);
    return core_restore_host(journal->coordinator->core, state, clock_to_wall_ms(0));
}

static bool restore_job(struct journal *journal, sqlite3_stmt *row) {
    struct coordinator *coordinator = journal->coordinator;
    struct muster_error err;
    uint64_t key = sqlite3_column_int64(row, 1);
    const void *packed = sqlite3_column_blob(row, 2);
    g_autoptr(Wire__JobSpec) spec =
        wire__job_spec__unpack(NULL, sqlite3_column_bytes(row, 2), packed);
    json_auto_t *state = column_json(row, 3);
    if (!state || job_spec_check(spec, &err) < 0 || record_find(coordinator, key))
        return false;
    struct record *record = record_add(coordinator, key, sqlite3_column_int(row, 0), spec);
    if (!core_restore_job(coordinator->core, record->job, state, clock_to_wall_ms(0)))
        return false;
    json_array_extend(record->datasets, json_object_get(state, "datasets"));
    mark_written(record);
    record_recover(record);
    return true;
}

static bool restore_rows(struct journal *journal, const char *sql,
                         bool (*restore)(struct journal *, sqlite3_stmt *)) {
    sqlite3_stmt *rows = query(journal, sql, "");
    int r;
    while ((r = sqlite3_step(rows)) == SQLITE_ROW && restore(journal, rows))
        continue;
    sqlite3_reset(rows);
    return r == SQLITE_DONE;
}

static void finalize(void *statement) {
    sqlite3_finalize(statement);
}

struct journal *journal_open(struct coordinator *coordinator, struct muster_error *err) {
    const struct coordinator_options *options = coordinator->options;
    struct journal *journal = g_new(struct journal, 1);
    *journal = (struct journal){
        .coordinator = coordinator,
        .path = g_build_filename(options->state_dir, "journal.db", NULL),
        .statements = g_hash_table_new_full(NULL, NULL, NULL, finalize),
        .lazy = evtimer_new(coordinator->base, on_lazy, journal),
        .hosts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .jobs = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
        .job_text = g_string_new(NULL),
    };
    if (coordinator->last_job_id > 0 && file_size(journal->path) == 0)
        muster_error_format(err,
                            "%s is damaged (it is empty); put a backup in its place, or remove it "
                            "to start with no jobs",
                            journal->path);
    else
        journal->db = database_open(options->is_transient ? NULL : journal->path, schema, err);
    if (journal->db && restore_rows(journal, "SELECT state FROM hosts", restore_host) &&
        restore_rows(journal,
                     "SELECT id, key, spec, state FROM jobs LEFT JOIN job_states USING (id) "
                     "ORDER BY id",
                     restore_job))
        return journal;
    if (journal->db)
        muster_error_format(err,
                            "%s is damaged (a row makes no sense); put a backup in its place, or "
                            "move it away to start with no jobs",
                            journal->path);
    journal_close(journal);
    return NULL;
}

void journal_close(struct journal *journal) {
    if (!journal)
        return;
    struct muster_error err;
    if (evtimer_pending(journal->lazy, NULL))
        journal_commit(journal, &err);
    g_hash_table_unref(journal->statements);
    sqlite3_close(journal->db);
    event_free(journal->lazy);
    g_hash_table_unref(journal->hosts);
    g_hash_table_unref(journal->jobs);
    g_queue_clear_full(&journal->generations, past_generation_free);
    g_string_free(journal->job_text, TRUE);
    g_free(journal->failure);
    g_free(journal->path);
    g_free(journal);
}
