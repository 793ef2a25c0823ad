#include "compat/torchrun/bootstrap.h"

#include <errno.h>

#include "os/cleanup.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/socket.h"
#include "proto/token.h"

#define FIRST_RETRY_MS 20
#define LONGEST_RETRY_MS 500
/* The coordinator of the job before, which has another key, may be about to go. */
#define CHANGEOVER_MS (4 * SECOND_MS)

struct knock {
    bool is_over, is_accepted;
    enum link_end end;
    struct muster_error why;
};

static struct knock latest_knock;

static void on_ready(void *unused) {
    latest_knock.is_over = latest_knock.is_accepted = true;
}

static void on_message(const Wire__Message *message, void *unused) {
}

static void on_end(enum link_end end, const char *why, void *unused) {
    latest_knock = (struct knock){.is_over = true, .end = end};
    muster_error_format(&latest_knock.why, "%s", why);
}

void meeting_let_go(struct meeting *meeting) {
    g_clear_pointer(&meeting->hold, link_free);
    g_clear_pointer(&meeting->key, link_key_free);
}

static struct knock knock(struct event_base *base, struct meeting *meeting, const char *token) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end,
                                                  MESSAGE_MAX_BYTES};
    latest_knock = (struct knock){0};
    meeting->key = link_key_new(token);
    meeting->hold = link_dial(base, meeting->key, &meeting->coordinator, &handlers, NULL);
    while (!latest_knock.is_over)
        event_base_loop(base, EVLOOP_ONCE);
    if (latest_knock.is_accepted)
        meeting->own_address = link_local_address(meeting->hold);
    else
        meeting_let_go(meeting);
    return latest_knock;
}

/* A coordinator that was started by hand has a token, which may lie in its usual place. */
static struct knock knock_with_each_key(struct event_base *base, struct meeting *meeting) {
    struct knock first = knock(base, meeting, meeting->token);
    struct muster_error unused;
    g_autofree char *usual = NULL;
    if (first.is_accepted || first.end != LINK_END_WRONG_TOKEN || !meeting->key_is_guessable ||
        token_read(NULL, &usual, &unused) < 0)
        return first;
    struct knock second = knock(base, meeting, usual);
    if (second.is_accepted) {
        g_free(meeting->token);
        meeting->token = g_steal_pointer(&usual);
        meeting->key_is_guessable = false;
    }
    return second;
}

bool find_own_address(const char *host, struct address_text *ret) {
    struct muster_error unused;
    struct endpoint endpoint = {0};
    struct addrinfo *found = NULL;
    g_strlcpy(endpoint.host, host, sizeof endpoint.host);
    if (endpoint_resolve(&endpoint, &found, &unused) < 0)
        return false;
    bool is_own = false;
    for (const struct addrinfo *address = found; address && !is_own; address = address->ai_next) {
        *ret = address_format(address->ai_addr);
        g_autofree char *interface = address_interface(ret->text);
        is_own = interface || g_str_equal(ret->text, "0.0.0.0") || g_str_equal(ret->text, "::");
    }
    freeaddrinfo(found);
    return is_own;
}

static int start_hosting(struct meeting *meeting, const struct rendezvous *rendezvous,
                         const struct endpoint *listen, struct muster_error *err) {
    struct embedded_plan plan = {
        .coordinator = {.listen = *listen,
                        .token = meeting->token,
                        .key_is_guessable = meeting->key_is_guessable,
                        .host_timeout_ms = rendezvous->silence_ms,
                        /* A launcher that is suspended must not lose its ranks for that. */
                        .lease_ms = listen->port ? rendezvous->lease_ms : DAY_MS},
        .may_linger = true,
    };
    int r = embedded_open(&meeting->hosted, &plan, err);
    if (r < 0) {
        embedded_stop(&meeting->hosted);
        meeting->hosted = (struct embedded){0};
    }
    return r;
}

static int host_privately(struct event_base *base, struct meeting *meeting,
                          const struct rendezvous *rendezvous, struct muster_error *err) {
    meeting_let_go(meeting);
    g_free(meeting->token);
    meeting->token = token_generate();
    meeting->key_is_guessable = false;
    if (start_hosting(meeting, rendezvous, &(struct endpoint){"127.0.0.1", 0}, err) < 0)
        return -EIO;
    meeting->coordinator = meeting->hosted.coordinator;
    struct knock answer = knock(base, meeting, meeting->token);
    return answer.is_accepted ? 0 : muster_error_set(err, -EIO, "%s", answer.why.message);
}

static const char *every_address(void) {
    struct muster_error unused;
    MUSTER_AUTOCLOSE int fd = endpoint_listen(&(struct endpoint){"::", 0}, &unused);
    int is_only_v6 = 1;
    getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &is_only_v6, &(socklen_t){sizeof is_only_v6});
    return is_only_v6 ? "0.0.0.0" : "::";
}

static bool is_served(struct event_base *base, struct meeting *meeting) {
    struct knock answer = knock_with_each_key(base, meeting);
    meeting_let_go(meeting);
    return answer.is_accepted || answer.end == LINK_END_WRONG_TOKEN;
}

/* Fails if the endpoint is this node's to host, and it cannot. A name may mean another address to
 * other nodes, so only a number narrows where it listens. */
static int try_hosting(struct event_base *base, struct meeting *meeting,
                       const struct rendezvous *rendezvous, struct muster_error *err) {
    struct address_text own, numeric;
    if (meeting->hosted.token || rendezvous->hosting == HOSTING_NEVER)
        return 0;
    bool is_own = find_own_address(rendezvous->endpoint.host, &own);
    if (!is_own && (rendezvous->hosting == HOSTING_IF_OWNER ||
                    (rendezvous->hosting == HOSTING_IF_VACANT && is_served(base, meeting))))
        return 0;
    struct endpoint listen = rendezvous->endpoint;
    if (!is_own || !address_normalize(listen.host, &numeric))
        g_strlcpy(listen.host, every_address(), sizeof listen.host);
    if (start_hosting(meeting, rendezvous, &listen, err) < 0)
        return muster_error_prefix(err, -EIO, "this node cannot host the coordinator");
    g_strlcpy(meeting->coordinator.host,
              is_own && (strchr(listen.host, ':') || !strchr(own.text, ':')) ? own.text
                                                                             : "127.0.0.1",
              sizeof meeting->coordinator.host);
    log_line("this node hosts the coordinator, on %s", endpoint_format(&listen).text);
    return 0;
}

static int explain_refusal(const struct meeting *meeting, const struct rendezvous *rendezvous,
                           enum link_end end, struct muster_error *err) {
    struct address_text at = endpoint_format(&rendezvous->endpoint);
    if (end == LINK_END_NONSENSE)
        return muster_error_set(err, -EIO, "what listens at %s is not muster; choose another port",
                                at.text);
    if (!meeting->key_is_guessable)
        return muster_error_set(err, -EIO,
                                "the coordinator at %s refused our token; give it and all nodes "
                                "the same --token-file",
                                at.text);
    return muster_error_set(err, -EIO,
                            "the coordinator at %s has a token, or serves another --rdzv-id than "
                            "'%s'; give all nodes the same id and --token-file, or each job its "
                            "own port",
                            at.text, rendezvous->id);
}

static int meet(struct event_base *base, struct meeting *meeting,
                const struct rendezvous *rendezvous, struct muster_error *err) {
    int64_t give_up_ms = clock_now_ms() + rendezvous->join_ms, hopeless_ms = NEVER;
    struct log_throttle complaints = {0};
    for (int64_t retry_ms = FIRST_RETRY_MS;; retry_ms = MIN(2 * retry_ms, LONGEST_RETRY_MS)) {
        struct muster_error obstacle;
        bool cannot_host = try_hosting(base, meeting, rendezvous, &obstacle) < 0;
        struct knock answer = knock_with_each_key(base, meeting);
        /* A job of one node needs no endpoint, and must not pass for a stranger's spare. */
        if (cannot_host && rendezvous->max == 1 && meeting->key_is_guessable &&
            (!answer.is_accepted || g_str_equal(rendezvous->id, "none")))
            return host_privately(base, meeting, rendezvous, err);
        if (answer.is_accepted)
            return 0;
        const char *why = cannot_host ? obstacle.message : answer.why.message;
        bool is_refused = answer.end == LINK_END_WRONG_TOKEN || answer.end == LINK_END_NONSENSE;
        /* A c10d endpoint that is taken may be a tunnel, whose far end has yet to start. */
        bool is_hopeless = is_refused || (cannot_host && rendezvous->hosting != HOSTING_IF_OWNER);
        hopeless_ms = is_hopeless ? MIN(hopeless_ms, clock_now_ms()) : NEVER;
        bool is_final = is_refused && !meeting->key_is_guessable;
        if (is_final || clock_now_ms() - CHANGEOVER_MS >= hopeless_ms)
            return is_refused ? explain_refusal(meeting, rendezvous, answer.end, err)
                              : muster_error_set(err, -EIO, "%s", why);
        if (!is_hopeless && clock_now_ms() >= give_up_ms)
            return muster_error_set(err, -ETIMEDOUT, "gave up after %s (join_timeout): %s",
                                    duration_format(rendezvous->join_ms).text, why);
        if (!is_hopeless)
            log_throttled(&complaints, "%s; still dialling", why);
        g_usleep(retry_ms * 1000);
    }
}

int meeting_find(struct event_base *base, const struct rendezvous *rendezvous,
                 const char *token_file, struct meeting *ret, struct muster_error *err) {
    *ret = (struct meeting){rendezvous->endpoint, .key_is_guessable = !token_file};
    if (rendezvous->is_private)
        return host_privately(base, ret, rendezvous, err);
    if (!token_file)
        ret->token = g_strconcat("muster torchrun rendezvous ", rendezvous->id, NULL);
    else if (token_read(token_file, &ret->token, err) < 0)
        return -EIO;
    int r = meet(base, ret, rendezvous, err);
    if (r == 0 && ret->key_is_guessable)
        log_line(
            "warning: there is no token, so whoever can reach port %d and guess the --rdzv-id can "
            "join or stop this job; give all nodes a --token-file",
            rendezvous->endpoint.port);
    return r;
}

void meeting_leave(struct meeting *meeting) {
    meeting_let_go(meeting);
    embedded_stop(&meeting->hosted);
    g_free(meeting->token);
}
