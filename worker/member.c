/* A rank's conversation through libmuster: joining, leaving, and what it reports. */
#include "common/text.h"
#include "worker/occupant.h"
#include "worker/rank/masked_note.h"

#define STEP_MAX_MS DAY_MS

static int64_t rejoin_allowance(const struct occupant *occupant) {
    /* A rank that has said how long it will be busy may be the only one that holds the state. */
    const struct pulse *pulse = channel_pulse(occupant->channel);
    int64_t paused_until_ms = pulse ? pulse->paused_until_ms : 0;
    int64_t busy_ms = paused_until_ms < PULSE_FOR_EVER
                          ? MAX(paused_until_ms, clock_now_ms()) - clock_now_ms()
                          : 0;
    return MAX(occupant->tenant->job->spec->grace, FAILURE_GRACE_MS) +
           CLAMP(busy_ms, 0, STEP_MAX_MS);
}

static void take_leave(struct occupant *occupant, const Rank__Leave *leave) {
    struct tenant *tenant = occupant->tenant;
    g_autofree char *masked = secrets_mask_text(occupant->transcript.secrets, leave->error);
    g_autofree char *error = *masked ? last_words_tidy(masked, strlen(masked), G_MAXUINT) : NULL;
    tenancy_left(&tenant->tenancy, occupant->resident, error, leave->lost_peer,
                 clock_now_ms() + rejoin_allowance(occupant));
}

static void take_step(struct occupant *occupant, const Rank__Step *step) {
    int64_t timeout_ms =
        step->timeout > 0 ? MIN(step->timeout, STEP_MAX_MS) : rejoin_allowance(occupant);
    if (occupant->resident->deadline_ms == 0)
        return;
    g_autofree char *name = secrets_mask_text(occupant->transcript.secrets, step->name);
    g_autofree char *failure = secrets_mask_text(occupant->transcript.secrets, step->failure);
    g_free(occupant->step);
    occupant->step = *step->failure ? g_strdup_printf("its %.50s failed: %.500s", name, failure)
                                    : g_strdup_printf("its %.50s took longer than %s", name,
                                                      duration_format(timeout_ms).text);
    tenancy_stepped(&occupant->tenant->tenancy, occupant->resident,
                    *step->failure ? 0 : clock_now_ms() + timeout_ms);
}

static void take_note(struct occupant *occupant, const Rank__Note *note) {
    static const Wire__Output__Kind kinds[] = {
        [RANK__NOTE__KIND__METRICS] = WIRE__OUTPUT__KIND__METRICS,
        [RANK__NOTE__KIND__DATASET] = WIRE__OUTPUT__KIND__DATASET,
        [RANK__NOTE__KIND__RESULT] = WIRE__OUTPUT__KIND__RESULT,
    };
    if ((size_t)note->kind >= G_N_ELEMENTS(kinds))
        return;
    Wire__Output output = WIRE__OUTPUT__INIT;
    output.kind = kinds[note->kind];
    g_autoptr(GString) masked = (note->kind == RANK__NOTE__KIND__RESULT ? result_mask : note_mask)(
        occupant->transcript.secrets, (char *)note->json.data, note->json.len);
    output.lines = masked ? (ProtobufCBinaryData){masked->len, (uint8_t *)masked->str} : note->json;
    output.time = clock_read_ms(CLOCK_REALTIME);
    occupant_post(occupant, &output);
}

static void on_message(const Rank__FromRank *message, void *self) {
    struct occupant *occupant = self;
    struct tenancy *tenancy = &occupant->tenant->tenancy;
    switch (message->body_case) {
    case RANK__FROM_RANK__BODY_JOIN:
        tenancy_joined(tenancy, occupant->resident);
        if (occupant->resident->membership == MEMBERSHIP_WAITING)
            g_clear_pointer(&occupant->step, g_free);
        break;
    case RANK__FROM_RANK__BODY_LEAVE:
        take_leave(occupant, message->leave);
        break;
    case RANK__FROM_RANK__BODY_KEEP:
        tenancy_keep(tenancy, occupant->resident, message->keep->home_ranks, message->keep->size);
        break;
    case RANK__FROM_RANK__BODY_EXITING:
        tenancy_exiting(occupant->resident);
        break;
    case RANK__FROM_RANK__BODY_STEP:
        take_step(occupant, message->step);
        break;
    case RANK__FROM_RANK__BODY_RESUMED:
        tenancy_resumed(tenancy, occupant->resident);
        break;
    case RANK__FROM_RANK__BODY_NOTE:
        take_note(occupant, message->note);
        return;
    case RANK__FROM_RANK__BODY_PROGRESS:
        watchdog_take_answer(occupant, message->progress);
        return;
    default:
        return;
    }
    tenant_wake(occupant->tenant);
}

static void on_closed(void *self) {
    struct occupant *occupant = self;
    subprocess_trainer_ended(occupant->process);
    tenancy_closed(&occupant->tenant->tenancy, occupant->resident, clock_now_ms());
    tenant_wake(occupant->tenant);
}

const struct channel_observer member_observer = {on_message, on_closed};

void member_admit(struct occupant *occupant) {
    const struct tenant *tenant = occupant->tenant;
    const Wire__Start *start = tenant->start;
    /* What it has printed so far belongs to its former place. */
    subprocess_read_output(occupant->process);
    occupant->generation = start->generation;
    occupant->rank = start->first_rank + occupant->resident->local_rank;
    g_auto(GStrv) variables = occupant_variables(occupant);
    Rank__Place place = RANK__PLACE__INIT;
    place.generation = start->generation;
    place.rank = occupant->rank;
    place.world_size = start->world_size;
    place.local_rank = occupant->resident->local_rank;
    place.local_size = start->slots;
    place.node_rank = start->node_rank;
    place.node_count = start->node_count;
    place.store_address = start->store_address;
    place.store_port = tenant->store_port;
    place.variables = variables;
    place.n_variables = g_strv_length(variables);
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_PLACE;
    message.place = &place;
    channel_send(occupant->channel, &message);
}

void member_reset(struct occupant *occupant, bool is_urgent) {
    Rank__Reset reset = RANK__RESET__INIT;
    reset.generation = occupant->tenant->tenancy.generation;
    reset.is_urgent = is_urgent;
    reset.cause = empty_if_null(occupant->tenant->reset_cause);
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_RESET;
    message.reset = &reset;
    channel_send(occupant->channel, &message);
    if (is_urgent)
        text_replace(&occupant->step, "it did not join again within the job's --grace");
}

void member_dismiss(struct occupant *occupant) {
    Rank__Dismissal dismissal = RANK__DISMISSAL__INIT;
    dismissal.reason = "the job no longer has a slot for this process";
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_DISMISSAL;
    message.dismissal = &dismissal;
    channel_send(occupant->channel, &message);
    occupant->is_dismissed = true;
}
