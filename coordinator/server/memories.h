/* Reads what an agent remembers of earlier coordinators. It is all checked, since the core will
 * build on it. */
#pragma once

#include "coordinator/core/core.h"
#include "proto/message.h"

/* Adds to `hello` and to its `jobs`, borrowing from `said` and the arena. */
void memories_read(const struct core *core, const Wire__Hello *said, struct host_hello *hello,
                   struct job_report *jobs, GPtrArray *arena);
/* Releases what the arena does not own. */
void memories_clear(const struct host_hello *hello);

/* For the agent to show to the next coordinator. NULL if there is no journal. */
Wire__Mark *memories_mark(const struct core *core, Wire__Mark *mark);
/* NULL if the job has not ended. */
Wire__Outcome *memories_outcome(const struct core *core, uint64_t key, Wire__Outcome *outcome);
Wire__Progress *memories_progress(const struct core *core, uint64_t key, Wire__Progress *progress);
