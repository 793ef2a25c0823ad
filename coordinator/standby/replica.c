#include "coordinator/standby/replica.h"

#include <errno.h>
#include <inttypes.h>

#include "common/each.h"
#include "coordinator/journal/database.h"
#include "coordinator/journal/schema.h"
#include "os/files.h"
#include "os/log.h"

#define PARTS_PER_REQUEST 16
/* Bytes of a database's header. They are 2 with a write-ahead log, which memory cannot have. */
#define WRITE_VERSION_AT 18
#define READ_VERSION_AT 19

void replica_clear(struct replica *replica) {
    sql_free(replica->sql);
    *replica = (struct replica){0};
}

static int64_t ask_number(const struct replica *replica, const char *question) {
    sqlite3_stmt *answer = sql_query(replica->sql, question, "");
    int64_t number = sqlite3_step(answer) == SQLITE_ROW ? sqlite3_column_int64(answer, 0) : -1;
    sqlite3_reset(answer);
    return number;
}

static int latest_format(void) {
    return (int)g_strv_length((char **)schema_steps);
}

static int load(struct replica *replica, GBytes *image, struct muster_error *err) {
    replica_clear(replica);
    sqlite3_int64 size = (sqlite3_int64)g_bytes_get_size(image), limit = INT32_MAX;
    uint8_t *pages = size > READ_VERSION_AT ? sqlite3_malloc64(size) : NULL;
    sqlite3 *db = NULL;
    if (!pages || sqlite3_open_v2(":memory:", &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                                  NULL) != SQLITE_OK)
        g_error("out of memory");
    memcpy(pages, g_bytes_get_data(image, NULL), size);
    pages[WRITE_VERSION_AT] = pages[READ_VERSION_AT] = 1;
    sqlite3_deserialize(db, "main", pages, size, size,
                        SQLITE_DESERIALIZE_FREEONCLOSE | SQLITE_DESERIALIZE_RESIZEABLE);
    sqlite3_file_control(db, "main", SQLITE_FCNTL_SIZE_LIMIT, &limit);
    replica->sql = sql_new(db);
    int64_t format = ask_number(replica, "PRAGMA user_version");
    if (format <= latest_format())
        return 0;
    replica_clear(replica);
    return muster_error_set(err, -EILSEQ,
                            "the journal in etcd has format %" PRId64 ", from a newer muster, and "
                            "this one knows up to %d; upgrade it",
                            format, latest_format());
}

GBytes *replica_image(const struct replica *replica) {
    sqlite3_int64 size = 0;
    uint8_t *pages = sqlite3_serialize(replica->sql->db, "main", &size, 0);
    if (!pages)
        g_error("out of memory");
    return g_bytes_new_with_free_func(pages, size, sqlite3_free, pages);
}

bool replica_save(const struct replica *replica, const char *dir, const char *name) {
    g_autofree char *path = g_build_filename(dir, name, NULL);
    g_autoptr(GBytes) image = replica_image(replica);
    int r = file_save(path, g_bytes_get_data(image, NULL), g_bytes_get_size(image));
    if (r < 0)
        log_line("cannot save a copy of the journal as %s: %s", path, g_strerror(-r));
    return r == 0;
}

int64_t replica_bytes_used(const struct replica *replica) {
    return (ask_number(replica, "PRAGMA page_count") -
            ask_number(replica, "PRAGMA freelist_count")) *
           ask_number(replica, "PRAGMA page_size");
}

int replica_import(struct replica *replica, const char *path, struct muster_error *err) {
    struct replica file = {sql_new(database_open(path, schema_steps, err))};
    if (!file.sql)
        return -EILSEQ;
    g_autoptr(GBytes) image = schema_convert_rows(file.sql) ? replica_image(&file) : NULL;
    int r = image ? load(replica, image, err)
                  : muster_error_set(err, -EILSEQ, "cannot upgrade %s: %s", path ?: "the journal",
                                     sqlite3_errmsg(file.sql->db));
    replica_clear(&file);
    return r;
}

int replica_upgrade(struct replica *replica, struct muster_error *err) {
    int64_t format = ask_number(replica, "PRAGMA user_version");
    if (format == latest_format())
        return 0;
    g_autofree char *steps = g_strjoinv("", (char **)schema_steps + MAX(format, 0));
    g_autofree char *text = g_strdup_printf("%s; PRAGMA user_version = %d", steps, latest_format());
    if (sqlite3_exec(replica->sql->db, text, NULL, NULL, NULL) == SQLITE_OK &&
        schema_convert_rows(replica->sql))
        return 1;
    muster_error_format(err, "cannot upgrade the journal: %s", sqlite3_errmsg(replica->sql->db));
    replica_clear(replica);
    return -EILSEQ;
}

/* Reads keys in order, some at a time. */
struct reader {
    struct etcd *etcd;
    int64_t timeout_ms;
    struct key from, end;
    GPtrArray *values;
    guint taken;
    bool is_at_end;
};

/* Appends the parts in that folder, which must come next. */
static int read_folder(struct reader *reader, const struct key *folder, GByteArray *out,
                       struct muster_error *err) {
    for (;;) {
        for (; reader->taken < reader->values->len; reader->taken++) {
            const struct etcd_value *part = reader->values->pdata[reader->taken];
            if (!g_str_has_prefix(part->key, folder->text))
                return 0;
            g_byte_array_append(out, g_bytes_get_data(part->value, NULL),
                                g_bytes_get_size(part->value));
            reader->from = key_after(part->key);
        }
        if (reader->is_at_end)
            return 0;
        g_ptr_array_set_size(reader->values, 0);
        reader->taken = 0;
        struct etcd_transaction get = {
            .operations = {{ETCD_GET, reader->from.text, reader->end.text, PARTS_PER_REQUEST}}};
        int64_t r = etcd_transact(reader->etcd, &get, reader->timeout_ms, reader->values, err);
        if (r < 0)
            return (int)r;
        reader->is_at_end = reader->values->len < PARTS_PER_REQUEST;
    }
}

static bool apply(struct replica *replica, GBytes *entry) {
    return sql_execute(replica->sql, "BEGIN", "") &&
           sqlite3_exec(replica->sql->db, g_bytes_get_data(entry, NULL), NULL, NULL, NULL) ==
               SQLITE_OK &&
           sql_execute(replica->sql, "COMMIT", "");
}

/* -ENOENT if the entries do not lead from the replica to `head`. */
static int follow_log(struct replica *replica, struct etcd *etcd, const struct cipher_key *key,
                      const struct position *head, int64_t timeout_ms, struct muster_error *err) {
    g_autoptr(GPtrArray) values = etcd_values_new();
    struct reader reader = {etcd, timeout_ms, folder_of_entry(replica->head.sequence + 1),
                            folder_of_entry(head->sequence + 1), values};
    while (replica->head.sequence < head->sequence) {
        struct key folder = folder_of_entry(replica->head.sequence + 1);
        g_autoptr(GByteArray) sealed = g_byte_array_new();
        int r = read_folder(&reader, &folder, sealed, err);
        if (r < 0)
            return r;
        g_autoptr(GBytes) entry = cipher_open(key, label_of_entry(&replica->head).text, sealed);
        if (!entry)
            break;
        if (!apply(replica, entry)) {
            muster_error_format(err, "cannot apply %s of the journal in etcd: %s", folder.text,
                                sqlite3_errmsg(replica->sql->db));
            replica_clear(replica);
            return -EILSEQ;
        }
        replica->is_own = false;
        replica->head.sequence++;
        replica->head.id = (int64_t)cipher_id(sealed->data);
    }
    if (replica->head.sequence != head->sequence || replica->head.id != head->id)
        return muster_error_set(err, -ENOENT, "the journal in etcd lacks its entry %" PRId64,
                                replica->head.sequence + 1);
    replica->head = *head;
    return 0;
}

static int fetch_image(struct replica *replica, struct etcd *etcd, const struct cipher_key *key,
                       int64_t timeout_ms, struct muster_error *err) {
    g_autoptr(GPtrArray) found = etcd_values_new(), parts = etcd_values_new();
    struct etcd_transaction get = {.operations = {{ETCD_GET, KEY_IMAGE}}};
    struct position at;
    int64_t r = etcd_transact(etcd, &get, timeout_ms, found, err);
    if (r < 0 || (r = position_read(etcd_values_find(found, KEY_IMAGE), &at, err)) < 0)
        return (int)r;
    struct key folder = folder_of_image(&at);
    struct reader reader = {etcd, timeout_ms, folder, key_after(folder.text), parts};
    g_autoptr(GByteArray) sealed = g_byte_array_new();
    if ((r = read_folder(&reader, &folder, sealed, err)) < 0)
        return (int)r;
    /* As when the next has just replaced it. */
    if (sealed->len == 0 || sealed->len != at.image_bytes)
        return muster_error_set(err, -ENOENT, "the journal in etcd lacks part of its image");
    g_autoptr(GBytes) image = cipher_open(key, label_of_image(&at).text, sealed);
    if (!image)
        return muster_error_set(err, -EILSEQ,
                                "the journal in etcd was written with another token; give all "
                                "coordinators of a --pool the same --token-file");
    if ((r = load(replica, image, err)) == 0)
        replica->head = at;
    return (int)r;
}

int replica_catch_up(struct replica *replica, struct etcd *etcd, const struct cipher_key *key,
                     const struct position *head, int64_t timeout_ms, struct muster_error *err) {
    int r =
        replica->head.sequence ? follow_log(replica, etcd, key, head, timeout_ms, err) : -ENOENT;
    if (r != -ENOENT || (r = fetch_image(replica, etcd, key, timeout_ms, err)) < 0)
        return r;
    return replica->head.sequence > head->sequence
               ? 0
               : follow_log(replica, etcd, key, head, timeout_ms, err);
}
