/* What the agent reads for a warm start: a wrapper's text, and the head of a plan. */
#include "tests/fuzz/fuzz.h"
#include "worker/exec/pythonpath.h"
#include "worker/warm/plan_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autofree char *commented = g_strconcat("# PYTHONPATH=x\n", text, NULL);
    enum pythonpath_use use = pythonpath_use_in_text(text);
    g_assert(use == PYTHONPATH_KEPT || strstr(text, "PYTHONPATH"));
    g_assert_true(use == pythonpath_use_in_text(commented));

    g_autoptr(GBytes) plan = g_bytes_new_static(data, size);
    struct plan_head head;
    if (plan_read_head(plan, &head))
        g_assert(*head.interpreter == '/' &&
                 head.library_path + strlen(head.library_path) < (const char *)data + size);
    return 0;
}
