#include "coordinator/journal/commit.h"

#include "common/each.h"
#include "common/json_text.h"
#include "coordinator/api/job_spec.h"
#include "coordinator/core/durability.h"
#include "coordinator/core/snapshot.h"
#include "coordinator/journal/past_generations.h"
#include "os/clock.h"

/* SQLite copies its log into the database at this length. A large start does not wait for that. */
#define LOG_PAGES 1000
#define LOG_PAGES_IN_HASTE 16000

struct host_row {
    char *key;
    char *state; /* NULL to delete it. */
};

struct job_row {
    struct job_name name;
    bool is_deleted;
    GBytes *spec;    /* Only the first time. */
    size_t state_at; /* In job_states. */
};

static void host_row_clear(void *self) {
    struct host_row *row = self;
    g_free(row->key);
    g_free(row->state);
}

static void job_row_clear(void *self) {
    g_bytes_unref(((struct job_row *)self)->spec);
}

struct commit *commit_new(void) {
    struct commit *commit = g_new(struct commit, 1);
    *commit = (struct commit){g_array_new(FALSE, FALSE, sizeof(struct host_row)),
                              g_array_new(FALSE, FALSE, sizeof(struct job_row)), g_string_new(NULL),
                              .tokens = g_array_new(FALSE, FALSE, sizeof(struct token))};
    g_array_set_clear_func(commit->hosts, host_row_clear);
    g_array_set_clear_func(commit->jobs, job_row_clear);
    return commit;
}

void commit_reset(struct commit *commit) {
    g_array_set_size(commit->hosts, 0);
    g_array_set_size(commit->jobs, 0);
    g_array_set_size(commit->tokens, 0);
    g_string_truncate(commit->job_states, 0);
    g_clear_pointer(&commit->error, g_free);
}

void commit_free(struct commit *commit) {
    g_array_unref(commit->hosts);
    g_array_unref(commit->jobs);
    g_array_unref(commit->tokens);
    g_string_free(commit->job_states, TRUE);
    g_free(commit);
}

static void add_job(struct commit *commit, struct job_name name, const struct job *job,
                    const struct job_record *record, int64_t epoch_ms) {
    struct job_row row = {name, !job || !record, .state_at = commit->job_states->len};
    if (!row.is_deleted) {
        g_autofree char *datasets = json_dumps(record->datasets, JSON_COMPACT);
        GString *state = g_string_append_c(commit->job_states, '{');
        job_save(state, job, epoch_ms);
        put_json(state, "datasets", datasets);
        put_close(state, '}');
        g_string_append_c(state, '\0');
        row.spec = job->has_unsaved_spec ? job_spec_pack(record->spec) : NULL;
    }
    g_array_append_val(commit->jobs, row);
}

void commit_add_changes(struct commit *commit, const struct core *core,
                        const struct changes *changes, const struct job_records *records) {
    int64_t epoch_ms = clock_to_wall_ms(0);
    commit->journal = (int64_t)core_mark(core).journal;
    commit->position = (int64_t)core_mark(core).position + 1;
    commit->last_job_id = core->last_job_id;
    commit->wall_lead_ms = epoch_ms - core->recovery.epoch_ms;
    GHashTableIter keys;
    g_hash_table_iter_init(&keys, changes->hosts);
    for (void *key; g_hash_table_iter_next(&keys, &key, NULL);) {
        const struct host *host = core_find_host(core, key);
        struct host_row row = {g_strdup(key), host ? host_save(host, epoch_ms) : NULL};
        g_array_append_val(commit->hosts, row);
    }
    for (guint i = 0; i < changes->jobs->len; i++) {
        struct job_name name = g_array_index(changes->jobs, struct job_name, i);
        add_job(commit, name, core_find_changed_job(core, name),
                job_records_find(records, name.key), epoch_ms);
    }
}

void commit_add_tokens(struct commit *commit, const struct tokens *tokens) {
    commit->tokens_version = tokens->version;
    if (tokens->version == tokens->saved_version)
        return;
    FOR_EACH (struct token, token, tokens->all)
        if (token->version > tokens->saved_version)
            g_array_append_val(commit->tokens, *token);
}

/* A job's spec may hold secrets. Its states do not, and a large start should not wait for that. */
static bool overwrite_deleted(struct sql *sql, bool is_on) {
    const char *pragma = is_on ? "PRAGMA secure_delete = ON" : "PRAGMA secure_delete = FAST";
    return sqlite3_exec(sql->db, pragma, NULL, NULL, NULL) == SQLITE_OK;
}

static bool write_host(struct sql *sql, const struct host_row *row) {
    if (!row->state)
        return sql_execute(sql, "DELETE FROM hosts WHERE key = ?", "t", row->key);
    return sql_execute(sql, "REPLACE INTO hosts VALUES (?, ?)", "tt", row->key, row->state);
}

static bool write_token(struct sql *sql, const struct token *token) {
    return sql_execute(sql, "REPLACE INTO tokens VALUES (?, ?, ?, ?, ?, ?)", "itttii",
                       (int64_t)token->holder.id, token->holder.name,
                       token_role_name(token->holder.role), token->creator, token->created_ms,
                       token->revoked_ms);
}

static bool write_job(struct sql *sql, const struct job_row *row, const char *states) {
    int64_t id = row->name.id;
    if (row->is_deleted)
        return overwrite_deleted(sql, true) &&
               sql_execute(sql, "DELETE FROM jobs WHERE id = ?", "i", id) &&
               sql_execute(sql, "DELETE FROM job_states WHERE id = ?", "i", id) &&
               sql_execute(sql, "DELETE FROM generations WHERE job = ?", "i", id);
    return (!row->spec || sql_execute(sql, "REPLACE INTO jobs VALUES (?, ?, ?)", "iib", id,
                                      (int64_t)row->name.key, g_bytes_get_data(row->spec, NULL),
                                      g_bytes_get_size(row->spec))) &&
           sql_execute(sql, "REPLACE INTO job_states VALUES (?, ?)", "it", id,
                       states + row->state_at);
}

void commit_write(struct commit *commit, struct sql *sql) {
    sqlite3_wal_autocheckpoint(sql->db, commit->is_in_haste ? LOG_PAGES_IN_HASTE : LOG_PAGES);
    overwrite_deleted(sql, !commit->is_in_haste);
    bool is_written =
        sql_execute(sql, "BEGIN", "") &&
        sql_execute(sql, "REPLACE INTO mark VALUES (0, ?, ?, ?, ?)", "iiii", commit->journal,
                    commit->position, commit->last_job_id, commit->wall_lead_ms);
    for (GList *at = commit->past_generations.head; is_written && at; at = at->next)
        is_written = past_generation_write(sql, at->data);
    for (guint i = 0; is_written && i < commit->hosts->len; i++)
        is_written = write_host(sql, &g_array_index(commit->hosts, struct host_row, i));
    for (guint i = 0; is_written && i < commit->jobs->len; i++)
        is_written = write_job(sql, &g_array_index(commit->jobs, struct job_row, i),
                               commit->job_states->str);
    for (guint i = 0; is_written && i < commit->tokens->len; i++)
        is_written = write_token(sql, &g_array_index(commit->tokens, struct token, i));
    if (is_written && sql_execute(sql, "COMMIT", ""))
        return;
    commit->error = g_strdup(sqlite3_errmsg(sql->db));
    sql_execute(sql, "ROLLBACK", "");
}
