/* Durations: what is accepted is in range, adds up, and survives being printed and read again. */
#include "common/duration.h"

#include <inttypes.h>

#include "tests/fuzz/fuzz.h"

static int64_t parsed(const char *text) {
    int64_t ms = -1;
    struct muster_error err;
    if (duration_parse(text, &ms, &err) < 0)
        g_error("%s", err.message);
    return ms;
}

/* What duration_format may cut off. */
static int64_t resolution(int64_t ms) {
    return ms < SECOND_MS   ? 1
           : ms < MINUTE_MS ? 100
           : ms < HOUR_MS   ? SECOND_MS
           : ms < DAY_MS    ? MINUTE_MS
                            : HOUR_MS;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *text = g_strndup((const char *)data, size);
    int64_t ms = -1;
    struct muster_error err = {""};
    if (duration_parse(text, &ms, &err) < 0) {
        g_assert(ms == -1 && *err.message);
        return 0;
    }
    g_assert(ms >= 0 && ms <= 3650 * DAY_MS);
    g_assert(g_str_is_ascii(text) && !strpbrk(text, "+xX,"));
    g_assert_cmpint(parsed(duration_format(ms).text), ==, ms - ms % resolution(ms));
    g_autofree char *exact = g_strdup_printf("%" PRId64 "ms", ms);
    g_assert_cmpint(parsed(exact), ==, ms);
    if (g_ascii_isalpha(text[strlen(text) - 1]) && ms < 1000 * DAY_MS) {
        g_autofree char *twice = g_strconcat(text, g_strchug(text), NULL);
        g_assert_cmpint(ABS(parsed(twice) - 2 * ms), <=, 1);
    }
    return 0;
}
