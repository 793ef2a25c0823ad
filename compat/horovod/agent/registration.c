#include "compat/horovod/agent/registration.h"

#include <string.h>

enum opcode {
    MARK = '(',
    STOP = '.',
    SHORT_BINBYTES = 'C',
    BININT2 = 'M',
    EMPTY_LIST = ']',
    APPEND = 'a',
    APPENDS = 'e',
    SETITEM = 's',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE2 = 0x86,
    SHORT_BINUNICODE = 0x8c,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

struct reader {
    const uint8_t *next;
    size_t left;
    struct registration found;
};

/* NULL if there are not so many. */
static const uint8_t *take(struct reader *reader, size_t count) {
    if (count > reader->left)
        return NULL;
    reader->left -= count;
    reader->next += count;
    return reader->next - count;
}

static bool accept_byte(struct reader *reader, uint8_t byte) {
    return reader->left > 0 && *reader->next == byte && take(reader, 1);
}

static bool accept_memoized(struct reader *reader, enum opcode opcode) {
    return accept_byte(reader, opcode) && accept_byte(reader, MEMOIZE);
}

static bool read_number(struct reader *reader, size_t width, uint64_t *ret) {
    const uint8_t *bytes = take(reader, width);
    for (*ret = 0; bytes && width > 0; width--)
        *ret = *ret << 8 | bytes[width - 1];
    return bytes;
}

static bool skip_string(struct reader *reader) {
    uint64_t length;
    return accept_byte(reader, SHORT_BINUNICODE) && read_number(reader, 1, &length) &&
           take(reader, length) && accept_byte(reader, MEMOIZE);
}

/* One item is followed by `adds_one`. Several stand between a MARK and `adds_all`. */
static bool read_items(struct reader *reader, bool (*read_item)(struct reader *),
                       enum opcode adds_one, enum opcode adds_all) {
    if (!accept_byte(reader, MARK))
        return read_item(reader) && accept_byte(reader, adds_one);
    do {
        if (!read_item(reader))
            return false;
    } while (!accept_byte(reader, adds_all));
    return true;
}

static bool read_address(struct reader *reader) {
    uint64_t port;
    if (!skip_string(reader) || !accept_byte(reader, BININT2) || !read_number(reader, 2, &port) ||
        port == 0 || (reader->found.port && reader->found.port != port))
        return false;
    reader->found.port = (uint16_t)port;
    return accept_memoized(reader, TUPLE2);
}

static bool read_interface(struct reader *reader) {
    return skip_string(reader) && accept_memoized(reader, EMPTY_LIST) &&
           read_items(reader, read_address, APPEND, APPENDS);
}

static bool read_secret(struct reader *reader) {
    if (!accept_byte(reader, SHORT_BINBYTES) || !accept_byte(reader, REGISTRATION_SECRET_BYTES))
        return false;
    const uint8_t *secret = take(reader, REGISTRATION_SECRET_BYTES);
    if (secret)
        memcpy(reader->found.secret, secret, REGISTRATION_SECRET_BYTES);
    return secret && accept_byte(reader, MEMOIZE);
}

static bool read_header(struct reader *reader) {
    uint64_t frame_size;
    return accept_byte(reader, PROTO) && (accept_byte(reader, 4) || accept_byte(reader, 5)) &&
           accept_byte(reader, FRAME) && read_number(reader, 8, &frame_size) &&
           frame_size == reader->left;
}

bool registration_read(const uint8_t *pickle, size_t size, struct registration *ret) {
    struct reader reader = {pickle, size};
    if (!read_header(&reader) || !accept_memoized(&reader, EMPTY_DICT) ||
        !read_items(&reader, read_interface, SETITEM, SETITEMS) || !read_secret(&reader) ||
        !accept_memoized(&reader, TUPLE2) || !accept_byte(&reader, STOP) || reader.left > 0)
        return false;
    *ret = reader.found;
    return true;
}
