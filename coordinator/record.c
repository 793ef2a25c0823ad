/* The shell's side of each job: its id, its spec, its log and who follows that. */
#include <errno.h>

#include "coordinator/api/job_spec.h"
#include "coordinator/journal/journal.h"
#include "coordinator/logs/stream.h"
#include "os/files.h"

#define DATASETS_MAX 100
#define ACTIVE_JOBS_MAX 10000

static void record_free(void *self) {
    struct record *record = self;
    for (int i = 0; i < STREAM_COUNT; i++)
        stream_free(record->streams[i]);
    json_decref(record->datasets);
    g_clear_pointer(&record->logged, g_hash_table_unref);
    g_free(record->dir);
    message_free(record->spec);
    g_free(record);
}

/* Ids go on from those of earlier coordinators, so that no job is taken for an older one. */
int records_open(struct coordinator *coordinator, bool *ret_was_used, struct muster_error *err) {
    coordinator->records = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, record_free);
    coordinator->jobs_dir = g_build_filename(coordinator->options->state_dir, "jobs", NULL);
    *ret_was_used = file_size(coordinator->jobs_dir) >= 0;
    g_auto(GStrv) names = NULL;
    int r = folder_make(coordinator->jobs_dir) ?: folder_list(coordinator->jobs_dir, &names);
    if (r < 0)
        return muster_error_errno(err, -r, "cannot use the --state-dir: %s", coordinator->jobs_dir);
    coordinator->timeline =
        stream_new(coordinator->base, coordinator->options->state_dir, "events", NULL);
    job_log_recover(coordinator->timeline->log, NULL, NULL);
    guint64 id = 0;
    for (char **name = names; *name; name++)
        if (g_ascii_string_to_unsigned(*name, 10, 1, G_MAXINT, &id, NULL))
            coordinator->last_job_id = MAX(coordinator->last_job_id, id);
    return 0;
}

struct record *record_add(struct coordinator *coordinator, uint64_t key, unsigned id,
                          const Wire__JobSpec *spec) {
    coordinator->last_job_id = MAX(coordinator->last_job_id, id);
    struct record *record = g_new(struct record, 1);
    *record = (struct record){
        .coordinator = coordinator,
        .job = job_spec_submit(coordinator_core(coordinator), key, id, spec),
        .key = key,
        .id = id,
        .spec = message_copy(&spec->base),
        .dir = g_strdup_printf("%s/%u", coordinator->jobs_dir, id),
        .datasets = json_array(),
    };
    static const char *const names[STREAM_COUNT] = {"log", "timeline", "results"};
    for (int i = 0; i < STREAM_COUNT; i++)
        record->streams[i] = stream_new(coordinator->base, record->dir, names[i], record->job);
    g_hash_table_insert(coordinator->records, &record->key, record);
    return record;
}

struct record *record_new(struct coordinator *coordinator, uint64_t key, const Wire__JobSpec *spec,
                          struct muster_error *err) {
    if (coordinator->core->active->len >= ACTIVE_JOBS_MAX)
        return muster_error_set(err, NULL,
                                "the job was not submitted: the coordinator has its limit of %d "
                                "jobs that have not ended",
                                ACTIVE_JOBS_MAX);
    struct record *record = record_add(coordinator, key, coordinator->last_job_id + 1, spec);
    journal_note_job(coordinator->journal, record);
    int r = folder_make(record->dir);
    r = r < 0 ? muster_error_errno(err, -r, "the coordinator cannot make %s", record->dir)
              : journal_commit(coordinator->journal, err);
    if (r == 0)
        return record;
    core_withdraw(coordinator->core, record->job);
    record_expire(record);
    return muster_error_prefix(err, NULL, "the job was not submitted");
}

/* The log may be ahead of the journal, and nothing is to be told twice. */
static void note_logged(const Wire__Message *entry, void *self) {
    struct record *record = self;
    struct job *job = record->job;
    if (entry->body_case == WIRE__MESSAGE__BODY_OUTPUT)
        g_hash_table_insert(record->logged,
                            g_memdup2(&entry->output->incarnation, sizeof(uint64_t)),
                            GSIZE_TO_POINTER(entry->output->sequence));
    if (entry->body_case != WIRE__MESSAGE__BODY_EVENT)
        return;
    const char *kind = entry->event->kind;
    if (entry->event->generation == job->generation.number &&
        (g_str_equal(kind, "started") || g_str_equal(kind, "reset")))
        job->generation.is_announced = true;
    job->end_is_told |=
        job->outcome &&
        g_strv_contains((const char *[]){"succeeded", "failed", "cancelled", NULL}, kind);
}

void record_recover(struct record *record) {
    if (record->job->phase == PHASE_DONE)
        return;
    folder_make(record->dir);
    record->logged = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    for (int i = 0; i < STREAM_COUNT; i++)
        job_log_recover(record->streams[i]->log,
                        i == WIRE__FOLLOW__STREAM__LOG ? note_logged : NULL, record);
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

static void add_dataset(struct record *record, ProtobufCBinaryData text) {
    json_auto_t *dataset = json_loadb((const char *)text.data, text.len, 0, NULL);
    for (size_t i = 0; i < json_array_size(record->datasets); i++)
        if (json_equal(dataset, json_array_get(record->datasets, i)))
            return;
    if (dataset && json_array_size(record->datasets) < DATASETS_MAX) {
        json_array_append(record->datasets, dataset);
        journal_note_job(record->coordinator->journal, record);
    }
}

void record_add_output(struct record *record, const Wire__Output *output) {
    if (output->kind == WIRE__OUTPUT__KIND__RESULT) {
        stream_add(record->streams[WIRE__FOLLOW__STREAM__RESULTS], &output->base);
        return;
    }
    /* Agents send again what an earlier coordinator wrote down but never acknowledged. */
    if (record->logged && output->sequence <= GPOINTER_TO_SIZE(g_hash_table_lookup(
                                                  record->logged, &output->incarnation)))
        return;
    stream_add(record->streams[WIRE__FOLLOW__STREAM__LOG], &output->base);
    if (output->kind != WIRE__OUTPUT__KIND__LINES)
        stream_add(record->streams[WIRE__FOLLOW__STREAM__TIMELINE], &output->base);
    if (output->kind == WIRE__OUTPUT__KIND__DATASET)
        add_dataset(record, output->lines);
}

void record_add_event(struct record *record, const Wire__Event *event) {
    stream_add(record->streams[WIRE__FOLLOW__STREAM__LOG], &event->base);
    stream_add(record->streams[WIRE__FOLLOW__STREAM__TIMELINE], &event->base);
}

void record_publish(struct record *record) {
    for (int i = 0; i < STREAM_COUNT; i++)
        stream_publish(record->streams[i]);
}

void record_expire(struct record *record) {
    g_autofree char *dir = g_strdup(record->dir);
    journal_note_job(record->coordinator->journal, record);
    g_hash_table_remove(record->coordinator->records, &record->key);
    remove_tree(dir);
}
