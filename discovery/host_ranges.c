#include "discovery/host_ranges.h"

#include <errno.h>

#include "discovery/host_list.h"

#define NUMBER_MAX_DIGITS 9

struct expansion {
    GString *name;
    GPtrArray *names;
    int *room;
    struct muster_error *err;
};

static bool take_number(const char **at, unsigned *ret) {
    size_t digits = strspn(*at, G_CSET_DIGITS);
    *ret = (unsigned)g_ascii_strtoull(*at, NULL, 10);
    *at += digits;
    return digits > 0 && digits <= NUMBER_MAX_DIGITS;
}

static int refuse_range(struct muster_error *err) {
    return muster_error_set(err, -EINVAL, "write ranges as in node[01-04,09], from low to high");
}

static int expand(const struct expansion *job, const char *rest) {
    size_t plain = strcspn(rest, "[");
    if (job->name->len + plain > HOST_NAME_MAX_BYTES)
        return muster_error_set(job->err, -EINVAL, "a name has at most %d bytes",
                                HOST_NAME_MAX_BYTES);
    size_t length = g_string_append_len(job->name, rest, (gssize)plain)->len;
    if (!rest[plain]) {
        if (--*job->room < 0)
            return muster_error_set(job->err, -E2BIG, "the limit is %d hosts", HOST_LIST_MAX_HOSTS);
        g_ptr_array_add(job->names, g_strdup(job->name->str));
        return 0;
    }
    const char *at = rest + plain, *close = strchr(at, ']');
    while (at != close) {
        const char *start = ++at;
        unsigned first, last;
        if (!close || !take_number(&at, &first))
            return refuse_range(job->err);
        int width = (int)(at - start);
        last = first;
        if (*at == '-' && (at++, !take_number(&at, &last)))
            return refuse_range(job->err);
        if (last < first || (*at != ',' && at != close))
            return refuse_range(job->err);
        for (unsigned number = first; number <= last; number++) {
            g_string_append_printf(g_string_truncate(job->name, length), "%0*u", width, number);
            int r = expand(job, close + 1);
            if (r < 0)
                return r;
        }
    }
    return 0;
}

int host_ranges_expand(const char *pattern, GPtrArray *names, int *room, struct muster_error *err) {
    g_autoptr(GString) name = g_string_new(NULL);
    return expand(&(struct expansion){name, names, room, err}, pattern);
}
