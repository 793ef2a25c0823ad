/* What a rank of `muster torchrun` runs. */
#pragma once

#include "compat/torchrun/flags/args.h"

/* The result still has its ${local_rank}. Release it with g_strfreev. */
char **command_line_build(const struct torchrun_args *args, struct muster_error *err);
/* Adds the late variables that give a rank its own arguments. */
void command_line_fill_in(char *const *argv, int local_rank, char ***variables);
