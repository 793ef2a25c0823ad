/* The Horovod adapter. For each process of a --horovod job it serves Horovod's rendezvous on
 * loopback, and plays the part that libmuster plays for a rank in place. */
#pragma once

#include <stdbool.h>

struct horovod_worker;
struct occupant;
struct tenant;

/* Adds to the job's environment. */
void horovod_prepare(struct tenant *tenant);
/* Lets the process go to its exec with `variables` and Horovod's own, now or once it has a place.
 */
void horovod_begin(struct occupant *occupant, char **variables);
/* Does what the tenancy's state calls for. Returns whether it has told the tenancy something. */
bool horovod_review(struct tenant *tenant);
void horovod_worker_free(struct horovod_worker *worker);
