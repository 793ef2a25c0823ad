#include "coordinator/logs/job_records.h"

#include <errno.h>

#include "common/each.h"
#include "coordinator/core/lifecycle/jobs.h"
#include "os/files.h"

#define DATASETS_MAX 100
#define IDS_SHOWN 10

struct job_logs {
    struct job_log *by_stream[STREAM_COUNT];
};

static char *folder_of(const struct job_records *records, unsigned id) {
    return g_strdup_printf("%s/%u", records->dir, id);
}

static struct job_logs *job_logs_new(const struct job_records *records, const char *dir,
                                     char *const *files) {
    static const struct {
        const char *name;
        enum log_kind kind;
    } streams[STREAM_COUNT] = {
        {"log", LOG_OF_OUTPUT}, {"timeline", LOG_OF_TIMELINE}, {"results", LOG_OF_RESULTS}};
    struct job_logs *logs = g_new(struct job_logs, 1);
    for (int i = 0; i < STREAM_COUNT; i++)
        logs->by_stream[i] =
            job_log_new(records->space, streams[i].kind, dir, streams[i].name, files);
    return logs;
}

static void job_logs_free(void *self) {
    struct job_logs *logs = self;
    for (int i = 0; i < STREAM_COUNT; i++)
        job_log_free(logs->by_stream[i]);
    g_free(logs);
}

static void record_free(void *self) {
    struct job_record *record = self;
    for (int i = 0; i < STREAM_COUNT; i++)
        stream_free(record->streams[i]);
    json_decref(record->datasets);
    g_clear_pointer(&record->logged, g_hash_table_unref);
    g_free(record->dir);
    g_free(record->seal);
    message_free(record->spec);
    g_free(record);
}

static int compare_names(const void *a, const void *b) {
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* In the order of their ids, which stands for their age. */
static void find_logs(struct job_records *records, char **names) {
    qsort(names, g_strv_length(names), sizeof *names, compare_names);
    for (guint64 id = 0; *names; names++) {
        if (**names == '0' || !g_ascii_string_to_unsigned(*names, 10, 1, G_MAXINT, &id, NULL))
            continue;
        records->last_id_found = MAX(records->last_id_found, id);
        g_autofree char *dir = folder_of(records, id);
        g_auto(GStrv) files = NULL;
        if (folder_list(dir, &files) == 0)
            g_hash_table_insert(records->unclaimed, GUINT_TO_POINTER(id),
                                job_logs_new(records, dir, files));
    }
}

static void note_removed(void *self, void *unused) {
    event_active(((struct job_records *)self)->on_removed, EV_TIMEOUT, 0);
}

struct job_records *job_records_open(struct event_base *base, const char *state_dir,
                                     int64_t max_state_bytes, struct event *on_removed,
                                     struct muster_error *err) {
    static const struct disk_task removal = {.done = note_removed};
    g_autofree char *dir = g_build_filename(state_dir, "jobs", NULL);
    bool was_used = file_size(dir) >= 0;
    g_auto(GStrv) names = NULL, top_names = NULL;
    int r = folder_make(dir) ?: folder_list(dir, &names) ?: folder_list(state_dir, &top_names);
    if (r != 0) {
        muster_error_errno(err, -r, "cannot use the --state-dir: %s", dir);
        return NULL;
    }
    struct disk_queue *disk = disk_queue_new(base);
    struct job_records *records = g_new(struct job_records, 1);
    *records = (struct job_records){
        disk,
        state_space_new(disk, state_dir, max_state_bytes, job_log_drop_segment),
        g_steal_pointer(&dir),
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, record_free),
        g_hash_table_new_full(NULL, NULL, NULL, job_logs_free),
        .was_used = was_used,
        .removal = disk_request_new(disk, &removal, records),
        .on_removed = on_removed,
    };
    find_logs(records, names);
    records->timeline = stream_new(
        disk,
        job_log_new(records->space, LOG_OF_TIMELINE, state_dir, POOL_TIMELINE_NAME, top_names),
        NULL);
    stream_recover(records->timeline, NULL, NULL);
    return records;
}

void job_records_free(struct job_records *records) {
    if (!records)
        return;
    disk_queue_finish(records->disk);
    g_hash_table_unref(records->by_key);
    g_hash_table_unref(records->unclaimed);
    stream_free(records->timeline);
    disk_request_free(records->removal);
    state_space_free(records->space);
    disk_queue_free(records->disk);
    g_free(records->dir);
    g_free(records);
}

static struct job_record *add_record(struct job_records *records, const struct job *job,
                                     Wire__JobSpec *spec) {
    struct job_record *record = g_new(struct job_record, 1);
    *record = (struct job_record){job, spec, folder_of(records, job->id), .datasets = json_array()};
    g_autofree struct job_logs *logs = NULL;
    if (!g_hash_table_steal_extended(records->unclaimed, GUINT_TO_POINTER(job->id), NULL,
                                     (void **)&logs))
        logs = job_logs_new(records, record->dir, NULL);
    for (int i = 0; i < STREAM_COUNT; i++)
        record->streams[i] = stream_new(records->disk, logs->by_stream[i], job);
    g_hash_table_insert(records->by_key, (void *)&job->key, record);
    return record;
}

void job_records_create(struct job_records *records, const struct job *job, Wire__JobSpec *spec) {
    const struct job_record *record = add_record(records, job, spec);
    for (int i = 0; i < STREAM_COUNT; i++)
        stream_recover(record->streams[i], NULL, NULL);
    /* The folder keeps the id from being given again, should the journal be lost. */
    job_log_flush(record->streams[WIRE__FOLLOW__STREAM__LOG]->log);
}

/* Returns whether the output is new. */
static bool note_sequence(struct job_record *record, const Wire__Output *output) {
    if (!record->logged)
        record->logged = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    uint64_t *last = g_hash_table_lookup(record->logged, &output->incarnation);
    if (!last)
        g_hash_table_insert(record->logged, g_memdup2(&output->incarnation, sizeof(uint64_t)),
                            last = g_new0(uint64_t, 1));
    if (output->sequence <= *last)
        return false;
    *last = output->sequence;
    return true;
}

struct log_recovery {
    struct core *core;
    struct job_record *record;
};

static void note_logged(const Wire__Message *entry, void *self) {
    const struct log_recovery *recovery = self;
    if (entry->body_case == WIRE__MESSAGE__BODY_OUTPUT)
        note_sequence(recovery->record, entry->output);
    else if (entry->body_case == WIRE__MESSAGE__BODY_EVENT)
        core_recall_event(recovery->core, recovery->record->job->key,
                          event_code_parse(entry->event->kind), entry->event->generation);
}

static bool has_lost_host(const struct job *job) {
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->loss)
            return true;
    return false;
}

struct job_record *job_records_restore(struct job_records *records, struct core *core,
                                       const struct job *job, Wire__JobSpec *spec) {
    struct job_record *record = add_record(records, job, spec);
    record->was_recovered = job->phase != PHASE_DONE || has_lost_host(job);
    for (int i = 0; i < STREAM_COUNT && record->was_recovered; i++)
        stream_recover(record->streams[i], i == WIRE__FOLLOW__STREAM__LOG ? note_logged : NULL,
                       &(struct log_recovery){core, record});
    if (job->phase == PHASE_DONE)
        job_record_end(record);
    return record;
}

void job_records_remove(struct job_records *records, struct job_record *record) {
    disk_queue_remove(records->disk, record->dir, NULL);
    disk_request_post(records->removal);
    g_hash_table_remove(records->by_key, &record->job->key);
}

struct job_record *job_records_find(const struct job_records *records, uint64_t key) {
    return g_hash_table_lookup(records->by_key, &key);
}

static int compare_ids(const void *a, const void *b) {
    unsigned first = (*(struct job_record *const *)a)->job->id;
    unsigned second = (*(struct job_record *const *)b)->job->id;
    return (first > second) - (first < second);
}

static int refuse_choice(const GPtrArray *found, const char *name, const char *which,
                         struct muster_error *err) {
    g_autoptr(GString) ids = g_string_new(NULL);
    for (guint i = 0; i < MIN(found->len, IDS_SHOWN); i++)
        g_string_append_printf(ids, "%s%u", i ? " " : "",
                               ((struct job_record *)found->pdata[i])->job->id);
    return muster_error_set(err, -ENOTUNIQ, "%u jobs%s are named '%.200s'; give an id: %s%s",
                            found->len, which, name, ids->str,
                            found->len > IDS_SHOWN ? " ..." : "");
}

static void list_named(const struct job_records *records, const char *name, const char *account,
                       GPtrArray *found) {
    guint64 id = 0;
    g_ascii_string_to_unsigned(name, 10, 1, G_MAXUINT, &id, NULL);
    GHashTableIter all;
    g_hash_table_iter_init(&all, records->by_key);
    for (struct job_record *record; g_hash_table_iter_next(&all, NULL, (void **)&record);) {
        const struct job *job = record->job;
        if (!job->is_pending && (!account || g_str_equal(record->spec->account, account)) &&
            (id ? job->id == id : *name && g_str_equal(record->spec->name, name)))
            g_ptr_array_add(found, record);
    }
}

int job_records_find_named(const struct job_records *records, const char *name, const char *account,
                           bool must_be_only, struct job_record **ret, struct muster_error *err) {
    g_autoptr(GPtrArray) found = g_ptr_array_new(), live = g_ptr_array_new();
    list_named(records, name, account, found);
    if (found->len == 0 && account)
        list_named(records, name, NULL, found);
    if (found->len == 0)
        return muster_error_set(err, -ENOENT,
                                "there is no job '%.200s'; 'muster status' lists them", name);
    g_ptr_array_sort(found, compare_ids);
    if (must_be_only && found->len > 1)
        return refuse_choice(found, name, "", err);
    FOR_EACH (struct job_record, record, found)
        if (!record->job->outcome)
            g_ptr_array_add(live, record);
    if (live->len > 1)
        return refuse_choice(live, name, " that have not ended", err);
    *ret = live->len ? live->pdata[0] : found->pdata[found->len - 1];
    return 0;
}

static bool add_dataset(struct job_record *record, ProtobufCBinaryData text) {
    json_auto_t *dataset = json_loadb((const char *)text.data, text.len, 0, NULL);
    for (size_t i = 0; i < json_array_size(record->datasets); i++)
        if (json_equal(dataset, json_array_get(record->datasets, i)))
            return false;
    return dataset && json_array_size(record->datasets) < DATASETS_MAX &&
           json_array_append(record->datasets, dataset) == 0;
}

bool job_record_add_output(struct job_record *record, const Wire__Output *output) {
    if (output->kind == WIRE__OUTPUT__KIND__RESULT) {
        stream_add(record->streams[WIRE__FOLLOW__STREAM__RESULTS], &output->base);
        return false;
    }
    /* An agent sends again what was not acknowledged, also to a later coordinator, or after its
     * host was forgotten or given to another. */
    if (!note_sequence(record, output))
        return false;
    stream_add(record->streams[WIRE__FOLLOW__STREAM__LOG], &output->base);
    if (output->kind != WIRE__OUTPUT__KIND__LINES)
        stream_add(record->streams[WIRE__FOLLOW__STREAM__TIMELINE], &output->base);
    return output->kind == WIRE__OUTPUT__KIND__DATASET && add_dataset(record, output->lines);
}

void job_record_add_event(struct job_record *record, const Wire__Event *event) {
    stream_add(record->streams[WIRE__FOLLOW__STREAM__LOG], &event->base);
    stream_add(record->streams[WIRE__FOLLOW__STREAM__TIMELINE], &event->base);
}

void job_record_end(struct job_record *record) {
    if (!record->was_recovered)
        g_clear_pointer(&record->logged, g_hash_table_unref);
    for (int i = 0; i < STREAM_COUNT; i++)
        stream_end(record->streams[i]);
}
