#include "worker/rank/masked_note.h"

#include <jansson.h>

#include "proto/pulse.h"

struct masking {
    const struct secrets *secrets;
    bool has_changed;
};

static void mask_string(struct masking *masking, const char *name, json_t *string) {
    const char *text = json_string_value(string);
    g_autoptr(GString) masked =
        secrets_cover_pair(masking->secrets, name, text)
            ? g_string_new(SECRET_MASK)
            : secrets_mask(masking->secrets, text, json_string_length(string));
    if (!masked)
        return;
    json_string_setn_nocheck(string, masked->str, masked->len);
    masking->has_changed = true;
}

static void mask_within(struct masking *masking, const char *name, json_t *value);

/* Members are put back one by one, which keeps their order. */
static void mask_object(struct masking *masking, json_t *object) {
    json_auto_t *members = json_copy(object);
    json_object_clear(object);
    const char *key;
    json_t *part;
    json_object_foreach (members, key, part) {
        mask_within(masking, key, part);
        g_autoptr(GString) masked = secrets_mask(masking->secrets, key, strlen(key));
        masking->has_changed |= masked != NULL;
        json_object_set_nocheck(object, masked ? masked->str : key, part);
    }
}

static void mask_within(struct masking *masking, const char *name, json_t *value) {
    size_t index;
    json_t *part;
    json_array_foreach (value, index, part)
        mask_within(masking, name, part);
    if (json_is_object(value))
        mask_object(masking, value);
    if (json_is_string(value))
        mask_string(masking, name, value);
}

GString *note_mask(const struct secrets *secrets, const char *json, size_t length) {
    if (length == 0)
        return NULL;
    g_autoptr(GString) as_text = secrets_mask(secrets, json, length);
    /* Only an escape could hide a secret from the search of the text. */
    if (!as_text && !memchr(json, '\\', length))
        return NULL;
    /* Of a key that is repeated only the last value would be seen. */
    json_auto_t *note =
        json_loadb(json, length, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    if (!note)
        return g_steal_pointer(&as_text);
    struct masking masking = {secrets};
    mask_within(&masking, "", note);
    if (!masking.has_changed)
        return NULL;
    g_autofree char *masked = json_dumps(note, JSON_COMPACT | JSON_ENCODE_ANY);
    /* Numbers are written back with more digits, and no link would take the outcome. */
    if (!masked || strlen(masked) > RESULT_MAX_BYTES)
        return g_steal_pointer(&as_text);
    return g_string_new(masked);
}
