#include "os/http/client.h"

#include <curl/curl.h>
#include <errno.h>

#include "common/duration.h"
#include "os/library/load.h"

#define REPLY_MAX_BYTES (64 << 20)

#define FUNCTIONS(X, prefix)                                                                       \
    X(prefix, global_init)                                                                         \
    X(prefix, easy_init)                                                                           \
    X(prefix, easy_reset)                                                                          \
    X(prefix, easy_setopt)                                                                         \
    X(prefix, easy_perform)                                                                        \
    X(prefix, easy_getinfo)                                                                        \
    X(prefix, easy_strerror)                                                                       \
    X(prefix, easy_cleanup)                                                                        \
    X(prefix, slist_append)                                                                        \
    X(prefix, slist_free_all)
LIBRARY_DEFINE(curl, "libcurl.so.4", "libcurl4", FUNCTIONS)

struct http_client {
    CURL *handle;
    char detail[CURL_ERROR_SIZE];
};

static void *start_library(void *unused) {
    return GINT_TO_POINTER(curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
}

struct http_client *http_client_new(struct muster_error *err) {
    static GOnce once = G_ONCE_INIT;
    if (library_load(&curl_library, err) < 0)
        return NULL;
    if (!g_once(&once, start_library, NULL))
        return muster_error_set(err, NULL, "libcurl does not start; install libcurl4 again");
    struct http_client *client = g_new0(struct http_client, 1);
    if (!(client->handle = curl.easy_init()))
        g_error("out of memory");
    return client;
}

void http_client_free(struct http_client *client) {
    if (client)
        curl.easy_cleanup(client->handle);
    g_free(client);
}

static size_t take_bytes(char *bytes, size_t one, size_t count, void *self) {
    GString *reply = self;
    if (reply->len + count > REPLY_MAX_BYTES)
        return 0;
    g_string_append_len(reply, bytes, (gssize)count);
    return count;
}

static int explain(const struct http_client *client, const struct http_request *request,
                   CURLcode code, struct muster_error *err) {
    const char *detail = *client->detail ? client->detail : curl.easy_strerror(code);
    switch (code) {
    case CURLE_COULDNT_CONNECT:
        return muster_error_set(err, -ECONNREFUSED, "cannot connect");
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
        return muster_error_set(err, -ECONNRESET,
                                "the connection failed before the reply was complete");
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
        return muster_error_set(err, -EPROTO, "the reply is not HTTP");
    case CURLE_WRITE_ERROR:
        return muster_error_set(err, -EMSGSIZE, "the reply exceeds %d MiB", REPLY_MAX_BYTES >> 20);
    case CURLE_OPERATION_TIMEDOUT:
        return muster_error_set(err, -ETIMEDOUT, "no reply in %s",
                                duration_format(request->timeout_ms).text);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_SSL_CERTPROBLEM:
        return muster_error_set(err, -EACCES, "%s", detail);
    default:
        return muster_error_set(err, -EIO, "%s", detail);
    }
}

static void set_options(struct http_client *client, const struct http_request *request) {
    CURL *handle = client->handle;
    curl.easy_reset(handle);
    curl.easy_setopt(handle, CURLOPT_URL, request->url);
    curl.easy_setopt(handle, CURLOPT_PROXY, "");
    curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl.easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)MAX(request->timeout_ms, 1));
    curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, client->detail);
    curl.easy_setopt(handle, CURLOPT_SSLCERT, request->tls.certificate);
    curl.easy_setopt(handle, CURLOPT_SSLKEY, request->tls.key);
    if (request->tls.authority) {
        curl.easy_setopt(handle, CURLOPT_CAINFO, request->tls.authority);
        curl.easy_setopt(handle, CURLOPT_CAPATH, NULL);
    }
    if (request->body)
        curl.easy_setopt(handle, CURLOPT_POSTFIELDS, request->body);
}

int http_client_ask(struct http_client *client, const struct http_request *request, GString *reply,
                    struct muster_error *err) {
    set_options(client, request);
    /* libcurl would otherwise ask before it sends a large body. */
    struct curl_slist *headers = curl.slist_append(NULL, "Expect:");
    for (const char *const *header = request->headers; header && *header; header++)
        headers = curl.slist_append(headers, *header);
    curl.easy_setopt(client->handle, CURLOPT_HTTPHEADER, headers);
    curl.easy_setopt(client->handle, CURLOPT_WRITEFUNCTION, take_bytes);
    curl.easy_setopt(client->handle, CURLOPT_WRITEDATA, reply);
    CURLcode code = curl.easy_perform(client->handle);
    curl.slist_free_all(headers);
    if (code != CURLE_OK)
        return explain(client, request, code, err);
    long status = 0;
    curl.easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}
