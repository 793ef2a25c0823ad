#include "compat/torchrun/flags/log_plan.h"

#include <errno.h>

#include "launch/flags/flags.h"

/* "3" is for all ranks, and "0:1,1:3" for each by itself. */
static int read_streams(const char *text, const char *flag, struct log_plan *plan, bool is_tee,
                        struct muster_error *err) {
    if (!g_regex_match_simple("^([0-3]|\\d+:[0-3](,\\d+:[0-3])*)\\z", text, G_REGEX_RAW, 0))
        return muster_error_set(err, -EINVAL,
                                "%s: '%s' is not 0, 1 (stdout), 2 (stderr), 3 (both), or such a "
                                "number for each local rank, as in 0:1,1:3",
                                flag, text);
    g_auto(GStrv) entries = g_strsplit(text, ",", -1);
    for (char **entry = entries; *entry; entry++) {
        const char *colon = strchr(*entry, ':');
        for (int i = 0; i < plan->nproc; i++)
            if (!colon || g_ascii_strtoll(*entry, NULL, 10) == i)
                *(is_tee ? &plan->routes[i].teed : &plan->routes[i].redirected) =
                    g_ascii_digit_value(*(colon ? colon + 1 : *entry));
    }
    return 0;
}

static int read_shown_ranks(const char *text, struct log_plan *plan, struct muster_error *err) {
    for (int i = 0; i < plan->nproc; i++)
        plan->routes[i].is_hidden = *text;
    g_auto(GStrv) entries = g_strsplit(text, ",", -1);
    for (char **entry = entries; *entry; entry++) {
        int rank;
        if (count_parse(g_strstrip(*entry), 0, &rank, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--local-ranks-filter");
        if (rank < plan->nproc)
            plan->routes[rank].is_hidden = false;
    }
    return 0;
}

/* Two commas stand for one within a filter. */
static char **split_filters(const char *text) {
    if (!text)
        return NULL;
    g_autoptr(GStrvBuilder) filters = g_strv_builder_new();
    g_autoptr(GString) filter = g_string_new(NULL);
    for (; *text; text++) {
        if (*text == ',' && text[1] != ',') {
            g_strv_builder_add(filters, filter->str);
            g_string_truncate(filter, 0);
            continue;
        }
        g_string_append_c(filter, *text);
        text += *text == ',';
    }
    g_strv_builder_add(filters, filter->str);
    return g_strv_builder_end(filters);
}

int log_plan_read(const struct torchrun_args *args, int nproc, struct log_plan *ret,
                  struct muster_error *err) {
    const char *prefix =
        *args->prefix ? args->prefix : g_getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
    *ret = (struct log_plan){
        .dir = g_str_equal(args->log_dir, "/dev/null") ? NULL : args->log_dir,
        .role = args->role,
        .prefix = prefix && *prefix ? prefix : "[${role_name}${local_rank}]:",
        .nproc = nproc,
        .routes = g_new0(struct routes, nproc),
        .filters = {split_filters(args->stdout_filters), split_filters(args->stderr_filters)},
    };
    if (read_streams(args->redirects, "--redirects", ret, false, err) < 0 ||
        read_streams(args->tee, "--tee", ret, true, err) < 0 ||
        read_shown_ranks(args->shown_ranks, ret, err) < 0)
        return -EINVAL;
    if (!ret->dir) /* torchrun then leaves all output as it is. */
        memset(ret->routes, 0, nproc * sizeof *ret->routes);
    return 0;
}

void log_plan_clear(struct log_plan *plan) {
    g_free(plan->routes);
    g_strfreev(plan->filters[0]);
    g_strfreev(plan->filters[1]);
}
