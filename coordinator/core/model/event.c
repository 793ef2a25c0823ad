#include "coordinator/core/model/event.h"

#include <string.h>

static const char *const names[EVENT_CODE_COUNT] = {
    [EVENT_HOST_JOINED] = "host_joined",
    [EVENT_HOST_LEFT] = "host_left",
    [EVENT_HOST_LOST] = "host_lost",
    [EVENT_HOST_FORGOTTEN] = "host_forgotten",
    [EVENT_HOST_LISTED] = "host_listed",
    [EVENT_HOST_UNLISTED] = "host_unlisted",
    [EVENT_HOST_DRAINING] = "host_draining",
    [EVENT_HOST_OFFERED] = "host_offered",
    [EVENT_HOST_UNDRAINED] = "host_undrained",
    [EVENT_HOST_UNHEALTHY] = "host_unhealthy",
    [EVENT_HOST_HEALTHY] = "host_healthy",
    [EVENT_GPU_FAULT] = "gpu_fault",
    [EVENT_JOURNAL_BEHIND] = "journal_behind",
    [EVENT_CLOCK_CHANGED] = "clock_changed",
    [EVENT_ELECTED] = "elected",
    [EVENT_TOKEN_CREATED] = "token_created",
    [EVENT_TOKEN_REVOKED] = "token_revoked",
    [EVENT_REMOVED] = "removed",
    [EVENT_SUBMITTED] = "submitted",
    [EVENT_SIGNALLED] = "signalled",
    [EVENT_WAITING] = "waiting",
    [EVENT_STARTED] = "started",
    [EVENT_RESET] = "reset",
    [EVENT_RESUMED] = "resumed",
    [EVENT_ADOPTED] = "adopted",
    [EVENT_SCALED] = "scaled",
    [EVENT_SIZE_KEPT] = "size_kept",
    [EVENT_CUT_OFF] = "cut_off",
    [EVENT_IN_TOUCH] = "in_touch",
    [EVENT_HOST_UNFIT] = "host_unfit",
    [EVENT_STALLED] = "stalled",
    [EVENT_STALL_ENDED] = "stall_ended",
    [EVENT_STRAGGLER] = "straggler",
    [EVENT_STRAGGLER_CLEARED] = "straggler_cleared",
    [EVENT_BAD_LINK] = "bad_link",
    [EVENT_LINK_PASSED] = "bad_link_cleared",
    [EVENT_BLACKLISTED] = "blacklisted",
    [EVENT_COOLDOWN_ENDED] = "cooldown_ended",
    [EVENT_SPARE] = "spare",
    [EVENT_RESTORED] = "restored",
    [EVENT_DISK_USED] = "disk_used",
    [EVENT_MEMORY_FULL] = "memory_full",
    [EVENT_COPY_FAILED] = "copy_failed",
    [EVENT_SUCCEEDED] = "succeeded",
    [EVENT_FAILED] = "failed",
    [EVENT_CANCELLED] = "cancelled",
};

const char *event_code_name(enum event_code code) {
    return names[code];
}

enum event_code event_code_parse(const char *name) {
    enum event_code code = 0;
    while (code < EVENT_CODE_COUNT && strcmp(names[code], name) != 0)
        code++;
    return code;
}

bool event_ends_job(enum event_code code) {
    return code == EVENT_SUCCEEDED || code == EVENT_FAILED || code == EVENT_CANCELLED;
}
