#include "worker/masked_note.h"

#include <jansson.h>

/* Returns whether it changed anything. */
static bool mask_within(const struct secrets *secrets, const char *name, json_t *value) {
    bool has_changed = false;
    const char *key;
    size_t index;
    json_t *part;
    json_object_foreach (value, key, part)
        has_changed |= mask_within(secrets, key, part);
    json_array_foreach (value, index, part)
        has_changed |= mask_within(secrets, name, part);
    const char *text = json_string_value(value);
    if (!text)
        return has_changed;
    g_autoptr(GString) masked = secret_is_assigned(name, text)
                                    ? g_string_new(SECRET_MASK)
                                    : secrets_mask(secrets, text, json_string_length(value));
    if (masked)
        json_string_setn_nocheck(value, masked->str, masked->len);
    return masked;
}

GString *note_mask(const struct secrets *secrets, const char *json, size_t length) {
    if (length == 0)
        return NULL;
    g_autoptr(GString) as_text = secrets_mask(secrets, json, length);
    /* Only an escape could hide a secret from the search of the text. */
    if (!as_text && !memchr(json, '\\', length))
        return NULL;
    json_auto_t *note = json_loadb(json, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!note)
        return g_steal_pointer(&as_text);
    if (!mask_within(secrets, "", note))
        return NULL;
    g_autofree char *masked = json_dumps(note, JSON_COMPACT | JSON_ENCODE_ANY);
    return g_string_new(masked);
}
