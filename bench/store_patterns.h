/* What each client of the store benchmark sends, and what it must get back. */
#pragma once

#include <glib.h>

#include "store/c10d.h"

struct load {
    int64_t client_count;
    int64_t count; /* Rounds, or for Gloo the peers that each rank reads. */
    int key_space; /* Keeps runs against one server apart. */
};

/* A client sends one exchange's requests together, and reads all the replies before the next. */
struct exchange {
    int64_t rank, index;
    GString *requests; /* At first, those of the exchange before. */
    size_t request_count, reply_size;
    int64_t last_word; /* The last eight bytes that the client has read. */
    bool is_checked;   /* Whether the replies must end in `expected_word`. */
    int64_t expected_word;
};

struct pattern {
    const char *name;
    /* Fills in the exchange numbered `index`; false if the client has finished. */
    bool (*plan)(const struct load *load, struct exchange *exchange);
};

/* NULL if there is none of that name. */
const struct pattern *pattern_find(const char *name);
/* The requests with which PyTorch's client opens a connection. */
void exchange_plan_greeting(struct exchange *exchange);
