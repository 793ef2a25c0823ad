/* The page of memory in which Python's hooks count (python/muster_page.py). It costs a step no
 * system call, and can be read while the rank is stopped or holds the GIL. */
#pragma once

#include "worker/core/job/pace.h"

#define HOOK_PAGE_MARKS 1024

struct hook_page;

/* NULL if there is no descriptor for it. */
struct hook_page *hook_page_new(void);
/* These two accept NULL. */
void hook_page_free(struct hook_page *page);
/* By which a rank opens it, or -1. */
int hook_page_descriptor(const struct hook_page *page);

/* Returns how many marks it has filled in: those of the latest steps after `known_steps`. */
size_t hook_page_read(const struct hook_page *page, int64_t known_steps, struct hook_reading *ret,
                      struct step_mark ret_marks[HOOK_PAGE_MARKS]);

/* As in worker/ending/notes.h; 0 for what has not happened. */
struct hook_ending {
    int64_t signalled_ms;
    bool was_asked_to_end;
    int piped_exit_code;
    int64_t piped_exited_ms;
    uint64_t unended_pipe; /* Of a Python in a pipeline that has not come to an exit. */
};

/* Accepts NULL. */
struct hook_ending hook_page_read_ending(const struct hook_page *page);
