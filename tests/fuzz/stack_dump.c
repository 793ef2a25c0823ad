/* What a rank writes when it is asked for its stacks. */
#include "tests/fuzz/fuzz.h"
#include "worker/stacks/dump.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *dump = g_strndup((const char *)data, size);
    g_auto(GStrv) threads = stack_dump_threads(dump, "/own");
    for (char **stack = threads; *stack; stack++) {
        g_assert_true(g_utf8_validate(*stack, -1, NULL));
        g_assert_nonnull(strstr(*stack, "File \""));
        g_assert_null(strchr(*stack, '\033'));
    }
    return 0;
}
