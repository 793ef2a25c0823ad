/* Keeps the other users of this machine from ports whose protocol cannot ask for proof. */
#pragma once

#include <sys/socket.h>

enum caller {
    /* This user, root or another machine; or anyone, where the kernel does not tell. */
    CALLER_TRUSTED,
    CALLER_OTHER_USER,
    /* On this machine, and closed already. It has no owner any more, and can read nothing. */
    CALLER_GONE,
};

/* Who is at the other end of an accepted TCP connection. */
enum caller caller_identify(int fd, const struct sockaddr *peer);
