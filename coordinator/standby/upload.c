#include "coordinator/standby/upload.h"

#include <errno.h>

#include "os/random.h"

/* What etcd keeps besides an entry's text: two keys, a head, and their records. */
#define ENTRY_OVERHEAD_BYTES 400

int64_t upload_weight(const struct upload *upload) {
    return (int64_t)g_bytes_get_size(upload->sealed) + ENTRY_OVERHEAD_BYTES;
}

static void seal_text(struct upload *upload) {
    struct position *position = &upload->position;
    struct key label = label_of_entry(position);
    position->election = upload->election;
    position->sequence += upload->kind != UPLOAD_IMAGE;
    if (upload->kind == UPLOAD_FIRST_IMAGE)
        position->id = (int64_t)random_id();
    if (upload->kind != UPLOAD_ENTRY)
        label = label_of_image(position);
    upload->sealed = cipher_seal(&upload->key, label.text, upload->plain);
    g_clear_pointer(&upload->plain, g_bytes_unref);
    if (upload->kind == UPLOAD_ENTRY) {
        position->id = (int64_t)cipher_id(g_bytes_get_data(upload->sealed, NULL));
        position->log_bytes += upload_weight(upload);
    } else {
        position->image_bytes = (int64_t)g_bytes_get_size(upload->sealed);
        position->log_bytes = 0;
    }
}

static const char *last_key(const struct upload *upload) {
    return upload->kind == UPLOAD_IMAGE ? KEY_IMAGE : KEY_HEAD;
}

static int64_t send_guarded(const struct upload *upload, struct etcd_transaction *transaction,
                            struct muster_error *err) {
    transaction->guards[0] = (struct etcd_guard){KEY_LEADER, upload->election};
    transaction->guards[1] = (struct etcd_guard){last_key(upload), upload->revision};
    return etcd_transact(upload->etcd, transaction, upload->timeout_ms, NULL, err);
}

/* Deletes the parts of images that earlier leaders did not finish. It spares this one's, in case
 * it arrives late. */
static int make_room(struct upload *upload, const struct key *folder, struct muster_error *err) {
    g_autoptr(GPtrArray) found = etcd_values_new();
    struct etcd_transaction get = {.operations = {{ETCD_GET, KEY_IMAGE}}};
    int64_t r = etcd_transact(upload->etcd, &get, upload->timeout_ms, found, err);
    const struct etcd_value *value = etcd_values_find(found, KEY_IMAGE);
    struct position image;
    if (r < 0 || (r = position_read(value, &image, err)) < 0)
        return (int)r;
    if (upload->kind == UPLOAD_IMAGE)
        upload->revision = value ? value->revision : 0;
    struct key after = key_after(folder_of_image(&image).text);
    struct etcd_transaction delete = {.operations = {{ETCD_DELETE, after.text, folder->text}}};
    r = send_guarded(upload, &delete, err);
    upload->has_made_room = r >= 0;
    return (int)MIN(r, 0);
}

static size_t count_parts(const struct upload *upload) {
    return (g_bytes_get_size(upload->sealed) - 1) / etcd_part_bytes(upload->etcd) + 1;
}

static GBytes *cut_part(const struct upload *upload) {
    size_t part_bytes = etcd_part_bytes(upload->etcd), offset = upload->next_part * part_bytes;
    return g_bytes_new_from_bytes(upload->sealed, offset,
                                  MIN(part_bytes, g_bytes_get_size(upload->sealed) - offset));
}

/* An earlier leader may have left more parts under this sequence. */
static int64_t end_entry(const struct upload *upload, const struct key *folder, GBytes *position,
                         struct muster_error *err) {
    g_autoptr(GBytes) part = cut_part(upload);
    struct key key = key_of_part(folder, upload->next_part), after = key_after(key.text);
    struct key end = key_after(folder->text);
    struct etcd_transaction transaction = {.operations = {
                                               {ETCD_PUT, key.text, .value = part},
                                               {ETCD_DELETE, after.text, end.text},
                                               {ETCD_PUT, KEY_HEAD, .value = position},
                                           }};
    return send_guarded(upload, &transaction, err);
}

static int64_t end_image(const struct upload *upload, const struct key *folder, GBytes *position,
                         struct muster_error *err) {
    struct key next_entry = folder_of_entry(upload->position.sequence + 1);
    const char *head = upload->kind == UPLOAD_FIRST_IMAGE ? KEY_HEAD : NULL;
    struct etcd_transaction transaction = {.operations = {
                                               {ETCD_PUT, KEY_IMAGE, .value = position},
                                               {ETCD_DELETE, KEYS_OF_IMAGES, folder->text},
                                               {ETCD_DELETE, KEYS_OF_LOG, next_entry.text},
                                               {ETCD_PUT, head, .value = position},
                                           }};
    return send_guarded(upload, &transaction, err);
}

/* An attempt that seemed to fail may be what has changed the guarded key. */
static int64_t find_own_write(const struct upload *upload, GBytes *position,
                              struct muster_error *err) {
    g_autoptr(GPtrArray) found = etcd_values_new();
    struct etcd_transaction get = {{{KEY_LEADER, upload->election}},
                                   {{ETCD_GET, last_key(upload)}}};
    int64_t r = etcd_transact(upload->etcd, &get, upload->timeout_ms, found, err);
    const struct etcd_value *value = etcd_values_find(found, last_key(upload));
    if (r >= 0 && !(value && g_bytes_equal(value->value, position)))
        return muster_error_set(err, -ESTALE, "something else has changed its keys in etcd");
    return r < 0 ? r : value->revision;
}

int upload_run(struct upload *upload, struct muster_error *err) {
    if (!upload->sealed)
        seal_text(upload);
    bool is_entry = upload->kind == UPLOAD_ENTRY;
    struct key folder =
        is_entry ? folder_of_entry(upload->position.sequence) : folder_of_image(&upload->position);
    int64_t r = is_entry || upload->has_made_room ? 0 : make_room(upload, &folder, err);
    while (r >= 0 && upload->next_part + is_entry < count_parts(upload)) {
        g_autoptr(GBytes) part = cut_part(upload);
        struct key key = key_of_part(&folder, upload->next_part);
        struct etcd_transaction put = {.operations = {{ETCD_PUT, key.text, .value = part}}};
        r = send_guarded(upload, &put, err);
        upload->next_part += r >= 0;
    }
    if (r < 0)
        return (int)r;
    g_autoptr(GBytes) position = position_write(&upload->position);
    r = (is_entry ? end_entry : end_image)(upload, &folder, position, err);
    if (r == -ESTALE)
        r = find_own_write(upload, position, err);
    if (r < 0)
        return (int)r;
    upload->revision = r;
    return 0;
}

void upload_clear(struct upload *upload) {
    etcd_unref(upload->etcd);
    g_bytes_unref(upload->plain);
    g_bytes_unref(upload->sealed);
}
