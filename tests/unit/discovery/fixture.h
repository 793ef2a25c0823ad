/* An event loop, a scratch folder as the working directory, and a record of what discovery said. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "discovery/discovery.h"
#include "os/clock.h"
#include "tests/unit/unit.h"

#define PATIENCE_MS (60 * SECOND_MS)
#define POLL_INTERVAL_MS 10

struct fixture {
    struct event_base *base;
    char *dir;
    struct discovery *discovery;
    GString *lists; /* Every list so far, as in "[a=2 b][]". */
    char *hosts;    /* The latest one, without brackets. */
    char *failure;  /* The latest one. */
    unsigned failures;
};

extern const struct discovery_observer fixture_observer;

int fixture_setup(void **state);
int fixture_teardown(void **state);
#define fixture_test(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

/* Runs the loop briefly. Fails the test if the deadline has passed. */
void fixture_turn(struct fixture *f, int64_t deadline_ms, const char *awaited);
#define await(f, condition)                                                                        \
    for (int64_t await_until_ms = clock_now_ms() + PATIENCE_MS; !(condition);)                     \
    fixture_turn(f, await_until_ms, #condition)
#define await_hosts(f, expected) await(f, g_strcmp0((f)->hosts, expected) == 0)
#define await_failure(f, part) await(f, (f)->failure &&strstr((f)->failure, part))

/* Frees the discovery, and forgets what it said. */
void fixture_reset(struct fixture *f);
void fixture_watch(struct fixture *f, const char *source, int64_t timeout_ms);
/* The outcome of one poll: the hosts, or the failure after "failed: ". The next call frees it. */
const char *fixture_poll(struct fixture *f, const char *source);

char *hosts_format(const struct discovered_host *hosts, size_t count);
/* Replaces the file in one step. It is executable. */
void file_put(const char *path, const char *text);
bool file_has(const char *path, const char *part);
unsigned file_count_lines(const char *path);
/* The number on the file's first line, or 0 while there is none. */
pid_t file_read_pid(const char *path);
/* A zombie counts as gone. */
bool process_is_gone(pid_t pid);
