/* Horovod's HTTP rendezvous, for one worker. Its keys live in the generation's store. */
#pragma once

#include "compat/horovod/agent/worker.h"

int rendezvous_open(struct horovod_worker *worker, struct muster_error *err);
void rendezvous_close(struct horovod_worker *worker);
/* Answers the request that is held, if it can, for a worker that is running. Returns when to try
 * again at the latest. */
int64_t rendezvous_serve(struct horovod_worker *worker);
void rendezvous_refuse(struct horovod_worker *worker, const char *reason);
