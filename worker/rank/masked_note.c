#include "worker/rank/masked_note.h"

#include <jansson.h>

#include "proto/pulse.h"

struct masking {
    const struct secrets *secrets;
    bool goes_by_names;
    bool has_changed;
};

static GString *mask_bytes(const struct masking *masking, const char *bytes, size_t length) {
    return (masking->goes_by_names ? secrets_mask : secrets_mask_known)(masking->secrets, bytes,
                                                                        length);
}

static void mask_string(struct masking *masking, const char *name, json_t *string) {
    const char *text = json_string_value(string);
    g_autoptr(GString) masked = masking->goes_by_names && secret_is_assigned(name, text)
                                    ? g_string_new(SECRET_MASK)
                                    : mask_bytes(masking, text, json_string_length(string));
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
        g_autoptr(GString) masked = mask_bytes(masking, key, strlen(key));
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

static GString *mask_json(struct masking masking, const char *json, size_t length) {
    if (length == 0)
        return NULL;
    g_autoptr(GString) as_text = mask_bytes(&masking, json, length);
    /* Only an escape could hide a secret from the search of the text. */
    if (!as_text && !memchr(json, '\\', length))
        return NULL;
    /* Of a key that is repeated only the last value would be seen. */
    json_auto_t *note =
        json_loadb(json, length, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    if (!note)
        return g_steal_pointer(&as_text);
    mask_within(&masking, "", note);
    if (!masking.has_changed)
        return NULL;
    g_autofree char *masked = json_dumps(note, JSON_COMPACT | JSON_ENCODE_ANY);
    /* Numbers are written back with more digits, and no link would take the outcome. */
    if (!masked || strlen(masked) > RESULT_MAX_BYTES)
        return g_steal_pointer(&as_text);
    return g_string_new(masked);
}

GString *note_mask(const struct secrets *secrets, const char *json, size_t length) {
    return mask_json((struct masking){secrets, .goes_by_names = true}, json, length);
}

GString *result_mask(const struct secrets *secrets, const char *json, size_t length) {
    return mask_json((struct masking){secrets}, json, length);
}
