#include "compat/torchrun/bootstrap.h"

#include <errno.h>

#include "compat/torchrun/etcd_node.h"
#include "compat/torchrun/messages.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/socket.h"
#include "proto/redial.h"
#include "proto/token.h"

#define FIRST_RETRY_MS 20
#define LONGEST_RETRY_MS 500
/* The coordinator of the job before, which has another key, may be about to go. */
#define CHANGEOVER_MS (4 * SECOND_MS)

static void on_ready(void *self) {
    *(struct dial_attempt *)self = (struct dial_attempt){.is_over = true, .is_accepted = true};
}

static void on_message(const Wire__Message *message, void *unused) {
}

static void on_end(enum link_end end, const char *cause, void *self) {
    *(struct dial_attempt *)self = (struct dial_attempt){
        .is_over = true, .end = end, .why = link_end_explain(end, cause, messages_link_remedy)};
}

void bootstrap_release_link(struct bootstrap *bootstrap) {
    g_clear_pointer(&bootstrap->link, link_free);
    g_clear_pointer(&bootstrap->key, link_key_free);
}

static struct dial_attempt dial(struct event_base *base, struct bootstrap *bootstrap,
                                const char *token) {
    static const struct link_handlers handlers = {
        .on_ready = on_ready,
        .on_message = on_message,
        .on_end = on_end,
        .max_message_bytes = MESSAGE_MAX_BYTES,
    };
    bootstrap->attempt = (struct dial_attempt){0};
    bootstrap->key = link_key_new(token);
    bootstrap->link =
        link_dial(base, bootstrap->key, &bootstrap->coordinator, &handlers, &bootstrap->attempt);
    while (!bootstrap->attempt.is_over)
        event_base_loop(base, EVLOOP_ONCE);
    if (bootstrap->attempt.is_accepted)
        bootstrap->own_address = link_local_address(bootstrap->link);
    else
        bootstrap_release_link(bootstrap);
    return bootstrap->attempt;
}

/* A coordinator that was started by hand has a token, which may lie in its usual place. */
static struct dial_attempt dial_with_each_key(struct event_base *base,
                                              struct bootstrap *bootstrap) {
    struct dial_attempt first = dial(base, bootstrap, bootstrap->token);
    struct muster_error unused;
    g_autofree char *usual = NULL;
    if (first.is_accepted || first.end != LINK_END_WRONG_TOKEN || !bootstrap->key_is_guessable ||
        token_read(NULL, &usual, &unused) < 0)
        return first;
    struct dial_attempt second = dial(base, bootstrap, usual);
    if (second.is_accepted) {
        g_free(bootstrap->token);
        bootstrap->token = g_steal_pointer(&usual);
        bootstrap->key_is_guessable = false;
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

static int start_hosting(struct bootstrap *bootstrap, const struct rendezvous *rendezvous,
                         const struct endpoint *listen, struct muster_error *err) {
    struct embedded_options options = {
        .coordinator = {.listen = *listen,
                        .token = bootstrap->token,
                        .key_is_guessable = bootstrap->key_is_guessable,
                        .host_timeout_ms = rendezvous->silence_ms,
                        /* A launcher that is suspended must not lose its ranks for that. */
                        .lease_ms = listen->port || rendezvous->etcd.members ? rendezvous->lease_ms
                                                                             : DAY_MS},
        .may_linger = true,
    };
    int r = rendezvous->etcd.members ? etcd_node_open(&bootstrap->hosted, options, rendezvous, err)
                                     : embedded_open(&bootstrap->hosted, &options, err);
    if (r < 0) {
        embedded_stop(&bootstrap->hosted);
        bootstrap->hosted = (struct embedded){0};
    }
    return r;
}

static int host_privately(struct event_base *base, struct bootstrap *bootstrap,
                          const struct rendezvous *rendezvous, struct muster_error *err) {
    bootstrap_release_link(bootstrap);
    g_free(bootstrap->token);
    bootstrap->token = token_generate();
    bootstrap->key_is_guessable = false;
    if (start_hosting(bootstrap, rendezvous, &(struct endpoint){"127.0.0.1", 0}, err) < 0)
        return -EIO;
    bootstrap->coordinator = bootstrap->hosted.coordinator;
    struct dial_attempt answer = dial(base, bootstrap, bootstrap->token);
    return answer.is_accepted ? 0 : muster_error_set(err, -EIO, "%s", answer.why.message);
}

static const char *every_address(void) {
    struct muster_error unused;
    MUSTER_AUTOCLOSE int fd = endpoint_listen(&(struct endpoint){"::", 0}, &unused);
    int is_only_v6 = 1;
    getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &is_only_v6, &(socklen_t){sizeof is_only_v6});
    return is_only_v6 ? "0.0.0.0" : "::";
}

static bool is_served(struct event_base *base, struct bootstrap *bootstrap) {
    struct dial_attempt answer = dial_with_each_key(base, bootstrap);
    bootstrap_release_link(bootstrap);
    return answer.is_accepted || answer.end == LINK_END_WRONG_TOKEN;
}

/* Fails if the endpoint is this node's to host, and it cannot. A name may mean another address to
 * other nodes, so only a number narrows where it listens. */
static int try_hosting(struct event_base *base, struct bootstrap *bootstrap,
                       const struct rendezvous *rendezvous, struct muster_error *err) {
    struct address_text own, numeric;
    if (bootstrap->hosted.token || rendezvous->hosting == HOSTING_NEVER)
        return 0;
    bool is_own = find_own_address(rendezvous->endpoint.host, &own);
    if (!is_own && (rendezvous->hosting == HOSTING_IF_OWNER ||
                    (rendezvous->hosting == HOSTING_IF_VACANT && is_served(base, bootstrap))))
        return 0;
    struct endpoint listen = rendezvous->endpoint;
    if (!is_own || !address_normalize(listen.host, &numeric))
        g_strlcpy(listen.host, every_address(), sizeof listen.host);
    if (start_hosting(bootstrap, rendezvous, &listen, err) < 0)
        return muster_error_prefix(err, -EIO, "this node cannot host the coordinator");
    g_strlcpy(bootstrap->coordinator.host,
              is_own && (strchr(listen.host, ':') || !strchr(own.text, ':')) ? own.text
                                                                             : "127.0.0.1",
              sizeof bootstrap->coordinator.host);
    log_line("this node hosts the coordinator, on %s", endpoint_format(&listen).text);
    return 0;
}

static int explain_refusal(const struct bootstrap *bootstrap, const struct rendezvous *rendezvous,
                           enum link_end end, struct muster_error *err) {
    struct address_text at = endpoint_format(&rendezvous->endpoint);
    if (end != LINK_END_WRONG_TOKEN)
        return muster_error_set(err, -EIO, "what listens at %s is not muster; choose another port",
                                at.text);
    if (bootstrap->token_file)
        return muster_error_set(err, -EIO,
                                "the coordinator at %s refused our token; give it and all nodes "
                                "the same --token-file",
                                at.text);
    if (bootstrap->key_is_guessable)
        return muster_error_set(err, -EIO,
                                "the coordinator at %s has a token, or serves another --rdzv-id "
                                "than '%s'; give all nodes the same id and --trust-network, or "
                                "each job its own port",
                                at.text, rendezvous->id);
    g_autofree char *path = token_path(NULL);
    return muster_error_set(err, -EIO,
                            "the coordinator at %s refused the token in %s. If it is this job's, "
                            "copy that file from its machine to every node, or give all nodes a "
                            "shared --token-file, or --trust-network to use no token. If it is "
                            "another job's, choose another port",
                            at.text, path);
}

static bool has_id(const struct rendezvous *rendezvous) {
    return !g_str_equal(rendezvous->id, "none");
}

static int dial_or_host(struct event_base *base, struct bootstrap *bootstrap,
                        const struct rendezvous *rendezvous, struct muster_error *err) {
    int64_t give_up_ms = clock_now_ms() + rendezvous->join_ms, blocked_since_ms = NEVER;
    struct log_throttle throttle = {0};
    for (struct backoff backoff = {FIRST_RETRY_MS, LONGEST_RETRY_MS};;) {
        struct muster_error hosting_error;
        bool cannot_host = try_hosting(base, bootstrap, rendezvous, &hosting_error) < 0;
        struct dial_attempt answer = dial_with_each_key(base, bootstrap);
        /* A job of one node needs no endpoint, and must not pass for another job's spare. */
        if (cannot_host && rendezvous->max == 1 && bootstrap->key_is_guessable &&
            (!answer.is_accepted || !has_id(rendezvous)))
            return host_privately(base, bootstrap, rendezvous, err);
        if (answer.is_accepted)
            return 0;
        const char *why = cannot_host ? hosting_error.message : answer.why.message;
        bool is_refused = link_end_is_mismatch(answer.end);
        /* A c10d endpoint that is taken may be a tunnel, whose far end has yet to start. */
        bool is_blocked = is_refused || (cannot_host && rendezvous->hosting != HOSTING_IF_OWNER);
        blocked_since_ms = is_blocked ? MIN(blocked_since_ms, clock_now_ms()) : NEVER;
        bool is_final = is_refused && bootstrap->token_file;
        if (is_final || clock_now_ms() - CHANGEOVER_MS >= blocked_since_ms)
            return is_refused ? explain_refusal(bootstrap, rendezvous, answer.end, err)
                              : muster_error_set(err, -EIO, "%s", why);
        if (!is_blocked && clock_now_ms() >= give_up_ms)
            return muster_error_set(err, -ETIMEDOUT, "gave up after %s (join_timeout): %s",
                                    duration_format(rendezvous->join_ms).text, why);
        if (!is_blocked)
            log_throttled(&throttle, "%s; still trying to connect", why);
        g_usleep(backoff_next_ms(&backoff) * 1000);
    }
}

static int read_token(const char *path, char **ret, struct muster_error *err) {
    int r = token_read(path, ret, err);
    if (r == -ENOENT)
        muster_error_format(err,
                            "there is no token at %s; give every node the same secret: the token "
                            "of your 'muster coordinator', or else the output of 'openssl rand "
                            "-hex 32'",
                            path);
    return r;
}

static bool would_host_alone(const struct rendezvous *rendezvous) {
    struct address_text unused;
    return rendezvous->max == 1 && rendezvous->hosting != HOSTING_NEVER &&
           (rendezvous->hosting == HOSTING_ALWAYS ||
            find_own_address(rendezvous->endpoint.host, &unused));
}

/* A job of one node listens on loopback alone, and runs without a token file too. With one, it
 * joins a coordinator at the endpoint, and a second launch of its id on this machine is a spare. */
static int connect_alone(struct event_base *base, struct bootstrap *bootstrap,
                         const struct rendezvous *rendezvous, struct muster_error *err) {
    struct muster_error unused;
    struct address_text own;
    if ((has_id(rendezvous) ? token_read_or_make : token_read)(NULL, &bootstrap->token, &unused) <
        0)
        return host_privately(base, bootstrap, rendezvous, err);
    if (find_own_address(rendezvous->endpoint.host, &own) &&
        dial(base, bootstrap, bootstrap->token).is_accepted)
        return 0;
    if (!has_id(rendezvous))
        return host_privately(base, bootstrap, rendezvous, err);
    /* A key for this id alone, since another job would die with this one's container. */
    g_autofree char *token = bootstrap->token;
    bootstrap->token = g_strconcat(token, " ", rendezvous->id, NULL);
    bootstrap->coordinator = (struct endpoint){"127.0.0.1", rendezvous->endpoint.port};
    bool is_hosting = start_hosting(bootstrap, rendezvous, &bootstrap->coordinator, &unused) == 0;
    struct dial_attempt answer = dial(base, bootstrap, bootstrap->token);
    if (answer.is_accepted)
        return 0;
    return is_hosting ? muster_error_set(err, -EIO, "%s", answer.why.message)
                      : host_privately(base, bootstrap, rendezvous, err);
}

static int choose_key(struct bootstrap *bootstrap, const struct rendezvous *rendezvous,
                      struct muster_error *err) {
    if (bootstrap->token_file)
        return read_token(bootstrap->token_file, &bootstrap->token, err);
    if (bootstrap->key_is_guessable) {
        bootstrap->token = g_strconcat("muster torchrun rendezvous ", rendezvous->id, NULL);
        return 0;
    }
    struct muster_error cause;
    if (token_read_or_make(NULL, &bootstrap->token, &cause) < 0)
        return muster_error_set(err, -EIO,
                                "%s. Several nodes need one secret: give all a shared "
                                "--token-file, or --trust-network to use none",
                                cause.message);
    return 0;
}

static int stand_on_etcd(struct bootstrap *bootstrap, const struct rendezvous *rendezvous,
                         const struct torchrun_args *args, struct muster_error *err) {
    if (!args->local_addr || !find_own_address(args->local_addr, &bootstrap->own_address))
        bootstrap->own_address = etcd_node_address(rendezvous);
    struct endpoint listen = {0};
    g_strlcpy(listen.host, bootstrap->own_address.text, sizeof listen.host);
    if (choose_key(bootstrap, rendezvous, err) < 0 ||
        start_hosting(bootstrap, rendezvous, &listen, err) < 0)
        return -EIO;
    bootstrap->coordinator = bootstrap->hosted.coordinator;
    if (bootstrap->key_is_guessable)
        log_line("warning: there is no token, so whoever can reach etcd and guess the --rdzv-id "
                 "can join or stop this job (--trust-network)");
    return 0;
}

int bootstrap_connect(struct event_base *base, const struct rendezvous *rendezvous,
                      const struct torchrun_args *args, struct bootstrap *ret,
                      struct muster_error *err) {
    *ret = (struct bootstrap){rendezvous->endpoint, .token_file = args->token_file,
                              .key_is_guessable = args->trusts_network && !args->token_file};
    if (rendezvous->is_private)
        return host_privately(base, ret, rendezvous, err);
    if (rendezvous->etcd.members)
        return stand_on_etcd(ret, rendezvous, args, err);
    if (!args->token_file && !args->trusts_network && would_host_alone(rendezvous))
        return connect_alone(base, ret, rendezvous, err);
    if (choose_key(ret, rendezvous, err) < 0)
        return -EIO;
    int r = dial_or_host(base, ret, rendezvous, err);
    if (r == 0 && ret->key_is_guessable)
        log_line("warning: there is no token, so whoever can reach port %d and guess the --rdzv-id "
                 "can join or stop this job (--trust-network)",
                 rendezvous->endpoint.port);
    return r;
}

void bootstrap_close(struct bootstrap *bootstrap) {
    bootstrap_release_link(bootstrap);
    embedded_stop(&bootstrap->hosted);
    g_free(bootstrap->token);
}
