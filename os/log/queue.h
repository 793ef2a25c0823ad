/* A daemon's stderr. A thread writes it, so that a reader who has stopped, or a slow disk, holds up
 * nothing else. Beyond a limit lines are dropped, and a later line says how many. */
#pragma once

#include <stdint.h>

/* From any thread. The process waits briefly at its exit for what is left. */
void log_queue_add(const char *line);
/* How long a write has lately taken, as in common/wait_meter.h. */
int64_t log_queue_wait_ms(void);
uint64_t log_queue_dropped_lines(void);
