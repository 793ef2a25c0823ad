#include "launch/console.h"

#include <stdio.h>

#include "common/duration.h"
#include "common/lines.h"
#include "common/text.h"
#include "launch/timeline.h"
#include "os/log.h"

#define OWN_ROWS_MAX 16

static bool is_terminal(FILE *out) {
    static int known[STDERR_FILENO + 1];
    int fd = fileno(out);
    if (!known[fd])
        known[fd] = isatty(fd) ? 1 : -1;
    return known[fd] > 0;
}

/* Colours are all that it lets through. Returns how many rows the line asks to move up. */
static int append_sanitized(GString *out, const char *line, size_t length) {
    int rows_up = 0;
    g_autofree char *valid = g_utf8_make_valid(line, (gssize)length);
    for (const char *at = valid; *at;) {
        const char *next = g_utf8_next_char(at);
        if (g_str_has_prefix(at, "\033[")) {
            next = at + 2 + strspn(at + 2, "0123456789;:?");
            bool is_colour = *next == 'm';
            if (*next == 'A' || *next == 'F')
                rows_up += (int)CLAMP(g_ascii_strtoull(at + 2, NULL, 10), 1, OWN_ROWS_MAX);
            next += g_ascii_isalpha(*next);
            if (is_colour)
                g_string_append_len(out, at, next - at);
        } else if (*at == '\t' || !g_unichar_iscntrl(g_utf8_get_char(at))) {
            g_string_append_len(out, at, next - at);
        }
        at = next;
    }
    if (strchr(valid, '\033'))
        g_string_append(out, "\033[m");
    return rows_up;
}

static void finish_line(struct console *console) {
    for (; console->open_rows > 0; console->open_rows--)
        fputc('\n', is_terminal(stderr) ? stderr : stdout);
    console->own_rows_above = 0;
}

static char *line_prefix(const Wire__Output *output) {
    if (output->rank >= 0)
        return g_strdup_printf("[%s rank %d] ", output->host, output->rank);
    return g_strdup_printf("[%s %s] ", output->host,
                           output->rank == WIRE__OUTPUT__SPEAKER__AGENT ? "agent" : "newcomer");
}

static bool is_blank_redraw(const struct line *line) {
    return line->end == LINE_END_RETURN && line->length == 0;
}

/* After the line's prefix. */
static void draw_line(struct console *console, const struct line *line, GString *shown) {
    int rows_up = append_sanitized(shown, line->text, line->length);
    rows_up = MIN(rows_up, console->own_rows_above);
    /* An empty line is how a bar goes down past another. */
    if (console->open_rows > 0 && line->length > 0)
        g_string_append(shown, "\033[K");
    if (rows_up > 0)
        g_string_append_printf(shown, "\033[%dA", rows_up);
    int rows_down = line->end != LINE_END_RETURN;
    g_string_append_c(shown, rows_down ? '\n' : '\r');
    console->open_rows = MAX(console->open_rows, 1) + rows_up - rows_down;
    console->own_rows_above = MIN(console->own_rows_above - rows_up + rows_down, OWN_ROWS_MAX);
}

static void note_speaker(struct console *console, int rank) {
    if (rank == console->last_rank)
        return;
    console->last_rank = rank;
    console->own_rows_above = 0;
    if (console->open_rows > 1) {
        console_flush();
        finish_line(console);
    }
}

static void show_output(struct console *console, const Wire__Output *output) {
    if (console->show_lines) {
        console->show_lines(output, console->context);
        return;
    }
    FILE *out = output->is_stderr ? stderr : stdout;
    if (is_terminal(out))
        note_speaker(console, output->rank);
    g_autofree char *prefix = line_prefix(output);
    g_autoptr(GString) shown = g_string_sized_new(output->lines.len * 2);
    struct lines rest = {(const char *)output->lines.data, output->lines.len};
    for (struct line line; lines_next(&rest, &line);) {
        if (is_blank_redraw(&line))
            continue;
        if (console->lines_to_skip > 0) {
            console->lines_to_skip--;
            continue;
        }
        if (console->shows_times)
            g_string_append_printf(shown, "%s ", timestamp_format(console->time_ms).text);
        g_string_append(shown, prefix);
        if (is_terminal(out))
            draw_line(console, &line, shown);
        else
            g_string_append_c(g_string_append_len(shown, line.text, (gssize)line.length), '\n');
    }
    if (out == stderr)
        fflush(stdout);
    fwrite(shown->str, 1, shown->len, out);
}

static void show_report(struct console *console, const Wire__Message *entry) {
    json_auto_t *described = timeline_describe(entry, 0);
    g_autofree char *data = timeline_format_data(described);
    g_autofree char *line =
        g_strdup_printf("%s: %s\n", json_string_value(json_object_get(described, "kind")), data);
    Wire__Output shown = *entry->output;
    shown.is_stderr = true;
    shown.lines = (ProtobufCBinaryData){strlen(line), (uint8_t *)line};
    show_output(console, &shown);
}

bool console_flush(void) {
    return fflush(stdout) == 0 && !ferror(stdout);
}

/* The job's end is shown from its JobEnd, which even a full disk cannot lose. */
static bool is_ending(const Wire__Event *event) {
    return g_strv_contains((const char *[]){"succeeded", "failed", "cancelled", NULL}, event->kind);
}

/* Every rank may report, but one is enough to watch. */
static bool is_chosen(const struct console *console, const Wire__Output *output) {
    if (output->kind == WIRE__OUTPUT__KIND__LINES)
        return console->only_rank < 0 || console->only_rank == output->rank;
    return (output->kind == WIRE__OUTPUT__KIND__METRICS ||
            output->kind == WIRE__OUTPUT__KIND__DATASET) &&
           output->rank == MAX(console->only_rank, 0);
}

/* Notes its time, and returns whether it is to be shown. */
static bool take(struct console *console, const Wire__Message *entry) {
    bool is_event = entry->body_case == WIRE__MESSAGE__BODY_EVENT;
    if (!is_event && entry->body_case != WIRE__MESSAGE__BODY_OUTPUT)
        return false;
    console->time_ms = (is_event ? entry->event->time : entry->output->time) ?: console->time_ms;
    if (console->since_ms && console->time_ms < console->since_ms)
        return false;
    return is_event ? console->shows_events && !is_ending(entry->event)
                    : is_chosen(console, entry->output);
}

static void show_indented(const char *text) {
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++)
        log_line("  %s", *line);
}

static void show_event(struct console *console, const Wire__Event *event) {
    console_flush();
    finish_line(console);
    if (console->shows_times)
        fprintf(stderr, "%s ", timestamp_format(console->time_ms).text);
    log_line("%s", event->text);
    if (event->culprit)
        show_indented(event->culprit->stack);
}

bool console_show(struct console *console, const Wire__Message *entry) {
    if (!take(console, entry))
        return !ferror(stdout);
    if (entry->body_case == WIRE__MESSAGE__BODY_EVENT)
        show_event(console, entry->event);
    else if (entry->output->kind == WIRE__OUTPUT__KIND__LINES)
        show_output(console, entry->output);
    else
        show_report(console, entry);
    return !ferror(stdout);
}

int64_t console_count_lines(struct console *console, const Wire__Message *entry) {
    if (!take(console, entry))
        return 0;
    if (entry->body_case == WIRE__MESSAGE__BODY_EVENT ||
        entry->output->kind != WIRE__OUTPUT__KIND__LINES)
        return 1;
    int64_t count = 0;
    struct lines rest = {(const char *)entry->output->lines.data, entry->output->lines.len};
    for (struct line line; lines_next(&rest, &line);)
        count += !is_blank_redraw(&line);
    return count;
}

void console_show_last_output(const Wire__JobEnd *end) {
    if (!strchr(end->last_words, '\n'))
        return;
    log_line("the last output of the rank at fault:");
    show_indented(end->last_words);
}

void console_show_end(struct console *console, unsigned id, const Wire__JobEnd *end) {
    console_flush();
    finish_line(console);
    console_show_last_output(end);
    if (g_str_equal(end->state, "cancelled"))
        log_line("job %u was cancelled", id);
    else
        log_line("job %u %s: %s", id, end->state, end->detail);
}
