/* A store on a thread of its own, so that a busy start-up never delays its owner's loop. */
#pragma once

#include "common/error.h"
#include "store/allow.h"

struct store_service;

/* Takes over `listen_fd`, a socket from endpoint_listen. It serves peers within `allowed`, a
 * NULL-terminated list of addresses and CIDR blocks, and `others`, but no other user of this
 * machine. It also serves `user`, and every user within `guests`. These and `vouching` may be NULL,
 * which for `allowed` means all hosts. */
struct store_service *store_service_start(int listen_fd, char *const *allowed,
                                          const struct packed_peers *others, char *const *guests,
                                          uid_t user, const struct vouching *vouching,
                                          struct muster_error *err);
/* Closes the port and every connection, which releases waiting clients. Accepts NULL. */
void store_service_stop(struct store_service *service);

/* Whether `text` could be an entry of `allowed`. */
int store_check_allowed(const char *text, struct muster_error *err);
