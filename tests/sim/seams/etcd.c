/* coordinator/standby/etcd.h and os/thread/ticker.h. etcd is one sequence of transactions, with
 * leases. A request may be lost, lose its answer, arrive twice, or take effect long after it has
 * failed. */
#include "coordinator/standby/etcd.h"

#include <errno.h>

#include "coordinator/standby/keys.h"
#include "os/thread/ticker.h"
#include "tests/sim/seams/seams.h"

#define LATEST_ARRIVAL_MS (20 * SECOND_MS)
#define EXPIRY_CHECK_MS 500

struct etcd {
    struct standby *standby;
};

struct lease {
    int64_t id, length_ms;
    struct alarm expiry;
};

/* A copy, for its late arrival. */
struct request {
    struct standby *standby;
    struct etcd_transaction transaction;
};

static struct model {
    GTree *values; /* struct etcd_value, by key. */
    GPtrArray *leases;
    int64_t revision, leaders_lease;
    size_t part_bytes;
} model;

static int compare_keys(const void *a, const void *b, void *unused) {
    return strcmp(a, b);
}

void etcd_begin(void) {
    model = (struct model){g_tree_new_full(compare_keys, NULL, NULL, etcd_value_free), list_new(),
                           1, .part_bytes = roll(300, 6000)};
    engine_defer((GDestroyNotify)g_tree_unref, model.values);
}

struct etcd *etcd_new(const struct etcd_options *options, struct muster_error *err) {
    struct etcd *etcd = engine_alloc(sizeof *etcd);
    etcd->standby = running_loop->standby;
    return etcd;
}

struct etcd *etcd_ref(struct etcd *etcd) {
    return etcd;
}

void etcd_unref(struct etcd *etcd) {
}

size_t etcd_part_bytes(const struct etcd *etcd) {
    return model.part_bytes;
}

static bool has_quorum(void) {
    return !is_before(world.etcd.down_until_ms);
}

static int reach(const struct etcd *etcd, struct muster_error *err) {
    if (running_loop->is_killed || !has_quorum() || is_before(etcd->standby->etcd_cut_until_ms))
        return muster_error_set(err, -ETIMEDOUT, "etcd is out of reach");
    if (is_before(world.etcd.flaky_until_ms) && chance(20))
        return muster_error_set(err, -ETIMEDOUT, "etcd has not answered");
    return 0;
}

static bool is_in_range(const struct etcd_operation *operation, const char *key) {
    return operation->end ? strcmp(key, operation->end) < 0 : g_str_equal(key, operation->key);
}

static void get(const struct etcd_operation *operation, GPtrArray *found) {
    int count = 0;
    for (GTreeNode *at = g_tree_lower_bound(model.values, operation->key);
         at && found && is_in_range(operation, g_tree_node_key(at)) &&
         (!operation->limit || count++ < operation->limit);
         at = g_tree_node_next(at)) {
        const struct etcd_value *value = g_tree_node_value(at);
        struct etcd_value copy = {g_strdup(value->key), g_bytes_ref(value->value), value->revision};
        g_ptr_array_add(found, g_memdup2(&copy, sizeof copy));
    }
}

static void delete_range(const struct etcd_operation *operation) {
    for (GTreeNode *at; (at = g_tree_lower_bound(model.values, operation->key)) &&
                        is_in_range(operation, g_tree_node_key(at));)
        g_tree_remove(model.values, g_tree_node_key(at));
}

static void put(struct standby *writer, const struct etcd_operation *operation) {
    struct etcd_value value = {g_strdup(operation->key), g_bytes_ref(operation->value),
                               model.revision};
    g_tree_replace(model.values, value.key, g_memdup2(&value, sizeof value));
    REQUIRE(g_bytes_get_size(operation->value) <= model.part_bytes, "%s is too large", value.key);
    if (g_str_equal(operation->key, KEY_LEADER)) {
        TRACE("etcd", "elects %s", writer->name);
        model.leaders_lease = operation->lease;
        world.etcd.elected = writer;
    } else if (g_str_equal(operation->key, KEY_HEAD)) {
        world.head.saved_ms = MAX(world.head.saved_ms, writer->commit_began_ms);
    } else if (g_str_equal(operation->key, KEY_IMAGE) && world.head.life > 0) {
        tally("image replaced");
    }
}

static struct lease *find_lease(int64_t id) {
    struct lease *lease = model.leases->pdata[id - 1];
    return lease->expiry.is_set ? lease : NULL;
}

static int64_t execute(struct standby *sender, const struct etcd_transaction *transaction,
                       GPtrArray *found, struct muster_error *err) {
    const struct etcd_operation *operations = transaction->operations;
    for (size_t i = 0; i < ETCD_GUARDS_MAX && transaction->guards[i].key; i++) {
        const struct etcd_value *value = g_tree_lookup(model.values, transaction->guards[i].key);
        if ((value ? value->revision : 0) != transaction->guards[i].revision)
            return muster_error_set(err, -ESTALE, "a guard does not hold");
    }
    if (operations[0].lease && !find_lease(operations[0].lease))
        return muster_error_set(err, -ENOENT, "the lease has ended");
    if (operations[0].key && operations[0].kind != ETCD_GET) {
        model.revision++;
        REQUIRE(operations[0].lease || world.etcd.elected == sender,
                "%s writes to etcd, though it does not lead", sender->name);
    }
    for (size_t i = 0; i < ETCD_OPERATIONS_MAX && operations[i].key; i++) {
        if (operations[i].kind == ETCD_GET)
            get(&operations[i], found);
        else if (operations[i].kind == ETCD_PUT)
            put(sender, &operations[i]);
        else
            delete_range(&operations[i]);
    }
    return model.revision;
}

static void on_late_arrival(void *self) {
    const struct request *request = self;
    if (!has_quorum())
        return;
    tally("late request to etcd");
    execute(request->standby, &request->transaction, NULL, &(struct muster_error){0});
}

static const char *keep_text(const char *text) {
    return text ? g_stpcpy(engine_alloc(strlen(text) + 1), text) - strlen(text) : NULL;
}

static void send_late(struct standby *standby, const struct etcd_transaction *transaction) {
    struct request *request = engine_alloc(sizeof *request);
    *request = (struct request){standby, *transaction};
    for (size_t i = 0; i < ETCD_OPERATIONS_MAX; i++) {
        struct etcd_operation *operation = &request->transaction.operations[i];
        operation->key = keep_text(operation->key);
        operation->end = keep_text(operation->end);
        if (operation->value)
            engine_defer((GDestroyNotify)g_bytes_unref, g_bytes_ref(operation->value));
    }
    call_after(chance(50) ? roll_duration(LATEST_ARRIVAL_MS) : roll(1, LATEST_ARRIVAL_MS),
               on_late_arrival, request);
}

int64_t etcd_transact(struct etcd *etcd, const struct etcd_transaction *transaction,
                      int64_t timeout_ms, GPtrArray *found, struct muster_error *err) {
    bool writes = transaction->operations[0].key && transaction->operations[0].kind != ETCD_GET;
    int r = reach(etcd, err);
    bool is_troubled = r < 0 || is_before(world.etcd.flaky_until_ms);
    if (writes && is_troubled && !world.is_over && chance(30))
        send_late(etcd->standby, transaction);
    if (writes && is_troubled && has_quorum() && !world.is_over && chance(15))
        execute(etcd->standby, transaction, NULL, &(struct muster_error){0});
    return r < 0 ? r : execute(etcd->standby, transaction, found, err);
}

static void end_lease(struct lease *lease) {
    alarm_stop(&lease->expiry);
    if (lease->id != model.leaders_lease)
        return;
    TRACE("etcd", "deposes %s", world.etcd.elected->name);
    g_tree_remove(model.values, KEY_LEADER);
    model.revision++;
    world.etcd.elected = NULL;
}

static void extend(struct lease *lease, int64_t from_ms) {
    alarm_at(&lease->expiry, from_ms + lease->length_ms + roll(0, EXPIRY_CHECK_MS));
}

/* etcd's own new leader starts all leases afresh. */
static void on_expiry(void *self) {
    if (has_quorum())
        end_lease(self);
    else
        extend(self, world.etcd.down_until_ms);
}

int64_t etcd_grant(struct etcd *etcd, int64_t length_ms, int64_t timeout_ms,
                   struct muster_error *err) {
    int r = reach(etcd, err);
    if (r < 0)
        return r;
    struct lease *lease = engine_alloc(sizeof *lease);
    g_ptr_array_add(model.leases, lease);
    *lease = (struct lease){model.leases->len, length_ms, {on_expiry, lease}};
    extend(lease, engine.now_ms);
    return lease->id;
}

int etcd_renew(struct etcd *etcd, int64_t lease, int64_t timeout_ms, struct muster_error *err) {
    int r = reach(etcd, err);
    if (r == 0 && !find_lease(lease))
        return muster_error_set(err, -ESTALE, "the lease has ended");
    if (r == 0)
        extend(find_lease(lease), engine.now_ms);
    return r;
}

int etcd_revoke(struct etcd *etcd, int64_t lease, int64_t timeout_ms, struct muster_error *err) {
    int r = reach(etcd, err);
    if (r == 0 && find_lease(lease))
        end_lease(find_lease(lease));
    return r;
}

int etcd_compact(struct etcd *etcd, int64_t revision, int64_t timeout_ms,
                 struct muster_error *err) {
    return reach(etcd, err);
}

struct ticker {
    struct event_base *loop;
    int64_t pause_ms;
    bool (*tick)(void *data);
    void *data;
    GDestroyNotify release;
    struct alarm alarm;
};

static void end_ticker(void *self) {
    struct ticker *ticker = self;
    g_clear_pointer(&ticker->data, ticker->release);
}

static void on_tick(void *self) {
    struct ticker *ticker = self;
    loop_enter(ticker->loop);
    if (ticker->tick(ticker->data))
        alarm_after(&ticker->alarm, ticker->pause_ms);
    else
        end_ticker(ticker);
}

int ticker_start(int64_t pause_ms, bool (*tick)(void *data), void *data, GDestroyNotify release,
                 struct muster_error *err) {
    struct ticker *ticker = engine_alloc(sizeof *ticker);
    *ticker = (struct ticker){running_loop, pause_ms, tick,
                              data,         release,  {on_tick, ticker, running_loop->actor}};
    alarm_after(&ticker->alarm, pause_ms);
    engine_defer(end_ticker, ticker);
    return 0;
}
