#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>

#include "common/cleanup.h"

#define FILE_MAX_BYTES (4 << 20)

char *text_one_line(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *line = g_string_new(NULL);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        g_string_append_unichar(line, g_unichar_iscntrl(character) ? ' ' : character);
    }
    return g_string_free(line, FALSE);
}

char *text_last_line(const char *text) {
    g_autofree char *trimmed = g_strchomp(g_strdup(text));
    const char *newline = strrchr(trimmed, '\n');
    return g_strchug(g_strdup(newline ? newline + 1 : trimmed));
}

/* Reads rather than asks for the size, because the path may name a pipe or a device. */
static int read_bounded(const char *path, GString *bytes, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = g_str_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                                     : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return muster_error_errno(err, errno, "cannot read %s", path);
    char chunk[16384];
    for (ssize_t count; (count = read(fd, chunk, sizeof chunk)) != 0;) {
        if (count < 0)
            return muster_error_errno(err, errno, "cannot read %s", path);
        g_string_append_len(bytes, chunk, count);
        if (bytes->len > FILE_MAX_BYTES)
            return muster_error_set(err, -EFBIG, "%s is larger than the limit of %d MiB", path,
                                    FILE_MAX_BYTES >> 20);
    }
    return 0;
}

int text_read_file(const char *path, char **ret_text, struct muster_error *err) {
    g_autoptr(GString) bytes = g_string_new(NULL);
    int r = read_bounded(path, bytes, err);
    if (r < 0)
        return r;
    if (!g_utf8_validate_len(bytes->str, bytes->len, NULL))
        return muster_error_set(err, -EILSEQ, "%s is not UTF-8 text; save it as UTF-8", path);
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    bool is_marked = g_str_has_prefix(bytes->str, byte_order_mark);
    *ret_text = g_strdup(bytes->str + (is_marked ? strlen(byte_order_mark) : 0));
    return 0;
}

void text_replace(char **field, const char *value) {
    if (g_strcmp0(*field, value) == 0)
        return;
    char *copy = g_strdup(value);
    g_free(*field);
    *field = copy;
}
