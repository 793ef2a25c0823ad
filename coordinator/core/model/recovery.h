/* What the core needs after a restart, when its journal may be older than what agents know: it was
 * lost, put back from a copy, or could not be written. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A coordinator gives this to its agents, and they show it to the next. */
struct journal_mark {
    uint64_t term;     /* Names one run of a coordinator. 0 for one that keeps no journal. */
    uint64_t position; /* Counts commits over all terms, failed ones too. */
    uint64_t journal;  /* Names the journal and its copies: the term in which it was made. */
};

struct recovery {
    uint64_t journal;
    uint64_t first_position;    /* Of this term: add the commits since. */
    uint64_t restored_position; /* An agent that has heard of a later one is ahead of us. */
    unsigned restored_job_id;   /* The journal has seen every job up to this one. */
    GHashTable *settled_jobs;   /* Keys that are not to be adopted (again). */
    GHashTable *started_jobs;   /* Keys of those that have started, though not by the journal. */
    int64_t arrivals_end_ms;    /* Hosts that we do not know of have until then to dial. */
    bool has_checked_clock;
    /* What the journal's clock read when ours read 0. Agents keep that clock going. It begins as
     * the wall clock but never jumps, so it does not matter who has yet to hear of a jump. */
    int64_t epoch_ms;
};

struct job_recovery {
    /* It is from an earlier term, and we have neither started its ranks nor seen them all run. */
    bool is_unconfirmed;
    bool is_in_doubt; /* Besides, the journal is behind, so it may have had later generations. */
    bool has_unchecked_moments; /* They are all from the journal, so they may be shifted. */
    uint64_t position;          /* Up to which its generations are known. */

    /* A later generation has been found, and its other nodes are awaited. */
    bool is_being_adopted;
    int generation, node_count, world_size;
    bool is_in_home_order;
    int64_t started_ms;
};
