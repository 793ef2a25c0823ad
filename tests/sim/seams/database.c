/* The journal's file: real SQLite, in memory that outlives the coordinator. */
#include "coordinator/journal/database.h"

#include "tests/sim/seams/seams.h"

static sqlite3 *holder; /* Keeps the memory. */
static sqlite3 *copy;   /* The last backup, or NULL. */
static sqlite3 *empty;  /* Made once: that takes as long as a fifth of a schedule. */

static sqlite3 *connect_to_memory(void) {
    sqlite3 *db = NULL;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    g_assert_true(sqlite3_open_v2("/journal", &db, flags, "memdb") == SQLITE_OK);
    return db;
}

static void let_go(void *unused) {
    sqlite3_close(g_steal_pointer(&copy));
    g_assert_true(sqlite3_close(g_steal_pointer(&holder)) == SQLITE_OK);
}

void database_begin(void) {
    /* Both save locks. They are refused once SQLite is in use. */
    sqlite3_config(SQLITE_CONFIG_SINGLETHREAD);
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    engine_defer(let_go, NULL);
}

static void copy_all(sqlite3 *to, sqlite3 *from) {
    sqlite3_backup *backup = sqlite3_backup_init(to, "main", from, "main");
    g_assert_true(sqlite3_backup_step(backup, -1) == SQLITE_DONE);
    sqlite3_backup_finish(backup);
}

void database_back_up(void) {
    if (!copy)
        g_assert_true(sqlite3_open(":memory:", &copy) == SQLITE_OK);
    copy_all(copy, holder);
}

void database_put_back(void) {
    copy_all(holder, copy ?: empty);
}

static int refuses_commit(void *unused) {
    struct head *head = &world.head;
    if (running_loop->is_killed)
        return true;
    head->is_unsaved = is_before(head->full_disk_until_ms);
    TRACE("journal", head->is_unsaved ? "cannot commit" : "commits");
    if (head->is_unsaved)
        tally("failed commit");
    else
        head->saved_ms = head->commit_began_ms;
    return head->is_unsaved;
}

static void make_empty(const char *const *steps) {
    g_autofree char *all = g_strjoinv("", (char **)steps);
    g_autofree char *text =
        g_strdup_printf("%s; PRAGMA user_version = %u", all, g_strv_length((char **)steps));
    g_assert_true(sqlite3_open(":memory:", &empty) == SQLITE_OK &&
                  sqlite3_exec(empty, text, NULL, NULL, NULL) == SQLITE_OK);
}

sqlite3 *database_open(const char *path, const char *const *steps, struct muster_error *err) {
    if (!empty)
        make_empty(steps);
    if (!holder) {
        holder = connect_to_memory();
        database_put_back();
    }
    sqlite3 *db = connect_to_memory();
    sqlite3_commit_hook(db, refuses_commit, NULL);
    return db;
}
