/* What is kept of a dump by Python's fault handler. */
#include <glib.h>

#include "tests/unit/unit.h"
#include "worker/stacks/dump.h"

static void test_own_frames_and_threads_are_left_out(void **state) {
    g_auto(GStrv) threads = stack_dump_threads("Thread 0x2 (most recent call first):\n"
                                               "  File \"os.py\", line 3 in close\n"
                                               "  File \"/own/stack.py\", line 2 in serve\n"
                                               "\n"
                                               "Thread 0x1 (most recent call first):\n"
                                               "  File \"/own/waits.py\", line 5 in wait\n"
                                               "  File \"c10d.py\", line 7 in barrier\n"
                                               "  File \"/own/files.py\", line 8 in timed\n"
                                               "  File \"train.py\", line 9 in <module>\n",
                                               "/own");
    assert_int_equal(g_strv_length(threads), 1);
    assert_string_equal(threads[0], "File \"c10d.py\", line 7 in barrier\n"
                                    "File \"train.py\", line 9 in <module>");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_own_frames_and_threads_are_left_out)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
