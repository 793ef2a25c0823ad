#include "coordinator/core/addresses.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "tests/unit/unit.h"

static struct host host_with(char *const *addresses) {
    struct host host = {.address = "192.0.2.1", .peer_address = "192.0.2.2"};
    host_set_other_addresses(&host, addresses, g_strv_length((char **)addresses));
    return host;
}

static void clear(struct host *host) {
    g_free(host->other_ipv4.bytes);
    g_free(host->other_ipv6.bytes);
}

/* For a generation of that many such hosts, and one that is gone. */
static GByteArray *gather(struct host *host, int count, const char *store_address) {
    struct allocation allocation = {.host = host};
    struct node node = {.allocation = &allocation}, gone = {0};
    g_autoptr(GPtrArray) nodes = g_ptr_array_new();
    g_ptr_array_add(nodes, &gone);
    for (int i = 0; i < count; i++)
        g_ptr_array_add(nodes, &node);
    return generation_other_addresses(&(struct generation){.nodes = nodes}, store_address);
}

static void test_a_host_has_what_it_last_reported(void **state) {
    struct host host = host_with((char *[]){"10.0.0.1", "nonsense", "2001:db8::1", NULL});
    for (char **own = (char *[]){"192.0.2.1", "192.0.2.2", "10.0.0.1", "2001:db8::1", NULL}; *own;
         own++)
        assert_true(host_has_address(&host, *own));
    for (char **other = (char *[]){"10.0.0.2", "32.1.13.184", "nonsense", "", NULL}; *other;
         other++)
        assert_false(host_has_address(&host, *other));

    host_set_other_addresses(&host, (char *[]){"10.0.0.2"}, 1);

    assert_true(host_has_address(&host, "10.0.0.2"));
    assert_false(host_has_address(&host, "10.0.0.1") || host_has_address(&host, "2001:db8::1"));
    clear(&host);
}

static void test_a_store_is_told_only_what_it_may_need(void **state) {
    struct host host = host_with((char *[]){"192.0.2.1", "10.0.0.1", "2001:db8::1", NULL});
    g_autoptr(GByteArray) ipv4 = gather(&host, 2, "192.0.2.1");
    g_autoptr(GByteArray) ipv6 = gather(&host, 2, "2001:db8::1");

    assert_int_equal(ipv4->len, 8);
    assert_memory_equal(ipv4->data, ((uint8_t[]){10, 0, 0, 1, 10, 0, 0, 1}), 8);
    assert_int_equal(ipv6->len, 32);
    clear(&host);
}

static void test_a_start_fits_in_a_message(void **state) {
    g_auto(GStrv) many = g_new0(char *, 101);
    for (int i = 0; i < 100; i++)
        many[i] = g_strdup_printf("2001:db8::%d", i);
    struct host host = host_with(many);
    g_autoptr(GByteArray) one = gather(&host, 1, "::1");
    g_autoptr(GByteArray) all = gather(&host, 10000, "::1");

    assert_int_equal(one->len, HOST_ADDRESSES_MAX * 16);
    assert_int_equal(all->len, GENERATION_ADDRESS_BYTES_MAX);
    clear(&host);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_host_has_what_it_last_reported),
        cmocka_unit_test(test_a_store_is_told_only_what_it_may_need),
        cmocka_unit_test(test_a_start_fits_in_a_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
