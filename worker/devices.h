/* The variables that tell a rank which GPUs it has. They hold for the process's whole life. */
#pragma once

#include <stdbool.h>

#include "proto/message.h"

/* `own` is a part of `all`, the job's GPUs on this host. */
void devices_add_variables(char ***env, const Wire__JobSpec *spec, char **all, char **own,
                           bool is_in_place);
