/* The variables that tell a rank which GPUs it has. They hold for the process's whole life. */
#pragma once

#include <stdbool.h>

#include "proto/message.h"

/* Whether any of these is a MIG instance. A process can count on CUDA to use only the first. */
bool devices_include_mig(char *const *ids);
/* Whether each rank sees only its own of `all`, the job's GPUs on this host. */
bool devices_are_private(const Wire__JobSpec *spec, char *const *all);
/* Lists `own`, a part of `all`, side by side where a script that counts in slots of that size looks
 * for them. Between survivors' GPUs they need not be neighbours. */
void devices_show_all(char ***env, char **all, char **own, guint slot);
/* `own` is a part of `all`. */
void devices_add_variables(char ***env, const Wire__JobSpec *spec, char **all, char **own,
                           bool is_in_place);
/* Whether set_device(LOCAL_RANK) would fail with these variables, because of MIG. */
bool devices_hide_local_rank(char **env);
