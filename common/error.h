/* A failing function returns a negative errno and fills the caller's message. Each layer adds
 * what it was doing, and a remedy if it knows one. Only main or a request handler reports it. */
#pragma once

struct muster_error {
    char message[1024];
};

#define MUSTER_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

void muster_error_format(struct muster_error *err, const char *format, ...) MUSTER_PRINTF(2);
void muster_error_prepend(struct muster_error *err, const char *format, ...) MUSTER_PRINTF(2);

/* These two yield `code`. They are macros so that static analysis sees that. */
#define muster_error_set(err, code, ...) (muster_error_format(err, __VA_ARGS__), (code))
#define muster_error_prefix(err, code, ...) (muster_error_prepend(err, __VA_ARGS__), (code))

/* Appends strerror(errnum) to the message and returns -errnum. */
int muster_error_errno(struct muster_error *err, int errnum, const char *format, ...)
    MUSTER_PRINTF(3);
