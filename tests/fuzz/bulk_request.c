/* A bulk transfer's request: what is accepted is within the limits, survives being sent on, and
 * passes for a file only if it lies within that file. */
#include <sys/mman.h>

#include "os/cleanup.h"
#include "proto/bulk/request.h"
#include "tests/fuzz/fuzz.h"

#define FILE_BYTES 4096

static void check_file(const struct bulk_request *request) {
    MUSTER_AUTOCLOSE int fd = memfd_create("object", MFD_CLOEXEC);
    g_assert_true(ftruncate(fd, FILE_BYTES) == 0);
    bool fits = true;
    for (size_t i = 0; i < request->range_count; i++) {
        const struct bulk_range *range = &request->ranges[i];
        g_assert((unsigned __int128)range->offset + range->length <= INT64_MAX);
        fits &= range->offset + range->length <= FILE_BYTES;
    }
    g_assert(fits == (bulk_request_check_file(request, fd, false, &(struct muster_error){0}) == 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autoptr(GBytes) input = g_bytes_new_static(data, size);
    struct muster_error err = {""};
    uint64_t incarnation = 0, incarnation_again = 0;
    g_autofree struct bulk_request *request = bulk_request_parse(input, &incarnation, &err);
    if (!request) {
        g_assert(*err.message);
        return 0;
    }
    g_assert(strlen(request->name) <= BULK_NAME_MAX && request->range_count <= BULK_RANGES_MAX);
    check_file(request);
    g_autoptr(GBytes) packed = bulk_request_pack(request, incarnation);
    g_autofree struct bulk_request *again = bulk_request_parse(packed, &incarnation_again, &err);
    g_assert(again && incarnation_again == incarnation && again->is_send == request->is_send);
    g_assert(g_str_equal(again->name, request->name));
    g_assert_cmpmem(again->note, again->note_size, request->note, request->note_size);
    g_assert_cmpmem(again->ranges, again->range_count * sizeof *again->ranges, request->ranges,
                    request->range_count * sizeof *request->ranges);
    return 0;
}
