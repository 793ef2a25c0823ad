/* Cuts output into lines. A line ends in "\n", "\r\n" or, as a progress bar's does, a lone "\r". */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum line_end { LINE_END_NONE, LINE_END_NEWLINE, LINE_END_RETURN };

struct line {
    const char *text;
    size_t length; /* Without its end. */
    size_t size;   /* With it. */
    enum line_end end;
};

/* What is left to be cut. */
struct lines {
    const char *text;
    size_t size;
};

/* Takes the first line off. Only the last may lack an end. False when nothing is left. */
bool lines_next(struct lines *lines, struct line *ret);

/* Appends a piece of a stream to the unfinished line in `held`, and returns how many bytes at its
 * front are now whole lines, which the caller is to use and erase. */
size_t lines_append(GString *held, const char *bytes, size_t size);
