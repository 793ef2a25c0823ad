#include "coordinator/logs/log_file.h"

#include <glib.h>
#include <zlib.h>

#include "coordinator/logs/state_space.h"
#include "os/files.h"
#include "proto/bulk/code.h"

#define CHECKED_BYTES 4096

static void *compile_pattern(void *unused) {
    return g_regex_new("^(" POOL_TIMELINE_NAME "|jobs/[0-9]+/[a-z]+)\\.[0-9]+$",
                       G_REGEX_DOLLAR_ENDONLY | G_REGEX_RAW, 0, NULL);
}

bool log_file_is_named(const char *path) {
    static GOnce once = G_ONCE_INIT;
    if (g_str_has_prefix(path, CODE_PREFIX))
        return code_name_is_valid(path + strlen(CODE_PREFIX));
    return g_regex_match(g_once(&once, compile_pattern, NULL), path, 0, NULL);
}

const char *log_file_name(const char *whole_path) {
    const char *last = strrchr(whole_path, '/') + 1;
    return g_str_has_prefix(last, POOL_TIMELINE_NAME ".") ? last : g_strrstr(whole_path, "jobs/");
}

uint32_t log_file_checksum(const char *path, int64_t size) {
    uint8_t bytes[CHECKED_BYTES];
    int64_t length = MIN(size, CHECKED_BYTES);
    int64_t count = file_read_at(path, size - length, bytes, length);
    return crc32(0, bytes, MAX(count, 0));
}
