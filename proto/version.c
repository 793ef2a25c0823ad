#include "proto/version.h"

#include <errno.h>
#include <stdbool.h>

#include "proto/frame.h"

int version_check_peer(const char *peer, uint32_t protocol, const char *version,
                       struct muster_error *err) {
    if (protocol == PROTOCOL_VERSION)
        return 0;
    return muster_error_set(err, -EPROTO,
                            "the coordinator is muster " MUSTER_VERSION " and cannot work with %s "
                            "of muster %.20s; upgrade the older one",
                            peer, version);
}

struct known_settings version_own_settings(void) {
    const ProtobufCMessageDescriptor *type = &wire__job_spec__descriptor;
    struct known_settings own = {g_new(uint32_t, type->n_fields), type->n_fields};
    for (size_t i = 0; i < own.count; i++)
        own.numbers[i] = type->fields[i].id;
    return own;
}

static bool is_known(struct known_settings known, uint32_t number) {
    for (size_t i = 0; i < known.count; i++)
        if (known.numbers[i] == number)
            return true;
    return false;
}

/* A field at its default takes no bytes, whatever its type. */
static bool is_set(const Wire__JobSpec *spec, const ProtobufCFieldDescriptor *field) {
    ProtobufCMessageDescriptor type = message_narrow_type(&wire__job_spec__descriptor, field);
    Wire__JobSpec part = *spec;
    part.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&type);
    return protobuf_c_message_get_packed_size(&part.base) > 0;
}

const char *version_missing_setting(const Wire__JobSpec *spec, struct known_settings known) {
    const ProtobufCMessageDescriptor *type = &wire__job_spec__descriptor;
    Wire__JobSpec needed = *spec;
    /* An agent that does not know these has nothing to turn off, or to limit. */
    needed.no_preload = needed.no_python_hooks = false;
    needed.checkpoint_memory = 0;
    for (size_t i = 0; i < type->n_fields; i++)
        if (!is_known(known, type->fields[i].id) && is_set(&needed, &type->fields[i]))
            return type->fields[i].name;
    return NULL;
}

void version_write_request(struct evbuffer *out, const ProtobufCMessage *request) {
    Wire__Message message = message_wrap(request);
    Wire__Greeting greeting = WIRE__GREETING__INIT;
    greeting.protocol = PROTOCOL_VERSION;
    greeting.version = MUSTER_VERSION;
    message.greeting = &greeting;
    size_t size = frame_size(&message.base);
    g_autofree uint8_t *frame = g_malloc(size);
    frame_pack(&message.base, frame);
    evbuffer_add(out, frame, size);
}
