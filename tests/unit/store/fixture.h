/* Requests as bytes, and loopback sockets to send them on. */
#pragma once

#include <glib.h>

#include "store/c10d.h"
#include "tests/unit/unit.h"

/* The bytes of a string literal, which may contain NULs. */
#define LITERAL(text) ((struct c10d_bytes){(const uint8_t *)(text), sizeof(text) - 1})

struct c10d_bytes bytes_of(const char *text);
struct c10d_bytes bytes_in(const GString *string);
/* `size` times the same letter. */
GString *filler_new(size_t size, char letter);

/* A list with a key for each letter. It is valid until the next call. */
struct c10d_list keys_named(const char *letters);

/* These append to `wire`. */
void put_i64(GString *wire, int64_t number);
void put_string(GString *wire, struct c10d_bytes string);
void put_request(GString *wire, struct c10d_request request);
#define PUT(wire, ...) put_request(wire, (struct c10d_request){.op = __VA_ARGS__})
/* Starts with the VALIDATE that selects the current numbering. */
GString *wire_new(void);

int loopback_listen(uint16_t *ret_port);
/* A blocking socket whose reads time out, or a negative errno. */
int loopback_connect(uint16_t port);
