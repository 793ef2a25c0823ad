/* One line on stderr per call, from any thread. Control characters are never passed on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/* Daemons stamp their lines with the time, and never wait for stderr (log/queue.h). Commands start
 * theirs with "muster:". */
enum log_style { LOG_COMMAND, LOG_DAEMON, LOG_SILENT };

void log_set_style(enum log_style style);
/* Lines then go there, bare and without a line end, until NULL is given. */
void log_set_sink(void (*sink)(const char *line));
void log_line(const char *format, ...) MUSTER_PRINTF(1);

/* Zero-initialised. */
struct log_throttle {
    int64_t quiet_until_ms;
    unsigned held_back;
};

/* Like log_line, but at most once a minute for one throttle. */
void log_throttled(struct log_throttle *throttle, const char *format, ...) MUSTER_PRINTF(2);
