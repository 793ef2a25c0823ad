/* The rendezvous that the flags of `muster torchrun` describe. */
#pragma once

#include "common/address.h"
#include "compat/torchrun/flags/args.h"

enum hosting {
    HOSTING_IF_OWNER,  /* Of the endpoint's address. */
    HOSTING_IF_VACANT, /* Unless a coordinator answers there. */
    HOSTING_ALWAYS,
    HOSTING_NEVER,
};

/* Its texts are interned, or NULL. */
struct etcd_settings {
    const char *members; /* HOST:PORT, parted by commas. NULL for another backend. */
    const char *protocol, *prefix, *authority, *certificate, *key;
};

struct rendezvous {
    char *id;
    int min, max;
    bool is_static;
    int node_rank;
    bool is_private;          /* No other node can come, so the endpoint needs no coordinator. */
    struct endpoint endpoint; /* With etcd, its first member. */
    struct etcd_settings etcd;
    enum hosting hosting;
    uint16_t store_port; /* 0 for a free one. */
    int64_t join_ms, last_call_ms, silence_ms, lease_ms;
};

/* The caller frees `id`, even after a failure. */
int rendezvous_read(const struct torchrun_args *args, struct rendezvous *ret,
                    struct muster_error *err);
/* Seconds, as Python would read them. `what` names the flag or key. */
int seconds_parse(const char *text, const char *what, int64_t *ret_ms, struct muster_error *err);
