/* The archives that an agent has fetched, by name, within a bound. All calls block. */
#pragma once

#include <stdint.h>

#include "common/error.h"

/* Returns the descriptor of one that is whole, or a negative errno. It stays readable, even if the
 * archive then has to make room. */
int archives_open(const char *dir, const char *name);
/* Returns an empty file of that size to fetch into, once older archives have made room. */
int archives_begin(const char *dir, const char *name, int64_t size, struct muster_error *err);
/* Checks what has been fetched, and removes it if it is not whole. */
int archives_finish(const char *dir, const char *name, int fd, struct muster_error *err);
