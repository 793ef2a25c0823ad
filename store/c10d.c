#include "store/c10d.h"

#include <errno.h>
#include <string.h>

/* The first byte of a TLS handshake. */
#define TLS_HELLO 0x16

/* The fields that a request can have, in their order on the wire. */
enum { KEY = 1, EXPECTED = 2, VALUE = 4, U32 = 8, I64 = 16, KEYS = 32, PAIRS = 64 };

static const uint8_t fields_of[] = {
    [C10D_VALIDATE] = U32,
    [C10D_SET] = KEY | VALUE,
    [C10D_COMPARE_SET] = KEY | EXPECTED | VALUE,
    [C10D_GET] = KEY,
    [C10D_ADD] = KEY | I64,
    [C10D_CHECK] = KEYS,
    [C10D_WAIT] = KEYS,
    [C10D_COUNT_KEYS] = 0,
    [C10D_DELETE] = KEY,
    [C10D_APPEND] = KEY | VALUE,
    [C10D_MULTI_GET] = KEYS,
    [C10D_MULTI_SET] = PAIRS,
    [C10D_CANCEL_WAIT] = 0,
    [C10D_PING] = U32,
    [C10D_QUEUE_PUSH] = KEY | VALUE,
    [C10D_QUEUE_POP] = KEY,
    [C10D_QUEUE_LEN] = KEY,
    [C10D_LIST_KEYS] = 0,
    [C10D_BARRIER] = KEY | I64,
};

/* A read_ function returns false if the input ran out, or after it has set `problem`. */
struct reader {
    struct c10d_bytes input;
    size_t at;
    const char *problem;
};

static bool reject(struct reader *reader, const char *problem) {
    reader->problem = problem;
    return false;
}

static bool read_raw(struct reader *reader, void *ret, size_t size) {
    if (reader->input.size - reader->at < size)
        return false;
    memcpy(ret, reader->input.data + reader->at, size);
    reader->at += size;
    return true;
}

static bool read_string(struct reader *reader, bool is_key, struct c10d_bytes *ret) {
    uint64_t size;
    if (!read_raw(reader, &size, sizeof size))
        return false;
    if (size > (is_key ? C10D_KEY_MAX : C10D_VALUE_MAX))
        return reject(reader, is_key ? "a key of more than 8 KiB" : "a value of more than 64 MiB");
    if (reader->input.size - reader->at < size)
        return false;
    *ret = (struct c10d_bytes){reader->input.data + reader->at, size};
    reader->at += size;
    return true;
}

static bool read_list(struct reader *reader, struct c10d_decoder *decoder, bool has_pairs,
                      struct c10d_list *ret) {
    uint64_t count;
    if (!read_raw(reader, &count, sizeof count))
        return false;
    if (count > C10D_LIST_KEYS_MAX)
        return reject(reader, "more than 131072 keys in one request");
    size_t start = reader->at;
    reader->at += decoder->bytes_checked;
    while (decoder->strings_checked < (has_pairs ? 2 * count : count)) {
        struct c10d_bytes string;
        if (!read_string(reader, !has_pairs || decoder->strings_checked % 2 == 0, &string))
            return false;
        decoder->strings_checked++;
        decoder->bytes_checked = reader->at - start;
        if (decoder->bytes_checked > C10D_LIST_BYTES_MAX)
            return reject(reader, "a request of more than 128 MiB");
    }
    *ret = (struct c10d_list){{reader->input.data + start, decoder->bytes_checked}, count};
    decoder->strings_checked = decoder->bytes_checked = 0;
    return true;
}

/* A 2.1 SET also starts with 0, but with the magic number next its key would be a gigabyte long. */
static bool read_numbering(struct reader reader, enum c10d_numbering *ret) {
    uint8_t opcode;
    uint32_t magic = 0;
    if (!read_raw(&reader, &opcode, sizeof opcode) ||
        (opcode == C10D_VALIDATE && !read_raw(&reader, &magic, sizeof magic)))
        return false;
    *ret = magic == C10D_MAGIC ? C10D_NUMBERING_CURRENT : C10D_NUMBERING_2_1;
    return true;
}

static unsigned op_of(const struct c10d_decoder *decoder, uint8_t opcode) {
    return decoder->numbering == C10D_NUMBERING_2_1 ? opcode + 1u : opcode;
}

static bool read_op(struct reader *reader, const struct c10d_decoder *decoder, enum c10d_op *ret) {
    uint8_t opcode;
    if (!read_raw(reader, &opcode, sizeof opcode))
        return false;
    bool is_old = decoder->numbering == C10D_NUMBERING_2_1;
    if (is_old && opcode == TLS_HELLO)
        return reject(reader, "a TLS handshake; unset TORCH_TCPSTORE_TLS_* for this store");
    if (op_of(decoder, opcode) > (is_old ? C10D_CANCEL_WAIT : C10D_BARRIER))
        return reject(reader, "bytes that are not a TCPStore request");
    *ret = op_of(decoder, opcode);
    return true;
}

static bool read_fields(struct reader *reader, struct c10d_decoder *decoder,
                        struct c10d_request *request) {
    unsigned fields = fields_of[request->op];
    if (fields & (KEYS | PAIRS))
        return read_list(reader, decoder, fields & PAIRS, &request->list);
    if (fields & U32) {
        uint32_t number;
        if (!read_raw(reader, &number, sizeof number))
            return false;
        request->number = number;
        return request->op != C10D_VALIDATE || number == C10D_MAGIC ||
               reject(reader, "a wrong magic number");
    }
    return (!(fields & KEY) || read_string(reader, true, &request->key)) &&
           (!(fields & EXPECTED) || read_string(reader, false, &request->expected)) &&
           (!(fields & VALUE) || read_string(reader, false, &request->value)) &&
           (!(fields & I64) || read_raw(reader, &request->number, sizeof request->number));
}

ssize_t c10d_decode(struct c10d_decoder *decoder, struct c10d_bytes input,
                    struct c10d_request *ret) {
    struct reader reader = {.input = input};
    if (decoder->numbering == C10D_NUMBERING_UNKNOWN &&
        !read_numbering(reader, &decoder->numbering))
        return 0;
    struct c10d_request request = {0};
    if (!read_op(&reader, decoder, &request.op) || !read_fields(&reader, decoder, &request)) {
        decoder->problem = reader.problem;
        return reader.problem ? -EPROTO : 0;
    }
    *ret = request;
    return (ssize_t)reader.at;
}

bool c10d_is_cancel(const struct c10d_decoder *decoder, uint8_t opcode) {
    return op_of(decoder, opcode) == C10D_CANCEL_WAIT;
}

bool c10d_list_next(struct c10d_list *list, struct c10d_bytes *ret) {
    struct reader reader = {.input = list->strings};
    if (!read_string(&reader, false, ret))
        return false;
    list->strings.data += reader.at;
    list->strings.size -= reader.at;
    return true;
}

struct writer {
    uint8_t *out;
    size_t capacity, size;
};

static void write_raw(struct writer *writer, const void *data, size_t size) {
    if (size > 0 && writer->size + size <= writer->capacity)
        memcpy(writer->out + writer->size, data, size);
    writer->size += size;
}

static void write_string(struct writer *writer, struct c10d_bytes string) {
    write_raw(writer, &(uint64_t){string.size}, sizeof(uint64_t));
    write_raw(writer, string.data, string.size);
}

size_t c10d_encode(const struct c10d_request *request, uint8_t *out, size_t capacity) {
    struct writer writer = {.out = out, .capacity = capacity};
    unsigned fields = fields_of[request->op];
    write_raw(&writer, &(uint8_t){request->op}, sizeof(uint8_t));
    if (fields & KEY)
        write_string(&writer, request->key);
    if (fields & EXPECTED)
        write_string(&writer, request->expected);
    if (fields & VALUE)
        write_string(&writer, request->value);
    if (fields & U32)
        write_raw(&writer, &(uint32_t){request->number}, sizeof(uint32_t));
    if (fields & I64)
        write_raw(&writer, &request->number, sizeof request->number);
    if (fields & (KEYS | PAIRS)) {
        write_raw(&writer, &(uint64_t){request->list.count}, sizeof(uint64_t));
        write_raw(&writer, request->list.strings.data, request->list.strings.size);
    }
    return writer.size;
}

size_t c10d_encode_string(struct c10d_bytes string, uint8_t *out, size_t capacity) {
    struct writer writer = {.out = out, .capacity = capacity};
    write_string(&writer, string);
    return writer.size;
}
