/* What a Horovod worker sends to say where it takes notices. It is a pickle, read here as data. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REGISTRATION_SECRET_BYTES 32

struct registration {
    uint16_t port;
    uint8_t secret[REGISTRATION_SECRET_BYTES];
};

/* Accepts only `({interface: [(address, port), ...], ...}, secret)` in protocol 4 or 5, with the
 * same port throughout. */
bool registration_read(const uint8_t *pickle, size_t size, struct registration *ret);
