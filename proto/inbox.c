#include "proto/inbox.h"

#include <errno.h>

#include "proto/frame.h"
#include "proto/message.h"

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

/* Returns whether to read on, or a negative errno. */
static int deliver(const ProtobufCMessageDescriptor *type, const uint8_t *body, size_t length,
                   inbox_reader *reader, void *context) {
    struct room room;
    room.used = 0;
    room.overflow = NULL;
    const void *message =
        message_unpack(type, &(ProtobufCAllocator){take_room, keep_room, &room}, body, length);
    int r = message ? reader(message, FRAME_HEADER_BYTES + length, context) : -EBADMSG;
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
