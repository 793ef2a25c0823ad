/* Masking: what is found lies within the text and in order, within one line, a
 * known value never gets through, and --no-mask changes nothing. */
#include "common/secrets/secrets.h"

#include "common/secrets/search.h"
#include "tests/fuzz/fuzz.h"

#define KNOWN "s3cr3tvalue"

static void check_found(void *self, struct span secret) {
    struct span *rest = self;
    g_assert(rest->from <= secret.from && secret.from < secret.to && secret.to <= rest->to);
    g_assert(!memchr(secret.from, '\n', span_length(secret)));
    rest->from = secret.to;
}

static void check_command(const char *text) {
    g_auto(GStrv) words = g_strsplit(text, "\n", 64);
    guint count = g_strv_length(words);
    g_autoptr(Secrets) secrets = secrets_new(words, count);
    secrets_add_command(secrets, words, count);
    g_auto(GStrv) masked = secrets_mask_command(secrets, words, count);
    for (guint i = 0; i < count; i++)
        g_assert(g_str_equal(masked[i], words[i]) || strstr(masked[i], SECRET_MASK));
    secrets_turn_off(secrets);
    g_auto(GStrv) plain = secrets_mask_command(secrets, words, count);
    g_assert(g_strv_equal((const char **)plain, (const char **)words));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *bytes = (const char *)data;
    for (int begins_in_key = 0; begins_in_key < 2; begins_in_key++) {
        struct span rest = {bytes, bytes + size};
        secret_search(rest, &(bool){begins_in_key}, check_found, &rest);
    }
    g_autoptr(Secrets) secrets = secrets_new((char *[]){"API_TOKEN=" KNOWN}, 1);
    g_autoptr(GString) masked = secrets_mask(secrets, bytes, size);
    g_assert(
        !memmem(masked ? masked->str : bytes, masked ? masked->len : size, KNOWN, strlen(KNOWN)));
    g_autofree char *text = g_strndup(bytes, size);
    check_command(text);
    return 0;
}
