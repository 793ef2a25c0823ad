#include <glib.h>

#include "common/lost_peer.h"
#include "tests/unit/unit.h"

static void test_what_counts_depends_on_the_source(void **state) {
    static const struct {
        const char *text;
        bool in_output, in_exception;
    } rows[] = {
        {"[gloo/transport/tcp/pair.cc:534] Connection closed by peer", true, true},
        {"[Errno 104] Connection reset by peer", false, true},
        {"Watchdog caught collective operation timeout", true, false},
        {"Terminating process because the JAX distributed service detected fatal errors.", true,
         false},
        {"CUDA out of memory", false, false},
        {NULL, false, false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        if (error_says_lost_peer(rows[i].text, ERROR_IN_OUTPUT) != rows[i].in_output ||
            error_says_lost_peer(rows[i].text, ERROR_IN_EXCEPTION) != rows[i].in_exception)
            fail_msg("misjudged: %s", rows[i].text ?: "(null)");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_what_counts_depends_on_the_source)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
