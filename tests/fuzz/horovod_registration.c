/* A Horovod worker's registration: what is accepted is whole, and holds what is reported of it. */
#include <string.h>

#include "compat/horovod/agent/registration.h"
#include "tests/fuzz/fuzz.h"

#define HEADER_BYTES 11
/* MEMOIZE, TUPLE2, MEMOIZE and STOP follow the secret. */
#define TRAILER_BYTES 4

/* With a frame of the right length, so that mutations get past the header. */
static bool read_reframed(const uint8_t *data, size_t size, struct registration *ret) {
    g_autofree uint8_t *copy = g_memdup2(data, size);
    uint64_t frame_size = GUINT64_TO_LE(size - HEADER_BYTES);
    if (size >= HEADER_BYTES)
        memcpy(copy + HEADER_BYTES - sizeof frame_size, &frame_size, sizeof frame_size);
    return registration_read(copy, size, ret);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct registration untouched;
    struct registration found = untouched;
    bool was_accepted = registration_read(data, size, &found);
    if (!read_reframed(data, size, &found)) {
        g_assert(!was_accepted && memcmp(&found, &untouched, sizeof found) == 0);
        return 0;
    }
    const uint8_t port[] = {'M', found.port & 0xff, found.port >> 8};
    g_assert(found.port > 0 && memmem(data, size, port, sizeof port));
    g_assert(memcmp(found.secret, data + size - TRAILER_BYTES - sizeof found.secret,
                    sizeof found.secret) == 0);
    g_assert(!read_reframed(data, size - fuzz_piece_size(data, size), &found));
    return 0;
}
