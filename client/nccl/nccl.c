#include <errno.h>
#include <muster_nccl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/base.h"

#define ID_KEY "nccl/id"
#define ABORT_TIMEOUT_MS 60000
#define FLUSH_TIMEOUT_MS 10000
/* NCCL has nothing to wait on. Short waits spin, as CUDA's own do, and long ones nap. */
#define SPIN_MS 2
#define NAP_NS 100000

/* NULL before NCCL 2.28.7, whose header lacks it too. */
/* NOLINTNEXTLINE(readability-redundant-declaration) */
extern ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags) __attribute__((weak));

struct muster_nccl {
    struct muster *muster;
    /* NCCL allows no other call on a communicator while it is being aborted. */
    pthread_mutex_t lock;
    ncclComm_t comm;
    bool is_settled;    /* The last call on `comm` was seen to succeed. */
    ncclComm_t revoked; /* Of an earlier generation, and not yet freed. */
    _Atomic int64_t collectives;
};

struct wait_timer {
    int64_t start_ms, limit_ms;
};

static struct wait_timer wait_timer_start(int64_t limit_ms) {
    return (struct wait_timer){now_ms(), limit_ms};
}

/* Pauses, or returns false if the time is up. */
static bool pause_unless_expired(const struct wait_timer *timer) {
    int64_t waited_ms = now_ms() - timer->start_ms;
    if (timer->limit_ms >= 0 && waited_ms > timer->limit_ms)
        return false;
    if (waited_ms < SPIN_MS)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    return true;
}

static bool is_urgent(const struct muster_nccl *nccl) {
    return muster_poll(nccl->muster) == MUSTER_RESET_URGENT;
}

static ncclResult_t state_of(ncclComm_t comm) {
    ncclResult_t state = ncclSuccess;
    ncclResult_t result = ncclCommGetAsyncError(comm, &state);
    return result == ncclSuccess ? state : result;
}

static bool is_error(ncclResult_t result) {
    return result != ncclSuccess && result != ncclInProgress;
}

/* This rank's part of a collective can be over while NCCL is still sending the peers theirs. */
static bool flush(const struct muster_nccl *nccl, ncclComm_t comm) {
    struct wait_timer timer = wait_timer_start(FLUSH_TIMEOUT_MS);
    ncclResult_t state = ncclCommFinalize(comm);
    if (state == ncclSuccess)
        state = state_of(comm);
    while (state == ncclInProgress && !is_urgent(nccl) && pause_unless_expired(&timer))
        state = state_of(comm);
    return state == ncclSuccess;
}

/* This waits until every CUDA graph that captured the communicator has been destroyed. */
static ncclResult_t end_comm(const struct muster_nccl *nccl, ncclComm_t comm) {
    return !is_urgent(nccl) && flush(nccl, comm) ? ncclCommDestroy(comm) : ncclCommAbort(comm);
}

/* Stops the kernels, and frees nothing. Any error but a refusal may be an older one, such as a lost
 * peer. The hook's time-out bounds the wait. */
static bool revoke_comm(ncclComm_t comm) {
    if (!ncclCommRevoke || ncclCommRevoke(comm, 0) == ncclInvalidArgument)
        return false;
    struct wait_timer timer = wait_timer_start(-1);
    while (state_of(comm) == ncclInProgress)
        pause_unless_expired(&timer);
    return true;
}

static ncclResult_t free_revoked(struct muster_nccl *nccl) {
    ncclComm_t comm = nccl->revoked;
    nccl->revoked = NULL;
    return comm ? ncclCommAbort(comm) : ncclSuccess;
}

static ncclComm_t take_comm(struct muster_nccl *nccl) {
    HOLD(&nccl->lock);
    ncclComm_t comm = nccl->comm;
    nccl->comm = NULL;
    return comm;
}

/* It runs without the lock, so that the program can learn of the reset and destroy its graphs. */
static const char *release(const struct muster_view *view, void *context) {
    struct muster_nccl *nccl = context;
    ncclComm_t comm = take_comm(nccl);
    if (!comm)
        return NULL;
    /* After a start-up or a call that has not succeeded, NCCL's revoke uses memory that it has not
     * yet allocated or has just freed. */
    if (is_urgent(nccl) && nccl->is_settled && revoke_comm(comm)) {
        nccl->revoked = comm;
        return NULL;
    }
    ncclResult_t result = end_comm(nccl, comm);
    return is_error(result) ? ncclGetErrorString(result) : NULL;
}

static int64_t count_collectives(void *context) {
    return ((struct muster_nccl *)context)->collectives;
}

int muster_nccl_new(struct muster *muster, struct muster_nccl **ret) {
    struct muster_nccl *nccl = malloc(sizeof *nccl);
    if (!nccl)
        return muster_set_last_error(-ENOMEM, "out of memory");
    *nccl = (struct muster_nccl){.muster = muster, .lock = PTHREAD_MUTEX_INITIALIZER};
    int r = muster_add_hook(muster, MUSTER_ABORT, release, nccl, ABORT_TIMEOUT_MS);
    if (r < 0) {
        free(nccl);
        return r;
    }
    muster_set_progress(muster, count_collectives, nccl);
    *ret = nccl;
    return 0;
}

void muster_nccl_free(struct muster_nccl *nccl) {
    /* A forked child must leave its parent's communicator alone. */
    if (!nccl || muster_reset_fd(nccl->muster) == -ECHILD)
        return;
    muster_set_progress(nccl->muster, NULL, NULL);
    muster_remove_hook(nccl->muster, release, nccl);
    if (nccl->comm)
        end_comm(nccl, nccl->comm);
    free_revoked(nccl);
    free(nccl);
}

/* Leaves the generation. The abort hook then runs as soon as the lock is free. */
__attribute__((format(printf, 3, 4))) static int give_up(struct muster_nccl *nccl, int code,
                                                         const char *format, ...) {
    if (is_urgent(nccl))
        return muster_set_last_error(-ECONNABORTED, GENERATION_OVER);
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    muster_fail(nccl->muster, text, code != -EIO);
    return muster_set_last_error(code, text);
}

static int nccl_failed(struct muster_nccl *nccl, const char *what, ncclResult_t result) {
    const char *detail = ncclGetLastError(NULL);
    return give_up(nccl, result == ncclRemoteError ? -ECONNRESET : -EIO, "%s failed: %s%s%s", what,
                   ncclGetErrorString(result), *detail ? ": " : "", detail);
}

static int cuda_failed(struct muster_nccl *nccl, const char *what, cudaError_t error) {
    return give_up(nccl, -EIO, "%s failed: %s", what, cudaGetErrorString(error));
}

static int check_comm(struct muster_nccl *nccl) {
    if (is_urgent(nccl) || !nccl->comm)
        return give_up(nccl, -EIO, "there is no communicator; call muster_nccl_connect first");
    return 0;
}

/* Until NCCL is idle, and so is the stream if there is one. The lock is held throughout, so the
 * stream cannot have been emptied by an abort. */
static int await(struct muster_nccl *nccl, const char *what, const cudaStream_t *stream,
                 const struct wait_timer *timer) {
    do {
        int r = check_comm(nccl);
        if (r < 0)
            return r;
        /* The stream comes first, because an error in NCCL can be what empties it. */
        cudaError_t error = stream ? cudaStreamQuery(*stream) : cudaSuccess;
        if (error != cudaSuccess && error != cudaErrorNotReady)
            return cuda_failed(nccl, what, error);
        ncclResult_t state = state_of(nccl->comm);
        if (is_error(state))
            return nccl_failed(nccl, what, state);
        if (error == cudaSuccess && state == ncclSuccess)
            return 0;
    } while (pause_unless_expired(timer));
    return give_up(nccl, -ETIMEDOUT, "%s took longer than %lld ms", what,
                   (long long)timer->limit_ms);
}

static int settle(struct muster_nccl *nccl, const char *what, ncclResult_t result,
                  const struct wait_timer *timer) {
    int r = is_error(result) ? nccl_failed(nccl, what, result) : await(nccl, what, NULL, timer);
    nccl->is_settled = r == 0;
    return r;
}

static int store_failed(struct muster_nccl *nccl, int code) {
    return give_up(nccl, code == -ETIMEDOUT ? code : -ECONNRESET, "cannot share NCCL's id: %s",
                   muster_last_error());
}

static int publish_id(struct muster_nccl *nccl, ncclUniqueId *ret) {
    ncclResult_t result = ncclGetUniqueId(ret);
    if (result != ncclSuccess)
        return nccl_failed(nccl, "ncclGetUniqueId", result);
    int r = muster_store_set(nccl->muster, ID_KEY, ret, sizeof *ret);
    return r < 0 ? store_failed(nccl, r) : 0;
}

static int fetch_id(struct muster_nccl *nccl, int64_t timeout_ms, ncclUniqueId *ret) {
    void *value;
    size_t size;
    int r = muster_store_get(nccl->muster, ID_KEY, timeout_ms, &value, &size);
    if (r < 0)
        return store_failed(nccl, r);
    if (size == sizeof *ret)
        memcpy(ret, value, size);
    else
        r = give_up(nccl, -EIO, "the store's key " ID_KEY " does not hold an id of NCCL's");
    free(value);
    return r;
}

int muster_nccl_connect(struct muster_nccl *nccl, const struct muster_view *view,
                        int64_t timeout_ms) {
    struct wait_timer timer = wait_timer_start(timeout_ms);
    HOLD(&nccl->lock);
    if (is_urgent(nccl) || nccl->comm)
        return give_up(nccl, -EIO, "muster_nccl_connect was called twice in one generation");
    if (view->device < 0)
        return give_up(nccl, -EIO, "this rank has no GPU; submit the job with --gpus-per-rank 1");
    nccl->collectives = 0;
    cudaError_t error = cudaSetDevice(view->device);
    if (error != cudaSuccess)
        return cuda_failed(nccl, "cudaSetDevice", error);
    ncclUniqueId id = {0};
    int r = view->rank == 0 ? publish_id(nccl, &id) : fetch_id(nccl, timeout_ms, &id);
    if (r < 0)
        return r;
    /* As late as it can be without two communicators in memory, since CUDA tells NCCL of a
     * destroyed graph from a thread of its own, and NCCL no longer waits for that. */
    ncclResult_t result = free_revoked(nccl);
    if (is_error(result))
        return nccl_failed(nccl, "freeing the last communicator", result);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    result = ncclCommInitRankConfig(&nccl->comm, view->world_size, id, view->rank, &config);
    return settle(nccl, "NCCL's start-up", result, &timer);
}

int muster_nccl_begin(struct muster_nccl *nccl, ncclComm_t *ret) {
    pthread_mutex_lock(&nccl->lock);
    int r = check_comm(nccl);
    if (r < 0) {
        pthread_mutex_unlock(&nccl->lock);
        return r;
    }
    nccl->collectives++;
    *ret = nccl->comm;
    return 0;
}

int muster_nccl_end(struct muster_nccl *nccl, ncclResult_t result, int64_t timeout_ms) {
    struct wait_timer timer = wait_timer_start(timeout_ms);
    int r = settle(nccl, "a call to NCCL", result, &timer);
    pthread_mutex_unlock(&nccl->lock);
    return r;
}

int muster_nccl_wait(struct muster_nccl *nccl, cudaStream_t stream, int64_t timeout_ms) {
    struct wait_timer timer = wait_timer_start(timeout_ms);
    HOLD(&nccl->lock);
    return await(nccl, "a collective", &stream, &timer);
}
