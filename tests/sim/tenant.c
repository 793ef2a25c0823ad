/* Stands in for worker/tenant.c, orders.c, watchdog.c and warm/, round the real tenancy. */
#include "tests/sim/world.h"

#define SAMPLES_PER_TIMEOUT 10
#define ANSWER_WAIT_MS SECOND_MS
#define TURNS_MAX 100

struct tenant *tenant_find(const struct agent *agent, uint64_t key) {
    FOR_EACH (struct tenant, tenant, agent->tenants)
        if (tenant->workload->id == key)
            return tenant;
    return NULL;
}

void tenant_wake(struct tenant *tenant) {
    timer_after(&tenant->step, 0);
}

static void close_store(struct tenant *tenant) {
    if (tenant->has_store)
        tenant->group->store_has_closed = true;
    tenant->has_store = false;
}

static void open_store(struct tenant *tenant) {
    if (is_before(tenant->agent->machine->forkless_until_ms)) {
        workload_fail_to_spawn(tenant->workload, tenant->agent->machine);
        tenancy_spawn_failed(&tenant->tenancy, NULL, "cannot open the store", 0);
        return;
    }
    REQUIRE(!tenant->group->store_port, "generation %d of job %u has two stores",
            tenant->group->generation, tenant->workload->id);
    tenant->has_store = true;
    tenant->group->store_port = (uint16_t)(10000 + ++world.serial % 50000);
}

void tenant_end(struct tenant *tenant) {
    FOR_EACH (struct resident, resident, tenant->tenancy.residents) {
        ((struct process *)resident->process)->resident = NULL;
        resident_free(&tenant->tenancy, resident);
    }
    tenancy_clear(&tenant->tenancy);
    close_store(tenant);
    struct timer *timers[] = {&tenant->step, &tenant->write, &tenant->tick, &tenant->answers_due,
                              &tenant->imports};
    for (size_t i = 0; i < G_N_ELEMENTS(timers); i++)
        timer_stop(timers[i]);
    g_ptr_array_remove(tenant->agent->tenants, tenant);
}

static void rest(struct tenant *tenant, int64_t wake_ms) {
    timer_at(&tenant->step, wake_ms);
    if (tenant->tenancy.is_released && tenant->tenancy.residents->len == 0) {
        agent_send(tenant->agent, (struct message){MESSAGE_RELEASED, .key = tenant->workload->id});
        tenant_end(tenant);
    }
    departure_reconsider(tenant->agent);
}

static void on_step(void *self) {
    struct tenant *tenant = self;
    for (int turns = 0; turns < TURNS_MAX; turns++) {
        struct effect effect = tenancy_next(&tenant->tenancy, engine.now_ms);
        switch (effect.kind) {
        case EFFECT_NONE:
            rest(tenant, effect.wake_ms);
            return;
        case EFFECT_OPEN_STORE:
            open_store(tenant);
            break;
        case EFFECT_CLOSE_STORE:
            close_store(tenant);
            break;
        case EFFECT_REPORT_HOST:
            report_host(tenant->agent);
            break;
        case EFFECT_REPORT:
            report_job(tenant);
            timer_after(&tenant->step, roll(0, 1));
            return;
        default:
            occupant_act(tenant, &effect);
        }
    }
    violate("the agent of %s spins over job %u", tenant->agent->machine->name,
            tenant->workload->id);
}

static struct process *watched(const struct resident *resident) {
    return resident->local_rank >= 0 && resident->state == RESIDENT_RUNNING ? resident->process
                                                                            : NULL;
}

static void on_tick(void *self) {
    struct tenant *tenant = self;
    const struct job_policy *policy = &tenant->workload->policy;
    bool was_quiet = tenant->is_quiet;
    tenant->is_quiet = false;
    FOR_EACH (struct resident, resident, tenant->tenancy.residents) {
        const struct process *process = watched(resident);
        if (process && !process->has_finished)
            tenant->is_quiet |= !is_before(process->last_beat_ms < NEVER
                                               ? process->last_beat_ms + policy->hang_timeout_ms
                                               : process->placed_ms + policy->startup_timeout_ms);
    }
    if (tenant->is_quiet != was_quiet)
        report_job(tenant);
    if (tenancy_is_busy(&tenant->tenancy))
        timer_after(&tenant->tick, MIN(policy->hang_timeout_ms / SAMPLES_PER_TIMEOUT, SECOND_MS));
}

static void on_answers_due(void *self) {
    struct tenant *tenant = self;
    tenant->survey_answered = tenant->survey_asked;
    report_job(tenant);
}

static void take_survey(struct tenant *tenant, uint32_t serial) {
    if (!tenant->group)
        return;
    bool is_owed = false;
    FOR_EACH (struct resident, resident, tenant->tenancy.residents)
        is_owed |= watched(resident) && watched(resident)->hang == HANG_STOPPED;
    tenant->survey_asked = serial;
    timer_after(&tenant->answers_due, is_owed ? ANSWER_WAIT_MS : 1);
}

static void begin_watch(struct tenant *tenant) {
    tenant->is_quiet = false;
    tenant->survey_asked = tenant->survey_answered = 0;
    timer_stop(&tenant->answers_due);
    FOR_EACH (struct resident, resident, tenant->tenancy.residents) {
        struct process *process = resident->process;
        process->placed_ms = engine.now_ms;
        process->first_beat_ms = process->last_beat_ms = NEVER;
    }
    if (tenant->workload->policy.hang_timeout_ms)
        timer_after(&tenant->tick, 1);
}

static void on_written(void *self) {
    struct tenant *tenant = self;
    tenant->saw_write = true;
    report_job(tenant);
}

static void on_imported(void *self) {
    struct tenant *tenant = self;
    tenant->tenancy.is_preloading = false;
    tenant->tenancy.forks_ahead = tenant->tenancy.wanted ?: tenant->agent->machine->cpus;
    tenant_wake(tenant);
}

/* A fork server is started again when its guess at the ranks' environment proves wrong. */
static void preload(struct tenant *tenant) {
    if (!tenant->has_preloader || (tenant->tenancy.wanted > 0 && chance(20))) {
        tenant->has_preloader = tenant->tenancy.is_preloading = true;
        tenant->tenancy.forks_ahead = 0;
        tenancy_discard_held(&tenant->tenancy);
        timer_after(&tenant->imports, roll_duration(5 * SECOND_MS));
    } else if (!tenant->tenancy.is_preloading) {
        on_imported(tenant);
    }
}

static void take_prepare(struct tenant *tenant, const struct action *prepare) {
    const GArray *homes = prepare->placement.home_ranks;
    tenancy_prepare(&tenant->tenancy,
                    &(struct prepare_order){
                        prepare->serial, prepare->slots, prepare->placement.gpus, prepare->in_place,
                        prepare->warms, homes ? &g_array_index(homes, int, 0) : NULL,
                        homes ? homes->len : 0, prepare->placement.first_rank,
                        prepare->placement.is_in_home_order});
    if (tenant->workload->policy.preloads)
        preload(tenant);
}

static void take_start(struct tenant *tenant, const struct action *start) {
    const struct placement *placement = &start->placement;
    struct start_order order = {start->generation,     start->slots,
                                placement->gpus,       placement->store_port == 0,
                                placement->first_rank, placement->is_in_home_order};
    if (!tenancy_start(&tenant->tenancy, engine.now_ms, &order))
        return;
    close_store(tenant);
    timer_stop(&tenant->write);
    tenant->saw_write = false;
    tenant->group = group_find(tenant->workload, start->generation);
    tenant->first_rank = placement->first_rank;
    begin_watch(tenant);
}

static void take_stop(struct tenant *tenant, const struct action *stop) {
    struct stop_order order = {
        .generation = stop->generation,
        .signo = stop->signo,
        .kill_ms = engine.now_ms + stop->grace_ms,
        .keeps_store = stop->keeps_store,
        .keeps_ranks = stop->in_place,
        .rejoin_by_ms = engine.now_ms + stop->rejoin_ms,
        .has_hung_rank = stop->hung_rank >= 0,
        .hung_rank = MAX(stop->hung_rank, 0),
    };
    tenancy_stop(&tenant->tenancy, engine.now_ms, &order);
}

void tenant_stop_unasked(struct tenant *tenant, int signo, int64_t deadline_ms) {
    int64_t kill_ms = MIN(deadline_ms, engine.now_ms + tenant->workload->policy.grace_ms);
    if (!tenancy_is_busy(&tenant->tenancy) && tenancy_warm(&tenant->tenancy) == 0)
        return;
    tenancy_stop(&tenant->tenancy, engine.now_ms,
                 &(struct stop_order){tenant->tenancy.generation, signo, kill_ms, true});
    tenant_wake(tenant);
}

static void obey(struct tenant *tenant, const struct action *order) {
    struct tenancy *tenancy = &tenant->tenancy;
    bool is_current = order->generation == tenancy->generation;
    switch (order->kind) {
    case ACTION_PREPARE:
        take_prepare(tenant, order);
        break;
    case ACTION_START:
        take_start(tenant, order);
        break;
    case ACTION_STOP:
        take_stop(tenant, order);
        break;
    case ACTION_INVITE:
        tenancy->is_invited |= is_current && !tenancy->is_stopping;
        break;
    case ACTION_SURVEY:
        take_survey(tenant, order->serial);
        break;
    case ACTION_WATCH_WRITES:
        if (is_current && !tenant->write.is_set && !tenant->saw_write)
            timer_after(&tenant->write, roll_duration(8 * SECOND_MS));
        break;
    case ACTION_RELEASE:
        tenancy_release(tenancy);
        break;
    default:
        break;
    }
    tenant_wake(tenant);
}

static struct tenant *tenant_new(struct agent *agent, struct workload *workload) {
    struct tenant *tenant = engine_alloc(sizeof *tenant);
    const struct actor *actor = &agent->machine->agent_actor;
    *tenant = (struct tenant){
        agent,
        workload,
        .step = {on_step, tenant, actor},
        .write = {on_written, tenant, actor},
        .tick = {on_tick, tenant, actor},
        .answers_due = {on_answers_due, tenant, actor},
        .imports = {on_imported, tenant, actor},
    };
    tenancy_init(&tenant->tenancy, agent->taken_gpus);
    tenant->tenancy.startup_timeout_ms = workload->policy.startup_timeout_ms;
    g_ptr_array_add(agent->tenants, tenant);
    return tenant;
}

void tenants_obey(struct agent *agent, const struct action *order) {
    struct tenant *tenant = tenant_find(agent, order->job);
    if (!tenant && order->kind == ACTION_PREPARE)
        tenant = tenant_new(agent, workload_of(order->job));
    if (tenant && !tenant->tenancy.is_released)
        obey(tenant, order);
    else if (!tenant && order->kind == ACTION_RELEASE)
        agent_send(agent, (struct message){MESSAGE_RELEASED, .key = order->job});
}
