#include "discovery/host_text.h"
#include "tests/unit/discovery/fixture.h"

/* The hosts, or the error. */
static char *parse(const char *text, enum host_repeats repeats) {
    g_autoptr(GHashTable) list = host_list_new();
    struct muster_error err;
    if (host_text_parse(text, "hosts", repeats, list, &err) < 0)
        return g_strdup(err.message);
    g_autoptr(GArray) hosts = host_list_sort(list);
    return hosts_format((void *)hosts->data, hosts->len);
}

static void test_forms_that_people_write(void **state) {
    static const struct {
        const char *name, *text, *hosts;
    } rows[] = {
        {"nothing", "", ""},
        {"only comments", "# a\n\n  # b\n", ""},
        {"the three forms, sorted", "c slots=2\nb_1.test:4\na", "a b_1.test=4 c=2"},
        {"no slots", "a:0\n", "a=0"},
        {"max_slots alone caps", "a max_slots=8\nb max-slots=4", "a=8 b=4"},
        {"slots beats max_slots", "a max_slots=8 slots=2", "a=2"},
        {"letter case", "GPU-1 SLOTS=2", "gpu-1=2"},
        {"stray blanks", " \ta\t slots = 2 \nb : 3\nc: 4\nd :5", "a=2 b=3 c=4 d=5"},
        {"pasted blanks", "a\u00a0slots=2\u200b", "a=2"},
        {"trailing comments", "a:2 # rack 1\nb#spare", "a=2 b"},
        {"line ends", "a:1\r\nb:2\rc:3\n\r\n", "a=1 b=2 c=3"},
        {"byte order marks", "\ufeffa\n\ufeffb\n", "a b"},
        {"ranges", "n[08-10,2] slots=2\nr[1-2]g[0-1].x",
         "n08=2 n09=2 n10=2 n2=2 r1g0.x r1g1.x r2g0.x r2g1.x"},
        {"any bytes in a comment", "# caf\xe9\na:2 # \xff", "a=2"},
        {"a rooted name", "a.test.:2", "a.test=2"},
        {"a number is a name", "7:2", "7=2"},
        {"IPv4", "127.0.0.3\n127.0.0.4:2", "127.0.0.3 127.0.0.4=2"},
        {"IPv6 in brackets", "[::1]:2\n[2001:db8::1:2]", "2001:db8::1:2 ::1=2"},
        {"IPv6 with slots=", "::1 slots=2\n2001:db8::1:2 slots=3", "2001:db8::1:2=3 ::1=2"},
        {"IPv6 with one reading", "2001:DB8:0::5\n1:2:3:4:5:6:7:8", "1:2:3:4:5:6:7:8 2001:db8::5"},
        {"mapped IPv4", "[::ffff:127.0.0.3]:2", "127.0.0.3=2"},
        {"mapped IPv4 with a zone", "[::ffff:127.0.0.3%2]", "127.0.0.3"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autofree char *got = parse(rows[i].text, HOST_REPEATS_REFUSED);
        if (!g_str_equal(got, rows[i].hosts))
            fail_msg("%s: got \"%s\", want \"%s\"", rows[i].name, got, rows[i].hosts);
    }
}

static void test_bad_lines_are_refused_with_place_and_remedy(void **state) {
    static const struct {
        const char *line, *remedy;
    } rows[] = {
        {"c lots=8", "write HOST, HOST:SLOTS or HOST slots=SLOTS"},
        {"c 8", "only its slots may follow"},
        {"c d", "one host to a line"},
        {"c,d", "one host to a line"},
        {"c:2,d:2", "one host to a line"},
        {"c:", "whole number"},
        {"c:-1", "whole number"},
        {"c:2.5", "whole number"},
        {"c:99999999999999999999", "from 0 to 100000"},
        {"c:2 slots=2", "given twice"},
        {"c slots=4 max_slots=2", "exceeds max_slots"},
        {":2", "host name or an address"},
        {"-oProxyCommand", "host name or an address"},
        {"me@c", "host name or an address"},
        {"192.0.2.256", "host name or an address"},
        {"192.0.2.010", "host name or an address"},
        {"[::1", "write"},
        {"gpu[4-1]", "from low to high"},
        {"gpu[1-", "write ranges as in"},
        {"gpu[a-c]", "write ranges as in"},
        {"gpu[1-99999][1-99999]", "the limit is 100000 hosts"},
        {"::1:2", "write [::1]:2 for slots, or [::1:2] for one address"},
        {"1:2:3:4:5:6:7:8:2", "write [1:2:3:4:5:6:7:8]:2"},
        {"A:2", "a is already on line 1"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autofree char *text = g_strdup_printf("a:2\r\n\r\n%s\r\n", rows[i].line);
        g_autofree char *place = g_strdup_printf("hosts, line 3: '%s': ", rows[i].line);
        g_autofree char *got = parse(text, HOST_REPEATS_REFUSED);
        assert_contains(got, place);
        assert_contains(got, rows[i].remedy);
    }
}

static void test_a_long_line_leaves_room_for_the_remedy(void **state) {
    g_autofree char *line = g_strnfill(100000, 'x');
    g_autofree char *got = parse(line, HOST_REPEATS_REFUSED);
    assert_contains(got, "xxx...': ");
    assert_contains(got, "one host to a line");
}

static void test_only_equal_repeats_can_be_ignored(void **state) {
    g_autofree char *equal = parse("a:2\nA slots=2\n", HOST_REPEATS_IGNORED_IF_EQUAL);
    assert_string_equal(equal, "a=2");
    g_autofree char *unequal = parse("a:2\na:4\n", HOST_REPEATS_IGNORED_IF_EQUAL);
    assert_contains(unequal, "line 2: 'a:4': a is already on line 1");
}

static void test_a_file_may_have_a_line_for_each_slot(void **state) {
    g_autofree char *counted = parse("a\nb\nA\nc:8\na\n", HOST_REPEATS_COUNTED);
    assert_string_equal(counted, "a=3 b=1 c=8");
    g_autofree char *plain = parse("a\nb\n", HOST_REPEATS_COUNTED);
    assert_string_equal(plain, "a b");
    g_autofree char *mixed = parse("a:2\na\n", HOST_REPEATS_COUNTED);
    assert_contains(mixed, "a is already on line 1");
}

static void test_the_host_limit(void **state) {
    g_autoptr(GString) text = g_string_new(NULL);
    for (int i = 0; i < HOST_LIST_MAX_HOSTS; i++)
        g_string_append_printf(text, "gpu%06d slots=8\n", i);
    g_autofree char *full = parse(text->str, HOST_REPEATS_REFUSED);
    assert_int_equal(strlen(full) + 1, HOST_LIST_MAX_HOSTS * strlen("gpu000000=8 "));
    g_autofree char *over = parse(g_string_append(text, "extra")->str, HOST_REPEATS_REFUSED);
    assert_contains(over, "'extra': the limit is 100000 hosts");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_forms_that_people_write),
        cmocka_unit_test(test_bad_lines_are_refused_with_place_and_remedy),
        cmocka_unit_test(test_a_long_line_leaves_room_for_the_remedy),
        cmocka_unit_test(test_only_equal_repeats_can_be_ignored),
        cmocka_unit_test(test_a_file_may_have_a_line_for_each_slot),
        cmocka_unit_test(test_the_host_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
