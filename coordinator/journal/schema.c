#include "coordinator/journal/schema.h"

#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/rank.h"

/* Each `state`, and `nodes`, is a snapshot (core/snapshot.h). */
const char *const schema_steps[] = {
    "CREATE TABLE hosts (key TEXT PRIMARY KEY, state TEXT NOT NULL);"
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY, key INTEGER NOT NULL, spec BLOB NOT NULL);"
    "CREATE TABLE job_states (id INTEGER PRIMARY KEY, state TEXT NOT NULL);"
    "CREATE TABLE generations (job INTEGER, number INTEGER, summary TEXT NOT NULL, ranks TEXT,"
    "                          PRIMARY KEY (job, number));",

    "/* A job's state may leave out a member's GPUs, if they are its host's first. */",

    /* Format 2 had past generations as the status shows them, and dedicated hosts' labels. */
    "ALTER TABLE hosts RENAME TO format_2_hosts;"
    "ALTER TABLE generations RENAME TO format_2_generations;"
    "CREATE TABLE hosts (key TEXT PRIMARY KEY, state TEXT NOT NULL);"
    "CREATE TABLE generations (job INTEGER, number INTEGER, state TEXT NOT NULL, nodes TEXT,"
    "                          PRIMARY KEY (job, number));"
    "CREATE TABLE mark (id INTEGER PRIMARY KEY, journal INTEGER, position INTEGER,"
    "                   last_job_id INTEGER, wall_lead INTEGER);",

    /* `revoked` is 0 while it is valid. */
    "CREATE TABLE tokens (id INTEGER PRIMARY KEY, name TEXT NOT NULL, role TEXT NOT NULL,"
    "                     creator TEXT NOT NULL, created INTEGER, revoked INTEGER);",
    NULL,
};

static const char *text_in(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static json_int_t number_in(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

/* 0 if there is none. */
static json_int_t moment_in(const json_t *object, const char *key) {
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(text_in(object, key) ?: "", NULL);
    return time
               ? g_date_time_to_unix(time) * 1000 + (g_date_time_get_microsecond(time) + 500) / 1000
               : 0;
}

static const char *label_value(const json_t *host, const char *prefix) {
    size_t i;
    const json_t *label;
    json_array_foreach (json_object_get(host, "labels"), i, label)
        if (g_str_has_prefix(json_string_value(label) ?: "", prefix))
            return json_string_value(label) + strlen(prefix);
    return NULL;
}

static bool convert_host(sqlite3_stmt *row, void *sql) {
    json_auto_t *host = sql_column_json(row, 1);
    const char *job = label_value(host, "muster.rendezvous=");
    if (job) {
        const char *node_rank = label_value(host, "muster.node-rank=") ?: "-1";
        json_object_update_new(host,
                               json_pack("{s:I, s:I, s:s, s:[]}", "dedicated_job",
                                         (json_int_t)g_ascii_strtoull(job, NULL, 16), "node_rank",
                                         (json_int_t)g_ascii_strtoll(node_rank, NULL, 10), "role",
                                         label_value(host, "muster.role=") ?: "default", "labels"));
    }
    g_autofree char *state = json_dumps(host, JSON_COMPACT);
    return sql_execute(sql, "INSERT INTO hosts VALUES (?, ?)", "tt", sqlite3_column_text(row, 0),
                       state ?: "");
}

/* Every node of a past generation has stopped, so "lost" is a rank that was last seen running. */
static json_t *convert_rank(const json_t *shown) {
    const char *state = text_in(shown, "state") ?: "";
    bool has_left = g_str_equal(state, "left");
    enum rank_state converted = has_left || g_str_equal(state, "exited") ? RANK_EXITED
                                : g_str_equal(state, "lost")             ? RANK_RUNNING
                                                                         : RANK_NOT_SPAWNED;
    return json_pack("{s:i, s:b, s:I, s:I, s:I}", "state", converted, "is_alive", has_left, "pid",
                     number_in(shown, "pid"), "exit_code", number_in(shown, "exit_code"), "signal",
                     number_in(shown, "signal"));
}

static json_t *convert_nodes(const json_t *shown_ranks) {
    json_t *nodes = json_array(), *node = NULL;
    size_t i;
    const json_t *shown;
    json_array_foreach (shown_ranks, i, shown) {
        if (number_in(shown, "local_rank") == 0) {
            node = json_pack("{s:s?, s:s?, s:i, s:[], s:[]}", "host", text_in(shown, "host"),
                             "address", text_in(shown, "address"), "state", NODE_STOPPED, "gpus",
                             "ranks");
            json_array_append_new(nodes, node);
        }
        json_t *ranks = json_object_get(node, "ranks");
        json_array_append_new(ranks, convert_rank(shown));
        json_array_extend(json_object_get(node, "gpus"), json_object_get(shown, "gpus"));
        json_object_set_new(node, "size", json_integer((json_int_t)json_array_size(ranks)));
    }
    return nodes;
}

static bool convert_generation(sqlite3_stmt *row, void *sql) {
    int64_t job = sqlite3_column_int64(row, 0), number = sqlite3_column_int64(row, 1);
    json_auto_t *shown = sql_column_json(row, 2), *shown_ranks = sql_column_json(row, 3);
    json_auto_t *state =
        json_pack("{s:I, s:I, s:I, s:I, s:s*}", "number", (json_int_t)number, "world_size",
                  number_in(shown, "world_size"), "started", moment_in(shown, "started_at"),
                  "stop_began", moment_in(shown, "ended_at"), "stop_reason",
                  text_in(shown, "ended_at") ? text_in(shown, "cause") : NULL);
    json_auto_t *nodes = shown_ranks ? convert_nodes(shown_ranks) : NULL;
    g_autofree char *state_text = json_dumps(state, JSON_COMPACT);
    g_autofree char *nodes_text = json_dumps(nodes, JSON_COMPACT);
    return sql_execute(sql, "INSERT INTO generations VALUES (?, ?, ?, ?)", "iitt", job, number,
                       state_text, nodes_text);
}

static bool is_true(struct sql *sql, const char *question) {
    sqlite3_stmt *answer = sql_query(sql, question, "");
    bool is_so = sqlite3_step(answer) == SQLITE_ROW && sqlite3_column_int(answer, 0);
    sqlite3_reset(answer);
    return is_so;
}

bool schema_convert_rows(struct sql *sql) {
    if (!is_true(sql, "SELECT count(*) FROM sqlite_schema WHERE name = 'format_2_hosts'"))
        return true;
    bool is_empty = is_true(sql, "SELECT NOT EXISTS (SELECT * FROM format_2_hosts) AND "
                                 "NOT EXISTS (SELECT * FROM format_2_generations)");
    if (sql_execute(sql, "BEGIN", "") &&
        sql_for_each_row(sql, "SELECT key, state FROM format_2_hosts", convert_host, sql) &&
        sql_for_each_row(sql, "SELECT job, number, summary, ranks FROM format_2_generations",
                         convert_generation, sql) &&
        sql_execute(sql, "DROP TABLE format_2_hosts", "") &&
        sql_execute(sql, "DROP TABLE format_2_generations", "") && sql_execute(sql, "COMMIT", ""))
        return true;
    /* Empty tables can as well be dropped next time. Otherwise the caller closes the database. */
    if (is_empty)
        sql_execute(sql, "ROLLBACK", "");
    return is_empty;
}
