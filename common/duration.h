#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

#define SECOND_MS INT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)
/* An endless duration or a moment that never comes. A few of them can be added without overflow. */
#define NEVER (INT64_MAX / 8)
/* After a failure, and at the end of a lease, ranks get no longer than this to save. The
 * coordinator counts on agents to keep to it. */
#define FAILURE_GRACE_MS (5 * SECOND_MS)

/* Reads "500ms", "1.5s", "10 min", "1h 30m", "01:30:00", "2-00:00:00" or bare seconds. */
int duration_parse(const char *text, int64_t *ret_ms, struct muster_error *err);

/* Returned by value, so that duration_format(ms).text can be an argument of printf. */
struct time_text {
    char text[40];
};

/* "12ms", "3.4s", "2m05s", "1h30m" or "2d03h". */
struct time_text duration_format(int64_t ms);
/* RFC 3339, in UTC. */
struct time_text timestamp_format(int64_t wall_ms);
/* ISO 8601. `zone` is for a text that names none, and may be NULL. */
bool timestamp_parse(const char *text, GTimeZone *zone, int64_t *ret_ms);
