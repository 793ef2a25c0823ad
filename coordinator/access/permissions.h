/* What each role may do. No I/O. */
#pragma once

#include "proto/link/identity.h"
#include "proto/message.h"

/* For whatever a link sends, until it has become an agent's. */
int permissions_check_message(const struct identity *sender, const Wire__Message *message,
                              struct muster_error *err);
/* Whether the holder may change the job, and read its command and its output. */
bool permissions_cover_job(const struct identity *holder, const Wire__JobSpec *spec);
int permissions_check_job(const struct identity *holder, const Wire__JobSpec *spec, unsigned job_id,
                          struct muster_error *err);
/* The name whose jobs are the holder's own, or NULL if all are. */
const char *permissions_account(const struct identity *holder);
/* Replaces what a submitter says of the job's owner with what is proven. It borrows the name. */
void permissions_set_owner(const struct identity *submitter, Wire__JobSpec *spec);
