#include "cli/views/status_filter.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#include "cli/views/json_read.h"
#include "coordinator/api/states.h"

static char **list_states(const struct status_filter *filter) {
    g_autofree char *joined = filter->states ? g_strjoinv(",", filter->states) : g_strdup("");
    char **states = g_strsplit(joined, ",", -1);
    for (char **state = states; *state; state++)
        g_strstrip(*state);
    return states;
}

int status_filter_check(const struct status_filter *filter, struct muster_error *err) {
    g_auto(GStrv) states = list_states(filter);
    for (char **state = states; *state; state++) {
        if (g_strv_contains(job_states, *state) || g_strv_contains(host_states, *state))
            continue;
        g_autofree char *of_jobs = g_strjoinv(", ", (char **)job_states);
        g_autofree char *of_hosts = g_strjoinv(", ", (char **)host_states);
        return muster_error_set(err, -EINVAL,
                                "--state: '%.40s' is not a state of jobs (%s) or of hosts (%s)",
                                *state, of_jobs, of_hosts);
    }
    return 0;
}

static bool mentions(const json_t *item, const char *text) {
    FOR_EACH_IN (label, item, "labels")
        if (strcasestr(json_string_value(label) ?: "", text))
            return true;
    return strcasestr(text_at(item, "name"), text) || strcasestr(text_at(item, "owner"), text) ||
           strcasestr(text_at(item, "address"), text);
}

static void narrow(const struct status_filter *filter, json_t *status, const char *key) {
    g_auto(GStrv) states = list_states(filter);
    json_t *kept = json_array();
    FOR_EACH_IN (item, status, key)
        if ((!*states || g_strv_contains((const char **)states, text_at(item, "state"))) &&
            mentions(item, filter->search ?: ""))
            json_array_append(kept, (json_t *)item);
    json_object_set_new(status, key, kept);
}

void status_filter_apply(const struct status_filter *filter, json_t *status) {
    narrow(filter, status, "hosts");
    narrow(filter, status, "jobs");
}
