/* A frame is a 32-bit big-endian length, and then that many bytes of one protobuf message. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#define FRAME_HEADER_BYTES 4

size_t frame_size(const ProtobufCMessage *message);
/* `out` has room for frame_size bytes. */
void frame_pack(const ProtobufCMessage *message, uint8_t *out);
/* The length that a header announces, the header itself not counted. */
size_t frame_body_length(const uint8_t header[FRAME_HEADER_BYTES]);
