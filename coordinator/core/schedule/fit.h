/* Which hosts suit a job, and how many of its slots fit on each. */
#pragma once

#include <stdbool.h>

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"

/* How much of a host is counted as taken by other jobs. */
enum others {
    OTHERS_IGNORED,
    OTHERS_GRANTED,
    OTHERS_HELD, /* Granted, or still in use by ranks that are stopping. */
};

bool job_labels_fit(const struct job *job, const struct host *host);
/* Hosts that agree on every --same label have the same group. The caller frees it. */
char *job_label_group(const struct job *job, const struct host *host);
/* The slots that the job could have on the host, its own included. */
int job_room_on(const struct job *job, const struct host *host, enum others others);
/* Whether the job could use the host if it were free. */
bool job_could_use(const struct job *job, const struct host *host);
