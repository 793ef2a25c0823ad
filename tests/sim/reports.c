/* Stands in for worker/reports.c and coordinator/reports.c: from an agent to the core's terms. */
#include "tests/sim/world.h"

static void *arena_alloc(struct message *message, size_t count, size_t size) {
    struct scrap *scrap = g_malloc0(sizeof *scrap + count * size);
    scrap->next = message->arena;
    message->arena = scrap;
    return scrap->memory;
}

static char *keep(struct message *message, const char *text) {
    size_t size = text ? strlen(text) + 1 : 0;
    return text ? memcpy(arena_alloc(message, 1, size), text, size) : NULL;
}

static struct message report_new(enum message_kind kind) {
    struct message message = {kind};
    message.hello = arena_alloc(&message, 1, sizeof *message.hello);
    return message;
}

static struct host_report describe_host(const struct agent *agent, struct message *message) {
    struct machine *machine = agent->machine;
    struct host_gpu *gpus = arena_alloc(message, machine->gpu_count, sizeof *gpus);
    for (int i = 0; i < machine->gpu_count; i++)
        gpus[i] = (struct host_gpu){machine->gpu_ids[i], "",
                                    .fault = machine->gpu_is_faulty[i] ? "XID 79" : NULL};
    int64_t deadline_ms = agent->departure.deadline_ms;
    const char *fault = agent->is_sick ? "its health check failed" : NULL;
    FOR_EACH (struct tenant, tenant, agent->tenants)
        if (tenant->tenancy.is_stuck)
            fault = STUCK_FAULT;
    return (struct host_report){
        .gpus = gpus,
        .gpu_count = machine->gpu_count,
        .checks_health = machine->checks_health,
        .health_serial = agent->health_answered,
        .health_fault = fault,
        .departure = agent->departure.reason,
        .departs_in_ms = deadline_ms == NEVER ? NEVER : MAX(deadline_ms - engine.now_ms, 0),
    };
}

static struct vitals *describe_vitals(const struct process *process, struct message *message) {
    bool has_beaten = process->last_beat_ms < NEVER;
    int steps = process->group ? process->group->steps : 0;
    struct vitals *vitals = arena_alloc(message, 1, sizeof *vitals);
    *vitals = (struct vitals){
        .activity = process->hang == HANG_STOPPED ? RANK_IS_STOPPED
                    : process->hang               ? RANK_IS_ASLEEP
                                                  : RANK_IS_WAITING,
        .has_beaten = has_beaten,
        .is_unresponsive = process->hang == HANG_STOPPED,
        .quiet_for_ms = engine.now_ms - (has_beaten ? process->last_beat_ms : process->placed_ms),
        .beating_for_ms = has_beaten ? engine.now_ms - process->first_beat_ms : 0,
        .unpaused_for_ms = process->has_finished ? 0 : NEVER,
        .step = steps,
        .collectives = steps + !process->hang,
    };
    return vitals;
}

static struct rank describe_rank(const struct tenancy *tenancy, const struct place *place,
                                 struct message *message) {
    static const enum rank_state states[] = {
        [PLACE_STARTING] = RANK_STARTING,
        [PLACE_RUNNING] = RANK_RUNNING,
        [PLACE_EXITED] = RANK_EXITED,
        [PLACE_NOT_SPAWNED] = RANK_NOT_SPAWNED,
    };
    char **other = tenancy_other_gpus(tenancy, place);
    size_t gpu_count = other ? g_strv_length(other) : 0;
    char **gpus = arena_alloc(message, gpu_count, sizeof *gpus);
    for (size_t i = 0; i < gpu_count; i++)
        gpus[i] = keep(message, other[i]);
    return (struct rank){
        .state = states[place->state],
        .pid = place->pid,
        .exit_code = place->exit_code,
        .signo = place->signo,
        .after_notice = place->after_notice,
        .by_our_signal = place->by_our_signal,
        .had_raised = place->had_raised,
        .out_of_memory = place->out_of_memory,
        .is_alive = place->is_alive,
        .lost_peer = place->lost_peer,
        .has_resumed = place->has_resumed,
        .gpus = gpus,
        .gpu_count = gpu_count,
        .message = keep(message, place->message),
    };
}

static struct job_report describe_job(const struct tenant *tenant, struct message *message) {
    const struct tenancy *tenancy = &tenant->tenancy;
    struct rank *ranks = arena_alloc(message, tenancy->size, sizeof *ranks);
    for (int i = 0; i < tenancy->size; i++)
        ranks[i] = describe_rank(tenancy, &tenancy->places[i], message);
    FOR_EACH (struct resident, resident, tenancy->residents)
        if (tenant->survey_answered && resident->local_rank >= 0 &&
            resident->state == RESIDENT_RUNNING)
            ranks[resident->local_rank].vitals = describe_vitals(resident->process, message);
    int *homes = arena_alloc(message, tenancy->residents->len, sizeof *homes);
    return (struct job_report){
        .job = tenant->workload->id,
        .prepare_serial = tenancy->prepare_serial,
        .ready = tenancy->ready,
        .spawn_error = {keep(message, tenancy->spawn_error), tenancy->spawn_exit_code,
                        tenancy->spawn_exit_code == 0},
        .generation = tenancy->generation,
        .has_processes = tenancy_is_busy(tenancy),
        .saw_write = tenant->saw_write,
        .is_in_place = tenancy->is_in_place,
        .awaits_rejoin = tenancy_awaits_rejoin(tenancy),
        .is_quiet = tenant->is_quiet,
        .warm = tenancy_warm(tenancy),
        .keeps_home_ranks = tenancy->keeps_home_ranks,
        .home_ranks = homes,
        .home_rank_count = tenancy_home_ranks(tenancy, homes),
        .survey_serial = tenant->survey_answered,
        .store_port = tenant->has_store ? tenant->group->store_port : 0,
        .ranks = ranks,
        .rank_count = tenancy->size,
    };
}

void report_hello(struct agent *agent) {
    struct machine *machine = agent->machine;
    struct message message = report_new(MESSAGE_HELLO);
    struct job_report *jobs = arena_alloc(&message, agent->tenants->len, sizeof *jobs);
    for (guint i = 0; i < agent->tenants->len; i++)
        jobs[i] = describe_job(agent->tenants->pdata[i], &message);
    *message.hello = (struct host_hello){
        .name = machine->name,
        .incarnation = agent->incarnation,
        .address = machine->address,
        .peer_address = machine->address,
        .coordinator_address = "192.0.2.100",
        .cpus = machine->cpus,
        .labels = machine->labels,
        .state = describe_host(agent, &message),
        .jobs = jobs,
        .job_count = agent->tenants->len,
    };
    message.time_ms = engine.now_ms;
    agent_send(agent, message);
}

void report_host(struct agent *agent) {
    struct message message = report_new(MESSAGE_HOST_REPORT);
    message.hello->state = describe_host(agent, &message);
    agent_send(agent, message);
}

void report_job(struct tenant *tenant) {
    struct message message = report_new(MESSAGE_JOB_REPORT);
    struct job_report *report = arena_alloc(&message, 1, sizeof *report);
    *report = describe_job(tenant, &message);
    message.hello->jobs = report;
    agent_send(tenant->agent, message);
}

void report_output(struct tenant *tenant) {
    if (tenant->unheard_output)
        agent_send(tenant->agent,
                   (struct message){MESSAGE_OUTPUT, .group = tenant->unheard_output});
}
