/* A file in memory for one slot of a job. Its rank writes there what it imports, which is the plan,
 * and its successor's interpreter reads that. muster_plan.py has the other end. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Lists of variables, by where they begin. */
enum plan_part {
    PLAN_GUESS = 320 << 10, /* Those that the next rank is expected to get. */
    PLAN_LATE = 384 << 10,  /* Those that the latest one got. */
    PLAN_JOB = 512 << 10,
};

/* What the agent reads of a plan. The strings are borrowed from it. */
struct plan_head {
    uint64_t bytes; /* Of memory that the imports take. */
    const char *interpreter, *library_path;
};

/* Returns a descriptor, or -1. */
int plan_file_new(void);
void plan_file_close(int fd);
void plan_file_put_variables(int fd, enum plan_part part, char *const *variables);
void plan_file_put_plan(int fd, GBytes *plan);
/* Changes whenever the plan does. 0 without one. */
uint64_t plan_file_version(int fd);
/* Whether the rank is in the middle of an import. */
bool plan_file_is_busy(int fd);
/* NULL without one, and while it changes. */
GBytes *plan_file_plan(int fd);

bool plan_read_head(GBytes *plan, struct plan_head *ret);
