#include "coordinator/api/operations.h"

#include <errno.h>
#include <signal.h>

#include "common/arena.h"
#include "coordinator/access/permissions.h"
#include "coordinator/access/tokens.h"
#include "coordinator/api/job_spec.h"
#include "coordinator/code/store.h"
#include "coordinator/coordinator.h"
#include "coordinator/core/core.h"
#include "coordinator/leadership.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/logs/log_feed.h"
#include "coordinator/rounds.h"
#include "os/clock.h"
#include "os/random.h"

#define FAIL(operation, code, ...)                                                                 \
    ((operation)->result = muster_error_set(&(operation)->err, code, __VA_ARGS__))

void operation_begin(struct operation *operation, const struct pool *pool,
                     const struct identity *sender) {
    *operation = (struct operation){pool, sender, .round = pool->rounds->count + 1};
    rounds_hurry(pool->rounds);
}

static struct core *input(const struct operation *operation) {
    return rounds_input(operation->pool->rounds);
}

bool operation_is_over(struct operation *operation) {
    const struct core *core = operation->pool->core;
    if (operation->pool->rounds->count < operation->round ||
        core->commits_ended < operation->commit ||
        (operation->awaits_removal && disk_request_is_pending(operation->pool->records->removal)) ||
        (operation->awaits_job && !core_find_job(core, operation->job)))
        return false;
    /* A change stands even if it cannot be written down, but whoever asked for it must know. */
    if (operation->commit && core->commit_failure)
        FAIL(operation, -EIO, "it is done, but a restart now would undo it: %s",
             core->commit_failure);
    return true;
}

void operation_note_rejection(struct operation *operation, const struct action *action) {
    if (!operation->awaits_job || operation->job != action->job ||
        operation->job_id != action->removed->id)
        return;
    operation->awaits_job = false;
    operation->job = operation->job_id = 0;
    FAIL(operation, -EIO, "%s", action->text);
}

void operation_refuse_unknown(struct operation *operation) {
    FAIL(operation, -ENOSYS, "the coordinator is too old for that; upgrade it");
}

static void await_commit(struct operation *operation) {
    if (operation->result == 0)
        operation->commit = core_request_commit(input(operation));
}

static int find_spec(const struct pool *pool, const struct identity *sender,
                     const Wire__JobSpec **spec, const char *again, struct muster_error *err) {
    if ((*spec)->base.n_unknown_fields > 0)
        return muster_error_set(err, -ENOSYS,
                                "the job has a setting that the coordinator, muster " MUSTER_VERSION
                                ", does not know; upgrade it");
    if (!*again)
        return job_spec_check(*spec, err);
    struct job_record *ended = NULL;
    int r = job_records_find_named(pool->records, again, permissions_account(sender), false, &ended,
                                   err);
    if (r < 0 || (r = permissions_check_job(sender, ended->spec, ended->job->id, err)) < 0)
        return r;
    if (!ended->job->outcome)
        return muster_error_set(err, -EBUSY, "job %u has not ended; cancel it first",
                                ended->job->id);
    *spec = ended->spec;
    return 0;
}

/* So that a takeover loses no job's files, standbys must have them first. */
static int admit_code(const struct pool *pool, const Wire__JobSpec *spec,
                      struct muster_error *err) {
    g_autofree char *name = code_name(spec), *path = g_strconcat(CODE_PREFIX, name, NULL);
    int r = code_store_admit(pool->code, spec, err);
    for (const GList *at = pool->log_feeds.head; at && r == 0; at = at->next)
        r = log_feed_has_copied(at->data, path) ? 0 : -EINPROGRESS;
    return r;
}

static int submit(const struct pool *pool, const struct identity *sender, uint64_t key,
                  const Wire__JobSpec *spec, const char *again, const struct job **ret,
                  struct muster_error *err) {
    if (key == 0)
        return muster_error_set(err, -EINVAL, "the job has no key");
    if ((*ret = core_find_job(pool->core, key) ?: core_find_pending_job(pool->core, key)))
        return 0;
    int r = find_spec(pool, sender, &spec, again, err);
    if (r < 0)
        return r;
    if (*spec->rendezvous)
        return muster_error_set(
            err, -EINVAL, "that job's nodes bring its command; run 'muster torchrun' on each");
    const struct leadership *leadership = pool->options->leadership;
    if (leadership && (r = leadership->check_room(leadership->context, err)) < 0)
        return r;
    if (*spec->code_id &&
        (r = *again ? code_store_readmit(pool->code, spec, err) : admit_code(pool, spec, err)) < 0)
        return r;
    g_autoptr(GPtrArray) arena = arena_new();
    g_autoptr(GBytes) packed = job_spec_pack(spec);
    struct job_policy policy = job_spec_policy(spec, arena);
    *ret = core_submit(rounds_input(pool->rounds), key, &policy, packed, err);
    return *ret ? 0 : -EIO;
}

void operation_submit(struct operation *operation, uint64_t key, const Wire__JobSpec *spec,
                      const char *again) {
    const struct job *job = NULL;
    Wire__JobSpec owned = spec ? *spec : (Wire__JobSpec)WIRE__JOB_SPEC__INIT;
    permissions_set_owner(operation->sender, &owned);
    operation->result =
        submit(operation->pool, operation->sender, key, &owned, again, &job, &operation->err);
    if (!job)
        return;
    operation->job = job->key;
    operation->job_id = job->id;
    operation->awaits_job = job->is_pending;
}

static struct job *take_job(struct operation *operation, uint64_t key) {
    struct job *job = core_find_job(operation->pool->core, key);
    if (!job)
        FAIL(operation, -ENOENT, "the coordinator no longer knows the job");
    operation->job = job ? job->key : 0;
    operation->job_id = job ? job->id : 0;
    return job;
}

static struct job *take_named_job(struct operation *operation, const char *name,
                                  bool must_be_only) {
    struct job_record *named = NULL;
    operation->result = job_records_find_named(operation->pool->records, name,
                                               permissions_account(operation->sender), must_be_only,
                                               &named, &operation->err);
    return named ? take_job(operation, named->job->key) : NULL;
}

static bool is_senders(struct operation *operation, const struct job *job) {
    if (!job)
        return false;
    const struct job_record *record = job_records_find(operation->pool->records, job->key);
    /* An adopted job has no record until the next round. */
    operation->result = permissions_check_job(
        operation->sender, record ? record->spec : &(Wire__JobSpec)WIRE__JOB_SPEC__INIT, job->id,
        &operation->err);
    if (operation->result < 0)
        operation->job = 0;
    return operation->result == 0;
}

bool operation_find_job(struct operation *operation, uint64_t key, const char *name) {
    return is_senders(operation,
                      key ? take_job(operation, key) : take_named_job(operation, name, false));
}

const struct job *operation_look_at_job(struct operation *operation, const char *name) {
    const struct job *job = take_named_job(operation, name, false);
    operation->job = 0;
    return job;
}

void operation_remove(struct operation *operation, const char *name) {
    struct job *job = take_named_job(operation, name, true);
    if (!is_senders(operation, job))
        return;
    operation->result = core_remove_job(input(operation), job, &operation->err);
    operation->awaits_removal = operation->result == 0;
    await_commit(operation);
}

void operation_cancel(struct operation *operation, bool at_once) {
    struct core *core = input(operation);
    core_cancel(core, core_find_job(core, operation->job), at_once);
    await_commit(operation);
}

void operation_scale(struct operation *operation, int min, int max) {
    struct core *core = input(operation);
    operation->result =
        core_scale(core, core_find_job(core, operation->job), min, max, &operation->err);
    await_commit(operation);
}

void operation_signal(struct operation *operation, int signo) {
    struct core *core = input(operation);
    if (signo < 1 || signo >= NSIG)
        FAIL(operation, -EINVAL, "%d is not a signal", signo);
    else
        operation->result =
            core_signal(core, core_find_job(core, operation->job), signo, &operation->err);
}

static struct host *find_host(struct operation *operation, const char *name) {
    struct host *host = core_find_host(operation->pool->core, name);
    if (!host)
        FAIL(operation, -ENOENT,
             "no agent named '%.260s' has joined; 'muster status' shows those that have", name);
    return host;
}

static void undrain(struct operation *operation, struct host *host) {
    core_undrain(input(operation), host);
    await_commit(operation); /* It stands, whatever the answer. */
    if (host->link == LINK_UP && host->shutdown_reason)
        FAIL(operation, -EBUSY,
             "host %s takes no work yet, because it %s; wait until that has passed, or start its "
             "agent again",
             host->name, host->shutdown_reason);
}

void operation_drain(struct operation *operation, const char *host, enum drain_mode mode,
                     int64_t within_ms, bool is_chaos) {
    struct host *found = find_host(operation, host);
    if (!found)
        return;
    if (is_chaos || mode == DRAIN_ABRUPTLY)
        core_chaos_drain(input(operation), found, mode);
    else if (mode == DRAIN_NONE)
        undrain(operation, found);
    else
        core_drain(input(operation), found, mode,
                   mode == DRAIN_NOW ? CLAMP(within_ms, 0, NEVER) : NEVER);
    await_commit(operation);
}

void operation_forget(struct operation *operation, const char *host) {
    struct host *found = find_host(operation, host);
    if (found)
        operation->result = core_forget(input(operation), found, &operation->err);
    await_commit(operation);
}

static void announce_token(struct operation *operation, enum event_code code,
                           const struct identity *holder) {
    g_autofree char *text =
        g_strdup_printf("the %s token '%s' was %s", token_role_name(holder->role), holder->name,
                        code == EVENT_TOKEN_CREATED ? "created" : "revoked");
    core_announce(input(operation), code, text);
    await_commit(operation);
}

bool operation_create_token(struct operation *operation, const char *name, const char *role,
                            struct identity *ret) {
    operation->result = identity_make(name, role, random_id(), ret, &operation->err)
                            ?: tokens_create(operation->pool->tokens, ret, operation->sender->name,
                                             clock_read_ms(CLOCK_REALTIME), &operation->err);
    if (operation->result == 0)
        announce_token(operation, EVENT_TOKEN_CREATED, ret);
    return operation->result == 0;
}

void operation_revoke_token(struct operation *operation, const char *name) {
    struct token *token = tokens_find_named(operation->pool->tokens, name);
    if (!token) {
        FAIL(operation, -ENOENT, "there is no token '%.200s'; 'muster token list' shows them",
             name);
        return;
    }
    tokens_revoke(operation->pool->tokens, token, clock_read_ms(CLOCK_REALTIME));
    announce_token(operation, EVENT_TOKEN_REVOKED, &token->holder);
}
