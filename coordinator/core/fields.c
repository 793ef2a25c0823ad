#include "coordinator/core/fields.h"

#include <glib.h>
#include <stdbool.h>

#include "common/duration.h"
#include "common/text.h"

static json_t *save_text(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string_nocheck(valid);
}

static json_t *save_texts(char *const *texts) {
    json_t *list = texts && *texts ? json_array() : NULL;
    for (; list && *texts; texts++)
        json_array_append_new(list, save_text(*texts));
    return list;
}

static json_t *save_number(int64_t number) {
    return number ? json_integer(number) : NULL;
}

static int64_t shift(int64_t moment_ms, int64_t by_ms) {
    return moment_ms == 0 ? 0 : moment_ms >= NEVER ? NEVER : moment_ms + by_ms;
}

static json_t *save_field(enum field_type type, const void *at, int64_t epoch_ms) {
    switch (type) {
    case FIELD_BOOL:
        return *(const bool *)at ? json_true() : NULL;
    case FIELD_INT:
        return save_number(*(const int *)at);
    case FIELD_INT64:
        return save_number(*(const int64_t *)at);
    case FIELD_MOMENT:
        return save_number(shift(*(const int64_t *)at, epoch_ms));
    case FIELD_TEXT:
        return *(char *const *)at ? save_text(*(char *const *)at) : NULL;
    default:
        return save_texts(*(char **const *)at);
    }
}

json_t *fields_save(const struct field *fields, const void *from, int64_t epoch_ms) {
    json_t *saved = json_object();
    for (const struct field *field = fields; field->name; field++) {
        json_t *value = save_field(field->type, (const char *)from + field->offset, epoch_ms);
        if (value)
            json_object_set_new_nocheck(saved, field->name, value);
    }
    return saved;
}

static void restore_texts(char ***texts, const json_t *list) {
    g_strfreev(*texts);
    *texts = g_new0(char *, json_array_size(list) + 1);
    for (size_t i = 0; i < json_array_size(list); i++)
        (*texts)[i] = g_strdup(json_string_value(json_array_get(list, i)) ?: "");
}

static void restore_field(enum field_type type, void *at, const json_t *value, int64_t epoch_ms) {
    switch (type) {
    case FIELD_BOOL:
        *(bool *)at = json_is_true(value);
        break;
    case FIELD_INT:
        *(int *)at = (int)json_integer_value(value);
        break;
    case FIELD_INT64:
        *(int64_t *)at = json_integer_value(value);
        break;
    case FIELD_MOMENT:
        *(int64_t *)at = shift(json_integer_value(value), -epoch_ms);
        break;
    case FIELD_TEXT:
        text_replace(at, json_string_value(value));
        break;
    default:
        restore_texts(at, value);
    }
}

void fields_restore(const struct field *fields, void *to, const json_t *saved, int64_t epoch_ms) {
    for (const struct field *field = fields; field->name; field++)
        restore_field(field->type, (char *)to + field->offset, json_object_get(saved, field->name),
                      epoch_ms);
}
