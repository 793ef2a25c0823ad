#include "os/log.h"

#include <glib.h>
#include <stdio.h>

#include "common/text.h"
#include "os/clock.h"
#include "os/log/queue.h"

static enum log_style current_style = LOG_COMMAND;
static void (*current_sink)(const char *line);

void log_set_sink(void (*sink)(const char *line)) {
    current_sink = sink;
}

void log_set_style(enum log_style style) {
    current_style = style;
}

void log_line(const char *format, ...) {
    if (current_style == LOG_SILENT)
        return;
    va_list args;
    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *line = text_one_line(raw);
    if (current_sink)
        current_sink(line);
    else if (current_style == LOG_DAEMON)
        log_queue_add(line);
    else
        fprintf(stderr, "muster: %s\n", line);
}

void log_throttled(struct log_throttle *throttle, const char *format, ...) {
    int64_t now = clock_now_ms();
    if (now < throttle->quiet_until_ms) {
        throttle->held_back++;
        return;
    }
    va_list args;
    va_start(args, format);
    g_autofree char *line = g_strdup_vprintf(format, args);
    va_end(args);
    if (throttle->held_back)
        log_line("%s (and %u more like it)", line, throttle->held_back);
    else
        log_line("%s", line);
    *throttle = (struct log_throttle){.quiet_until_ms = now + MINUTE_MS};
}
