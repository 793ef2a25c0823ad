/* What the kernel lets this process use. `root` is "/" except in tests. */
#pragma once

#include <stdint.h>

/* More than any kernel is built for; cpu_set_t alone stops at 1,024. */
#define LIMITS_CPUS_MAX 16384

/* The CPUs in the affinity mask, or fewer if a cgroup quota (v1 or v2) says so; at least 1. */
int limits_cpu_count(const char *root);

/* How many processes of this cgroup the out-of-memory killer has ended so far; 0 if unknown. */
uint64_t limits_oom_kills(const char *root);

struct memory {
    uint64_t total, available; /* In bytes. */
};

/* The machine's, or that of whichever cgroup above this process has the least left. */
struct memory limits_memory(const char *root);
