/* What the files of the adapter share. */
#pragma once

#include <event2/http.h>

#include "os/http_limiter.h"
#include "worker/horovod/gloo_sockets.h"
#include "worker/horovod/horovod.h"
#include "worker/horovod/notifier.h"
#include "worker/horovod/store_link.h"
#include "worker/occupant.h"

enum stage {
    STAGE_GATED,     /* Held before its exec until it has a place. */
    STAGE_IMPORTING, /* It has yet to call hvd.init. */
    STAGE_AT_DOOR,   /* In hvd.init, waiting for a place and for all the other workers. */
    STAGE_INSIDE,    /* Building its meshes, or training. */
};

struct horovod_worker {
    struct occupant *occupant;
    enum stage stage;
    struct event *timer;
    char **gated_variables;
    int first_generation; /* Whose place is in the environment that it began with, or -1. */
    int device_index;     /* Of its own among the GPUs that it sees; -1 if that does not matter. */
    bool is_bound;        /* It has read that place, and will not ask for another. */
    /* At the door: it left its last generation at a commit. Inside: all did, and the same one. */
    bool is_in_step;
    bool is_registered;
    struct registration registration;
    struct notifier *notifier;

    struct evhttp *http;
    struct http_limiter *limiter;
    uint16_t port;
    struct evhttp_request *request; /* That awaits its answer, or NULL. */
    int64_t request_ms;             /* When the last one came. */

    /* Of the generation that it is entering, or is in. */
    int generation;
    int entered_generation; /* The last whose door it has passed, or -1. */
    int64_t approach_ms;
    struct store_link *store;
    GHashTable *meshes_built; /* How often, by scope. */
    bool is_building;
    bool may_ask_again; /* The hook has had its place, and Horovod itself may ask for it next. */
    char *place;        /* As Horovod asks for it. */
    struct gloo_ports ports;
    int64_t over_ms; /* When that generation was seen to be over, or NEVER. */
    bool is_cut_off;
};

/* rendezvous.c */

int rendezvous_open(struct horovod_worker *worker, struct muster_error *err);
void rendezvous_close(struct horovod_worker *worker);
/* Answers the request that is held, if it can, for a worker that is inside. Returns when to try
 * again at the latest. */
int64_t rendezvous_serve(struct horovod_worker *worker);
void rendezvous_refuse(struct horovod_worker *worker, const char *reason);

/* variables.c */

/* Those that hold for the process's whole life. */
void variables_add_own(char ***variables, struct horovod_worker *worker);
/* Those of its place, or provisional ones. */
void variables_add_place(char ***variables, const struct occupant *occupant);
/* "rank,size,local_rank,local_size,cross_rank,cross_size". */
char *variables_describe_place(const struct occupant *occupant);
