/* What users and operators can have the coordinator do, whatever transport brings it. An operation
 * acts at once, and is over once a round has followed and the journal has what it changed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/api/pool.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/host.h"
#include "proto/link/identity.h"
#include "proto/message.h"

struct operation {
    const struct pool *pool;
    const struct identity *sender; /* Its role allows it. Whose job it is is checked here. */
    uint64_t round, commit;        /* The counts that it waits for. */
    bool awaits_job;               /* To be in the journal. */
    bool awaits_removal;           /* Of a job's folder. */

    uint64_t job; /* The key and id of the job that it is about, or 0. */
    unsigned job_id;
    int result; /* 0, or a negative errno; -EINVAL is the user's mistake. */
    struct muster_error err;
};

/* Precedes each of those below. By itself it waits for a round, as one that only reads should. */
void operation_begin(struct operation *operation, const struct pool *pool,
                     const struct identity *sender);
/* To be asked whenever actions have been carried out. Once it is true, `result` is final. */
bool operation_is_over(struct operation *operation);
/* For each ACTION_JOB_REJECTED. */
void operation_note_rejection(struct operation *operation, const struct action *action);
/* Has it fail as something that only a newer coordinator can do. */
void operation_refuse_unknown(struct operation *operation);

/* With the same key twice, it makes one job. `again` names a job that has ended, whose spec is
 * taken; or is "". */
void operation_submit(struct operation *operation, uint64_t key, const Wire__JobSpec *spec,
                      const char *again);

/* By its key or, if that is 0, by its id or --name. The three below need it to have succeeded. */
bool operation_find_job(struct operation *operation, uint64_t key, const char *name);
void operation_cancel(struct operation *operation, bool at_once);
/* 0 keeps a bound as it is. */
void operation_scale(struct operation *operation, int min, int max);
void operation_signal(struct operation *operation, int signo);

/* The same as operation_find_job by name, for a job that may be anybody's. */
const struct job *operation_look_at_job(struct operation *operation, const char *name);

/* By its id, or by a --name that no other job has. */
void operation_remove(struct operation *operation, const char *name);

/* DRAIN_NONE undrains. `within_ms` is for DRAIN_NOW. For chaos, an operator's drain is kept. */
void operation_drain(struct operation *operation, const char *host, enum drain_mode mode,
                     int64_t within_ms, bool is_chaos);
void operation_forget(struct operation *operation, const char *host);

/* Returns whether it has made one. That is not to be shown unless the operation succeeds. */
bool operation_create_token(struct operation *operation, const char *name, const char *role,
                            struct identity *ret);
void operation_revoke_token(struct operation *operation, const char *name);
