/* The processes that descend from a keeper. Everything here is async-signal-safe. */
#pragma once

#include <stddef.h>

#include "worker/machine/task.h"

#define FAMILY_MAX 2048

struct relative {
    pid_t pid, session;
    struct task_status status;
    /* It ends by itself once the others have, and has work left then: a log filter,
     * torch_shm_manager, Python's resource tracker, or a warm rank's proxy. Set by
     * family_find_helpers. */
    bool is_helper;
};

struct session_leader {
    pid_t pid, parent_session;
};

struct family {
    pid_t keeper;
    size_t count, leader_count;
    struct session_leader leaders[FAMILY_MAX]; /* Of any session, as far as they were read. */
    struct relative members[FAMILY_MAX];
};

/* The keeper's session, and those whose leaders descend from it. Without the keeper, and without
 * processes that are exiting. */
void family_read(struct family *family, pid_t keeper);
/* The same just after a family_read, of whose work it makes use. */
void family_read_another(struct family *family, pid_t keeper);
/* NULL for a child of the keeper. */
struct relative *family_parent(struct family *family, const struct relative *member);
/* `rank` is none. Once it has ended, a filter may have lost the writer that it is known by. */
void family_find_helpers(struct family *family, pid_t rank, bool has_ended);
