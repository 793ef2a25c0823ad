/* A connection to SQLite that keeps its prepared statements. One thread may use it at a time. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <sqlite3.h>
#include <stdbool.h>

struct sql {
    sqlite3 *db;
    GHashTable *statements; /* By the address of their text. */
};

/* Takes over `db`. Both accept NULL. */
struct sql *sql_new(sqlite3 *db);
void sql_free(struct sql *sql);

/* `text` is a constant. Each letter of `types` binds arguments: i an int64_t, t a string, b bytes
 * and their size_t. Step the result to its end, or reset it. */
sqlite3_stmt *sql_query(struct sql *sql, const char *text, const char *types, ...);
bool sql_execute(struct sql *sql, const char *text, const char *types, ...);
/* Returns whether `take` returned true for every row, and there was no error. */
bool sql_for_each_row(struct sql *sql, const char *text,
                      bool (*take)(sqlite3_stmt *row, void *context), void *context);
/* NULL if it is not JSON. */
json_t *sql_column_json(sqlite3_stmt *row, int column);
