#include "coordinator/http/tail.h"

#include "common/lines.h"
#include "coordinator/api/event_json.h"
#include "os/clock.h"
#include "os/disk/size.h"
#include "proto/frame.h"

#define LINE_MAX_BYTES 2000

/* A window begins in the middle of a frame. The first whole one is the first place from which
 * the frames' lengths lead exactly to the end. */
static GArray *find_frames(const uint8_t *bytes, size_t length) {
    g_autofree bool *leads_to_end = g_new0(bool, length + 1);
    size_t first = length;
    leads_to_end[length] = true;
    for (size_t at = length - MIN(length, FRAME_HEADER_BYTES); at-- > 0;) {
        size_t body = bytes[at] ? 0 : frame_body_length(bytes + at);
        size_t next = at + FRAME_HEADER_BYTES + body;
        leads_to_end[at] = body > 0 && next <= length && leads_to_end[next];
        first = leads_to_end[at] ? at : first;
    }
    GArray *starts = g_array_new(FALSE, FALSE, sizeof(size_t));
    for (size_t at = first; at < length; at += FRAME_HEADER_BYTES + frame_body_length(bytes + at))
        g_array_append_val(starts, at);
    return starts;
}

/* From the last line back. What a carriage return ends was meant to be written over. */
static void add_lines(json_t *lines, size_t count, const Wire__Output *output) {
    g_autoptr(GArray) shown = g_array_new(FALSE, FALSE, sizeof(struct line));
    struct lines rest = {(const char *)output->lines.data, output->lines.len};
    for (struct line line; lines_next(&rest, &line);)
        if (line.end != LINE_END_RETURN || rest.size == 0)
            g_array_append_val(shown, line);
    for (guint i = shown->len; i-- > 0 && json_array_size(lines) < count;) {
        const struct line *line = &g_array_index(shown, struct line, i);
        json_t *text = json_of_bytes(line->text, (gssize)MIN(line->length, LINE_MAX_BYTES));
        json_array_insert_new(lines, 0,
                              json_pack("{s:i, s:i, s:o, s:b, s:o}", "generation",
                                        output->generation, "rank", output->rank, "host",
                                        json_of_bytes(output->host, -1), "stderr",
                                        output->is_stderr, "text", text));
    }
}

json_t *tail_describe_gap(uint64_t bytes) {
    g_autofree char *text = g_strdup_printf(
        "%s are skipped here, because the coordinator has removed them to stay within its limits",
        size_format((int64_t)bytes).text);
    Wire__Event event = WIRE__EVENT__INIT;
    event.time = clock_read_ms(CLOCK_REALTIME);
    event.kind = "output_dropped";
    event.text = text;
    return event_describe(&event);
}

json_t *tail_describe(const struct log_piece *tail, int rank, size_t count) {
    const uint8_t *bytes = tail->bytes;
    g_autoptr(GArray) starts = find_frames(bytes, tail->length);
    json_t *lines = json_array();
    for (guint i = starts->len; i-- > 0 && json_array_size(lines) < count;) {
        const uint8_t *frame = bytes + g_array_index(starts, size_t, i);
        g_autoptr(Wire__Message) entry =
            wire__message__unpack(NULL, frame_body_length(frame), frame + FRAME_HEADER_BYTES);
        if (entry && entry->body_case == WIRE__MESSAGE__BODY_EVENT)
            json_array_insert_new(lines, 0, event_describe(entry->event));
        else if (entry && entry->body_case == WIRE__MESSAGE__BODY_OUTPUT &&
                 entry->output->kind == WIRE__OUTPUT__KIND__LINES &&
                 (rank < 0 || entry->output->rank == rank))
            add_lines(lines, count, entry->output);
    }
    if (tail->offset > 0 && tail->offset + TAIL_BYTES > tail->log_end &&
        json_array_size(lines) < count)
        json_array_insert_new(lines, 0, tail_describe_gap(tail->offset));
    return lines;
}
