/* Writes on a thread of its own, in order, so that a console or a disk that is slow holds up no
 * heartbeat. There is one for the process. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stddef.h>

/* The log then goes this way too, and so stays in order with the ranks' lines.
 * The loop calls `on_stdout_closed` once, if stdout turns out to have no reader. */
void writer_start(struct event_base *base, event_callback_fn on_stdout_closed, void *context);
/* Returns once all has been written. */
void writer_stop(void);

/* A negative `fd` discards. */
void writer_write(int fd, const char *bytes, size_t length);
void writer_close(int fd);
bool writer_is_behind(void);
