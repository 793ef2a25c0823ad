/* The connection of one transfer, and the file that it moves. One thread at a time uses it, with
 * calls that block. Any thread may call bulk_stream_cut and bulk_stream_progress. */
#pragma once

#include <openssl/ssl.h>

#include "common/address.h"
#include "proto/bulk/request.h"

struct bulk_stream;

/* Takes over `socket_fd`, which is non-blocking, or -1 if it is yet to be dialled. */
struct bulk_stream *bulk_stream_new(SSL_CTX *context, int socket_fd);
/* Takes over an accepted session whose handshake is done, and its socket. */
struct bulk_stream *bulk_stream_adopt(SSL *tls);
void bulk_stream_free(struct bulk_stream *stream);
/* Duplicates `fd`. */
int bulk_stream_set_file(struct bulk_stream *stream, int fd, struct muster_error *err);
/* Makes every call fail, one that is blocked too. Afterwards the file is not touched. */
void bulk_stream_cut(struct bulk_stream *stream);
/* What bulk_stream_move has moved so far, and in what time. */
uint64_t bulk_stream_progress(struct bulk_stream *stream, int64_t *ret_elapsed_us);

/* These fail with -EPIPE, with -ETIMEDOUT after BULK_IDLE_MS without progress, or with -EIO for
 * the file. */
int bulk_stream_dial(struct bulk_stream *stream, const struct endpoint *endpoint,
                     struct muster_error *err);
int bulk_stream_shake_hands(struct bulk_stream *stream, struct muster_error *err);
int bulk_stream_write_frame(struct bulk_stream *stream, GBytes *body, struct muster_error *err);
int bulk_stream_read_frame(struct bulk_stream *stream, GBytes **ret_body, struct muster_error *err);
/* Sends or receives the request's ranges, whichever is this end's part. */
int bulk_stream_move(struct bulk_stream *stream, const struct bulk_request *request,
                     struct muster_error *err);
