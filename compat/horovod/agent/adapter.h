/* The Horovod adapter. For each process of a --horovod job it serves Horovod's rendezvous on
 * loopback, and does what libmuster does for a rank that recovers in place. */
#pragma once

struct adapter;

/* For agent_options. It leaves other jobs alone. */
extern const struct adapter horovod_adapter;
