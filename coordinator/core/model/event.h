/* The kinds of event that the core tells people and programs of. */
#pragma once

#include <stdbool.h>

enum event_code {
    /* About a host. */
    EVENT_HOST_JOINED,
    EVENT_HOST_LEFT,
    EVENT_HOST_LOST,
    EVENT_HOST_FORGOTTEN,
    EVENT_HOST_LISTED,
    EVENT_HOST_UNLISTED,
    EVENT_HOST_DRAINING,
    EVENT_HOST_UNDRAINED,
    EVENT_HOST_OFFERED,
    EVENT_HOST_UNHEALTHY,
    EVENT_HOST_HEALTHY,
    EVENT_GPU_FAULT,

    /* About the coordinator. */
    EVENT_JOURNAL_BEHIND,
    EVENT_CLOCK_CHANGED,
    EVENT_ELECTED,
    EVENT_TOKEN_CREATED,
    EVENT_TOKEN_REVOKED,
    EVENT_REMOVED, /* A job, by a command. */

    /* About a job. */
    EVENT_SUBMITTED, /* This and the next exist only to say by whom, as does EVENT_REMOVED. */
    EVENT_SIGNALLED,
    EVENT_WAITING,
    EVENT_STARTED,
    EVENT_RESET,
    EVENT_RESUMED, /* The first step after a reset. */
    EVENT_ADOPTED,
    EVENT_SCALED,
    EVENT_SIZE_KEPT,  /* Its state allows only one size. */
    EVENT_CUT_OFF,    /* None of its hosts can be reached. */
    EVENT_IN_TOUCH,   /* They can again. */
    EVENT_HOST_UNFIT, /* A host cannot start its ranks. */
    EVENT_STALLED,
    EVENT_STALL_ENDED,
    EVENT_STRAGGLER,
    EVENT_STRAGGLER_CLEARED,
    EVENT_BAD_LINK, /* Without a job if `muster doctor` found it. */
    EVENT_LINK_PASSED,
    EVENT_BLACKLISTED,
    EVENT_COOLDOWN_ENDED,
    EVENT_SPARE,       /* Only to a dedicated agent that its job does not need. */
    EVENT_RESTORED,    /* From a commit in memory. */
    EVENT_DISK_USED,   /* Since none would do. */
    EVENT_MEMORY_FULL, /* A shard does not fit. */
    EVENT_COPY_FAILED, /* It cannot be copied to another host. */
    EVENT_SUCCEEDED,
    EVENT_FAILED,
    EVENT_CANCELLED,

    EVENT_CODE_COUNT,
};

/* The `kind` that users' scripts see, so it never changes. */
const char *event_code_name(enum event_code code);
/* EVENT_CODE_COUNT if it is none of these. */
enum event_code event_code_parse(const char *name);
bool event_ends_job(enum event_code code);
