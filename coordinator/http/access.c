#include "coordinator/http/access.h"

#include <errno.h>
#include <event2/http.h>
#include <openssl/crypto.h>

#include "common/text.h"
#include "os/files.h"
#include "os/log.h"
#include "proto/token.h"

#define CREDENTIAL_MIN_BYTES 16
#define CREDENTIAL_BYTES G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "-_."

static int make_credential(const char *path, struct muster_error *err) {
    g_autofree char *credential = token_generate();
    g_autofree char *line = g_strconcat(credential, "\n", NULL);
    g_autoptr(GError) error = NULL;
    if (!g_file_set_contents_full(path, line, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, &error))
        return muster_error_set(err, -EIO, "cannot make the credential: %s", error->message);
    return 0;
}

int access_open(struct access *access, const struct coordinator_options *options,
                const struct endpoint *endpoint, struct muster_error *err) {
    g_autofree char *path = g_build_filename(options->state_dir, "http-token", NULL);
    if ((!g_file_test(path, G_FILE_TEST_EXISTS) && make_credential(path, err) < 0) ||
        text_read_file(path, &access->credential, err) < 0)
        return -EIO;
    size_t length = strspn(g_strstrip(access->credential), CREDENTIAL_BYTES);
    if (length < CREDENTIAL_MIN_BYTES || access->credential[length])
        return muster_error_set(err, -EIO,
                                "%s must hold %d or more letters and digits; delete it to have a "
                                "new one made",
                                path, CREDENTIAL_MIN_BYTES);
    if (g_str_equal(access->credential, options->token))
        return muster_error_set(err, -EIO,
                                "%s holds the cluster token, which HTTP would expose; delete it "
                                "to have a new one made",
                                path);
    /* Browsers share cookies between the ports of a host. */
    access->cookie_name = g_strdup_printf("muster-%u", endpoint->port);
    log_line("dashboard at http://%s/; any user name will do, and the password is in %s",
             endpoint_format(endpoint).text, path);
    return 0;
}

void access_clear(struct access *access) {
    g_free(access->credential);
    g_free(access->cookie_name);
}

bool access_is_credential(const struct access *access, const char *offered) {
    size_t length = strlen(access->credential);
    return offered && strlen(offered) == length &&
           CRYPTO_memcmp(offered, access->credential, length) == 0;
}

static bool is_authorized(const struct access *access, const char *authorization) {
    g_auto(GStrv) words = g_strsplit(authorization, " ", 2);
    if (!words[0] || !words[1])
        return false;
    if (g_ascii_strcasecmp(words[0], "Bearer") == 0)
        return access_is_credential(access, g_strstrip(words[1]));
    gsize length = 0;
    g_autofree guchar *bytes = g_base64_decode(words[1], &length);
    g_autofree char *pair = g_strndup((char *)bytes, length);
    const char *colon = pair ? strchr(pair, ':') : NULL;
    return g_ascii_strcasecmp(words[0], "Basic") == 0 && colon &&
           access_is_credential(access, colon + 1);
}

static bool has_cookie(const struct access *access, const char *header) {
    g_auto(GStrv) cookies = g_strsplit(header, ";", -1);
    for (char **cookie = cookies; *cookie; cookie++) {
        g_auto(GStrv) parts = g_strsplit(g_strstrip(*cookie), "=", 2);
        if (g_strcmp0(parts[0], access->cookie_name) == 0 && access_is_credential(access, parts[1]))
            return true;
    }
    return false;
}

bool access_is_granted(const struct access *access, const struct evkeyvalq *headers) {
    return is_authorized(access, evhttp_find_header(headers, "Authorization") ?: "") ||
           has_cookie(access, evhttp_find_header(headers, "Cookie") ?: "");
}
