#include "os/disk/size.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <stdio.h>

#define SIZE_MAX_BYTES (INT64_C(1) << 50)

static const char prefixes[] = "KMGT";

/* 0 if it is none. */
static int64_t unit_bytes(const char *unit) {
    if (!*unit || g_ascii_strcasecmp(unit, "B") == 0)
        return 1;
    const char *prefix = strchr(prefixes, g_ascii_toupper(*unit));
    g_autofree char *rest = g_ascii_strup(unit + 1, -1);
    if (!prefix || !g_strv_contains((const char *[]){"", "I", "IB", "B", NULL}, rest))
        return 0;
    int64_t bytes = 1;
    for (const char *at = prefixes; at <= prefix; at++)
        bytes *= g_str_equal(rest, "B") ? 1000 : KIB;
    return bytes;
}

int size_parse_bytes(const char *text, int64_t *ret_bytes, struct muster_error *err) {
    g_autofree char *digits = g_strndup(text, strspn(text, "0123456789."));
    char *end = NULL;
    double number = g_ascii_strtod(digits, &end);
    int64_t unit = unit_bytes(text + strlen(digits));
    if (end == digits || *end || !unit)
        return muster_error_set(err, -EINVAL, "'%.40s' is not a size; write it like 500M or 20G",
                                text);
    if (number * (double)unit > (double)SIZE_MAX_BYTES)
        return muster_error_set(err, -EINVAL, "'%.40s' is larger than the limit of %s", text,
                                size_format(SIZE_MAX_BYTES).text);
    *ret_bytes = (int64_t)(number * (double)unit);
    return 0;
}

struct size_text size_format(int64_t bytes) {
    char unit[] = "?iB";
    int64_t scale = 1;
    for (const char *prefix = prefixes; *prefix && bytes / scale >= KIB; prefix++) {
        scale *= KIB;
        unit[0] = *prefix;
    }
    struct size_text shown;
    int tenths = (int)(bytes % scale * 10 / scale);
    if (tenths)
        snprintf(shown.text, sizeof shown.text, "%" PRId64 ".%d%s", bytes / scale, tenths, unit);
    else
        snprintf(shown.text, sizeof shown.text, "%" PRId64 "%s", bytes / scale,
                 scale > 1 ? unit : "B");
    return shown;
}
