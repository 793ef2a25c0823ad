#include "coordinator/standby/keys.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>

#define FORMAT 1

GBytes *position_write(const struct position *position) {
    json_auto_t *object =
        json_pack("{s:i, s:I, s:I, s:I, s:I, s:I}", "format", FORMAT, "sequence",
                  (json_int_t)position->sequence, "id", (json_int_t)position->id, "election",
                  (json_int_t)position->election, "image_bytes", (json_int_t)position->image_bytes,
                  "log_bytes", (json_int_t)position->log_bytes);
    char *text = json_dumps(object, JSON_COMPACT);
    return g_bytes_new_take(text, strlen(text));
}

int position_read(const struct etcd_value *value, struct position *ret, struct muster_error *err) {
    *ret = (struct position){0};
    if (!value)
        return 0;
    json_auto_t *object =
        json_loadb(g_bytes_get_data(value->value, NULL), g_bytes_get_size(value->value), 0, NULL);
    json_int_t format = 0, sequence = 0, id = 0, election = 0, image_bytes = 0, log_bytes = 0;
    if (json_unpack(object, "{s:I, s:I, s:I, s:I, s:I, s:I}", "format", &format, "sequence",
                    &sequence, "id", &id, "election", &election, "image_bytes", &image_bytes,
                    "log_bytes", &log_bytes) < 0 ||
        format != FORMAT || sequence < 1)
        return muster_error_set(err, -EILSEQ,
                                "the key '%s' in etcd is from a newer muster, or from another "
                                "program; upgrade this one, or give another --pool",
                                value->key);
    *ret = (struct position){sequence, id, election, image_bytes, log_bytes};
    return 0;
}

MUSTER_PRINTF(1) static struct key key_format(const char *format, ...) {
    struct key key;
    va_list args;
    va_start(args, format);
    g_vsnprintf(key.text, sizeof key.text, format, args);
    va_end(args);
    return key;
}

struct key folder_of_entry(int64_t sequence) {
    return key_format(KEYS_OF_LOG "%016" PRIx64 "/", sequence);
}

struct key folder_of_image(const struct position *image) {
    return key_format(KEYS_OF_IMAGES "%016" PRIx64 "-%016" PRIx64 "/", image->sequence,
                      image->election);
}

struct key key_of_part(const struct key *folder, size_t part) {
    return key_format("%s%06zu", folder->text, part);
}

struct key key_after(const char *folder) {
    return key_format("%s~", folder);
}

struct key label_of_entry(const struct position *previous) {
    return key_format("entry after %" PRId64 " %" PRId64, previous->sequence, previous->id);
}

struct key label_of_image(const struct position *image) {
    return key_format("image at %" PRId64 " %" PRId64, image->sequence, image->id);
}
