#include "coordinator/core/links/verdict.h"

#include "common/each.h"

/* A link is slow if the usual one is this many times as fast, */
#define SLOW_FACTOR 5
/* and it is under this rate. Above it, a busy processor may be all that is measured. */
#define SLOW_BYTES_PER_SECOND 130e6

/* One that was slow must do better to pass, or a moment at which all are busy would clear it. */
#define PASS_FACTOR 2

#define FOR_EACH_DIAL(item, member)                                                                \
    for (const struct dial *(item) = (member)->dials;                                              \
         (item) < (member)->dials + (member)->dial_count; (item)++)

static bool counts(const struct link_member *caller, const struct dial *dial) {
    return link_member_takes_part(caller) && link_member_takes_part(dial->peer);
}

/* Of the two ends of a dial that failed. */
static bool is_more_to_blame(const struct link_member *a, const struct link_member *b) {
    if (a->is_suspect != b->is_suspect)
        return a->is_suspect;
    if (a->failed_dials != b->failed_dials)
        return a->failed_dials > b->failed_dials;
    if (a->failed_calls != b->failed_calls)
        return a->failed_calls > b->failed_calls;
    return strverscmp(a->name, b->name) > 0;
}

static void blame(struct link_member *caller, const struct dial *dial) {
    bool is_callers = is_more_to_blame(caller, dial->peer);
    struct link_member *member = is_callers ? caller : dial->peer;
    if (member->reach == LINK_UNREACHABLE)
        return;
    member->reach = LINK_UNREACHABLE;
    member->bad_peer = is_callers ? dial->peer : caller;
    g_free(member->fault);
    member->fault =
        g_strdup_printf("%s %s (%s)", is_callers ? "cannot reach" : "cannot be reached from",
                        member->bad_peer->name, dial->error);
}

bool verdict_on_reach(const GPtrArray *members) {
    bool has_failure = false;
    FOR_EACH (struct link_member, member, members) {
        member->reach = LINK_UNJUDGED;
        member->failed_dials = member->failed_calls = 0;
    }
    FOR_EACH (struct link_member, caller, members) {
        FOR_EACH_DIAL(dial, caller) {
            if (!counts(caller, dial))
                continue;
            has_failure |= dial->error != NULL;
            /* A host that is cut off, or back, during an attempt fails only some dials twice. */
            bool has_failed = dial->error || dial->has_failed;
            caller->failed_dials += has_failed;
            dial->peer->failed_dials += has_failed;
            dial->peer->failed_calls += has_failed;
            /* Suspects that reach each other may still be cut off together. */
            if (!dial->peer->is_suspect)
                caller->reach = LINK_PASSED;
        }
    }
    FOR_EACH (struct link_member, caller, members)
        FOR_EACH_DIAL(dial, caller)
    if (counts(caller, dial) && dial->error)
        blame(caller, dial);
    return has_failure;
}

bool verdict_has_majority(const GPtrArray *members) {
    int lead = 0;
    FOR_EACH (struct link_member, member, members)
        if (link_member_takes_part(member))
            lead += member->reach == LINK_UNREACHABLE ? -1 : 1;
    return lead > 0;
}

static int compare_rates(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static double usual_rate(const GPtrArray *members) {
    g_autoptr(GArray) rates = g_array_new(FALSE, FALSE, sizeof(double));
    FOR_EACH (struct link_member, member, members) {
        if (member->sent.has_two_peers)
            g_array_append_val(rates, member->sent.bytes_per_second);
        if (member->received.has_two_peers)
            g_array_append_val(rates, member->received.bytes_per_second);
    }
    g_array_sort(rates, compare_rates);
    return rates->len ? g_array_index(rates, double, rates->len / 2) : 0;
}

static bool is_slow(const struct best_rate *best, double limit) {
    return best->has_two_peers && best->bytes_per_second < MIN(limit, SLOW_BYTES_PER_SECOND);
}

bool verdict_on_rates(const GPtrArray *members) {
    double usual = usual_rate(members);
    bool has_slow = false;
    FOR_EACH (struct link_member, member, members) {
        if (!member->sent.has_two_peers && !member->received.has_two_peers)
            continue;
        double limit = usual / (member->was_slow ? PASS_FACTOR : SLOW_FACTOR);
        bool sends_slowly = is_slow(&member->sent, limit);
        member->rate = sends_slowly || is_slow(&member->received, limit) ? LINK_SLOW : LINK_PASSED;
        if (member->rate == LINK_PASSED)
            continue;
        has_slow = true;
        g_free(member->fault);
        member->fault = g_strdup_printf(
            "has a slow link: it %s %.1f MB/s, where %.0f MB/s is usual",
            sends_slowly ? "sends" : "receives",
            (sends_slowly ? member->sent : member->received).bytes_per_second / 1e6, usual / 1e6);
    }
    return has_slow;
}
