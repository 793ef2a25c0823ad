#include "coordinator/core/links/link_test.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/links/verdict.h"

#define ATTEMPTS 2
/* The second two are only to confirm that a link is slow. */
#define ROUNDS 4
#define MEASURE_MS SECOND_MS
/* No round begins later, so that `muster doctor` has its reply before it gives up. */
#define LAST_ROUND_MS (24 * SECOND_MS)
/* For an agent whose time has run out to say so. */
#define REPORT_MS (2 * SECOND_MS)
#define BUSY_AGENT_MS (4 * SECOND_MS)

static void member_free(void *self) {
    struct link_member *member = self;
    for (int i = 0; i < member->dial_count; i++)
        g_free(member->dials[i].error);
    g_free(member->name);
    g_free(member->address);
    g_free(member->transfer_error);
    g_free(member->fault);
    g_free(member);
}

void link_test_free(void *self) {
    struct link_test *test = self;
    g_hash_table_unref(test->by_name);
    g_ptr_array_unref(test->members);
    g_free(test);
}

struct link_test *core_find_link_test(const struct core *core, uint64_t id) {
    FOR_EACH (struct link_test, test, core->link_tests)
        if (test->key == id || test->id == id)
            return test;
    return NULL;
}

struct link_member *link_test_member(const struct link_test *test, const struct host *host) {
    return g_hash_table_lookup(test->by_name, host->name);
}

uint64_t link_member_fetch_size(const struct link_member *member) {
    return g_str_equal(member->address, member->source->address) ? 0 : RATE_BYTES;
}

/* Agents may still have the probes of an earlier coordinator. */
static uint64_t new_id(struct core *core) {
    return (uint64_t)g_rand_int(core->random) << 32 | ++core->serial;
}

static void begin_step(struct core *core, struct link_test *test, enum link_step step) {
    test->step = step;
    test->awaited = 0;
    /* Only `muster doctor` has somebody waiting, so otherwise a busy agent gets more time. */
    test->deadline_ms = core->now_ms + (test->is_for_doctor ? 0 : BUSY_AGENT_MS) +
                        (step == LINK_STEP_MEASURE ? MEASURE_MS : test->timeout_ms) +
                        (step == LINK_STEP_LISTEN ? 0 : REPORT_MS);
}

static void order(struct core *core, const struct link_test *test, const struct link_member *member,
                  enum link_step step) {
    const struct host *host = core_find_host(core, member->name);
    if (host)
        core_add_action(core, ACTION_TEST_LINKS, host, NULL)->link_order = (struct link_order){
            step, test->id, step == LINK_STEP_MEASURE ? MEASURE_MS : test->timeout_ms};
}

static void ask(struct core *core, struct link_test *test, struct link_member *member) {
    member->is_awaited = true;
    test->awaited++;
    order(core, test, member, test->step);
}

static void begin_attempt(struct core *core, struct link_test *test) {
    test->id = test->attempts++ ? new_id(core) : test->key;
    begin_step(core, test, LINK_STEP_LISTEN);
    FOR_EACH (struct link_member, member, test->members)
        if (!member->is_silent)
            ask(core, test, member);
}

struct link_test *link_test_begin(struct core *core, const GPtrArray *hosts, int64_t timeout_ms,
                                  bool is_for_doctor) {
    struct link_test *test = g_new(struct link_test, 1);
    *test = (struct link_test){new_id(core),
                               core->now_ms,
                               timeout_ms,
                               .is_for_doctor = is_for_doctor,
                               .members = g_ptr_array_new_with_free_func(member_free),
                               g_hash_table_new(g_str_hash, g_str_equal)};
    const char *head = NULL;
    FOR_EACH (struct host, host, hosts)
        if (!head && host->link == LINK_UP)
            head = host_head_address(host);
    FOR_EACH (struct host, host, hosts) {
        struct link_member *member = g_new(struct link_member, 1);
        *member = (struct link_member){g_strdup(host->name),
                                       g_strdup(host_reachable_address(host, head))};
        g_ptr_array_add(test->members, member);
        g_hash_table_insert(test->by_name, member->name, member);
    }
    g_ptr_array_add(core->link_tests, test);
    begin_attempt(core, test);
    core_request_round(core);
    return test;
}

/* The `index`th of `count` distances round a ring, spread evenly from one neighbour to the other.
 */
static struct link_member *peer_in(const GPtrArray *ring, guint own, guint index, guint count) {
    guint distance = 1 + index * (ring->len - 2) / MAX(count - 1, 1);
    return ring->pdata[(own + distance) % ring->len];
}

static bool has_peer_to_dial(const struct link_member *member) {
    for (int i = 0; i < member->dial_count; i++)
        if (link_member_takes_part(member->dials[i].peer))
            return true;
    return false;
}

static void begin_dialling(struct core *core, struct link_test *test) {
    g_autoptr(GPtrArray) ring = g_ptr_array_new();
    FOR_EACH (struct link_member, member, test->members)
        if (link_member_takes_part(member))
            g_ptr_array_add(ring, member);
    begin_step(core, test, LINK_STEP_DIAL);
    for (guint own = 0; own < ring->len; own++) {
        struct link_member *member = ring->pdata[own];
        guint count = test->attempts == 1 ? MIN(ring->len - 1, PEERS_DIALLED) : 0;
        for (guint i = 0; i < count; i++)
            member->dials[member->dial_count++] =
                (struct dial){peer_in(ring, own, i, count), g_strdup("it was not tried")};
        if (has_peer_to_dial(member))
            ask(core, test, member);
    }
}

static void close_probes(struct core *core, const struct link_test *test) {
    FOR_EACH (struct link_member, member, test->members)
        order(core, test, member, LINK_STEP_END);
}

static void begin_round(struct core *core, struct link_test *test) {
    static const guint places[ROUNDS] = {0, 3, 1, 2};
    g_autoptr(GPtrArray) ring = g_ptr_array_new();
    FOR_EACH (struct link_member, member, test->members) {
        const struct host *host = core_find_host(core, member->name);
        if (member->reach == LINK_PASSED && !member->is_silent && host && host->transfer_port)
            g_ptr_array_add(ring, member);
    }
    test->id = new_id(core);
    bool is_late = core->now_ms > test->began_ms + LAST_ROUND_MS;
    begin_step(core, test, ring->len < 2 || is_late ? LINK_STEP_END : LINK_STEP_MEASURE);
    for (guint own = 0; own < ring->len && test->step == LINK_STEP_MEASURE; own++) {
        struct link_member *member = ring->pdata[own];
        member->source = peer_in(ring, own, places[test->rounds], ROUNDS);
        ask(core, test, member);
    }
    test->rounds++;
}

static void end_attempt(struct core *core, struct link_test *test) {
    close_probes(core, test);
    bool has_failure = verdict_on_reach(test->members);
    if (has_failure && !test->is_for_doctor && test->attempts < ATTEMPTS)
        begin_attempt(core, test);
    else if (test->measures && (!has_failure || test->is_for_doctor))
        begin_round(core, test);
    else
        test->step = LINK_STEP_END;
}

static void end_round(struct core *core, struct link_test *test) {
    bool has_slow = verdict_on_rates(test->members);
    if (test->rounds < (has_slow ? ROUNDS : ROUNDS / 2))
        begin_round(core, test);
    else
        test->step = LINK_STEP_END;
}

bool link_test_advance(struct core *core, struct link_test *test) {
    if (test->step == LINK_STEP_END)
        return false;
    while (test->step != LINK_STEP_END && (!test->awaited || core_due(core, test->deadline_ms))) {
        FOR_EACH (struct link_member, member, test->members) {
            member->is_silent |= member->is_awaited;
            member->is_awaited = false;
        }
        if (test->step == LINK_STEP_LISTEN)
            begin_dialling(core, test);
        else if (test->step == LINK_STEP_DIAL)
            end_attempt(core, test);
        else
            end_round(core, test);
    }
    return test->step == LINK_STEP_END;
}

void link_test_drop(struct core *core, struct link_test *test) {
    if (test->step == LINK_STEP_LISTEN || test->step == LINK_STEP_DIAL)
        close_probes(core, test);
    g_ptr_array_remove(core->link_tests, test);
}

static void take_dial(struct link_member *member, const struct dial_report *report) {
    for (struct dial *dial = member->dials; dial < member->dials + member->dial_count; dial++) {
        if (!g_str_equal(dial->peer->name, report->host))
            continue;
        dial->has_failed |= report->error != NULL;
        if (!dial->error)
            continue;
        g_free(dial->error);
        dial->error = report->error ? text_one_line(report->error) : NULL;
    }
}

static void add_rate(struct best_rate *best, const struct link_member *peer, double rate) {
    best->bytes_per_second = MAX(best->bytes_per_second, rate);
    best->first_peer = best->first_peer ?: peer;
    best->has_two_peers |= best->first_peer != peer;
}

static void take_rate(struct link_member *member, const struct link_report *report) {
    struct link_member *source = member->source;
    if (report->error && !source->transfer_error)
        source->transfer_error = text_one_line(report->error);
    if (report->error || report->elapsed_us <= 0 || link_member_fetch_size(member) == 0)
        return;
    double rate = 1e6 * (double)report->bytes / (double)report->elapsed_us;
    add_rate(&member->received, source, rate);
    add_rate(&source->sent, member, rate);
}

void core_link_report(struct core *core, const struct host *host,
                      const struct link_report *report) {
    struct link_test *test = core_find_link_test(core, report->id);
    struct link_member *member = test ? link_test_member(test, host) : NULL;
    if (!member || !member->is_awaited || test->id != report->id || test->step != report->step)
        return;
    if (test->step == LINK_STEP_LISTEN) {
        member->port = report->port;
        member->mark = report->mark;
    } else if (test->step == LINK_STEP_DIAL) {
        for (size_t i = 0; i < report->dial_count; i++)
            take_dial(member, &report->dials[i]);
    } else {
        take_rate(member, report);
    }
    member->is_awaited = false;
    if (--test->awaited == 0)
        core_request_round(core);
}
