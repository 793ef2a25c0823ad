/* A stand-in for libcudart, whose device memory is the host's. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu.h"

cudaError_t cudaSetDevice(int device) {
    standin_device = device;
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorIllegalAddress ? "an illegal memory access" : "an error";
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    return (*devPtr = malloc(size)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void *devPtr) {
    free(devPtr);
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
    return (*pStream = calloc(1, sizeof **pStream)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return cudaFree(stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    cudaError_t (*query)(void *) = stream->query;
    return query ? query(stream->work) : cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    cudaError_t error;
    while ((error = cudaStreamQuery(stream)) == cudaErrorNotReady)
        usleep(1000);
    return error;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    cudaError_t error = cudaStreamSynchronize(stream);
    memcpy(dst, src, count);
    return error;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    stream->capture = calloc(1, sizeof *stream->capture);
    return stream->capture ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    *pGraph = stream->capture;
    (*pGraph)->references = 1;
    stream->capture = NULL;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
    graph->references++;
    *pGraphExec = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    cudaGraph_t graph = (cudaGraph_t)graphExec;
    graph->launch(graph->work, stream);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    if (--graph->references > 0)
        return cudaSuccess;
    if (graph->forget)
        graph->forget(graph->work);
    return cudaFree(graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    return cudaGraphDestroy((cudaGraph_t)graphExec);
}
