/* What both daemons know of a commit in memory. */
#pragma once

#include <stdint.h>

/* Ranks may keep this many beside the one that they are writing. */
#define COMMITS_KEPT_MAX 3
/* While ranks run, only this many of a job's hosts report each commit, for the status. */
#define COMMIT_REPORTERS 32

/* Ids only rise. 0 stands for none. */
static inline uint64_t commit_id(int generation, uint32_t number) {
    return (uint64_t)generation << 32 | number;
}

static inline int commit_generation(uint64_t id) {
    return (int)(id >> 32);
}
