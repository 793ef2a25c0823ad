#include "proto/message.h"

#include <arpa/inet.h>

#include "proto/frame.h"

static const ProtobufCFieldDescriptor *field_for(const ProtobufCMessage *body) {
    const ProtobufCFieldDescriptor *field = wire__message__descriptor.fields;
    while (field->descriptor != body->descriptor) {
        field++;
        g_assert(field < wire__message__descriptor.fields + wire__message__descriptor.n_fields);
    }
    return field;
}

static Wire__Message wrap_in(const ProtobufCFieldDescriptor *field, const ProtobufCMessage *body) {
    Wire__Message message = WIRE__MESSAGE__INIT;
    message.body_case = (Wire__Message__BodyCase)field->id;
    G_STRUCT_MEMBER(const void *, &message, field->offset) = body;
    return message;
}

Wire__Message message_wrap(const ProtobufCMessage *body) {
    return wrap_in(field_for(body), body);
}

ProtobufCMessageDescriptor message_narrow_type(const ProtobufCMessageDescriptor *type,
                                               const ProtobufCFieldDescriptor *field) {
    ProtobufCMessageDescriptor narrow = *type;
    narrow.fields = field;
    narrow.n_fields = 1;
    return narrow;
}

/* protobuf-c would visit each of the dozens of bodies that are absent. `type` lists only this. */
static Wire__Message wrap_narrowly(const ProtobufCMessage *body, ProtobufCMessageDescriptor *type) {
    *type = message_narrow_type(&wire__message__descriptor, field_for(body));
    Wire__Message message = wrap_in(type->fields, body);
    message.base.descriptor = type;
    return message;
}

size_t message_size(const ProtobufCMessage *body) {
    ProtobufCMessageDescriptor type;
    Wire__Message message = wrap_narrowly(body, &type);
    return frame_size(&message.base);
}

void message_pack(const ProtobufCMessage *body, uint8_t *out) {
    ProtobufCMessageDescriptor type;
    Wire__Message message = wrap_narrowly(body, &type);
    frame_pack(&message.base, out);
}

void message_write(struct evbuffer *out, const ProtobufCMessage *body) {
    size_t size = message_size(body);
    struct evbuffer_iovec space;
    if (evbuffer_reserve_space(out, (ev_ssize_t)size, &space, 1) != 1)
        g_error("out of memory");
    message_pack(body, space.iov_base);
    space.iov_len = size;
    evbuffer_commit_space(out, &space, 1);
}

void *message_copy(const ProtobufCMessage *message) {
    g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    size_t size = protobuf_c_message_pack(message, packed);
    return protobuf_c_message_unpack(message->descriptor, NULL, size, packed);
}

void message_free(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}

char **message_strings(char *const *items, size_t count) {
    char **copy = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        copy[i] = g_strdup(items[i]);
    return copy;
}
