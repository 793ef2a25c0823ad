#include "compat/torchrun/agent/dedicated_agent.h"

#include "common/each.h"
#include "common/text.h"
#include "os/clock.h"
#include "os/log.h"
#include "worker/adapter.h"

#define CONGESTION_POLL_MS 5
#define TICK_MS SECOND_MS
/* Beyond their grace, for killed ranks to be gone. */
#define LAST_WAIT_MS (2 * SECOND_MS)

struct dedicated_agent {
    struct agent_services *services;
    const struct dedicated_job *job;
    uint64_t key; /* 0 before the first enrolment. */
    bool has_ended;
    char *last_event;
    bool coordinator_is_durable;
    int64_t stranded_ms;
    char *unfit_detail; /* NULL unless its program cannot be started. */
    int unfit_exit_code;
    struct event *congestion, *exit_barrier, *tick, *unfit_exit;
    Wire__JobSpec public_spec; /* As the coordinator is told it. */
    GPtrArray *processes;
};

struct dedicated_process {
    struct dedicated_agent *agent;
    const struct process *process;
    struct dedicated_rank rank;
};

static const struct local_job *find_job(const struct dedicated_agent *agent) {
    return local_host_find_job(adapter_host(agent->services), agent->key);
}

static bool has_finished(const struct dedicated_agent *agent) {
    const struct local_job *job = find_job(agent);
    if (!job || job->size == 0)
        return false;
    for (int i = 0; i < job->size; i++) {
        const struct local_rank *rank = &job->ranks[i];
        if (rank->state != LOCAL_RANK_EXITED || rank->is_alive || rank->after_notice ||
            rank->exit_code || rank->signo)
            return false;
    }
    return true;
}

static void end(struct dedicated_agent *agent, const Wire__JobEnd *how) {
    if (agent->has_ended)
        return;
    agent->has_ended = true;
    agent->job->observer->on_end(how, agent->job->context);
    adapter_exit(agent->services, FAILURE_GRACE_MS + LAST_WAIT_MS);
}

static void end_alone(struct dedicated_agent *agent, int exit_code, const char *detail) {
    Wire__JobEnd how = WIRE__JOB_END__INIT;
    how.exit_code = exit_code;
    how.detail = (char *)detail;
    end(agent, &how);
}

static void on_exit_barrier_passed(evutil_socket_t fd, short what, void *self) {
    if (has_finished(self))
        end_alone(self, 0, "this node's ranks have finished, and it waits no longer for the rest");
}

static void on_lease_end(void *self) {
    struct dedicated_agent *agent = self;
    if (has_finished(agent))
        end_alone(agent, 0, "this node's ranks have finished, but the coordinator is gone");
    else
        end_alone(agent, 1, "giving up: the lease has ended without word from the coordinator");
}

static void exit_as_unfit(evutil_socket_t fd, short what, void *self) {
    struct dedicated_agent *agent = self;
    end_alone(agent, agent->unfit_exit_code, agent->unfit_detail);
}

/* Another agent would be excluded from the job, but this one has nothing else to stay for. The
 * coordinator gets a tick to end the whole job, as it does if no host is fit. By then it may have
 * released the job here. */
static void on_spawn_error(void *self, const struct local_job *job) {
    struct dedicated_agent *agent = self;
    if (agent->unfit_detail || !job->spawn_exit_code || job->generation >= 0)
        return;
    agent->unfit_detail = g_strconcat("this node cannot start its ranks: ", job->spawn_error, NULL);
    agent->unfit_exit_code = job->spawn_exit_code;
    timer_after(agent->unfit_exit, TICK_MS);
}

/* Ticks are counted rather than time, so that being suspended is not held against the link. */
static void on_tick(evutil_socket_t fd, short what, void *self) {
    struct dedicated_agent *agent = self;
    const struct local_job *job = find_job(agent);
    bool is_stranded = !agent->coordinator_is_durable &&
                       !adapter_host(agent->services)->liveness.is_connected &&
                       !(job && local_job_is_busy(job));
    agent->stranded_ms = is_stranded ? agent->stranded_ms + TICK_MS : 0;
    if (agent->stranded_ms > agent->job->outage_ms)
        on_lease_end(agent);
    timer_after(agent->tick, TICK_MS);
}

static void check_congestion(evutil_socket_t fd, short what, void *self) {
    struct dedicated_agent *agent = self;
    bool is_congested = agent->job->observer->is_congested(agent->job->context);
    adapter_pause_output(agent->services, is_congested);
    if (is_congested)
        timer_after(agent->congestion, CONGESTION_POLL_MS);
}

static void *open_agent(struct agent_services *services) {
    struct event_base *base = adapter_base(services);
    struct dedicated_agent *agent = g_new(struct dedicated_agent, 1);
    *agent = (struct dedicated_agent){
        services,
        adapter_options(services)->adapter_options,
        .congestion = evtimer_new(base, check_congestion, agent),
        .exit_barrier = evtimer_new(base, on_exit_barrier_passed, agent),
        .tick = evtimer_new(base, on_tick, agent),
        .unfit_exit = evtimer_new(base, exit_as_unfit, agent),
        .processes = g_ptr_array_new_with_free_func(g_free),
    };
    adapter_keep_lines(services, true);
    if (agent->job->key_is_guessable)
        adapter_keep_plans(services);
    timer_after(agent->tick, TICK_MS);
    return agent;
}

static void close_agent(void *self) {
    struct dedicated_agent *agent = self;
    g_ptr_array_unref(agent->processes);
    event_free(agent->congestion);
    event_free(agent->exit_barrier);
    event_free(agent->tick);
    event_free(agent->unfit_exit);
    g_free(agent->unfit_detail);
    g_free(agent->last_event);
    g_free(agent);
}

static void on_hello(void *self, Wire__Hello *hello) {
    struct dedicated_agent *agent = self;
    agent->public_spec = *agent->job->spec;
    agent->public_spec.n_env = 0;
    /* The command is only for show there, and its arguments may be secret. */
    if (agent->job->key_is_guessable)
        agent->public_spec.n_argv = 1;
    hello->dedicated_job = &agent->public_spec;
    hello->dedicated_job_key = agent->key;
    hello->node_rank = agent->job->node_rank;
    hello->role = (char *)agent->job->role;
}

static void take_enrolment(struct dedicated_agent *agent, const Wire__Enrolment *enrolment) {
    agent->coordinator_is_durable = enrolment->is_durable && !agent->job->key_is_guessable;
    adapter_keep_lines(agent->services, !agent->coordinator_is_durable);
    if (enrolment->job == agent->key)
        return;
    agent->key = enrolment->job;
    agent->job->observer->on_enrolled(enrolment, agent->job->context);
}

static void take_event(struct dedicated_agent *agent, const Wire__Event *event) {
    if (g_strcmp0(event->text, agent->last_event) != 0 && !g_str_equal(event->kind, "started"))
        agent->job->observer->on_event(event, agent->job->context);
    text_replace(&agent->last_event, event->text);
}

/* Whatever command came with it is never looked at, and nor are a stranger's imports. */
static void take_prepare(struct dedicated_agent *agent, const Wire__Message *message) {
    Wire__Prepare prepare = *message->prepare;
    if (prepare.job != agent->key || agent->has_ended)
        return;
    prepare.spec = (Wire__JobSpec *)agent->job->spec;
    prepare.slots = CLAMP(prepare.slots, 0, adapter_options(agent->services)->slots);
    prepare.n_gpus = 0;
    if (agent->job->key_is_guessable)
        prepare.import_plan.len = 0;
    Wire__Message own = *message;
    own.prepare = &prepare;
    adapter_obey(agent->services, &own);
}

/* Ranks are given these, so they must be numbers and no text of the sender's choosing. */
static bool is_plain_start(const struct dedicated_agent *agent, const Wire__Start *start) {
    struct address_text unused;
    return start->job == agent->key && start->slots <= adapter_options(agent->services)->slots &&
           start->n_gpus == 0 && address_normalize(start->address, &unused) &&
           address_normalize(start->store_address, &unused);
}

static bool on_message(void *self, const Wire__Message *message) {
    struct dedicated_agent *agent = self;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_ENROLMENT:
        take_enrolment(agent, message->enrolment);
        return true;
    case WIRE__MESSAGE__BODY_EVENT:
        take_event(agent, message->event);
        return true;
    case WIRE__MESSAGE__BODY_JOB_END:
        end(agent, message->job_end);
        return true;
    case WIRE__MESSAGE__BODY_PREPARE:
        take_prepare(agent, message);
        return true;
    case WIRE__MESSAGE__BODY_START:
        return agent->has_ended || !is_plain_start(agent, message->start);
    case WIRE__MESSAGE__BODY_EXAMINE:
        return agent->job->key_is_guessable;
    default:
        return false;
    }
}

static void *open_job(void *self, const struct local_job *job, const Wire__JobSpec *spec,
                      const char *dir, char ***env) {
    return self;
}

static bool slot_is_held(const struct dedicated_agent *agent, const struct local_job *job,
                         int slot) {
    FOR_EACH (struct dedicated_process, other, agent->processes)
        if (other->process->job == job && other->rank.slot == slot &&
            other->process->state < PROCESS_EXITED && !other->process->is_killed)
            return true;
    return false;
}

/* Processes that recover in place keep theirs, so a newcomer's need not be its local rank. */
static int free_slot(const struct dedicated_agent *agent, const struct process *process) {
    int slot = process->local_rank;
    if (slot >= 0 && !slot_is_held(agent, process->job, slot))
        return slot;
    for (slot = 0; slot_is_held(agent, process->job, slot);)
        slot++;
    return slot;
}

static void *open_process(void *self, const struct process *process, char **variables) {
    struct dedicated_agent *agent = self;
    struct dedicated_process *own = g_new(struct dedicated_process, 1);
    *own = (struct dedicated_process){agent, process};
    own->rank = (struct dedicated_rank){
        .slot = free_slot(agent, process),
        .attempt = process->job->generation + (process->local_rank < 0),
        .rank = adapter_rank(process),
    };
    g_ptr_array_add(agent->processes, own);
    g_auto(GStrv) all = g_strdupv(variables);
    agent->job->observer->on_begin(&own->rank, &all, agent->job->context);
    if (own->rank.error_file)
        adapter_set_error_file(process, own->rank.error_file);
    adapter_release(process, all);
    return own;
}

static void amend_guess(void *self, int slot, char ***variables) {
    const struct dedicated_job *job = ((struct dedicated_agent *)self)->job;
    *variables = g_environ_unsetenv(*variables, "CUDA_VISIBLE_DEVICES");
    if (job->observer->on_guess)
        job->observer->on_guess(slot, variables, job->context);
}

static void close_process(void *self) {
    struct dedicated_process *own = self;
    struct dedicated_agent *agent = own->agent;
    agent->job->observer->on_gone(&own->rank, agent->job->context);
    g_ptr_array_remove(agent->processes, own);
    if (has_finished(agent))
        timer_at(agent->exit_barrier, clock_now_ms() + agent->job->exit_barrier_ms);
}

static void on_output(void *self, bool is_stderr, const char *bytes, size_t length) {
    struct dedicated_process *own = self;
    const struct dedicated_job *job = own->agent->job;
    own->rank.rank = adapter_rank(own->process);
    job->observer->on_output(&own->rank, is_stderr, bytes, length, job->context);
    if (job->observer->is_congested(job->context))
        check_congestion(-1, 0, own->agent);
}

static void on_remark(void *self, const char *text) {
    const struct dedicated_process *own = self;
    log_line("local rank %d: %s", own->rank.slot, text);
}

void dedicated_agent_configure(struct agent_options *options, const struct dedicated_job *job) {
    static const struct adapter adapter = {
        .open = open_agent,
        .close = close_agent,
        .on_hello = on_hello,
        .on_message = on_message,
        .on_lease_end = on_lease_end,
        .open_job = open_job,
        .on_spawn_error = on_spawn_error,
        .amend_guess = amend_guess,
        .open_process = open_process,
        .close_process = close_process,
        .on_output = on_output,
        .on_remark = on_remark,
    };
    options->adapter = &adapter;
    options->adapter_options = job;
    options->stop_signals = &job->stop_signals;
    options->store_port = job->store_port;
    options->is_foreground = true;
}
