#include "common/lost_peer.h"

#include <string.h>

#define ANYWHERE (ERROR_IN_OUTPUT | ERROR_IN_EXCEPTION)

static const struct {
    const char *text;
    unsigned sources;
} phrases[] = {
    {"Connection closed by peer", ANYWHERE},
    {"gloo/transport", ANYWHERE},
    {"connectFullMesh", ANYWHERE},
    {"ncclRemoteError", ANYWHERE},
    {"NCCL communicator was aborted", ANYWHERE},
    /* In output this may as well be the rank's own download, which raises no RuntimeError. */
    {"Connection reset by peer", ERROR_IN_EXCEPTION},
    /* Whoever holds the exception tests its type. */
    {"DistNetworkError", ERROR_IN_OUTPUT},
    {"DistStoreError", ERROR_IN_OUTPUT},
    /* A rank prints no traceback for an exception that matches, and these may need one. */
    {"remote process exited", ERROR_IN_OUTPUT},
    {"Watchdog caught collective", ERROR_IN_OUTPUT},
    {"collective timeout from another rank", ERROR_IN_OUTPUT},
    {"JAX distributed service detected fatal errors", ERROR_IN_OUTPUT},
    {"Horovod has been shut down", ERROR_IN_OUTPUT},
};

bool error_says_lost_peer(const char *text, enum error_source source) {
    for (size_t i = 0; text && i < sizeof phrases / sizeof *phrases; i++)
        if ((phrases[i].sources & source) && strstr(text, phrases[i].text))
            return true;
    return false;
}
