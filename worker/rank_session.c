#include "worker/rank_session.h"

#include "common/each.h"
#include "common/text.h"
#include "os/clock.h"
#include "worker/cache/calls.h"
#include "worker/core/job/membership.h"
#include "worker/core/job/pacing.h"
#include "worker/core/job/watchdog.h"
#include "worker/machine/activity.h"
#include "worker/rank/masked_note.h"
#include "worker/rank/outbox.h"

#define STEP_MAX_MS DAY_MS

static int64_t rejoin_allowance(const struct process_io *io) {
    /* A rank that has said how long it will be busy may be the only one that holds the state. */
    const struct pulse *pulse = channel_pulse(io->channel);
    int64_t paused_until_ms = pulse ? pulse->paused_until_ms : 0;
    int64_t busy_ms = paused_until_ms < PULSE_FOR_EVER
                          ? MAX(paused_until_ms, clock_now_ms()) - clock_now_ms()
                          : 0;
    return MAX(io->runner->prepare->spec->grace, FAILURE_GRACE_MS) + CLAMP(busy_ms, 0, STEP_MAX_MS);
}

static void take_join(struct process_io *io) {
    if (io->process->membership != MEMBERSHIP_ENDED || io->process->is_dismissed) {
        process_io_joined(io);
        return;
    }
    Rank__Refusal refusal = RANK__REFUSAL__INIT;
    refusal.reason = "a program of this rank has joined the job and ended, and only one can "
                     "recover in place; submit each as a job of its own, or make them one program";
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_REFUSAL;
    message.refusal = &refusal;
    channel_send(io->channel, &message);
}

static void take_leave(struct process_io *io, const Rank__Leave *leave) {
    g_autofree char *masked = secrets_mask_text(io->transcript.secrets, leave->error);
    g_autofree char *error = *masked ? error_text_tidy(masked, strlen(masked), G_MAXUINT) : NULL;
    process_io_read_pages(io);
    pacing_rank_ended(io->process);
    process_left(io->process, error, leave->lost_peer, clock_now_ms() + rejoin_allowance(io));
}

static void take_step(struct process_io *io, const Rank__Step *step) {
    int64_t timeout_ms = step->timeout > 0 ? MIN(step->timeout, STEP_MAX_MS) : rejoin_allowance(io);
    if (io->process->deadline_ms == 0)
        return;
    g_autofree char *name = secrets_mask_text(io->transcript.secrets, step->name);
    g_autofree char *failure = secrets_mask_text(io->transcript.secrets, step->failure);
    g_free(io->kill_reason);
    io->kill_reason = *step->failure ? g_strdup_printf("its %.50s failed: %.500s", name, failure)
                                     : g_strdup_printf("its %.50s took longer than %s", name,
                                                       duration_format(timeout_ms).text);
    process_stepped(io->process, *step->failure ? 0 : clock_now_ms() + timeout_ms);
}

static void take_note(struct process_io *io, const Rank__Note *note) {
    static const Wire__Output__Kind kinds[] = {
        [RANK__NOTE__KIND__METRICS] = WIRE__OUTPUT__KIND__METRICS,
        [RANK__NOTE__KIND__DATASET] = WIRE__OUTPUT__KIND__DATASET,
        [RANK__NOTE__KIND__RESULT] = WIRE__OUTPUT__KIND__RESULT,
    };
    if ((size_t)note->kind >= G_N_ELEMENTS(kinds))
        return;
    Wire__Output output = WIRE__OUTPUT__INIT;
    output.kind = kinds[note->kind];
    /* A result is data for its owner, and only holders of the token can read it. */
    g_autoptr(GString) masked =
        note->kind == RANK__NOTE__KIND__RESULT
            ? NULL
            : note_mask(io->transcript.secrets, (char *)note->json.data, note->json.len);
    output.lines = masked ? (ProtobufCBinaryData){masked->len, (uint8_t *)masked->str} : note->json;
    process_io_post(io, &output);
}

static void on_message(const Rank__FromRank *message, void *self) {
    struct process_io *io = self;
    switch (message->body_case) {
    case RANK__FROM_RANK__BODY_JOIN:
        take_join(io);
        break;
    case RANK__FROM_RANK__BODY_LEAVE:
        take_leave(io, message->leave);
        calls_abort(io->runner->cache, io);
        break;
    case RANK__FROM_RANK__BODY_KEEP:
        process_keep(io->process, message->keep->home_ranks, message->keep->size);
        break;
    case RANK__FROM_RANK__BODY_EXITING:
        process_exiting(io->process);
        break;
    case RANK__FROM_RANK__BODY_STEP:
        take_step(io, message->step);
        break;
    case RANK__FROM_RANK__BODY_RESUMED:
        process_resumed(io->process);
        break;
    case RANK__FROM_RANK__BODY_CACHE_CALL:
        calls_take(io->runner->cache, io, message->cache_call);
        return;
    case RANK__FROM_RANK__BODY_NOTE:
        take_note(io, message->note);
        return;
    case RANK__FROM_RANK__BODY_PROGRESS:
        watchdog_answered(io->process, message->progress->serial, message->progress->collectives);
        break;
    default:
        return;
    }
    services_wake(io->runner->services);
}

static void on_closed(void *self) {
    struct process_io *io = self;
    process_io_read_pages(io);
    calls_forget(io->runner->cache, io);
    process_closed(io->process, clock_now_ms());
    services_wake(io->runner->services);
}

static bool must_wait(void *self) {
    const struct process_io *io = self;
    return outbox_holds_up(io->runner->services->outbox, io->awaited_sequence);
}

void rank_session_open(struct process_io *io) {
    static const struct channel_observer observer = {on_message, on_closed, must_wait};
    io->channel =
        channel_new(io->runner->services->base, account_uid(io->runner->account), &observer, io);
}

void rank_session_admit(struct process_io *io) {
    const struct job_runner *runner = io->runner;
    const Wire__Start *start = runner->start;
    /* What it has printed so far belongs to its former rank. */
    subprocess_read_output(io->child);
    io->generation = start->generation;
    io->rank = start->first_rank + io->process->local_rank;
    g_auto(GStrv) variables = process_io_variables(io);
    Rank__Place place = RANK__PLACE__INIT;
    place.generation = start->generation;
    place.rank = io->rank;
    place.world_size = start->world_size;
    place.local_rank = io->process->local_rank;
    place.local_size = start->slots;
    place.node_rank = start->node_rank;
    place.node_count = start->node_count;
    place.store_address = start->store_address;
    place.store_port = runner->store_port;
    place.variables = variables;
    place.n_variables = g_strv_length(variables);
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_PLACE;
    message.place = &place;
    channel_send(io->channel, &message);
}

void rank_session_reset(struct process_io *io, bool is_urgent) {
    Rank__Reset reset = RANK__RESET__INIT;
    reset.generation = io->runner->job->generation;
    reset.is_urgent = is_urgent;
    reset.cause = empty_if_null(io->runner->job->reset_cause);
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_RESET;
    message.reset = &reset;
    channel_send(io->channel, &message);
    if (is_urgent)
        text_replace(&io->kill_reason, "it did not join again within the job's --grace");
}

void rank_session_dismiss(struct process_io *io) {
    Rank__Dismissal dismissal = RANK__DISMISSAL__INIT;
    dismissal.reason = "the job no longer has a slot for this process";
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_DISMISSAL;
    message.dismissal = &dismissal;
    channel_send(io->channel, &message);
}

void rank_session_read_pulses(struct local_job *job) {
    FOR_EACH (struct process, process, job->processes)
        process_io_read_pages(process->io);
}

void rank_session_probe(struct process_io *io) {
    struct process *process = io->process;
    process_io_read_pages(io);
    /* Before the probe, which itself makes a process busy. */
    watchdog_probed(process, activity_of(process_io_trainer(io), process->gpus && *process->gpus));
    Rank__Probe probe = RANK__PROBE__INIT;
    probe.serial = process->job->watchdog.asked;
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_PROBE;
    message.probe = &probe;
    channel_send(io->channel, &message);
}
