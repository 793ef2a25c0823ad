#include "proto/inbox.h"

#include <errno.h>

#include "proto/frame.h"

/* For an ordinary message, which saves an allocation for each of its parts. */
struct room {
    size_t used;
    GSList *overflow;
    _Alignas(uint64_t) uint8_t bytes[8192];
};

static void *take_room(void *self, size_t size) {
    struct room *room = self;
    if (size >= sizeof room->bytes - room->used) {
        room->overflow = g_slist_prepend(room->overflow, g_malloc(size + 1));
        return room->overflow->data;
    }
    void *start = room->bytes + room->used;
    room->used += (size / sizeof(uint64_t) + 1) * sizeof(uint64_t);
    return start;
}

static void keep_room(void *self, void *part) {
}

static bool has_field_zero(const ProtobufCMessage *message);

static bool holds_field_zero(const ProtobufCMessage *message,
                             const ProtobufCFieldDescriptor *field) {
    void *const *parts = G_STRUCT_MEMBER_P(message, field->offset);
    const void *quantifier = G_STRUCT_MEMBER_P(message, field->quantifier_offset);
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        bool is_another = (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
                          *(const uint32_t *)quantifier != field->id;
        return !is_another && *parts && has_field_zero(*parts);
    }
    for (size_t i = 0; i < *(const size_t *)quantifier; i++)
        if (has_field_zero(((ProtobufCMessage *const *)*parts)[i]))
            return true;
    return false;
}

/* protobuf-c takes this illegal number if it is padded, and then cannot read its own copy of it. */
static bool has_field_zero(const ProtobufCMessage *message) {
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (message->unknown_fields[i].tag == 0)
            return true;
    const ProtobufCMessageDescriptor *type = message->descriptor;
    for (unsigned i = 0; i < type->n_fields; i++)
        if (type->fields[i].type == PROTOBUF_C_TYPE_MESSAGE &&
            holds_field_zero(message, &type->fields[i]))
            return true;
    return false;
}

/* Returns whether to read on, or a negative errno. */
static int deliver(const ProtobufCMessageDescriptor *type, const uint8_t *body, size_t length,
                   inbox_reader *reader, void *context) {
    struct room room;
    room.used = 0;
    room.overflow = NULL;
    const ProtobufCMessage *message = protobuf_c_message_unpack(
        type, &(ProtobufCAllocator){take_room, keep_room, &room}, length, body);
    int r = message && !has_field_zero(message)
                ? reader(message, FRAME_HEADER_BYTES + length, context)
                : -EBADMSG;
    g_slist_free_full(room.overflow, g_free);
    return r;
}

int inbox_take(struct inbox *inbox, const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
               size_t size, size_t max_bytes, inbox_reader *reader, void *context) {
    g_autoptr(GByteArray) joined = g_steal_pointer(&inbox->incomplete);
    if (joined) {
        g_byte_array_append(joined, bytes, size);
        bytes = joined->data;
        size = joined->len;
    }
    while (size >= FRAME_HEADER_BYTES) {
        size_t length = frame_body_length(bytes);
        if (length > max_bytes)
            return -EMSGSIZE;
        if (length > size - FRAME_HEADER_BYTES)
            break;
        int r = deliver(type, bytes + FRAME_HEADER_BYTES, length, reader, context);
        if (r <= 0)
            return r;
        bytes += FRAME_HEADER_BYTES + length;
        size -= FRAME_HEADER_BYTES + length;
    }
    if (joined && size == joined->len)
        inbox->incomplete = g_steal_pointer(&joined);
    else if (size > 0)
        inbox->incomplete = g_byte_array_append(g_byte_array_new(), bytes, size);
    return 0;
}

void inbox_clear(struct inbox *inbox) {
    g_clear_pointer(&inbox->incomplete, g_byte_array_unref);
}
