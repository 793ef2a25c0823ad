/* Delivers packets in order and late, as a socket or a pipe does. */
#pragma once

#include "tests/sim/engine.h"

struct packet {
    int kind; /* Each reader has its own. */
    int code, signo;
    void *body; /* The pipe's, until it has been delivered. */
    GDestroyNotify release;
    int64_t arrives_ms;
    struct packet *next;
};

typedef void pipe_reader(void *context, const struct packet *packet);

struct pipe {
    struct packet *first, *last;
    struct alarm arrival;
    pipe_reader *reader;
    void *context;
    const int64_t *blocked_until_ms, *also_blocked_until_ms; /* Or NULL. */
};

void pipe_init(struct pipe *pipe, const struct actor *actor, pipe_reader *reader, void *context);
void pipe_send(struct pipe *pipe, int64_t delay_ms, struct packet packet);
/* Delivers at once all that is on its way. */
void pipe_drain(struct pipe *pipe);
/* Loses it. */
void pipe_empty(struct pipe *pipe);
