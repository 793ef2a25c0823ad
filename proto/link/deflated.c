#include "proto/link/deflated.h"

#define ZLIB_CONST
#include <zlib.h>

#define PIECE_BYTES 65536

struct deflater {
    z_stream stream;
    GByteArray *bytes;
};

struct deflater *deflater_new(void) {
    struct deflater *deflater = g_new0(struct deflater, 1);
    if (deflateInit(&deflater->stream, Z_BEST_SPEED) != Z_OK)
        g_error("out of memory");
    deflater->bytes = g_byte_array_new();
    return deflater;
}

static void feed(struct deflater *deflater, const char *text, size_t size, int flush) {
    z_stream *stream = &deflater->stream;
    stream->next_in = (const Bytef *)text;
    stream->avail_in = size;
    do {
        uint8_t piece[PIECE_BYTES];
        stream->next_out = piece;
        stream->avail_out = sizeof piece;
        deflate(stream, flush);
        g_byte_array_append(deflater->bytes, piece, sizeof piece - stream->avail_out);
    } while (stream->avail_out == 0);
}

void deflater_take(struct deflater *deflater, GString *text) {
    if (!deflater || text->len < PIECE_BYTES)
        return;
    feed(deflater, text->str, text->len - 1, Z_NO_FLUSH);
    g_string_erase(text, 0, (gssize)text->len - 1);
}

void deflater_finish(struct deflater *deflater, const char *rest, Wire__Reply *reply) {
    feed(deflater, rest, strlen(rest), Z_FINISH);
    reply->json_size = deflater->stream.total_in;
    reply->deflated_json.len = deflater->bytes->len;
    reply->deflated_json.data = g_byte_array_free(deflater->bytes, FALSE);
    deflateEnd(&deflater->stream);
    g_free(deflater);
}

bool deflated_expand(Wire__Reply *reply) {
    if (!reply->json_size)
        return true;
    uLongf size = MIN(reply->json_size, G_MAXSSIZE);
    char *json = *reply->json ? NULL : g_try_malloc(size + 1);
    if (!json || uncompress((Bytef *)json, &size, reply->deflated_json.data,
                            reply->deflated_json.len) != Z_OK) {
        g_free(json);
        return false;
    }
    json[size] = '\0';
    reply->json = json;
    return true;
}
