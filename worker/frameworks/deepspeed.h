/* What DeepSpeed's ranks leave on a host. */
#pragma once

#include <stdint.h>

/* On CPUs, each rank of a job on one host makes 66 MiB of shared memory and never removes it. It is
 * named after the store, so every generation would add its own. Call this when one has ended. */
void deepspeed_remove_buffers(const char *store_address, uint16_t store_port);
