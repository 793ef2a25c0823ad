/* What outlives the coordinator: hosts, jobs and past generations, in SQLite. Changes are noted as
 * they happen, and written together: at once where a promise depends on them, otherwise soon. */
#pragma once

#include "coordinator/internal.h"

/* Restores what it holds into the coordinator. */
struct journal *journal_open(struct coordinator *coordinator, struct muster_error *err);
void journal_close(struct journal *journal);

void journal_note_host(struct journal *journal, const char *key);
/* If the job is gone by then, so will its rows be. */
void journal_note_job(struct journal *journal, const struct record *record);
/* Takes over `past`. */
void journal_note_generation(struct journal *journal, const struct record *record,
                             struct generation *past);
/* Returns once all that has been noted is on the disk. After a failure it is tried again later. */
int journal_commit(struct journal *journal, struct muster_error *err);
/* The same, but only if the job has begun or stopped a generation, or has ended, since it was last
 * written. A failure is logged: a job is better off running unrecorded than standing still. */
void journal_secure(struct journal *journal, const struct record *record);

/* As the status shows them, the oldest first. */
void journal_put_past_generations(struct journal *journal, const struct record *record,
                                  bool with_ranks, GString *out);
/* Why the last commit failed, or NULL. */
const char *journal_failure(const struct journal *journal);
