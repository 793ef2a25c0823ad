/* The wire format of PyTorch's TCPStore. It needs only libc and never allocates.
 *
 * A request is an opcode byte and its fields, with no frame. Integers are in host order. A string
 * is a u64 length and that many bytes; a list is a u64 count and that many strings. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define C10D_MAGIC UINT32_C(0x3C85F7CE)
#define C10D_KEY_MAX ((size_t)8192)
#define C10D_VALUE_MAX ((size_t)64 << 20)
#define C10D_LIST_KEYS_MAX ((size_t)131072)
#define C10D_LIST_BYTES_MAX ((size_t)128 << 20)

/* As numbered since PyTorch 2.2. */
enum c10d_op {
    C10D_VALIDATE,    /* number (u32)          -> nothing */
    C10D_SET,         /* key, value            -> nothing */
    C10D_COMPARE_SET, /* key, expected, value  -> string */
    C10D_GET,         /* key                   -> string */
    C10D_ADD,         /* key, number           -> i64 */
    C10D_CHECK,       /* list                  -> C10D_READY or C10D_NOT_READY */
    C10D_WAIT,        /* list                  -> C10D_READY, once it is */
    C10D_COUNT_KEYS,  /*                       -> i64 */
    C10D_DELETE,      /* key                   -> i64 */
    C10D_APPEND,      /* key, value            -> nothing */
    C10D_MULTI_GET,   /* list                  -> a string for each key */
    C10D_MULTI_SET,   /* list of pairs         -> nothing */
    C10D_CANCEL_WAIT, /*                       -> C10D_CANCELLED */
    C10D_PING,        /* number (u32)          -> that u32 */
    C10D_QUEUE_PUSH,  /* key, value            -> nothing */
    C10D_QUEUE_POP, /* key                   -> i64 length before, and a string unless that is 0 */
    C10D_QUEUE_LEN, /* key                   -> i64 */
    C10D_LIST_KEYS, /*                       -> list */
    C10D_BARRIER,   /* key, number           -> C10D_READY, once that many have come */
};

/* The replies of one byte. */
enum { C10D_READY = 0, C10D_NOT_READY = 1, C10D_CANCELLED = 1 };

struct c10d_bytes {
    const uint8_t *data;
    size_t size;
};

/* Strings as they are on the wire. In a list of pairs, each key is followed by its value. */
struct c10d_list {
    struct c10d_bytes strings;
    size_t count; /* Of keys. */
};

struct c10d_request {
    enum c10d_op op;
    struct c10d_bytes key, expected, value;
    int64_t number;
    struct c10d_list list;
};

/* PyTorch 2.1 has no VALIDATE, so its opcodes are one lower. It ends at CANCEL_WAIT. */
enum c10d_numbering { C10D_NUMBERING_UNKNOWN, C10D_NUMBERING_2_1, C10D_NUMBERING_CURRENT };

/* Zero-initialised, one for each connection. */
struct c10d_decoder {
    enum c10d_numbering numbering;
    /* Progress through an unfinished list, so that one which trickles in is checked only once. */
    size_t strings_checked, bytes_checked;
    const char *problem; /* After -EPROTO, what the peer sent. */
};

/* Returns the size of the request at the start of `input`, and fills `ret` with pointers into it.
 * Returns 0 if it is unfinished: call again with the same bytes and more. Or returns -EPROTO. */
ssize_t c10d_decode(struct c10d_decoder *decoder, struct c10d_bytes input,
                    struct c10d_request *ret);
/* Whether a request that starts with `opcode` is a CANCEL_WAIT. */
bool c10d_is_cancel(const struct c10d_decoder *decoder, uint8_t opcode);
/* Takes the next string off a decoded list; false at its end. */
bool c10d_list_next(struct c10d_list *list, struct c10d_bytes *ret);

/* These return the size of the encoding, which is complete only if it is within `capacity`. */
size_t c10d_encode(const struct c10d_request *request, uint8_t *out, size_t capacity);
size_t c10d_encode_string(struct c10d_bytes string, uint8_t *out, size_t capacity);
