#pragma once

#include "launch/client.h"

/* client_submit, which first sends the job's archive if the coordinator lacks it. `code_fd` is from
 * code_pack, if the spec names an archive. It is emptied, to free its memory, and closed. */
int code_submit(struct client *client, Wire__JobSpec *spec, int code_fd, Wire__Reply **ret,
                struct muster_error *err);
