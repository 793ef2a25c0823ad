/* What the adapter knows of a Horovod job on this host, and of each of its workers. */
#pragma once

#include "compat/horovod/agent/gloo_sockets.h"
#include "compat/horovod/agent/registration.h"
#include "worker/adapter.h"

struct horovod_job {
    struct agent_services *agent;
    const Wire__JobSpec *spec;
    bool lacks_hook; /* Its workers must have their local ranks before their exec. */
    GPtrArray *workers;
};

enum stage {
    STAGE_GATED,     /* Held before its exec until it has a local rank. */
    STAGE_IMPORTING, /* It has yet to call hvd.init. */
    STAGE_WAITING,   /* In hvd.init, for a local rank and for all the other workers. */
    STAGE_RUNNING,   /* Building its meshes, or training. */
};

struct horovod_worker {
    struct horovod_job *job;
    const struct process *process;
    enum stage stage;
    struct event *timer;
    char **gated_variables;
    int first_generation; /* Whose ranks are in the environment that it began with, or -1. */
    int device_index;     /* Of its own among the GPUs that it sees; -1 if that does not matter. */
    bool is_bound;        /* It has read those ranks, and will not ask for others. */
    /* Waiting: it left its last generation at a commit. Running: all did, and the same one. */
    bool is_in_step;
    bool is_registered;
    struct registration registration;
    struct notifier *notifier;

    struct request_server *server;
    uint16_t port;
    struct worker_request *request; /* That awaits its answer, or NULL. */
    int64_t request_ms;             /* When the last one came. */

    /* Of the generation that it is entering, or is in. */
    int generation;
    int entered_generation; /* The last in which it has run, or -1. */
    int64_t waiting_since_ms;
    struct store_link *store;
    GHashTable *meshes_built; /* How often, by scope. */
    bool is_building;
    bool may_ask_again; /* The hook has had its ranks, and Horovod itself may ask for them next. */
    char *ranks;        /* As Horovod asks for them. */
    struct gloo_ports ports;
    int64_t over_ms; /* When that generation was seen to be over, or NEVER. */
    bool is_cut_off;
};
