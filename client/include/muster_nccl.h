/* NCCL on libmuster: a communicator for each generation, which a reset aborts.
 *
 *     while (muster_join(muster, &view) == 0) {
 *         int r = muster_nccl_connect(nccl, view, 60000);
 *         while (r == 0 && ...) {
 *             ncclComm_t comm;
 *             if ((r = muster_nccl_begin(nccl, &comm)) == 0 &&
 *                 (r = muster_nccl_end(nccl, ncclAllReduce(..., comm, stream), 60000)) == 0)
 *                 r = muster_nccl_wait(nccl, stream, 60000);
 *         }
 *     }
 *
 * After any failure the rank has left its generation, and should call muster_join. The codes are
 * -ECONNABORTED for an urgent reset, -ECONNRESET for a lost peer, -ETIMEDOUT, and -EIO for the
 * rank's own error. A negative time-out is none. One thread at a time. It needs NCCL 2.14 or later.
 *
 * Launch a CUDA graph that has captured the communicator between begin and end, and destroy it
 * before muster_join and muster_nccl_free.
 */
#ifndef MUSTER_NCCL_H
#define MUSTER_NCCL_H

#include <muster.h>
#include <nccl.h>

#ifdef __cplusplus
extern "C" {
#endif

struct muster_nccl;

/* Adds an abort hook, and takes over muster_set_progress. One for each struct muster. */
int muster_nccl_new(struct muster *muster, struct muster_nccl **ret);
/* Before muster_free. */
void muster_nccl_free(struct muster_nccl *nccl);

/* Selects the rank's device and makes the communicator. Every rank calls it once a generation. */
int muster_nccl_connect(struct muster_nccl *nccl, const struct muster_view *view,
                        int64_t timeout_ms);

/* Lends the communicator, for one NCCL call or one group. An abort waits for muster_nccl_end, so do
 * nothing slow in between. A failed begin needs no end. */
int muster_nccl_begin(struct muster_nccl *nccl, ncclComm_t *ret);
/* Takes what the call, or ncclGroupEnd, returned, and waits until the work is on its stream. */
int muster_nccl_end(struct muster_nccl *nccl, ncclResult_t result, int64_t timeout_ms);

/* Use it for cudaStreamSynchronize, which returns success after an abort and leaves the buffers
 * undefined. Only 0 from here means that they hold the results. */
int muster_nccl_wait(struct muster_nccl *nccl, cudaStream_t stream, int64_t timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
