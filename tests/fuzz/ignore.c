/* A .gitignore, whose first line is the path to judge: the last pattern that matches decides, and
 * CRLF changes nothing. */
#include "launch/code/ignore.h"

#include "tests/fuzz/fuzz.h"

static enum ignore_verdict judge(const char *text, const char *path) {
    g_autoptr(GPtrArray) patterns = ignore_parse(text);
    return ignore_judge(patterns, path, strlen(path) % 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *text = g_strndup((const char *)data, size);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    if (!lines[0])
        return 0;
    enum ignore_verdict last = IGNORE_NO_MATCH;
    for (char **line = lines + 1; *line; line++)
        last = judge(*line, lines[0]) ?: last;
    g_autofree char *plain = g_strjoinv("\n", lines + 1), *crlf = g_strjoinv("\r\n", lines + 1);
    g_assert(judge(plain, lines[0]) == last);
    g_assert(strchr(plain, '\r') || judge(crlf, lines[0]) == last);
    return 0;
}
