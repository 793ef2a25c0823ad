#include "coordinator/access/permissions.h"

#include <errno.h>
#include <glib.h>

struct rule {
    bool admin, user, agent;
    const char *deed, *remedy;
};

#define ASK_ADMIN "ask an admin"
#define USE_OWN "use the token of a user or an admin"

/* What is not listed is for the pool's own token. */
static struct rule rule_for(const Wire__Message *message) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_ROLE_REQUEST:
        return (struct rule){true, true, true};
    case WIRE__MESSAGE__BODY_HELLO:
    case WIRE__MESSAGE__BODY_FAREWELL:
        if (message->body_case == WIRE__MESSAGE__BODY_HELLO && message->hello->dedicated_job)
            return (struct rule){.deed = "bring a job as 'muster torchrun' does",
                                 "use the pool's own token, or 'muster run'"};
        return (struct rule){.agent = true, "join as a host", "use the token of an agent"};
    case WIRE__MESSAGE__BODY_SUBMIT:
    case WIRE__MESSAGE__BODY_STRICT_SUBMIT:
        return (struct rule){true, true, .deed = "submit a job", USE_OWN};
    case WIRE__MESSAGE__BODY_FOLLOW:
        if (!message->follow->job)
            return (struct rule){true, .deed = "read the events of the whole pool",
                                 "name a job of your own, or " ASK_ADMIN};
        return (struct rule){true, true, .deed = "read or change jobs", USE_OWN};
    case WIRE__MESSAGE__BODY_JOB_REQUEST:
    case WIRE__MESSAGE__BODY_STATUS_REQUEST:
    case WIRE__MESSAGE__BODY_STACK_REQUEST:
        return (struct rule){true, true, .deed = "read or change jobs", USE_OWN};
    case WIRE__MESSAGE__BODY_HOST_REQUEST:
        return (struct rule){true, .deed = "drain, undrain or forget hosts", ASK_ADMIN};
    case WIRE__MESSAGE__BODY_EXAMINE:
        return (struct rule){true, .deed = "test the pool's hosts", ASK_ADMIN};
    case WIRE__MESSAGE__BODY_TOKEN_REQUEST:
        return (struct rule){true, .deed = "manage tokens", ASK_ADMIN};
    default:
        return (struct rule){.deed = "make that request", "use the pool's own token"};
    }
}

int permissions_check_message(const struct identity *sender, const Wire__Message *message,
                              struct muster_error *err) {
    struct rule rule = rule_for(message);
    const bool allowed[] = {[ROLE_POOL] = true,
                            [ROLE_ADMIN] = rule.admin,
                            [ROLE_USER] = rule.user,
                            [ROLE_AGENT] = rule.agent};
    if (allowed[sender->role])
        return 0;
    return muster_error_set(err, -EACCES, "the token '%s' has the role %s, which may not %s; %s",
                            sender->name, token_role_name(sender->role), rule.deed, rule.remedy);
}

const char *permissions_account(const struct identity *holder) {
    return holder->role == ROLE_POOL || holder->role == ROLE_ADMIN ? NULL : holder->name;
}

/* Not by `owner`: under the pool's token that is any text, and the job may run as root. */
bool permissions_cover_job(const struct identity *holder, const Wire__JobSpec *spec) {
    return !permissions_account(holder) ||
           (holder->role == ROLE_USER && g_str_equal(holder->name, spec->account));
}

int permissions_check_job(const struct identity *holder, const Wire__JobSpec *spec, unsigned job_id,
                          struct muster_error *err) {
    if (permissions_cover_job(holder, spec))
        return 0;
    return muster_error_set(err, -EACCES,
                            "job %u was not submitted with the token '%s'; only its owner or an "
                            "admin may change it or read its output",
                            job_id, holder->name);
}

void permissions_set_owner(const struct identity *submitter, Wire__JobSpec *spec) {
    if (submitter->role != ROLE_POOL)
        spec->owner = (char *)submitter->name;
    spec->account = (char *)(permissions_account(submitter) ?: "");
}
