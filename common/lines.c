#include "common/lines.h"

static bool is_line_end(char byte) {
    return byte == '\n' || byte == '\r';
}

bool lines_next(struct lines *lines, struct line *ret) {
    if (lines->size == 0)
        return false;
    struct line line = {lines->text};
    while (line.length < lines->size && !is_line_end(line.text[line.length]))
        line.length++;
    line.size = line.length;
    if (line.size < lines->size && line.text[line.size] == '\r') {
        line.size++;
        line.end = LINE_END_RETURN;
    }
    if (line.size < lines->size && line.text[line.size] == '\n') {
        line.size++;
        line.end = LINE_END_NEWLINE;
    }
    *lines = (struct lines){line.text + line.size, lines->size - line.size};
    *ret = line;
    return true;
}

size_t lines_append(GString *held, const char *bytes, size_t size) {
    size_t searched = held->len > 0 ? held->len - 1 : 0;
    g_string_append_len(held, bytes, (gssize)size);
    /* A final carriage return waits, since it may be the first half of a line end. */
    size_t whole = held->len - (held->len > 0 && held->str[held->len - 1] == '\r');
    while (whole > searched && !is_line_end(held->str[whole - 1]))
        whole--;
    return whole > searched ? whole : 0;
}
