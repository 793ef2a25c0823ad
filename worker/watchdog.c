/* Samples ranks' heartbeats, says when one is overdue, and takes everyone's vitals when asked.
 * Who is to blame is for the coordinator to say, which sees all hosts. */
#include "worker/machine/task.h"
#include "worker/occupant.h"

#define SAMPLES_PER_TIMEOUT 10
#define ANSWER_WAIT_MS SECOND_MS

static struct occupant *watched(const struct resident *resident) {
    return resident->local_rank >= 0 && resident->state == RESIDENT_RUNNING ? resident->process
                                                                            : NULL;
}

static void sample(struct occupant *occupant, int64_t now_ms) {
    const struct pulse *pulse = channel_pulse(occupant->channel);
    struct pulse_record *record = &occupant->pulse;
    uint64_t beats = pulse ? pulse->beats : record->beats;
    if (beats == record->beats)
        return;
    record->beats = beats;
    record->first_beat_ms = MIN(record->first_beat_ms, now_ms);
    record->last_beat_ms = now_ms;
}

/* 0 if it never was. A rank that has closed the library has ended its watch. */
static int64_t paused_until(const struct occupant *occupant) {
    const struct pulse *pulse = channel_pulse(occupant->channel);
    if (!pulse)
        return occupant->pulse.last_beat_ms < NEVER ? NEVER : 0;
    int64_t until_ms = pulse->paused_until_ms;
    return CLAMP(until_ms, 0, NEVER);
}

static bool is_overdue(const struct occupant *occupant, int64_t now_ms) {
    const Wire__JobSpec *spec = occupant->tenant->job->spec;
    const struct pulse_record *record = &occupant->pulse;
    int64_t due_ms = record->last_beat_ms < NEVER ? record->last_beat_ms + spec->hang_timeout
                                                  : record->placed_ms + spec->startup_timeout;
    return now_ms >= MAX(due_ms, paused_until(occupant) + spec->hang_timeout);
}

static void on_tick(evutil_socket_t fd, short what, void *self) {
    struct tenant *tenant = self;
    struct watchdog *watchdog = &tenant->watchdog;
    int64_t now_ms = clock_now_ms(), timeout_ms = tenant->job->spec->hang_timeout;
    bool was_quiet = watchdog->is_quiet;
    watchdog->is_quiet = false;
    FOR_EACH (struct resident, resident, tenant->tenancy.residents) {
        struct occupant *occupant = watched(resident);
        if (occupant) {
            sample(occupant, now_ms);
            watchdog->is_quiet |= is_overdue(occupant, now_ms);
        }
    }
    if (watchdog->is_quiet != was_quiet)
        report_job(tenant);
    if (tenancy_is_busy(&tenant->tenancy))
        timer_after(watchdog->tick, CLAMP(timeout_ms / SAMPLES_PER_TIMEOUT, 1, SECOND_MS));
}

static void on_answers_due(evutil_socket_t fd, short what, void *self) {
    struct tenant *tenant = self;
    tenant->watchdog.answered = tenant->watchdog.asked;
    report_job(tenant);
}

void watchdog_begin(struct tenant *tenant) {
    struct watchdog *watchdog = &tenant->watchdog;
    watchdog_clear(tenant);
    FOR_EACH (struct resident, resident, tenant->tenancy.residents)
        watchdog_watch(resident->process);
    watchdog->answers_due = evtimer_new(tenant->agent->base, on_answers_due, tenant);
    if (tenant->job->spec->hang_timeout == 0)
        return;
    watchdog->tick = evtimer_new(tenant->agent->base, on_tick, tenant);
    timer_after(watchdog->tick, 1);
}

void watchdog_watch(struct occupant *occupant) {
    const struct pulse *pulse = channel_pulse(occupant->channel);
    occupant->pulse = (struct pulse_record){pulse ? pulse->beats : 0, clock_now_ms(), NEVER, NEVER};
}

void watchdog_clear(struct tenant *tenant) {
    g_clear_pointer(&tenant->watchdog.tick, event_free);
    g_clear_pointer(&tenant->watchdog.answers_due, event_free);
    tenant->watchdog = (struct watchdog){0};
}

static void await_answers(struct tenant *tenant, int64_t wait_ms) {
    bool is_owed = false;
    FOR_EACH (struct resident, resident, tenant->tenancy.residents)
        is_owed |= watched(resident) && watched(resident)->pulse.owes_answer;
    if (!is_owed || wait_ms > 0)
        timer_after(tenant->watchdog.answers_due, is_owed ? wait_ms : 0);
}

void watchdog_survey(struct tenant *tenant, uint32_t serial) {
    if (!tenant->watchdog.answers_due)
        return;
    Rank__Probe probe = RANK__PROBE__INIT;
    probe.serial = tenant->watchdog.asked = serial;
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_PROBE;
    message.probe = &probe;
    FOR_EACH (struct resident, resident, tenant->tenancy.residents) {
        struct occupant *occupant = watched(resident);
        if (!occupant)
            continue;
        /* Before the probe, which itself makes a process busy. */
        occupant->pulse.activity =
            activity_of(watchdog_subject(occupant), resident->gpus && *resident->gpus);
        occupant->pulse.collectives = -1;
        occupant->pulse.owes_answer = channel_pulse(occupant->channel);
        channel_send(occupant->channel, &message);
    }
    await_answers(tenant, ANSWER_WAIT_MS);
}

void watchdog_take_answer(struct occupant *occupant, const Rank__Progress *progress) {
    const struct watchdog *watchdog = &occupant->tenant->watchdog;
    if (progress->serial != watchdog->asked || watchdog->answered == watchdog->asked)
        return;
    occupant->pulse.owes_answer = false;
    occupant->pulse.collectives = progress->collectives;
    await_answers(occupant->tenant, 0);
}

/* The subject may be aborted, so it is never a process outside the rank. */
pid_t watchdog_subject(const struct occupant *occupant) {
    pid_t peer = channel_peer(occupant->channel), rank = occupant->resident->pid;
    return task_is_or_descends_from(peer, rank) ? peer : activity_skip_shells(rank);
}

static void describe(struct occupant *occupant, Wire__Vitals *vitals) {
    static const Wire__Vitals__Activity activities[] = {
        [ACTIVITY_ASLEEP] = WIRE__VITALS__ACTIVITY__ASLEEP,
        [ACTIVITY_WAITING] = WIRE__VITALS__ACTIVITY__WAITING,
        [ACTIVITY_BUSY] = WIRE__VITALS__ACTIVITY__BUSY,
        [ACTIVITY_STOPPED] = WIRE__VITALS__ACTIVITY__STOPPED,
    };
    int64_t now_ms = clock_now_ms(), pause_end_ms = paused_until(occupant);
    const struct pulse *pulse = channel_pulse(occupant->channel);
    const struct pulse_record *record = &occupant->pulse;
    sample(occupant, now_ms);
    vitals->has_beaten = record->last_beat_ms < NEVER;
    vitals->quiet_for = now_ms - (vitals->has_beaten ? record->last_beat_ms : record->placed_ms);
    vitals->beating_for = vitals->has_beaten ? now_ms - record->first_beat_ms : 0;
    vitals->unpaused_for = pause_end_ms ? MAX(now_ms - pause_end_ms, 0) : NEVER;
    vitals->step = pulse ? pulse->step : 0;
    vitals->collectives = record->collectives;
    vitals->is_unresponsive = record->owes_answer && pulse;
    vitals->activity = activities[record->activity];
}

bool watchdog_describe(const struct tenant *tenant, int local_rank, Wire__Vitals *vitals) {
    FOR_EACH (struct resident, resident, tenant->tenancy.residents) {
        if (watched(resident) && resident->local_rank == local_rank) {
            describe(resident->process, vitals);
            return true;
        }
    }
    return false;
}
