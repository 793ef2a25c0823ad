#include "os/random.h"

#include <errno.h>
#include <glib.h>
#include <unistd.h>

uint64_t random_id(void) {
    uint64_t id = 0;
    while (id == 0)
        if (getentropy(&id, sizeof id) < 0)
            g_error("the kernel gives no random bytes: %s", g_strerror(errno));
    return id;
}
