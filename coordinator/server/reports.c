#include "coordinator/server/reports.h"

#include "common/arena.h"
#include "common/prefetch.h"
#include "coordinator/coordinator.h"
#include "coordinator/core/addresses.h"
#include "coordinator/core/core.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/rounds.h"
#include "coordinator/server/cache/messages.h"
#include "coordinator/server/memories.h"
#include "os/clock.h"

/* So that no sum of a pace's numbers overflows. */
#define PACE_MAX (INT64_C(1) << 48)
#define STEPS_MAX (UINT64_C(1) << 40)

struct host_report reports_read_host(const Wire__HostState *state, GPtrArray *arena) {
    struct host_gpu *gpus = arena_alloc(arena, state->n_gpus, sizeof *gpus);
    for (size_t i = 0; i < state->n_gpus; i++) {
        const Wire__Gpu *gpu = state->gpus[i];
        gpus[i] = (struct host_gpu){gpu->id,
                                    gpu->model,
                                    gpu->memory_total,
                                    gpu->memory_free,
                                    null_if_empty(gpu->fault),
                                    .socket = gpu->socket,
                                    .numa_node = gpu->numa_node,
                                    .pci_switch = gpu->pci_switch};
    }
    return (struct host_report){
        .gpus = gpus,
        .gpu_count = state->n_gpus,
        .checks_health = state->checks_health,
        .health_serial = state->health_serial,
        .health_fault = null_if_empty(state->health_fault),
        .shutdown_reason = null_if_empty(state->departure),
        .shutdown_in_ms = CLAMP(state->departs_in, 0, NEVER),
    };
}

static struct rank_progress *read_progress(const Wire__Vitals *vitals, GPtrArray *arena) {
    static const enum rank_activity activities[] = {
        [WIRE__VITALS__ACTIVITY__ASLEEP] = RANK_IS_ASLEEP,
        [WIRE__VITALS__ACTIVITY__WAITING] = RANK_IS_WAITING,
        [WIRE__VITALS__ACTIVITY__BUSY] = RANK_IS_BUSY,
        [WIRE__VITALS__ACTIVITY__STOPPED] = RANK_IS_STOPPED,
    };
    struct rank_progress *told = arena_alloc(arena, 1, sizeof *told);
    *told = (struct rank_progress){
        .activity =
            activities[(size_t)vitals->activity < G_N_ELEMENTS(activities) ? vitals->activity : 0],
        .has_heartbeat = vitals->has_beaten,
        .is_unresponsive = vitals->is_unresponsive,
        .quiet_for_ms = vitals->quiet_for,
        .heartbeats_for_ms = vitals->beating_for,
        .unpaused_for_ms = vitals->unpaused_for,
        .step = vitals->step,
        .collectives = vitals->collectives,
    };
    return told;
}

static struct rank read_rank(const Wire__RankReport *rank, GPtrArray *arena) {
    static const enum rank_state states[] = {
        [WIRE__RANK_REPORT__STATE__STARTING] = RANK_STARTING,
        [WIRE__RANK_REPORT__STATE__RUNNING] = RANK_RUNNING,
        [WIRE__RANK_REPORT__STATE__EXITED] = RANK_EXITED,
        [WIRE__RANK_REPORT__STATE__NOT_SPAWNED] = RANK_NOT_SPAWNED,
    };
    return (struct rank){
        .state = (size_t)rank->state < G_N_ELEMENTS(states) ? states[rank->state] : RANK_RUNNING,
        .pid = rank->pid,
        .exit_code = CLAMP(rank->exit_code, 0, 255),
        .signo = CLAMP(rank->signal, 0, 127),
        .after_notice = rank->after_notice,
        .by_our_signal = rank->by_our_signal,
        .had_raised = rank->had_raised,
        .out_of_memory = rank->out_of_memory,
        .is_alive = rank->is_alive,
        .lost_peer = rank->lost_peer,
        .has_resumed = rank->has_resumed,
        .exit_took_ms = MIN(rank->exit_took, UINT8_MAX),
        .progress = rank->vitals ? read_progress(rank->vitals, arena) : NULL,
        .gpus = rank->gpus,
        .gpu_count = rank->n_gpus,
        .message = null_if_empty(rank->message),
    };
}

static struct rank *read_ranks(const Wire__JobReport *report, GPtrArray *arena) {
    struct rank *ranks = arena_alloc(arena, report->n_ranks, sizeof *ranks);
    for (size_t i = 0; i < report->n_ranks; i++)
        ranks[i] = read_rank(report->ranks[i], arena);
    return ranks;
}

static struct rank *unfold_ranks(const Wire__JobReport *report, size_t count, GPtrArray *arena) {
    struct rank model = read_rank(report->ranks[0], arena);
    struct rank *ranks = arena_alloc(arena, count, sizeof *ranks);
    for (size_t i = 0; i < count; i++) {
        ranks[i] = model;
        ranks[i].pid = report->folded_pids[i];
    }
    return ranks;
}

struct job_report reports_read_job(const Wire__JobReport *report, GPtrArray *arena) {
    size_t folded = report->n_ranks == 1 ? MIN(report->n_folded_pids, FOLDED_RANKS_MAX) : 0;
    return (struct job_report){
        .job = report->job,
        .prepare_serial = report->prepare_serial,
        .ready = MAX(report->ready, 0),
        .spawn_error = {null_if_empty(report->spawn_error), report->spawn_exit_code,
                        report->spawn_error_is_transient},
        .generation = MIN(report->generation, G_MAXINT / 2),
        .has_processes = report->has_processes,
        .saw_write = report->saw_write,
        .is_in_place = report->is_in_place,
        .awaits_rejoin = report->awaits_rejoin,
        .is_quiet = report->is_quiet,
        .warm = MAX(report->warm, 0),
        .is_warming = report->is_warming,
        .awaits_code = report->awaits_code,
        .keeps_home_ranks = report->keeps_home_ranks,
        .home_ranks = report->home_ranks,
        .home_rank_count = report->n_home_ranks,
        .kept_size = MAX(report->kept_size, 0),
        .query_serial = report->survey_serial,
        .store_port = (uint16_t)report->store_port,
        .ranks = folded ? unfold_ranks(report, folded, arena) : read_ranks(report, arena),
        .rank_count = folded ?: report->n_ranks,
        .cache = cache_read_report(report, arena),
    };
}

static int64_t bounded(uint64_t number) {
    return (int64_t)MIN(number, (uint64_t)PACE_MAX);
}

/* NaN comes out as the least. */
static double within(double number, double least, double most) {
    return number > least ? MIN(number, most) : least;
}

static int64_t moment(bool has_come, uint64_t age_ms, int64_t now_ms) {
    return has_come ? now_ms - bounded(age_ms) : NEVER;
}

static struct pace read_pace(const Wire__RankPace *said, int64_t now_ms) {
    return (struct pace){
        .heard_ms = now_ms,
        .steps = (int64_t)MIN(said->steps, STEPS_MAX),
        .step = said->step,
        .is_numbered = said->is_numbered,
        .from_step = within(said->from_step, 0, STEPS_MAX),
        .to_step = within(said->to_step, 0, STEPS_MAX),
        .fallen_steps = (int64_t)MIN(said->fallen_steps, STEPS_MAX),
        .has_new_optimizer = said->has_new_optimizer,
        .first_step_ms = moment(said->steps, said->first_step_age, now_ms),
        .last_step_ms = moment(said->steps, said->last_step_age, now_ms),
        .active_ms = moment(said->steps, said->quiet_for, now_ms),
        .usual_step_us = bounded(said->usual_step_us),
        .longest_step_us = bounded(said->longest_step_us),
        .steps_per_second = within(said->steps_per_second, 0, STEPS_MAX),
        .wait_share = within(said->wait_share, 0, 1),
        .has_hooks = said->has_hooks,
        .collectives = bounded(said->collectives),
        .waiting_since_ms = moment(said->is_waiting, said->waiting_for, now_ms),
        .waited_us = bounded(said->waited_us),
        .imports_ms = bounded(said->imports),
        .loading_ms = bounded(said->loading),
        .saving_ms = bounded(said->saving),
        .paused_ms = bounded(said->paused),
        .final_saving_ms = bounded(said->final_saving),
        .is_saving = said->is_saving,
        .is_stopped = said->is_stopped,
        .is_paused = said->is_paused,
        .has_ended = said->has_ended,
        .cpu_percent = said->cpu_percent,
        .gpu_percent = said->gpu_percent,
        .memory_bytes = bounded(said->memory),
    };
}

static struct rank_pace_report read_rank_pace(const Wire__RankPace *said, int64_t now_ms,
                                              GPtrArray *arena) {
    size_t count = said->n_samples / 3;
    struct step_sample *samples = arena_alloc(arena, count, sizeof *samples);
    int64_t last = (int64_t)MIN(said->steps, STEPS_MAX);
    size_t first = count;
    for (; first > 0; first--) {
        const uint64_t *three = &said->samples[3 * (first - 1)];
        int64_t steps = bounded(three[0]), took_us = bounded(three[1]);
        if (steps == 0 || steps > last)
            break;
        samples[first - 1] =
            (struct step_sample){last, steps, took_us, MIN(bounded(three[2]), took_us)};
        last -= steps;
    }
    return (struct rank_pace_report){read_pace(said, now_ms), count ? samples + first : NULL,
                                     count - first};
}

static struct pace_report read_paces(const Wire__PaceReport *report, int64_t now_ms,
                                     GPtrArray *arena) {
    struct rank_pace_report *ranks = arena_alloc(arena, report->n_ranks, sizeof *ranks);
    for (size_t i = 0; i < report->n_ranks; i++)
        ranks[i] = read_rank_pace(report->ranks[i], now_ms, arena);
    return (struct pace_report){report->job, report->generation, ranks, report->n_ranks};
}

/* All that has been taken so far is written by the end of this batch. */
static void *begin_receipt(void *self) {
    const struct host *host = session_host(self);
    return host ? g_memdup2(&host->output_taken, sizeof host->output_taken) : NULL;
}

static void note_late_receipt(struct session *session) {
    if (clock_now_ms() - session->receipt_asked_ms > SECOND_MS)
        core_output_was_held(rounds_input(session->pool->rounds), session_host(session));
}

static void send_receipt(void *self, void *sequence) {
    struct session *session = self;
    if (!sequence || !session_host(session))
        return;
    note_late_receipt(session);
    session->receipt_asked_ms = clock_now_ms();
    Wire__OutputTaken receipt = WIRE__OUTPUT_TAKEN__INIT;
    receipt.sequence = *(uint64_t *)sequence;
    link_send(session->link, &receipt.base);
}

static void take_output(struct session *session, struct core *core, struct host *host,
                        const Wire__Output *output) {
    static const struct disk_task receipt = {begin_receipt, NULL, send_receipt, g_free};
    struct job_record *record = job_records_find(session->pool->records, output->job);
    Wire__Output kept = *output;
    kept.job = 0;
    kept.incarnation = host->incarnation;
    kept.host = host->name;
    if (core_job_output(core, host, output->sequence, output->job, output->generation,
                        output->rank) &&
        record && !record->job->is_pending && job_record_add_output(record, &kept))
        core_job_data_changed(core, output->job);
    if (!session->receipt)
        session->receipt = disk_request_new(session->pool->records->disk, &receipt, session);
    if (!disk_request_is_pending(session->receipt))
        session->receipt_asked_ms = clock_now_ms();
    disk_request_post(session->receipt);
}

static void send_echo(struct session *session, const Wire__Heartbeat *beat) {
    Wire__Heartbeat echo = WIRE__HEARTBEAT__INIT;
    Wire__Mark mark;
    echo.stamp = beat->stamp;
    echo.pace_period = core_pace_period_ms(session->pool->core);
    echo.mark = memories_mark(session->pool->core, &mark);
    link_send_now(session->link, &echo.base);
}

static struct link_report read_findings(const Wire__Findings *said, GPtrArray *arena) {
    struct dial_report *dials = arena_alloc(arena, said->n_probes, sizeof *dials);
    for (size_t i = 0; i < said->n_probes; i++)
        dials[i] =
            (struct dial_report){said->probes[i]->host, null_if_empty(said->probes[i]->error)};
    return (struct link_report){
        .step = (enum link_step)said->step,
        .id = said->id,
        .port = (uint16_t)said->port,
        .mark = said->mark,
        .dials = dials,
        .dial_count = said->n_probes,
        .bytes = said->bytes,
        .elapsed_us = said->elapsed_us,
        .error = null_if_empty(said->transfer_error),
    };
}

void reports_take(struct session *session, struct host *host, const Wire__Message *message) {
    struct rounds *rounds = session->pool->rounds;
    struct core *core = rounds_input(rounds);
    if (message->body_case == WIRE__MESSAGE__BODY_FAREWELL) {
        core_agent_exited(rounds_urgent_input(rounds), host, message->farewell->was_planned);
        return;
    }
    g_autoptr(GPtrArray) arena = arena_new();
    core_host_heard(core, host);
    if (session->receipt && disk_request_is_pending(session->receipt))
        note_late_receipt(session);
    if (message->body_case == WIRE__MESSAGE__BODY_HEARTBEAT) {
        if (!message->heartbeat->needs_no_echo && !session->hello)
            send_echo(session, message->heartbeat);
        session->stderr_wait_ms = message->heartbeat->stderr_wait;
        session->disk_wait_ms = message->heartbeat->disk_wait;
        core_heartbeat(core, session->connection, message->heartbeat->challenge);
    } else if (message->body_case == WIRE__MESSAGE__BODY_OUTPUT) {
        take_output(session, core, host, message->output);
    } else if (message->body_case == WIRE__MESSAGE__BODY_JOB_REPORT) {
        struct job_report report = reports_read_job(message->job_report, arena);
        core_job_report(core, host, &report);
        rounds_expect_report(rounds, &session->owes_report, false);
    } else if (message->body_case == WIRE__MESSAGE__BODY_PACE_REPORT) {
        struct pace_report report = read_paces(message->pace_report, core->now_ms, arena);
        core_pace_report(core, host, &report);
    } else if (message->body_case == WIRE__MESSAGE__BODY_HOST_STATE) {
        struct host_report report = reports_read_host(message->host_state, arena);
        core_host_report(core, host, &report);
        host_set_other_addresses(host, message->host_state->addresses,
                                 message->host_state->n_addresses);
        session->has_reported_host = true;
    } else if (message->body_case == WIRE__MESSAGE__BODY_IMPORT_PLAN) {
        /* A plan names code to run, so it is taken only from a host that has shown a secret. */
        const Wire__ImportPlan *said = message->import_plan;
        if (!session->pool->options->key_is_guessable)
            core_import_plan(core, host, said->job, said->plan.data, said->plan.len);
    } else if (message->body_case == WIRE__MESSAGE__BODY_RANK_STACK) {
        const Wire__RankStack *stack = message->rank_stack;
        core_rank_stack(core, stack->job, stack->id, null_if_empty(stack->main_thread));
    } else if (message->body_case == WIRE__MESSAGE__BODY_LOCATE) {
        cache_answer_locate(session, core, message->locate);
    } else if (message->body_case == WIRE__MESSAGE__BODY_FINDINGS) {
        struct link_report report = read_findings(message->findings, arena);
        core_link_report(core, host, &report);
    } else if (message->body_case == WIRE__MESSAGE__BODY_RELEASED) {
        core_job_released(core, host, message->released->job);
    }
}

void reports_prefetch(void *self) {
    const struct host *host = session_host(self);
    if (!host)
        return;
    prefetch(host->link_node.prev, 1);
    prefetch(host->link_node.next, 1);
    FOR_EACH (struct allocation, allocation, host->allocations) {
        prefetch(allocation, 2);
        const struct node *node = allocation->node;
        prefetch(node, 3);
        if (node)
            prefetch(node->ranks, MIN(node->size, 8));
    }
}
