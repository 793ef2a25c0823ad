#include "coordinator/standby/etcd.h"

#include <errno.h>
#include <jansson.h>

#include "common/address.h"
#include "common/duration.h"

#define DEFAULT_ETCD_PORT 2379
#define POOL_NAME_BYTES G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "-_."
#define POOL_NAME_MAX_BYTES 128
/* Checking a password is slow by design. */
#define SIGN_IN_MS (5 * SECOND_MS)

enum grpc_code {
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNAUTHENTICATED = 16,
};

struct etcd {
    char **urls;
    char *prefix, *user, *password, *authority, *certificate, *key;
    GAsyncQueue *idle_clients;
    int member; /* The last that answered. Atomic. */

    GMutex lock;
    char *authorization; /* A header, or NULL. */
};

static char *normalize_url(const char *url, struct muster_error *err) {
    bool is_secure = g_str_has_prefix(url, "https://");
    const char *rest = is_secure || g_str_has_prefix(url, "http://") ? strstr(url, "//") + 2 : url;
    g_autofree char *authority = g_strndup(rest, strlen(rest) - g_str_has_suffix(rest, "/"));
    struct endpoint member;
    if (strchr(url, '@'))
        return muster_error_set(err, NULL, "--etcd: give a user with --etcd-user, not in a URL");
    if (endpoint_parse(authority, DEFAULT_ETCD_PORT, &member, err) < 0)
        return muster_error_set(
            err, NULL,
            "--etcd: '%s' is not a member's URL; write http://HOST:%d or https://HOST:%d", url,
            DEFAULT_ETCD_PORT, DEFAULT_ETCD_PORT);
    return g_strconcat(is_secure ? "https://" : "http://", endpoint_format(&member).text, NULL);
}

static char **read_urls(const struct etcd_options *options, struct muster_error *err) {
    g_auto(GStrv) given = g_strsplit(*options->urls ? options->urls : " ", ",", -1);
    g_auto(GStrv) urls = g_new0(char *, g_strv_length(given) + 1);
    for (size_t i = 0; given[i]; i++) {
        if (!(urls[i] = normalize_url(g_strstrip(given[i]), err)))
            return NULL;
        if ((options->tls.authority || options->tls.certificate) &&
            !g_str_has_prefix(urls[i], "https://"))
            return muster_error_set(err, NULL,
                                    "--etcd: %s would use no certificate; write https://", urls[i]);
    }
    return g_steal_pointer(&urls);
}

struct etcd *etcd_new(const struct etcd_options *options, struct muster_error *err) {
    size_t length = strspn(options->pool, POOL_NAME_BYTES);
    if (length == 0 || length > POOL_NAME_MAX_BYTES || options->pool[length])
        return muster_error_set(err, NULL,
                                "--pool must be 1 to %d letters, digits, '-', '_' or '.'",
                                POOL_NAME_MAX_BYTES);
    g_auto(GStrv) urls = read_urls(options, err);
    struct http_client *client = urls ? http_client_new(err) : NULL;
    if (!client)
        return NULL;
    struct etcd *etcd = g_atomic_rc_box_new(struct etcd);
    *etcd = (struct etcd){
        g_steal_pointer(&urls),           g_strdup_printf("/muster/%s/", options->pool),
        g_strdup(options->user),          g_strdup(options->password),
        g_strdup(options->tls.authority), g_strdup(options->tls.certificate),
        g_strdup(options->tls.key),       g_async_queue_new_full((GDestroyNotify)http_client_free),
    };
    g_mutex_init(&etcd->lock);
    g_async_queue_push(etcd->idle_clients, client);
    return etcd;
}

struct etcd *etcd_ref(struct etcd *etcd) {
    return g_atomic_rc_box_acquire(etcd);
}

static void etcd_clear(void *self) {
    struct etcd *etcd = self;
    char *texts[] = {etcd->prefix,      etcd->user, etcd->password,     etcd->authority,
                     etcd->certificate, etcd->key,  etcd->authorization};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(texts[i]);
    g_strfreev(etcd->urls);
    g_async_queue_unref(etcd->idle_clients);
    g_mutex_clear(&etcd->lock);
}

void etcd_unref(struct etcd *etcd) {
    if (etcd)
        g_atomic_rc_box_release_full(etcd, etcd_clear);
}

/* A third of its default limit on a request. */
size_t etcd_part_bytes(const struct etcd *etcd) {
    return 512 << 10;
}

/* The gateway writes 64-bit numbers as text, and leaves out what is 0. */
static int64_t number_in(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_string(value) ? g_ascii_strtoll(json_string_value(value), NULL, 10)
                                 : json_integer_value(value);
}

static const char *text_in(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key)) ?: "";
}

/* -EKEYEXPIRED asks for signing in, and -ENOENT is a lease or a revision that is gone. */
static int read_refusal(const json_t *refusal, struct muster_error *err) {
    const char *message = text_in(refusal, "message");
    int64_t code = number_in(refusal, "code") ?: number_in(refusal, "grpc_code");
    if (code == GRPC_UNAUTHENTICATED || strstr(message, "user name is empty") ||
        strstr(message, "auth store is old"))
        return muster_error_set(err, -EKEYEXPIRED, "%s", message);
    if (code == GRPC_PERMISSION_DENIED)
        return muster_error_set(err, -EACCES, "%s; let the user read and write /muster/", message);
    if (strstr(message, "authentication"))
        return muster_error_set(err, -EACCES, "%s; check --etcd-user and its password", message);
    if (code == GRPC_RESOURCE_EXHAUSTED && strstr(message, "space"))
        return muster_error_set(err, -ENOSPC, "%s; compact and defragment it, and disarm its alarm",
                                message);
    if (strstr(message, "no leader"))
        return muster_error_set(err, -EIO, "it has no quorum");
    return muster_error_set(
        err, code == GRPC_NOT_FOUND || code == GRPC_OUT_OF_RANGE ? -ENOENT : -EIO, "%s", message);
}

struct call {
    const char *method, *body;
    int64_t timeout_ms;
};

static int post(struct etcd *etcd, const char *member, const struct call *call,
                const char *authorization, json_t **ret, struct muster_error *err) {
    g_autofree char *url = g_strconcat(member, "/v3/", call->method, NULL);
    /* Without the first, a member that has no quorum would keep us waiting. */
    const char *headers[] = {"Grpc-Metadata-hasleader: true", "Content-Type: application/json",
                             authorization, NULL};
    struct http_request request = {url,
                                   call->body,
                                   headers,
                                   {etcd->authority, etcd->certificate, etcd->key},
                                   call->timeout_ms};
    struct http_client *client = g_async_queue_try_pop(etcd->idle_clients) ?: http_client_new(err);
    g_autoptr(GString) text = g_string_new(NULL);
    int status = http_client_ask(client, &request, text, err);
    g_async_queue_push_front(etcd->idle_clients, client);
    if (status == -EACCES)
        return muster_error_prefix(err, status, "check --etcd-cacert, --etcd-cert and --etcd-key");
    if (status < 0)
        return status;
    json_auto_t *reply = json_loadb(text->str, text->len, JSON_DISABLE_EOF_CHECK, NULL);
    /* A stream's answer and error are each one level down. */
    json_t *answer = json_object_get(reply, "result") ?: reply;
    const json_t *error = json_object_get(reply, "error");
    if (error || json_object_get(reply, "code"))
        return read_refusal(json_is_object(error) ? error : reply, err);
    if (status != 200 || !json_object_get(answer, "header"))
        return muster_error_set(
            err, -EPROTO, "HTTP status %d (%.*s); is this etcd 3.4 or later, with its gateway on?",
            status, (int)MIN(strcspn(text->str, "\n"), 160), text->str);
    *ret = json_incref(answer);
    return 0;
}

static char *copy_authorization(struct etcd *etcd) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&etcd->lock);
    return g_strdup(etcd->authorization);
}

static int sign_in(struct etcd *etcd, const char *member, struct muster_error *err) {
    if (!etcd->user)
        return muster_error_set(err, -EACCES,
                                "it wants a user; give --etcd-user and --etcd-password-file");
    json_auto_t *request = json_pack("{s:s, s:s}", "name", etcd->user, "password", etcd->password);
    json_auto_t *answer = NULL;
    g_autofree char *body = json_dumps(request, JSON_COMPACT);
    int r = post(etcd, member, &(struct call){"auth/authenticate", body ?: "{}", SIGN_IN_MS}, NULL,
                 &answer, err);
    if (r < 0)
        return r;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&etcd->lock);
    g_free(etcd->authorization);
    etcd->authorization = g_strconcat("Authorization: ", text_in(answer, "token"), NULL);
    return 0;
}

static int ask_member(struct etcd *etcd, const char *member, const struct call *call, json_t **ret,
                      struct muster_error *err) {
    g_autofree char *old = copy_authorization(etcd);
    int r = post(etcd, member, call, old, ret, err);
    if (r != -EKEYEXPIRED || (r = sign_in(etcd, member, err)) < 0)
        return r;
    g_autofree char *fresh = copy_authorization(etcd);
    return post(etcd, member, call, fresh, ret, err);
}

/* Takes over `request`. A member that has answered says more than one that is away. */
static int ask(struct etcd *etcd, const char *method, json_t *request, int64_t timeout_ms,
               json_t **ret, struct muster_error *err) {
    g_autofree char *body = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    int count = (int)g_strv_length(etcd->urls), first = g_atomic_int_get(&etcd->member);
    int result = 0;
    for (int i = 0; i < count; i++) {
        int member = (first + i) % count;
        struct muster_error cause;
        int r = ask_member(etcd, etcd->urls[member], &(struct call){method, body, timeout_ms}, ret,
                           &cause);
        if (r == 0) {
            g_atomic_int_set(&etcd->member, member);
            return 0;
        }
        if (!result || (r != -ECONNREFUSED && r != -ETIMEDOUT))
            result = muster_error_set(err, r, "etcd at %s: %s", etcd->urls[member], cause.message);
        if (r == -ENOENT || r == -ENOSPC)
            break;
    }
    return result;
}

static json_t *encode(const void *bytes, size_t size) {
    g_autofree char *text = g_base64_encode(bytes, size);
    return json_string_nocheck(text);
}

static json_t *encode_key(const struct etcd *etcd, const char *key) {
    g_autofree char *whole = key ? g_strconcat(etcd->prefix, key, NULL) : NULL;
    return whole ? encode(whole, strlen(whole)) : NULL;
}

static json_t *encode_number(int64_t number) {
    return json_sprintf("%" G_GINT64_FORMAT, number);
}

static json_t *describe(const struct etcd *etcd, const struct etcd_operation *operation) {
    json_t *range = json_pack("{s:o, s:o*}", "key", encode_key(etcd, operation->key), "range_end",
                              encode_key(etcd, operation->end));
    if (operation->kind == ETCD_DELETE)
        return json_pack("{s:o}", "request_delete_range", range);
    if (operation->kind == ETCD_GET) {
        json_object_set_new(range, "limit", encode_number(operation->limit));
        return json_pack("{s:o}", "request_range", range);
    }
    json_object_set_new(range, "lease", encode_number(operation->lease));
    json_object_set_new(
        range, "value",
        encode(g_bytes_get_data(operation->value, NULL), g_bytes_get_size(operation->value)));
    return json_pack("{s:o}", "request_put", range);
}

static void add_found(const struct etcd *etcd, const json_t *response, GPtrArray *found) {
    size_t i, prefix_size = strlen(etcd->prefix);
    const json_t *pair;
    json_array_foreach (json_object_get(json_object_get(response, "response_range"), "kvs"), i,
                        pair) {
        gsize key_size = 0, size = 0;
        g_autofree char *key = (char *)g_base64_decode(text_in(pair, "key"), &key_size);
        if (key_size < prefix_size)
            continue;
        guchar *bytes = g_base64_decode(text_in(pair, "value"), &size);
        struct etcd_value value = {g_strndup(key + prefix_size, key_size - prefix_size),
                                   g_bytes_new_take(bytes, size), number_in(pair, "mod_revision")};
        g_ptr_array_add(found, g_memdup2(&value, sizeof value));
    }
}

int64_t etcd_transact(struct etcd *etcd, const struct etcd_transaction *transaction,
                      int64_t timeout_ms, GPtrArray *found, struct muster_error *err) {
    json_t *guards = json_array(), *operations = json_array();
    for (size_t i = 0; i < ETCD_GUARDS_MAX && transaction->guards[i].key; i++)
        json_array_append_new(
            guards, json_pack("{s:s, s:s, s:o, s:o}", "target", "MOD", "result", "EQUAL", "key",
                              encode_key(etcd, transaction->guards[i].key), "mod_revision",
                              encode_number(transaction->guards[i].revision)));
    for (size_t i = 0; i < ETCD_OPERATIONS_MAX && transaction->operations[i].key; i++)
        json_array_append_new(operations, describe(etcd, &transaction->operations[i]));
    json_auto_t *answer = NULL;
    int r = ask(etcd, "kv/txn", json_pack("{s:o, s:o}", "compare", guards, "success", operations),
                timeout_ms, &answer, err);
    if (r < 0)
        return r;
    if (!json_is_true(json_object_get(answer, "succeeded")))
        return muster_error_set(err, -ESTALE, "etcd no longer has this coordinator as the leader");
    size_t i;
    const json_t *response;
    json_array_foreach (json_object_get(answer, "responses"), i, response)
        if (found)
            add_found(etcd, response, found);
    return number_in(json_object_get(answer, "header"), "revision");
}

static int ask_with_number(struct etcd *etcd, const char *method, const char *name, int64_t number,
                           int64_t timeout_ms, json_t **ret, struct muster_error *err) {
    return ask(etcd, method, json_pack("{s:o}", name, encode_number(number)), timeout_ms, ret, err);
}

int64_t etcd_grant(struct etcd *etcd, int64_t length_ms, int64_t timeout_ms,
                   struct muster_error *err) {
    json_auto_t *answer = NULL;
    int r = ask_with_number(etcd, "lease/grant", "TTL", (length_ms + SECOND_MS - 1) / SECOND_MS,
                            timeout_ms, &answer, err);
    if (r == 0 && number_in(answer, "ID") <= 0)
        return muster_error_set(err, -EPROTO, "etcd has granted no lease");
    return r < 0 ? r : number_in(answer, "ID");
}

int etcd_renew(struct etcd *etcd, int64_t lease, int64_t timeout_ms, struct muster_error *err) {
    json_auto_t *answer = NULL;
    int r = ask_with_number(etcd, "lease/keepalive", "ID", lease, timeout_ms, &answer, err);
    if (r == 0 && number_in(answer, "TTL") <= 0)
        return muster_error_set(err, -ESTALE, "its lease in etcd has ended");
    return r;
}

int etcd_revoke(struct etcd *etcd, int64_t lease, int64_t timeout_ms, struct muster_error *err) {
    json_auto_t *answer = NULL;
    int r = ask_with_number(etcd, "lease/revoke", "ID", lease, timeout_ms, &answer, err);
    return r == -ENOENT ? 0 : r;
}

int etcd_compact(struct etcd *etcd, int64_t revision, int64_t timeout_ms,
                 struct muster_error *err) {
    json_auto_t *answer = NULL;
    int r = ask_with_number(etcd, "kv/compaction", "revision", revision, timeout_ms, &answer, err);
    return r == -ENOENT ? 0 : r;
}
