#include "compat/horovod/host_wait.h"

#include <errno.h>
#include <jansson.h>

#include "common/text.h"
#include "os/clock.h"
#include "os/log.h"

#define PAUSE_MS 25

struct host_count {
    int slots, joining;
    struct muster_error failure; /* Of some host, or empty. */
};

static void count_host(struct host_count *count, json_t *host, GHashTable *logged) {
    const char *name = "", *state = "", *failure = NULL;
    int slots = 0;
    json_unpack(host, "{s:s, s:s, s:i, s?s}", "name", &name, "state", &state, "slots", &slots,
                "launch_failure", &failure);
    count->slots += g_str_equal(state, "ready") ? slots : 0;
    count->joining += g_str_equal(state, "absent") && !failure;
    if (!failure)
        return;
    muster_error_format(&count->failure, "cannot start on host %s: %s", name, failure);
    if (logged && g_hash_table_add(logged, g_strdup(count->failure.message)))
        log_line("%s", count->failure.message);
}

/* Each failure is logged once, unless `logged` is NULL. */
static int count_hosts(struct client *client, GHashTable *logged, struct host_count *ret,
                       struct muster_error *err) {
    json_auto_t *status = NULL;
    int r = client_get_status(client, NULL, &status, err);
    if (r < 0)
        return r;
    json_t *hosts = json_object_get(status, "hosts");
    for (size_t i = 0; i < json_array_size(hosts); i++)
        count_host(ret, json_array_get(hosts, i), logged);
    return 0;
}

int host_wait(struct client *client, const struct horovodrun_args *args, struct muster_error *err) {
    g_autoptr(GHashTable) logged = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    bool is_elastic = args->is_elastic, has_logged_wait = false;
    int64_t limit_ms = is_elastic ? args->elastic_timeout_ms : args->start_timeout_ms;
    for (int64_t began_ms = clock_now_ms(); !client_take_signal(client);) {
        struct host_count count = {0};
        int r = count_hosts(client, is_elastic ? logged : NULL, &count, err);
        if (r < 0)
            return r;
        int64_t waited_ms = clock_now_ms() - began_ms;
        bool is_late = waited_ms >= MIN(args->start_timeout_ms, limit_ms);
        if (count.slots >= args->num_proc && (count.joining == 0 || is_late))
            return 0;
        if (!is_elastic && *count.failure.message)
            return muster_error_set(err, -EIO, "%s", count.failure.message);
        if (waited_ms >= limit_ms)
            return muster_error_set(err, -ETIMEDOUT,
                                    "gave up after %s (--%s-timeout): %d of %d slots",
                                    duration_format(limit_ms).text,
                                    is_elastic ? "elastic" : "start", count.slots, args->num_proc);
        if (waited_ms >= 2 * SECOND_MS && count.joining == 0 && !has_logged_wait) {
            log_line("waiting: -np asks for %d slot%s, and the hosts have %d", args->num_proc,
                     plural(args->num_proc), count.slots);
            has_logged_wait = true;
        }
        client_sleep(client, CLAMP(waited_ms / 10, PAUSE_MS, SECOND_MS));
    }
    return muster_error_set(err, -EINTR, "cancelled before the job had started");
}
