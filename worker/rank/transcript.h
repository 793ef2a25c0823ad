/* What one process has printed: cut into whole lines, rid of secrets, and the end of it kept as
 * evidence. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/secrets/secrets.h"
#include "proto/message.h"

#define TRANSCRIPT_LINE_MAX_BYTES (64 << 10)
#define TRANSCRIPT_MESSAGE_MAX_BYTES (8 << 10)

/* `lines` ends in a newline or a carriage return. */
typedef void transcript_lines_fn(void *context, bool is_stderr, const char *lines, size_t length);

struct transcript {
    transcript_lines_fn *on_lines; /* Or NULL. */
    void *context;
    GString *unfinished[2]; /* By is_stderr. */
    bool is_in_key[2];
    GString *tail;
    struct secrets *secrets;
    bool has_traceback;
    int64_t traceback_ms, last_line_ms;
};

void transcript_init(struct transcript *transcript, transcript_lines_fn *on_lines, void *context);
/* Has it mask the secrets of this environment, besides those that are printed with a name. */
void transcript_hide(struct transcript *transcript, char *const *environment);
/* After that: the secrets of the job's command too, or none at all if it has --no-mask. */
void transcript_follow_job(struct transcript *transcript, const Wire__JobSpec *spec);
void transcript_clear(struct transcript *transcript);
void transcript_add(struct transcript *transcript, int64_t now_ms, bool is_stderr,
                    const char *bytes, size_t length);
/* Ends the lines that are unfinished. */
void transcript_flush(struct transcript *transcript, int64_t now_ms);

/* Whether a Python traceback is the last thing that it printed, rather than one it got over. */
bool transcript_ends_in_traceback(const struct transcript *transcript);
/* Whether a shell has just said, as the last line, that it cannot find Python. */
bool transcript_ends_in_missing_python(const struct transcript *transcript, int64_t now_ms);
/* Its closing traceback, or else the last lines, with those that are unfinished. */
char *transcript_last_output(const struct transcript *transcript);
/* Valid UTF-8 of bounded size, without the C++ frames and rank marks that PyTorch adds. */
char *error_text_tidy(const char *text, size_t length, unsigned max_lines);
