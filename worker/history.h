/* What the agent keeps in its state directory for coordinators: which agents had the directory
 * before it, how far the journal had come, and which recent jobs have started or ended. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

#include "proto/message.h"

struct history;

/* Only once the processes of earlier agents are known to be gone, since it will say so. */
struct history *history_open(struct event_base *base, const char *state_dir, uint64_t incarnation);
/* Accepts NULL. */
void history_close(struct history *history);
/* `stamp_ms` is when we sent what the mark came in answer to, or 0. `mark` may be NULL. */
void history_note_mark(struct history *history, const Wire__Mark *mark, int64_t stamp_ms);
void history_note_start(struct history *history, uint64_t job, unsigned job_id, int generation);
void history_note_revocations(struct history *history, const uint64_t *proofs, size_t count);
/* `outcome` may be NULL. */
void history_note_outcome(struct history *history, const Wire__Outcome *outcome);

/* For a hello. It is good until the next call of any of these. */
Wire__History *history_tell(struct history *history);
