/* worker/rank/channel.h, and at its other end what libmuster says and does. */
#include "worker/rank/channel.h"

#include "tests/sim/seams/seams.h"

#define HOOK_TIMEOUT_MS (30 * SECOND_MS)

/* Besides the cases of Rank__FromRank. */
enum { SAID_OPEN = 100, SAID_CLOSE };

struct channel {
    const struct channel_observer *observer; /* NULL once it has been freed. */
    void *context;
    struct event_base *loop;
    char name[12];
    struct trainer *trainer;
    struct pipe said;
    struct pulse pulse;
    bool is_open;      /* In the trainer. */
    bool is_connected; /* As the agent sees it. */
};

static GPtrArray *channels;

void channels_begin(void) {
    channels = list_new();
}

static void pass_on(const struct channel *channel, const struct packet *packet) {
    Rank__Join join = RANK__JOIN__INIT;
    Rank__Keep keep = RANK__KEEP__INIT;
    Rank__Leave leave = RANK__LEAVE__INIT;
    Rank__Step step = RANK__STEP__INIT;
    Rank__Resumed resumed = RANK__RESUMED__INIT;
    Rank__Progress progress = RANK__PROGRESS__INIT;
    Rank__FromRank message = RANK__FROM_RANK__INIT;
    switch (message.body_case = packet->kind) {
    case RANK__FROM_RANK__BODY_KEEP:
        keep.home_ranks = true;
        message.keep = &keep;
        break;
    case RANK__FROM_RANK__BODY_LEAVE:
        leave.error = empty_if_null(packet->body);
        leave.lost_peer = packet->code;
        message.leave = &leave;
        break;
    case RANK__FROM_RANK__BODY_STEP:
        step.name = "finalize";
        step.timeout = HOOK_TIMEOUT_MS;
        step.failure = empty_if_null(packet->body);
        message.step = &step;
        break;
    case RANK__FROM_RANK__BODY_CACHE_CALL:
        message.cache_call = packet->body;
        break;
    case RANK__FROM_RANK__BODY_RESUMED:
        message.resumed = &resumed;
        break;
    case RANK__FROM_RANK__BODY_PROGRESS:
        progress.serial = packet->code;
        progress.collectives = packet->signo;
        message.progress = &progress;
        break;
    default:
        message.join = &join;
    }
    channel->observer->on_message(&message, channel->context);
}

static void on_said(void *self, const struct packet *packet) {
    struct channel *channel = self;
    if (!channel->observer)
        return;
    loop_enter(channel->loop);
    channel->is_connected = packet->kind != SAID_CLOSE;
    if (packet->kind == SAID_CLOSE)
        channel->observer->on_closed(channel->context);
    else if (packet->kind != SAID_OPEN)
        pass_on(channel, packet);
}

struct channel *channel_new(struct event_base *base, uid_t user,
                            const struct channel_observer *observer, void *context) {
    struct channel *channel = engine_alloc(sizeof *channel);
    *channel = (struct channel){observer, context, base};
    g_snprintf(channel->name, sizeof channel->name, "%u", channels->len);
    pipe_init(&channel->said, base->actor, on_said, channel);
    g_ptr_array_add(channels, channel);
    return channel;
}

struct channel *channel_find(const char *name, struct trainer *trainer) {
    struct channel *channel = name ? channels->pdata[g_ascii_strtoull(name, NULL, 10)] : NULL;
    if (channel)
        channel->trainer = trainer;
    return channel;
}

void channel_free(struct channel *channel) {
    if (channel)
        channel->observer = NULL;
}

const char *channel_name(const struct channel *channel) {
    return channel ? channel->name : "";
}

pid_t channel_peer(const struct channel *channel) {
    return channel && channel->is_connected ? channel->trainer->pid : 0;
}

const struct pulse *channel_pulse(const struct channel *channel) {
    return channel && channel->is_connected ? &channel->pulse : NULL;
}

void channel_read(struct channel *channel) {
    if (channel)
        pipe_drain(&channel->said);
}

static void say(struct trainer *trainer, struct packet packet) {
    if (trainer->channel && trainer->channel->is_open)
        pipe_send(&trainer->channel->said, roll(0, 2), packet);
}

/* Its progress thread answers, unless the whole process is stopped. */
static void answer_probe(struct trainer *trainer, uint32_t serial) {
    int collectives = (trainer->group ? trainer->group->steps : 0) + !trainer->hang;
    if (trainer->hang != HANG_STOPPED && !actor_is_frozen(&trainer->machine->trainers_actor))
        say(trainer, (struct packet){RANK__FROM_RANK__BODY_PROGRESS, (int)serial, collectives});
}

void libmuster_call_cache(struct trainer *trainer, const Rank__CacheCall *call) {
    if (trainer->channel && trainer->channel->is_open)
        say(trainer, (struct packet){RANK__FROM_RANK__BODY_CACHE_CALL,
                                     .body = message_copy(&call->base), .release = message_free});
}

void channel_send_descriptor(struct channel *channel, const Rank__ToRank *message, int sent_fd) {
    if (!channel || !channel->is_connected)
        return;
    struct trainer *trainer = channel->trainer;
    if (message->body_case == RANK__TO_RANK__BODY_PLACE) {
        const Rank__Place *place = message->place;
        char **variables = message_strings(place->variables, place->n_variables);
        REQUIRE(place->rank == variable_number(variables, "RANK") &&
                    place->generation == variable_number(variables, "MUSTER_GENERATION") &&
                    (int)place->store_port == variable_number(variables, "MASTER_PORT"),
                "%s is given a place that its variables contradict", trainer->name);
        trainer_tell(trainer, WORD_PLACE, place->generation, variables);
    } else if (message->body_case == RANK__TO_RANK__BODY_RESET) {
        trainer_tell(trainer, message->reset->is_urgent ? WORD_ABORT : WORD_INVITE,
                     message->reset->generation, NULL);
    } else if (message->body_case == RANK__TO_RANK__BODY_DISMISSAL) {
        trainer_tell(trainer, WORD_DISMISS, 0, NULL);
    } else if (message->body_case == RANK__TO_RANK__BODY_CACHE_ANSWER) {
        commits_take_answer(trainer, message->cache_answer, sent_fd);
    } else {
        answer_probe(trainer, message->probe->serial);
    }
}

static void open_library(struct trainer *trainer) {
    trainer->channel->is_open = true;
    say(trainer, (struct packet){SAID_OPEN});
    if (trainer->workload->keeps_home_ranks)
        say(trainer, (struct packet){RANK__FROM_RANK__BODY_KEEP});
}

static void join(struct trainer *trainer) {
    say(trainer, (struct packet){RANK__FROM_RANK__BODY_JOIN});
}

static void enter(struct trainer *trainer) {
    trainer->state = TRAINER_TRAINING;
}

static void leave(struct trainer *trainer, const char *error, bool lost_peer) {
    say(trainer, (struct packet){RANK__FROM_RANK__BODY_LEAVE, lost_peer, .body = (char *)error});
    say(trainer, (struct packet){RANK__FROM_RANK__BODY_STEP});
}

void libmuster_fail_hook(struct trainer *trainer) {
    say(trainer, (struct packet){RANK__FROM_RANK__BODY_STEP, .body = "the disk is full"});
}

static void step(struct trainer *trainer) {
    trainer->channel->pulse.beats++;
    trainer->channel->pulse.step = trainer->group->steps;
    if (trainer->workload->library && trainer->group->steps == 1)
        say(trainer, (struct packet){RANK__FROM_RANK__BODY_RESUMED});
}

static void close_library(struct trainer *trainer) {
    say(trainer, (struct packet){SAID_CLOSE});
    if (trainer->channel)
        trainer->channel->is_open = false;
}

const struct library libmuster = {open_library, join, enter, leave, step, close_library};
