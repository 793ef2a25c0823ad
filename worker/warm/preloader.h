/* A job's fork server on this host (muster_server.py): starts it, and says why if it is of no use.
 */
#pragma once

#include "worker/exec/supervisor.h"

struct preloader;

struct preloader_observer {
    void (*on_change)(void *context);
    void (*on_trouble)(void *context, const char *message);
    void (*on_elsewhere)(void *context, int cause); /* As for a subprocess. */
};

struct preloader_spec {
    unsigned job_id;
    const char *modules;         /* Parted by commas. */
    const char *scratch_dir;     /* For the server's source files. */
    struct subprocess_spec rank; /* How a rank starts cold. All is borrowed. */
};

/* Whether the command's first word names a Python interpreter. */
bool command_is_python(const char *program);

struct preloader *preloader_new(struct event_base *base, struct supervisor *supervisor,
                                const struct preloader_spec *spec,
                                const struct preloader_observer *observer, void *context);
void preloader_free(struct preloader *preloader);

/* Has a server run with `threads` as its OMP_NUM_THREADS, if that is not NULL: libraries read it
 * as they load. True if this ends a server whose forks have another value. */
bool preloader_start(struct preloader *preloader, const char *threads);
/* For good. */
void preloader_stop(struct preloader *preloader);

/* Whether it has stopped for good, and its processes are gone. */
bool preloader_has_ended(const struct preloader *preloader);
bool preloader_is_importing(const struct preloader *preloader);
bool preloader_is_ready(const struct preloader *preloader);
/* The line on which one fork must now be asked for, or 0 if that process has to start cold. */
int preloader_claim_fork(struct preloader *preloader);
