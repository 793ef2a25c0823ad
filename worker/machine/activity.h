/* What a process's main thread is doing, as far as /proc shows. */
#pragma once

#include <sys/types.h>

enum activity {
    ACTIVITY_ASLEEP,  /* Or unknown. */
    ACTIVITY_WAITING, /* On another thread, as in a collective. */
    ACTIVITY_BUSY,
    ACTIVITY_STOPPED,
};

enum activity activity_of(pid_t pid);
/* The program that a wrapper script runs; `pid` itself if it is no shell or has no child. */
pid_t activity_skip_shells(pid_t pid);
