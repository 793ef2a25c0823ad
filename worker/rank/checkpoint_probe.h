/* Finds the ranks that are in the middle of writing a checkpoint, by the files that their processes
 * have open: one that was lately opened, not for appending, is growing, and is no log.
 * An upload counts too: see uploads.h. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct checkpoint_probe;

struct checkpoint_writer {
    pid_t keeper;
    bool survives_signal; /* The process that writes would not simply die of it. */
};

typedef void checkpoint_probe_fn(void *context, const struct checkpoint_writer *writers,
                                 size_t count);

/* A file that its looks have shown to be open for `long_open_ms` is no checkpoint. */
struct checkpoint_probe *checkpoint_probe_new(struct event_base *base, int64_t long_open_ms,
                                              checkpoint_probe_fn *on_looked, void *context);
/* Accepts NULL. */
void checkpoint_probe_free(struct checkpoint_probe *probe);
/* Looks at the descendants of these keepers, off the loop. One look at a time. */
void checkpoint_probe_look(struct checkpoint_probe *probe, const pid_t *keepers, size_t count,
                           int signo);
