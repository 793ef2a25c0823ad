/* Replaces a small file for a caller that can wait for a sound disk, but not for a stalled one. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Writes `draft` on another thread, and renames it to `path`. If that takes half a second, or an
 * earlier one is still late, it returns -EINPROGRESS and the write goes on. */
/* Unless `owner` is 0, the file is given to that user. */
int late_write(const char *path, const char *draft, const char *text, uid_t owner);
/* From here on no earlier write appears at `path`. */
void late_write_cancel(const char *path);
/* How long a write has lately taken, as in common/wait_meter.h. */
int64_t late_write_wait_ms(void);
