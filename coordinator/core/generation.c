/* A running generation: takes in what its ranks do, and decides when it must stop. */
#include "common/text.h"
#include "coordinator/core/blame.h"
#include "coordinator/core/internal.h"

/* After a plain error, the other ranks get this long to show theirs. */
#define ERROR_WINDOW_MS 250
/* And this long while all that is known is that some peer went away. */
#define VICTIMS_WINDOW_MS SECOND_MS
/* Agents give up on spawning a rank within this time. Until then the rest are right to wait. */
#define SPAWN_WAIT_MS (2 * MINUTE_MS)

static void take_rank(struct core *core, struct rank *rank, const struct rank *news) {
    if (rank->state >= RANK_EXITED)
        return;
    g_free(rank->vitals);
    *rank = *news;
    rank->vitals = g_memdup2(news->vitals, sizeof *news->vitals);
    rank->message = g_strdup(news->message);
    rank->gpus = NULL;
    if (rank->state == RANK_EXITED)
        rank->exit_order = ++core->exits_heard;
    if (rank_has_finished(rank))
        core_reallocate(core); /* Slots held for growth are of no use now. */
}

/* A process that stays keeps its GPUs, whichever place it is given. */
static void take_gpus(struct core *core, struct member *member, size_t local_rank,
                      const struct rank *news) {
    size_t each = member->allocation->job->policy.gpus_per_rank;
    char **own = member->gpus + local_rank * each;
    for (size_t i = 0; i < each && news->gpu_count == each; i++) {
        if (g_str_equal(own[i], news->gpus[i]))
            continue;
        own[i] = (char *)g_intern_string(news->gpus[i]);
        if (!allocation_is_granted_gpu(member->allocation, own[i]))
            core_reallocate(core);
    }
}

void member_take_report(struct core *core, struct member *member, const struct job_report *report) {
    struct job *job = member->allocation->job;
    if (member->node_rank == 0 && report->store_port)
        job->generation.store_port = report->store_port;
    if (report->saw_write)
        job->generation.write_watch = WRITE_SEEN;
    if (member->state != MEMBER_RUNNING)
        return;
    member->is_quiet = report->is_quiet;
    member->survey_serial = report->survey_serial;
    if (report->awaits_rejoin)
        member->rejoining_ms = core->now_ms;
    for (size_t i = 0; i < MIN(report->rank_count, (size_t)member->size); i++) {
        if (member->ranks[i].state == RANK_STARTING)
            take_gpus(core, member, i, &report->ranks[i]);
        take_rank(core, &member->ranks[i], &report->ranks[i]);
        job->has_run |=
            member->ranks[i].state == RANK_RUNNING || member->ranks[i].state == RANK_EXITED;
    }
    member_sum_up(member);
    if (report->has_processes)
        return;
    member->state = MEMBER_STOPPED;
    if (member->size > member->allocation->granted)
        core_reallocate(core);
}

static void watch_writes(struct core *core, struct job *job) {
    const struct member *leader = job->generation.members->pdata[0];
    job->generation.write_watch = WRITE_WATCHED;
    if (leader->allocation)
        core_act(core, ACTION_WATCH_WRITES, leader->allocation->host, job);
}

void member_resume(struct core *core, struct member *member, const struct job_report *report) {
    struct job *job = member->allocation->job;
    if (member->state != MEMBER_RUNNING)
        return;
    if (job->phase == PHASE_STOPPING && !report) {
        member->state =
            MEMBER_STOPPED; /* Its agent has nothing of the job, and would not answer. */
        return;
    }
    if (job->phase == PHASE_STOPPING) {
        member->kill_serial = 0;
        member_stop(core, member);
        return;
    }
    if (member->node_rank == 0 && job->generation.write_watch == WRITE_WATCHED)
        job->generation.write_watch = WRITE_UNWATCHED; /* So that it is asked for again. */
    if (!report || report->generation != job->generation.number) {
        if (member->node_rank == 0 || job->generation.store_port)
            member_start(core, member);
        else
            member->state = MEMBER_PLACED;
        return;
    }
    if (job->generation.invitation)
        member_invite(core, member);
    if (job->generation.survey_serial)
        member_survey(core, member);
}

/* What the ranks and hosts of a generation show, taken together. */
struct tally {
    int starting, running, finished;
    enum evidence evidence;
    int silent, in_touch;
    const struct member *stopped_unasked;
};

static struct tally take_tally(const struct core *core, const struct generation *generation) {
    struct tally tally = {0};
    FOR_EACH (struct member, member, generation->members) {
        tally.evidence = MAX(tally.evidence, member_evidence(member));
        tally.silent += member_is_silent(member);
        tally.in_touch += member->allocation && host_is_in_touch(core, member->allocation->host);
        const struct rank_summary *ranks = &member->summary;
        tally.starting += ranks->starting;
        tally.running += ranks->running;
        tally.finished += ranks->finished;
        /* A stop that comes before a rank was spawned leaves no exit to tell by. */
        if (ranks->had_notice || (member->state == MEMBER_STOPPED && ranks->starting > 0))
            tally.stopped_unasked = member;
    }
    return tally;
}

static bool has_finished_rank(const struct generation *generation) {
    FOR_EACH (struct member, member, generation->members)
        if (member->summary.finished > 0)
            return true;
    return false;
}

bool generation_may_grow(const struct job *job) {
    return job->phase != PHASE_RUNNING ||
           (job->policy.grow != GROW_NEVER &&
            (job->resets < job->policy.reset_limit || job->is_owed_growth) &&
            !has_finished_rank(&job->generation));
}

void generation_announce(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    if (generation->is_announced)
        return;
    generation->is_announced = true;
    generation->announced_ms = core->now_ms;
    core_reconsider(core);
    g_autofree char *hosts = explain_members(generation);
    int size = generation->world_size;
    if (job->reset_reason)
        core_tell(core, job, "reset", "reset %d: %s; %d -> %d rank%s in %s, on %s",
                  generation->number, job->reset_reason, job->previous_size, size, plural(size),
                  duration_format(core->now_ms - job->reset_began_ms).text, hosts);
    else
        core_tell(core, job, "started", "started %d rank%s on %s", size, plural(size), hosts);
    g_clear_pointer(&job->reset_reason, g_free);
}

/* When nobody is in touch, the fault is as likely ours, and the ranks may well be training on.
 * Then they are left alone, and all get a time-out's time to come back once the first has. */
static bool silence_is_loss(struct core *core, struct job *job, const struct tally *tally) {
    struct generation *generation = &job->generation;
    if (tally->silent == 0) {
        if (generation->is_cut_off)
            core_tell(core, job, "in_touch", "its hosts are back in touch");
        generation->is_cut_off = false;
        return false;
    }
    if (tally->in_touch == 0) {
        bool is_news = !generation->is_cut_off;
        generation->is_cut_off = true;
        generation->in_touch_ms = NEVER;
        if (is_news) {
            g_autofree char *why = explain_job(core, job);
            core_tell(core, job, "cut_off", "%s", why);
        }
        return core_due(core, generation_lease_end(core, generation));
    }
    generation->in_touch_ms = MIN(generation->in_touch_ms, core->now_ms);
    return !generation->is_cut_off ||
           core_due(core, generation->in_touch_ms + core->settings.host_timeout_ms);
}

static bool has_failed(struct core *core, struct job *job, const struct tally *tally) {
    if (silence_is_loss(core, job, tally) || tally->evidence > EVIDENCE_OWN_ERROR)
        return true;
    struct generation *generation = &job->generation;
    /* Ranks that accept an invitation, or that their own agent stops, upset the others. */
    if (tally->evidence <= (tally->stopped_unasked ? EVIDENCE_VICTIM : EVIDENCE_NONE))
        return false;
    generation->first_error_ms = MIN(generation->first_error_ms, core->now_ms);
    /* After a restart, the hosts that have yet to dial again may know where the peer went. */
    if (tally->evidence == EVIDENCE_VICTIM && tally->in_touch < (int)generation->members->len &&
        !core_due(core, core->patient_until_ms))
        return false;
    int64_t window_ms = tally->evidence == EVIDENCE_VICTIM ? VICTIMS_WINDOW_MS : ERROR_WINDOW_MS;
    return tally->starting + tally->running == 0 ||
           core_due(core, generation->first_error_ms + window_ms);
}

/* Once a rank has finished the rest are about to, so only a host that cannot wait stops them. */
static char *reason_to_shrink(const struct job *job, bool is_finishing) {
    const struct member *shrunk = NULL;
    FOR_EACH (struct member, member, job->generation.members) {
        const struct allocation *allocation = member->allocation;
        if (member->state == MEMBER_STOPPED || allocation->granted >= member->size)
            continue;
        if (is_finishing && !allocation->host->departure &&
            host_deadline(allocation->host) == NEVER)
            continue;
        char *reason = explain_withdrawal(member);
        if (reason)
            return reason;
        shrunk = member;
    }
    if (shrunk && job->generation.yields_to)
        return g_strdup_printf("job %u needs some of its slots", job->generation.yields_to);
    return shrunk || (job->shortage && !is_finishing) ? g_strdup("it was scaled") : NULL;
}

static char *reason_to_grow(struct core *core, struct job *job) {
    /* No rank would survive the reset yet. */
    if (job->policy.needs_survivor && !job->is_in_place)
        return NULL;
    int ranks = 0;
    FOR_EACH (struct allocation, allocation, job->allocations)
        ranks += allocation_ready_slots(allocation);
    if (!job->policy.whole_hosts)
        ranks = job_units(job, allocation_ready_slots);
    if (ranks <= job->generation.world_size ||
        job_units(job, allocation_ready_slots) < job_floor(job)) {
        job->settling_since_ms = NEVER;
        return NULL;
    }
    bool has_settled = job_has_settled(core, job);
    if (job->policy.grow == GROW_AFTER_WRITE && job->generation.write_watch != WRITE_SEEN) {
        if (job->generation.write_watch == WRITE_UNWATCHED)
            watch_writes(core, job);
        return NULL;
    }
    return has_settled ? explain_growth(job) : NULL;
}

/* Ranks that have agreed to leave do so at about the same time, and need not be aborted. */
static bool waits_for_the_rest(struct core *core, struct job *job, const struct tally *tally) {
    struct generation *generation = &job->generation;
    generation->first_error_ms = MIN(generation->first_error_ms, core->now_ms);
    return tally->running > 0 && !core_due(core, generation->first_error_ms + ERROR_WINDOW_MS);
}

static char *reason_to_reset(struct core *core, struct job *job, const struct tally *tally) {
    const struct generation *generation = &job->generation;
    if (generation->is_wrong_size)
        return g_strdup("its state is for another size");
    if (tally->stopped_unasked && generation->invitation && waits_for_the_rest(core, job, tally))
        return NULL;
    if (tally->stopped_unasked)
        return g_strdup(generation->invitation)
                   ?: explain_withdrawal(tally->stopped_unasked)
                   ?: g_strdup_printf("host %s stopped its ranks", tally->stopped_unasked->host);
    if (tally->evidence != EVIDENCE_NONE || generation->is_cut_off)
        return NULL;
    g_autofree char *reason = reason_to_shrink(job, tally->finished > 0);
    bool can_wait = !reason;
    if (!reason && tally->finished == 0)
        reason = reason_to_grow(core, job);
    if (reason)
        job->generation.stop_is_free = can_wait ? job->is_owed_growth : generation->yields_to != 0;
    if (reason && job->is_in_place && !in_place_invite(core, job, reason, can_wait))
        return NULL;
    return g_steal_pointer(&reason);
}

void generation_advance(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    struct tally tally = take_tally(core, generation);
    if (tally.finished == generation->world_size) {
        generation_announce(core, job);
        job_succeed(core, job);
        return;
    }
    if (has_failed(core, job, &tally)) {
        stop_begin(core, job, false, NULL);
        return;
    }
    g_autofree char *reason = reason_to_reset(core, job, &tally);
    if (reason) {
        stop_begin(core, job, true, reason);
        return;
    }
    FOR_EACH (struct member, member, generation->members)
        if (member->state == MEMBER_PLACED && generation->store_port)
            member_start(core, member);
    if (tally.starting == 0)
        generation_announce(core, job);
    if (tally.evidence == EVIDENCE_NONE && !tally.stopped_unasked &&
        (tally.starting == 0 || core_due(core, generation->started_ms + SPAWN_WAIT_MS)))
        watchdog_advance(core, job);
}
