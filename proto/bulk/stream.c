#include "proto/bulk/stream.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <stdatomic.h>

#include "os/cleanup.h"
#include "os/socket.h"
#include "proto/bulk/seal.h"
#include "proto/frame.h"
#include "proto/message.h"
#include "proto/tls.h"

#define CONNECT_MS (5 * SECOND_MS)
/* It stays in the processor's cache between the file, the cipher and the socket. */
#define PIECE_BYTES (256 << 10)

struct bulk_stream {
    SSL_CTX *context;
    SSL *tls;
    bool is_dialled, uses_ocb;
    struct seal seal;

    GMutex lock; /* For changes to these three, and for each use of the file. */
    int socket_fd, file_fd;
    atomic_bool is_cut;

    _Atomic uint64_t moved;
    _Atomic int64_t began_us, ended_us;
};

struct bulk_stream *bulk_stream_new(SSL_CTX *context, int socket_fd) {
    struct bulk_stream *stream = g_new0(struct bulk_stream, 1);
    SSL_CTX_up_ref(stream->context = context);
    stream->is_dialled = socket_fd < 0;
    stream->socket_fd = socket_fd;
    stream->file_fd = -1;
    g_mutex_init(&stream->lock);
    return stream;
}

struct bulk_stream *bulk_stream_adopt(SSL *tls) {
    struct bulk_stream *stream = bulk_stream_new(SSL_get_SSL_CTX(tls), SSL_get_fd(tls));
    stream->tls = tls;
    return stream;
}

void bulk_stream_free(struct bulk_stream *stream) {
    SSL_free(stream->tls);
    SSL_CTX_free(stream->context);
    muster_close(&stream->socket_fd);
    muster_close(&stream->file_fd);
    g_mutex_clear(&stream->lock);
    g_free(stream);
}

int bulk_stream_set_file(struct bulk_stream *stream, int fd, struct muster_error *err) {
    stream->file_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return stream->file_fd < 0 ? muster_error_errno(err, errno, "cannot hold the file") : 0;
}

void bulk_stream_cut(struct bulk_stream *stream) {
    /* First, or the thread could keep taking the lock. */
    stream->is_cut = true;
    g_mutex_lock(&stream->lock);
    if (stream->socket_fd >= 0)
        shutdown(stream->socket_fd, SHUT_RDWR);
    g_mutex_unlock(&stream->lock);
}

uint64_t bulk_stream_progress(struct bulk_stream *stream, int64_t *ret_elapsed_us) {
    int64_t began_us = stream->began_us, ended_us = stream->ended_us;
    *ret_elapsed_us = began_us ? (ended_us ?: g_get_monotonic_time()) - began_us : 0;
    return stream->moved;
}

static bool await(const struct bulk_stream *stream, short what, int64_t timeout_ms) {
    struct pollfd socket = {stream->socket_fd, what};
    int r;
    while ((r = poll(&socket, 1, (int)timeout_ms)) < 0 && errno == EINTR)
        continue;
    return r > 0;
}

/* Returns an errno, or 0. */
static int begin_connecting(struct bulk_stream *stream, const struct addrinfo *address) {
    g_autoptr(GMutexLocker) locked G_GNUC_UNUSED = g_mutex_locker_new(&stream->lock);
    if (stream->is_cut)
        return ECANCELED;
    int fd = stream->socket_fd =
        socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
        return errno;
    return 0;
}

int bulk_stream_dial(struct bulk_stream *stream, const struct endpoint *endpoint,
                     struct muster_error *err) {
    struct address_text numeric;
    struct addrinfo *address = NULL;
    if (!address_normalize(endpoint->host, &numeric) ||
        endpoint_resolve(endpoint, &address, err) < 0)
        return muster_error_set(err, -EPIPE, "the address is not numeric");
    int cause = begin_connecting(stream, address);
    freeaddrinfo(address);
    if (!cause && !await(stream, POLLOUT, CONNECT_MS))
        cause = ETIMEDOUT;
    if (!cause)
        getsockopt(stream->socket_fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    return cause ? muster_error_set(err, -EPIPE, "%s", g_strerror(cause)) : 0;
}

static int broken(struct muster_error *err) {
    ERR_clear_error();
    return muster_error_set(err, -EPIPE, "the connection broke");
}

static int await_progress(const struct bulk_stream *stream, short what, struct muster_error *err) {
    if (stream->is_cut)
        return broken(err);
    if (!await(stream, what, BULK_IDLE_MS))
        return muster_error_set(err, -ETIMEDOUT, "nothing has moved for %s",
                                duration_format(BULK_IDLE_MS).text);
    return 0;
}

/* After a call to OpenSSL that did not succeed. Returns 0 once it may be repeated. */
static int await_retry(const struct bulk_stream *stream, int result, struct muster_error *err) {
    int cause = SSL_get_error(stream->tls, result);
    if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_WANT_WRITE)
        return broken(err);
    return await_progress(stream, cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, err);
}

static int write_all(struct bulk_stream *stream, const void *bytes, size_t size,
                     struct muster_error *err) {
    int r = 0, result;
    while (r == 0 && size > 0 && (result = SSL_write(stream->tls, bytes, (int)size)) <= 0)
        r = await_retry(stream, result, err);
    return r;
}

static int read_all(struct bulk_stream *stream, uint8_t *out, size_t size,
                    struct muster_error *err) {
    int r = 0;
    for (size_t have = 0; r == 0 && have < size;) {
        int result = SSL_read(stream->tls, out + have, (int)(size - have));
        if (result > 0)
            have += result;
        else
            r = await_retry(stream, result, err);
    }
    return r;
}

int bulk_stream_shake_hands(struct bulk_stream *stream, struct muster_error *err) {
    /* OpenSSL reads no further than a record's end, so pieces can follow on the same socket. */
    stream->tls = stream->tls
                      ?: tls_new(stream->context, BIO_new_socket(stream->socket_fd, BIO_NOCLOSE),
                                 stream->is_dialled);
    int r = 0, result;
    while (r == 0 && (result = SSL_do_handshake(stream->tls)) <= 0)
        r = await_retry(stream, result, err);
    if (r == -EPIPE)
        return muster_error_set(err, r,
                                "what listens there is not an agent with this pool's token");
    uint8_t ours = seal_has_ocb(), theirs = 0;
    r = r ?: write_all(stream, &ours, 1, err);
    r = r ?: read_all(stream, &theirs, 1, err);
    stream->uses_ocb = ours & theirs;
    return r;
}

int bulk_stream_write_frame(struct bulk_stream *stream, GBytes *body, struct muster_error *err) {
    size_t size = g_bytes_get_size(body);
    int r = write_all(stream, &(uint32_t){htonl(size)}, FRAME_HEADER_BYTES, err);
    return r ?: write_all(stream, g_bytes_get_data(body, NULL), size, err);
}

int bulk_stream_read_frame(struct bulk_stream *stream, GBytes **ret_body,
                           struct muster_error *err) {
    uint8_t header[FRAME_HEADER_BYTES];
    int r = read_all(stream, header, sizeof header, err);
    if (r < 0)
        return r;
    size_t size = frame_body_length(header);
    if (size > MESSAGE_MAX_BYTES)
        return muster_error_set(err, -EPIPE, "a message is larger than the limit");
    g_autofree uint8_t *body = g_malloc(size);
    if ((r = read_all(stream, body, size, err)) == 0)
        *ret_body = g_bytes_new_take(g_steal_pointer(&body), size);
    return r;
}

/* Not through a mapping, since a file that shrinks would then end the process. */
static int use_file(struct bulk_stream *stream, bool reads, uint8_t *piece, size_t size,
                    off_t offset, struct muster_error *err) {
    g_autoptr(GMutexLocker) locked G_GNUC_UNUSED = g_mutex_locker_new(&stream->lock);
    if (stream->is_cut)
        return broken(err);
    for (ssize_t done; size > 0; piece += done, offset += done, size -= done) {
        done = reads ? pread(stream->file_fd, piece, size, offset)
                     : pwrite(stream->file_fd, piece, size, offset);
        if (done <= 0)
            return muster_error_set(err, -EIO, "cannot %s the file: %s", reads ? "read" : "write",
                                    done < 0 ? g_strerror(errno) : "it has shrunk");
    }
    return 0;
}

static int use_socket(struct bulk_stream *stream, bool sends, uint8_t *piece, size_t size,
                      struct muster_error *err) {
    int r = 0;
    for (size_t done = 0, whole = size + SEAL_TAG_BYTES; r == 0 && done < whole;) {
        ssize_t count = sends ? send(stream->socket_fd, piece + done, whole - done, MSG_NOSIGNAL)
                              : recv(stream->socket_fd, piece + done, whole - done, 0);
        if (count > 0) {
            stream->moved += MIN(done + count, size) - MIN(done, size);
            done += count;
        } else {
            r = count < 0 && errno == EAGAIN ? await_progress(stream, sends ? POLLOUT : POLLIN, err)
                                             : broken(err);
        }
    }
    return r;
}

static int send_piece(struct bulk_stream *stream, uint8_t *piece, size_t size, off_t offset,
                      struct muster_error *err) {
    int r = use_file(stream, true, piece, size, offset, err);
    if (r < 0)
        return r;
    seal_close(&stream->seal, piece, size);
    return use_socket(stream, true, piece, size, err);
}

static int receive_piece(struct bulk_stream *stream, uint8_t *piece, size_t size, off_t offset,
                         struct muster_error *err) {
    int r = use_socket(stream, false, piece, size, err);
    if (r == 0 && !seal_open(&stream->seal, piece, size))
        r = muster_error_set(err, -EPIPE, "its bytes were changed on the way");
    return r ?: use_file(stream, false, piece, size, offset, err);
}

int bulk_stream_move(struct bulk_stream *stream, const struct bulk_request *request,
                     struct muster_error *err) {
    bool sends = request->is_send == stream->is_dialled;
    g_autofree uint8_t *piece = g_malloc(PIECE_BYTES + SEAL_TAG_BYTES);
    stream->seal = seal_begin(stream->tls, stream->uses_ocb, sends);
    stream->began_us = g_get_monotonic_time();
    int r = 0;
    for (size_t i = 0; r == 0 && i < request->range_count; i++) {
        const struct bulk_range *range = &request->ranges[i];
        uint64_t offset = stream->is_dialled ? range->local_offset : range->offset;
        for (uint64_t done = 0; r == 0 && done < range->length; done += PIECE_BYTES)
            r = (sends ? send_piece : receive_piece)(
                stream, piece, MIN(range->length - done, PIECE_BYTES), (off_t)(offset + done), err);
    }
    seal_clear(&stream->seal);
    stream->ended_us = g_get_monotonic_time();
    return r;
}
