/* Packs the folder of --working-dir. */
#pragma once

#include <stdbool.h>

#include "common/error.h"
#include "proto/message.h"

/* Returns the descriptor of the archive, which is in memory, and names it in `spec`. If
 * `is_working_dir`, the spec's paths that lie in the folder become relative, to stand for those in
 * each host's copy. `spec` is from message_copy. */
int code_pack(const char *given, bool is_working_dir, Wire__JobSpec *spec,
              struct muster_error *err);
