/* train.c on NCCL. */
#include <muster_nccl.h>
#include <stdio.h>
#include <stdlib.h>

#include "train.h"

#define TIMEOUT_MS 120000

struct gpu {
    struct muster_nccl *nccl;
    cudaStream_t stream;
    int64_t *buffer;
};

/* CUDA's errors can outlast a reset, so it takes a new process to get over one. */
static void must(cudaError_t error) {
    if (error == cudaSuccess)
        return;
    fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(error));
    exit(EXIT_FAILURE);
}

static int connect_gpu(void *self, const struct muster_view *view) {
    struct gpu *gpu = self;
    int r = muster_nccl_connect(gpu->nccl, view, TIMEOUT_MS);
    /* A process keeps its GPU, so these serve every generation. */
    if (r == 0 && !gpu->buffer) {
        must(cudaStreamCreate(&gpu->stream));
        must(cudaMalloc((void **)&gpu->buffer, VALUES_MAX * sizeof *gpu->buffer));
    }
    return r;
}

static void copy(struct gpu *gpu, int64_t *to, const int64_t *from, size_t count) {
    must(cudaMemcpyAsync(to, from, count * sizeof *to, cudaMemcpyDefault, gpu->stream));
    must(cudaStreamSynchronize(gpu->stream));
}

static int sum_on_gpu(void *self, int64_t *values, size_t count) {
    struct gpu *gpu = self;
    copy(gpu, gpu->buffer, values, count);
    ncclComm_t comm;
    int r = muster_nccl_begin(gpu->nccl, &comm);
    if (r < 0)
        return r;
    ncclResult_t result =
        ncclAllReduce(gpu->buffer, gpu->buffer, count, ncclInt64, ncclSum, comm, gpu->stream);
    r = muster_nccl_end(gpu->nccl, result, TIMEOUT_MS);
    if (r == 0)
        r = muster_nccl_wait(gpu->nccl, gpu->stream, TIMEOUT_MS);
    if (r == 0)
        copy(gpu, values, gpu->buffer, count);
    return r;
}

int main(int argc, char **argv) {
    struct muster *muster;
    struct gpu gpu = {0};
    if (muster_open(&muster) < 0 || muster_nccl_new(muster, &gpu.nccl) < 0)
        return complain();
    int status = train(muster, &(struct transport){&gpu, connect_gpu, sum_on_gpu}, argc, argv);
    muster_nccl_free(gpu.nccl);
    muster_free(muster);
    if (gpu.buffer) {
        cudaFree(gpu.buffer);
        cudaStreamDestroy(gpu.stream);
    }
    return status;
}
