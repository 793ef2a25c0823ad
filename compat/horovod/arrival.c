#include "compat/horovod/arrival.h"

#include <errno.h>
#include <jansson.h>

#include "common/text.h"
#include "os/clock.h"
#include "os/log.h"

#define PAUSE_MS 25

struct tally {
    int slots, on_the_way;
    struct muster_error failure; /* Of some host, or empty. */
};

static void count_host(struct tally *tally, json_t *host, GHashTable *told) {
    const char *name = "", *state = "", *failure = NULL;
    int slots = 0;
    json_unpack(host, "{s:s, s:s, s:i, s?s}", "name", &name, "state", &state, "slots", &slots,
                "launch_failure", &failure);
    tally->slots += g_str_equal(state, "ready") ? slots : 0;
    tally->on_the_way += g_str_equal(state, "absent") && !failure;
    if (!failure)
        return;
    muster_error_format(&tally->failure, "cannot start on host %s: %s", name, failure);
    if (told && g_hash_table_add(told, g_strdup(tally->failure.message)))
        log_line("%s", tally->failure.message);
}

/* Each failure is logged once, unless `told` is NULL. */
static int take_tally(struct client *client, GHashTable *told, struct tally *ret,
                      struct muster_error *err) {
    Wire__StatusRequest request = WIRE__STATUS_REQUEST__INIT;
    g_autoptr(Wire__Reply) reply = NULL;
    int r = client_ask(client, &request.base, &reply, err);
    if (r < 0)
        return r;
    json_auto_t *status = json_loads(reply->json, 0, NULL);
    json_t *hosts = json_object_get(status, "hosts");
    for (size_t i = 0; i < json_array_size(hosts); i++)
        count_host(ret, json_array_get(hosts, i), told);
    return 0;
}

int arrival_await(struct client *client, const struct invocation *invocation,
                  struct muster_error *err) {
    g_autoptr(GHashTable) told = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    bool is_elastic = invocation->is_elastic, has_said_so = false;
    int64_t limit_ms = is_elastic ? invocation->elastic_timeout_ms : invocation->start_timeout_ms;
    for (int64_t began_ms = clock_now_ms(); !client_take_signal(client);) {
        struct tally tally = {0};
        int r = take_tally(client, is_elastic ? told : NULL, &tally, err);
        if (r < 0)
            return r;
        int64_t waited_ms = clock_now_ms() - began_ms;
        bool is_late = waited_ms >= MIN(invocation->start_timeout_ms, limit_ms);
        if (tally.slots >= invocation->num_proc && (tally.on_the_way == 0 || is_late))
            return 0;
        if (!is_elastic && *tally.failure.message)
            return muster_error_set(err, -EIO, "%s", tally.failure.message);
        if (waited_ms >= limit_ms)
            return muster_error_set(
                err, -ETIMEDOUT, "gave up after %s (--%s-timeout): %d of %d slots",
                duration_format(limit_ms).text, is_elastic ? "elastic" : "start", tally.slots,
                invocation->num_proc);
        if (waited_ms >= 2 * SECOND_MS && tally.on_the_way == 0 && !has_said_so) {
            log_line("waiting: -np asks for %d slot%s, and the hosts have %d", invocation->num_proc,
                     plural(invocation->num_proc), tally.slots);
            has_said_so = true;
        }
        client_sleep(client, CLAMP(waited_ms / 10, PAUSE_MS, SECOND_MS));
    }
    return muster_error_set(err, -EINTR, "cancelled before the job had started");
}
