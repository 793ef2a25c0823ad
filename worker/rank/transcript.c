#include "worker/rank/transcript.h"

#include "common/duration.h"
#include "common/lines.h"
#include "common/text.h"

#define TRACEBACK_OPENING "Traceback (most recent call last)"
/* Room for a traceback with all its C++ frames. */
#define TAIL_BYTES (32 << 10)
#define LAST_LINES 20
/* Of a line that is too long, this much is held back, since a secret may have begun in it. */
#define CARRIED_BYTES 4096
/* A process that prints this long after a traceback has survived it. */
#define TRACEBACK_ECHO_MS (5 * SECOND_MS)

void transcript_init(struct transcript *transcript, transcript_lines_fn *on_lines, void *context) {
    *transcript = (struct transcript){
        on_lines, context, {g_string_new(NULL), g_string_new(NULL)}, .tail = g_string_new(NULL)};
}

void transcript_hide(struct transcript *transcript, char *const *environment) {
    secrets_free(transcript->secrets);
    transcript->secrets = secrets_new(environment, g_strv_length((char **)environment));
}

void transcript_follow_job(struct transcript *transcript, const Wire__JobSpec *spec) {
    secrets_add_command(transcript->secrets, spec->argv, spec->n_argv);
    if (spec->no_mask)
        secrets_turn_off(transcript->secrets);
}

void transcript_clear(struct transcript *transcript) {
    secrets_free(transcript->secrets);
    g_string_free(transcript->unfinished[0], TRUE);
    g_string_free(transcript->unfinished[1], TRUE);
    g_string_free(transcript->tail, TRUE);
}

static void take_lines(struct transcript *transcript, int64_t now_ms, bool is_stderr,
                       const char *lines, size_t length) {
    g_autoptr(GString) masked =
        secrets_mask_lines(transcript->secrets, lines, length, &transcript->is_in_key[is_stderr]);
    if (masked) {
        lines = masked->str;
        length = masked->len;
    }
    if (transcript->on_lines)
        transcript->on_lines(transcript->context, is_stderr, lines, length);
    transcript->last_line_ms = now_ms;
    if (memmem(lines, length, TRACEBACK_OPENING, strlen(TRACEBACK_OPENING))) {
        transcript->has_traceback = true;
        transcript->traceback_ms = now_ms;
    }
    GString *tail = transcript->tail;
    size_t kept = MIN(length, TAIL_BYTES);
    if (tail->len + kept > 2 * TAIL_BYTES)
        g_string_erase(tail, 0, (gssize)(tail->len + kept - TAIL_BYTES));
    g_string_append_len(tail, lines + length - kept, (gssize)kept);
}

static void finish_line(struct transcript *transcript, int64_t now_ms, bool is_stderr) {
    GString *line = transcript->unfinished[is_stderr];
    if (line->len == 0)
        return;
    g_string_append_c(line, '\n');
    take_lines(transcript, now_ms, is_stderr, line->str, line->len);
    g_string_truncate(line, 0);
}

static void split_line(struct transcript *transcript, int64_t now_ms, bool is_stderr) {
    GString *line = transcript->unfinished[is_stderr];
    g_autoptr(GString) masked = secrets_mask(transcript->secrets, line->str, line->len);
    if (masked)
        g_string_append_len(g_string_truncate(line, 0), masked->str, (gssize)masked->len);
    if (line->len <= CARRIED_BYTES)
        return;
    size_t cut = line->len - CARRIED_BYTES;
    g_string_insert_c(line, (gssize)cut, '\n');
    take_lines(transcript, now_ms, is_stderr, line->str, cut + 1);
    g_string_erase(line, 0, (gssize)cut + 1);
}

void transcript_add(struct transcript *transcript, int64_t now_ms, bool is_stderr,
                    const char *bytes, size_t length) {
    GString *held = transcript->unfinished[is_stderr];
    size_t whole = lines_append(held, bytes, length);
    if (whole > 0) {
        take_lines(transcript, now_ms, is_stderr, held->str, whole);
        g_string_erase(held, 0, (gssize)whole);
    }
    if (held->len > TRANSCRIPT_LINE_MAX_BYTES + CARRIED_BYTES)
        split_line(transcript, now_ms, is_stderr);
}

void transcript_flush(struct transcript *transcript, int64_t now_ms) {
    finish_line(transcript, now_ms, false);
    finish_line(transcript, now_ms, true);
}

bool transcript_ends_in_traceback(const struct transcript *transcript) {
    return transcript->has_traceback &&
           transcript->last_line_ms - transcript->traceback_ms <= TRACEBACK_ECHO_MS;
}

bool transcript_ends_in_missing_python(const struct transcript *transcript, int64_t now_ms) {
    g_autofree char *line = text_last_line(transcript->tail->str);
    return now_ms - transcript->last_line_ms <= SECOND_MS && strstr(line, "python") &&
           g_regex_match_simple("^\\S+: (line )?\\d+: (\\S*/)?python[\\d.]*: "
                                "((command )?not found|No such file or directory)$",
                                line, G_REGEX_RAW, 0);
}

/* "[rank3]: text" gives "text". */
static const char *skip_rank_mark(const char *line) {
    if (!g_str_has_prefix(line, "[rank"))
        return line;
    const char *rest = line + strlen("[rank");
    rest += strspn(rest, "0123456789");
    return g_str_has_prefix(rest, "]:") ? rest + 2 + (rest[2] == ' ') : line;
}

char *error_text_tidy(const char *text, size_t length, unsigned max_lines) {
    g_autofree char *valid = g_utf8_make_valid(text, (gssize)length);
    g_auto(GStrv) lines = g_strsplit_set(valid, "\r\n", -1);
    GString *tidy = g_string_new(NULL);
    for (guint i = g_strv_length(lines); i-- > 0 && max_lines > 0;) {
        const char *line = skip_rank_mark(lines[i]);
        if (!*line || g_str_has_prefix(line, "frame #"))
            continue;
        if (tidy->len > 0 && tidy->len + strlen(line) >= TRANSCRIPT_MESSAGE_MAX_BYTES)
            break;
        g_string_prepend(g_string_prepend(tidy, tidy->len > 0 ? "\n" : ""), line);
        max_lines--;
    }
    const char *end;
    g_utf8_validate_len(tidy->str, MIN(tidy->len, TRANSCRIPT_MESSAGE_MAX_BYTES), &end);
    return g_string_free(g_string_truncate(tidy, end - tidy->str), FALSE);
}

char *transcript_last_output(const struct transcript *transcript) {
    g_autoptr(GString) tail =
        g_string_new_len(transcript->tail->str, (gssize)transcript->tail->len);
    for (int is_stderr = 0; is_stderr < 2; is_stderr++) {
        const GString *line = transcript->unfinished[is_stderr];
        bool is_in_key = transcript->is_in_key[is_stderr];
        g_autoptr(GString) masked =
            secrets_mask_lines(transcript->secrets, line->str, line->len, &is_in_key);
        line = masked ?: line;
        g_string_append_c(g_string_append_len(tail, line->str, (gssize)line->len), '\n');
    }
    g_autofree char *all = error_text_tidy(tail->str, tail->len, G_MAXUINT);
    const char *traceback = g_strrstr(all, TRACEBACK_OPENING);
    if (traceback && transcript_ends_in_traceback(transcript))
        return g_strdup(traceback);
    return error_text_tidy(all, strlen(all), LAST_LINES);
}
