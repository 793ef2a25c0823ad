/* The store: two clients get the same answers from the real table however their bytes are cut up,
 * it keeps to its memory limit, and a request encodes to the bytes that it was decoded from.
 * In an input, TURN hands the word to the other client. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "store/conversation.h"
#include "tests/fuzz/fuzz.h"

#define TURN "--"
#define CLIENTS 2
#define MEMORY_LIMIT 8192
#define BUNDLE_MEMORY_LIMIT (1 << 20)

struct client {
    struct conversation conversation;
    struct replies *replies;
    GString *heard; /* And then why it was hung up on. */
    bool is_gone;
};

static void flush(struct client *client) {
    static int ends[2];
    if (!ends[1] && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
        g_error("no socket pair");
    for (int r = -EAGAIN; r == -EAGAIN;) {
        r = replies_send(client->replies, ends[0]);
        g_assert(r == 0 || r == -EAGAIN);
        static char bytes[1 << 16];
        for (ssize_t size; (size = read(ends[1], bytes, sizeof bytes)) > 0;)
            g_string_append_len(client->heard, bytes, size);
    }
}

static void feed(struct client *client, const uint8_t *data, size_t size) {
    if (client->is_gone)
        return;
    /* A copy of its own, so that the sanitizer sees a read past it, or a pointer that is kept. */
    g_autofree uint8_t *copy = g_memdup2(data, size);
    struct c10d_bytes input = {copy, size};
    struct muster_error err;
    int r;
    while ((r = conversation_feed(&client->conversation, input, client->replies, &err)) ==
           CONVERSATION_NEEDS_ROOM) {
        flush(client);
        input.size = 0;
    }
    g_assert(table_memory_used(client->conversation.table) <= MEMORY_LIMIT);
    if (r >= 0)
        return;
    flush(client);
    g_string_append(client->heard, err.message);
    conversation_finish(&client->conversation);
    client->is_gone = true;
}

static void wake_all(struct table *table, struct client *clients) {
    for (struct waiter *waiter; (waiter = table_take_woken(table));) {
        struct client *client = &clients[waiter == &clients[1].conversation.waiter];
        g_assert(!client->is_gone && client->conversation.is_waiting);
        conversation_wake(&client->conversation, client->replies);
        feed(client, NULL, 0);
        flush(client);
    }
}

static void take_turn(struct client *client, const uint8_t *data, size_t size, bool is_cut_up) {
    for (size_t at = 0, piece; at < size; at += piece) {
        piece = is_cut_up ? fuzz_piece_size(data + at, size - at) : size;
        feed(client, data + at, piece);
    }
    flush(client);
}

/* Returns all that the clients heard. */
static GString *converse(const uint8_t *data, size_t size, bool is_cut_up) {
    struct table *table = table_new(MEMORY_LIMIT);
    struct bundles *bundles = bundles_new(BUNDLE_MEMORY_LIMIT);
    struct client clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = (struct client){{table, bundles}, replies_new(), g_string_new(NULL)};
    for (size_t at = 0, turn = 0; at < size; turn++) {
        const uint8_t *end = memmem(data + at, size - at, TURN, strlen(TURN)) ?: data + size;
        take_turn(&clients[turn % CLIENTS], data + at, end - data - at, is_cut_up);
        wake_all(table, clients);
        at = end - data + strlen(TURN);
    }
    GString *heard = g_string_new(NULL);
    for (struct client *client = clients; client < clients + CLIENTS; client++) {
        g_string_append_printf(heard, "%zu:", client->heard->len);
        g_string_append_len(heard, client->heard->str, (gssize)client->heard->len);
        g_string_free(client->heard, TRUE);
        conversation_finish(&client->conversation);
        replies_free(client->replies);
    }
    bundles_free(bundles);
    table_free(table);
    return heard;
}

static void check_encoding(struct c10d_bytes input) {
    struct c10d_decoder decoder = {0};
    struct c10d_request request;
    for (ssize_t size; (size = c10d_decode(&decoder, input, &request)) > 0;) {
        g_autofree uint8_t *encoded = g_malloc(size);
        g_assert(c10d_encode(&request, encoded, size) == (size_t)size);
        encoded[0] -= decoder.numbering == C10D_NUMBERING_2_1;
        g_assert(memcmp(encoded, input.data, size) == 0);
        input = (struct c10d_bytes){input.data + size, input.size - size};
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_encoding((struct c10d_bytes){data, size});
    g_autoptr(GString) whole = converse(data, size, false);
    g_autoptr(GString) cut_up = converse(data, size, true);
    g_assert(g_string_equal(whole, cut_up));
    return 0;
}
