#include <unistd.h>

#include "tests/unit/discovery/fixture.h"

static void install_squeue(struct fixture *f, const char *body) {
    g_autofree char *script = g_strconcat("#!/bin/sh\n", body, "\n", NULL);
    file_put("squeue", script);
    g_setenv("PATH", f->dir, TRUE);
}

static const char *poll_nodes(struct fixture *f, const char *nodes) {
    g_autofree char *body = g_strdup_printf("echo '%s'", nodes);
    install_squeue(f, body);
    return fixture_poll(f, "slurm:");
}

static void test_node_lists_are_expanded(void **state) {
    static const struct {
        const char *nodes, *hosts;
    } rows[] = {
        {"", ""},
        {"GPU1", "gpu1"},
        {"a,gpu[1-2,7],b", "a b gpu1 gpu2 gpu7"},
        {"n[008-010]", "n008 n009 n010"},
        {"n[9-10]", "n10 n9"},
        {"r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"},
        {"n[1-2]-ib", "n1-ib n2-ib"},
        {"n[1-2]\nn[2-3]", "n1 n2 n3"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        assert_string_equal(poll_nodes(*state, rows[i].nodes), rows[i].hosts);
    assert_int_equal(strlen(poll_nodes(*state, "n[00001-10000]")) + 1, 10000 * strlen("n00000 "));
}

static void test_bad_node_lists_are_failures(void **state) {
    static const char *const lists[] = {"n[1-3", "n[]", "n[3-1]", "n[a]", "n[1-]", "n[1,]", "a b"};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        assert_contains(poll_nodes(*state, lists[i]), "failed: squeue printed the node list");
    assert_contains(poll_nodes(*state, "n[1-999999]x[1-999999]"), "the limit is 100000 hosts");
}

static void test_only_our_running_jobs_are_asked_for(void **state) {
    struct fixture *f = *state;
    install_squeue(f, "printf '%s\\n' \"$@\" \"partition=$SQUEUE_PARTITION\" > asked");
    g_setenv("SQUEUE_PARTITION", "debug", TRUE);
    g_autofree char *user = g_strdup_printf("\n--user=%u\n", getuid());
    assert_string_equal(fixture_poll(f, "slurm:"), "");
    assert_true(file_has("asked", user));
    assert_true(file_has("asked", "\n--states=RUNNING\n"));
    assert_true(file_has("asked", "\npartition=\n"));
    assert_false(file_has("asked", "--name"));

    assert_string_equal(fixture_poll(f, "slurm:-V $(echo x); y"), "");
    assert_true(file_has("asked", "\n--name=-V $(echo x); y\n"));
}

static void test_squeue_failures(void **state) {
    struct fixture *f = *state;
    install_squeue(f, "echo 'Unable to contact slurm controller' >&2; exit 1");
    assert_contains(fixture_poll(f, "slurm:"), "squeue exited with status 1: Unable to contact");
    unlink("squeue");
    assert_contains(fixture_poll(f, "slurm:"), "failed: cannot run squeue");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        fixture_test(test_node_lists_are_expanded),
        fixture_test(test_bad_node_lists_are_failures),
        fixture_test(test_only_our_running_jobs_are_asked_for),
        fixture_test(test_squeue_failures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
