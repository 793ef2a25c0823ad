#include "compat/torchrun/flags/rendezvous.h"

#include <errno.h>

#include "common/duration.h"
#include "launch/flags/flags.h"
#include "os/log.h"

#define C10D_PORT 29400
#define ETCD_PORT 2379
#define STATIC_PORT "29500"
#define SILENCE_MIN_MS 100

/* --rdzv-conf, with torchrun's defaults but for the last call. */
struct conf {
    int64_t join_ms, static_join_ms, last_call_ms, read_ms, keep_alive_ms, unused_ms;
    int keep_alive_attempts;
    enum hosting hosting;
    struct etcd_settings *etcd;
};

int seconds_parse(const char *text, const char *what, int64_t *ret_ms, struct muster_error *err) {
    char *end;
    double seconds = g_ascii_strtod(text, &end);
    if (end == text || *end || !(seconds >= 0))
        return muster_error_set(err, -EINVAL, "%s: '%s' is not a number of seconds", what, text);
    *ret_ms = (int64_t)MIN(seconds * 1000, (double)(3650 * DAY_MS));
    return 0;
}

static int read_is_host(const char *text, struct conf *conf, struct muster_error *err) {
    g_autofree char *lower = g_ascii_strdown(text, -1);
    if (g_strv_contains((const char *[]){"1", "true", "t", "yes", "y", NULL}, lower))
        conf->hosting = HOSTING_ALWAYS;
    else if (g_strv_contains((const char *[]){"0", "false", "f", "no", "n", NULL}, lower))
        conf->hosting = HOSTING_NEVER;
    else
        return muster_error_set(err, -EINVAL, "is_host: '%s' is not true or false", text);
    return 0;
}

/* Each of torchrun's two backends for etcd has its own names. Returns whether the key is one. */
static bool read_etcd_entry(const char *key, const char *value, struct etcd_settings *etcd) {
    const struct {
        const char *key, **text;
    } texts[] = {
        {"protocol", &etcd->protocol}, {"etcd_prefix", &etcd->prefix},
        {"cacert", &etcd->authority},  {"ca_cert", &etcd->authority},
        {"cert", &etcd->certificate},  {"ssl_cert", &etcd->certificate},
        {"key", &etcd->key},           {"ssl_cert_key", &etcd->key},
    };
    for (size_t i = 0; etcd->members && i < G_N_ELEMENTS(texts); i++)
        if (g_str_equal(key, texts[i].key))
            return (*texts[i].text = g_intern_string(value));
    return false;
}

static int read_conf_entry(const char *key, const char *value, struct conf *conf,
                           struct muster_error *err) {
    const struct {
        const char *key;
        int64_t *ms;
    } durations[] = {
        {"join_timeout", &conf->join_ms},
        {"timeout", &conf->static_join_ms},
        {"last_call_timeout", &conf->last_call_ms},
        {"read_timeout", &conf->read_ms},
        {"keep_alive_interval", &conf->keep_alive_ms},
        {"close_timeout", &conf->unused_ms},
        {"heartbeat_timeout", &conf->unused_ms},
        {"cas_backoff_max_seconds", &conf->unused_ms},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(durations); i++)
        if (g_str_equal(key, durations[i].key))
            return seconds_parse(value, key, durations[i].ms, err);
    if (read_etcd_entry(key, value, conf->etcd))
        return 0;
    if (g_str_equal(key, "is_host"))
        return read_is_host(value, conf, err);
    if (g_str_equal(key, "keep_alive_max_attempt"))
        return count_parse(value, 1, &conf->keep_alive_attempts, err) < 0
                   ? muster_error_prefix(err, -EINVAL, "%s", key)
                   : 0;
    if (!g_str_equal(key, "store_type"))
        log_line("--rdzv-conf: %s has no effect", key);
    else if (g_ascii_strcasecmp(value, "tcp") != 0)
        return muster_error_set(err, -EINVAL,
                                "store_type=%s is not supported; drop it, and give a HOST:PORT as "
                                "--rdzv-endpoint",
                                value);
    return 0;
}

static int read_conf(const char *text, struct conf *conf, struct muster_error *err) {
    g_autofree char *all = g_strstrip(g_strdup(text));
    /* A list of arguments in YAML has no shell to take the quotes off. */
    size_t length = strlen(all);
    bool is_quoted = length > 1 && strchr("'\"", *all) && all[length - 1] == *all;
    if (is_quoted)
        all[length - 1] = '\0';
    g_auto(GStrv) entries = g_strsplit(all + is_quoted, ",", -1);
    for (char **entry = entries; *entry; entry++) {
        g_auto(GStrv) parts = g_strsplit(*entry, "=", 2);
        if (g_strv_length(parts) != 2 || !*g_strstrip(parts[0]) || !*g_strstrip(parts[1]))
            return muster_error_set(err, -EINVAL, "'%s' is not KEY=VALUE", *entry);
        if (read_conf_entry(parts[0], parts[1], conf, err) < 0)
            return -EINVAL;
    }
    return 0;
}

static int read_timeouts_and_hosting(const char *text, struct rendezvous *ret,
                                     struct muster_error *err) {
    struct conf conf = {
        .join_ms = -1,
        .static_join_ms = ret->is_static ? 15 * MINUTE_MS : 10 * MINUTE_MS,
        .last_call_ms = SECOND_MS,
        .read_ms = MINUTE_MS,
        .keep_alive_ms = 5 * SECOND_MS,
        .keep_alive_attempts = 3,
        .hosting = ret->hosting,
        .etcd = &ret->etcd,
    };
    if (read_conf(text, &conf, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--rdzv-conf");
    const char *protocol = ret->etcd.protocol = ret->etcd.protocol ?: "http";
    if (!g_str_equal(protocol, "http") && !g_str_equal(protocol, "https"))
        return muster_error_set(err, -EINVAL, "--rdzv-conf: protocol must be http or https");
    ret->join_ms = conf.join_ms >= 0                     ? conf.join_ms
                   : ret->is_static || ret->etcd.members ? conf.static_join_ms
                                                         : 10 * MINUTE_MS;
    ret->last_call_ms = conf.last_call_ms;
    ret->silence_ms =
        CLAMP(MIN(conf.keep_alive_ms, DAY_MS) * conf.keep_alive_attempts, SILENCE_MIN_MS, DAY_MS);
    ret->lease_ms = MAX(conf.read_ms, ret->silence_ms);
    ret->hosting = conf.hosting;
    return 0;
}

static int read_size(const char *text, struct rendezvous *ret, struct muster_error *err) {
    g_auto(GStrv) bounds = g_strsplit(text, ":", 2);
    const char *least = bounds[0] ? g_strstrip(bounds[0]) : "";
    if (count_parse(least, 1, &ret->min, err) < 0 ||
        count_parse(bounds[1] ? g_strstrip(bounds[1]) : least, ret->min, &ret->max, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--nnodes takes N or MIN:MAX");
    return 0;
}

static int read_endpoint(const char *text, uint16_t default_port, const char *flag,
                         struct rendezvous *ret, struct muster_error *err) {
    g_autofree char *bare = g_strstrip(g_strdup(text));
    if (endpoint_parse(*bare ? bare : "localhost", default_port, &ret->endpoint, err) < 0)
        return muster_error_prefix(err, -EINVAL, "%s", flag);
    return 0;
}

static int read_master(const struct torchrun_args *args, struct rendezvous *ret,
                       struct muster_error *err) {
    if (*args->endpoint)
        return read_endpoint(args->endpoint, 0, "--rdzv-endpoint", ret, err);
    const char *port_text = args->master_port ?: STATIC_PORT;
    guint64 port = 0;
    if (!g_ascii_string_to_unsigned(port_text, 10, 0, G_MAXUINT16, &port, NULL))
        return muster_error_set(err, -EINVAL, "--master-port: '%s' is not a port", port_text);
    /* Node 0 often leaves the address out, and must be reached from elsewhere all the same. */
    return read_endpoint(args->master_addr ?: "", (uint16_t)port, "--master-addr", ret, err);
}

static int read_static(const struct torchrun_args *args, struct rendezvous *ret,
                       struct muster_error *err) {
    if (read_master(args, ret, err) < 0)
        return -EINVAL;
    if (count_parse(args->node_rank, 0, &ret->node_rank, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--node-rank");
    if (ret->node_rank >= ret->max)
        return muster_error_set(err, -EINVAL, "--node-rank %d needs --nnodes %d or more",
                                ret->node_rank, ret->node_rank + 1);
    if (ret->min < ret->max)
        log_line("a static rendezvous waits for all %d nodes; --rdzv-backend c10d is elastic",
                 ret->max);
    ret->is_static = true;
    ret->min = ret->max;
    ret->hosting = ret->node_rank == 0 ? HOSTING_IF_VACANT : HOSTING_NEVER;
    ret->is_private = ret->max == 1;
    ret->store_port = ret->is_private ? ret->endpoint.port : 0;
    return 0;
}

/* Commands often have these beside c10d, where torchrun passes over them too. */
static void warn_of_static_flags(const struct torchrun_args *args) {
    if (args->master_addr && !*args->endpoint)
        log_line("--master-addr has no effect with c10d; give it as --rdzv-endpoint");
    if (!g_str_equal(args->node_rank, "0"))
        log_line("--node-rank has no effect with c10d; --rdzv-backend static follows it");
}

static int read_etcd(const char *members, struct rendezvous *ret, struct muster_error *err) {
    struct endpoint_list list;
    ret->etcd.members = g_intern_string(*members ? members : "localhost");
    if (endpoint_list_parse(ret->etcd.members, ETCD_PORT, &list, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--rdzv-endpoint");
    ret->endpoint = list.at[0];
    return 0;
}

static int read_backend(const struct torchrun_args *args, struct rendezvous *ret,
                        struct muster_error *err) {
    bool is_static = g_str_equal(args->backend, "static");
    if (args->standalone ||
        (is_static && ret->max == 1 && !*args->endpoint && !args->master_port)) {
        ret->is_private = true;
        ret->id = g_uuid_string_random();
        return 0;
    }
    ret->id = *args->id ? g_strdup(args->id) : g_uuid_string_random();
    if (is_static)
        return read_static(args, ret, err);
    if (g_str_equal(args->backend, "etcd") || g_str_equal(args->backend, "etcd-v2"))
        return read_etcd(args->endpoint, ret, err);
    if (!g_str_equal(args->backend, "c10d"))
        return muster_error_set(err, -EINVAL,
                                "--rdzv-backend %s is not supported; use c10d, with one of the "
                                "nodes or a 'muster coordinator' as --rdzv-endpoint",
                                args->backend);
    warn_of_static_flags(args);
    if (read_endpoint(args->endpoint, C10D_PORT, "--rdzv-endpoint", ret, err) < 0)
        return -EINVAL;
    ret->is_private = ret->endpoint.port == 0;
    return 0;
}

int rendezvous_read(const struct torchrun_args *args, struct rendezvous *ret,
                    struct muster_error *err) {
    *ret = (struct rendezvous){0};
    if (read_size(args->nnodes, ret, err) < 0 || read_backend(args, ret, err) < 0 ||
        read_timeouts_and_hosting(args->conf, ret, err) < 0)
        return -EINVAL;
    if ((ret->is_private || ret->endpoint.port == 0) && ret->min > 1)
        return muster_error_set(err, -EINVAL, "--nnodes %s needs a port that all nodes know; %s",
                                args->nnodes,
                                args->standalone ? "drop --standalone"
                                                 : "give one in --rdzv-endpoint or --master-port");
    if (ret->is_private)
        ret->max = 1;
    return 0;
}
