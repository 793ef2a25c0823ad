#include "coordinator/journal/database.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <unistd.h>

#include "os/cleanup.h"

#define APPLICATION_ID 0x6d757374 /* "must" */
/* It keeps other processes out, and so needs no shared memory, which NFS lacks. */
#define ONE_PROCESS_VFS "unix-excl"

/* The first value of the answer, or NULL. */
static char *ask(sqlite3 *db, const char *sql) {
    sqlite3_stmt *query = NULL;
    char *answer = NULL;
    if (sqlite3_prepare_v2(db, sql, -1, &query, NULL) == SQLITE_OK &&
        sqlite3_step(query) == SQLITE_ROW)
        answer = g_strdup((const char *)sqlite3_column_text(query, 0));
    sqlite3_finalize(query);
    return answer;
}

static int ask_number(sqlite3 *db, const char *sql) {
    g_autofree char *answer = ask(db, sql);
    return answer ? (int)g_ascii_strtoll(answer, NULL, 10) : -1;
}

/* Returns its version. It writes nothing. */
static int inspect(sqlite3 *db, const char *path, int latest, struct muster_error *err) {
    g_autofree char *verdict = ask(db, "PRAGMA quick_check(1)");
    int cause = sqlite3_errcode(db);
    if (!verdict && cause != SQLITE_CORRUPT && cause != SQLITE_NOTADB)
        return muster_error_set(err, -EIO, "cannot read %s: %s", path, sqlite3_errmsg(db));
    if (g_strcmp0(verdict, "ok") != 0)
        return muster_error_set(err, -EIO,
                                "%s is damaged (%.200s); put a backup in its place, or move it "
                                "away to start with no jobs",
                                path, verdict ?: sqlite3_errmsg(db));
    if (ask_number(db, "SELECT count(*) FROM sqlite_schema") == 0)
        return 0;
    int version = ask_number(db, "PRAGMA user_version");
    if (ask_number(db, "PRAGMA application_id") != APPLICATION_ID || version < 1)
        return muster_error_set(
            err, -EIO, "%s is some other program's database; set another --state-dir", path);
    if (version > latest)
        return muster_error_set(err, -EIO,
                                "%s has format %d, from a newer muster, and this one knows up to "
                                "%d; upgrade it, or set another --state-dir",
                                path, version, latest);
    return version;
}

static int make_private(const char *path, int flags, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | flags, 0600);
    return fd < 0 ? muster_error_errno(err, errno, "cannot open %s", path) : 0;
}

/* A file that exists is not opened here: closing it would drop the locks of another connection. */
static int create_if_missing(const char *path, struct muster_error *err) {
    if (faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) == 0)
        return 0;
    return make_private(path, 0, err);
}

static int back_up(sqlite3 *db, const char *path, int version, struct muster_error *err) {
    g_autofree char *copy = g_strdup_printf("%s.v%d", path, version);
    if (make_private(copy, O_TRUNC, err) < 0)
        return -EIO;
    char *sql = sqlite3_mprintf("VACUUM INTO %Q", copy);
    int r = sqlite3_exec(db, sql, NULL, NULL, NULL);
    sqlite3_free(sql);
    if (r != SQLITE_OK)
        return muster_error_set(err, -EIO, "cannot back up %s before its upgrade: %s", path,
                                sqlite3_errmsg(db));
    return 0;
}

static int bring_up_to_date(sqlite3 *db, const char *path, const char *const *steps,
                            struct muster_error *err) {
    int latest = (int)g_strv_length((char **)steps);
    int version = inspect(db, path, latest, err);
    if (version < 0 || (version > 0 && version < latest && back_up(db, path, version, err) < 0))
        return -EIO;
    g_autoptr(GString) sql = g_string_new("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;");
    if (version < latest) {
        g_string_append(sql, "BEGIN;");
        for (int i = version; i < latest; i++)
            g_string_append(sql, steps[i]);
        g_string_append_printf(sql,
                               "; PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
                               APPLICATION_ID, latest);
    }
    if (sqlite3_exec(db, sql->str, NULL, NULL, NULL) != SQLITE_OK)
        return muster_error_set(err, -EIO, "cannot write to %s: %s", path, sqlite3_errmsg(db));
    sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    return 0;
}

sqlite3 *database_open(const char *path, const char *const *steps, struct muster_error *err) {
    if (path && create_if_missing(path, err) < 0)
        return NULL;
    path = path ?: ":memory:";
    sqlite3 *db = NULL;
    if (sqlite3_open_v2(path, &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, ONE_PROCESS_VFS) !=
        SQLITE_OK)
        muster_error_format(err, "cannot open %s: %s", path, sqlite3_errmsg(db));
    else if (sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) == SQLITE_OK &&
             bring_up_to_date(db, path, steps, err) == 0)
        return db;
    sqlite3_close(db);
    return NULL;
}
