/* What outlives the coordinator: hosts, jobs, past generations and tokens, in SQLite. The core says
 * what has changed and how soon that must be written (core/durability.h). Commits run off the loop,
 * one at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/journal/past_generations.h"
#include "coordinator/leadership.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/rounds.h"

struct journal;
struct tokens;

/* Restores what it holds into the core, the records and the tokens. With `leadership`, it is the
 * one that a standby has brought from etcd, and a commit ends once etcd has it. */
struct journal *journal_open(struct event_base *base, const char *state_dir, bool is_in_memory,
                             const struct leadership *leadership, struct rounds *rounds,
                             struct job_records *records, struct tokens *tokens,
                             struct muster_error *err);
/* Returns once all is written, unless that is to etcd. Accepts NULL. */
void journal_close(struct journal *journal);

/* Begins a commit if one is due, or sets the time for one. All actions must have been taken. */
void journal_write_changes(struct journal *journal);
/* Takes over `past`. */
void journal_add_past_generation(struct journal *journal, unsigned job_id, struct generation *past,
                                 int64_t epoch_ms);
/* The oldest first. It does not wait for a commit. */
void journal_visit_past_generations(struct journal *journal, unsigned job_id, bool with_ranks,
                                    past_generation_visitor *visit, void *context);
