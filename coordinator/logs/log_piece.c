#include "coordinator/logs/log_piece.h"

#include "os/files.h"

struct part {
    char *path;
    int64_t position;
    size_t length;
};

static void part_clear(void *self) {
    g_free(((struct part *)self)->path);
}

struct log_piece *log_piece_new(uint64_t offset) {
    struct log_piece *piece = g_new(struct log_piece, 1);
    *piece = (struct log_piece){offset, .parts = g_array_new(FALSE, FALSE, sizeof(struct part))};
    g_array_set_clear_func(piece->parts, part_clear);
    return piece;
}

void log_piece_add_part(struct log_piece *piece, char *path, int64_t position, size_t length) {
    struct part part = {.position = position, .length = length};
    part.path = path;
    g_array_append_val(piece->parts, part);
}

void log_piece_read(void *self) {
    struct log_piece *piece = self;
    for (guint i = 0; i < piece->parts->len; i++) {
        const struct part *part = &g_array_index(piece->parts, struct part, i);
        piece->bytes = g_realloc(piece->bytes, piece->length + part->length);
        int64_t count =
            file_read_at(part->path, part->position, piece->bytes + piece->length, part->length);
        piece->length += MAX(count, 0);
        if (piece->length > 0 && count < (int64_t)part->length)
            return;
        /* A gap must end where a frame begins, as a file does. */
        if (piece->length == 0 && i + 1 < piece->parts->len)
            piece->offset += part->length;
        else if (piece->length == 0)
            piece->offset = piece->last_file_end;
    }
}

void log_piece_free(void *self) {
    struct log_piece *piece = self;
    g_array_unref(piece->parts);
    g_free(piece->bytes);
    g_free(piece);
}

void log_piece_limit(struct log_piece *piece, uint64_t end) {
    piece->offset = MIN(piece->offset, end);
    piece->length = MIN(piece->length, end - piece->offset);
}
