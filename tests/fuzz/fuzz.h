/* What fuzz targets share. A target is NAME.c, with its seeds in seeds/NAME/, a line in meson.build
 * and, if it helps, NAME.dict. It aborts when a property does not hold. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* How much of the `left` bytes of a stream arrive next, if it is cut up. It depends on the input
 * alone, so that a finding replays. */
static inline size_t fuzz_piece_size(const uint8_t *next, size_t left) {
    return MIN(left, 1 + (*next + left) % 13);
}
