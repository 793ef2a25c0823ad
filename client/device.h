/* Sets a thread's CUDA device, without linking to CUDA or ever being the one to start it. */
#pragma once

struct device {
    int index; /* Negative for none. */
    void *driver, *context;
    int handle;
    char problem[96];
};

/* Returns NULL, or why it failed. A process that does not use CUDA has nothing to select. */
const char *device_select(struct device *device);
void device_release(struct device *device);
