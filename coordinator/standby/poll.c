#include "coordinator/standby/poll.h"

#include <errno.h>
#include <jansson.h>

#include "common/duration.h"

#define ATTEMPTS_PER_TERM 4
#define LARGE_READ_MS (10 * SECOND_MS)

static GBytes *leader_write(const struct leader *leader) {
    json_auto_t *object = json_pack("{s:s, s:s}", "address", leader->address.text, "dashboard",
                                    leader->dashboard.text);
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
    return (struct leader){address_in(object, "address"), address_in(object, "dashboard")};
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
    poll->head_revision = written ? written->revision : 0;
    if (!written)
        return 0;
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

int poll_run(struct poll *poll, struct muster_error *err) {
    int r = poll_revoke_lease(poll, err) ?: catch_up(poll, err);
    if (r < 0 || poll->election || !poll->may_campaign)
        return r;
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
