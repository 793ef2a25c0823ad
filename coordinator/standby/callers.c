#include "coordinator/standby/callers.h"

#include "common/text.h"
#include "os/listener.h"

/* However many connect, etcd must still be reached and logs copied. */
#define RESERVED_DESCRIPTORS 24

struct callers {
    struct event_base *base;
    struct link_key *key;
    const char *pool;
    struct listener *listener;
    char *reason, *leader;
    uint64_t election;
    GQueue all;
    unsigned waiting;
};

struct visitor {
    struct callers *callers;
    struct link *link;
    GList list_link;
    bool is_waiting, is_closing;
};

static void visitor_free(struct visitor *visitor) {
    g_queue_unlink(&visitor->callers->all, &visitor->list_link);
    visitor->callers->waiting -= visitor->is_waiting;
    link_free(visitor->link);
    g_free(visitor);
}

static void tell_reason(const struct visitor *visitor) {
    Wire__Role role = WIRE__ROLE__INIT;
    role.reason = visitor->callers->reason;
    role.leader = empty_if_null(visitor->callers->leader);
    role.election = visitor->callers->election;
    role.pool = empty_if_null(visitor->callers->pool);
    link_send_now(visitor->link, &role.base);
}

static void on_message(const Wire__Message *message, void *self) {
    struct visitor *visitor = self;
    if (visitor->is_waiting || visitor->is_closing)
        return;
    tell_reason(visitor);
    if (message->body_case == WIRE__MESSAGE__BODY_ROLE_REQUEST) {
        visitor->is_waiting = true;
        visitor->callers->waiting++;
        return;
    }
    g_autofree char *reason =
        g_strdup_printf("this coordinator stands by (%s); name them all in --coordinator",
                        visitor->callers->reason);
    Wire__Busy busy = WIRE__BUSY__INIT;
    busy.reason = reason;
    link_send(visitor->link, &busy.base);
    visitor->is_closing = true;
}

static void on_flushed(void *self) {
    if (((struct visitor *)self)->is_closing)
        visitor_free(self);
}

static void on_end(enum link_end end, const char *cause, void *self) {
    visitor_free(self);
}

static void on_accept(int fd, const struct sockaddr *peer, void *self) {
    static const struct link_handlers handlers = {NULL, on_message, on_flushed, on_end,
                                                  MESSAGE_MAX_BYTES};
    struct callers *callers = self;
    struct visitor *visitor = g_new(struct visitor, 1);
    *visitor = (struct visitor){callers, .list_link.data = visitor};
    visitor->link = link_accept(callers->base, callers->key, fd, &handlers, visitor);
    g_queue_push_tail_link(&callers->all, &visitor->list_link);
}

struct callers *callers_new(struct event_base *base, int fd, struct link_key *key, const char *pool,
                            const char *reason) {
    struct callers *callers = g_new(struct callers, 1);
    *callers = (struct callers){base, key, pool, listener_new(base, fd, on_accept, callers),
                                g_strdup(reason)};
    listener_reserve(callers->listener, RESERVED_DESCRIPTORS);
    return callers;
}

void callers_free(struct callers *callers) {
    if (!callers)
        return;
    listener_free(callers->listener);
    while (callers->all.head)
        visitor_free(callers->all.head->data);
    g_free(callers->reason);
    g_free(callers->leader);
    g_free(callers);
}

void callers_tell(struct callers *callers, const char *reason, const char *leader,
                  uint64_t election) {
    if (g_str_equal(reason, callers->reason) && election == callers->election)
        return;
    callers->election = election;
    text_replace(&callers->leader, leader);
    text_replace(&callers->reason, reason);
    for (GList *at = callers->all.head; at; at = at->next)
        if (((struct visitor *)at->data)->is_waiting)
            tell_reason(at->data);
}

bool callers_are_waiting(const struct callers *callers) {
    return callers->waiting > 0;
}

GPtrArray *callers_end_by_election(struct callers *callers, uint64_t election) {
    Wire__Role role = WIRE__ROLE__INIT;
    role.is_leader = role.keeps_link = true;
    role.election = election;
    role.pool = empty_if_null(callers->pool);
    /* So that no handler is due while the links have no owner. */
    link_read_batch(callers->key);
    GPtrArray *links = g_ptr_array_new();
    for (GList *at = callers->all.head; at; at = at->next) {
        struct visitor *visitor = at->data;
        if (!visitor->is_waiting)
            continue;
        link_send_now(visitor->link, &role.base);
        g_ptr_array_add(links, g_steal_pointer(&visitor->link));
    }
    callers_free(callers);
    return links;
}
