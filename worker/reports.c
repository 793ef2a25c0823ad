/* What the agent tells the coordinator about its host and its jobs. Messages borrow strings. */
#include "common/arena.h"
#include "proto/version.h"
#include "worker/dedicated_agent.h"
#include "worker/machine/gpus.h"
#include "worker/machine/limits.h"

static Wire__HostState *describe_host(const struct agent *agent, GPtrArray *arena) {
    Wire__HostState *state = arena_alloc(arena, 1, sizeof *state);
    wire__host_state__init(state);
    state->n_gpus = gpus_count(agent->gpus);
    if (agent->options->slots >= 0)
        state->n_gpus = MIN(state->n_gpus, (size_t)agent->options->slots);
    state->gpus = arena_alloc(arena, state->n_gpus, sizeof(void *));
    for (size_t i = 0; i < state->n_gpus; i++) {
        const struct gpu *gpu = gpus_at(agent->gpus, i);
        Wire__Gpu *told = state->gpus[i] = arena_alloc(arena, 1, sizeof *told);
        wire__gpu__init(told);
        told->id = gpu->id;
        told->model = gpu->model;
        told->memory_total = gpu->memory_total;
        told->memory_free = gpu->memory_free;
        told->fault = empty_if_null(gpu->fault);
    }
    if (agent->health)
        health_describe(agent->health, state);
    FOR_EACH (struct tenant, tenant, agent->tenants)
        if (tenant->tenancy.is_stuck)
            state->health_fault = STUCK_FAULT;
    departure_describe(agent->departure, state);
    return state;
}

static Wire__RankReport *describe_rank(const struct tenancy *tenancy, const struct place *place,
                                       GPtrArray *arena) {
    static const Wire__RankReport__State states[] = {
        [PLACE_STARTING] = WIRE__RANK_REPORT__STATE__STARTING,
        [PLACE_RUNNING] = WIRE__RANK_REPORT__STATE__RUNNING,
        [PLACE_EXITED] = WIRE__RANK_REPORT__STATE__EXITED,
        [PLACE_NOT_SPAWNED] = WIRE__RANK_REPORT__STATE__NOT_SPAWNED,
    };
    Wire__RankReport *rank = arena_alloc(arena, 1, sizeof *rank);
    wire__rank_report__init(rank);
    rank->state = states[place->state];
    rank->pid = place->pid;
    rank->exit_code = place->exit_code;
    rank->signal = place->signo;
    rank->after_notice = place->after_notice;
    rank->by_our_signal = place->by_our_signal;
    rank->had_raised = place->had_raised;
    rank->out_of_memory = place->out_of_memory;
    rank->is_alive = place->is_alive;
    rank->lost_peer = place->lost_peer;
    rank->has_resumed = place->has_resumed;
    rank->gpus = tenancy_other_gpus(tenancy, place);
    rank->n_gpus = rank->gpus ? g_strv_length(rank->gpus) : 0;
    rank->message = empty_if_null(place->message);
    return rank;
}

static Wire__Vitals *describe_vitals(const struct tenant *tenant, int local_rank,
                                     GPtrArray *arena) {
    Wire__Vitals *vitals = arena_alloc(arena, 1, sizeof *vitals);
    wire__vitals__init(vitals);
    return tenant->watchdog.answered && watchdog_describe(tenant, local_rank, vitals) ? vitals
                                                                                      : NULL;
}

/* However many ranks fail at once, a hello must hold the last words of all. */
static char *fitting_end(const struct agent *agent, char *words) {
    if (!*words)
        return words;
    size_t ranks = 0, length = strlen(words);
    FOR_EACH (struct tenant, tenant, agent->tenants)
        ranks += tenant->tenancy.size;
    return words + length - MIN(length, MESSAGE_MAX_BYTES / 4 / MAX(ranks, 1));
}

static Wire__JobReport *describe_job(const struct tenant *tenant, GPtrArray *arena) {
    const struct tenancy *tenancy = &tenant->tenancy;
    Wire__JobReport *report = arena_alloc(arena, 1, sizeof *report);
    wire__job_report__init(report);
    report->job = tenant->job->job;
    report->prepare_serial = tenancy->prepare_serial;
    report->ready = tenancy->ready;
    report->spawn_error = empty_if_null(tenancy->spawn_error);
    report->spawn_exit_code = tenancy->spawn_exit_code;
    report->spawn_error_is_transient = tenancy->spawn_exit_code == 0;
    report->generation = tenancy->generation;
    report->has_processes = tenancy_is_busy(tenancy);
    report->saw_write = tenant->saw_write;
    report->store_port = tenant->store ? tenant->store_port : 0;
    report->is_in_place = tenancy->is_in_place;
    report->warm = tenancy_warm(tenancy);
    report->keeps_home_ranks = tenancy->keeps_home_ranks;
    report->home_ranks = arena_alloc(arena, tenancy->residents->len, sizeof(int));
    report->n_home_ranks = tenancy_home_ranks(tenancy, report->home_ranks);
    report->kept_size = tenancy->kept_size;
    report->awaits_rejoin = tenancy_awaits_rejoin(tenancy);
    report->is_quiet = tenant->watchdog.is_quiet;
    report->survey_serial = tenant->watchdog.answered;
    report->n_ranks = tenancy->size;
    report->ranks = arena_alloc(arena, report->n_ranks, sizeof(void *));
    for (int i = 0; i < tenancy->size; i++) {
        report->ranks[i] = describe_rank(tenancy, &tenancy->places[i], arena);
        report->ranks[i]->message = fitting_end(tenant->agent, report->ranks[i]->message);
        report->ranks[i]->vitals = describe_vitals(tenant, i, arena);
    }
    return report;
}

void report_hello(struct agent *agent) {
    const struct agent_options *options = agent->options;
    g_autoptr(GPtrArray) arena = arena_new();
    struct address_text local = link_local_address(uplink_link(agent->uplink));
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.version = MUSTER_VERSION;
    hello.name = (char *)options->name;
    hello.incarnation = agent->incarnation;
    hello.address = (char *)(options->address ?: local.text);
    hello.cpus = options->slots >= 0 ? options->slots : limits_cpu_count("/");
    hello.labels = options->labels;
    hello.n_labels = options->labels ? g_strv_length(options->labels) : 0;
    hello.state = describe_host(agent, arena);
    hello.jobs = arena_alloc(arena, agent->tenants->len, sizeof(void *));
    FOR_EACH (struct tenant, tenant, agent->tenants)
        hello.jobs[hello.n_jobs++] = describe_job(tenant, arena);
    struct known_settings known = version_own_settings();
    g_ptr_array_add(arena, known.numbers);
    hello.known_settings = known.numbers;
    hello.n_known_settings = known.count;
    hello.stamp = clock_now_ms();
    Wire__JobSpec dedicated_job;
    node_introduce(agent->node, &hello, &dedicated_job);
    uplink_send(agent->uplink, &hello.base);
}

void report_host(struct agent *agent) {
    g_autoptr(GPtrArray) arena = arena_new();
    uplink_send(agent->uplink, &describe_host(agent, arena)->base);
}

void report_job(const struct tenant *tenant) {
    g_autoptr(GPtrArray) arena = arena_new();
    uplink_send(tenant->agent->uplink, &describe_job(tenant, arena)->base);
}

void report_released(struct agent *agent, uint64_t job) {
    Wire__Released released = WIRE__RELEASED__INIT;
    released.job = job;
    uplink_send(agent->uplink, &released.base);
}
