#include "launch/client.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "os/clock.h"
#include "os/random.h"
#include "proto/bulk/code.h"
#include "proto/leader_search.h"
#include "proto/link/deflated.h"
#include "proto/redial.h"
#include "proto/token.h"
#include "proto/version.h"

#define REPLY_WAIT_MS (30 * SECOND_MS)
/* The status of a very large pool. */
#define REPLY_MAX_BYTES (1 << 30)
#define RESUBMIT_FOR_MS (30 * SECOND_MS)
/* Time for an election, also if etcd holds one of its own first. */
#define LEADER_WAIT_MS (10 * SECOND_MS)
#define TAKEOVERS_PER_REQUEST 3
#define FIRST_RETRY_MS 250
#define LONGEST_RETRY_MS 500

struct client {
    struct event_base *base;
    struct endpoint_list coordinators;
    struct leader_search *search; /* If there are several, for as long as the link. */
    struct endpoint coordinator;
    struct link_key *key;
    char *token;
    struct link *link;
    bool is_ready;
    GQueue inbox;
    int error; /* Why the link has ended, or 0. */
    struct muster_error why;

    struct event *timer;
    GPtrArray *signal_watches;
    GQueue signals;
};

static void on_ready(void *self) {
    ((struct client *)self)->is_ready = true;
}

static bool has_standbys(const struct client *client) {
    return client->coordinators.count > 1 || client->coordinators.is_partial;
}

static void on_message(const Wire__Message *message, void *self) {
    struct client *client = self;
    /* The one address is a standby's, which can name the leader. */
    if (message->body_case == WIRE__MESSAGE__BODY_ROLE && !has_standbys(client))
        client->coordinators.is_partial = true;
    g_queue_push_tail(&client->inbox, message_copy(&message->base));
}

static void on_end(enum link_end end, const char *cause, void *self) {
    struct client *client = self;
    client->error = link_end_is_mismatch(end) ? -EIO : client->is_ready ? -ECONNRESET : -ENOTCONN;
    client->why = link_end_explain(end, cause, link_end_remedy);
}

static void on_link_end(enum link_end end, const char *cause, void *self) {
    struct client *client = self;
    if (!client->search || client->is_ready) {
        on_end(end, cause, client);
        return;
    }
    muster_error_format(&client->why, "the leader cannot be reached: %s", cause);
    g_clear_pointer(&client->link, link_free);
    leader_search_resume(client->search, FIRST_RETRY_MS);
}

static void dial(struct client *client) {
    static const struct link_handlers handlers = {
        .on_ready = on_ready,
        .on_message = on_message,
        .on_end = on_link_end,
        .max_message_bytes = REPLY_MAX_BYTES,
    };
    link_free(client->link);
    if ((client->link = leader_search_take_link(client->search, &handlers, client)))
        on_ready(client);
    else
        client->link =
            link_dial(client->base, client->key, &client->coordinator, &handlers, client);
}

static void on_leader_found(const struct endpoint *leader, void *self) {
    struct client *client = self;
    client->coordinator = *leader;
    if (client->is_ready)
        client->error = muster_error_set(&client->why, -ECONNRESET, "%s has taken over",
                                         endpoint_format(leader).text);
    else
        dial(client);
}

static void on_no_leader(enum link_end end, const char *cause, void *self) {
    if (end != LINK_END_NO_LEADER)
        on_end(end, cause, self);
}

static void on_timer(evutil_socket_t fd, short what, void *self) {
}

struct client *client_new(const struct endpoint_list *coordinators, const char *token) {
    struct client *client = g_new0(struct client, 1);
    client->base = event_base_new();
    client->coordinators = *coordinators;
    client->coordinator = coordinators->at[0];
    client->key = link_key_new(token);
    client->token = g_strdup(token);
    client->timer = evtimer_new(client->base, on_timer, client);
    client->signal_watches = g_ptr_array_new_with_free_func((GDestroyNotify)event_free);
    return client;
}

struct client *client_from_flags(const struct command *command, const struct client_flags *given) {
    struct muster_error err;
    struct endpoint_list coordinators;
    if (endpoint_list_parse(given->coordinator ?: "127.0.0.1", DEFAULT_PORT, &coordinators, &err) <
        0)
        exit(command_misused(command, muster_error_prefix(&err, &err, "--coordinator")));
    g_autofree char *token = NULL;
    if (token_read(given->token_file, &token, &err) < 0)
        exit(command_fail(&err));
    return client_new(&coordinators, token);
}

void client_disconnect(struct client *client) {
    g_clear_pointer(&client->search, leader_search_free);
    g_clear_pointer(&client->link, link_free);
    g_queue_clear_full(&client->inbox, message_free);
    client->is_ready = false;
    client->error = 0;
}

void client_free(struct client *client) {
    if (!client)
        return;
    client_disconnect(client);
    g_ptr_array_unref(client->signal_watches);
    g_queue_clear(&client->signals);
    event_free(client->timer);
    link_key_free(client->key);
    g_free(client->token);
    event_base_free(client->base);
    g_free(client);
}

const struct endpoint *client_coordinator(const struct client *client) {
    return &client->coordinator;
}

static int take_error(struct client *client, struct muster_error *err) {
    int error = client->error;
    g_assert(error < 0);
    *err = client->why;
    client_disconnect(client);
    return error;
}

static int take_message(struct client *client, Wire__Message **ret, struct muster_error *err) {
    g_autoptr(Wire__Message) message = g_queue_pop_head(&client->inbox);
    if (!message)
        return take_error(client, err);
    if (message->body_case == WIRE__MESSAGE__BODY_REFUSAL) {
        client->error = muster_error_set(&client->why, -EIO, "%s", message->refusal->reason);
        return take_error(client, err);
    }
    if (message->body_case == WIRE__MESSAGE__BODY_BUSY) {
        client->error = muster_error_set(&client->why, -ECONNRESET, "%s", message->busy->reason);
        return take_error(client, err);
    }
    *ret = g_steal_pointer(&message);
    return 0;
}

static void find_leader(struct client *client) {
    static const struct leader_observer observer = {on_leader_found, on_no_leader};
    client->search =
        leader_search_new(client->base, client->key, &client->coordinators, &observer, client);
    client->why = (struct muster_error){0};
    timer_after(client->timer, LEADER_WAIT_MS);
    while (!client->is_ready && !client->error && evtimer_pending(client->timer, NULL))
        event_base_loop(client->base, EVLOOP_ONCE);
    evtimer_del(client->timer);
    if (client->is_ready || client->error)
        return;
    struct muster_error cause = client->why;
    enum link_end end = *cause.message && client->coordinators.is_partial
                            ? LINK_END_UNREACHABLE
                            : leader_search_explain(client->search, &cause);
    on_end(end, cause.message, client);
}

static int ensure_connected(struct client *client, struct muster_error *err) {
    if (!client->link)
        (has_standbys(client) ? find_leader : dial)(client);
    while (!client->is_ready && !client->error)
        event_base_loop(client->base, EVLOOP_ONCE);
    return client->error ? take_error(client, err) : 0;
}

static int await_reply(struct client *client, Wire__Message **ret, struct muster_error *err) {
    timer_after(client->timer, REPLY_WAIT_MS);
    while (!client->inbox.head && !client->error && evtimer_pending(client->timer, NULL))
        event_base_loop(client->base, EVLOOP_ONCE);
    evtimer_del(client->timer);
    if (!client->inbox.head && !client->error)
        client->error = muster_error_set(
            &client->why, -ECONNRESET, "the coordinator at %s has not answered for %s",
            endpoint_format(&client->coordinator).text, duration_format(REPLY_WAIT_MS).text);
    return take_message(client, ret, err);
}

static int ask_once(struct client *client, const ProtobufCMessage *request, Wire__Reply **ret,
                    struct muster_error *err) {
    int r = ensure_connected(client, err);
    if (r < 0)
        return r;
    version_write_request(link_outgoing(client->link), request);
    for (;;) {
        g_autoptr(Wire__Message) message = NULL;
        r = await_reply(client, &message, err);
        if (!message)
            return r;
        if (message->body_case != WIRE__MESSAGE__BODY_REPLY)
            continue;
        const Wire__Reply *reply = message->reply;
        if (*reply->error)
            return muster_error_set(err, reply->is_misuse ? -EINVAL : -EIO, "%s", reply->error);
        if (!deflated_expand(message->reply))
            return muster_error_set(err, -EIO, "the coordinator's answer is damaged; ask again");
        if (ret)
            *ret = g_steal_pointer(&message->reply);
        return 0;
    }
}

/* Whether doing it twice is the same as doing it once. client_submit sees to a submission. */
static bool may_repeat(const ProtobufCMessage *request) {
    Wire__Message message = message_wrap(request);
    switch (message.body_case) {
    case WIRE__MESSAGE__BODY_JOB_REQUEST:
        return message.job_request->verb != WIRE__JOB_REQUEST__VERB__SIGNAL &&
               message.job_request->verb != WIRE__JOB_REQUEST__VERB__REMOVE;
    case WIRE__MESSAGE__BODY_HOST_REQUEST:
        return message.host_request->verb != WIRE__HOST_REQUEST__VERB__FORGET;
    default:
        return message.body_case == WIRE__MESSAGE__BODY_STATUS_REQUEST;
    }
}

int client_ask(struct client *client, const ProtobufCMessage *request, Wire__Reply **ret,
               struct muster_error *err) {
    bool had_standbys = has_standbys(client);
    int r = ask_once(client, request, ret, err);
    if (has_standbys(client) && !had_standbys) /* A standby has carried out nothing. */
        r = ask_once(client, request, ret, err);
    if (r != -ECONNRESET || !has_standbys(client) || !may_repeat(request))
        return r;
    for (int i = 0; i < TAKEOVERS_PER_REQUEST && r == -ECONNRESET; i++)
        r = ask_once(client, request, ret, err);
    if (r == -ENOTCONN && request->descriptor != &wire__status_request__descriptor)
        muster_error_prepend(err, "the request may or may not have been carried out");
    return r;
}

int client_receive(struct client *client, Wire__Message **ret, struct muster_error *err) {
    while (!client->inbox.head && !client->error && !client->signals.head)
        event_base_loop(client->base, EVLOOP_ONCE);
    if (client->signals.head)
        return muster_error_set(err, -EINTR, "interrupted");
    return take_message(client, ret, err);
}

static void on_signal(evutil_socket_t signo, short what, void *self) {
    g_queue_push_tail(&((struct client *)self)->signals, GINT_TO_POINTER(signo));
}

void client_catch_signal(struct client *client, int signo) {
    struct sigaction inherited = {0};
    sigaction(signo, NULL, &inherited);
    /* A shell starts background commands with SIGINT ignored, yet `kill -INT` is meant. */
    if (inherited.sa_handler == SIG_IGN && signo != SIGINT)
        return;
    struct event *watch = evsignal_new(client->base, signo, on_signal, client);
    event_add(watch, NULL);
    g_ptr_array_add(client->signal_watches, watch);
}

int client_take_signal(struct client *client) {
    return GPOINTER_TO_INT(g_queue_pop_head(&client->signals));
}

void client_sleep(struct client *client, int64_t duration_ms) {
    timer_after(client->timer, duration_ms);
    while (!client->signals.head && evtimer_pending(client->timer, NULL))
        event_base_loop(client->base, EVLOOP_ONCE);
    evtimer_del(client->timer);
}

int client_submit(struct client *client, Wire__Submit *submit, Wire__Reply **ret,
                  struct muster_error *err) {
    submit->job = random_id();
    int r = client_ask(client, &submit->base, ret, err);
    if (r != -ECONNRESET)
        return r;
    /* It may have arrived. Under the same key, it cannot become two jobs. */
    struct backoff backoff = {FIRST_RETRY_MS, LONGEST_RETRY_MS};
    int64_t give_up_ms = clock_now_ms() + RESUBMIT_FOR_MS;
    do {
        client_sleep(client, backoff_next_ms(&backoff));
        r = client_ask(client, &submit->base, ret, err);
    } while ((r == -ECONNRESET || r == -ENOTCONN) && clock_now_ms() < give_up_ms &&
             !client->signals.head);
    if (r < 0)
        muster_error_prepend(err, "the job may or may not have been submitted");
    return r;
}

static void on_code_sent(const struct bulk_result *result, void *ret) {
    *(struct bulk_result *)ret = *result;
}

int client_send_code(struct client *client, const Wire__JobSpec *spec, int fd,
                     struct muster_error *err) {
    struct bulk *bulk = bulk_new_to_coordinator(client->base, client->token);
    struct bulk_result result = {-EINPROGRESS, {"interrupted"}};
    code_transfer(bulk, client->link, client->coordinator.port, spec, true, fd, on_code_sent,
                  &result);
    while (result.error == -EINPROGRESS && !client->signals.head)
        event_base_loop(client->base, EVLOOP_ONCE);
    bulk_free(bulk);
    if (!result.error)
        return 0;
    /* The link is then as suspect as that connection. */
    client_disconnect(client);
    return muster_error_set(err, result.refusal ?: result.error, "%s", result.why.message);
}

int client_get_status(struct client *client, const char *job, json_t **ret,
                      struct muster_error *err) {
    Wire__StatusRequest request = WIRE__STATUS_REQUEST__INIT;
    request.job = empty_if_null(job);
    request.takes_deflated = true;
    g_autoptr(Wire__Reply) reply = NULL;
    int r = client_ask(client, &request.base, &reply, err);
    if (r == 0)
        *ret = json_loads(reply->json, 0, NULL);
    return r;
}

int client_fail(const struct command *command, int error, const struct muster_error *err) {
    return error == -EINVAL ? command_misused(command, err) : command_fail(err);
}

int client_tell_each(const struct command *command, const struct client_flags *given,
                     Wire__JobRequest__Verb verb, char *const *jobs) {
    g_autoptr(Client) client = client_from_flags(command, given);
    int status = EXIT_SUCCESS;
    for (int r = 0; *jobs && r != -ENOTCONN && r != -ECONNRESET; jobs++) {
        Wire__JobRequest request = WIRE__JOB_REQUEST__INIT;
        request.verb = verb;
        request.name = *jobs;
        struct muster_error err;
        if ((r = client_ask(client, &request.base, NULL, &err)) < 0)
            status = client_fail(command, r, &err);
    }
    return status;
}

int client_tell(const struct command *command, const struct client_flags *given,
                const ProtobufCMessage *request) {
    struct muster_error err;
    g_autoptr(Client) client = client_from_flags(command, given);
    int r = client_ask(client, request, NULL, &err);
    return r < 0 ? client_fail(command, r, &err) : EXIT_SUCCESS;
}
