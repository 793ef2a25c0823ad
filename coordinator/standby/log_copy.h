/* Makes the logs in a standby's state directory the same as the leader's, and keeps a note there of
 * how far they have come. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stdint.h>

struct log_copy;

struct copy_note {
    int64_t election; /* Of the leader whose logs these are. */
    int64_t until_ms; /* A Unix time. */
    bool is_whole;    /* That leader has logged nothing more. */
};

/* `state_dir` must outlive it. Returns NULL if `leader` is no address. */
struct log_copy *log_copy_new(struct event_base *base, const char *state_dir, const char *token,
                              const char *leader, int64_t election);
/* Returns once nothing is being written. Accepts NULL. */
void log_copy_free(struct log_copy *copy);
int64_t log_copy_election(const struct log_copy *copy);

/* These logs are that leader's own, and so are whole. */
void log_copy_note_own_term(const char *state_dir, int64_t election);
/* All is 0 if there is none. */
struct copy_note log_copy_read_note(const char *state_dir);
