#include "coordinator/takeover.h"

#include "coordinator/coordinator.h"
#include "coordinator/leadership.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/rounds.h"
#include "os/clock.h"

/* A job's last event waits for the journal. */
#define LAST_EVENT_MS (10 * SECOND_MS)

static bool may_lack_output(const struct pool *pool, const struct job *job, int64_t copied_ms) {
    return job->generation.number >= 0 &&
           (job->phase != PHASE_DONE ||
            pool->epoch_ms + job->ended_ms + LAST_EVENT_MS >= copied_ms);
}

static void mark_gap(struct job_record *record, const struct leadership *leadership) {
    int64_t copied_ms = leadership->logs_copied_ms;
    g_autofree char *text =
        copied_ms ? g_strdup_printf("output may be missing here: the coordinator at %s has taken "
                                    "over, and had copied the log until %s",
                                    leadership->address, timestamp_format(copied_ms).text)
                  : g_strdup_printf("output may be missing here: the coordinator at %s has taken "
                                    "over before it had copied the log",
                                    leadership->address);
    Wire__Event event = WIRE__EVENT__INIT;
    event.time = clock_read_ms(CLOCK_REALTIME);
    event.kind = "output_dropped";
    event.text = text;
    event.job_id = record->job->id;
    event.generation = record->job->generation.number;
    /* A copy may end within a frame. The logs of other jobs have been repaired already. */
    for (int i = 0; i < STREAM_COUNT && record->job->phase == PHASE_DONE; i++)
        stream_recover(record->streams[i], NULL, NULL);
    job_record_add_event(record, &event);
}

void takeover_announce(const struct pool *pool) {
    const struct leadership *leadership = pool->options->leadership;
    core_elected(rounds_input(pool->rounds), leadership->address);
    if (leadership->logs_copied_ms == NEVER)
        return;
    GHashTableIter all;
    g_hash_table_iter_init(&all, pool->records->by_key);
    for (struct job_record *record; g_hash_table_iter_next(&all, NULL, (void **)&record);)
        if (may_lack_output(pool, record->job, leadership->logs_copied_ms))
            mark_gap(record, leadership);
}
