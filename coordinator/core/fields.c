#include "coordinator/core/fields.h"

#include <stdbool.h>

#include "common/duration.h"
#include "common/json_text.h"
#include "common/text.h"

static void save_number(GString *out, const char *name, int64_t number) {
    if (number)
        put_number(out, name, number);
}

static void save_texts(GString *out, const char *name, char **texts) {
    if (texts && *texts)
        put_texts(out, name, texts, g_strv_length(texts));
}

static void save_ints(GString *out, const char *name, const GArray *numbers) {
    if (!numbers || numbers->len == 0)
        return;
    put_open(out, name, '[');
    for (guint i = 0; i < numbers->len; i++)
        put_number(out, NULL, g_array_index(numbers, int, i));
    put_close(out, ']');
}

static int64_t shift(int64_t moment_ms, int64_t by_ms) {
    return moment_ms == 0 ? 0 : moment_ms >= NEVER ? NEVER : moment_ms + by_ms;
}

static void save_field(GString *out, const struct field *field, const void *at, int64_t epoch_ms) {
    switch (field->type) {
    case FIELD_BOOL:
        if (*(const bool *)at)
            put_json(out, field->name, "true");
        break;
    case FIELD_INT:
        save_number(out, field->name, *(const int *)at);
        break;
    case FIELD_INT64:
        save_number(out, field->name, *(const int64_t *)at);
        break;
    case FIELD_INTS:
        save_ints(out, field->name, *(GArray *const *)at);
        break;
    case FIELD_MOMENT:
        save_number(out, field->name, shift(*(const int64_t *)at, epoch_ms));
        break;
    case FIELD_TEXT:
    case FIELD_ID:
        if (*(char *const *)at)
            put_text(out, field->name, *(char *const *)at);
        break;
    default:
        save_texts(out, field->name, *(char **const *)at);
    }
}

void fields_save(GString *out, const struct field *fields, const void *from, int64_t epoch_ms) {
    for (const struct field *field = fields; field->name; field++)
        save_field(out, field, (const char *)from + field->offset, epoch_ms);
}

static void restore_texts(char ***texts, const json_t *list, bool are_interned) {
    if (are_interned)
        g_free(*texts);
    else
        g_strfreev(*texts);
    *texts = g_new0(char *, json_array_size(list) + 1);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i)) ?: "";
        (*texts)[i] = are_interned ? (char *)g_intern_string(text) : g_strdup(text);
    }
}

static void restore_ints(GArray **numbers, const json_t *list) {
    *numbers = *numbers ?: g_array_new(FALSE, FALSE, sizeof(int));
    g_array_set_size(*numbers, json_array_size(list));
    for (guint i = 0; i < (*numbers)->len; i++)
        g_array_index(*numbers, int, i) = (int)json_integer_value(json_array_get(list, i));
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
    case FIELD_INTS:
        restore_ints(at, value);
        break;
    case FIELD_MOMENT:
        *(int64_t *)at = shift(json_integer_value(value), -epoch_ms);
        break;
    case FIELD_TEXT:
        text_replace(at, json_string_value(value));
        break;
    case FIELD_ID:
        *(const char **)at = g_intern_string(json_string_value(value));
        break;
    default:
        restore_texts(at, value, type == FIELD_IDS);
    }
}

void fields_restore(const struct field *fields, void *to, const json_t *saved, int64_t epoch_ms) {
    for (const struct field *field = fields; field->name; field++)
        restore_field(field->type, (char *)to + field->offset, json_object_get(saved, field->name),
                      epoch_ms);
}

void fields_shift(const struct field *fields, void *in, int64_t by_ms) {
    for (const struct field *field = fields; field->name; field++) {
        void *at = (char *)in + field->offset;
        if (field->type == FIELD_MOMENT)
            *(int64_t *)at = shift(*(int64_t *)at, by_ms);
    }
}
