/* Rows of /proc/net/tcp: what is read survives being printed as the kernel does, and read again. */
#include "os/net/connections.h"

#include <netinet/in.h>

#include "tests/fuzz/fuzz.h"

static char *format_end(const uint32_t *address, uint16_t port) {
    return g_strdup_printf("%08X%08X%08X%08X:%04X", address[0], address[1], address[2], address[3],
                           ntohs(port));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *row = g_strndup((const char *)data, size);
    struct inet_diag_msg first, again;
    if (!connections_parse_row(row, AF_INET6, &first))
        return 0;
    /* The state is used as a shift. */
    g_assert(first.idiag_state < 32);
    g_autofree char *near = format_end(first.id.idiag_src, first.id.idiag_sport);
    g_autofree char *far = format_end(first.id.idiag_dst, first.id.idiag_dport);
    g_autofree char *printed =
        g_strdup_printf("   0: %s %s %02X 00000000:00000000 00:00000000 00000000 %5u 0 %u\n", near,
                        far, first.idiag_state, first.idiag_uid, first.idiag_inode);
    g_assert_true(connections_parse_row(printed, AF_INET6, &again));
    g_assert(!memcmp(&first, &again, sizeof first));
    return 0;
}
