/* What a process's main thread is doing, as far as /proc shows. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum activity {
    ACTIVITY_ASLEEP,  /* Or unknown. */
    ACTIVITY_WAITING, /* On another thread, as in a collective. */
    ACTIVITY_BUSY,
    ACTIVITY_STOPPED,
};

/* Where /proc does not show what a process sleeps in, one that has a GPU is taken to be asleep,
 * since a wait in NCCL spins, and any other to be waiting. */
enum activity activity_of(pid_t pid, bool has_gpu);
/* The program that a wrapper script runs; `pid` itself if it is no shell or has no child. */
pid_t activity_skip_shells(pid_t pid);
