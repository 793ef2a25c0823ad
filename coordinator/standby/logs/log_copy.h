/* Makes the logs in a standby's state directory the same as the leader's, and keeps a note there of
 * how far they have come. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

struct log_copy;

/* `state_dir` must outlive it. `began_ms` is from the leader's struct log_note. Returns NULL if
 * `leader` is no address. */
struct log_copy *log_copy_new(struct event_base *base, const char *state_dir, const char *token,
                              const char *leader, int64_t election, int64_t began_ms);
/* Returns once nothing is being written. Accepts NULL. */
void log_copy_free(struct log_copy *copy);
int64_t log_copy_election(const struct log_copy *copy);
