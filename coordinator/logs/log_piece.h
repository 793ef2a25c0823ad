/* Some bytes of a log. job_log.h says where they are, and another thread then reads them. */
#pragma once

#include <glib.h>
#include <stdint.h>

struct log_piece {
    uint64_t offset; /* Past anything that is gone, so perhaps past the one that was asked for. */
    uint8_t *bytes;
    size_t length;
    GArray *parts;
    uint64_t last_file_end, log_end; /* Offsets too. */
};

struct log_piece *log_piece_new(uint64_t offset);
/* The next `length` bytes are in that file, from `position`. It takes over `path`. */
void log_piece_add_part(struct log_piece *piece, char *path, int64_t position, size_t length);
/* These two suit a struct disk_task. */
void log_piece_read(void *self);
void log_piece_free(void *self);
/* Cuts off what lies past `end`. */
void log_piece_limit(struct log_piece *piece, uint64_t end);
