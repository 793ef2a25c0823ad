#include "bench/store_patterns.h"

#include <inttypes.h>
#include <stdio.h>

#define PIPELINE_DEPTH 64
#define SMALL_VALUE_SIZE 64
#define LARGE_VALUE_SIZE (1 << 20)
#define GLOO_KEYS_PER_BATCH 128
#define WORD sizeof(int64_t)

struct key {
    char text[64];
};

static struct c10d_bytes key_format(struct key *key, const struct load *load, int64_t number) {
    int size = snprintf(key->text, sizeof key->text, "/default_pg/%d//cpu//0/%" PRId64,
                        load->key_space, number);
    return (struct c10d_bytes){(const uint8_t *)key->text, size};
}

static void clear(struct exchange *exchange) {
    g_string_truncate(exchange->requests, 0);
    exchange->request_count = exchange->reply_size = 0;
    exchange->is_checked = false;
}

static void add_request(struct exchange *exchange, struct c10d_request request, size_t reply_size) {
    size_t start = exchange->requests->len, size = c10d_encode(&request, NULL, 0);
    g_string_set_size(exchange->requests, start + size);
    c10d_encode(&request, (uint8_t *)exchange->requests->str + start, size);
    exchange->request_count++;
    exchange->reply_size += reply_size;
}

static void expect(struct exchange *exchange, int64_t word) {
    exchange->is_checked = true;
    exchange->expected_word = word;
}

/* A value ends in the number of its key, so that a reader can tell it from any other. */
static void add_set(struct exchange *exchange, const struct load *load, int64_t number,
                    size_t size) {
    struct key key;
    g_autofree uint8_t *value = g_malloc0(size);
    memcpy(value + size - WORD, &number, WORD);
    add_request(
        exchange,
        (struct c10d_request){C10D_SET, key_format(&key, load, number), .value = {value, size}}, 0);
}

static void add_keyed(struct exchange *exchange, const struct load *load, enum c10d_op op,
                      int64_t number, int64_t argument, size_t reply_size) {
    struct key key;
    add_request(exchange,
                (struct c10d_request){op, key_format(&key, load, number), .number = argument},
                reply_size);
}

static void add_listed(struct exchange *exchange, const struct load *load, enum c10d_op op,
                       int64_t first, size_t count, size_t reply_size) {
    uint8_t strings[GLOO_KEYS_PER_BATCH * (WORD + sizeof(struct key))];
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        struct key key;
        size += c10d_encode_string(key_format(&key, load, first + (int64_t)i), strings + size,
                                   sizeof strings - size);
    }
    add_request(exchange, (struct c10d_request){op, .list = {{strings, size}, count}}, reply_size);
}

void exchange_plan_greeting(struct exchange *exchange) {
    clear(exchange);
    add_request(exchange, (struct c10d_request){C10D_VALIDATE, .number = C10D_MAGIC}, 0);
    add_request(exchange, (struct c10d_request){.op = C10D_PING}, sizeof(uint32_t));
}

/* The second round's requests are sent again in all later ones, which spares the client. */
static bool plan_gets(const struct load *load, struct exchange *exchange, int depth) {
    if (exchange->index < 2) {
        clear(exchange);
        if (exchange->index == 0)
            add_set(exchange, load, exchange->rank, SMALL_VALUE_SIZE);
        for (int i = 0; i < depth; i++)
            add_keyed(exchange, load, C10D_GET, exchange->rank, 0, WORD + SMALL_VALUE_SIZE);
        expect(exchange, exchange->rank);
    }
    return exchange->index < load->count;
}

static bool plan_get(const struct load *load, struct exchange *exchange) {
    return plan_gets(load, exchange, 1);
}

static bool plan_pipelined_get(const struct load *load, struct exchange *exchange) {
    return plan_gets(load, exchange, PIPELINE_DEPTH);
}

static bool plan_pipelined_add(const struct load *load, struct exchange *exchange) {
    if (exchange->index == 0) {
        clear(exchange);
        for (int i = 0; i < PIPELINE_DEPTH; i++)
            add_keyed(exchange, load, C10D_ADD, exchange->rank, 1, WORD);
    }
    expect(exchange, (exchange->index + 1) * PIPELINE_DEPTH);
    return exchange->index < load->count;
}

static bool plan_large_value(const struct load *load, struct exchange *exchange) {
    if (exchange->index == 0) {
        clear(exchange);
        add_set(exchange, load, exchange->rank, LARGE_VALUE_SIZE);
        add_keyed(exchange, load, C10D_GET, exchange->rank, 0, WORD + LARGE_VALUE_SIZE);
        expect(exchange, exchange->rank);
    }
    return exchange->index < load->count;
}

static bool plan_barrier(const struct load *load, struct exchange *exchange) {
    clear(exchange);
    add_keyed(exchange, load, C10D_BARRIER, exchange->index, load->client_count, 1);
    return exchange->index < load->count;
}

/* Everyone adds to a counter and waits for a second key, which the last to arrive sets. */
static bool plan_add_and_wait(const struct load *load, struct exchange *exchange) {
    int64_t round = exchange->index / 2, counter = 2 * round, release = counter + 1;
    clear(exchange);
    if (exchange->index % 2 == 0) {
        add_keyed(exchange, load, C10D_ADD, counter, 1, WORD);
    } else {
        if (exchange->last_word == load->client_count)
            add_set(exchange, load, release, WORD);
        add_listed(exchange, load, C10D_WAIT, release, 1, 1);
    }
    return round < load->count;
}

/* A rank's address, a short host name, and a sequence number for each peer. */
static size_t gloo_value_size(const struct load *load) {
    return 160 + WORD * load->client_count;
}

static void gloo_start(const struct load *load, struct exchange *exchange) {
    clear(exchange);
    if (exchange->index == 0)
        add_set(exchange, load, exchange->rank, gloo_value_size(load));
}

/* WAIT, WAIT and GET for each peer in turn. */
static bool plan_gloo(const struct load *load, struct exchange *exchange) {
    int64_t peer = exchange->index / 3;
    gloo_start(load, exchange);
    if (exchange->index % 3 < 2) {
        add_listed(exchange, load, C10D_WAIT, peer, 1, 1);
    } else {
        add_keyed(exchange, load, C10D_GET, peer, 0, WORD + gloo_value_size(load));
        expect(exchange, peer);
    }
    return peer < load->count;
}

/* With GLOO_ENABLE_STORE_V2_API: WAIT and MULTI_GET for each batch of peers. */
static bool plan_gloo_batched(const struct load *load, struct exchange *exchange) {
    int64_t first = exchange->index / 2 * GLOO_KEYS_PER_BATCH;
    if (first >= load->count)
        return false;
    int64_t count = MIN(load->count - first, GLOO_KEYS_PER_BATCH);
    gloo_start(load, exchange);
    if (exchange->index % 2 == 0) {
        add_listed(exchange, load, C10D_WAIT, first, count, 1);
    } else {
        add_listed(exchange, load, C10D_MULTI_GET, first, count,
                   count * (WORD + gloo_value_size(load)));
        expect(exchange, first + count - 1);
    }
    return true;
}

const struct pattern *pattern_find(const char *name) {
    static const struct pattern patterns[] = {
        {"get", plan_get},
        {"pipelined-get", plan_pipelined_get},
        {"pipelined-add", plan_pipelined_add},
        {"large-value", plan_large_value},
        {"barrier", plan_barrier},
        {"add-and-wait", plan_add_and_wait},
        {"gloo", plan_gloo},
        {"gloo-batched", plan_gloo_batched},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++)
        if (strcmp(patterns[i].name, name) == 0)
            return &patterns[i];
    return NULL;
}
