#include "proto/frame.h"

#include <arpa/inet.h>
#include <string.h>

size_t frame_size(const ProtobufCMessage *message) {
    return FRAME_HEADER_BYTES + protobuf_c_message_get_packed_size(message);
}

void frame_pack(const ProtobufCMessage *message, uint8_t *out) {
    uint32_t length = htonl((uint32_t)protobuf_c_message_pack(message, out + FRAME_HEADER_BYTES));
    memcpy(out, &length, sizeof length);
}

size_t frame_body_length(const uint8_t header[FRAME_HEADER_BYTES]) {
    uint32_t length;
    memcpy(&length, header, sizeof length);
    return ntohl(length);
}
