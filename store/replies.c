#include "store/replies.h"

#include <errno.h>
#include <glib.h>
#include <sys/socket.h>

#define BATCH_SIZE ((size_t)256 << 10)
/* Below this a copy is cheaper than another piece for the kernel to gather. */
#define SHARE_FROM_SIZE 2048
#define PIECES_PER_SEND 512

/* A bundle, or else the first `size` bytes of a value. It goes in front of bytes[at]. */
struct share {
    size_t at, size;
    struct value *value;
    struct bundle *bundle;
};

/* The output is a series of pieces: copied bytes at even indexes, and shares between them. */
struct replies {
    GString *bytes;
    GArray *shares;
    size_t shared_size;
    size_t next_piece, sent_of_piece;
};

struct replies *replies_new(void) {
    struct replies *replies = g_new0(struct replies, 1);
    replies->bytes = g_string_new(NULL);
    replies->shares = g_array_new(FALSE, FALSE, sizeof(struct share));
    return replies;
}

static void replies_clear(struct replies *replies) {
    for (guint i = 0; i < replies->shares->len; i++) {
        value_unref(g_array_index(replies->shares, struct share, i).value);
        bundle_unref(g_array_index(replies->shares, struct share, i).bundle);
    }
    g_array_set_size(replies->shares, 0);
    g_string_truncate(replies->bytes, 0);
    replies->shared_size = replies->next_piece = replies->sent_of_piece = 0;
}

void replies_free(struct replies *replies) {
    if (!replies)
        return;
    replies_clear(replies);
    g_string_free(replies->bytes, TRUE);
    g_array_unref(replies->shares);
    g_free(replies);
}

void replies_add_byte(struct replies *replies, uint8_t byte) {
    g_string_append_c(replies->bytes, (char)byte);
}

void replies_add_u32(struct replies *replies, uint32_t number) {
    g_string_append_len(replies->bytes, (const char *)&number, sizeof number);
}

void replies_add_i64(struct replies *replies, int64_t number) {
    g_string_append_len(replies->bytes, (const char *)&number, sizeof number);
}

void replies_add_string(struct replies *replies, struct c10d_bytes string) {
    replies_add_i64(replies, (int64_t)string.size);
    g_string_append_len(replies->bytes, (const char *)string.data, (gssize)string.size);
}

static void add_share(struct replies *replies, struct share share) {
    share.at = replies->bytes->len;
    g_array_append_val(replies->shares, share);
    replies->shared_size += share.size;
}

void replies_add_value(struct replies *replies, struct value *value) {
    if (!value) {
        replies_add_i64(replies, 0);
        return;
    }
    /* A MULTI_GET can run far past a full batch. Sharing keeps it in scale with the request. */
    if (value->size < (replies_are_full(replies) ? sizeof(struct share) : SHARE_FROM_SIZE)) {
        replies_add_string(replies, value_bytes(value));
        return;
    }
    replies_add_i64(replies, (int64_t)value->size);
    add_share(replies, (struct share){.size = value->size, .value = value_ref(value)});
}

void replies_add_bundle(struct replies *replies, struct bundle *bundle) {
    add_share(replies, (struct share){.size = bundle_size(bundle), .bundle = bundle});
}

bool replies_are_full(const struct replies *replies) {
    return replies->bytes->len + replies->shared_size >= BATCH_SIZE;
}

size_t replies_memory_used(const struct replies *replies) {
    return replies->bytes->allocated_len + replies->shares->len * sizeof(struct share);
}

static size_t piece_count(const struct replies *replies) {
    return 2 * (size_t)replies->shares->len + 1;
}

static const struct bundle *bundle_at(const struct replies *replies, size_t index) {
    return index % 2 ? g_array_index(replies->shares, struct share, index / 2).bundle : NULL;
}

/* That of a bundle has only its length. */
static struct iovec unsent_piece(const struct replies *replies, size_t index) {
    const struct share *shares = (const void *)replies->shares->data;
    size_t n = index / 2, sent = index == replies->next_piece ? replies->sent_of_piece : 0;
    if (index % 2 == 1)
        return (struct iovec){shares[n].value ? shares[n].value->data + sent : NULL,
                              shares[n].size - sent};
    size_t start = (n > 0 ? shares[n - 1].at : 0) + sent;
    size_t end = n < replies->shares->len ? shares[n].at : replies->bytes->len;
    return (struct iovec){replies->bytes->str + start, end - start};
}

static ssize_t send_pieces(const struct replies *replies, int fd) {
    const struct bundle *bundle = bundle_at(replies, replies->next_piece);
    if (bundle)
        return bundle_send(bundle, replies->sent_of_piece, fd);
    struct iovec pieces[PIECES_PER_SEND];
    struct msghdr message = {.msg_iov = pieces};
    size_t end = MIN(piece_count(replies), replies->next_piece + PIECES_PER_SEND);
    for (size_t i = replies->next_piece; i < end && !bundle_at(replies, i); i++)
        pieces[message.msg_iovlen++] = unsent_piece(replies, i);
    if (message.msg_iovlen == 1)
        return send(fd, pieces[0].iov_base, pieces[0].iov_len, MSG_NOSIGNAL);
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

static void mark_sent(struct replies *replies, size_t size) {
    for (; replies->next_piece < piece_count(replies); replies->next_piece++) {
        size_t unsent = unsent_piece(replies, replies->next_piece).iov_len;
        if (size < unsent) {
            replies->sent_of_piece += size;
            return;
        }
        size -= unsent;
        replies->sent_of_piece = 0;
    }
}

int replies_send(struct replies *replies, int fd) {
    if (replies->bytes->len + replies->shared_size == 0)
        return 0;
    mark_sent(replies, 0); /* A bundle may come first, behind an empty piece. */
    ssize_t sent = send_pieces(replies, fd);
    int r = sent < 0 ? -errno : 0;
    if (sent >= 0)
        mark_sent(replies, sent);
    if (r == -EAGAIN || (r == 0 && replies->next_piece < piece_count(replies)))
        return -EAGAIN;
    replies_clear(replies);
    return r;
}
