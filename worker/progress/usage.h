/* The CPU and memory that a process uses, without its children. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Zero-initialised. */
struct usage {
    int cpu_percent; /* Between the last two measurements; negative before there are two. */
    uint64_t memory_bytes;
    bool is_stopped;

    pid_t pid;
    uint64_t cpu_ticks;
    int64_t measured_ms;
};

void usage_measure(struct usage *usage, pid_t pid, int64_t now_ms);
