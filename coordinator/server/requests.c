#include "coordinator/server/requests.h"

#include <errno.h>

#include "coordinator/access/tokens.h"
#include "coordinator/api/operations.h"
#include "coordinator/api/status.h"
#include "coordinator/coordinator.h"
#include "coordinator/leadership.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/rounds.h"
#include "os/clock.h"
#include "proto/bulk/code.h"

struct request {
    struct operation operation;
    /* What only reads is done at the end, so that it shows what the round has decided. */
    Wire__StatusRequest *status;
    Wire__Follow *follow;
    bool lists_tokens, has_made_token;
    struct identity made;
};

static void request_free(void *self) {
    struct request *request = self;
    message_free(request->status);
    message_free(request->follow);
    g_free(request);
}

static void submit(struct operation *operation, const Wire__Submit *request) {
    if (request)
        operation_submit(operation, request->job, request->spec, request->again);
    else
        operation_submit(operation, 0, NULL, "");
}

static void act_on_job(struct operation *operation, const Wire__JobRequest *request) {
    if (request->verb == WIRE__JOB_REQUEST__VERB__REMOVE) {
        operation_remove(operation, request->name);
        return;
    }
    if (!operation_find_job(operation, request->job, request->name))
        return;
    switch (request->verb) {
    case WIRE__JOB_REQUEST__VERB__FIND:
        break;
    case WIRE__JOB_REQUEST__VERB__CANCEL:
    case WIRE__JOB_REQUEST__VERB__KILL:
        operation_cancel(operation, request->verb == WIRE__JOB_REQUEST__VERB__KILL);
        break;
    case WIRE__JOB_REQUEST__VERB__SCALE:
        operation_scale(operation, request->min, request->max);
        break;
    case WIRE__JOB_REQUEST__VERB__SIGNAL:
        operation_signal(operation, request->signal);
        break;
    default:
        operation_refuse_unknown(operation);
    }
}

static void act_on_host(struct operation *operation, const Wire__HostRequest *request) {
    static const enum drain_mode modes[] = {
        [WIRE__HOST_REQUEST__VERB__UNDRAIN] = DRAIN_NONE,
        [WIRE__HOST_REQUEST__VERB__DRAIN] = DRAIN_NOW,
        [WIRE__HOST_REQUEST__VERB__DRAIN_WHEN_IDLE] = DRAIN_WHEN_IDLE,
        [WIRE__HOST_REQUEST__VERB__DRAIN_ABRUPTLY] = DRAIN_ABRUPTLY,
    };
    if (request->verb == WIRE__HOST_REQUEST__VERB__FORGET)
        operation_forget(operation, request->host);
    else if ((size_t)request->verb < G_N_ELEMENTS(modes))
        operation_drain(operation, request->host, modes[request->verb], request->within,
                        request->is_rehearsal);
    else
        operation_refuse_unknown(operation);
}

static void act_on_token(struct request *request, const Wire__TokenRequest *asked) {
    struct operation *operation = &request->operation;
    if (asked->verb == WIRE__TOKEN_REQUEST__VERB__LIST)
        request->lists_tokens = true;
    else if (asked->verb == WIRE__TOKEN_REQUEST__VERB__CREATE)
        request->has_made_token =
            operation_create_token(operation, asked->name, asked->role, &request->made);
    else if (asked->verb == WIRE__TOKEN_REQUEST__VERB__REVOKE)
        operation_revoke_token(operation, asked->name);
    else
        operation_refuse_unknown(operation);
}

static bool begin(struct request *request, const Wire__Message *message) {
    struct operation *operation = &request->operation;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_SUBMIT:
        submit(operation, message->submit);
        break;
    case WIRE__MESSAGE__BODY_STRICT_SUBMIT: /* How the commands of 0.2.0 submit a Horovod job. */
        submit(operation, message->strict_submit->submit);
        break;
    case WIRE__MESSAGE__BODY_JOB_REQUEST:
        act_on_job(operation, message->job_request);
        break;
    case WIRE__MESSAGE__BODY_HOST_REQUEST:
        act_on_host(operation, message->host_request);
        break;
    case WIRE__MESSAGE__BODY_STATUS_REQUEST:
        request->status = message_copy(&message->status_request->base);
        break;
    case WIRE__MESSAGE__BODY_FOLLOW:
        request->follow = message_copy(&message->follow->base);
        break;
    case WIRE__MESSAGE__BODY_TOKEN_REQUEST:
        act_on_token(request, message->token_request);
        break;
    default:
        return false;
    }
    return true;
}

bool requests_take(struct session *session, const Wire__Message *message) {
    const struct pool *pool = session->pool;
    const struct identity *sender = link_identity(session->link);
    struct request *request = g_new0(struct request, 1);
    operation_begin(&request->operation, pool, sender);
    /* Until the pool has a second token, there is nobody to tell apart. */
    bool is_shared =
        pool->tokens->all->len > 0 || message->body_case == WIRE__MESSAGE__BODY_TOKEN_REQUEST;
    core_set_commander(pool->rounds->core, is_shared ? sender->name : NULL);
    bool is_request = begin(request, message);
    core_set_commander(pool->rounds->core, NULL);
    if (is_request)
        g_queue_push_tail(&session->requests, request);
    else
        request_free(request);
    return is_request;
}

/* Returns the JSON, unless it has put that into the reply. */
static char *describe(struct operation *operation, const Wire__StatusRequest *request,
                      Wire__Reply *reply) {
    const struct job *only = *request->job ? operation_look_at_job(operation, request->job) : NULL;
    if (*request->job && !only)
        return NULL;
    if (!request->takes_deflated)
        return status_describe(operation->pool, only, operation->sender, NULL);
    struct deflater *deflater = deflater_new();
    g_autofree char *rest = status_describe(operation->pool, only, operation->sender, deflater);
    deflater_finish(deflater, rest, reply);
    return NULL;
}

/* One that a restart would forget is taken back, since nobody has seen it. */
static char *show_token(struct operation *operation, const struct identity *made) {
    const struct pool *pool = operation->pool;
    if (operation->result == 0) {
        g_autofree char *text = identity_token(made, pool->options->token);
        return g_strdup_printf("{\"token\":\"%s\"}", text);
    }
    struct token *token = tokens_find_named(pool->tokens, made->name);
    if (token && token->holder.id == made->id)
        tokens_revoke(pool->tokens, token, clock_read_ms(CLOCK_REALTIME));
    muster_error_format(&operation->err, "no token was made: %s", pool->core->commit_failure);
    return NULL;
}

/* With standbys, an offset means nothing unless it is from our logs or those that we have copied.
 * Some output is then repeated. */
static void start_follower(struct session *session, struct stream *stream, Wire__Follow request) {
    const struct leadership *leadership = session->pool->options->leadership;
    uint64_t term = leadership ? leadership->election : session->pool->core->settings.term;
    if (leadership && leadership->logs_election && request.term != term &&
        request.term != leadership->logs_election)
        request.offset =
            job_log_file_start(stream->log, MIN(request.offset, stream->inherited_end));
    follower_start(&session->follower, session->link, stream, &request, term);
}

static void follow(struct session *session, struct operation *operation,
                   const Wire__Follow *request) {
    const struct job_records *records = session->pool->records;
    if ((size_t)request->stream >= STREAM_COUNT)
        operation_refuse_unknown(operation);
    else if (!request->job)
        start_follower(session, records->timeline, *request);
    else if (operation_find_job(operation, request->job, NULL))
        start_follower(session, job_records_find(records, request->job)->streams[request->stream],
                       *request);
}

static void answer(struct session *session, struct request *request) {
    struct operation *operation = &request->operation;
    Wire__Reply reply = WIRE__REPLY__INIT;
    g_autofree char *json = request->status           ? describe(operation, request->status, &reply)
                            : request->lists_tokens   ? tokens_describe(session->pool->tokens)
                            : request->has_made_token ? show_token(operation, &request->made)
                                                      : NULL;
    if (request->follow)
        follow(session, operation, request->follow);
    reply.job = operation->job;
    reply.job_id = operation->job_id;
    const struct job_record *record = job_records_find(session->pool->records, operation->job);
    reply.runs_in_copy = record && code_is_working_dir(record->spec);
    reply.lacks_code = operation->result == -ENODATA;
    reply.is_storing_code = operation->result == -EINPROGRESS;
    if (operation->result < 0 && !reply.lacks_code && !reply.is_storing_code)
        reply.error = operation->err.message;
    reply.is_misuse = operation->result == -EINVAL;
    reply.json = empty_if_null(json);
    link_send(session->link, &reply.base);
    g_free(reply.deflated_json.data);
}

void requests_answer(struct session *session) {
    for (struct request *request; (request = g_queue_peek_head(&session->requests)) &&
                                  operation_is_over(&request->operation);) {
        answer(session, request);
        request_free(g_queue_pop_head(&session->requests));
    }
}

void requests_note_rejection(struct session *session, const struct action *action) {
    for (GList *at = session->requests.head; at; at = at->next)
        operation_note_rejection(&((struct request *)at->data)->operation, action);
}

void requests_drop(struct session *session) {
    g_queue_clear_full(&session->requests, request_free);
}
