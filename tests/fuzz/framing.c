/* Frames between the coordinator, agents and commands: a stream yields the same messages however it
 * is cut up, each survives being sent on, and no part that its readers rely on is NULL. */
#include "proto/frame.h"
#include "proto/inbox.h"
#include "proto/message.h"
#include "tests/fuzz/fuzz.h"

/* Small enough for an input to exceed. */
#define FRAME_LIMIT 12000

/* protobuf-c is not instrumented, so this tells libFuzzer which fields an input has reached. */
__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t fields_seen[1 << 14];

static void walk(const ProtobufCMessage *message);

static void walk_items(const ProtobufCFieldDescriptor *field, void *const *items, size_t count) {
    for (size_t i = 0; i < count; i++) {
        g_assert(items[i]);
        if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            walk(items[i]);
    }
}

/* Returns how many values the field has. */
static size_t walk_field(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    void *const *value = G_STRUCT_MEMBER_P(message, field->offset);
    bool is_message = field->type == PROTOBUF_C_TYPE_MESSAGE;
    bool is_pointer = is_message || field->type == PROTOBUF_C_TYPE_STRING;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        size_t count = G_STRUCT_MEMBER(size_t, message, field->quantifier_offset);
        walk_items(field, *value, is_pointer ? count : 0);
        return count;
    }
    bool is_absent = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF
                         ? G_STRUCT_MEMBER(uint32_t, message, field->quantifier_offset) != field->id
                         : is_message && !*value;
    if (is_absent)
        return 0;
    if (!is_pointer)
        return G_STRUCT_MEMBER(uint8_t, message, field->offset) != 0;
    walk_items(field, value, 1);
    return *value != field->default_value;
}

static void walk(const ProtobufCMessage *message) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    for (unsigned i = 0; i < type->n_fields; i++)
        fields_seen[(g_str_hash(type->name) * 31 + i) % sizeof fields_seen] |=
            MIN(walk_field(message, &type->fields[i]), 3);
}

static void append_frame(GString *out, const Wire__Message *message) {
    size_t start = out->len;
    g_string_set_size(out, start + frame_size(&message->base));
    frame_pack(&message->base, (uint8_t *)out->str + start);
    g_assert(frame_body_length((uint8_t *)out->str + start) ==
             out->len - start - FRAME_HEADER_BYTES);
}

static bool keep_message(const void *message, size_t frame_bytes, void *out) {
    walk(message);
    append_frame(out, message);
    return true;
}

/* These two append each message to `out` as a frame, and return how the stream ended. */

static int read_whole(const void *data, size_t size, size_t limit, GString *out) {
    struct inbox inbox = {0};
    int r = inbox_take(&inbox, &wire__message__descriptor, data, size, limit, keep_message, out);
    inbox_clear(&inbox);
    return r;
}

static int read_in_pieces(const uint8_t *data, size_t size, GString *out) {
    struct inbox inbox = {0};
    int r = 0;
    for (size_t at = 0, piece; at < size && r == 0; at += piece) {
        piece = fuzz_piece_size(data + at, size - at);
        r = inbox_take(&inbox, &wire__message__descriptor, data + at, piece, FRAME_LIMIT,
                       keep_message, out);
    }
    inbox_clear(&inbox);
    return r;
}

static void check_stream(const uint8_t *data, size_t size) {
    g_autoptr(GString) whole = g_string_new(NULL);
    g_autoptr(GString) pieces = g_string_new(NULL);
    g_autoptr(GString) sent_on = g_string_new(NULL);
    g_assert_cmpint(read_whole(data, size, FRAME_LIMIT, whole), ==,
                    read_in_pieces(data, size, pieces));
    g_assert(g_string_equal(whole, pieces));
    g_assert(read_whole(whole->str, whole->len, MESSAGE_MAX_BYTES, sent_on) == 0);
    g_assert(g_string_equal(whole, sent_on));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_stream(data, size);
    if (size < FRAME_HEADER_BYTES)
        return 0;
    /* Most mutations spoil the length, so the input is also tried as a single frame. */
    g_autofree uint8_t *frame = g_memdup2(data, size);
    memcpy(frame, &(uint32_t){g_htonl(size - FRAME_HEADER_BYTES)}, FRAME_HEADER_BYTES);
    check_stream(frame, size);
    return 0;
}
