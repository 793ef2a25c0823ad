/* What the stand-ins for the CUDA driver, the CUDA runtime and NCCL know of each other. */
#pragma once

#include <cuda_runtime.h>

/* It holds one captured call, and is also its own executable form. */
struct CUgraph_st {
    void (*launch)(void *work, cudaStream_t stream);
    void (*forget)(void *work);
    void *work;
    int references;
};

/* It holds one piece of work at most. */
struct CUstream_st {
    cudaError_t (*_Atomic query)(void *work);
    void *work;
    cudaGraph_t capture; /* Or NULL. */
};

/* The calling thread's device, or -1. */
extern _Thread_local int standin_device;
