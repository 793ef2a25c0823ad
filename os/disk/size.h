#pragma once

#include <stdint.h>

#include "common/error.h"

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Reads bare bytes, "500M", "1.5Gi" or "2GiB" in powers of 1024, and "2GB" in powers of 1000. */
int size_parse_bytes(const char *text, int64_t *ret_bytes, struct muster_error *err);

/* Returned by value, so that size_format(bytes).text can be an argument of printf. */
struct size_text {
    char text[32];
};

/* "512B", "64KiB" or "1.5GiB", rounded down. */
struct size_text size_format(int64_t bytes);
