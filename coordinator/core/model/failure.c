#include "coordinator/core/model/failure.h"

const char *failure_kind_name(enum failure_kind kind) {
    static const char *const names[] = {
        [FAILURE_NONE] = "",
        [FAILURE_EXIT] = "exit",
        [FAILURE_SIGNAL] = "signal",
        [FAILURE_OOM] = "oom",
        [FAILURE_HANG] = "hang",
        [FAILURE_HARDWARE] = "hardware",
        [FAILURE_HOST_LOST] = "host_lost",
        [FAILURE_SPAWN] = "spawn",
    };
    return names[kind];
}

int failure_exit_code(const struct failure *failure) {
    return failure->signo ? 128 + failure->signo : failure->exit_code ?: 1;
}

void failure_clear(struct failure *failure) {
    g_free(failure->host);
    g_free(failure->summary);
    g_free(failure->message);
    g_clear_pointer(&failure->victims, g_array_unref);
    *failure = (struct failure){0};
}
