#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void format_with_cause(struct muster_error *err, const char *cause, const char *format,
                              va_list args) {
    vsnprintf(err->message, sizeof err->message, format, args);
    size_t used = strlen(err->message);
    if (cause)
        snprintf(err->message + used, sizeof err->message - used, ": %s", cause);
}

void muster_error_format(struct muster_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    format_with_cause(err, NULL, format, args);
    va_end(args);
}

void muster_error_prepend(struct muster_error *err, const char *format, ...) {
    struct muster_error cause = *err;
    va_list args;
    va_start(args, format);
    format_with_cause(err, cause.message, format, args);
    va_end(args);
}

int muster_error_errno(struct muster_error *err, int errnum, const char *format, ...) {
    char buffer[128];
    va_list args;
    va_start(args, format);
    format_with_cause(err, strerror_r(errnum, buffer, sizeof buffer), format, args);
    va_end(args);
    return -errnum;
}
