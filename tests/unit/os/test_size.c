#include "os/disk/size.h"

#include <glib.h>

#include "tests/unit/unit.h"

static void test_sizes_are_read_as_people_write_them(void **state) {
    static const struct {
        const char *text;
        int64_t bytes; /* -1 if it is refused. */
    } rows[] = {
        {"4096", 4096},     {"1B", 1},         {"64k", 64 * KIB}, {"500M", 500 * MIB},
        {"1.5Gi", 3 << 29}, {"2GiB", 2 * GIB}, {"2MB", 2000000},  {"1T", KIB * GIB},
        {"", -1},           {"G", -1},         {"-1G", -1},       {"1e3", -1},
        {"1.2.3M", -1},     {"10 G", -1},      {"50%", -1},       {"99999T", -1},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        int64_t bytes = -1;
        struct muster_error err;
        if ((size_parse_bytes(rows[i].text, &bytes, &err) < 0) != (bytes < 0) ||
            bytes != rows[i].bytes)
            fail_msg("'%s' is read as %lld", rows[i].text, (long long)bytes);
    }
}

static void test_sizes_are_shown_in_the_largest_unit_that_fits(void **state) {
    assert_string_equal(size_format(1023).text, "1023B");
    assert_string_equal(size_format(64 * MIB).text, "64MiB");
    assert_string_equal(size_format(2 * GIB - 1).text, "1.9GiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sizes_are_read_as_people_write_them),
        cmocka_unit_test(test_sizes_are_shown_in_the_largest_unit_that_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
