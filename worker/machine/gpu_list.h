/* The syntax of CUDA_VISIBLE_DEVICES and --gpus. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

/* Splits a list into its entries, in order; release them with g_strfreev. With `allows_names`,
 * an entry may be any word, and not only what CUDA would understand. */
int gpu_list_parse(const char *text, bool allows_names, char ***ret_entries,
                   struct muster_error *err);

/* The number that an entry spells, or -1 if it is not an index. */
int gpu_entry_index(const char *entry);
