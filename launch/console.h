/* Shows a job's log: ranks' lines marked with host and rank, and muster's own on stderr. */
#pragma once

#include <stdbool.h>

#include "proto/message.h"

struct console {
    int only_rank; /* Negative for all. */
    bool shows_events, shows_times;
    int64_t since_ms; /* Unix time. Earlier entries are left out. */
    int64_t time_ms;  /* Of the last entry that had one, which stands for those that have none. */
    int64_t lines_to_skip;
    /* On a terminal, progress bars leave rows at and below the cursor, to be drawn again. A rank
     * may move up only over the rows that it has just written. */
    int open_rows, own_rows_above, last_rank;
    /* If set, ranks' lines are left to it. */
    void (*show_lines)(const Wire__Output *output, void *context);
    void *context;
};

/* False once stdout is closed. */
bool console_show(struct console *console, const Wire__Message *entry);
/* Passes over an entry, and says how many lines it would have shown. */
int64_t console_count_lines(struct console *console, const Wire__Message *entry);
bool console_flush(void);
/* That of the rank at fault, unless it is one line, which the job's detail has already. */
void console_show_last_output(const Wire__JobEnd *end);
/* How the job ended, with the root cause. */
void console_show_end(struct console *console, unsigned id, const Wire__JobEnd *end);
