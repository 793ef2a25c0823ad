#include "proto/leader_search.h"

#include "os/clock.h"
#include "os/log.h"
#include "proto/redial.h"

#define FIRST_RETRY_MS 50
#define LONGEST_RETRY_MS (2 * SECOND_MS)

struct inquiry {
    struct leader_search *search;
    struct redial redial;
    bool has_result;
    const char *pool;  /* Interned. Of its last answer. */
    struct link *kept; /* For leader_search_take_link. */
    enum link_end end;
    struct muster_error cause;
};

struct leader_search {
    const struct leader_observer *observer;
    void *context;
    struct inquiry *leader; /* Or the standby that has named it. NULL while none is known. */
    uint64_t election;      /* That it has won. */
    const char *pool;       /* Interned. Of the last leader, or NULL. */
    struct log_throttle complaints;
    bool takes_referrals;
    size_t count;
    struct inquiry inquiries[ENDPOINTS_MAX];
};

static int relevance(const struct inquiry *inquiry) {
    return !inquiry->has_result                 ? 0
           : inquiry->end == LINK_END_NO_LEADER ? 3
           : link_end_is_mismatch(inquiry->end) ? 2
                                                : 1;
}

enum link_end leader_search_explain(const struct leader_search *search, struct muster_error *ret) {
    const struct inquiry *all = search->inquiries, *best = all;
    for (size_t i = 0; i < search->count; i++)
        if (relevance(&all[i]) > relevance(best))
            best = &all[i];
    g_autoptr(GString) causes = g_string_new("no coordinator leads");
    for (size_t i = 0; i < search->count; i++) {
        g_string_append(causes, i ? "; " : ": ");
        if (all[i].has_result)
            g_string_append(causes, all[i].cause.message);
        else
            g_string_append_printf(causes, "%s has not answered",
                                   endpoint_format(&all[i].redial.endpoint).text);
    }
    return muster_error_set(ret, best->has_result ? best->end : LINK_END_NO_ANSWER, "%s",
                            causes->str);
}

static void note_result(struct inquiry *inquiry, enum link_end end, const char *cause) {
    struct leader_search *search = inquiry->search;
    inquiry->has_result = true;
    inquiry->end = muster_error_set(&inquiry->cause, end, "%s", cause);
    for (size_t i = 0; i < search->count; i++)
        if (search->leader || !search->inquiries[i].has_result)
            return;
    struct muster_error why;
    end = leader_search_explain(search, &why);
    search->observer->on_none(end, why.message, search->context);
}

static void set_leader(struct leader_search *search, struct inquiry *leader) {
    if (search->leader)
        g_clear_pointer(&search->leader->kept, link_free);
    search->leader = leader;
    if (leader)
        search->pool = leader->pool;
}

static void take_leader(struct inquiry *inquiry, uint64_t election, bool keeps_link) {
    struct leader_search *search = inquiry->search;
    inquiry->has_result = false;
    if (search->leader && election <= search->election) {
        redial_again(&inquiry->redial);
        return;
    }
    struct link *kept = keeps_link ? g_steal_pointer(&inquiry->redial.link) : NULL;
    redial_hang_up(&inquiry->redial);
    backoff_reset(&inquiry->redial.backoff);
    if (search->leader && search->leader != inquiry)
        redial_again(&search->leader->redial);
    set_leader(search, inquiry);
    inquiry->kept = kept;
    search->election = election;
    search->observer->on_found(&inquiry->redial.endpoint, search->context);
}

static void take_referral(struct inquiry *inquiry, const Wire__Role *role) {
    struct leader_search *search = inquiry->search;
    struct endpoint leader;
    if ((search->leader && role->election <= search->election) ||
        endpoint_parse(role->leader, 0, &leader, &inquiry->cause) < 0)
        return;
    set_leader(search, inquiry);
    search->election = role->election;
    search->observer->on_found(&leader, search->context);
}

/* As with a mistyped --pool, or without --etcd. To go there would be to leave the jobs behind. */
static bool is_of_other_pool(const struct inquiry *inquiry) {
    const struct leader_search *search = inquiry->search;
    if (!search->pool || inquiry->pool == search->pool)
        return false;
    for (size_t i = 0; i < search->count; i++) {
        const struct inquiry *other = &search->inquiries[i];
        if (other->pool == search->pool && other->has_result && other->end == LINK_END_NO_LEADER)
            return true;
    }
    return search->leader;
}

static void pass_over(struct inquiry *inquiry) {
    g_autofree char *cause =
        g_strdup_printf("%s leads another pool; give all coordinators the same --etcd and --pool",
                        endpoint_format(&inquiry->redial.endpoint).text);
    log_throttled(&inquiry->search->complaints, "%s", cause);
    redial_again(&inquiry->redial);
    note_result(inquiry, LINK_END_NO_LEADER, cause);
}

static void on_ready(void *self) {
    Wire__RoleRequest request = WIRE__ROLE_REQUEST__INIT;
    link_send(((struct inquiry *)self)->redial.link, &request.base);
}

static void on_message(const Wire__Message *message, void *self) {
    struct inquiry *inquiry = self;
    const Wire__Role *role = message->body_case == WIRE__MESSAGE__BODY_ROLE ? message->role : NULL;
    inquiry->pool = g_intern_string(role ? role->pool : "");
    /* One that does not know the request has no standbys. */
    if (!role || role->is_leader) {
        if (is_of_other_pool(inquiry))
            pass_over(inquiry);
        else
            take_leader(inquiry, role ? role->election : 0, role && role->keeps_link);
        return;
    }
    backoff_reset(&inquiry->redial.backoff);
    if (inquiry->search->takes_referrals && *role->leader) {
        take_referral(inquiry, role);
        return;
    }
    g_autofree char *cause = g_strdup_printf(
        "%s stands by (%s)", endpoint_format(&inquiry->redial.endpoint).text, role->reason);
    note_result(inquiry, LINK_END_NO_LEADER, cause);
}

static void on_end(enum link_end end, const char *cause, void *self) {
    struct inquiry *inquiry = self;
    if (inquiry->kept) {
        g_clear_pointer(&inquiry->kept, link_free);
        return;
    }
    redial_again(&inquiry->redial);
    note_result(inquiry, end, cause);
}

struct leader_search *leader_search_new(struct event_base *base, struct link_key *key,
                                        const struct endpoint_list *coordinators,
                                        const struct leader_observer *observer, void *context) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end,
                                                  MESSAGE_MAX_BYTES};
    struct leader_search *search = g_new(struct leader_search, 1);
    *search = (struct leader_search){observer, context, .takes_referrals = coordinators->is_partial,
                                     .count = coordinators->count};
    for (size_t i = 0; i < search->count; i++) {
        struct inquiry *inquiry = &search->inquiries[i];
        inquiry->search = search;
        inquiry->redial = (struct redial){
            key, coordinators->at[i], &handlers, inquiry, {FIRST_RETRY_MS, LONGEST_RETRY_MS}};
        redial_start(&inquiry->redial, base);
    }
    return search;
}

void leader_search_free(struct leader_search *search) {
    if (!search)
        return;
    set_leader(search, NULL);
    for (size_t i = 0; i < search->count; i++)
        redial_clear(&search->inquiries[i].redial);
    g_free(search);
}

struct link *leader_search_take_link(struct leader_search *search,
                                     const struct link_handlers *handlers, void *context) {
    struct link *link = search && search->leader ? g_steal_pointer(&search->leader->kept) : NULL;
    if (link)
        link_hand_over(link, handlers, context);
    return link;
}

/* One that was away when it was last asked may be the next leader. */
void leader_search_resume(struct leader_search *search, int64_t pause_ms) {
    if (!search->leader)
        return;
    redial_hang_up(&search->leader->redial);
    set_leader(search, NULL);
    for (size_t i = 0; i < search->count; i++) {
        struct inquiry *inquiry = &search->inquiries[i];
        if (inquiry->redial.link)
            continue;
        inquiry->has_result = false;
        backoff_reset(&inquiry->redial.backoff);
        timer_after(inquiry->redial.timer, pause_ms);
    }
}
