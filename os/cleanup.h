#pragma once

#include <unistd.h>

static inline void muster_close(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

#define MUSTER_AUTOCLOSE __attribute__((cleanup(muster_close)))
