#include "worker/history.h"

#include "common/duration.h"
#include "os/background.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"

#define INCARNATIONS_KEPT 16
#define OUTCOMES_KEPT 256
#define DETAIL_MAX_BYTES 300
/* A later answer says too little about the time at which it was sent. */
#define ROUND_TRIP_MAX_MS (10 * SECOND_MS)
#define CLOCK_DRIFT_MAX_MS (15 * SECOND_MS)

struct history {
    struct event_base *base;
    char *path;
    uint64_t incarnations[INCARNATIONS_KEPT];
    size_t incarnation_count;
    GPtrArray *outcomes; /* The oldest first. */
    GArray *revoked;     /* Likewise. */
    Wire__Mark mark;
    int64_t clock_lead_ms; /* Of the coordinator's wall clock over our steady one; 0 if unknown. */
    int64_t saved_wall_lead_ms; /* The same over our wall clock, as the file has it. */
    Wire__History told;

    struct background *write;
    bool has_changed; /* Since that began. */
    struct log_throttle complaints;
};

struct file_write {
    struct history *history;
    char *path, *text;
    int result;
};

Wire__History *history_tell(struct history *history) {
    Wire__History *told = &history->told;
    wire__history__init(told);
    told->incarnations = history->incarnations;
    told->n_incarnations = history->incarnation_count;
    told->outcomes = (Wire__Outcome **)history->outcomes->pdata;
    told->n_outcomes = history->outcomes->len;
    told->revoked = (uint64_t *)(void *)history->revoked->data;
    told->n_revoked = history->revoked->len;
    history->mark.clock = history->clock_lead_ms ? clock_now_ms() + history->clock_lead_ms : 0;
    told->mark = &history->mark;
    return told;
}

static int64_t wall_lead_ms(const struct history *history) {
    return history->clock_lead_ms - clock_to_wall_ms(0);
}

static struct file_write *begin_write(struct history *history) {
    Wire__History *told = history_tell(history);
    told->written = clock_read_ms(CLOCK_REALTIME);
    history->saved_wall_lead_ms = wall_lead_ms(history);
    g_autofree uint8_t *packed = g_malloc(wire__history__get_packed_size(told));
    struct file_write write = {history, g_strdup(history->path),
                               g_base64_encode(packed, wire__history__pack(told, packed))};
    history->has_changed = false;
    return g_memdup2(&write, sizeof write);
}

static void write_file(void *self) {
    struct file_write *write = self;
    write->result = file_replace(write->path, write->text);
}

static void free_write(void *self) {
    struct file_write *write = self;
    g_free(write->path);
    g_free(write->text);
    g_free(write);
}

static void report_failure(const struct file_write *write) {
    if (write->result < 0)
        log_throttled(&write->history->complaints,
                      "cannot write %s: %s; if this agent is restarted, it will not remember how "
                      "its jobs ended",
                      write->path, g_strerror(-write->result));
}

static void write_now(struct history *history) {
    struct file_write *write = begin_write(history);
    write_file(write);
    report_failure(write);
    free_write(write);
}

static void write_soon(struct history *history);

static void end_write(void *self) {
    const struct file_write *write = self;
    report_failure(write);
    write->history->write = NULL;
    if (write->history->has_changed)
        write_soon(write->history);
}

static void write_soon(struct history *history) {
    static const struct background_task task = {write_file, end_write, free_write};
    struct muster_error unused;
    if (!history->write)
        history->write = background_start(history->base, &task, begin_write(history), &unused);
    else
        history->has_changed = true;
    history->has_changed |= !history->write;
}

static void add_outcome(struct history *history, const Wire__Outcome *outcome) {
    g_autofree char *cut = g_strndup(outcome->detail, DETAIL_MAX_BYTES);
    g_autofree char *detail = g_utf8_make_valid(cut, -1);
    Wire__Outcome kept = *outcome;
    kept.detail = detail;
    if (history->outcomes->len == OUTCOMES_KEPT)
        g_ptr_array_remove_index(history->outcomes, 0);
    g_ptr_array_add(history->outcomes, message_copy(&kept.base));
}

/* Returns whether it is new. */
static bool add_revocation(struct history *history, uint64_t proof) {
    for (guint i = 0; i < history->revoked->len; i++)
        if (g_array_index(history->revoked, uint64_t, i) == proof)
            return false;
    if (history->revoked->len == REVOCATIONS_KEPT)
        g_array_remove_index(history->revoked, 0);
    g_array_append_val(history->revoked, proof);
    return true;
}

/* Only our wall clock has run meanwhile. If it has gone back, it tells nothing. */
static void resume_clock(struct history *history, const Wire__History *saved) {
    if (!saved->mark || saved->mark->clock <= 0 || saved->mark->clock > G_MAXINT64 / 2 ||
        saved->written <= 0 || saved->written > clock_read_ms(CLOCK_REALTIME))
        return;
    history->clock_lead_ms = clock_to_wall_ms(0) + saved->mark->clock - saved->written;
    history->mark.clock_is_rough = true;
}

/* A file that makes no sense costs only what it would have told. */
static void read_file(struct history *history) {
    g_autofree char *text = NULL;
    struct muster_error unused;
    if (text_read_file(history->path, &text, &unused) < 0)
        return;
    gsize size = 0;
    g_autofree uint8_t *packed = g_base64_decode(text, &size);
    Wire__History *saved = wire__history__unpack(NULL, size, packed);
    if (!saved)
        return;
    for (size_t i = 0; i < MIN(saved->n_incarnations, INCARNATIONS_KEPT - 1); i++)
        history->incarnations[history->incarnation_count++] = saved->incarnations[i];
    for (size_t i = 0; i < saved->n_outcomes; i++)
        add_outcome(history, saved->outcomes[i]);
    for (size_t i = 0; i < saved->n_revoked; i++)
        add_revocation(history, saved->revoked[i]);
    history->mark.journal = saved->mark ? saved->mark->journal : 0;
    history->mark.term = saved->mark ? saved->mark->term : 0;
    history->mark.position = saved->mark ? saved->mark->position : 0;
    resume_clock(history, saved);
    message_free(saved);
}

struct history *history_open(struct event_base *base, const char *state_dir, uint64_t incarnation) {
    struct history *history = g_new(struct history, 1);
    *history = (struct history){
        base,
        g_build_filename(state_dir, "history", NULL),
        {incarnation},
        1,
        g_ptr_array_new_with_free_func(message_free),
        g_array_new(FALSE, FALSE, sizeof(uint64_t)),
        WIRE__MARK__INIT,
    };
    read_file(history);
    write_now(history);
    return history;
}

void history_close(struct history *history) {
    if (!history)
        return;
    while (history->write)
        background_finish(history->write);
    if (history->has_changed)
        write_now(history);
    g_ptr_array_unref(history->outcomes);
    g_array_unref(history->revoked);
    g_free(history->path);
    g_free(history);
}

void history_note_mark(struct history *history, const Wire__Mark *mark, int64_t stamp_ms) {
    if (!mark)
        return;
    int64_t now_ms = clock_now_ms();
    if (stamp_ms && now_ms - stamp_ms < ROUND_TRIP_MAX_MS) {
        history->clock_lead_ms = mark->clock - now_ms;
        history->mark.clock_is_rough = false;
    }
    bool has_drifted =
        history->clock_lead_ms &&
        ABS(wall_lead_ms(history) - history->saved_wall_lead_ms) > CLOCK_DRIFT_MAX_MS;
    if (mark->term == history->mark.term && mark->position == history->mark.position &&
        !has_drifted)
        return;
    history->mark.journal = mark->journal;
    history->mark.term = mark->term;
    history->mark.position = mark->position;
    write_soon(history);
}

void history_note_revocations(struct history *history, const uint64_t *proofs, size_t count) {
    bool has_news = false;
    for (size_t i = count; i-- > 0;)
        has_news |= add_revocation(history, proofs[i]);
    if (has_news)
        write_soon(history);
}

void history_note_outcome(struct history *history, const Wire__Outcome *outcome) {
    if (!outcome)
        return;
    for (guint i = history->outcomes->len; i-- > 0;) {
        const Wire__Outcome *known = history->outcomes->pdata[i];
        if (known->job != outcome->job)
            continue;
        if (known->kind || (!outcome->kind && outcome->generation <= known->generation))
            return;
        g_ptr_array_remove_index(history->outcomes, i);
    }
    add_outcome(history, outcome);
    write_soon(history);
}

void history_note_start(struct history *history, uint64_t job, unsigned job_id, int generation) {
    Wire__Outcome started = WIRE__OUTCOME__INIT;
    started.job = job;
    started.job_id = job_id;
    started.generation = generation;
    if (history->mark.term)
        history_note_outcome(history, &started);
}
