/* What commands ask for. Each request gets one reply, once the core has acted on it. */
#include <errno.h>
#include <signal.h>

#include "coordinator/api/job_spec.h"
#include "coordinator/journal/journal.h"
#include "coordinator/logs/stream.h"

static void name_job(Wire__Reply *reply, const struct record *record) {
    reply->job = record->key;
    reply->job_id = record->id;
}

static int refuse_unknown(struct muster_error *err) {
    return muster_error_set(err, -ENOSYS, "the coordinator is too old for that; upgrade it");
}

static struct record *find_by_key(const struct coordinator *coordinator, uint64_t key,
                                  struct muster_error *err) {
    struct record *record = record_find(coordinator, key);
    if (!record)
        muster_error_format(err, "the coordinator no longer knows the job");
    return record;
}

static int find_spec(struct coordinator *coordinator, const Wire__Submit *request,
                     const Wire__JobSpec **ret, struct muster_error *err) {
    if (request->spec && request->spec->base.n_unknown_fields > 0)
        return muster_error_set(err, -ENOSYS,
                                "the job has a setting that the coordinator, muster " MUSTER_VERSION
                                ", does not know; upgrade it");
    if (!*request->again)
        return job_spec_check(*ret = request->spec, err);
    const struct record *ended = record_find_named(coordinator, request->again, err);
    if (!ended)
        return -ENOENT;
    if (!ended->job->outcome)
        return muster_error_set(err, -EBUSY, "job %u has not ended; cancel it first", ended->id);
    *ret = ended->spec;
    return 0;
}

static int submit(struct coordinator *coordinator, const Wire__Submit *request, Wire__Reply *reply,
                  struct muster_error *err) {
    if (!request || request->job == 0)
        return muster_error_set(err, -EINVAL, "the job has no key");
    const struct record *record = record_find(coordinator, request->job);
    const Wire__JobSpec *spec = NULL;
    int r = record ? 0 : find_spec(coordinator, request, &spec, err);
    if (r < 0)
        return r;
    if (spec && *spec->rendezvous)
        return muster_error_set(
            err, -EINVAL, "that job's nodes bring its command; run 'muster torchrun' on each");
    if (!record && !(record = record_new(coordinator, request->job, spec, err)))
        return -EIO;
    name_job(reply, record);
    return 0;
}

/* An order stands even if it cannot be written down, but whoever gave it must know. */
static int write_down(struct coordinator *coordinator, const struct record *record,
                      struct muster_error *err) {
    orders_carry_out(coordinator);
    if (record)
        journal_note_job(coordinator->journal, record);
    if (journal_commit(coordinator->journal, err) < 0)
        return muster_error_prefix(err, -EIO, "it is done, but a restart now would undo it");
    return 0;
}

static int act_on_job(struct coordinator *coordinator, const Wire__JobRequest *request,
                      Wire__Reply *reply, struct muster_error *err) {
    const struct record *record = request->job ? find_by_key(coordinator, request->job, err)
                                               : record_find_named(coordinator, request->name, err);
    if (!record)
        return -ENOENT;
    name_job(reply, record);
    struct core *core = coordinator_core(coordinator);
    switch (request->verb) {
    case WIRE__JOB_REQUEST__VERB__FIND:
        return 0;
    case WIRE__JOB_REQUEST__VERB__CANCEL:
    case WIRE__JOB_REQUEST__VERB__KILL:
        core_cancel(core, record->job, request->verb == WIRE__JOB_REQUEST__VERB__KILL);
        return write_down(coordinator, record, err);
    case WIRE__JOB_REQUEST__VERB__SCALE:
        return core_scale(core, record->job, request->min, request->max, err)
                   ?: write_down(coordinator, record, err);
    case WIRE__JOB_REQUEST__VERB__SIGNAL:
        if (request->signal < 1 || request->signal >= NSIG)
            return muster_error_set(err, -EINVAL, "%d is no signal", request->signal);
        return core_signal(core, record->job, request->signal, err);
    default:
        return refuse_unknown(err);
    }
}

static int undrain(struct core *core, struct host *host, struct muster_error *err) {
    core_undrain(core, host);
    if (host->link == LINK_UP && host->departure)
        return muster_error_set(err, -EBUSY,
                                "host %s takes no work yet, because it %s; wait until that has "
                                "passed, or start its agent again",
                                host->name, host->departure);
    return 0;
}

static int act_on_host(struct coordinator *coordinator, const Wire__HostRequest *request,
                       struct muster_error *err) {
    struct core *core = coordinator_core(coordinator);
    struct host *host = core_find_host(core, request->host);
    if (!host)
        return muster_error_set(
            err, -ENOENT,
            "no agent named '%.260s' has joined; 'muster status' shows those that have",
            request->host);
    static const enum drain_mode modes[] = {
        [WIRE__HOST_REQUEST__VERB__UNDRAIN] = DRAIN_NONE,
        [WIRE__HOST_REQUEST__VERB__DRAIN] = DRAIN_NOW,
        [WIRE__HOST_REQUEST__VERB__DRAIN_WHEN_IDLE] = DRAIN_WHEN_IDLE,
        [WIRE__HOST_REQUEST__VERB__DRAIN_ABRUPTLY] = DRAIN_ABRUPTLY,
    };
    if (request->verb == WIRE__HOST_REQUEST__VERB__FORGET)
        return core_forget(core, host, err);
    if ((size_t)request->verb >= G_N_ELEMENTS(modes))
        return refuse_unknown(err);
    enum drain_mode mode = modes[request->verb];
    if (request->is_rehearsal || mode == DRAIN_ABRUPTLY)
        core_rehearse(core, host, mode);
    else if (mode == DRAIN_NONE)
        return undrain(core, host, err);
    else
        core_drain(core, host, mode, mode == DRAIN_NOW ? CLAMP(request->within, 0, NEVER) : NEVER);
    return 0;
}

static int describe(struct coordinator *coordinator, const Wire__StatusRequest *request,
                    char **ret_json, struct muster_error *err) {
    coordinator_decide(coordinator);
    const struct record *only = NULL;
    if (*request->job && !(only = record_find_named(coordinator, request->job, err)))
        return -ENOENT;
    *ret_json = status_describe(coordinator, only);
    return 0;
}

static int follow(struct session *session, const Wire__Follow *request, Wire__Reply *reply,
                  struct muster_error *err) {
    if ((size_t)request->stream >= STREAM_COUNT)
        return refuse_unknown(err);
    if (!request->job) {
        follower_start(session, session->coordinator->timeline, request);
        return 0;
    }
    struct record *record = find_by_key(session->coordinator, request->job, err);
    if (!record)
        return -ENOENT;
    name_job(reply, record);
    follower_start(session, record->streams[request->stream], request);
    return 0;
}

bool requests_answer(struct session *session, const Wire__Message *message) {
    struct coordinator *coordinator = session->coordinator;
    Wire__Reply reply = WIRE__REPLY__INIT;
    struct muster_error err;
    g_autofree char *json = NULL;
    int r;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_SUBMIT:
        r = submit(coordinator, message->submit, &reply, &err);
        break;
    case WIRE__MESSAGE__BODY_STRICT_SUBMIT:
        r = submit(coordinator, message->strict_submit->submit, &reply, &err);
        break;
    case WIRE__MESSAGE__BODY_JOB_REQUEST:
        r = act_on_job(coordinator, message->job_request, &reply, &err);
        break;
    case WIRE__MESSAGE__BODY_HOST_REQUEST:
        r = act_on_host(coordinator, message->host_request, &err)
                ?: write_down(coordinator, NULL, &err);
        break;
    case WIRE__MESSAGE__BODY_STATUS_REQUEST:
        r = describe(coordinator, message->status_request, &json, &err);
        break;
    case WIRE__MESSAGE__BODY_FOLLOW:
        r = follow(session, message->follow, &reply, &err);
        break;
    default:
        return false;
    }
    reply.error = r < 0 ? err.message : "";
    reply.is_misuse = r == -EINVAL;
    reply.json = empty_if_null(json);
    /* A large pool's status is a fifth of the coordinator's memory. */
    message_write_taking(link_outgoing(session->link), &reply.base, g_steal_pointer(&json));
    return true;
}
