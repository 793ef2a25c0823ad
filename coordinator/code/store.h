/* The archives of jobs' shipped files, in the state directory. One stays while a job that has not
 * ended needs it, and after that for `muster retry`, until its room is needed. */
#pragma once

#include <glib.h>

#include "coordinator/api/pool.h"
#include "proto/bulk/code.h"

enum archive_state {
    ARCHIVE_FOUND, /* At the start. A standby's copy may be cut short, and is not synced. */
    ARCHIVE_ARRIVING,
    ARCHIVE_CHECKING,
    ARCHIVE_STORED,
    ARCHIVE_REMOVING,
};

struct archive {
    struct code_store *store;
    char *name;
    int64_t size, used_ms;
    enum archive_state state;
    struct background *thread;
    bool was_sent;              /* To this coordinator, so a submitter waits to hear of it. */
    bool has_job, has_live_job; /* As of the last review. */
    bool awaits_job;            /* It has been sent or asked for since it last had one. */
};

static inline bool archive_is_written(const struct archive *archive) {
    return archive->state != ARCHIVE_ARRIVING && archive->state != ARCHIVE_REMOVING;
}

struct code_store {
    const struct pool *pool;
    char *dir;
    GHashTable *archives; /* By name. */
    struct bulk *bulk;    /* Made at its first use. */
    struct event *review;
    int opened_fd; /* For the latest transfer, which has a duplicate. */
    unsigned hosts_asked;
    char *failed_name; /* The last that could not be stored, until its submitter has heard, */
    struct muster_error failure; /* and why. */
};

/* Once the journal's jobs have their records. */
struct code_store *code_store_new(const struct pool *pool);
/* Accepts NULL. */
void code_store_free(struct code_store *store);

/* Whether a job with that spec may be submitted now. If not: -ENODATA while its archive is yet to
 * be sent, -EINPROGRESS until that is on the disk, or another error. */
int code_store_admit(struct code_store *store, const Wire__JobSpec *spec, struct muster_error *err);
/* The same for the spec of a job that has ended. It never has to be repeated. */
int code_store_readmit(struct code_store *store, const Wire__JobSpec *spec,
                       struct muster_error *err);
/* A job with that spec has come or gone. */
void code_store_note_job(struct code_store *store, const Wire__JobSpec *spec, bool has_come);
/* Serves the transfer for which that connection has been made, and takes it over. `account` is
 * a user's, who may only send, or else NULL. */
void code_store_serve(struct code_store *store, struct ssl_st *tls, const char *account);
