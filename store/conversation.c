#include "store/conversation.h"

#include <errno.h>

static int answer_compare_set(struct table *table, const struct c10d_request *request,
                              struct replies *replies) {
    int r = table_compare_set(table, request->key, request->expected, request->value);
    if (r < 0)
        return r;
    struct value *stored = table_get(table, request->key);
    if (stored)
        replies_add_value(replies, stored);
    else
        replies_add_string(replies, request->expected); /* Odd, but clients rely on it. */
    return 0;
}

static int answer_add(struct table *table, const struct c10d_request *request,
                      struct replies *replies) {
    int64_t sum = 0;
    int r = table_add(table, request->key, request->number, &sum);
    if (r == 0)
        replies_add_i64(replies, sum);
    return r;
}

static int answer_multi_set(struct table *table, struct c10d_list pairs) {
    struct c10d_bytes key, value;
    int r = 0;
    while (r == 0 && c10d_list_next(&pairs, &key) && c10d_list_next(&pairs, &value))
        r = table_set(table, key, value);
    return r;
}

static void answer_multi_get(const struct conversation *conversation, struct c10d_list keys,
                             struct replies *replies) {
    struct bundle *bundle = bundles_find(conversation->bundles, conversation->table, keys);
    if (bundle) {
        replies_add_bundle(replies, bundle);
        return;
    }
    for (struct c10d_bytes key; c10d_list_next(&keys, &key);)
        replies_add_value(replies, table_get(conversation->table, key));
}

static void answer_pop(struct table *table, struct c10d_bytes key, struct replies *replies) {
    replies_add_i64(replies, (int64_t)table_queue_length(table, key));
    struct value *item = table_pop(table, key);
    if (item)
        replies_add_value(replies, item);
    value_unref(item);
}

static int answer_wait(struct conversation *conversation, int outcome, struct replies *replies) {
    conversation->is_waiting = outcome == TABLE_WAITING;
    if (outcome == TABLE_READY)
        replies_add_byte(replies, C10D_READY);
    return MIN(outcome, 0);
}

static void add_key(struct c10d_bytes key, void *replies) {
    replies_add_string(replies, key);
}

/* The requests that cannot fail and do not concern waiting. */
static void answer_query(struct table *table, struct c10d_request *request,
                         struct replies *replies) {
    switch (request->op) {
    case C10D_PING:
        replies_add_u32(replies, (uint32_t)request->number);
        break;
    case C10D_GET:
        replies_add_value(replies, table_get(table, request->key));
        break;
    case C10D_CHECK:
        replies_add_byte(replies,
                         table_has_all(table, request->list) ? C10D_READY : C10D_NOT_READY);
        break;
    case C10D_DELETE:
        replies_add_i64(replies, table_delete(table, request->key));
        break;
    case C10D_COUNT_KEYS:
        replies_add_i64(replies, (int64_t)table_count_keys(table));
        break;
    case C10D_LIST_KEYS:
        replies_add_i64(replies, (int64_t)table_count_keys(table));
        table_each_key(table, add_key, replies);
        break;
    case C10D_QUEUE_LEN:
        replies_add_i64(replies, (int64_t)table_queue_length(table, request->key));
        break;
    case C10D_QUEUE_POP:
        answer_pop(table, request->key, replies);
        break;
    default:
        g_assert(request->op == C10D_VALIDATE);
    }
}

static int answer(struct conversation *conversation, struct c10d_request *request,
                  struct replies *replies) {
    struct table *table = conversation->table;
    struct waiter *waiter = &conversation->waiter;
    switch (request->op) {
    case C10D_SET:
        return table_set(table, request->key, request->value);
    case C10D_APPEND:
        return table_append(table, request->key, request->value);
    case C10D_QUEUE_PUSH:
        return table_push(table, request->key, request->value);
    case C10D_MULTI_SET:
        return answer_multi_set(table, request->list);
    case C10D_MULTI_GET:
        answer_multi_get(conversation, request->list, replies);
        return 0;
    case C10D_COMPARE_SET:
        return answer_compare_set(table, request, replies);
    case C10D_ADD:
        return answer_add(table, request, replies);
    case C10D_WAIT:
        return answer_wait(conversation, table_wait(table, waiter, request->list), replies);
    case C10D_BARRIER:
        return answer_wait(conversation,
                           table_barrier(table, waiter, request->key, request->number), replies);
    case C10D_CANCEL_WAIT:
        table_cancel(table, waiter);
        conversation->is_waiting = false;
        replies_add_byte(replies, C10D_CANCELLED);
        return 0;
    default:
        answer_query(table, request, replies);
        return 0;
    }
}

static int explain(int code, const struct conversation *conversation,
                   const struct c10d_request *request, struct muster_error *err) {
    if (code == -EINVAL)
        return muster_error_set(err, code,
                                "it added to the key '%.*s', whose value is not a number",
                                (int)MIN(request->key.size, 200), request->key.data);
    return muster_error_set(err, code, "the store is full, with %zu MiB of keys and values",
                            table_memory_used(conversation->table) >> 20);
}

/* Leaves in *input what it did not use. */
static int answer_all(struct conversation *conversation, struct c10d_bytes *input,
                      struct replies *replies, struct muster_error *err) {
    while (input->size > 0) {
        if (conversation->is_waiting && !c10d_is_cancel(&conversation->decoder, input->data[0])) {
            if (input->size > CONVERSATION_AHEAD_MAX)
                return muster_error_set(err, -ENOBUFS, "it sent more than %zu MiB while waiting",
                                        CONVERSATION_AHEAD_MAX >> 20);
            break;
        }
        if (replies_are_full(replies))
            return CONVERSATION_NEEDS_ROOM;
        struct c10d_request request;
        ssize_t size = c10d_decode(&conversation->decoder, *input, &request);
        if (size < 0)
            return muster_error_set(err, -EPROTO, "it sent %s", conversation->decoder.problem);
        if (size == 0)
            break;
        conversation->has_spoken = true;
        int r = answer(conversation, &request, replies);
        if (r < 0)
            return explain(r, conversation, &request, err);
        input->data += size;
        input->size -= size;
    }
    return CONVERSATION_NEEDS_INPUT;
}

static void release_held(struct conversation *conversation) {
    if (conversation->held)
        g_string_free(g_steal_pointer(&conversation->held), TRUE);
    conversation->held_start = 0;
}

/* `rest` is the end of what is held, or of the caller's input if nothing is. */
static void hold(struct conversation *conversation, struct c10d_bytes rest) {
    /* Copying only once half is used up keeps the copying linear. */
    if (conversation->held && rest.size > conversation->held->len / 2) {
        conversation->held_start = conversation->held->len - rest.size;
        return;
    }
    GString *copy = rest.size ? g_string_new_len((const char *)rest.data, (gssize)rest.size) : NULL;
    release_held(conversation);
    conversation->held = copy;
}

int conversation_feed(struct conversation *conversation, struct c10d_bytes input,
                      struct replies *replies, struct muster_error *err) {
    GString *held = conversation->held;
    if (held) {
        g_string_append_len(held, (const char *)input.data, (gssize)input.size);
        input = (struct c10d_bytes){(uint8_t *)held->str + conversation->held_start,
                                    held->len - conversation->held_start};
    }
    int r = answer_all(conversation, &input, replies, err);
    if (r >= 0)
        hold(conversation, input);
    return r;
}

void conversation_wake(struct conversation *conversation, struct replies *replies) {
    conversation->is_waiting = false;
    replies_add_byte(replies, C10D_READY);
}

size_t conversation_memory_used(const struct conversation *conversation) {
    return conversation->held ? conversation->held->allocated_len : 0;
}

void conversation_finish(struct conversation *conversation) {
    table_cancel(conversation->table, &conversation->waiter);
    release_held(conversation);
}
