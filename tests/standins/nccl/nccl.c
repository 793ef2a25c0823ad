/* A stand-in for libnccl.so.2 that sums int64 values through files in the working folder. As with
 * the real one, a missing peer makes it wait for ever and raises no error.
 *
 * A file named fault-PID-NAME makes that process fail once, and is removed:
 *   id, init, call, abort   that call returns ncclSystemError
 *   start                   start-up fails later, asynchronously
 *   remote                  a collective ends with ncclRemoteError and a spoilt buffer
 *   cuda                    a collective ends with a CUDA error
 *   corrupt                 a collective succeeds with a wrong sum
 * Each communicator's end is added to nccl-PID.log. A call that breaks NCCL's rules aborts.
 *
 * As in NCCL 2.28, finalize and abort wait for the CUDA graphs that captured the communicator,
 * except after a revoke. The copy in without_revoke/ lacks ncclCommRevoke. */
#include <nccl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu.h"

#define REQUIRE(rule)                                                                              \
    ((rule) ? (void)0 : (fprintf(stderr, "stand-in NCCL: broken rule: %s\n", #rule), abort()))

struct ncclComm {
    ncclUniqueId id; /* The name of a folder. */
    int rank, size, device;
    atomic_bool is_in_use;
    bool is_live, is_finalized, is_revoked;
    bool is_settled; /* The last call has been reported as a success. */
    bool has_posted; /* Work begins only when its stream is first queried. */
    int polls_to_revoke;
    atomic_int graphs;
    ncclResult_t state;
    int round; /* Start-up is round 0, and each collective is another. */
    int64_t *buffer;
    size_t count;
    cudaStream_t stream;
};

/* Never reused, so that a call on an ended communicator is caught. */
static struct ncclComm comms[256];
static size_t comms_made;

static bool fault(const char *name) {
    char path[64];
    snprintf(path, sizeof path, "fault-%d-%s", getpid(), name);
    return unlink(path) == 0;
}

static void note(const char *event) {
    char path[32];
    snprintf(path, sizeof path, "nccl-%d.log", getpid());
    FILE *log = fopen(path, "ae");
    REQUIRE(log);
    fprintf(log, "%s\n", event);
    fclose(log);
}

static void enter(ncclComm_t comm) {
    REQUIRE(!atomic_exchange(&comm->is_in_use, true));
    REQUIRE(comm->is_live);
}

static ncclResult_t leave(ncclComm_t comm, ncclResult_t result) {
    comm->is_in_use = false;
    return result;
}

struct path {
    char text[NCCL_UNIQUE_ID_BYTES + 32];
};

static struct path share_path(ncclComm_t comm, int round, int rank) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%d.%d", comm->id.internal, round, rank);
    return path;
}

static void post_share(ncclComm_t comm) {
    struct path draft = share_path(comm, -1, comm->rank);
    FILE *file = fopen(draft.text, "we");
    REQUIRE(file);
    for (size_t i = 0; i < comm->count; i++)
        fwrite(&comm->buffer[i], sizeof *comm->buffer, 1, file);
    fclose(file);
    REQUIRE(rename(draft.text, share_path(comm, comm->round, comm->rank).text) == 0);
    if (comm->round >= 2)
        unlink(share_path(comm, comm->round - 2, comm->rank).text);
}

static bool has_all_shares(ncclComm_t comm) {
    for (int rank = 0; rank < comm->size; rank++)
        if (access(share_path(comm, comm->round, rank).text, F_OK) < 0)
            return false;
    return true;
}

static void add_shares(ncclComm_t comm) {
    memset(comm->buffer, 0, comm->count * sizeof *comm->buffer);
    for (int rank = 0; rank < comm->size; rank++) {
        FILE *file = fopen(share_path(comm, comm->round, rank).text, "re");
        REQUIRE(file);
        int64_t value;
        for (size_t i = 0; i < comm->count && fread(&value, sizeof value, 1, file); i++)
            comm->buffer[i] += value;
        fclose(file);
    }
}

static void end_work(ncclComm_t comm, bool is_spoilt) {
    if (!comm->stream)
        return;
    if (is_spoilt)
        comm->buffer[1]++;
    comm->stream->query = NULL;
    comm->stream = NULL;
}

static cudaError_t query_work(void *work) {
    ncclComm_t comm = work;
    if (comm->is_live && !comm->has_posted)
        post_share(comm);
    comm->has_posted = true;
    if (!comm->is_live || !has_all_shares(comm))
        return cudaErrorNotReady;
    if (fault("cuda"))
        return cudaErrorIllegalAddress;
    add_shares(comm);
    if (fault("remote"))
        comm->state = ncclRemoteError;
    end_work(comm, comm->state == ncclRemoteError || fault("corrupt"));
    return cudaSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "remote process exited" : "unhandled system error";
}

const char *ncclGetLastError(ncclComm_t comm) {
    return "as the test asked";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    *uniqueId = (ncclUniqueId){"nccl-XXXXXX"};
    return !fault("id") && mkdtemp(uniqueId->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    REQUIRE(config->blocking == 0 && standin_device >= 0);
    REQUIRE(comms_made < sizeof comms / sizeof *comms);
    REQUIRE(comms_made == 0 || !comms[comms_made - 1].is_live);
    if (fault("init"))
        return ncclSystemError;
    *comm = &comms[comms_made++];
    **comm = (struct ncclComm){
        commId, rank, nranks, standin_device, .is_live = true, .state = ncclInProgress};
    if (fault("start"))
        (*comm)->state = ncclSystemError;
    else
        post_share(*comm);
    return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    enter(comm);
    if (comm->polls_to_revoke > 0) {
        *asyncError = ncclInProgress;
        if (--comm->polls_to_revoke == 0) {
            end_work(comm, true);
            note("revoked");
        }
        return leave(comm, ncclSuccess);
    }
    *asyncError = comm->state;
    comm->is_settled |= comm->state == ncclSuccess;
    bool awaits_graphs = comm->is_finalized && comm->graphs > 0;
    if (comm->state == ncclInProgress && !awaits_graphs &&
        (comm->round > 0 || has_all_shares(comm)))
        comm->state = ncclSuccess;
    return leave(comm, ncclSuccess);
}

static void launch(void *work, cudaStream_t stream) {
    ncclComm_t comm = work;
    REQUIRE(comm->is_live && !comm->is_revoked && !stream->query);
    comm->round++;
    comm->stream = stream;
    comm->has_posted = false;
    stream->work = comm;
    stream->query = query_work;
}

static void forget_graph(void *work) {
    ((ncclComm_t)work)->graphs--;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    enter(comm);
    REQUIRE(comm->state == ncclSuccess && !comm->is_finalized && !stream->query);
    REQUIRE(sendbuff == recvbuff && datatype == ncclInt64 && op == ncclSum);
    comm->is_settled = false;
    if (fault("call"))
        return leave(comm, ncclSystemError);
    comm->buffer = recvbuff;
    comm->count = count;
    if (stream->capture) {
        *stream->capture = (struct CUgraph_st){launch, forget_graph, comm};
        comm->graphs++;
    } else {
        launch(comm, stream);
    }
    comm->state = ncclInProgress;
    return leave(comm, ncclInProgress);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    enter(comm);
    REQUIRE(comm->state == ncclSuccess && !comm->is_revoked);
    comm->is_finalized = true;
    comm->state = ncclInProgress;
    return leave(comm, ncclInProgress);
}

#ifndef WITHOUT_REVOKE
#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* An older nccl.h has none. */
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags) {
    enter(comm);
    if (revokeFlags != 0 || comm->is_finalized || comm->is_revoked)
        return leave(comm, ncclInvalidArgument);
    REQUIRE(comm->is_settled && standin_device == comm->device);
    comm->is_revoked = true;
    comm->polls_to_revoke = 3;
    return leave(comm, ncclInProgress);
}
#endif

static ncclResult_t end(ncclComm_t comm, const char *how, ncclResult_t result) {
    enter(comm);
    REQUIRE(standin_device == comm->device);
    end_work(comm, true);
    REQUIRE(!comm->is_revoked || comm->graphs == 0);
    if (comm->graphs > 0)
        note("waiting");
    while (comm->graphs > 0)
        usleep(1000);
    comm->is_live = false;
    note(how);
    return leave(comm, result);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    REQUIRE(comm->is_finalized && comm->state == ncclSuccess);
    return end(comm, "destroyed", ncclSuccess);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    return end(comm, "aborted", fault("abort") ? ncclSystemError : ncclSuccess);
}
