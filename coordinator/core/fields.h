/* Copies the fields of a struct to a JSON object and back, by a table. Zeroes are left out. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

enum field_type {
    FIELD_BOOL,
    FIELD_INT,    /* Also for an enum, whose values are then part of the format. */
    FIELD_INT64,  /* Also for a uint64_t. */
    FIELD_INTS,   /* GArray * of int, or NULL */
    FIELD_MOMENT, /* 0 and NEVER stand for themselves. */
    FIELD_TEXT,   /* char *, or NULL */
    FIELD_TEXTS,  /* char **, NULL-terminated */
    FIELD_ID,     /* As FIELD_TEXT, but interned. */
    FIELD_IDS,    /* As FIELD_TEXTS, but each is interned. */
};

/* A table ends with {0}. */
struct field {
    const char *name;
    enum field_type type;
    size_t offset;
};

/* Into the object that is open in `out` (see json_text.h). */
void fields_save(GString *out, const struct field *fields, const void *from, int64_t epoch_ms);
void fields_restore(const struct field *fields, void *to, const json_t *saved, int64_t epoch_ms);
void fields_shift(const struct field *fields, void *in, int64_t by_ms);
