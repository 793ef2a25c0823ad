#include "common/duration.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>

#define LONGEST_MS (3650 * DAY_MS)

/* Returns the unit at *text in milliseconds and steps over it, or 0 if there is none. */
static int64_t take_unit(const char **text) {
    static const struct {
        const char *names;
        int64_t ms;
    } units[] = {
        {" ms msec msecs millisecond milliseconds ", 1},
        {" s sec secs second seconds ", SECOND_MS},
        {" m min mins minute minutes ", MINUTE_MS},
        {" h hr hrs hour hours ", HOUR_MS},
        {" d day days ", DAY_MS},
    };
    size_t length = strspn(*text, G_CSET_a_2_z G_CSET_A_2_Z);
    g_autofree char *word = g_strdup_printf(" %.*s ", (int)length, *text);
    *text += length;
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
        if (strcasestr(units[i].names, word))
            return units[i].ms;
    return 0;
}

/* "1h 30m". These two return milliseconds, or -1. */
static double read_sum(const char *text) {
    double total = 0;
    const char *rest = text;
    do {
        bool is_first = rest == text;
        const char *digits_end = rest + strspn(rest, "0123456789.");
        char *number_end = NULL;
        double number = g_ascii_strtod(rest, &number_end);
        bool is_decimal = digits_end != rest && number_end == digits_end;
        rest = digits_end + strspn(digits_end, " ");
        int64_t unit = is_first && !*rest ? SECOND_MS : take_unit(&rest);
        if (!is_decimal || !unit)
            return -1;
        total += number * (double)unit;
        rest += strspn(rest, " ");
    } while (*rest);
    return total;
}

/* As Slurm has it: HOURS:MINUTES:SECONDS, or DAYS-HOURS[:MINUTES[:SECONDS]]. */
static double read_clock(const char *text) {
    static const int64_t units[] = {DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS};
    if (!g_regex_match_simple("^(\\d+-\\d+(:[0-5]?\\d){0,2}|\\d+(:[0-5]?\\d){2})$", text,
                              G_REGEX_RAW, 0))
        return -1;
    g_auto(GStrv) numbers = g_strsplit_set(text, "-:", -1);
    size_t first = !strchr(text, '-');
    double total = 0;
    for (size_t i = first; i < G_N_ELEMENTS(units) && numbers[i - first]; i++)
        total += g_ascii_strtod(numbers[i - first], NULL) * (double)units[i];
    return total;
}

int duration_parse(const char *text, int64_t *ret_ms, struct muster_error *err) {
    g_autofree char *bare = g_strstrip(g_strdup(text));
    double total = strpbrk(bare, "-:") ? read_clock(bare) : read_sum(bare);
    if (total < 0 && g_regex_match_simple("^\\d\\d?:[0-5]\\d$", bare, G_REGEX_RAW, 0))
        return muster_error_set(err, -EINVAL,
                                "'%s' is ambiguous; write %s:00 for hours and minutes, or 00:%s "
                                "for minutes and seconds",
                                bare, bare, bare);
    if (total < 0)
        return muster_error_set(err, -EINVAL, "'%s' is not a duration; write 500ms, 30s, 10m or 2h",
                                text);
    if (total > (double)LONGEST_MS)
        return muster_error_set(err, -ERANGE, "'%s' is longer than the limit of ten years", text);
    /* Rounding must not give 0, which often means no limit. */
    *ret_ms = MAX((int64_t)(total * 1000 + 500) / 1000, total > 0);
    return 0;
}

struct time_text duration_format(int64_t ms) {
    struct time_text out;
    if (ms < SECOND_MS)
        snprintf(out.text, sizeof out.text, "%" PRId64 "ms", ms);
    else if (ms < MINUTE_MS)
        snprintf(out.text, sizeof out.text, "%gs", (double)(ms - ms % 100) / 1000);
    else if (ms < HOUR_MS)
        snprintf(out.text, sizeof out.text, "%" PRId64 "m%02" PRId64 "s", ms / MINUTE_MS,
                 ms % MINUTE_MS / SECOND_MS);
    else if (ms < DAY_MS)
        snprintf(out.text, sizeof out.text, "%" PRId64 "h%02" PRId64 "m", ms / HOUR_MS,
                 ms % HOUR_MS / MINUTE_MS);
    else
        snprintf(out.text, sizeof out.text, "%" PRId64 "d%02" PRId64 "h", ms / DAY_MS,
                 ms % DAY_MS / HOUR_MS);
    return out;
}

struct time_text timestamp_format(int64_t wall_ms) {
    struct time_text out;
    time_t seconds = wall_ms / SECOND_MS;
    struct tm parts;
    size_t used =
        strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    snprintf(out.text + used, sizeof out.text - used, ".%03dZ", (int)(wall_ms % SECOND_MS));
    return out;
}

bool timestamp_parse(const char *text, GTimeZone *zone, int64_t *ret_ms) {
    g_autoptr(GDateTime) moment = g_date_time_new_from_iso8601(text, zone);
    if (moment)
        *ret_ms = g_date_time_to_unix(moment) * SECOND_MS +
                  (g_date_time_get_microsecond(moment) + 500) / 1000;
    return moment;
}
