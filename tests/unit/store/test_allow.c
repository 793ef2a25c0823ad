#include <errno.h>

#include "common/address.h"
#include "store/allow.h"
#include "store/service.h"
#include "tests/unit/store/fixture.h"

static bool admits_with(char *const *entries, struct packed_peers others, const char *peer) {
    struct muster_error err;
    struct allow_list *list = NULL;
    assert_int_equal(allow_list_parse(entries, &list, &err), 0);
    allow_list_add_packed(list, &others);
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST}, *address = NULL;
    assert_int_equal(getaddrinfo(peer, NULL, &hints, &address), 0);
    struct socket_end caller = socket_end_of(address->ai_addr);
    bool admitted = allow_list_admits(list, &caller.address);
    freeaddrinfo(address);
    allow_list_free(list);
    return admitted;
}

static bool admits(char *const *entries, const char *peer) {
    return admits_with(entries, (struct packed_peers){0}, peer);
}

static void test_packed_addresses(void **state) {
    /* The last bytes of each are no whole address. */
    static const uint8_t ipv4[] = {203, 0, 113, 9, 192, 0, 2, 7, 198, 51, 100, 1, 10, 0};
    static const uint8_t ipv6[34] = {0x20, 1, 0xd, 0xb8, [15] = 2, 0x20, 1, 0xd, 0xb8, [31] = 1};
    static const struct {
        const char *peer;
        bool is_ipv6, admitted;
    } rows[] = {
        {"203.0.113.9", false, true},         {"192.0.2.7", false, true},
        {"198.51.100.1", false, true},        {"::ffff:192.0.2.7", false, true},
        {"192.0.2.1", false, true},           {"192.0.2.8", false, false},
        {"2001:db8::c000:207", false, false}, {"10.0.0.0", false, false},
        {"2001:db8::1", true, true},          {"2001:db8::2", true, true},
        {"2001:db8::3", true, false},         {"32.1.13.184", true, false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        struct packed_peers others = rows[i].is_ipv6
                                         ? (struct packed_peers){ipv6, sizeof ipv6, true}
                                         : (struct packed_peers){ipv4, sizeof ipv4};
        if (admits_with((char *[]){"192.0.2.1", NULL}, others, rows[i].peer) != rows[i].admitted)
            fail_msg("%s: wrongly %s", rows[i].peer, rows[i].admitted ? "refused" : "admitted");
    }
}

static void test_matching(void **state) {
    static const struct {
        const char *name;
        char *entries[3];
        const char *peer;
        bool admitted;
    } rows[] = {
        {"the address itself", {"192.0.2.5"}, "192.0.2.5", true},
        {"its neighbour", {"192.0.2.5"}, "192.0.2.4", false},
        {"a later entry", {"192.0.2.5", "192.0.2.9"}, "192.0.2.9", true},
        {"an empty list", {NULL}, "127.0.0.1", false},
        {"last of a block", {"192.0.2.64/27"}, "192.0.2.95", true},
        {"just past a block", {"192.0.2.64/27"}, "192.0.2.96", false},
        {"just before a block", {"192.0.2.64/27"}, "192.0.2.63", false},
        {"host bits are ignored", {"192.0.2.77/24"}, "192.0.2.1", true},
        {"IPv4 on a dual-stack port", {"192.0.2.0/24"}, "::ffff:192.0.2.1", true},
        {"all of IPv4", {"0.0.0.0/0"}, "203.0.113.1", true},
        {"all of IPv4 is no IPv6", {"0.0.0.0/0"}, "2001:db8::1", false},
        {"IPv6 block", {"2001:db8::/33"}, "2001:db8:7fff::1", true},
        {"past an IPv6 block", {"2001:db8::/33"}, "2001:db8:8000::1", false},
        {"a zone is ignored", {"fe80::1%eth7"}, "fe80::1", true},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        if (admits(rows[i].entries, rows[i].peer) != rows[i].admitted)
            fail_msg("%s: wrongly %s", rows[i].name, rows[i].admitted ? "refused" : "admitted");
}

static void test_many_addresses_in_any_order_among_blocks(void **state) {
    g_auto(GStrv) entries = g_new0(char *, 129);
    for (int i = 0; i < 128; i++)
        entries[i] =
            i == 50 ? g_strdup("198.51.100.0/24") : g_strdup_printf("192.0.2.%d", i * 37 % 128 * 2);
    for (int last = 0; last < 256; last++) {
        g_autofree char *peer = g_strdup_printf("192.0.2.%d", last);
        assert_int_equal(admits(entries, peer), g_strv_contains((const char **)entries, peer));
    }
    assert_true(admits(entries, "198.51.100.7"));
}

static void test_bad_entries_are_named(void **state) {
    static const char *const entries[] = {
        "", "head", "10.1", "10.0.0.0/", "10.0.0.0/33", "::/129", "10.0.0.0/-1", "10.0.0.0/8/8",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(entries); i++) {
        struct muster_error err;
        if (store_check_allowed(entries[i], &err) != -EINVAL)
            fail_msg("'%s' was accepted", entries[i]);
        assert_contains(err.message, entries[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_matching),
        cmocka_unit_test(test_many_addresses_in_any_order_among_blocks),
        cmocka_unit_test(test_packed_addresses),
        cmocka_unit_test(test_bad_entries_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
