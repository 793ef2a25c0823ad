/* One transaction. It is filled on the loop with snapshots, and then written on any thread. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "coordinator/access/tokens.h"
#include "coordinator/core/model/state.h"
#include "coordinator/journal/sql.h"
#include "coordinator/logs/job_records.h"

struct commit {
    GArray *hosts, *jobs;    /* Rows. */
    GString *job_states;     /* Kept, since a start would wait for megabytes of fresh memory. */
    GQueue past_generations; /* struct past_generation; the caller's to fill and to empty. */
    GArray *tokens;          /* struct token */
    uint64_t tokens_version;
    int64_t journal, position, last_job_id;
    int64_t wall_lead_ms; /* Of the wall clock, by which moments are saved, over the journal's. */
    bool is_in_haste;     /* A large start waits for it, so what can wait is left undone. */
    char *error;          /* SQLite's, if it has failed. */
};

struct commit *commit_new(void);
/* Makes it ready for the next transaction. */
void commit_reset(struct commit *commit);
void commit_free(struct commit *commit);

void commit_add_changes(struct commit *commit, const struct core *core,
                        const struct changes *changes, const struct job_records *records);
void commit_add_tokens(struct commit *commit, const struct tokens *tokens);
/* Returns once it is on the disk, or has set `error`. */
void commit_write(struct commit *commit, struct sql *sql);
