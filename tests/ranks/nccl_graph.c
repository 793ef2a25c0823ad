/* examples/allreduce with its sums in a CUDA graph. A rank that leaves a generation makes a file
 * named `left-PID`, and then keeps its graph for as long as there is one named `keep-graph`. */
#include <err.h>
#include <fcntl.h>
#include <muster_nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "examples/allreduce/train.h"

#define TIMEOUT_MS 120000

static struct muster_nccl *nccl;
static cudaStream_t stream;
static int64_t *buffer;
static cudaGraphExec_t graph;

static void must(cudaError_t error) {
    if (error != cudaSuccess)
        errx(EXIT_FAILURE, "CUDA failed: %s", cudaGetErrorString(error));
}

static void destroy_graph(void) {
    if (graph)
        must(cudaGraphExecDestroy(graph));
    graph = NULL;
}

/* The linker sends train()'s calls of muster_join here. */
int join(struct muster *muster, const struct muster_view **ret) __asm__("__wrap_muster_join");
int real_join(struct muster *muster, const struct muster_view **ret) __asm__("__real_muster_join");

int join(struct muster *muster, const struct muster_view **ret) {
    char name[32];
    snprintf(name, sizeof name, "left-%d", getpid());
    if (graph)
        close(open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    while (graph && access("keep-graph", F_OK) == 0)
        usleep(1000);
    destroy_graph();
    return real_join(muster, ret);
}

static int connect_gpu(void *self, const struct muster_view *view) {
    int r = muster_nccl_connect(nccl, view, TIMEOUT_MS);
    if (r == 0 && !buffer) {
        must(cudaStreamCreate(&stream));
        must(cudaMalloc((void **)&buffer, VALUES_MAX * sizeof *buffer));
    }
    return r;
}

static int capture(size_t count) {
    ncclComm_t comm;
    int r = muster_nccl_begin(nccl, &comm);
    if (r < 0)
        return r;
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    ncclResult_t result = ncclAllReduce(buffer, buffer, count, ncclInt64, ncclSum, comm, stream);
    r = muster_nccl_end(nccl, result, TIMEOUT_MS);
    cudaGraph_t captured;
    must(cudaStreamEndCapture(stream, &captured));
    if (r == 0)
        must(cudaGraphInstantiateWithFlags(&graph, captured, 0));
    must(cudaGraphDestroy(captured));
    return r;
}

static int launch(void) {
    ncclComm_t comm;
    int r = muster_nccl_begin(nccl, &comm);
    if (r < 0)
        return r;
    must(cudaGraphLaunch(graph, stream));
    r = muster_nccl_end(nccl, ncclSuccess, TIMEOUT_MS);
    return r < 0 ? r : muster_nccl_wait(nccl, stream, TIMEOUT_MS);
}

static void copy(int64_t *to, const int64_t *from, size_t count) {
    must(cudaMemcpyAsync(to, from, count * sizeof *to, cudaMemcpyDefault, stream));
    must(cudaStreamSynchronize(stream));
}

/* The count is the same in every call. */
static int sum(void *self, int64_t *values, size_t count) {
    copy(buffer, values, count);
    int r = graph ? 0 : capture(count);
    if (r == 0)
        r = launch();
    if (r == 0)
        copy(values, buffer, count);
    return r;
}

int main(int argc, char **argv) {
    struct muster *muster;
    if (muster_open(&muster) < 0 || muster_nccl_new(muster, &nccl) < 0)
        return complain();
    int status = train(muster, &(struct transport){NULL, connect_gpu, sum}, argc, argv);
    destroy_graph();
    muster_nccl_free(nccl);
    muster_free(muster);
    cudaFree(buffer);
    if (stream)
        cudaStreamDestroy(stream);
    return status;
}
