#include "store/inquiry.h"

#include <event2/bufferevent.h>
#include <glib.h>
#include <netinet/tcp.h>

#include "os/clock.h"

/* A caller may have another of its host's addresses than its agent has, so then all are asked. */
#define ASK_ALL_MS 250
#define LONGEST_WAIT_MS MINUTE_MS

struct agent_line {
    struct inquiries *inquiries;
    struct in6_addr address;
    struct bufferevent *line;
};

struct inquiry {
    struct inquiries *inquiries;
    struct vouch_note question;
    void *subject;
    struct event *timer;
    int64_t waited_ms;
};

struct inquiries {
    struct event_base *base;
    inquiry_fn *on_answer;
    GHashTable *agents;
    GHashTable *latest_agents; /* By address. */
    GHashTable *open;          /* By id. */
    uint32_t last_id;
};

static guint address_hash(const void *address) {
    const uint32_t *words = ((const struct in6_addr *)address)->s6_addr32;
    return words[0] ^ words[1] ^ words[2] ^ words[3];
}

static gboolean address_equal(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct in6_addr)) == 0;
}

static void ask(const struct agent_line *agent, struct vouch_note question) {
    question.is_from_agents_address = address_equal(&agent->address, &question.caller.address);
    bufferevent_write(agent->line, &question, sizeof question);
}

void inquiry_cancel(struct inquiry *inquiry) {
    g_hash_table_remove(inquiry->inquiries->open, GUINT_TO_POINTER(inquiry->question.id));
    event_free(inquiry->timer);
    g_free(inquiry);
}

static void conclude(struct inquiry *inquiry, const char *refusal) {
    inquiry_fn *on_answer = inquiry->inquiries->on_answer;
    void *subject = inquiry->subject;
    inquiry_cancel(inquiry);
    on_answer(subject, refusal);
}

static void on_no_answer(evutil_socket_t fd, short what, void *self) {
    struct inquiry *inquiry = self;
    if (inquiry->waited_ms >= LONGEST_WAIT_MS) {
        conclude(inquiry, "no agent has confirmed that it belongs to the job");
        return;
    }
    /* One at the caller's address has the question, and is only slow. In a large job, asking all
     * about every rank would make them all slower. */
    if (!g_hash_table_contains(inquiry->inquiries->latest_agents,
                               &inquiry->question.caller.address)) {
        GHashTableIter agents;
        g_hash_table_iter_init(&agents, inquiry->inquiries->agents);
        for (void *agent; g_hash_table_iter_next(&agents, &agent, NULL);)
            ask(agent, inquiry->question);
    }
    timer_after(inquiry->timer, inquiry->waited_ms);
    inquiry->waited_ms *= 2;
}

struct inquiry *inquiry_begin(struct inquiries *inquiries, const struct vouch_note *ends,
                              void *subject) {
    struct inquiry *inquiry = g_new(struct inquiry, 1);
    *inquiry = (struct inquiry){inquiries, *ends, subject,
                                evtimer_new(inquiries->base, on_no_answer, inquiry), ASK_ALL_MS};
    inquiry->question.kind = VOUCH_QUESTION;
    inquiry->question.id = ++inquiries->last_id;
    g_hash_table_insert(inquiries->open, GUINT_TO_POINTER(inquiry->question.id), inquiry);
    timer_after(inquiry->timer, ASK_ALL_MS);
    struct agent_line *agent = g_hash_table_lookup(inquiries->latest_agents, &ends->caller.address);
    if (agent)
        ask(agent, inquiry->question);
    return inquiry;
}

static void on_answers(struct bufferevent *line, void *self) {
    const struct inquiries *inquiries = ((struct agent_line *)self)->inquiries;
    for (struct vouch_note note; vouch_take(line, &note);) {
        struct inquiry *inquiry = g_hash_table_lookup(inquiries->open, GUINT_TO_POINTER(note.id));
        if (inquiry && (note.kind == VOUCH_YES || note.kind == VOUCH_NO))
            conclude(inquiry, note.kind == VOUCH_YES
                                  ? NULL
                                  : "it is another user's connection, or was closed at once");
    }
}

static void agent_line_free(void *self) {
    struct agent_line *agent = self;
    GHashTable *latest = agent->inquiries->latest_agents;
    if (g_hash_table_lookup(latest, &agent->address) == agent)
        g_hash_table_remove(latest, &agent->address);
    bufferevent_free(agent->line);
    g_free(agent);
}

static void on_line_end(struct bufferevent *line, short what, void *self) {
    g_hash_table_remove(((struct agent_line *)self)->inquiries->agents, self);
}

void inquiries_add_agent(struct inquiries *inquiries, int fd, const struct socket_end *peer) {
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct agent_line *agent = g_new(struct agent_line, 1);
    *agent =
        (struct agent_line){inquiries, peer->address,
                            bufferevent_socket_new(inquiries->base, fd, BEV_OPT_CLOSE_ON_FREE)};
    bufferevent_setcb(agent->line, on_answers, NULL, on_line_end, agent);
    bufferevent_enable(agent->line, EV_READ);
    g_hash_table_add(inquiries->agents, agent);
    g_hash_table_replace(inquiries->latest_agents, &agent->address, agent);
    GHashTableIter open;
    g_hash_table_iter_init(&open, inquiries->open);
    for (void *value; g_hash_table_iter_next(&open, NULL, &value);) {
        const struct inquiry *inquiry = value;
        if (address_equal(&inquiry->question.caller.address, &agent->address))
            ask(agent, inquiry->question);
    }
}

struct inquiries *inquiries_new(struct event_base *base, inquiry_fn *on_answer) {
    struct inquiries *inquiries = g_new(struct inquiries, 1);
    *inquiries = (struct inquiries){
        base, on_answer, g_hash_table_new_full(NULL, NULL, agent_line_free, NULL),
        g_hash_table_new(address_hash, address_equal), g_hash_table_new(NULL, NULL)};
    return inquiries;
}

void inquiries_free(struct inquiries *inquiries) {
    if (!inquiries)
        return;
    g_hash_table_unref(inquiries->agents);
    g_hash_table_unref(inquiries->latest_agents);
    g_hash_table_unref(inquiries->open);
    g_free(inquiries);
}
