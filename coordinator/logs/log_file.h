/* A log's file as a leader and its standbys name and compare it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether that path, from the state directory, is one that a log's file could have. */
bool log_file_is_named(const char *path);
/* The end of a whole path that is such a one. */
const char *log_file_name(const char *whole_path);
/* Of the last bytes before `size`. Files only grow, so copies that agree there agree before. */
uint32_t log_file_checksum(const char *path, int64_t size);
