/* An operator's shell command, run within a time-out, one run at a time. Its descendants end with
 * it. */
#pragma once

#include "worker/exec/supervisor.h"

struct check;

struct check_result {
    bool has_passed;       /* It exited 0. */
    bool is_broken;        /* It hung, was killed or could not be run. */
    const char *outcome;   /* "exited with code 3", "took longer than 60s". */
    const char *last_line; /* Of its output, or "". */
};

struct check_observer {
    void (*on_begin)(void *context); /* Optional. */
    void (*on_result)(const struct check_result *result, void *context);
};

struct check *check_new(struct event_base *base, struct supervisor *supervisor, const char *command,
                        int64_t timeout_ms, const struct check_observer *observer, void *context);
void check_free(struct check *check);
/* Replaces any earlier request. The run also waits for the last one's processes to be gone. */
void check_run_after(struct check *check, int64_t delay_ms);
