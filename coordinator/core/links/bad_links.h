/* When a job's links are tested, and what follows for a host that fails.
 *
 * No reset waits for a test. A host that its peers cannot reach is left out of the job's next
 * generation, and after a failure it ends the one that has begun meanwhile. A slow one is a
 * straggler. Both are tested again until they pass. */
#pragma once

#include "coordinator/core/links/link_test.h"
#include "coordinator/core/model/job.h"

/* Before a failed generation is blamed on anyone. */
void bad_links_explain_failure(struct job *job);
/* After `last_failure` has been counted. */
void bad_links_note_failure(struct core *core, struct job *job);
/* Has its links tested and measured, though it has not failed. */
void bad_links_suspect(struct core *core, struct job *job);
void bad_links_advance(struct core *core);

/* For `muster doctor`, of all hosts. ACTION_LINKS_TESTED follows, and the caller drops the test. */
struct link_test *core_test_links(struct core *core, int64_t timeout_ms);
