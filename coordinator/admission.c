/* Which session speaks for a host. An agent that claims a name in use waits while the incumbent is
 * asked for a heartbeat: an answer refuses the newcomer, and the end of that link admits it. */
#include <errno.h>

#include "coordinator/internal.h"

static int check_hello(const Wire__Hello *hello, struct muster_error *err) {
    struct address_text address;
    if (version_check_peer("an agent", hello->protocol, hello->version, err) < 0)
        return -EPROTO;
    if (hello->cpus < 0 || hello->cpus > HOST_CPUS_MAX)
        return muster_error_set(err, -EINVAL, "a host may have at most %d slots; lower --slots",
                                HOST_CPUS_MAX);
    if (!hello->state || !address_normalize(hello->address, &address))
        return muster_error_set(err, -EINVAL, "the agent gave no numeric address");
    return host_name_check(hello->name, err);
}

static void admit(struct session *session, const Wire__Hello *hello) {
    struct coordinator *coordinator = session->coordinator;
    const struct coordinator_options *options = coordinator->options;
    Wire__Welcome welcome = WIRE__WELCOME__INIT;
    welcome.host_timeout = options->host_timeout_ms;
    welcome.lease = options->lease_ms;
    welcome.stamp = hello->stamp;
    welcome.unfolds_ranks = true;
    link_send(session->link, &welcome.base);
    session->known = (struct known_settings){
        g_memdup2(hello->known_settings, hello->n_known_settings * sizeof(uint32_t)),
        hello->n_known_settings};
    session->recalls_gpus = hello->recalls_gpus;
    session->host = reports_take_hello(session, hello);
    session->host->session = session;
    discovery_sync_note_change(coordinator->discovery_sync);
    if (options->on_host_joined)
        options->on_host_joined(session->host, options->context);
}

static void admit_node(struct session *session, const Wire__Hello *hello) {
    struct muster_error err;
    g_auto(GStrv) labels = rendezvous_enrol(session, hello, &err);
    if (!labels) {
        session_refuse(session, err.message);
        return;
    }
    Wire__Hello labelled = *hello;
    labelled.labels = labels;
    labelled.n_labels = g_strv_length(labels);
    admit(session, &labelled);
    rendezvous_greet(session);
}

static void challenge(struct session *session, struct session *incumbent,
                      const Wire__Hello *hello) {
    session->hello = message_copy(&hello->base);
    session->incumbent = incumbent;
    incumbent->challengers = g_slist_append(incumbent->challengers, session);
    Wire__Heartbeat question = WIRE__HEARTBEAT__INIT;
    link_send(incumbent->link, &question.base);
}

void admission_take_hello(struct session *session, const Wire__Hello *hello) {
    struct coordinator *coordinator = session->coordinator;
    struct muster_error err;
    if (check_hello(hello, &err) < 0) {
        session_refuse(session, err.message);
        return;
    }
    /* What was meant for an earlier link must not reach this one. */
    orders_carry_out(coordinator);
    const struct host *namesake = core_find_host(coordinator->core, hello->name);
    struct session *incumbent = namesake ? namesake->session : NULL;
    if (incumbent && incumbent->host->incarnation != hello->incarnation) {
        challenge(session, incumbent, hello);
        return;
    }
    if (incumbent) {
        admission_confirm(incumbent);
        session_free(incumbent);
    }
    (hello->dedicated_job ? admit_node : admit)(session, hello);
}

/* Returns its hello. */
static Wire__Hello *end_challenge(struct session *challenger) {
    struct session *incumbent = g_steal_pointer(&challenger->incumbent);
    incumbent->challengers = g_slist_remove(incumbent->challengers, challenger);
    return g_steal_pointer(&challenger->hello);
}

void admission_confirm(struct session *session) {
    while (session->challengers) {
        struct session *challenger = session->challengers->data;
        message_free(end_challenge(challenger));
        g_autofree char *reason = g_strdup_printf(
            "an agent named %s is already connected, from %s; stop it, or choose another --name",
            session->host->name, session->host->peer_address);
        log_throttled(&session->coordinator->namesakes, "refused %s: %s",
                      link_peer_address(challenger->link).text, reason);
        session_refuse(challenger, reason);
    }
}

void admission_withdraw(struct session *session) {
    struct coordinator *coordinator = session->coordinator;
    if (session->incumbent)
        message_free(end_challenge(session));
    g_clear_pointer(&session->known.numbers, g_free);
    struct host *host = g_steal_pointer(&session->host);
    if (!host)
        return;
    host->session = NULL;
    core_link_closed(coordinator_core(coordinator), host);
    while (session->challengers) {
        struct session *challenger = session->challengers->data;
        Wire__Hello *hello = end_challenge(challenger);
        if (!challenger->is_closing)
            admission_take_hello(challenger, hello);
        message_free(hello);
    }
}
