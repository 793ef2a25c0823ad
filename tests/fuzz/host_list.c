/* Host lists: names are plain words or addresses and have one spelling, a list survives being
 * printed and read again, and a refusal is one printable line. */
#include "common/address.h"
#include "common/text.h"
#include "discovery/host_text.h"
#include "tests/fuzz/fuzz.h"

/* The list in a form that it accepts, or NULL. */
static char *reprint(const char *text, enum host_repeats repeats, struct muster_error *err) {
    g_autoptr(GHashTable) list = host_list_new();
    if (host_text_parse(text, "hosts", repeats, list, err) < 0)
        return NULL;
    g_autoptr(GArray) hosts = host_list_sort(list);
    GString *printed = g_string_new(NULL);
    for (guint i = 0; i < hosts->len; i++) {
        const struct discovered_host *host = &g_array_index(hosts, struct discovered_host, i);
        struct address_text address; /* With a zone, as in fe80::1%eth0, it is not plain. */
        g_assert(host_name_is_plain(host->name) || address_normalize(host->name, &address));
        g_string_append_printf(printed, strchr(host->name, ':') ? "[%s]" : "%s", host->name);
        if (host->slots != DISCOVERY_NO_CAP) {
            g_assert(host->slots >= 0 && host->slots <= HOST_LIST_MAX_SLOTS);
            g_string_append_printf(printed, ":%d", host->slots);
        }
        g_string_append_c(printed, '\n');
    }
    return g_string_free(printed, FALSE);
}

static void expect_list(const char *text, enum host_repeats repeats, const char *expected) {
    struct muster_error err;
    g_autofree char *printed = reprint(text, repeats, &err);
    if (!printed)
        g_error("%s", err.message);
    g_assert_cmpstr(printed, ==, expected);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *text = g_strndup((const char *)data, size);
    struct muster_error err;
    g_autofree char *counted = reprint(text, HOST_REPEATS_COUNTED, &err);
    g_autofree char *printed = reprint(text, HOST_REPEATS_REFUSED, &err);
    if (!printed) {
        g_autofree char *shown = text_one_line(err.message);
        g_assert_cmpstr(shown, ==, err.message);
        g_assert(g_str_has_prefix(err.message, "hosts, line "));
        return 0;
    }
    expect_list(printed, HOST_REPEATS_REFUSED, printed);
    g_autofree char *twice = g_strjoin("\n", text, text, NULL);
    g_assert_cmpstr(counted, ==, printed);
    /* Twice a large list would be past the limit on ranges. */
    if (strlen(printed) < HOST_LIST_MAX_HOSTS)
        expect_list(twice, HOST_REPEATS_IGNORED_IF_EQUAL, printed);
    return 0;
}
