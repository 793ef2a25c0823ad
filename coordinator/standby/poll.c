#include "coordinator/standby/poll.h"

#include <errno.h>
#include <jansson.h>

#include "common/duration.h"
#include "coordinator/standby/logs/log_note.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"

#define ATTEMPTS_PER_TERM 4
#define LARGE_READ_MS (10 * SECOND_MS)
/* A copy that keeps up is renewed every second. */
#define LOG_LAG_MS (10 * SECOND_MS)
#define SHORT_WAIT_MS 300
#define LONG_WAIT_MS SECOND_MS
#define LATER_JOURNAL_NAME "journal.db.later-than-etcd"

static GBytes *leader_write(const struct leader *leader) {
    json_auto_t *object =
        json_pack("{s:s, s:s, s:I}", "address", leader->address.text, "dashboard",
                  leader->dashboard.text, "logs_began", (json_int_t)leader->logs_began_ms);
    char *text = json_dumps(object, JSON_COMPACT) ?: g_strdup("{}");
    return g_bytes_new_take(text, strlen(text));
}

static struct address_text address_in(const json_t *object, const char *key) {
    struct endpoint endpoint;
    struct muster_error unused;
    const char *text = json_string_value(json_object_get(object, key));
    return text && endpoint_parse(text, 0, &endpoint, &unused) == 0 ? endpoint_format(&endpoint)
                                                                    : (struct address_text){""};
}

static struct leader leader_read(const struct etcd_value *value) {
    json_auto_t *object = value ? json_loadb(g_bytes_get_data(value->value, NULL),
                                             g_bytes_get_size(value->value), 0, NULL)
                                : NULL;
    return (struct leader){address_in(object, "address"), address_in(object, "dashboard"),
                           json_integer_value(json_object_get(object, "logs_began"))};
}

/* As after a backup was put back. The replica is about to follow it. */
static void keep_later_journal(const struct poll *poll) {
    if (replica_save(&poll->replica, poll->state_dir, LATER_JOURNAL_NAME))
        log_line("etcd has gone back to an earlier journal; the later one is kept as %s/%s",
                 poll->state_dir, LATER_JOURNAL_NAME);
}

static int catch_up(struct poll *poll, struct muster_error *err) {
    g_autoptr(GPtrArray) found = etcd_values_new();
    struct etcd_transaction get = {.operations = {{ETCD_GET, KEY_LEADER}, {ETCD_GET, KEY_HEAD}}};
    int64_t r = etcd_transact(poll->etcd, &get, poll->term_ms / ATTEMPTS_PER_TERM, found, err);
    const struct etcd_value *leader = etcd_values_find(found, KEY_LEADER);
    const struct etcd_value *written = etcd_values_find(found, KEY_HEAD);
    struct position head;
    if (r < 0 || (r = position_read(written, &head, err)) < 0)
        return (int)r;
    poll->election = leader ? leader->revision : 0;
    poll->leader = leader_read(leader);
    int64_t head_revision = written ? written->revision : 0;
    if (leader)
        poll->leader_seen_ms = clock_read_ms(CLOCK_REALTIME);
    if (leader || poll->vacant_since_ms == NEVER || head_revision != poll->head_revision)
        poll->vacant_since_ms = leader ? NEVER : clock_now_ms();
    poll->head_revision = head_revision;
    if (!written)
        return 0;
    if (poll->replica.sql && head.sequence < poll->sequence_seen)
        keep_later_journal(poll);
    poll->sequence_seen = head.sequence;
    if (poll->journal_file)
        return muster_error_set(err, -EILSEQ,
                                "both etcd and %s hold a journal; to move that one into etcd, give "
                                "a --pool that is not in use; to use etcd's, move the file away",
                                poll->journal_file);
    return replica_catch_up(&poll->replica, poll->etcd, &poll->key, &head,
                            MAX(LARGE_READ_MS, poll->term_ms), err);
}

/* If etcd has lost the journal, the replica takes its place. */
static int prepare_replica(struct poll *poll, struct muster_error *err) {
    int r = poll->replica.sql ? replica_upgrade(&poll->replica, err)
                              : replica_import(&poll->replica, poll->journal_file, err);
    poll->replica.head.sequence = MAX(poll->replica.head.sequence, poll->sequence_seen);
    poll->needs_image = r > 0 || !poll->head_revision;
    return MIN(r, 0);
}

int poll_revoke_lease(struct poll *poll, struct muster_error *err) {
    int r = poll->lease
                ? etcd_revoke(poll->etcd, poll->lease, poll->term_ms / ATTEMPTS_PER_TERM, err)
                : 0;
    if (r == 0)
        poll->lease = 0;
    return r;
}

static bool lacks_logs(const struct poll *poll, const struct log_note *logs) {
    if (!poll->copies_logs || !poll->head_revision)
        return false;
    bool is_of_last_term = logs->election == poll->replica.head.election;
    int64_t due_ms = is_of_last_term ? poll->leader_seen_ms : clock_read_ms(CLOCK_REALTIME);
    return !logs->election || (!(is_of_last_term && logs->is_whole) &&
                               logs->written_ms < due_ms - poll->term_ms - LOG_LAG_MS);
}

/* The winner's journal replaces one that etcd has lost, so those with the latest go first. The last
 * leader learns of the loss within a term. */
static int64_t wait_for_later_journal_ms(const struct poll *poll, const struct log_note *logs) {
    if (poll->head_revision || poll->journal_file || poll->replica.is_own)
        return 0;
    if (poll->replica.sql)
        return poll->term_ms;
    return logs->election ? 2 * poll->term_ms : poll->has_failed ? LONG_WAIT_MS : 0;
}

static bool may_campaign(const struct poll *poll, const struct log_note *logs) {
    /* One that nobody awaits may be cut off from the agents. */
    int64_t wait_ms = lacks_logs(poll, logs) ? LONG_WAIT_MS : poll->is_awaited ? 0 : SHORT_WAIT_MS;
    return clock_now_ms() - poll->vacant_since_ms >=
           MAX(wait_ms, wait_for_later_journal_ms(poll, logs));
}

/* An empty journal would take the saved one's place. Nor may that go into etcd unasked: it may be
 * old, or its pool may be running under another name. */
static int check_nothing_is_lost(const struct poll *poll, const struct log_note *logs,
                                 struct muster_error *err) {
    if (poll->head_revision || poll->replica.sql || poll->journal_file || !logs->election)
        return 0;
    g_autofree char *saved = g_build_filename(poll->state_dir, SAVED_JOURNAL_NAME, NULL);
    if (file_size(saved) < 0)
        return 0;
    return muster_error_set(err, -ENODATA,
                            "etcd has no journal; check --etcd and --pool. If it has lost it, "
                            "rename %s to journal.db on the last leader and restart that, or "
                            "remove the file to begin with no jobs",
                            saved);
}

int poll_run(struct poll *poll, struct muster_error *err) {
    int r = poll_revoke_lease(poll, err) ?: catch_up(poll, err);
    poll->has_failed |= r < 0;
    if (r < 0 || poll->election)
        return r;
    struct log_note logs = log_note_read(poll->state_dir);
    if ((r = check_nothing_is_lost(poll, &logs, err)) < 0 || !may_campaign(poll, &logs))
        return r;
    bool begins_anew = lacks_logs(poll, &logs) || !logs.election;
    poll->self.logs_began_ms = begins_anew ? clock_read_ms(CLOCK_REALTIME) : logs.began_ms;
    g_autoptr(GBytes) description = leader_write(&poll->self);
    r = term_campaign(poll->etcd, description, poll->term_ms, &poll->lease, &poll->term, err);
    if (r < 0)
        return r == -ESTALE ? 0 : r;
    /* A whole other term may have come between the first reading and the campaign. */
    r = catch_up(poll, err);
    bool has_won = r == 0 && poll->election == term_election(poll->term);
    if (!has_won || (r = prepare_replica(poll, err)) < 0)
        g_clear_pointer(&poll->term, term_free);
    return r;
}
