/* Calls a function that may block again and again, on a thread of its own, so that a busy loop
 * does not delay it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/* A pause comes before each call. Once `tick` returns false, or if this fails, `release` is
 * called. */
int ticker_start(int64_t pause_ms, bool (*tick)(void *data), void *data, GDestroyNotify release,
                 struct muster_error *err);
