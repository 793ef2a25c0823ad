#include "common/duration.h"
#include "tests/unit/unit.h"

static void test_forms_that_people_type(void **state) {
    static const struct {
        const char *text;
        int64_t seconds;
    } rows[] = {
        {"90", 90},
        {"1.5h", 5400},
        {"1h30m", 5400},
        {"1h 30m", 5400},
        {"1H", 3600},
        {"10min", 600},
        {" 10 min ", 600},
        {"2 Hours 5 secs", 7205},
        {"3000 ms", 3},
        {"1 day", 86400},
        {"01:30:00", 5400},
        {"48:00:05", 172805},
        {"1-00:00:00", 86400},
        {"2-12", 216000},
        {"1-00:30", 88200},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        int64_t ms = -1;
        struct muster_error err;
        if (duration_parse(rows[i].text, &ms, &err) < 0 || ms != rows[i].seconds * SECOND_MS)
            fail_msg("%s: got %lld", rows[i].text, (long long)ms);
    }
}

static void test_a_tiny_duration_is_not_zero(void **state) {
    int64_t ms = -1;
    struct muster_error err;
    assert_int_equal(duration_parse("0.0001s", &ms, &err), 0);
    assert_int_equal(ms, 1);
}

static void test_what_has_no_one_meaning_is_refused(void **state) {
    static const char *const rows[][2] = {
        {"01:30", "write 01:30:00 for hours and minutes, or 00:01:30"},
        {"", "not a duration"},
        {"1h 30", "not a duration"},
        {"1 2", "not a duration"},
        {"1 month", "not a duration"},
        {"-5", "not a duration"},
        {"1:75:00", "not a duration"},
        {"1:2:3:4", "not a duration"},
        {"1e3s", "not a duration"},
        {"9999-00", "ten years"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        int64_t ms;
        struct muster_error err = {""};
        if (duration_parse(rows[i][0], &ms, &err) == 0 || !strstr(err.message, rows[i][1]))
            fail_msg("%s: got \"%s\"", rows[i][0], err.message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_forms_that_people_type),
        cmocka_unit_test(test_a_tiny_duration_is_not_zero),
        cmocka_unit_test(test_what_has_no_one_meaning_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
