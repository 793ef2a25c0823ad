/* Rows of format 2 that the released fixture lacks are shown as they were. */
#include "coordinator/api/status.h"
#include "coordinator/coordinator.h"
#include "coordinator/journal/database.h"
#include "coordinator/journal/journal.h"
#include "coordinator/journal/schema.h"
#include "os/files.h"
#include "tests/unit/unit.h"

#define LABELS "'muster.rendezvous=f00000000000002a','muster.role=trainer','muster.node-rank=0'"
#define HOST                                                                                       \
    "{'name':'a','address':'::1','peer_address':'::1','coordinator_address':'::1','link':0,"       \
    "'labels':[" LABELS "]}"
#define SUMMARY(number)                                                                            \
    "'generation':" #number ",'cause':'host b was lost','started_at':'2026-12-30T05:10:26.702Z',"  \
    "'ended_at':'2026-12-30T05:10:29.001Z','world_size':4"
#define RANKS                                                                                      \
    "[{'rank':0,'local_rank':0,'node_rank':0,'host':'a','address':'::1','pid':7,"                  \
    "'gpus':['w','x'],'state':'left','exit_code':null,'signal':null},"                             \
    "{'rank':1,'local_rank':1,'node_rank':0,'host':'a','address':'::1','pid':8,"                   \
    "'gpus':['y','z'],'state':'exited','exit_code':0,'signal':null},"                              \
    "{'rank':2,'local_rank':0,'node_rank':1,'host':'b','address':'::2','pid':9,"                   \
    "'gpus':['0','1'],'state':'lost','exit_code':null,'signal':null},"                             \
    "{'rank':3,'local_rank':1,'node_rank':1,'host':'b','address':'::2','pid':null,"                \
    "'gpus':['2','3'],'state':'not_started','exit_code':null,'signal':null}]"

static char *json_of(const char *with_single_quotes) {
    return g_strdelimit(g_strdup(with_single_quotes), "'", '"');
}

static void write_format_2(const char *dir) {
    const char *const steps[] = {schema_steps[0], schema_steps[1], NULL};
    g_autofree char *path = g_build_filename(dir, "journal.db", NULL);
    g_autofree char *host = json_of(HOST), *ranks = json_of(RANKS);
    g_autofree char *first = json_of("{" SUMMARY(0) "}"), *second = json_of("{" SUMMARY(1) "}");
    struct muster_error err;
    struct sql *sql = sql_new(database_open(path, steps, &err));
    assert_true(sql_execute(sql, "INSERT INTO hosts VALUES ('a', ?)", "t", host));
    assert_true(sql_execute(sql, "INSERT INTO generations VALUES (1, 0, ?, NULL), (1, 1, ?, ?)",
                            "ttt", first, second, ranks));
    sql_free(sql);
}

static void assert_shown_as_before(const struct pool *pool) {
    const struct host *host = core_find_host(pool->core, "a");
    assert_int_equal(host->dedicated.job, 0xf00000000000002a);
    assert_null(host->labels[0]);
    g_autofree char *status = status_describe(pool, NULL, &pool_identity, NULL),
                    *labels = json_of("[" LABELS "]");
    assert_contains(status, labels);

    g_autoptr(GString) shown = g_string_new("{");
    status_put_generations(shown, pool, &(struct job){.id = 1, .generation.number = -1}, true,
                           NULL);
    g_autofree char *before =
        json_of("{'generations':[{" SUMMARY(0) ",'reset_seconds':null,'ranks':[]},{" SUMMARY(
            1) ",'reset_seconds':null,'ranks':" RANKS "}]");
    assert_string_equal(shown->str, before);
}

static void test_format_2_is_converted_once(void **state) {
    g_autofree char *dir = g_dir_make_tmp(NULL, NULL);
    write_format_2(dir);
    for (int start = 0; start < 2; start++) {
        struct coordinator_options options = {
            .listen = {.host = "127.0.0.1"}, .token = "a token", .state_dir = dir};
        struct event_base *base = event_base_new();
        struct coordinator *coordinator = NULL;
        struct muster_error err;
        if (coordinator_new(base, &options, &coordinator, &err) < 0)
            fail_msg("%s", err.message);
        assert_shown_as_before(coordinator_pool(coordinator));
        coordinator_free(coordinator);
        event_base_free(base);
    }
    g_autofree char *backup = g_build_filename(dir, "journal.db.v2", NULL);
    assert_true(file_size(backup) > 0);
    remove_tree(dir);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_format_2_is_converted_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
