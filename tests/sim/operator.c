/* The operator's commands, over real links. Each is sent again until it has been answered for good,
 * and counts as done only from then on. A job or a host has one at a time. */
#include "proto/link.h"
#include "proto/version.h"
#include "tests/sim/seams/seams.h"

#define RETRY_MS 500

struct command {
    union {
        ProtobufCMessage base;
        Wire__Submit submit;
        Wire__JobRequest job;
        Wire__HostRequest host;
    };
    struct workload *workload;
    struct machine *machine;
    void (*on_done)(const struct command *command);
    struct link *link;
    int64_t dialled_ms;
};

static void dial(void *self);

static void hang_up(void *self) {
    g_clear_pointer(&((struct command *)self)->link, link_free);
}

static void on_ready(void *self) {
    struct command *command = self;
    if (command->machine)
        machine_trouble(command->machine, 0);
    version_write_request(link_outgoing(command->link), &command->base);
}

static void on_end(enum link_end end, const char *why, void *self) {
    hang_up(self);
    call_after(RETRY_MS, dial, self);
}

static void on_reply(const Wire__Message *message, void *self) {
    struct command *command = self;
    g_assert(message->body_case == WIRE__MESSAGE__BODY_REPLY);
    const char *error = message->reply->error;
    if (*error && (command->dialled_ms <= world.head.full_disk_until_ms || world.head.is_unsaved)) {
        /* A change stands though it is not written, and a second forget may then be refused. */
        if (command->machine && command->host.verb == WIRE__HOST_REQUEST__VERB__FORGET &&
            strstr(error, "it is done"))
            command->on_done(command);
        on_end(LINK_END_BROKEN, error, command);
        return;
    }
    hang_up(command);
    if (command->workload)
        command->workload->has_command = false;
    if (command->machine) {
        command->machine->has_command = false;
        machine_trouble(command->machine, 0);
    }
    REQUIRE(!*error || command->base.descriptor != &wire__submit__descriptor,
            "a job is refused: %s", error);
    if (!*error)
        command->on_done(command);
}

static void dial(void *self) {
    static const struct link_handlers handlers = {on_ready, on_reply, NULL, on_end};
    struct command *command = self;
    command->dialled_ms = engine.now_ms;
    command->link = link_dial(world.operator, NULL, NULL, &handlers, command);
}

static void send_command(struct command plan) {
    struct command *command = engine_alloc(sizeof *command);
    *command = plan;
    if (command->workload)
        command->workload->has_command = true;
    if (command->machine)
        command->machine->has_command = true;
    engine_defer(hang_up, command);
    dial(command);
}

static void on_submitted(const struct command *command) {
    command->workload->is_acknowledged = true;
    follower_begin(command->workload);
}

void operator_submit(void) {
    if (world.submissions++ >= SUBMISSIONS_MAX)
        return;
    struct command command = {
        .submit = WIRE__SUBMIT__INIT, workload_for_pool(), .on_done = on_submitted};
    command.submit.job = command.workload->key;
    command.submit.spec = &command.workload->spec;
    send_command(command);
}

static void order_job(struct workload *workload, Wire__JobRequest__Verb verb, int min, int max,
                      void (*on_done)(const struct command *command)) {
    struct command command = {.job = WIRE__JOB_REQUEST__INIT, workload, .on_done = on_done};
    command.job.verb = verb;
    command.job.job = workload->key;
    command.job.min = min;
    command.job.max = max;
    send_command(command);
}

static void on_cancelled(const struct command *command) {
    command->workload->is_cancelled = true;
}

void operator_cancel(struct workload *workload, bool at_once) {
    if (workload->has_command || !workload->is_acknowledged)
        return;
    workload->may_be_cancelled = true;
    order_job(workload, at_once ? WIRE__JOB_REQUEST__VERB__KILL : WIRE__JOB_REQUEST__VERB__CANCEL,
              0, 0, on_cancelled);
}

static void on_scaled(const struct command *command) {
    command->workload->was_ever_scaled = true;
    command->workload->spec.min = command->job.min;
    command->workload->spec.max = command->job.max;
    trouble_job(command->workload, 0);
}

void operator_scale(struct workload *workload, int min, int max) {
    if (!workload->has_command && workload->is_acknowledged && !*workload->spec.rendezvous)
        order_job(workload, WIRE__JOB_REQUEST__VERB__SCALE, min, max, on_scaled);
}

static void on_host_ordered(const struct command *command) {
    struct machine *machine = command->machine;
    Wire__HostRequest__Verb verb = command->host.verb;
    if (verb == WIRE__HOST_REQUEST__VERB__DRAIN_WHEN_IDLE)
        machine->drain = DRAINED_WHEN_IDLE;
    else if (verb == WIRE__HOST_REQUEST__VERB__DRAIN ||
             (verb == WIRE__HOST_REQUEST__VERB__DRAIN_ABRUPTLY && !machine->drain))
        machine->drain = DRAINED;
    if (verb != WIRE__HOST_REQUEST__VERB__FORGET)
        return;
    machine->drain = UNDRAINED;
    FOR_EACH (struct workload, workload, world.workloads)
        workload->banned_until_ms[machine_index(machine)] = 0;
}

void operator_order_host(struct machine *machine, Wire__HostRequest__Verb verb, int64_t within_ms) {
    /* A node's host comes and goes with its job. */
    if (machine->has_command || machine->is_node)
        return;
    struct command command = {
        .host = WIRE__HOST_REQUEST__INIT, .machine = machine, .on_done = on_host_ordered};
    machine->was_ever_drained |= verb != WIRE__HOST_REQUEST__VERB__UNDRAIN;
    command.host.verb = verb;
    command.host.host = machine->name;
    command.host.within = within_ms;
    if (verb == WIRE__HOST_REQUEST__VERB__UNDRAIN)
        machine->drain = UNDRAINED;
    else if (verb == WIRE__HOST_REQUEST__VERB__DRAIN_WHEN_IDLE)
        machine->drain = MIN(machine->drain, DRAINED_WHEN_IDLE);
    else if (verb == WIRE__HOST_REQUEST__VERB__FORGET)
        declare_gone(machine);
    send_command(command);
}
