/* Keeps the other users of this machine from ports whose protocol cannot ask for proof. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* Whether an accepted TCP connection is from this user, root or another machine; true also where
 * the kernel does not tell. A local socket that is closed already has no owner, so it is not. */
bool caller_is_trusted(int fd, const struct sockaddr *peer);
