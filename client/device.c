#include "client/device.h"

#include <dlfcn.h>
#include <stdio.h>

enum { CUDA_SUCCESS = 0, CUDA_NOT_INITIALIZED = 3, CUDA_NOT_FOUND = 500 };

static int retain_context(struct device *device) {
    int (*get)(int *, int) = dlsym(device->driver, "cuDeviceGet");
    int (*retain)(void **, int) = dlsym(device->driver, "cuDevicePrimaryCtxRetain");
    if (!get || !retain)
        return CUDA_NOT_FOUND;
    int status = get(&device->handle, device->index);
    return status == CUDA_SUCCESS ? retain(&device->context, device->handle) : status;
}

static int make_current(struct device *device) {
    int (*set_current)(void *) = dlsym(device->driver, "cuCtxSetCurrent");
    return set_current ? set_current(device->context) : CUDA_NOT_FOUND;
}

const char *device_select(struct device *device) {
    if (device->index >= 0 && !device->driver)
        device->driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!device->driver)
        return NULL;
    int status = device->context ? CUDA_SUCCESS : retain_context(device);
    if (status == CUDA_SUCCESS)
        status = make_current(device);
    if (status == CUDA_SUCCESS || status == CUDA_NOT_INITIALIZED)
        return NULL;
    snprintf(device->problem, sizeof device->problem,
             "cannot select CUDA device %d: the driver returned error %d", device->index, status);
    return device->problem;
}

void device_release(struct device *device) {
    if (!device->driver)
        return;
    int (*release)(int) = dlsym(device->driver, "cuDevicePrimaryCtxRelease_v2");
    if (device->context && release)
        release(device->handle);
    dlclose(device->driver);
}
