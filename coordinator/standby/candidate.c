#include "coordinator/standby/candidate.h"

#include <errno.h>

#include "common/each.h"
#include "common/text.h"
#include "coordinator/leadership.h"
#include "coordinator/standby/callers.h"
#include "coordinator/standby/logs/log_copy.h"
#include "coordinator/standby/logs/log_note.h"
#include "coordinator/standby/poll.h"
#include "coordinator/standby/publisher.h"
#include "os/background.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/disk/size.h"
#include "os/files.h"
#include "os/log.h"
#include "os/socket.h"

#define POLL_MS 100
#define LONGEST_POLL_MS SECOND_MS
#define NODES_AT_FULL_RATE 8
#define HAND_OVER_POLL_MS 2
/* etcd holds up to about five times the journal, uncompressed at worst, and 2 GiB by default. */
#define JOURNAL_MAX_BYTES (256 * MIB)

struct candidate {
    struct event_base *base;
    const struct candidate_options *options;
    struct coordinator_options *given;
    int listen_fd, lock_fd;
    struct link_key *key;
    struct event *timer;
    char *failure;

    /* While `polling`, only its thread touches these three. */
    struct poll poll;
    int poll_result;
    struct muster_error poll_error;
    struct background *polling;
    bool has_reached_etcd;

    /* Until it leads. */
    struct callers *callers;
    struct log_copy *log_copy;
    struct standby_status status;
    struct log_throttle complaints;

    /* From its election. */
    struct term *term;
    struct publisher *publisher;
    int64_t previous_election;
    struct leadership leadership;
    struct coordinator_options leading_options;
    struct coordinator *coordinator;
    int64_t leaves_by_ms;
};

static void fail(struct candidate *candidate, const char *why) {
    text_replace(&candidate->failure, why);
    evtimer_del(candidate->timer);
    event_base_loopbreak(candidate->base);
}

static void set_reason(struct candidate *candidate, const char *reason) {
    const struct poll *poll = &candidate->poll;
    bool has_leader = candidate->status.has_leader =
        !candidate->status.etcd_is_failing && poll->election;
    callers_tell(candidate->callers, reason, has_leader ? poll->leader.address.text : "",
                 has_leader ? poll->election : 0);
    if (g_strcmp0(reason, candidate->status.reason) == 0)
        return;
    text_replace(&candidate->status.reason, reason);
    if (candidate->status.etcd_is_failing && candidate->poll_result != -ENODATA)
        log_throttled(&candidate->complaints, "standing by: %s", reason);
    else
        log_line("standing by: %s", reason);
}

static void begin_standing_by(struct candidate *candidate) {
    struct muster_error err;
    int fd = socket_share(candidate->listen_fd, &err);
    if (fd < 0)
        g_error("%s", err.message);
    text_replace(&candidate->status.reason, "it has yet to hear from etcd");
    candidate->status.leader_dashboard = (struct address_text){""};
    candidate->status.has_leader = false;
    candidate->callers = callers_new(candidate->base, fd, candidate->key,
                                     candidate->options->etcd.pool, candidate->status.reason);
}

/* These logs are that leader's own, and so are whole. */
static void note_own_logs(const struct candidate *candidate) {
    log_note_write(candidate->given->state_dir,
                   (struct log_note){term_election(candidate->term), clock_read_ms(CLOCK_REALTIME),
                                     true, candidate->poll.self.logs_began_ms});
}

static void end_term(struct candidate *candidate) {
    if (candidate->coordinator) {
        candidate->options->on_role(NULL, candidate->options->context);
        coordinator_free(g_steal_pointer(&candidate->coordinator));
        note_own_logs(candidate);
    }
    g_clear_pointer(&candidate->publisher, publisher_free);
    g_clear_pointer(&candidate->term, term_free);
}

static bool holds(void *self) {
    return term_holds(((struct candidate *)self)->term);
}

static void resign(void *self, const char *why) {
    term_end(((struct candidate *)self)->term, why);
}

static void publish(void *self, void (*done)(void *owner), void *owner) {
    publisher_publish(((struct candidate *)self)->publisher, done, owner);
}

static int check_room(void *self, struct muster_error *err) {
    if (replica_bytes_used(&((struct candidate *)self)->poll.replica) < JOURNAL_MAX_BYTES)
        return 0;
    return muster_error_set(err, -ENOSPC,
                            "the journal has reached %s, the most that is kept in etcd; wait for "
                            "jobs to end, and 'muster rm' some",
                            size_format(JOURNAL_MAX_BYTES).text);
}

/* So that no coordinator is started from it by mistake. */
static void retire_journal_file(struct poll *poll) {
    g_autofree char *file = g_steal_pointer(&poll->journal_file);
    g_autofree char *moved = file ? g_strconcat(file, ".before-etcd", NULL) : NULL;
    int r = file ? file_move(file, moved) : 0;
    if (r < 0)
        log_line("the journal has moved into etcd, but %s stays: %s; remove it", file,
                 g_strerror(-r));
    else if (file)
        log_line("the journal has moved into etcd; its last state here is %s", moved);
}

/* etcd now names this term as the last to have written. */
static void begin_leading(void *self) {
    struct candidate *candidate = self;
    const char *state_dir = candidate->given->state_dir;
    int64_t election = term_election(candidate->term);
    int64_t previous = candidate->previous_election;
    struct log_note logs = log_note_read(state_dir);
    retire_journal_file(&candidate->poll);
    if (!holds(candidate))
        return;
    candidate->leadership = (struct leadership){
        election,
        candidate->options->etcd.pool,
        candidate->poll.self.address.text,
        candidate->listen_fd,
        candidate->key,
        candidate->poll.replica.sql,
        logs.election,
        !previous || (logs.is_whole && logs.election == previous) ? NEVER : logs.until_ms,
        holds,
        resign,
        publish,
        check_room,
        candidate,
    };
    candidate->leading_options = *candidate->given;
    candidate->leading_options.leadership = &candidate->leadership;
    g_autoptr(GPtrArray) links =
        callers_end_by_election(g_steal_pointer(&candidate->callers), election);
    struct muster_error err;
    if (coordinator_new(candidate->base, &candidate->leading_options, &candidate->coordinator,
                        &err) < 0) {
        g_ptr_array_set_free_func(links, (GDestroyNotify)link_free);
        fail(candidate, err.message);
        return;
    }
    FOR_EACH (struct link, link, links)
        coordinator_adopt_link(candidate->coordinator, link);
    note_own_logs(candidate);
    candidate->options->on_role(candidate->coordinator, candidate->options->context);
}

static void begin_term(struct candidate *candidate) {
    struct poll *poll = &candidate->poll;
    g_clear_pointer(&candidate->log_copy, log_copy_free);
    candidate->term = g_steal_pointer(&poll->term);
    candidate->previous_election = poll->replica.head.election;
    candidate->publisher = publisher_new(&(struct publisher_options){
        candidate->base, poll->etcd, poll->key, candidate->term, &poll->replica,
        poll->head_revision, poll->term_ms, poll->needs_image});
    publisher_publish(candidate->publisher, begin_leading, candidate);
}

/* Not while a journal's file waits to move, since its logs would be replaced. */
static void follow_leader(struct candidate *candidate) {
    const struct poll *poll = &candidate->poll;
    if (candidate->log_copy && log_copy_election(candidate->log_copy) != poll->election)
        g_clear_pointer(&candidate->log_copy, log_copy_free);
    if (!candidate->log_copy && !poll->journal_file && poll->copies_logs)
        candidate->log_copy =
            log_copy_new(candidate->base, candidate->given->state_dir, candidate->given->token,
                         poll->leader.address.text, poll->election, poll->leader.logs_began_ms);
    g_autofree char *reason = g_strdup_printf("%s leads", poll->leader.address.text);
    set_reason(candidate, reason);
}

static void run_poll(void *self) {
    struct candidate *candidate = self;
    candidate->poll_result = poll_run(&candidate->poll, &candidate->poll_error);
}

static void end_poll(void *self) {
    struct candidate *candidate = self;
    const struct poll *poll = &candidate->poll;
    int r = candidate->poll_result;
    candidate->polling = NULL;
    if (candidate->leaves_by_ms != NEVER)
        return;
    if (r == -EILSEQ || (r == -EACCES && !candidate->has_reached_etcd)) {
        fail(candidate, candidate->poll_error.message);
        return;
    }
    candidate->has_reached_etcd |= r == 0;
    candidate->status.etcd_is_failing = r < 0;
    candidate->status.leader_dashboard = r < 0 ? (struct address_text){""} : poll->leader.dashboard;
    int64_t pause_ms = (int64_t)POLL_MS * candidate->options->nodes / NODES_AT_FULL_RATE;
    timer_after(candidate->timer, poll->election && !poll->term
                                      ? CLAMP(pause_ms, POLL_MS, LONGEST_POLL_MS)
                                      : POLL_MS);
    if (r < 0)
        set_reason(candidate, candidate->poll_error.message);
    else if (poll->term)
        begin_term(candidate);
    else if (poll->election)
        follow_leader(candidate);
    else
        set_reason(candidate, "an election is due");
}

/* The candidate outlives its polls. */
static void release_nothing(void *self) {
}

static struct address_text advertise(const struct candidate *candidate, const struct endpoint *at) {
    struct endpoint advertised = {.port = at->port};
    bool is_any = g_str_equal(at->host, "0.0.0.0") || g_str_equal(at->host, "::");
    g_strlcpy(advertised.host,
              candidate->options->host
                  ?: is_any ? g_get_host_name()
                            : at->host,
              sizeof advertised.host);
    return endpoint_format(&advertised);
}

static void begin_poll(struct candidate *candidate) {
    static const struct background_task task = {run_poll, end_poll, release_nothing};
    struct poll *poll = &candidate->poll;
    poll->self.address = advertise(candidate, &candidate->given->listen);
    if (candidate->options->dashboard)
        poll->self.dashboard = advertise(candidate, candidate->options->dashboard);
    poll->is_awaited = callers_are_waiting(candidate->callers);
    struct muster_error unused;
    if (!(candidate->polling = background_start(candidate->base, &task, candidate, &unused)))
        timer_after(candidate->timer, POLL_MS);
}

static void on_timer(evutil_socket_t fd, short what, void *self) {
    struct candidate *candidate = self;
    if (candidate->leaves_by_ms != NEVER) {
        if (!holds(candidate) || coordinator_has_handed_over(candidate->coordinator) ||
            clock_now_ms() >= candidate->leaves_by_ms)
            event_base_loopbreak(candidate->base);
        else
            timer_after(candidate->timer, HAND_OVER_POLL_MS);
    } else if (!candidate->term) {
        begin_poll(candidate);
    } else if (holds(candidate)) {
        term_note_loop_alive(candidate->term);
        timer_after(candidate->timer, POLL_MS);
    } else {
        log_line("no longer the leader: %s", term_end_reason(candidate->term));
        candidate->poll.sequence_seen = candidate->poll.replica.head.sequence;
        end_term(candidate);
        g_clear_pointer(&candidate->callers, callers_free);
        begin_standing_by(candidate);
        begin_poll(candidate);
    }
}

static char *find_journal_file(const char *state_dir) {
    g_autofree char *file = g_build_filename(state_dir, "journal.db", NULL);
    return file_size(file) >= 0 ? g_steal_pointer(&file) : NULL;
}

int candidate_check_moved_out(const char *state_dir, struct muster_error *err) {
    g_autofree char *file = find_journal_file(state_dir);
    if (file || !log_note_read(state_dir).election)
        return 0;
    return muster_error_set(err, -EIO,
                            "the journal of %s is in etcd; give --etcd, or to do without, stop all "
                            "coordinators and rename the leader's " SAVED_JOURNAL_NAME
                            " to journal.db, or give another --state-dir",
                            state_dir);
}

static int open_parts(struct candidate *candidate, struct muster_error *err) {
    struct coordinator_options *given = candidate->given;
    if (coordinator_check_options(candidate->base, given, err) < 0 ||
        !(candidate->poll.etcd = etcd_new(&candidate->options->etcd, err)))
        return -EINVAL;
    if (sqlite3_compileoption_used("TRACE_SIZE_LIMIT") || sqlite3_compileoption_used("OMIT_TRACE"))
        return muster_error_set(err, -ENOSYS,
                                "--etcd needs an SQLite that traces whole statements");
    if ((candidate->listen_fd = endpoint_listen(&given->listen, err)) < 0 ||
        (candidate->lock_fd = state_dir_lock(given->state_dir, "coordinator", err)) < 0)
        return -EIO;
    candidate->poll.journal_file = find_journal_file(given->state_dir);
    begin_standing_by(candidate);
    timer_after(candidate->timer, 0);
    return 0;
}

int candidate_new(struct event_base *base, struct coordinator_options *coordinator,
                  const struct candidate_options *options, struct candidate **ret,
                  struct muster_error *err) {
    struct candidate *candidate = g_new(struct candidate, 1);
    *candidate = (struct candidate){
        base,
        options,
        coordinator,
        -1,
        -1,
        link_key_new(coordinator->token),
        evtimer_new(base, on_timer, candidate),
        .poll = {.key = cipher_key_from(coordinator->token),
                 .term_ms = options->leader_timeout_ms,
                 .state_dir = coordinator->state_dir,
                 .copies_logs = !options->nodes,
                 .vacant_since_ms = NEVER},
        .leaves_by_ms = NEVER,
    };
    int r = open_parts(candidate, err);
    if (r < 0)
        candidate_free(candidate);
    else
        *ret = candidate;
    return r;
}

const struct standby_status *candidate_status(const struct candidate *candidate) {
    return &candidate->status;
}

const char *candidate_failure(const struct candidate *candidate) {
    return candidate->failure
               ?: candidate->coordinator ? coordinator_failure(candidate->coordinator)
                                         : NULL;
}

bool candidate_hand_over(struct candidate *candidate) {
    if (!candidate->coordinator || candidate_failure(candidate))
        return false;
    candidate->leaves_by_ms = clock_now_ms() + candidate->poll.term_ms;
    coordinator_hand_over(candidate->coordinator);
    timer_after(candidate->timer, HAND_OVER_POLL_MS);
    return true;
}

void candidate_free(struct candidate *candidate) {
    if (!candidate)
        return;
    struct poll *poll = &candidate->poll;
    struct muster_error err;
    candidate->leaves_by_ms = 0;
    callers_free(candidate->callers);
    background_finish(candidate->polling);
    term_free(poll->term);
    end_term(candidate);
    muster_close(&candidate->listen_fd);
    if (poll_revoke_lease(poll, &err) < 0)
        log_line("the next leader must wait for --leader-timeout: %s", err.message);
    log_copy_free(candidate->log_copy);
    /* It is the way back out of etcd, and to another token. */
    if (poll->replica.sql)
        replica_save(&poll->replica, poll->state_dir, SAVED_JOURNAL_NAME);
    replica_clear(&poll->replica);
    etcd_unref(poll->etcd);
    g_free(poll->journal_file);
    muster_close(&candidate->lock_fd);
    link_key_free(candidate->key);
    event_free(candidate->timer);
    g_free(candidate->status.reason);
    g_free(candidate->failure);
    g_free(candidate);
}
