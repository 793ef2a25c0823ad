#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#include "coordinator/journal/database.h"
#include "os/files.h"

#define FIRST "CREATE TABLE t (a); INSERT INTO t VALUES (1);"

static const char *const old_steps[] = {FIRST, NULL};

static int make_old_database(void **state) {
    g_autofree char *dir = g_dir_make_tmp(NULL, NULL);
    struct muster_error err;
    *state = g_build_filename(dir, "it's.db", NULL);
    sqlite3 *db = database_open(*state, old_steps, &err);
    return db ? sqlite3_close(db) : -1;
}

static int remove_folder(void **state) {
    g_autofree char *dir = g_path_get_dirname(*state);
    remove_tree(dir);
    g_free(*state);
    return 0;
}

static int value_in(const char *path, const char *const *steps) {
    struct muster_error err;
    sqlite3 *db = database_open(path, steps, &err);
    assert_non_null(db);
    sqlite3_stmt *query = NULL;
    sqlite3_prepare_v2(db, "SELECT a FROM t", -1, &query, NULL);
    assert_int_equal(sqlite3_step(query), SQLITE_ROW);
    int value = sqlite3_column_int(query, 0);
    sqlite3_finalize(query);
    sqlite3_close(db);
    return value;
}

static void a_migration_backs_up_first_and_runs_once(void **state) {
    static const char *const steps[] = {FIRST, "UPDATE t SET a = a + 10;", NULL};
    g_autofree char *backup = g_strconcat(*state, ".v1", NULL);
    assert_int_equal(value_in(*state, steps), 11);
    assert_int_equal(value_in(*state, steps), 11);
    assert_int_equal(value_in(backup, old_steps), 1);
}

static void a_migration_that_fails_changes_nothing(void **state) {
    static const char *const steps[] = {FIRST, "UPDATE t SET a = 5; DROP TABLE missing;", NULL};
    struct muster_error err;
    assert_null(database_open(*state, steps, &err));
    assert_int_equal(value_in(*state, old_steps), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_migration_backs_up_first_and_runs_once, make_old_database,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(a_migration_that_fails_changes_nothing, make_old_database,
                                        remove_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
