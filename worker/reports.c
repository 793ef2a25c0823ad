/* Messages borrow their strings. */
#include "worker/reports.h"

#include "common/arena.h"
#include "common/each.h"
#include "os/clock.h"
#include "os/disk/late_write.h"
#include "os/log/queue.h"
#include "proto/version.h"
#include "worker/adapter.h"
#include "worker/cache/cache.h"
#include "worker/checks/address_watch.h"
#include "worker/checks/health.h"
#include "worker/core/job/assignment.h"
#include "worker/core/job/successors.h"
#include "worker/core/job/watchdog.h"
#include "worker/history.h"
#include "worker/machine/activity.h"
#include "worker/machine/gpus.h"
#include "worker/machine/limits.h"
#include "worker/machine/locality.h"
#include "worker/rank_session.h"
#include "worker/transfer/transfer_port.h"
#include "worker/uplink.h"

static Wire__HostState *describe_host(const struct agent_services *services, GPtrArray *arena) {
    Wire__HostState *state = arena_alloc(arena, 1, sizeof *state);
    wire__host_state__init(state);
    state->n_gpus = gpus_count(services->gpus);
    if (services->options->slots >= 0)
        state->n_gpus = MIN(state->n_gpus, (size_t)services->options->slots);
    state->gpus = arena_alloc(arena, state->n_gpus, sizeof(void *));
    for (size_t i = 0; i < state->n_gpus; i++) {
        const struct gpu *gpu = gpus_at(services->gpus, i);
        Wire__Gpu *told = state->gpus[i] = arena_alloc(arena, 1, sizeof *told);
        wire__gpu__init(told);
        told->id = gpu->id;
        told->model = gpu->model;
        told->memory_total = gpu->memory_total;
        told->memory_free = gpu->memory_free;
        told->fault = empty_if_null(gpu->fault);
        struct gpu_location location = locality_of_gpu(gpus_locality(services->gpus), i);
        told->socket = location.socket;
        told->numa_node = location.numa_node;
        told->pci_switch = location.pci_switch;
    }
    state->addresses = address_watch_list(services->addresses);
    state->n_addresses = g_strv_length(state->addresses);
    if (services->health)
        health_describe(services->health, state);
    if (local_host_is_stuck(&services->host))
        state->health_fault = STUCK_FAULT;
    const struct shutdown *shutdown = &services->host.shutdown;
    state->departure = empty_if_null(shutdown->reason);
    state->departs_in =
        shutdown->deadline_ms == NEVER ? NEVER : MAX(shutdown->deadline_ms - clock_now_ms(), 0);
    return state;
}

static Wire__RankReport *describe_rank(const struct local_job *job, const struct local_rank *local,
                                       GPtrArray *arena) {
    static const Wire__RankReport__State states[] = {
        [LOCAL_RANK_STARTING] = WIRE__RANK_REPORT__STATE__STARTING,
        [LOCAL_RANK_RUNNING] = WIRE__RANK_REPORT__STATE__RUNNING,
        [LOCAL_RANK_EXITED] = WIRE__RANK_REPORT__STATE__EXITED,
        [LOCAL_RANK_NOT_SPAWNED] = WIRE__RANK_REPORT__STATE__NOT_SPAWNED,
    };
    Wire__RankReport *rank = arena_alloc(arena, 1, sizeof *rank);
    wire__rank_report__init(rank);
    rank->state = states[local->state];
    rank->pid = local->pid;
    rank->exit_code = local->exit_code;
    rank->signal = local->signo;
    rank->after_notice = local->after_notice;
    rank->by_our_signal = local->by_our_signal;
    rank->had_raised = local->had_raised;
    rank->exit_took = local->exit_took_ms;
    rank->out_of_memory = local->out_of_memory;
    rank->is_alive = local->is_alive;
    rank->lost_peer = local->lost_peer;
    rank->has_resumed = local->has_resumed;
    rank->gpus = local_job_other_gpus(job, local);
    rank->n_gpus = rank->gpus ? g_strv_length(rank->gpus) : 0;
    rank->message = empty_if_null(local->message);
    return rank;
}

static Wire__Vitals *describe_vitals(const struct process *process, GPtrArray *arena) {
    static const Wire__Vitals__Activity activities[] = {
        [ACTIVITY_ASLEEP] = WIRE__VITALS__ACTIVITY__ASLEEP,
        [ACTIVITY_WAITING] = WIRE__VITALS__ACTIVITY__WAITING,
        [ACTIVITY_BUSY] = WIRE__VITALS__ACTIVITY__BUSY,
        [ACTIVITY_STOPPED] = WIRE__VITALS__ACTIVITY__STOPPED,
    };
    const struct vitals *seen = &process->vitals;
    int64_t now_ms = clock_now_ms(), pause_end_ms = watchdog_pause_end(process);
    Wire__Vitals *vitals = arena_alloc(arena, 1, sizeof *vitals);
    wire__vitals__init(vitals);
    vitals->has_beaten = !watchdog_is_starting(process, now_ms);
    vitals->quiet_for = now_ms - (vitals->has_beaten ? seen->last_beat_ms : seen->since_ms);
    vitals->beating_for = vitals->has_beaten ? now_ms - seen->first_beat_ms : 0;
    vitals->unpaused_for = pause_end_ms ? MAX(now_ms - pause_end_ms, 0) : NEVER;
    const struct local_pace *pace = &process_rank(process)->pace;
    vitals->step = seen->has_heartbeats ? seen->pulse.step : pace_numbers(pace).step;
    vitals->collectives =
        seen->collectives < 0 && pace->hooks.pid ? pace->collectives : seen->collectives;
    vitals->is_unresponsive = seen->owes_answer && seen->pulse.has_page;
    vitals->activity = activities[seen->activity];
    return vitals;
}

static void add_vitals(Wire__JobReport *report, struct local_job *job, GPtrArray *arena) {
    rank_session_read_pulses(job);
    FOR_EACH (struct process, process, job->processes)
        if (process_is_running_rank(process))
            report->ranks[process->local_rank]->vitals = describe_vitals(process, arena);
}

/* However many ranks fail at once, a hello must hold the last output of all. */
static char *fitting_end(const struct agent_services *services, char *text) {
    if (!*text)
        return text;
    size_t ranks = 0, length = strlen(text);
    FOR_EACH (struct local_job, job, services->host.jobs)
        ranks += job->size;
    return text + length - MIN(length, MESSAGE_MAX_BYTES / 4 / MAX(ranks, 1));
}

static Wire__JobReport *describe_job(struct local_job *job, GPtrArray *arena) {
    const struct job_runner *runner = job->runner;
    Wire__JobReport *report = arena_alloc(arena, 1, sizeof *report);
    wire__job_report__init(report);
    report->job = runner->prepare->job;
    report->prepare_serial = job->prepare_serial;
    report->ready = job->ready;
    report->spawn_error = empty_if_null(job->spawn_error);
    report->spawn_exit_code = job->spawn_exit_code;
    report->spawn_error_is_transient = job->spawn_exit_code == 0;
    report->generation = job->generation;
    report->has_processes = local_job_is_busy(job);
    report->saw_write = job->saw_write;
    report->store_port = runner->store ? runner->store_port : 0;
    report->is_in_place = job->is_in_place;
    report->warm = local_job_count_warm(job);
    report->keeps_home_ranks = job->keeps_home_ranks;
    report->home_ranks = arena_alloc(arena, job->processes->len, sizeof(int));
    report->n_home_ranks = local_job_home_ranks(job, report->home_ranks);
    report->is_warming = successors_are_warming(job);
    report->awaits_code = job->code == CODE_COMING;
    report->cache = cache_describe(runner->cache, arena);
    report->kept_size = job->kept_size;
    report->awaits_rejoin = local_job_awaits_rejoin(job);
    report->is_quiet = job->watchdog.is_quiet;
    report->survey_serial = local_job_answered_survey(job);
    report->n_ranks = job->size;
    report->ranks = arena_alloc(arena, report->n_ranks, sizeof(void *));
    for (int i = 0; i < job->size; i++) {
        report->ranks[i] = describe_rank(job, &job->ranks[i], arena);
        report->ranks[i]->message = fitting_end(runner->services, report->ranks[i]->message);
    }
    if (job->watchdog.answered)
        add_vitals(report, job, arena);
    return report;
}

/* A spec takes from `room`. A job that is released is not to be adopted. */
static Wire__JobMemory *describe_memory(const struct local_job *job, size_t *room,
                                        GPtrArray *arena) {
    const struct job_runner *runner = job->runner;
    if (job->is_released)
        return NULL;
    Wire__JobMemory *memory = arena_alloc(arena, 1, sizeof *memory);
    wire__job_memory__init(memory);
    memory->job_id = runner->prepare->job_id;
    size_t size = wire__job_spec__get_packed_size(runner->prepare->spec);
    if (size <= *room) {
        memory->spec = runner->prepare->spec;
        *room -= size;
    }
    if (runner->start) {
        memory->start = arena_alloc(arena, 1, sizeof *memory->start);
        *memory->start = *runner->start;
        memory->start->n_store_clients = memory->start->other_store_clients.len = 0;
        memory->start_age = clock_now_ms() - runner->started_ms;
    }
    return memory;
}

void report_hello(struct agent_services *services) {
    const struct agent_options *options = services->options;
    g_autoptr(GPtrArray) arena = arena_new();
    struct address_text local = link_local_address(uplink_link(services->uplink));
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.version = MUSTER_VERSION;
    hello.name = (char *)options->name;
    hello.incarnation = services->incarnation;
    hello.address = (char *)(options->address ?: local.text);
    transfer_port_open_at(services->transfer_port, hello.address);
    transfer_port_describe(services->transfer_port, &hello);
    hello.cpus = options->slots >= 0 ? options->slots : limits_cpu_count("/");
    hello.labels = options->labels;
    hello.n_labels = options->labels ? g_strv_length(options->labels) : 0;
    hello.state = describe_host(services, arena);
    hello.jobs = arena_alloc(arena, services->host.jobs->len, sizeof(void *));
    size_t room = MESSAGE_MAX_BYTES / 2;
    FOR_EACH (struct local_job, job, services->host.jobs) {
        hello.jobs[hello.n_jobs] = describe_job(job, arena);
        hello.jobs[hello.n_jobs++]->memory = describe_memory(job, &room, arena);
    }
    hello.history = history_tell(services->history);
    /* Its state directory is new each time, and its name is made from its address. */
    if (options->is_embedded)
        hello.history->n_incarnations = 0;
    struct known_settings known = version_own_settings();
    g_ptr_array_add(arena, known.numbers);
    hello.vouches = true;
    hello.known_settings = known.numbers;
    hello.n_known_settings = known.count;
    hello.stamp = clock_now_ms();
    if (services->adapter->on_hello)
        services->adapter->on_hello(services->adapter_context, &hello);
    uplink_send(services->uplink, &hello.base);
}

void report_host(struct agent_services *services) {
    g_autoptr(GPtrArray) arena = arena_new();
    uplink_send(services->uplink, &describe_host(services, arena)->base);
}

void report_job(struct agent_services *services, struct local_job *job) {
    g_autoptr(GPtrArray) arena = arena_new();
    uplink_send(services->uplink, &describe_job(job, arena)->base);
}

void report_refusal(struct agent_services *services, const Wire__Prepare *prepare, const char *why,
                    int exit_code) {
    Wire__JobReport report = WIRE__JOB_REPORT__INIT;
    report.job = prepare->job;
    report.prepare_serial = prepare->serial;
    report.generation = -1;
    report.spawn_error = (char *)why;
    report.spawn_exit_code = exit_code;
    report.spawn_error_is_transient = exit_code == 0;
    uplink_send(services->uplink, &report.base);
}

void report_released(struct agent_services *services, uint64_t key) {
    Wire__Released released = WIRE__RELEASED__INIT;
    released.job = key;
    uplink_send(services->uplink, &released.base);
}

static int64_t if_long(int64_t wait_ms) {
    return wait_ms >= SECOND_MS ? wait_ms : 0;
}

void report_heartbeat(struct agent_services *services, bool needs_echo) {
    Wire__Heartbeat beat = WIRE__HEARTBEAT__INIT;
    beat.stamp = clock_now_ms();
    beat.needs_no_echo = !needs_echo;
    beat.challenge = services->host.liveness.challenge;
    beat.disk_wait = if_long(late_write_wait_ms());
    beat.stderr_wait = if_long(log_queue_wait_ms());
    uplink_send(services->uplink, &beat.base);
}

void report_farewell(struct agent_services *services) {
    FOR_EACH (struct local_job, job, services->host.jobs)
        report_job(services, job);
    Wire__Farewell farewell = WIRE__FAREWELL__INIT;
    farewell.name = (char *)services->options->name;
    farewell.incarnation = services->incarnation;
    farewell.was_planned = true;
    uplink_send(services->uplink, &farewell.base);
}
