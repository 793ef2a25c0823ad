#include "coordinator/journal/sql.h"

#include <stdint.h>

static void finalize(void *statement) {
    sqlite3_finalize(statement);
}

struct sql *sql_new(sqlite3 *db) {
    if (!db)
        return NULL;
    struct sql *sql = g_new(struct sql, 1);
    *sql = (struct sql){db, g_hash_table_new_full(NULL, NULL, NULL, finalize)};
    return sql;
}

void sql_free(struct sql *sql) {
    if (!sql)
        return;
    g_hash_table_unref(sql->statements);
    sqlite3_close(sql->db);
    g_free(sql);
}

static sqlite3_stmt *prepare(struct sql *sql, const char *text, const char *types, va_list args) {
    sqlite3_stmt *statement = g_hash_table_lookup(sql->statements, text);
    if (!statement && sqlite3_prepare_v2(sql->db, text, -1, &statement, NULL) == SQLITE_OK)
        g_hash_table_insert(sql->statements, (char *)text, statement);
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

sqlite3_stmt *sql_query(struct sql *sql, const char *text, const char *types, ...) {
    va_list args;
    va_start(args, types);
    sqlite3_stmt *statement = prepare(sql, text, types, args);
    va_end(args);
    return statement;
}

bool sql_execute(struct sql *sql, const char *text, const char *types, ...) {
    va_list args;
    va_start(args, types);
    sqlite3_stmt *statement = prepare(sql, text, types, args);
    va_end(args);
    sqlite3_step(statement);
    return statement && sqlite3_reset(statement) == SQLITE_OK;
}

bool sql_for_each_row(struct sql *sql, const char *text,
                      bool (*take)(sqlite3_stmt *row, void *context), void *context) {
    sqlite3_stmt *rows = sql_query(sql, text, "");
    int r;
    while ((r = sqlite3_step(rows)) == SQLITE_ROW && take(rows, context))
        continue;
    sqlite3_reset(rows);
    return r == SQLITE_DONE;
}

json_t *sql_column_json(sqlite3_stmt *row, int column) {
    return json_loads((const char *)sqlite3_column_text(row, column) ?: "", 0, NULL);
}
