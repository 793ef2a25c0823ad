/* Writes on a thread of its own, in order, so that a console or a disk that is slow holds up no
 * heartbeat. There is one for the process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void writer_start(void);
/* Returns once all has been written. */
void writer_stop(void);

/* A negative `fd` discards. If stdout has no reader any more, the process is sent SIGTERM. */
void writer_write(int fd, const char *bytes, size_t length);
void writer_close(int fd);
bool writer_is_behind(void);
