#include "coordinator/logs/job_records.h"

#include "coordinator/core/lifecycle/jobs.h"
#include "os/files.h"

#define DATASETS_MAX 100

static void record_free(void *self) {
    struct job_record *record = self;
    for (int i = 0; i < STREAM_COUNT; i++)
        stream_free(record->streams[i]);
    json_decref(record->datasets);
    g_clear_pointer(&record->logged, g_hash_table_unref);
    g_free(record->dir);
    message_free(record->spec);
    g_free(record);
}

struct job_records *job_records_open(struct event_base *base, const char *state_dir,
                                     struct muster_error *err) {
    g_autofree char *dir = g_build_filename(state_dir, "jobs", NULL);
    bool was_used = file_size(dir) >= 0;
    g_auto(GStrv) names = NULL;
    int r = folder_make(dir) ?: folder_list(dir, &names);
    if (r != 0) {
        muster_error_errno(err, -r, "cannot use the --state-dir: %s", dir);
        return NULL;
    }
    struct job_records *records = g_new(struct job_records, 1);
    *records = (struct job_records){
        base,
        g_steal_pointer(&dir),
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, record_free),
        .was_used = was_used,
    };
    records->timeline =
        stream_new(base, job_log_new(state_dir, "events", &records->write_failures), NULL);
    job_log_recover(records->timeline->log, NULL, NULL);
    guint64 id = 0;
    for (char **name = names; *name; name++)
        if (g_ascii_string_to_unsigned(*name, 10, 1, G_MAXINT, &id, NULL))
            records->last_id_found = MAX(records->last_id_found, id);
    return records;
}

void job_records_free(struct job_records *records) {
    if (!records)
        return;
    g_hash_table_unref(records->by_key);
    stream_free(records->timeline);
    g_free(records->dir);
    g_free(records);
}

static struct job_record *add_record(struct job_records *records, const struct job *job,
                                     Wire__JobSpec *spec) {
    struct job_record *record = g_new(struct job_record, 1);
    *record = (struct job_record){job, spec, g_strdup_printf("%s/%u", records->dir, job->id),
                                  .datasets = json_array()};
    static const char *const names[STREAM_COUNT] = {"log", "timeline", "results"};
    for (int i = 0; i < STREAM_COUNT; i++)
        record->streams[i] = stream_new(
            records->base, job_log_new(record->dir, names[i], &records->write_failures), job);
    g_hash_table_insert(records->by_key, (void *)&job->key, record);
    return record;
}

int job_records_create(struct job_records *records, const struct job *job, Wire__JobSpec *spec,
                       struct muster_error *err) {
    const struct job_record *record = add_record(records, job, spec);
    int r = folder_make(record->dir);
    return r < 0 ? muster_error_errno(err, -r, "the coordinator cannot make %s", record->dir) : 0;
}

struct recovery {
    struct core *core;
    struct job_record *record;
};

static void note_logged(const Wire__Message *entry, void *self) {
    const struct recovery *recovery = self;
    if (entry->body_case == WIRE__MESSAGE__BODY_OUTPUT)
        g_hash_table_insert(recovery->record->logged,
                            g_memdup2(&entry->output->incarnation, sizeof(uint64_t)),
                            GSIZE_TO_POINTER(entry->output->sequence));
    else if (entry->body_case == WIRE__MESSAGE__BODY_EVENT)
        core_recall_event(recovery->core, recovery->record->job->key,
                          event_code_parse(entry->event->kind), entry->event->generation);
}

struct job_record *job_records_restore(struct job_records *records, struct core *core,
                                       const struct job *job, Wire__JobSpec *spec) {
    struct job_record *record = add_record(records, job, spec);
    if (job->phase == PHASE_DONE) {
        job_record_end(record);
        return record;
    }
    folder_make(record->dir);
    record->logged = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    for (int i = 0; i < STREAM_COUNT; i++)
        job_log_recover(record->streams[i]->log,
                        i == WIRE__FOLLOW__STREAM__LOG ? note_logged : NULL,
                        &(struct recovery){core, record});
    return record;
}

void job_records_remove(struct job_records *records, struct job_record *record) {
    g_autofree char *dir = g_strdup(record->dir);
    g_hash_table_remove(records->by_key, &record->job->key);
    remove_tree(dir);
}

struct job_record *job_records_find(const struct job_records *records, uint64_t key) {
    return g_hash_table_lookup(records->by_key, &key);
}

struct job_record *job_records_find_named(const struct job_records *records, const char *name,
                                          struct muster_error *err) {
    guint64 id = 0;
    g_ascii_string_to_unsigned(name, 10, 1, G_MAXUINT, &id, NULL);
    struct job_record *found = NULL;
    GHashTableIter all;
    g_hash_table_iter_init(&all, records->by_key);
    for (struct job_record *record; g_hash_table_iter_next(&all, NULL, (void **)&record);) {
        const struct job *job = record->job;
        bool matches = id ? job->id == id : *name && g_str_equal(record->spec->name, name);
        if (matches && !job->is_pending && (!found || job->id > found->job->id))
            found = record;
    }
    if (!found)
        muster_error_format(err, "there is no job '%.200s'; 'muster status' lists them", name);
    return found;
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
    /* Agents send again what an earlier coordinator wrote down but never acknowledged. */
    if (record->logged && output->sequence <= GPOINTER_TO_SIZE(g_hash_table_lookup(
                                                  record->logged, &output->incarnation)))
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
    for (int i = 0; i < STREAM_COUNT; i++)
        stream_end(record->streams[i]);
}
