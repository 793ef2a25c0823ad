/* The label of a token, which a caller sends before it has proven anything. */
#include "proto/link/identity.h"

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *text = g_strndup((const char *)data, size);
    g_free(identity_label_in(text ?: ""));
    struct identity read, again;
    if (!identity_parse(text ?: "", &read))
        return 0;
    g_assert(read.role != ROLE_POOL && !g_str_equal(read.name, pool_identity.name));
    g_autofree char *token = identity_token(&read, "the pool's");
    g_autofree char *label = identity_label_in(token);
    g_assert_true(identity_parse(label, &again));
    g_assert(again.role == read.role && again.id == read.id && g_str_equal(again.name, read.name));
    return 0;
}
