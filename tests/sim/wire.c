/* The promises about what the daemons tell each other, and a trace of it. */
#include "tests/sim/seams/seams.h"

#define STUCK_MS (10 * SECOND_MS)

static void check_start(struct machine *machine, const Wire__Start *start) {
    struct workload *workload = workload_of(start->job);
    struct group *group = group_find(workload, start->generation);
    if (!group) {
        violate("%s is told to start a generation that was never decided on", machine->name);
        return;
    }
    commits_check_start(group, start);
    group->is_sent = true;
    bool fits = start->world_size == group->size;
    for (int rank = 0; rank < group->size; rank++)
        fits &= (group->machines[rank] == machine) ==
                (rank >= start->first_rank && rank < start->first_rank + start->slots);
    REQUIRE(fits, "%s is given ranks that do not fit generation %d of workload %u", machine->name,
            start->generation, workload->number);
    REQUIRE(g_str_equal(start->store_address, group->machines[0]->address) &&
                !start->store_port == !start->first_rank,
            "%s is sent to the wrong store for workload %u", machine->name, workload->number);
    FOR_EACH (struct trainer, trainer, machine->trainers)
        trainer->may_be_placed |= trainer->workload == workload;
}

static void check_prepare(const struct machine *machine, const Wire__Prepare *prepare) {
    if (prepare->import_plan.len == 0)
        return;
    tally(prepare->is_spare ? "plan for a spare" : "plan for a joiner");
    REQUIRE(!prepare->spec->no_preload && (prepare->is_spare || prepare->slots > 0),
            "%s is sent a plan that it has no use for", machine->name);
}

void wire_check_order(struct machine *machine, const Wire__Message *message) {
    if (message->body_case == WIRE__MESSAGE__BODY_PREPARE)
        check_prepare(machine, message->prepare);
    if (message->body_case == WIRE__MESSAGE__BODY_START)
        check_start(machine, message->start);
    if (message->body_case == WIRE__MESSAGE__BODY_ENROLMENT) {
        uint64_t key = message->enrolment->job;
        struct workload *workload = workload_of(key) ?: workload_open_for_nodes(key);
        if (!workload->is_acknowledged)
            follower_begin(workload);
        workload->is_acknowledged = true;
    }
    faults_cue(message->body_case);
}

static void note_job_report(struct machine *machine, const Wire__JobReport *report) {
    struct workload *workload = workload_of(report->job);
    struct group *group = workload ? group_find(workload, report->generation) : NULL;
    for (size_t i = 0; group && i < MAX(report->n_ranks, report->n_folded_pids); i++) {
        const Wire__RankReport *rank = report->ranks[report->n_folded_pids ? 0 : i];
        int pid = report->n_folded_pids ? report->folded_pids[i] : rank->pid;
        /* Only a watchdog would find it now. */
        if (pid && !workload_is_watched(workload) && trainer_of(pid)->state == TRAINER_IMPORTING)
            trainer_of(pid)->hang = HANG_NONE;
        if (pid)
            trainer_of(pid)->is_reported_placed = rank->state <= WIRE__RANK_REPORT__STATE__RUNNING;
        /* The failure of a newcomer, on the other hand, is no cause to disturb any rank. */
        if (rank->state != WIRE__RANK_REPORT__STATE__NOT_SPAWNED)
            continue;
        group->is_free = true;
        /* A spare that holds copies repeats its last report for as long as the job runs. */
        if (group != workload->groups->pdata[workload->groups->len - 1])
            continue;
        workload->struck_ms = engine.now_ms;
        if (machine->forkless_until_ms >= group->started_ms)
            machine_trouble(machine, 0);
    }
}

/* By a heartbeat the agent has said all that it knew before. */
static void check_driver(const struct machine *machine) {
    FOR_EACH (struct trainer, trainer, machine->trainers) {
        int64_t known_ms = MAX(trainer->killed_ms + STUCK_MS, machine->agent_actor.frozen_until_ms);
        if (!trainer->gpus || !is_before(machine->stuck_until_ms) ||
            is_before(MAX(known_ms, machine->welcomed_ms) + 10))
            continue;
        tally("stuck outside a generation");
        REQUIRE(machine->reports_fault, "%s offers to work, though %s is stuck on a GPU",
                machine->name, trainer->name);
    }
}

void wire_check_report(struct machine *machine, const Wire__Message *message) {
    if (message->body_case == WIRE__MESSAGE__BODY_JOB_REPORT) {
        note_job_report(machine, message->job_report);
    } else if (message->body_case == WIRE__MESSAGE__BODY_HELLO) {
        machine->reports_fault = *message->hello->state->health_fault;
        for (size_t i = 0; i < message->hello->n_jobs; i++)
            note_job_report(machine, message->hello->jobs[i]);
    } else if (message->body_case == WIRE__MESSAGE__BODY_HOST_STATE) {
        machine->reports_fault = *message->host_state->health_fault;
    } else if (message->body_case == WIRE__MESSAGE__BODY_HEARTBEAT) {
        check_driver(machine);
    } else if (message->body_case == WIRE__MESSAGE__BODY_FAREWELL) {
        FOR_EACH (struct trainer, trainer, machine->trainers)
            REQUIRE(!trainer->group || trainer->is_killed || running_loop != machine->loop,
                    "%s says that its ranks are gone, but %s is not", machine->name, trainer->name);
    }
}

/* A job that all its nodes have left is cancelled, even one that the journal has yet to take. */
void wire_note_report_arrival(const struct machine *machine, const Wire__Message *message) {
    if (message->body_case != WIRE__MESSAGE__BODY_FAREWELL || !machine->is_node)
        return;
    world.node_left_ms = engine.now_ms;
    FOR_EACH (struct workload, workload, world.workloads)
        workload->may_be_cancelled |= *workload->spec.rendezvous != '\0';
}

void wire_note_arrival(struct machine *machine, const Wire__Message *message) {
    int64_t stamp_ms = message->body_case == WIRE__MESSAGE__BODY_WELCOME ? message->welcome->stamp
                       : message->body_case == WIRE__MESSAGE__BODY_HEARTBEAT
                           ? message->heartbeat->stamp
                           : 0;
    if (message->body_case == WIRE__MESSAGE__BODY_WELCOME)
        machine->welcomed_ms = engine.now_ms;
    if (message->body_case == WIRE__MESSAGE__BODY_START) {
        struct group *group =
            group_find(workload_of(message->start->job), message->start->generation);
        if (group)
            group->is_received = true;
    }
    if (message->body_case == WIRE__MESSAGE__BODY_RELEASE && message->release->outcome &&
        workload_of(message->release->job)) {
        workload_of(message->release->job)->outcome_keeper = machine;
        workload_of(message->release->job)->outcome_kept_ms = engine.now_ms;
    }
    if (stamp_ms)
        alarm_at(&machine->lease_end, stamp_ms - machine_clock_offset(machine) +
                                          world.head.options.lease_ms + FAILURE_GRACE_MS * 9 / 10 -
                                          GRACE_MAX_MS);
}

static void describe(GString *out, const ProtobufCMessage *message);

/* Returns its size. */
static size_t describe_value(GString *out, const ProtobufCFieldDescriptor *field, const void *at) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        if (*(void *const *)at)
            describe(out, *(ProtobufCMessage *const *)at);
        return sizeof(void *);
    case PROTOBUF_C_TYPE_STRING:
        g_string_append(out, *(char *const *)at);
        return sizeof(char *);
    case PROTOBUF_C_TYPE_BYTES:
        g_string_append_printf(out, "%zu bytes", ((const ProtobufCBinaryData *)at)->len);
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        g_string_append_printf(out, "%" G_GINT64_FORMAT, *(const int64_t *)at);
        return sizeof(int64_t);
    default:
        g_string_append_printf(out, "%d", *(const int32_t *)at);
        return sizeof(int32_t);
    }
}

/* Fields at their defaults are left out. */
static void describe(GString *out, const ProtobufCMessage *message) {
    g_string_append_c(out, '{');
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const char *at = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        bool is_list = field->label == PROTOBUF_C_LABEL_REPEATED;
        if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
            *(const uint32_t *)quantifier != field->id)
            continue;
        if (g_str_equal(field->name, "known_settings") ||
            (message->descriptor == &wire__prepare__descriptor && g_str_equal(field->name, "spec")))
            continue;
        g_autoptr(GString) value = g_string_new(NULL);
        at = is_list ? *(char *const *)at : at;
        for (size_t left = is_list ? *(const size_t *)quantifier : 1; left > 0; left--) {
            at += describe_value(value, field, at);
            g_string_append(value, left > 1 ? "," : "");
        }
        if (value->len > 0 && (is_list || !g_str_equal(value->str, "0")))
            g_string_append_printf(out, "%s%s=%s", out->str[out->len - 1] == '{' ? "" : " ",
                                   field->name, value->str);
    }
    g_string_append_c(out, '}');
}

void wire_trace(const char *from, const char *to, const Wire__Message *message) {
    if (message->body_case == WIRE__MESSAGE__BODY_HEARTBEAT ||
        message->body_case == WIRE__MESSAGE__BODY_LOG_CHUNK)
        return;
    g_autoptr(GString) text = g_string_new(NULL);
    describe(text, &message->base);
    trace_line(from, "-> %s: %.*s", to, (int)text->len - 2, text->str + 1);
}
