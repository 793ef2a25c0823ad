/* A stand-in for libcuda.so.1. It cannot count devices, so nothing takes it for a real GPU. */
#include <stdint.h>

_Thread_local int standin_device = -1;

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = (void *)((intptr_t)device + 1);
    return 0;
}

int cuCtxSetCurrent(void *context) {
    standin_device = (int)(intptr_t)context - 1;
    return 0;
}
