#include "coordinator/server/hello.h"

#include <errno.h>
#include <openssl/crypto.h>

#include "common/arena.h"
#include "coordinator/access/tokens.h"
#include "coordinator/api/job_spec.h"
#include "coordinator/coordinator.h"
#include "coordinator/core/addresses.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/rounds.h"
#include "coordinator/server/memories.h"
#include "coordinator/server/reports.h"
#include "os/clock.h"
#include "os/random.h"

/* The core may keep the agent waiting, so this owns all that `told` points to. */
struct hello {
    struct host_hello told;
    struct dedicated_hello dedicated;
    Wire__Hello *said;
    GPtrArray *arena;
    struct address_text peer, local;
};

static int check_dedicated(const Wire__Hello *said, struct muster_error *err) {
    const Wire__JobSpec *spec = said->dedicated_job;
    if (job_spec_check(spec, err) < 0)
        return -EINVAL;
    if (!*spec->rendezvous || !g_utf8_validate(said->role, -1, NULL) ||
        (spec->ranks_are_fixed && (said->node_rank < 0 || said->node_rank >= spec->max)))
        return muster_error_set(err, -EINVAL, "the node's id, role or rank is not valid");
    return 0;
}

static int check_hello(const Wire__Hello *said, struct muster_error *err) {
    struct address_text address;
    if (version_check_peer("an agent", said->protocol, said->version, err) < 0)
        return -EPROTO;
    if (said->cpus < 0 || said->cpus > HOST_CPUS_MAX)
        return muster_error_set(err, -EINVAL, "a host may have at most %d slots; lower --slots",
                                HOST_CPUS_MAX);
    if (!said->state || !address_normalize(said->address, &address) ||
        (*said->transfer_address && !address_normalize(said->transfer_address, &address)))
        return muster_error_set(err, -EINVAL, "the agent gave no numeric address");
    if (host_name_check(said->name, err) < 0)
        return -EINVAL;
    return said->dedicated_job ? check_dedicated(said, err) : 0;
}

static struct dedicated_hello read_dedicated(const Wire__Hello *said, GPtrArray *arena) {
    return (struct dedicated_hello){
        .policy = job_spec_policy(said->dedicated_job, arena),
        .spec = job_spec_pack(said->dedicated_job),
        .last_job = said->dedicated_job_key,
        .unused_key = random_id(),
        .node_rank = said->node_rank,
        .role = said->role,
    };
}

/* Takes over `said`. */
static struct hello *read_hello(const struct core *core, const struct link *link,
                                Wire__Hello *said) {
    GPtrArray *arena = arena_new();
    struct hello *hello = g_new(struct hello, 1);
    *hello = (struct hello){.said = said, arena, link_peer_address(link), link_local_address(link)};
    struct job_report *jobs = arena_alloc(arena, said->n_jobs, sizeof *jobs);
    for (size_t i = 0; i < said->n_jobs; i++)
        jobs[i] = reports_read_job(said->jobs[i], arena);
    if (said->dedicated_job)
        hello->dedicated = read_dedicated(said, arena);
    hello->told = (struct host_hello){
        .name = said->name,
        .incarnation = said->incarnation,
        .address = said->address,
        .peer_address = *hello->peer.text ? hello->peer.text : said->address,
        .coordinator_address = hello->local.text,
        .transfer_address = null_if_empty(said->transfer_address),
        .transfer_port = (uint16_t)said->transfer_port,
        .cpus = said->cpus,
        .labels = arena_list(arena, said->labels, said->dedicated_job ? 0 : said->n_labels),
        .state = reports_read_host(said->state, arena),
        .jobs = jobs,
        .job_count = said->n_jobs,
        .dedicated = said->dedicated_job ? &hello->dedicated : NULL,
    };
    memories_read(core, said, &hello->told, jobs, arena);
    return hello;
}

void hello_free(struct hello *hello) {
    if (!hello)
        return;
    g_bytes_unref(hello->dedicated.spec);
    memories_clear(&hello->told);
    g_ptr_array_unref(hello->arena);
    message_free(hello->said);
    g_free(hello);
}

/* An agent may give back a job that it was sent, but not make one up. */
static void drop_unsealed_specs(const struct tokens *tokens, Wire__Hello *said) {
    for (size_t i = 0; i < said->n_jobs; i++) {
        Wire__JobMemory *memory = said->jobs[i]->memory;
        if (!memory || !memory->spec)
            continue;
        g_autofree char *seal = tokens_seal(tokens, said->jobs[i]->job, memory->spec);
        if (!memory->start || strlen(memory->start->seal) != strlen(seal) ||
            CRYPTO_memcmp(memory->start->seal, seal, strlen(seal)) != 0)
            g_clear_pointer(&memory->spec, message_free);
    }
}

static void take_revocations(const struct pool *pool, const Wire__Hello *said) {
    for (size_t i = 0; said->history && i < said->history->n_revoked; i++) {
        struct token *token = tokens_find_by_proof(pool->tokens, said->history->revoked[i]);
        if (!token)
            continue;
        g_autofree char *text = g_strdup_printf(
            "host %s knows that the token '%s' was revoked, and the journal did not", said->name,
            token->holder.name);
        tokens_revoke(pool->tokens, token, clock_read_ms(CLOCK_REALTIME));
        core_announce(rounds_input(pool->rounds), EVENT_TOKEN_REVOKED, text);
        core_request_commit(rounds_input(pool->rounds));
    }
}

void hello_take(struct session *session, const Wire__Hello *said) {
    struct muster_error err;
    if (check_hello(said, &err) < 0) {
        session_refuse(session, err.message);
        return;
    }
    session->vouches = said->vouches;
    session->known = (struct known_settings){
        g_memdup2(said->known_settings, said->n_known_settings * sizeof(uint32_t)),
        said->n_known_settings};
    take_revocations(session->pool, said);
    Wire__Hello *kept = message_copy(&said->base);
    if (link_identity(session->link)->role != ROLE_POOL)
        drop_unsealed_specs(session->pool->tokens, kept);
    session->hello = read_hello(session->pool->core, session->link, kept);
    session->connection =
        core_connect(rounds_urgent_input(session->pool->rounds), &session->hello->told, session);
}

static void send_enrolment(const struct session *session, const struct job_record *record) {
    Wire__Enrolment enrolment = WIRE__ENROLMENT__INIT;
    enrolment.job = record->job->key;
    enrolment.job_id = record->job->id;
    enrolment.max_failures = record->spec->max_failures;
    enrolment.is_durable =
        !session->pool->options->is_transient && !session->pool->options->keeps_no_lines;
    link_send(session->link, &enrolment.base);
}

void hello_welcome(struct session *session, const struct action *action) {
    const struct coordinator_options *options = session->pool->options;
    if (action->job)
        send_enrolment(session, job_records_find(session->pool->records, action->job));
    Wire__Welcome welcome = WIRE__WELCOME__INIT;
    welcome.host_timeout = options->host_timeout_ms;
    welcome.lease = options->lease_ms;
    welcome.pace_period = core_pace_period_ms(session->pool->core);
    Wire__Mark mark;
    welcome.mark = memories_mark(session->pool->core, &mark);
    welcome.keys = tokens_keys(session->pool->tokens);
    welcome.stamp = session->hello->said->stamp;
    link_send(session->link, &welcome.base);
    const Wire__HostState *state = session->hello->said->state;
    if (session_host(session) && !session->has_reported_host)
        host_set_other_addresses(session_host(session), state->addresses, state->n_addresses);
    g_clear_pointer(&session->hello, hello_free);
    if (options->on_host_joined && session_host(session))
        options->on_host_joined(session_host(session), options->context);
}
