/* What a rank's Python notes of how it ends, where the rank's exit status would hide that.
 *
 * notes.c is a library of its own, which python/muster_ending.py loads into that Python. Python
 * itself is told neither who sent a signal nor with which code it exits. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The last bytes of the hooks' page. Times are milliseconds of CLOCK_BOOTTIME. */
struct ending_notes {
    _Atomic int64_t signalled_ms;         /* When it last handled a signal from outside the rank. */
    _Atomic int64_t was_asked_to_end;     /* By such a SIGTERM or SIGINT, and in the foreground. */
    _Atomic int64_t pipe;                 /* Into which the latest Python in a pipeline writes. */
    _Atomic int64_t exit_code, exited_ms; /* Of a Python in a pipeline, if it has failed. */
    _Atomic int64_t awaits_exit; /* It has not come to an exit, and so runs or was killed. */
};

/* `is_piped` if a shell is going to drop its status. Returns whether its exit will be noted. */
int ending_watch(int page_fd, bool is_in_foreground, bool is_piped);
/* Ahead of an end that skips exit handlers. For an exec or a SIGPIPE the code is 0. */
void ending_note_exit(int code);
/* Each time that Python has set a handler for it. */
void ending_watch_signal(int signo);
