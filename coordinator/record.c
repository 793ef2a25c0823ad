/* The shell's side of each job: its id, its spec, its log and who follows that. */
#include <errno.h>
#include <sys/stat.h>

#include "coordinator/internal.h"
#include "coordinator/job_spec.h"

static void record_free(void *self) {
    struct record *record = self;
    while (record->followers->len > 0)
        follower_finish(record->followers->pdata[0]);
    g_ptr_array_unref(record->followers);
    event_free(record->flush);
    job_log_free(record->log);
    message_free(record->spec);
    g_free(record);
}

/* Ids go on from those of earlier coordinators, so that no job is taken for an older one. */
int records_open(struct coordinator *coordinator, bool *ret_was_used, struct muster_error *err) {
    coordinator->records = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, record_free);
    coordinator->jobs_dir = g_build_filename(coordinator->options->state_dir, "jobs", NULL);
    *ret_was_used = mkdir(coordinator->jobs_dir, 0700) < 0;
    g_autoptr(GError) error = NULL;
    g_autoptr(GDir) dir = g_dir_open(coordinator->jobs_dir, 0, &error);
    if (!dir)
        return muster_error_set(err, -EIO, "cannot use the --state-dir: %s", error->message);
    guint64 id = 0;
    for (const char *name; (name = g_dir_read_name(dir));)
        if (g_ascii_string_to_unsigned(name, 10, 1, G_MAXINT, &id, NULL))
            coordinator->last_job_id = MAX(coordinator->last_job_id, id);
    return 0;
}

static void on_flush(evutil_socket_t fd, short what, void *self) {
    struct record *record = self;
    job_log_flush(record->log);
    for (guint i = record->followers->len; i-- > 0;)
        follower_feed(record->followers->pdata[i]);
}

struct record *record_new(struct coordinator *coordinator, uint64_t key, const Wire__JobSpec *spec,
                          struct muster_error *err) {
    unsigned id = coordinator->last_job_id + 1;
    g_autofree char *dir = g_strdup_printf("%s/%u", coordinator->jobs_dir, id);
    if (g_mkdir_with_parents(dir, 0700) < 0) {
        muster_error_errno(err, errno, "the job was not submitted: the coordinator cannot make %s",
                           dir);
        return NULL;
    }
    coordinator->last_job_id = id;
    struct record *record = g_new(struct record, 1);
    *record = (struct record){
        .coordinator = coordinator,
        .job = job_spec_submit(coordinator_core(coordinator), key, id, spec),
        .key = key,
        .id = id,
        .spec = message_copy(&spec->base),
        .log = job_log_new(dir),
        .flush = evtimer_new(coordinator->base, on_flush, record),
        .followers = g_ptr_array_new(),
    };
    g_hash_table_insert(coordinator->records, &record->key, record);
    return record;
}

struct record *record_find(const struct coordinator *coordinator, uint64_t key) {
    return g_hash_table_lookup(coordinator->records, &key);
}

struct record *record_find_named(const struct coordinator *coordinator, const char *name,
                                 struct muster_error *err) {
    guint64 id = 0;
    g_ascii_string_to_unsigned(name, 10, 1, G_MAXUINT, &id, NULL);
    struct record *found = NULL;
    GHashTableIter records;
    g_hash_table_iter_init(&records, coordinator->records);
    for (struct record *record; g_hash_table_iter_next(&records, NULL, (void **)&record);) {
        bool matches = id ? record->id == id : *name && g_str_equal(record->spec->name, name);
        if (matches && (!found || record->id > found->id))
            found = record;
    }
    if (!found)
        muster_error_format(err, "there is no job '%.200s'; 'muster status' lists them", name);
    return found;
}

void record_note(struct record *record, const ProtobufCMessage *body) {
    job_log_add(record->log, body);
    record_publish(record);
}

/* A timer fires after the loop has sent what is due, so no order waits for the disk. */
void record_publish(struct record *record) {
    timer_after(record->flush, 0);
}

void record_expire(struct record *record) {
    record->job = NULL;
    job_log_remove(g_steal_pointer(&record->log));
    g_hash_table_remove(record->coordinator->records, &record->key);
}
