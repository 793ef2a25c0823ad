/* Sizes: what is accepted is in range, and survives being printed and read again. */
#include "os/disk/size.h"

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *text = g_strndup((const char *)data, size);
    int64_t bytes = -1, again = -1;
    struct muster_error err = {""};
    if (size_parse_bytes(text, &bytes, &err) < 0) {
        g_assert(bytes == -1 && *err.message);
        return 0;
    }
    g_assert(bytes >= 0 && bytes <= MIB * GIB);
    g_assert_true(size_parse_bytes(size_format(bytes).text, &again, &err) == 0);
    g_assert(again <= bytes && again >= bytes - bytes / 10);
    return 0;
}
