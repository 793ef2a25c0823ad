#include "proto/redial.h"
#include "tests/unit/unit.h"

static void test_pauses_double_up_to_the_longest(void **state) {
    static const int64_t pauses_ms[] = {20, 40, 80, 100, 100};
    struct backoff backoff = {20, 100};
    for (int round = 0; round < 100; round++) {
        for (size_t i = 0; i < G_N_ELEMENTS(pauses_ms); i++)
            assert_in_range(backoff_next_ms(&backoff), pauses_ms[i] / 2, pauses_ms[i]);
        backoff_reset(&backoff);
    }
}

static void test_pauses_differ(void **state) {
    struct backoff backoff = {1 << 30, 1 << 30};
    int64_t first_ms = backoff_next_ms(&backoff), second_ms = backoff_next_ms(&backoff);
    assert_true(first_ms != second_ms || first_ms != backoff_next_ms(&backoff));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pauses_double_up_to_the_longest),
        cmocka_unit_test(test_pauses_differ),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
